"""Standardise each level's outputs, so that units never matter."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.gp.training import Training, group_of

#: Standardised noise below this is only rounding.
NOISELESS = 1e-3


@dataclass(frozen=True, eq=False)
class Scaling:
    """y = offset + scale * standardised y, per level. A continuous fidelity has one pair for all its levels."""

    offsets: Array
    scales: Array
    #: Whether each level's runs differ from one another.
    varies: Array

    @staticmethod
    def of(training: Training) -> "Scaling":
        """From the first output. A level too sparse to show its own spread borrows that of the level below."""
        y, groups = training.y[:, 0], training.groups()
        varies = np.array([rows.any() and np.ptp(y[rows]) > 1e-13 * np.abs(y[rows]).max() for rows in groups])
        first = next((y[rows] for rows, spread in zip(groups, varies, strict=True) if spread), y)
        offset, scale = float(first.mean()), _spread(first) or abs(float(first.mean())) or 1.0
        offsets, scales, below = [], [], None
        for rows, spread in zip(groups, varies, strict=True):
            # A level's few runs may all lie in one corner: the level below tells how untypical that corner is.
            nearby = np.zeros(1) if below is None or not rows.any() else below[1][below[0].query(training.x[rows])[1]]
            if spread:
                scale = _spread(y[rows]) / (1.0 if below is None else float(np.clip(nearby.std(), 0.2, 1.0)))
                below = (
                    KDTree(training.x[rows], balanced_tree=False, compact_nodes=False),
                    (y[rows] - y[rows].mean()) / scale + nearby.mean(),
                )
            offset = float(y[rows].mean() - scale * nearby.mean()) if rows.any() else offset
            offsets.append(offset)
            scales.append(scale)
        return Scaling(np.array(offsets), np.array(scales), varies)

    def pooled(self, training: Training) -> "Scaling":
        """A few runs may be close by chance: a level that may share the units of the one below spreads as widely."""
        scales = self.scales.copy()
        for level, rows in enumerate(training.groups()):
            if level and rows.sum() < 4 and 0.01 < scales[level] / scales[level - 1] < 1:
                scales[level] = scales[level - 1]
        return replace(self, scales=scales)

    def at(self, levels: Any) -> tuple[Array, Array]:
        """The offsets and scales of `levels`."""
        index = group_of(levels, len(self.scales))
        return self.offsets[index], self.scales[index]

    def within(self, offset: Array, scale: Array) -> "Scaling":
        """The same for outputs that had already been standardised by `offset` and `scale`."""
        return Scaling(offset + scale * self.offsets, scale * self.scales, self.varies)

    def standardise(self, y: Array, levels: Array) -> Array:
        offsets, scales = self.at(levels)
        return (y - offsets) / scales

    def describe(self) -> dict[str, list]:
        return {name: array.tolist() for name, array in vars(self).items()}

    @staticmethod
    def from_description(description: dict[str, list]) -> "Scaling":
        return Scaling(**{name: np.array(entries) for name, entries in description.items()})


UNSCALED = Scaling(np.zeros(1), np.ones(1), np.ones(1, bool))


def _spread(y: Array) -> float:
    # Squares of very large or very small outputs would overflow or vanish.
    reach = float(np.ptp(y))
    return reach and reach * float(((y - y[0]) / reach).std())
