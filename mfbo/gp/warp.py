"""A logarithmic change of an output's scale, for simulators that are skewed or multiply their inputs' effects.

v = log(1 + rate (y - centre)) / rate. The rate has either sign, and the logarithm's origin is learnt with it, so units
and offsets do not matter. A little beyond the runs the map goes on in a straight line: predictions then neither meet a
bound nor grow exponentially. After Snelson, Rasmussen and Ghahramani (2004), "Warped Gaussian processes".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mfbo.arrays import Array

#: A rate that is zero but for rounding.
SLIGHT = 1e-9
NODES, WEIGHTS = special.roots_hermitenorm(15)


@dataclass(frozen=True, eq=False)
class Warp:
    """By default, no change. The fields may be arrays that broadcast against the values."""

    rate: Any = SLIGHT
    centre: Any = 0.0
    #: The values of v between which it is curved.
    low: Any = -1 / SLIGHT
    high: Any = 1 / SLIGHT

    @staticmethod
    def of(skew: float, least: float, centre: float, greatest: float) -> tuple["Warp", float]:
        """The warp whose slope falls by exp(skew) from the least output to the greatest, and d rate / d skew."""
        span = greatest - centre - np.exp(skew) * (least - centre)
        rate = np.copysign(max(abs(np.expm1(skew) / span), SLIGHT), skew)
        low, high = np.log1p(rate * (np.array([least, greatest]) - centre)) / rate
        warp = Warp(rate, centre, low - 1 / abs(rate), high + 1 / abs(rate))
        return warp, np.exp(skew) * (greatest - least) / span**2

    @staticmethod
    def stacked(warps: Sequence["Warp"]) -> "Warp":
        """One that maps row k of an array by the k-th of `warps`."""
        return Warp(*np.array([[*vars(warp).values()] for warp in warps]).T[..., None])

    def forward(self, y: Array) -> Array:
        distance = y - self.centre
        curved = np.clip(distance, *(np.expm1(self.rate * end) / self.rate for end in (self.low, self.high)))
        return np.log1p(self.rate * curved) / self.rate + (distance - curved) / (1 + self.rate * curved)

    def inverse(self, v: Array) -> Array:
        curved = np.clip(v, self.low, self.high)
        grown = np.expm1(self.rate * curved)
        return self.centre + grown / self.rate + (1 + grown) * (v - curved)

    def slope(self, y: Array) -> Array:
        """dv/dy"""
        return np.exp(-self.rate * np.clip(self.forward(y), self.low, self.high))

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Of y, when v is Gaussian."""
        values, weights = self.inverse(mean + NODES[:, None] * np.sqrt(variance)), WEIGHTS / WEIGHTS.sum()
        centre = weights @ values
        return centre, weights @ (values - centre) ** 2

    def log_slopes(self, y: Array) -> tuple[Array, Array, Array]:
        """At runs: log dv/dy, its derivative by the rate, and that of v."""
        distance = y - self.centre
        shrunk, growth = distance / (1 + self.rate * distance), np.log1p(self.rate * distance)
        return -growth, -shrunk, (shrunk - growth / self.rate) / self.rate


class KneeWarp(Warp):
    """The logarithm itself between zero and a knee of either sign, and no change beyond. y keeps the knee's sign."""

    def __init__(self, knee: float) -> None:
        super().__init__(1 / knee, knee, *sorted([0.0, -700 * knee]))

    # The general formulas would lose the digits of a value far below the knee.
    def forward(self, y: Array) -> Array:
        ratio = np.maximum(y / self.centre, 1e-300)
        return self.centre * np.where(ratio < 1, np.log(ratio), ratio - 1)

    def inverse(self, v: Array) -> Array:
        steps = v / self.centre
        return self.centre * (np.exp(np.clip(steps, -200, 0)) + np.maximum(steps, 0))
