"""Exact Gaussian conditioning with a regression trend integrated out (universal kriging).

y = H beta + f + noise, with beta ~ N(0, diag(1 / precision)). Rasmussen and Williams (2006), section 2.7.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, blas, lapack, solve_triangular

from mfbo.arrays import Array

#: Added to the diagonal, relative to it, so that runs which nearly coincide can be factorised.
JITTERS = (1e-10, 1e-8, 1e-6, 1e-4, 1e-2)
#: The precision of a trend coefficient about which nothing is known.
FLAT = 1e-10
#: Predictions are made in blocks of about this many covariances, which keeps them in cache and bounds memory.
BLOCK = 2**17


def blocks(x: Array, runs: int, size: int = BLOCK) -> list[Array]:
    """`x` in pieces that each have about `size` covariances with so many `runs`. There is always one."""
    rows = max(size // max(runs, 1), 256)
    # A few rows left over join the last block: they are not worth a call of their own.
    starts = range(0, max(len(x) - 32, 1), rows)
    return [x[start:stop] for start, stop in pairwise([*starts, len(x)])]


def joined(results: Iterable[Sequence[Array]]) -> Any:
    """The arrays that each block gave, end to end."""
    return tuple(np.concatenate(parts) for parts in zip(*results, strict=True))


def cholesky(matrix: Array, noise: Array | float = 0.0, least: float = 0.0) -> tuple[Array, float]:
    """The lower factor of (..., n, n) `matrix` + diag(noise), and the jitter of at least `least` that it took.

    The diagonal of `matrix` is overwritten.
    """
    diagonal = np.einsum("...ii->...i", matrix)
    before = diagonal.copy()
    for jitter in (max(jitter, least) for jitter in JITTERS):
        diagonal[:] = before * (1 + jitter) + noise
        if matrix.ndim == 2:
            factor, failed = lapack.dpotrf(matrix.T, lower=1)
            if not failed:
                return factor, jitter
        else:
            with suppress(LinAlgError):
                return np.linalg.cholesky(matrix), jitter
    raise LinAlgError("The covariance of the runs is not positive definite: check the kernel.")


def solve_lower(factor: Array, right: Array) -> Array:
    """factor⁻¹ right, for a lower-triangular factor and a matrix."""
    return blas.dtrsm(1.0, factor, right.T, side=1, lower=1, trans_a=1).T if right.size else right


class Kriging:
    """The factorisation of K (n, n), which it overwrites, with noise (n,), y (n,), H (n, m) and precision (m,)."""

    def __init__(self, matrix: Array, noise: Array, y: Array, basis: Array, precision: Array) -> None:
        self.factor, self.jitter = cholesky(matrix, noise)
        whitened = solve_lower(self.factor, np.column_stack([y, basis]))
        self.whitened_basis = whitened[:, 1:]
        self.trend_factor = np.linalg.cholesky(self.whitened_basis.T @ self.whitened_basis + np.diag(precision))
        #: (m, n), orthonormal rows when the trend is flat: the part of the data that the trend uses up.
        self.trend_rows = solve_lower(self.trend_factor, self.whitened_basis.T)
        self.coefficients = np.linalg.solve(self.trend_factor.T, self.trend_rows @ whitened[:, 0])
        self.residual = whitened[:, 0] - self.whitened_basis @ self.coefficients
        #: The mean at new points is h' coefficients + k' alpha.
        self.alpha = blas.dtrsv(self.factor, self.residual, lower=1, trans=1)
        self.log_likelihood = float(
            -0.5 * (self.residual @ self.residual + precision @ self.coefficients**2 + len(y) * np.log(2 * np.pi))
            - np.log(self.factor.diagonal()).sum()
            - np.log(self.trend_factor.diagonal() / np.sqrt(precision)).sum()
        )

    def inverse(self) -> Array:
        """The inverse of the runs' covariance, the trend's share included."""
        return self._less_inverse(np.empty((0, len(self.alpha))), -1.0)

    def _less_inverse(self, rows: Array, scale: float) -> Array:
        """scale (rows' rows - `inverse`), worked out on one triangle."""
        inverse_factor = lapack.dtrtri(self.factor, lower=1)[0]
        rows = np.vstack([rows, self.trend_rows @ inverse_factor])
        lower = lapack.dlauum(inverse_factor, lower=1, overwrite_c=1)[0]
        lower = blas.dsyrk(scale, rows.T, beta=-scale, c=lower, lower=1, overwrite_c=1) if len(rows) else -scale * lower
        np.einsum("ii->i", lower)[:] *= 0.5
        return np.add(lower.T, lower, order="C")

    def sensitivities(self) -> tuple[Array, Array]:
        """dL/dK (n, n) and dL/dnoise (n,), for the log likelihood L."""
        by_matrix = self._less_inverse(self.alpha[None], 0.5)
        by_noise = by_matrix.diagonal().copy()
        np.fill_diagonal(by_matrix, by_noise * (1 + self.jitter))
        return by_matrix, by_noise

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each run's error (y minus its prediction from the others) and that error's variance, noise included."""
        inverse_factor = lapack.dtrtri(self.factor, lower=1)[0]
        precisions = (inverse_factor**2).sum(axis=0) - ((self.trend_rows @ inverse_factor) ** 2).sum(axis=0)
        variance = 1 / np.maximum(precisions, FLAT)
        return self.alpha * variance, variance

    def mean(self, cross: Array, basis: Array) -> Array:
        """From p new points' covariances with the runs (n, p) and their basis (m, p or 1)."""
        return self.alpha @ cross + self.coefficients @ basis

    def project(self, cross: Array, basis: Array) -> tuple[Array, Array, Array]:
        """As `mean`, with V and U of the points' covariance K - V'V + U'U."""
        explained = solve_lower(self.factor, cross)
        trend = solve_lower(self.trend_factor, basis - self.whitened_basis.T @ explained)
        return self.mean(cross, basis), explained, trend

    def run_weights(self, explained: Array, trend: Array) -> Array:
        """(n, p): how far each run's value moves the mean at the points of a projection."""
        whitened = explained + self.trend_rows.T @ trend
        return solve_triangular(self.factor, whitened, lower=True, trans="T", check_finite=False)
