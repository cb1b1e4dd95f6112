"""Priors on hyperparameters.

GPy's own priors are not used: their transforms move the mode, and setting one removes the parameter's bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbo.arrays import Array


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent, bounded Student-t distributions on a vector of unconstrained parameters."""

    centre: Array
    width: Array
    #: Degrees of freedom: 1 has heavy tails, and 100 is about Gaussian.
    freedom: Array
    low: Array
    high: Array

    @staticmethod
    def of(size: int, centre: Any, width: Any, bounds: tuple[Any, Any], freedom: Any = 100.0) -> "Prior":
        return Prior(*(np.full(size, entry, dtype=float) for entry in (centre, width, freedom, *bounds)))

    @staticmethod
    def join(parts: Sequence["Prior"]) -> "Prior":
        return Prior(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    def __len__(self) -> int:
        return len(self.centre)

    def log_density(self, parameters: Array) -> tuple[float, Array]:
        """Up to a constant, with its gradient."""
        distance = (parameters - self.centre) / self.width
        spread = 1 + distance**2 / self.freedom
        return float(-(self.freedom + 1) / 2 @ np.log(spread)), -(1 + 1 / self.freedom) * distance / spread / self.width

    def capped(self, positions: Any = slice(None)) -> "Prior":
        """With these parameters at most their centres: equal runs would stretch lengthscales without end."""
        high = self.high.copy()
        high[positions] = self.centre[positions]
        return replace(self, high=high)

    def held(self, positions: Array, parameters: Array) -> "Prior":
        """With the parameters that the mask `positions` marks fixed at these values."""
        low, high = (np.where(positions, parameters, bound) for bound in (self.low, self.high))
        return replace(self, low=low, high=high)

    def clip(self, parameters: Array) -> Array:
        return np.clip(parameters, self.low, self.high)

    def draw(self, rng: np.random.Generator) -> Array:
        """A place to restart from."""
        return self.clip(self.centre + np.minimum(self.width, 1.0) * rng.standard_normal(len(self)))
