"""Expected improvement at the target, times the share of the target's variance that a run would remove.

Huang, Allen, Notz and Miller (2006) weight by the correlation; its square is that share. The logarithm follows
Ament et al. (2023), "Unexpected improvements to expected improvement for Bayesian optimization".
"""

import numpy as np
from scipy import special

from mfbo.acquisition.lookahead import TINY, Acquisition, Gain, LookAhead, Outlook
from mfbo.arrays import Array

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


def log_excess(z: Array) -> Array:
    """log E[max(z + Z, 0)] for a standard normal Z, accurate far into the tail."""
    size = np.minimum(np.abs(z), 1e100)
    remainder = np.where(
        size < 1e3, 1 - size * np.sqrt(np.pi / 2) * special.erfcx(size / np.sqrt(2)), 1 / (size**2 + 3)
    )
    below = np.log(remainder) - size**2 / 2 - LOG_ROOT_2PI
    return np.where(z > 0, np.log(np.maximum(z, TINY) + np.exp(below)), below)


def log_improvement(mean: Array, std: Array, best: Array | float) -> Array:
    """log E[max(best - f, 0)] for f ~ N(mean, std²)."""
    return np.log(std) + log_excess((best - mean) / std)


def log_mean(logs: Array) -> Array:
    """log(mean(exp(logs))) over the first axis."""
    peak = np.maximum(logs.max(axis=0), -1e300)
    return peak + np.log(np.exp(logs - peak).mean(axis=0) + TINY)


def log_complement(log_chance: Array) -> Array:
    """log(1 - p)"""
    return np.log(-np.expm1(np.minimum(log_chance, -1e-12)))


def log_within(mean: Array, std: Array, low: Array | float, high: Array | float) -> Array:
    """log P(low <= N(mean, std²) <= high), accurate in both tails."""
    below, above = (low - mean) / std, (high - mean) / std
    near, far = np.where(below > 0, -below, above), np.where(below > 0, -above, below)
    inner = special.log_ndtr(np.maximum(near, -1e100))
    return inner + np.log(-np.expm1(np.minimum(special.log_ndtr(far) - inner, -1e-15)))


class ExpectedImprovement(Acquisition):
    r"""Expected improvement at the target level, weighted by a run's squared correlation with it.

    With the incumbent :math:`f^*`, a run :math:`y` at any level is worth

    .. math:: \alpha = \operatorname{corr}[f(x), y]^2 \; \mathbb{E} \max(f^* - f(x), 0)

    It is computed in logarithms, and averaged over the components of a posterior that is a mixture. The search
    divides the result by the run's cost. The default search is built on it.

    Examples
    --------
    >>> simulator = mfbo.Simulator([lambda x: x[0] ** 2 + 0.1 * x[0], lambda x: x[0] ** 2], costs=[0.25, 1])
    >>> acquisition = mfbo.acquisition.ExpectedImprovement()
    >>> best = mfbo.minimize(simulator, [(-1, 2)], budget=6, acquisition=acquisition, seed=0)
    >>> best.fun < 0.1
    True
    """

    by_component = True
    in_objective_units = True

    def build(self, outlook: Outlook) -> Gain:
        best: Array | float = outlook.best
        if outlook.pending is not None:
            best = outlook.posterior.components(outlook.pending, [outlook.target])[0].min(axis=1, initial=outlook.best)
        latest: list[Array] = [np.empty(0)] * 2

        def gain(look: LookAhead) -> Array:
            # The levels at one batch of candidates share their improvement.
            if look.std is not latest[0]:
                latest[:] = look.std, log_improvement(look.mean, look.std, best)
            return log_mean(np.atleast_2d(latest[1] + look.log_share))

        return gain
