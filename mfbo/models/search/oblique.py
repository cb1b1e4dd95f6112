"""A stationary correlation whose principal axes need not be the inputs (Vivarelli and Williams, 1999)."""

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kernels import Stationary
from mfbo.gp.priors import Prior
from mfbo.models.projected import Projected

#: A priori each scaled input takes on the others to this share of its own size, however many there are.
MIXING = 0.22


class Oblique(Projected):
    """The axes are diag(1 / lengthscales) (I + N), for a symmetric N, so that a valley may run in any direction."""

    def __init__(self, plain: Stationary) -> None:
        width = len(plain.owners)
        self.pairs, self.unit = np.triu_indices(width, 1), MIXING / np.sqrt(width)
        super().__init__(plain, Prior.of(len(self.pairs[0]), 0.0, 1.0, (-20.0, 20.0), freedom=30))

    def axes(self, parameters: Array) -> Array:
        mixing = np.eye(len(self.owners))
        mixing[self.pairs] = mixing[self.pairs[::-1]] = self.unit * parameters[self.inputs :]
        return np.exp(-parameters[self.owners, None]) * mixing

    def by_log_rates(self, by_log_axes: Array) -> Array:
        return by_log_axes.sum(axis=1)

    def by_others(self, parameters: Array, x: Array, by_features: Array, by_axes: Array) -> Array:
        by_mixing = np.exp(-parameters[self.owners, None]) * by_axes
        return self.unit * (by_mixing + by_mixing.T)[self.pairs]
