"""Stationary correlations whose principal axes need not be the inputs (Vivarelli and Williams, 1999)."""

from abc import ABC, abstractmethod

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kernels import Pullback, Stationary, correlation, squared_distances
from mfbo.gp.priors import Prior


class LinearlyMapped(Stationary, ABC):
    """The `plain` correlation of x A. Its parameters are the log lengthscales, then those with the prior `mixing`."""

    def __init__(self, plain: Stationary, mixing: Prior) -> None:
        self.shape, self.owners, self.inputs = plain.shape, plain.owners, len(plain.prior)
        self.prior = Prior.join([plain.prior, mixing])

    @abstractmethod
    def axes(self, parameters: Array) -> Array:
        """A, (width, width)."""

    @abstractmethod
    def _pullback(self, parameters: Array, by_axes: Array) -> Array:
        """dL/dA -> dL/dparameters"""

    def _scaled(self, parameters: Array, x: Array) -> Array:
        return (x - 0.5) @ self.axes(parameters)

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        scaled = self._scaled(parameters, x)
        values, slope = correlation(self.shape, squared_distances(scaled, scaled), with_slope=True)

        def pullback(sensitivity: Array) -> Array:
            weights = sensitivity * slope
            by_scaled = 2 * (weights @ scaled - weights.sum(axis=0)[:, None] * scaled)
            return self._pullback(parameters, (x - 0.5).T @ by_scaled)

        return values, pullback


class Oblique(LinearlyMapped):
    """A = diag(1 / lengthscales) (I + N), for a symmetric N, so that a valley may run in any direction.

    A priori, each scaled input takes on others to about a third of its own size, however many there are.
    """

    def __init__(self, plain: Stationary) -> None:
        width = len(plain.owners)
        self.pairs, self.unit = np.triu_indices(width, 1), 1 / (3 * np.sqrt(width))
        super().__init__(plain, Prior.of(len(self.pairs[0]), 0.0, 1.0, (-6.0, 6.0), freedom=30))

    def axes(self, parameters: Array) -> Array:
        mixing = np.eye(len(self.owners))
        mixing[self.pairs] = mixing[self.pairs[::-1]] = self.unit * parameters[self.inputs :]
        return np.exp(-parameters[self.owners, None]) * mixing

    def _pullback(self, parameters: Array, by_axes: Array) -> Array:
        by_lengthscale = np.bincount(self.owners, -(by_axes * self.axes(parameters)).sum(axis=1))
        by_mixing = np.exp(-parameters[self.owners, None]) * by_axes
        return np.append(by_lengthscale, self.unit * (by_mixing + by_mixing.T)[self.pairs])
