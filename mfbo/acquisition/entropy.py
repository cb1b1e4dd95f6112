"""Max-value entropy search: what a run says about the minimum's value, by GIBBON's lower bound.

The gain is -1/2 log(Var[run | f(x) >= f*] / Var[run]), averaged over draws of the minimum f*.
Moss, Leslie, González and Rayson (2021), "GIBBON: general-purpose information-based Bayesian optimisation".
"""

import numpy as np
from scipy import special

from mfbo.acquisition.improvement import LOG_ROOT_2PI, log_excess
from mfbo.acquisition.lookahead import TINY, Acquisition, Gain, LookAhead, Outlook
from mfbo.arrays import Array

DRAWS = 8


def minimum_values(outlook: Outlook) -> Array:
    """Evenly spaced quantiles of the minimum, with the reference points taken as independent."""
    mean, variance = outlook.posterior.moments(outlook.reference, outlook.target)
    std = np.sqrt(variance + TINY)
    grid = np.linspace((mean - 5 * std).min(), (mean + 5 * std).min(), 200)
    below = -np.expm1(special.log_ndtr((mean - grid[:, None]) / std).sum(axis=1))
    return np.minimum(np.interp((np.arange(DRAWS) + 0.5) / DRAWS, below, grid), outlook.best)


def log_information(look: LookAhead, minima: Array) -> Array:
    margin = np.clip((look.mean[:, None] - minima) / look.std[:, None], -1e3, 1e100)
    log_mass = special.log_ndtr(margin)
    # Truncation removes the share r (margin + r) of the variance, where r = pdf / cdf.
    log_share = (
        -(margin**2) / 2
        - LOG_ROOT_2PI
        - 2 * log_mass
        + log_excess(margin)
        + np.log(look.correlation[:, None] ** 2 + TINY)
    )
    share = np.exp(np.clip(log_share, -30, -1e-12))
    return special.logsumexp(log_share + np.log(-np.log1p(-share) / share), axis=1) - np.log(2 * len(minima))


class MaxValueEntropy(Acquisition):
    r"""Max-value entropy search, by GIBBON's lower bound.

    A run :math:`y` at any level is worth the information that it gives about the target's minimum :math:`f^*`:

    .. math::

        \alpha = -\frac{1}{2} \, \mathbb{E}_{f^*} \log
        \frac{\operatorname{Var}[y \mid f(x) \ge f^*]}{\operatorname{Var}[y]}

    The expectation is over eight quantiles of :math:`f^*`. The search divides the result by the run's cost.

    Examples
    --------
    >>> simulator = mfbo.Simulator([lambda x: x[0] ** 2 + 0.1 * x[0], lambda x: x[0] ** 2], costs=[0.25, 1])
    >>> acquisition = mfbo.acquisition.MaxValueEntropy()
    >>> best = mfbo.minimize(simulator, [(-1, 2)], budget=6, acquisition=acquisition, seed=0)
    >>> best.fun < 0.1
    True
    """

    def build(self, outlook: Outlook) -> Gain:
        minima = minimum_values(outlook)
        return lambda look: log_information(look, minima)
