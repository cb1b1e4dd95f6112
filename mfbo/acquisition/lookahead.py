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
    """Candidate runs at one level. `x` is (n, width) features, and the other arrays are (n,)."""

    posterior: Posterior
    x: Array
    level: float
    target: float
    #: The target's mean and standard deviation at x.
    mean: Array
    std: Array
    #: The standard deviation of the run's answer, noise included.
    run_std: Array
    #: Between the run's answer and the target at the same x.
    correlation: Array

    @property
    def log_share(self) -> Array:
        """The log of the share of the target's variance at x that the run would remove."""
        return np.log(self.correlation**2 + TINY)

    def shifts(self, elsewhere: Array) -> Array:
        """(n, m): b for the target at m other points."""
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
    """What an optimiser knows at one step. Its objective is always minimised, in units of its own."""

    posterior: Posterior
    training: Training
    #: The value to beat.
    best: float
    #: (m, width) features of points where the minimum might be: promising ones first, then random ones.
    reference: Array
    rng: np.random.Generator
    #: Features of the runs pending at the target, any of which may lower the value to beat.
    pending: Array | None = None

    @property
    def target(self) -> float:
        return self.training.fidelities.target


#: Candidates -> the log of their gain, (n,). Cost, pending runs and failures are the loop's business.
Gain = Callable[[LookAhead], Array]


class Acquisition(ABC):
    """Subclass it to prepare something once per step. Otherwise a plain `Gain` function serves."""

    #: Whether its gain takes a mixture's components, (components, n), rather than their moment-matched Gaussian.
    by_component = False
    #: Whether its gain is a fall in the objective, so that the loop can tell when little is left.
    in_objective_units = False

    @abstractmethod
    def build(self, outlook: Outlook) -> Gain: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
