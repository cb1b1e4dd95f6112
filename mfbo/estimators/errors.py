"""The error of a Monte Carlo mean: what the runs' spread shows, and what they may have missed."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mfbo.arrays import Array

#: An event that none of n runs showed may still have a probability of 3 / n, which is two errors of 1.5 / n.
UNSEEN = 1.5
#: Values that agree to half of a float's digits are taken to differ by rounding alone.
ROUNDING = 1e-8
#: So many equal runs rule out an event of 1 in 1,000. Until then, an output that has not moved meets no tolerance.
CONVINCING_RUNS = 3000


@dataclass(frozen=True)
class Estimate:
    """A value with its error. `allowance` bounds what sampling cannot show, such as the effect of failed runs."""

    value: float
    error: float
    freedom: float = np.inf
    allowance: float = 0.0
    #: Of the estimator's own distribution.
    skewness: float = 0.0

    @property
    def standard_error(self) -> float:
        return float(np.hypot(self.error, self.allowance / 2))

    def interval(self, level: float) -> tuple[float, float]:
        """Student's, with the first Edgeworth term of a studentised mean added on the side of the long tail.

        The other side is not shortened, since the skewness is itself an estimate.
        """
        t = float(special.stdtrit(min(self.freedom, 1e9), (1 + level) / 2))
        shift = self.skewness * (2 * float(special.ndtri((1 + level) / 2)) ** 2 + 1) / 6
        below, above = (t + max(-shift, 0)) * self.error, (t + max(shift, 0)) * self.error
        return self.value - below - self.allowance, self.value + above + self.allowance


NOTHING = Estimate(np.nan, np.inf)


def widest_gap(terms: Array) -> float:
    """The widest step or tail among n terms: the span of √n neighbours, so that a stray or two cannot bridge it."""
    ordered, span = np.sort(terms), int(np.sqrt(len(terms)))
    return float((ordered[span:] - ordered[:-span]).max())


def _is_constant(values: Array) -> bool:
    return bool(np.ptp(values) <= ROUNDING * abs(values[0]))


def can_meet_tolerance(values: Array) -> bool:
    """Whether these outputs give any ground for stopping."""
    return len(values) >= CONVINCING_RUNS or (len(values) > 1 and not _is_constant(values))


def unseen_jump(values: Array) -> float:
    """The size of an event that these outputs may have missed, where their own spread is no guide to it.

    An output that has not moved may jump by its own size; or by 1 if that is zero, as an indicator does.
    """
    if _is_constant(values):
        return abs(float(values[0])) or 1.0
    head = values[:4096]
    centre = float(np.median(head))
    if len(values) >= 20:
        third, _, largest = np.sort(np.partition(np.abs(values - centre), -3)[-3:])
        if largest > 100 * third:
            # One or two runs of many have touched the foot of something, and the next may outdo them by as much again.
            most = abs(centre) if abs(centre) > largest else max(largest, 1.0)
            return float(largest / max(third / largest, largest / most))
    # Among few distinct values, levels and replicates may agree on every run by chance.
    steps = np.diff(np.unique(head))
    return float(np.median(steps)) if 0 < len(steps) <= max(len(head) / 8, 1) < len(head) / 2 else 0.0
