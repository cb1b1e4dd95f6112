"""Covariances of one latent function, as pure functions of an unconstrained parameter vector."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.priors import Prior

#: dL/dK -> dL/dparameters
Pullback = Callable[[Array], Array]
SHAPES = ("matern32", "matern52", "rbf")
#: Only a point is this well correlated with itself.
SAME_POINT = 1 - 1e-10


class Latent(Protocol):
    prior: Prior

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array: ...

    def diagonal(self, parameters: Array, x: Array) -> Array: ...

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        """The matrix among `x`, and its gradient from the same intermediate results."""


def _lifted(x: Array, row: int) -> Array:
    """(..., 2 + width, n): two rows of ones, with |x|² in place of one `row`, above the points."""
    lifted = np.empty((*x.shape[:-2], 2 + x.shape[-1], x.shape[-2]))
    lifted[..., 1 - row, :], lifted[..., 2:, :] = 1, x.mT
    np.einsum("...ij,...ij->...j", lifted[..., 2:, :], lifted[..., 2:, :], out=lifted[..., row, :])
    return lifted


def squared_distances(x: Array, other_x: Array) -> Array:
    """(..., n, m): |x|² - 2 x'y + |y|² as one matrix product, far quicker than adding to a large array twice."""
    left, right = _lifted(x, 0), _lifted(other_x, 1)
    left[..., 2:, :] *= -2
    squared = left.mT @ right
    return np.abs(squared, out=squared)


def correlation(shape: str, squared: Array, with_slope: bool = False) -> tuple[Array, Any]:
    """A stationary correlation k at squared scaled distances r², which it overwrites, and -2 dk/dr² if asked."""
    if shape == "rbf":
        squared *= -0.5
        values = np.exp(squared, out=squared)
        return values, values
    squared *= 5 if shape == "matern52" else 3
    radius = np.sqrt(squared)
    decay = np.negative(radius)
    np.exp(decay, out=decay)
    radius += 1
    radius *= decay
    if shape == "matern32":
        return radius, 3 * decay if with_slope else None
    squared *= decay
    squared *= 1 / 3
    squared += radius
    return squared, 5 / 3 * radius if with_slope else None


class Stationary:
    """A Matérn or squared-exponential correlation. Its parameters are a log lengthscale per input.

    `owners` gives each feature's input, so that the columns of one category share a lengthscale.
    """

    def __init__(self, shape: str, owners: Array, typical: float, width: float = 1.0) -> None:
        inputs, self.owners = np.unique(owners, return_inverse=True)
        self.shape = shape
        self.prior = Prior.of(len(inputs), np.log(typical * np.sqrt(len(inputs))), width, (-5.0, 6.0), freedom=10)

    def _scaled(self, parameters: Array, x: Array) -> Array:
        # With the points along the last axis in memory, NumPy's inner loops are long.
        return (np.subtract(x.T, 0.5, order="C") * np.exp(-parameters)[self.owners, None]).T

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        return correlation(
            self.shape, squared_distances(self._scaled(parameters, x), self._scaled(parameters, other_x))
        )[0]

    def diagonal(self, parameters: Array, x: Array) -> Array:
        return np.ones(len(x))

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        scaled = self._scaled(parameters, x)
        values, slope = correlation(self.shape, squared_distances(scaled, scaled), with_slope=True)

        def pullback(sensitivity: Array) -> Array:
            # Sum over i, j of weights[i, j] (x_i - x_j)², for symmetric weights, by matrix products.
            weights = sensitivity * slope
            per_feature = 2 * (weights.sum(axis=0) @ scaled**2 - np.einsum("ij,ij->j", scaled, weights @ scaled))
            return np.bincount(self.owners, per_feature, len(parameters))

        return values, pullback


class Nugget:
    """A correlation with a share that belongs to each point alone. Its last parameter is that share's logit.

    Unlike noise, that share is part of the function, so a cheap run at a point tells the target about it.
    """

    def __init__(self, smooth: Stationary, logit: Prior | None = None) -> None:
        self.smooth = smooth
        self.prior = Prior.join([smooth.prior, logit or Prior.of(1, -3.0, 1.5, (-14.0, 2.0), freedom=2)])

    def share(self, parameters: Array) -> float:
        return float(special.expit(parameters[-1]))

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        values = self.smooth.matrix(parameters[:-1], x, other_x)
        return values + self.share(parameters) * ((values > SAME_POINT) - values)

    def diagonal(self, parameters: Array, x: Array) -> Array:
        return np.ones(len(x))

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        values, inner = self.smooth.differentiable(parameters[:-1], x)
        share = self.share(parameters)
        change: Array = (values > SAME_POINT) - values
        return values + share * change, lambda by: (1 - share) * np.append(inner(by), share * np.vdot(by, change))


class Regression:
    """The covariance of standard normal coefficients times the inputs, the parents or their products."""

    prior = Prior.of(0, 0.0, 1.0, (0.0, 0.0))

    def __init__(self, width: int, inputs: bool, parents: bool) -> None:
        self.width, self.inputs, self.parents = width, inputs, parents

    def features(self, z: Array) -> Array:
        if not self.inputs:
            return z[:, self.width :]
        centred = (z[:, : self.width] - 0.5) * np.sqrt(12 / self.width)
        return np.hstack([centred * mean[:, None] for mean in z[:, self.width :].T]) if self.parents else centred

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        return self.features(x) @ self.features(other_x).T

    def diagonal(self, parameters: Array, x: Array) -> Array:
        features = self.features(x)
        return np.einsum("ij,ij->i", features, features)

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        features = self.features(x)
        return features @ features.T, lambda sensitivity: parameters


class OnColumns:
    """A latent function of some of the columns."""

    def __init__(self, latent: Latent, columns: slice) -> None:
        self.latent, self.columns, self.prior = latent, columns, latent.prior

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        own = x[:, self.columns]
        return self.latent.matrix(parameters, own, own if other_x is x else other_x[:, self.columns])

    def diagonal(self, parameters: Array, x: Array) -> Array:
        return self.latent.diagonal(parameters, x[:, self.columns])

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        return self.latent.differentiable(parameters, x[:, self.columns])


class Product:
    def __init__(self, first: Latent, second: Latent) -> None:
        self.first, self.second, self.split = first, second, len(first.prior)
        self.prior = Prior.join([first.prior, second.prior])

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        first = self.first.matrix(parameters[: self.split], x, other_x)
        return first * self.second.matrix(parameters[self.split :], x, other_x)

    def diagonal(self, parameters: Array, x: Array) -> Array:
        return self.first.diagonal(parameters[: self.split], x) * self.second.diagonal(parameters[self.split :], x)

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        first, by_first = self.first.differentiable(parameters[: self.split], x)
        second, by_second = self.second.differentiable(parameters[self.split :], x)
        return first * second, lambda outer: np.concatenate([by_first(outer * second), by_second(outer * first)])
