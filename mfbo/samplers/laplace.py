"""Gaussians at the modes of a least-squares posterior, found by damped Gauss-Newton steps from several starts."""

from collections.abc import Callable

import numpy as np

from mfbo.arrays import Array
from mfbo.samplers.mixture import GaussianMixture
from mfbo.samplers.tempering import normalised

STEP = 1e-4
ITERATIONS = 5


def laplace(moments: Callable[[Array], tuple[Array, Array]], starts: Array) -> GaussianMixture:
    """`moments` maps (n, dim) points to the means and variances, each (n, k), of residuals that should be zero.

    All the starts share each call of it. Gaussians are weighted by the root of their mass, and none is left out.
    """
    count, dim = starts.shape
    z, best, lowest, reach = starts, starts.copy(), np.full(count, np.inf), np.ones((count, 1))
    moves, covariances = np.zeros_like(z), np.tile(np.eye(dim), (count, 1, 1))
    for _ in range(ITERATIONS):
        stencil = z[:, None] + STEP * np.eye(dim + 1, dim, -1)
        means, variances = (part.reshape(count, dim + 1, -1) for part in moments(stencil.reshape(-1, dim)))
        scaled = means / np.sqrt(variances[:, :1])
        residuals, slopes = scaled[:, 0], (scaled[:, 1:] - scaled[:, :1]) / STEP
        misfit = (residuals**2 + np.log(variances[:, 0])).sum(axis=1) + (z**2).sum(axis=1)
        better = misfit < lowest
        left, singular, _ = np.linalg.svd(np.concatenate([slopes, np.tile(np.eye(dim), (count, 1, 1))], axis=2), False)
        inverse = left / np.minimum(singular, 1e6)[:, None] ** 2 @ left.transpose(0, 2, 1)
        step = -(inverse @ (slopes @ residuals[..., None] + z[..., None]))[..., 0]
        best[better], lowest[better] = z[better], misfit[better]
        moves[better], covariances[better] = step[better], inverse[better]
        reach = np.where(better[:, None], 1.0, reach / 3)
        z = best + reach * moves / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1)
    weights = normalised((np.linalg.slogdet(covariances)[1] - lowest) / 4) + 0.1 / count
    return GaussianMixture(weights / weights.sum(), best, 1.2 * np.linalg.cholesky(covariances))
