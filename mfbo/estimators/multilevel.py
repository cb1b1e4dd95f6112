"""Multilevel Monte Carlo to a tolerance: Giles (2015), "Multilevel Monte Carlo methods".

From one level to the next the correction's mean shrinks by 2^alpha, its variance by 2^beta, and its cost grows by
2^gamma. Half of the squared tolerance is left to the bias of the levels that are not run, and half to sampling.
"""

from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array

#: Slower decay than this is put down to noise in the first few corrections.
LEAST_RATE = 0.5


def decay(sizes: Array) -> float:
    """The rate, in powers of two per level, at which the corrections' `sizes` fall. The base level's comes first."""
    corrections = np.abs(sizes[1:])
    levels = np.flatnonzero(corrections > 0)
    return -float(np.polyfit(levels, np.log2(corrections[levels]), 1)[0]) if len(levels) > 1 else np.nan


@dataclass(frozen=True, eq=False)
class Corrections:
    """The mean and variance of the base level and of each correction so far, with `left` finer levels not yet run."""

    means: Array
    variances: Array
    left: int

    @property
    def bias(self) -> float:
        """The sum of the corrections that are left, extrapolated from the most pessimistic of the last three."""
        shrink = 2 ** -np.fmax(decay(self.means), LEAST_RATE)
        recent = np.abs(self.means[:0:-1][:3])
        last = (recent * shrink ** np.arange(len(recent))).max(initial=0.0)
        return float(last * (shrink ** np.arange(1, self.left + 1)).sum())

    def smoothed_variances(self, count: int) -> Array:
        """The variances of `count` levels. Those from few samples, or none, are held near their extrapolation."""
        shrink = 2 ** -np.fmax(decay(self.variances), LEAST_RATE)
        variances = list(self.variances[:2])
        for level in range(2, count):
            expected = variances[-1] * shrink
            variances.append(max(self.variances[level], expected / 2) if level < len(self.variances) else expected)
        return np.array(variances)

    def counts(self, costs: Array, tolerance: float) -> Array:
        """The fractional counts that leave sampling its share of `tolerance`, for as many levels as `costs`."""
        variances = self.smoothed_variances(len(costs))
        share = 0.5 if len(costs) < len(self.means) + self.left else 1.0
        return np.sqrt(variances / costs) * np.sqrt(variances * costs).sum() / (share * tolerance**2)
