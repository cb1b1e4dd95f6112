"""Many small Gaussian processes on the same points, as stacked arrays: sampled links, or a deep layer's draws.

One GPy model for each would take many times as long. Leading axes run over the stack.
"""

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kernels import correlation


def scaled_distances(precisions: Array, x: Array, other_x: Array) -> Array:
    """(..., n, m) squared distances, under each row of (..., width) `precisions`, which are 1 / lengthscale²."""
    if precisions.ndim == 2 and len(precisions) >= x.shape[1]:
        # A tall stack shares the squared differences, which then take no more memory than the result.
        gaps = np.subtract(x.T[:, :, None], other_x.T[:, None, :], order="C")
        return (precisions @ np.square(gaps, out=gaps).reshape(len(gaps), -1)).reshape(len(precisions), *gaps.shape[1:])
    left, right = x - 0.5, other_x - 0.5
    squared = (left * (-2 * precisions[..., None, :])) @ right.T
    squared += (precisions @ (left**2).T)[..., None]
    squared += (precisions @ (right**2).T)[..., None, :]
    return np.abs(squared, out=squared)


def correlations(smooth: Array, squared: Array, with_slope: bool = False) -> tuple[Array, Array]:
    """As `correlation`: squared exponential where the (...) mask `smooth` holds, and elsewhere Matérn 5/2."""
    slopes = np.empty_like(squared) if with_slope else squared
    for shape, chosen in ("rbf", smooth), ("matern52", ~smooth):
        if chosen.any():
            squared[chosen], slope = correlation(shape, squared[chosen], with_slope)
            if with_slope:
                slopes[chosen] = slope
    return squared, slopes


def whiten(factors: Array, values: Array) -> Array:
    """(..., n): L⁻¹ values, for lower factors (..., n, n). NumPy's stacked solver would factorise each again."""
    whitened = np.zeros(np.broadcast_shapes(factors.shape[:-1], values.shape))
    for row in range(values.shape[-1]):
        known = np.einsum("...r,...r->...", factors[..., row, :row], whitened[..., :row])
        whitened[..., row] = (values[..., row] - known) / factors[..., row, row]
    return whitened


def half_log_determinants(factors: Array) -> Array:
    """(...): of the matrices that have these Cholesky factors."""
    return np.log(np.einsum("...ii->...i", factors)).sum(axis=-1)
