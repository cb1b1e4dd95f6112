"""A stationary correlation of linear combinations of the features: s(u(x) A, u(x') A)."""

from abc import ABC, abstractmethod

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kernels import Pullback, Stationary, correlation, squared_distances
from mfbo.gp.priors import Prior


class Projected(Stationary, ABC):
    """Its parameters are the log lengthscales of `plain`, and then those of u and A, whose prior is `others`."""

    def __init__(self, plain: Stationary, others: Prior) -> None:
        self.shape, self.owners, self.inputs = plain.shape, plain.owners, len(plain.prior)
        self.prior = Prior.join([plain.prior, others])

    def features(self, parameters: Array, x: Array) -> Array:
        """u, (n, width)"""
        return x - 0.5

    @abstractmethod
    def axes(self, parameters: Array) -> Array:
        """A, (width, any number)."""

    def by_log_rates(self, by_log_axes: Array) -> Array:
        """(width,): dL/d log(1 / lengthscale), from dL/d log A. By default each scales one of A's first columns."""
        return by_log_axes.sum(axis=0)[: len(self.owners)]

    @abstractmethod
    def by_others(self, parameters: Array, x: Array, by_features: Array, by_axes: Array) -> Array:
        """dL/d the parameters after the lengthscales, from dL/du and dL/dA."""

    def _scaled(self, parameters: Array, x: Array) -> Array:
        return self.features(parameters, x) @ self.axes(parameters)

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        features, axes = self.features(parameters, x), self.axes(parameters)
        scaled = features @ axes
        values, slope = correlation(self.shape, squared_distances(scaled, scaled), with_slope=True)

        def pullback(sensitivity: Array) -> Array:
            weights = sensitivity * slope
            by_scaled = 2 * (weights @ scaled - weights.sum(axis=0)[:, None] * scaled)
            by_axes = features.T @ by_scaled
            by_lengthscale = np.bincount(self.owners, -self.by_log_rates(by_axes * axes))
            return np.append(by_lengthscale, self.by_others(parameters, x, by_scaled @ axes.T, by_axes))

        return values, pullback
