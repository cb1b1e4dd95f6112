"""The values of an input that moves in steps."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from mfbo.arrays import Array


@dataclass(frozen=True)
class StepGrid:
    """`size` values, from `low` in steps of `step`. Each has a cell of the unit interval, by its width or its log's."""

    low: float
    step: float
    size: int
    log: bool

    @cached_property
    def _decimals(self) -> int:
        """Enough to write every value, so that 0.1 + 2 * 0.1 comes out as 0.3."""
        return max(
            -int(Decimal(repr(float(number))).normalize().as_tuple().exponent) for number in (self.low, self.step)
        )

    @cached_property
    def _ends(self) -> Array:
        """Of the cells, on the scale that they are even in."""
        ends = self.low + self.step * np.array([-0.5, self.size - 0.5])
        return np.log(np.maximum(ends, self.low / 2)) if self.log else ends

    def at(self, positions: Array) -> Array:
        values = self.low + self.step * np.clip(positions, 0, self.size - 1)
        return np.round(values, self._decimals) + 0.0 if 0 < self._decimals <= 22 else values

    def position(self, values: Array) -> Array:
        return (values - self.low) / self.step

    def from_unit(self, unit: Array) -> Array:
        if self.log:
            return self.at(np.round(self.position(np.exp(self._ends[0] + np.clip(unit, 0, 1) * np.ptp(self._ends)))))
        return self.at(np.floor(unit * self.size))

    def to_unit(self, values: Array) -> Array:
        if self.log:
            return (np.log(values) - self._ends[0]) / np.ptp(self._ends)
        return (self.position(values) + 0.5) / self.size

    def contains(self, values: Array) -> Array:
        return values == self.at(np.round(self.position(values)))

    def snapped(self, values: Array) -> Array:
        """Those that miss the grid only by rounding are put on it."""
        nearest = self.at(np.round(self.position(values)))
        return np.where(np.abs(values - nearest) <= 1e-9 * self.step, nearest, values)
