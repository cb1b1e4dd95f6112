"""The scales that outputs are approximated on. Each maps (n, outputs) means to (n, k) scores of about unit size."""

from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.basis import Basis
from mfbo.models.curves.reduction import shares_units

#: Relative to a value, the least spread that is not rounding.
ROUNDING = 1e-9
#: On a logarithmic scale, a relative error counts at least this much against an absolute one in standard deviations.
RELATIVE = 0.25
MOST_COMPONENTS = 200
#: While it is refined, a vector's error is judged on about this many entries.
JUDGED_ENTRIES = 500


def deviations(means: Array) -> Array:
    """(outputs,): standard deviations that can be divided by."""
    return np.maximum(means.std(axis=0), ROUNDING * np.abs(means).max(axis=0) + 1e-150)


def error_units(means: Array, quiet: float = 1.0) -> Array:
    """(outputs,): deviations, which along a curve or field are at least the share `quiet` of the liveliest one's."""
    own = deviations(means)
    return np.maximum(own, quiet * own.max() * shares_units(means.std(axis=0)))


@dataclass(frozen=True, eq=False)
class LinearScale:
    """y = offset + scores @ basis.vectors"""

    offset: Array
    basis: Basis

    @staticmethod
    def of(means: Array, units: Array, error: float) -> "LinearScale":
        """With the principal components that it takes for those left out to be well below `error`, in `units`."""
        offset = means.mean(axis=0)
        basis = Basis.of(means - offset, units, MOST_COMPONENTS)
        if len(offset) == 1 or not len(basis):
            return LinearScale(offset, Basis(np.eye(1, len(offset)), units, np.ones(1)))
        return LinearScale(offset, basis.leading(max(basis.count_for(len(offset) * (error / 30) ** 2), 1)))

    def scores(self, means: Array) -> Array:
        return self.basis.scores(means - self.offset)

    def importance(self, scores: Array) -> Array:
        return np.ones((len(scores), 1))

    def errors(self, scores: Array, approximation: Array) -> Array:
        """(n,): the largest of each point's, in the basis's units."""
        directions = self.basis.directions[:, :: len(self.offset) // JUDGED_ENTRIES + 1]
        return np.abs((approximation - scores) @ directions).max(axis=1)


@dataclass(frozen=True)
class LogScale:
    """y = unit (exp(score) - floor), for one output that keeps its sign over decades."""

    #: The output's standard deviation, with its sign.
    unit: float
    #: The least run: relative accuracy is not sought where no run has been.
    floor: float

    def scores(self, means: Array) -> Array:
        return np.log(np.maximum(means / self.unit, 0) + self.floor)

    def importance(self, scores: Array) -> Array:
        return np.maximum(np.exp(scores), RELATIVE)

    def errors(self, scores: Array, approximation: Array) -> Array:
        return (np.abs(approximation - scores) * self.importance(scores))[:, 0]


Scale = LinearScale | LogScale
