"""Operations on stacks of matrices that autograd lacks, or differentiates one matrix at a time."""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from autograd.numpy.numpy_vjps import unbroadcast_f
from scipy.linalg import lapack

from mfbo.arrays import Array
from mfbo.gp import kernels
from mfbo.gp.kriging import JITTERS, cholesky
from mfbo.gp.priors import Prior
from mfbo.gp.stacks import scaled_distances


def transposed(matrices: Any) -> Any:
    return anp.swapaxes(matrices, -1, -2)


def times(matrices: Any, vectors: Any) -> Any:
    return anp.matmul(matrices, vectors[..., None])[..., 0]


def posterior_root(matrix: Array) -> Array:
    """The Cholesky factor of a matrix that may be a posterior's, whose rounding errors are as large as the prior's.

    A variance of 1 is added and taken away again, so that the jitter is relative to that as well.
    """
    return cholesky(matrix + np.eye(len(matrix)), noise=-1.0)[0]


@primitive
def factors(matrices: Array) -> Array:
    """(2, s, n, n): each matrix's lower Cholesky factor, with jitter, and that factor's inverse."""
    both = np.empty((2, *matrices.shape))
    for k, matrix in enumerate(matrices if matrices.size else ()):
        both[0, k] = factor = posterior_root(matrix)
        both[1, k] = lapack.dtrtri(factor, lower=1)[0]
    return both


def _factors_pullback(both: Array, _: Array) -> Callable[[Array], Array]:
    factor, inverse = both
    halved = np.tri(factor.shape[-1]) - np.eye(factor.shape[-1]) / 2

    def pullback(by: Array) -> Array:
        result = inverse.mT @ ((factor.mT @ by[0] - by[1] @ inverse.mT) * halved) @ inverse
        return (result + result.mT) / 2 * (1 + JITTERS[0] * np.eye(len(halved)))

    return pullback


@primitive
def correlation(shape: str, log_lengthscales: Array, x: Array, other_x: Array) -> Array:
    """(s, n, m), from (s, width) log lengthscales. Only those are differentiated."""
    return kernels.correlation(shape, _squared(log_lengthscales, x, other_x))[0]


def _squared(log_lengthscales: Array, x: Array, other_x: Array) -> Array:
    return scaled_distances(np.exp(-2 * log_lengthscales), x, other_x)


def _correlation_pullback(values: Array, shape: str, log_lengthscales: Array, x: Array, other_x: Array) -> Callable:
    def pullback(by: Array) -> Array:
        slope = (
            values if shape == "rbf" else kernels.correlation(shape, _squared(log_lengthscales, x, other_x), True)[1]
        )
        weights = by * slope
        spread = weights.sum(axis=2) @ x**2 + weights.sum(axis=1) @ other_x**2 - 2 * (weights @ other_x * x).sum(axis=1)
        return spread * np.exp(-2 * log_lengthscales)

    return pullback


@primitive
def curve(squared_size: Array, scaled: Array, other: Array) -> Array:
    """(..., s, n, m): a squared exponential of variance (s, 1, 1) between (..., s, n) and (..., s, m) scalars."""
    values = scaled[..., :, None] - other[..., None, :]
    values *= values
    values *= -0.5
    return squared_size * np.exp(values, out=values)


def _curve_pullback(axis: int) -> Callable:
    def make(values: Array, _: Array, scaled: Array, other: Array) -> Callable[[Array], Array]:
        own, far = (scaled, other) if axis == -1 else (other, scaled)

        def pullback(by: Array) -> Array:
            weights = by * values if axis == -1 else (by * values).mT
            return (weights @ far[..., None])[..., 0] - weights.sum(axis=-1) * own

        return unbroadcast_f(own, pullback)

    return make


@primitive
def log_prior(prior: Prior, parameters: Array) -> float:
    """The mean log density of the rows of `parameters`."""
    return float(np.mean([prior.log_density(row)[0] for row in parameters]))


defvjp(factors, _factors_pullback)
defvjp(correlation, _correlation_pullback, argnums=[1])
defvjp(
    curve,
    lambda values, size, *_: unbroadcast_f(size, lambda by: by * values / size),
    _curve_pullback(-1),
    _curve_pullback(-2),
)
defvjp(
    log_prior,
    lambda _, prior, rows: lambda by: by / len(rows) * np.array([prior.log_density(row)[1] for row in rows]),
    argnums=[1],
)
