"""The intrinsic model when every series has the same inputs: the covariance is B ⊗ K + D ⊗ I, for noise variances D.

With D^(-1/2) B D^(-1/2) = U diag(l) U', the columns of Y D^(-1/2) U are independent, with covariances l_i K + I. One
eigendecomposition K = V diag(s) V' then serves them all, so n points and T series cost n³ + T³ rather than (n T)³.
Each series' constant mean is integrated out, as in the dense model. After Stegle, Lippert, Mooij, Lawrence and
Borgwardt (2011), "Efficient inference in matrix-variate Gaussian models with iid observation noise".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from mfbo.arrays import Array
from mfbo.gp.kriging import FLAT, JITTERS, blocks
from mfbo.gp.limits import check_dense, check_sample
from mfbo.gp.model import ExactGP
from mfbo.gp.posterior import Posterior, gaussian_draws
from mfbo.gp.problem import LinearProblem
from mfbo.gp.training import Training
from mfbo.models.coregionalized.covariance import Intrinsic
from mfbo.models.outputs import JointFit


def on_a_grid(series: Training) -> bool:
    """Whether each series has the same inputs in the same order, and the same noise on all its runs."""
    count = series.fidelities.count
    counts = np.bincount(series.levels.astype(int), minlength=count)
    if np.ptp(counts):
        return False
    x, noise = series.x.reshape(count, -1), np.nan_to_num(series.noise_std, nan=-1).reshape(count, -1)
    return bool((x == x[0]).all() and (noise == noise[:, :1]).all())


class Kronecker:
    """The factorisation of a problem `on_a_grid`. Arrays (n, T) are in the eigenvectors of both factors."""

    def __init__(self, problem: LinearProblem, parameters: Array) -> None:
        assert isinstance(problem.covariance, Intrinsic)
        self.problem, self.covariance, self.parameters = problem, problem.covariance, parameters
        count = problem.training.fidelities.count
        size = len(problem.y) // count
        self.x, self.log_noise = problem.training.x[:size], parameters[-count:]
        matrix, self._pullback = self.covariance.latent.differentiable(parameters[self.covariance.shared], self.x)
        between = self.covariance.between_series(parameters)
        #: (T,) standardised variances.
        self.noise = problem.noise.variances(self.log_noise)[::size]
        self._jitter = JITTERS[0] * matrix.diagonal().mean()
        deviations = np.sqrt(self.noise + self._jitter * between.diagonal())
        self.spectrum, self.directions = _eigen(matrix)
        self.strengths, rotation = _eigen(between / np.outer(deviations, deviations))
        #: (T, T): from the series to the independent columns, and back.
        self.separate, self.mix = rotation / deviations[:, None], rotation * deviations[:, None]
        self.precisions = 1 / (np.outer(self.spectrum, self.strengths) + 1)
        y, ones = self.directions.T @ problem.y.reshape(count, size).T @ self.separate, self.directions.sum(axis=0)
        #: (T,): the precision of each column's constant.
        self.trend_precision = ones**2 @ self.precisions
        self.trend = ones[:, None] * self.precisions
        self.constants = (self.trend * y).sum(axis=0) / self.trend_precision
        residual = y - np.outer(ones, self.constants)
        self.alpha = self.precisions * residual
        self.log_likelihood = float(
            -0.5 * ((residual * self.alpha).sum() - np.log(self.precisions).sum() + y.size * np.log(2 * np.pi))
            - (size - 1) * np.log(deviations).sum()
            - 0.5 * np.log(self.trend_precision / FLAT).sum()
        )

    def gradient(self) -> Array:
        """Of the log likelihood."""
        alpha, strengths, trend = self.alpha, self.strengths, self.trend / np.sqrt(self.trend_precision)
        leverage = self.precisions - trend**2
        inner = (alpha * strengths) @ alpha.T + (trend * strengths) @ trend.T - np.diag(self.precisions @ strengths)
        by_series, by_noise = (
            self.separate @ ((alpha.T * weights) @ alpha - np.diag(weights @ leverage)) @ self.separate.T / 2
            for weights in (self.spectrum, np.ones(len(alpha)))
        )
        by_series += np.diag(self._jitter * by_noise.diagonal())
        by_latent = self._pullback(self.directions @ inner @ self.directions.T / 2)
        inferred = np.isnan(self.problem.noise.known[:: len(alpha)])
        by_kernel = self.covariance.gradient(self.parameters, by_series, by_latent)
        return np.concatenate([by_kernel, 2 * by_noise.diagonal() * inferred * self.noise])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pullback": None}


def _eigen(matrix: Array) -> tuple[Array, Array]:
    values, directions = linalg.eigh(matrix, driver="evd")
    return np.maximum(values, 0), directions


class KroneckerPosterior(Posterior):
    """As `LinearPosterior`, with a series for each level."""

    def __init__(self, problem: LinearProblem, parameters: Array) -> None:
        self.problem, self.parameters, self.solved = problem, parameters, Kronecker(problem, parameters)
        self.latent, self.kernel = self.solved.covariance.latent, parameters[self.solved.covariance.shared]

    @property
    def state(self) -> dict[str, Any]:
        return {"parameters": self.parameters.tolist(), "scaling": self.problem.scaling.describe()}

    @property
    def gp(self) -> ExactGP:
        """The same model with its dense covariance."""
        check_dense(len(self.problem.y), "A dense GPy model", "Use the emulator's own methods.", "values")
        return ExactGP(self.problem.assembly, self.parameters)

    def _project(self, x: Array) -> tuple[Array, Array, Array]:
        """The covariances (m, n) with the eigenvectors of K; and each column's means and trend term, (m, T)."""
        solved = self.solved
        cross = self.latent.matrix(self.kernel, x, solved.x) @ solved.directions
        trend = (1 - cross @ solved.trend * solved.strengths) / np.sqrt(solved.trend_precision)
        return cross, solved.constants + cross @ solved.alpha * solved.strengths, trend

    def _mixing(self, levels: Sequence[float]) -> tuple[Array, Array]:
        """The offsets (k,) and weights (k, T) that make the columns into some series, in the user's units."""
        offsets, scales = self.problem.scaling.at(levels)
        return offsets, scales[:, None] * self.solved.mix[np.array(levels, int)]

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        solved, (offsets, weights), means, variances = self.solved, self._mixing(levels), [], []
        for block in blocks(x, len(solved.x)):
            cross, mean, trend = self._project(block)
            prior = np.outer(self.latent.diagonal(self.kernel, block), solved.strengths)
            means.append(mean)
            variances.append(prior - cross**2 @ solved.precisions * solved.strengths**2 + trend**2)
        return offsets + np.vstack(means) @ weights.T, np.vstack(variances)[:, None, :] * weights @ weights.T

    def _covariance(self, x: Array, other_x: Array, weights: Array) -> Array:
        """The columns' covariances, summed with `weights`."""
        solved, (left, _, left_trend), (right, _, right_trend) = self.solved, self._project(x), self._project(other_x)
        prior = weights @ solved.strengths * self.latent.matrix(self.kernel, x, other_x)
        explained = left * (solved.precisions @ (weights * solved.strengths**2)) @ right.T
        return prior - explained + left_trend * weights @ right_trend.T

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        return self._covariance(x, other_x, self._mixing([level, other_level])[1].prod(axis=0))

    def noise_variance(self, level: float) -> float:
        return float(self.solved.noise[int(level)] * self.problem.scaling.at(level)[1] ** 2)

    def sample_series(self, x: Array, levels: Sequence[float], count: int, rng: np.random.Generator) -> Array:
        """(count, n, k) draws, joint across the points and the series."""
        check_sample(len(x))
        offsets, weights = self._mixing(levels)
        columns = [gaussian_draws(self._covariance(x, x, own), count, rng) for own in np.eye(weights.shape[1])]
        return offsets + (self._project(x)[1] + np.stack(columns, axis=-1)) @ weights.T


@dataclass(frozen=True, eq=False)
class KroneckerFit(JointFit):
    """Views of one `KroneckerPosterior`."""

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        whole = self.outputs[0].whole
        assert isinstance(whole, KroneckerPosterior)
        return whole.sample_series(x, [view.first + level for view in self.outputs], count, rng)
