"""Inducing variables u: the values of a linear model at some of its runs, whitened as u = L v with L L' = K_uu.

They are chosen greedily, each where those before it leave the most variance, which is a pivoted Cholesky factorisation.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.kriging import cholesky, solve_lower
from mfbo.gp.training import Training

#: Added to the diagonal of K_uu, relative to it. It is noise on u, so the bound stays a bound.
JITTER = 1e-9


@dataclass(frozen=True, eq=False)
class InducingPoints:
    """Points, sorted by level."""

    x: Array
    levels: Array

    def __len__(self) -> int:
        return len(self.levels)

    @staticmethod
    def chosen(pool: Training, covariance: LinearCovariance, kernel: Array, most: int) -> "InducingPoints":
        """`most` of the runs and the first of each level; fewer if those leave no variance at the others."""
        matrix = covariance.matrix(kernel, pool.x, pool.levels, pool.x, pool.levels)
        _, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=JITTER * matrix.diagonal().max(), lower=1, overwrite_a=1)
        # Every level needs one, for its trend to be among the variables that are summarised.
        rows = np.union1d(pivots[: min(rank, most)] - 1, np.unique(np.ceil(pool.levels), return_index=True)[1])
        return InducingPoints(pool.x[rows], pool.levels[rows])


class Whitening:
    """The map from a point to a = L⁻¹ k_u(x), so that E[f(x) | u] = a'v, at fixed parameters."""

    def __init__(self, covariance: LinearCovariance, kernel: Array, inducing: InducingPoints) -> None:
        self.covariance, self.kernel, self.inducing = covariance, kernel, inducing
        self.factor = cholesky(self.cross(inducing.x, inducing.levels), least=JITTER)[0]

    def cross(self, x: Array, levels: Array) -> Array:
        return self.covariance.matrix(self.kernel, self.inducing.x, self.inducing.levels, x, levels)

    def __call__(self, x: Array, levels: Array) -> Array:
        """(m, n)"""
        return solve_lower(self.factor, self.cross(x, levels))

    def unexplained(self, x: Array, levels: Array) -> Array:
        """(n,) var[f(x) | u]"""
        return self.covariance.diagonal(self.kernel, x, levels) - (self(x, levels) ** 2).sum(axis=0)
