"""The reduced basis of a vector output: y = scores @ vectors + remainder, by principal components.

After Higdon, Gattiker, Williams and Rightley (2008), "Computer model calibration using high-dimensional output".
"""

from dataclasses import dataclass, replace

import numpy as np

from mfbo.arrays import Array

#: A component with less than this share of the first one's variance is rounding.
ROUNDING = 1e-13
FOLDS = 8


@dataclass(frozen=True, eq=False)
class Basis:
    """Of deviations, from which the caller has taken whatever centre suits it."""

    #: (k, m): orthonormal rows, for deviations in `units`.
    directions: Array
    #: (m,): how much of each entry counts as one.
    units: Array
    #: (k,): the mean square of each score, over the runs that made the basis.
    variances: Array

    @staticmethod
    def of(deviations: Array, units: Array | float = 1.0, most: int | None = None) -> "Basis":
        """The leading components of (n, m) `deviations`. Time is O(n m min(n, m))."""
        units = np.broadcast_to(units, deviations.shape[1])
        scaled = deviations if (units == 1).all() else deviations / units
        wide = len(scaled) < scaled.shape[1]
        squares, vectors = np.linalg.eigh(scaled @ scaled.T if wide else scaled.T @ scaled)
        kept = np.flatnonzero(squares > ROUNDING * squares[-1])[::-1][:most]
        directions = (vectors[:, kept] / np.sqrt(squares[kept])).T @ scaled if wide else vectors[:, kept].T
        return Basis(_signed(directions), units, squares[kept] / len(scaled))

    def __len__(self) -> int:
        return len(self.directions)

    @property
    def vectors(self) -> Array:
        """(k, m): what one unit of each score adds."""
        return self.directions * self.units

    def leading(self, count: int) -> "Basis":
        return replace(self, directions=self.directions[:count], variances=self.variances[:count])

    def count_for(self, left_out: float) -> int:
        """How many components leave out a mean square of at most this, summed over the entries, in `units`."""
        return int(np.count_nonzero(np.cumsum(self.variances[::-1]) > left_out))

    def including(self, deviation: Array) -> "Basis":
        """With one more direction, if it takes that to hold this (m,) `deviation` exactly."""
        rest = self.remainder(deviation) / self.units
        if len(self) == len(rest) or np.linalg.norm(rest) <= 1e-6 * (1 + np.linalg.norm(deviation / self.units)):
            return self
        directions = np.vstack([self.directions, _signed(rest[None] / np.linalg.norm(rest))])
        return Basis(directions, self.units, np.append(self.variances, 0.0))

    def scores(self, deviations: Array) -> Array:
        """(..., m) -> (..., k)"""
        return deviations / self.units @ self.directions.T

    def score_variances(self, variances: Array) -> Array:
        """(..., m) -> (..., k): of independent noise on the entries."""
        return variances / self.units**2 @ self.directions.T**2

    def remainder(self, deviations: Array) -> Array:
        """What the basis leaves out."""
        return deviations - self.scores(deviations) @ self.vectors

    def held_out_remainder(self, deviations: Array) -> Array:
        """As `remainder` for the runs that made the basis, but of bases made without each: a new run's is as large."""
        gram, weights = (deviations / self.units**2) @ deviations.T, np.eye(len(deviations))
        for fold in range(min(FOLDS, len(deviations)) if len(deviations) > 1 else 0):
            held = np.arange(len(deviations)) % FOLDS == fold
            squares, vectors = np.linalg.eigh(gram[np.ix_(~held, ~held)])
            kept = np.flatnonzero(squares > ROUNDING * squares[-1])[::-1][: len(self)]
            weights[np.ix_(held, ~held)] = (
                -gram[np.ix_(held, ~held)] @ vectors[:, kept] / squares[kept] @ vectors[:, kept].T
            )
        return weights @ deviations


def _signed(directions: Array) -> Array:
    """Signs are fixed so that one fit's hyperparameters suit the next. A ramp breaks the tie of an odd shape."""
    ramp = np.linspace(1, 2, directions.shape[1]) ** 0.5
    return directions * np.where(directions @ ramp < 0, -1, 1)[:, None]
