"""One step ahead: a run at (x, level) moves the target's mean by b Z, with b = cov(target, run) / sd(run)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior
from mfbo.gp.training import Training

TINY = 1e-300


@dataclass(frozen=True, eq=False)
class LookAhead:
    r"""A batch of n candidate runs at one level, with what each would teach about the target.

    An acquisition is a function of it that returns the logarithm of each candidate's gain, and leaves the cost out.
    A run's answer :math:`y` moves the posterior mean of the target :math:`f` at any :math:`x'` by :math:`b(x') Z`,
    where :math:`Z` is standard normal and

    .. math:: b(x') = \frac{\operatorname{cov}[f(x'), y]}{\operatorname{sd}[y]}

    Attributes
    ----------
    posterior
        Of the objective, which is always minimised and may be rescaled.
    x
        The candidates' features, of shape (n, width).
    level
        Their level, counted from 0 for the cheapest.
    target
        The target's level.
    mean, std
        The target's posterior mean and standard deviation at each candidate, of shape (n,).
    run_std
        The standard deviation of each run's answer, noise included.
    correlation
        Between each run's answer and the target at the same input.

    Examples
    --------
    Uncertainty sampling, with a cheap run credited by its squared correlation:

    >>> def uncertainty(look):
    ...     return np.log(look.std) + look.log_share
    >>> mfbo.minimize(lambda x: x[0] ** 2, [(-1, 2)], budget=5, acquisition=uncertainty, seed=0).spent
    5.0
    """

    posterior: Posterior
    x: Array
    level: float
    target: float
    mean: Array
    std: Array
    run_std: Array
    correlation: Array

    @property
    def log_share(self) -> Array:
        """The log of the share of the target's variance at x that the run would remove."""
        return np.log(self.correlation**2 + TINY)

    def shifts(self, elsewhere: Array) -> Array:
        """Find how far each run would move the target's mean at other points.

        Parameters
        ----------
        elsewhere
            The features of m points, of shape (m, width).

        Returns
        -------
        Array
            Shape (n, m): the move :math:`b` for an answer one standard deviation above its prediction.
        """
        return self.posterior.covariance(self.x, self.level, elsewhere, self.target) / self.run_std[:, None]


def look_ahead(
    posterior: Posterior, x: Array, levels: Sequence[float], target: float, by_component: bool = False
) -> list[LookAhead]:
    """A `LookAhead` for each of `levels`. With `by_component`, its arrays are (components, n), for a mixture."""
    everything = [*levels] if target in levels else [*levels, target]
    top = everything.index(target)
    mean, covariance = (posterior.components if by_component else posterior.joint)(x, everything)
    # Rounding leaves variances at known points near zero, of either sign.
    variance = np.maximum(np.abs(covariance.diagonal(axis1=-2, axis2=-1)), TINY)
    mean, std, looks = mean[..., top], np.sqrt(variance[..., top]), []
    for k, level in enumerate(levels):
        run_std = np.sqrt(variance[..., k] + posterior.noise_variance(level))
        correlation = np.minimum(np.maximum(covariance[..., top, k] / run_std / std, -1), 1)
        looks.append(LookAhead(posterior, x, level, target, mean, std, run_std, correlation))
    return looks


@dataclass(frozen=True, eq=False)
class Outlook:
    """What an optimiser knows at one step, from which an `Acquisition` builds its gain.

    The objective is always minimised, and may be rescaled.

    Attributes
    ----------
    posterior
        Of the objective.
    training
        The runs that it was fitted to.
    best
        The incumbent: the value to beat.
    reference
        The features of points where the minimum might be, of shape (m, width): promising ones, then random ones.
    rng
        The step's random numbers. Use these alone, so that a seed repeats the study.
    pending
        The features of the runs pending at the target level, or None.

    Examples
    --------
    >>> class Improvement(mfbo.acquisition.Acquisition):
    ...     def build(self, outlook):
    ...         return lambda look: stats.norm.logcdf(outlook.best, look.mean, look.std) + look.log_share
    >>> mfbo.minimize(lambda x: x[0] ** 2, [(-1, 2)], budget=5, acquisition=Improvement(), seed=0).spent
    5.0
    """

    posterior: Posterior
    training: Training
    best: float
    reference: Array
    rng: np.random.Generator
    pending: Array | None = None

    @property
    def target(self) -> float:
        """The target's level."""
        return self.training.fidelities.target


#: A function from n candidates to the logarithms of their gains, of shape (n,), with no allowance for cost.
Gain = Callable[[LookAhead], Array]


class Acquisition(ABC):
    """The base class of acquisition functions that prepare something once per step.

    Otherwise a plain function of a `LookAhead` serves. The search allows for costs, constraints and failures.

    Examples
    --------
    The probability of beating the least posterior mean among the reference points:

    >>> class BeatTheMean(mfbo.acquisition.Acquisition):
    ...     def build(self, outlook):
    ...         least = outlook.posterior.mean(outlook.reference, outlook.target).min()
    ...         return lambda look: stats.norm.logcdf(least, look.mean, look.std) + look.log_share
    >>> mfbo.minimize(lambda x: x[0] ** 2, [(-1, 2)], budget=5, acquisition=BeatTheMean(), seed=0).spent
    5.0
    """

    #: Whether its gain takes each component of a mixture, in arrays of shape (components, n), and not their moments.
    by_component = False
    #: Whether its gain is a fall in the objective, so that the loop can tell when little is left.
    in_objective_units = False

    @abstractmethod
    def build(self, outlook: Outlook) -> Gain:
        """Prepare for one step of the search.

        Parameters
        ----------
        outlook
            The posterior, the incumbent and the step's random numbers.

        Returns
        -------
        Gain
            A function from a `LookAhead` to the logarithm of each candidate's gain.
        """

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
