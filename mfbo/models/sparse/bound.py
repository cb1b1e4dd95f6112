"""The evidence lower bound of a linear model, sum over runs of E[log p(y | f)] - KL(q(v) || p(v)).

With a = L⁻¹ k_u(x), noise variance s and q(v) = N(mean, S), a run's term is

    log N(y; a' mean, s) - (a' S a + k(x, x) - a'a) / 2s.

Titsias (2009), "Variational learning of inducing variables in sparse Gaussian processes", puts the best q into it.
Hensman, Fusi and Lawrence (2013), "Gaussian processes for big data", keep q, so that a minibatch estimates the sum.
The trend's coefficients join v. GPy's `VarDTC` and `SVGP` give the two bounds and their derivatives. They hold every
run's covariances at once, so the pass over all the runs is made here, in blocks.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache

import GPy
import numpy as np
from GPy.inference.latent_function_inference import VarDTC
from GPy.inference.latent_function_inference.svgp import SVGP
from scipy import linalg

from mfbo.arrays import Array
from mfbo.gp.kriging import blocks
from mfbo.gp.problem import LinearProblem
from mfbo.models.sparse.inducing import JITTER, InducingPoints, Whitening

#: GPy's sums would lose a flat prior to rounding. Standardised runs have a mean within a few units of zero.
TREND_VARIANCE = 4.0
#: Sums are kept over a multiple of this many runs, and recognised by the features of the first few.
KEPT_RUNS, PROBES = 2048, 32
UNIT_NOISE = GPy.likelihoods.Gaussian(variance=1.0)


@dataclass(frozen=True, eq=False)
class NaturalParameters:
    """Of q(v): its precision, and its precision times its mean."""

    precision: Array
    shift: Array

    @cached_property
    def factor(self) -> Array:
        return linalg.cholesky(self.precision, lower=True)

    @cached_property
    def mean(self) -> Array:
        return linalg.cho_solve((self.factor, True), self.shift)

    def towards(self, other: "NaturalParameters", step: float) -> "NaturalParameters":
        """A natural-gradient step, if `other` is the best q for some runs."""
        return NaturalParameters(
            (1 - step) * self.precision + step * other.precision, (1 - step) * self.shift + step * other.shift
        )


@dataclass(frozen=True, eq=False)
class ScaledRuns:
    """Some runs, each divided by its noise, in the place of the kernel that GPy's inference asks for covariances."""

    y: Array
    #: Among u and the trend's coefficients; of the runs with those; and of each run.
    among: Array
    cross: Array
    variances: Array

    def K(self, Z: Array, X: Array | None = None) -> Array:
        return self.among if X is None else self.cross.T

    def Kdiag(self, X: Array) -> Array:
        return self.variances


class Bound:
    """A problem's bound at fixed parameters.

    The inferred noise is added to every run's, even where that is known: it also stands for what u cannot represent.
    Where a method takes `rows`, they are sorted, and each counts `weight` times.
    """

    def __init__(self, problem: LinearProblem, inducing: InducingPoints, parameters: Array) -> None:
        self.problem, self.inducing, self.parameters = problem, inducing, parameters
        self.kernel, self.log_noise = np.split(parameters, [len(problem.covariance.prior)])
        self.whitening = Whitening(problem.covariance, self.kernel, inducing)
        #: The trend functions of the levels that it covers.
        self.trends = problem.basis(inducing.x, inducing.levels).any(axis=0)
        self.prior_precision = np.concatenate([np.ones(len(inducing)), problem.trend_precision[self.trends]])

    def features(self, x: Array, levels: Array) -> Array:
        """(m + trends, n): a, then the trend functions."""
        return np.vstack([self.whitening(x, levels), self.problem.basis(x, levels)[:, self.trends].T])

    def noise(self, rows: Array) -> tuple[Array, Array]:
        """The runs' noise variances, and the part of them that is inferred."""
        inferred = np.exp(2 * self.problem.noise.shares[rows] @ self.log_noise)
        return np.nan_to_num(self.problem.noise.known[rows]) + inferred, inferred

    def best_q(self, rows: Array, weight: float = 1.0) -> NaturalParameters:
        """A level's new runs come after its old ones, so what its leading runs add is kept for the next fit."""
        levels, rest = self.problem.training.levels[rows], np.ones(len(rows), bool)
        precision, shift = np.diag(self.prior_precision), np.zeros(len(self.prior_precision))
        for level, count in zip(*np.unique(levels, return_counts=True), strict=True):
            if count >= KEPT_RUNS:
                leading = np.flatnonzero(levels == level)[: count - count % KEPT_RUNS]
                kept_precision, kept_shift = self._kept_sums(rows[leading])
                precision, shift = precision + weight * kept_precision, shift + weight * kept_shift
                rest[leading] = False
        own_precision, own_shift = self._sums(rows[rest])
        return NaturalParameters(precision + weight * own_precision, shift + weight * own_shift)

    def _sums(self, rows: Array) -> tuple[Array, Array]:
        """What some runs add to the precision and to the shift."""
        training, size = self.problem.training, len(self.prior_precision)
        precision, shift = np.zeros((size, size), order="F"), np.zeros(size)
        for block in blocks(rows, size, 2**19) if len(rows) else ():
            root = self.noise(block)[0] ** -0.5
            scaled = self.features(training.x[block], training.levels[block]) * root
            precision = linalg.blas.dsyrk(1.0, scaled.T, beta=1.0, c=precision, trans=1, lower=1, overwrite_c=1)
            shift += scaled @ (root * self.problem.y[block])
        return precision + np.tril(precision, -1).T, shift

    def _shift(self, rows: Array) -> Array:
        """The second of `_sums` alone, in O(n m). It is kept apart, since the outputs may be rescaled between fits."""
        problem, runs = self.problem, self.problem.training.rows(rows)
        weighted, pieces = problem.y[rows] / self.noise(rows)[0], blocks(np.arange(len(rows)), len(self.inducing))
        summed = np.sum([self.whitening.cross(runs.x[own], runs.levels[own]) @ weighted[own] for own in pieces], axis=0)
        whitened = linalg.solve_triangular(self.whitening.factor, summed, lower=True)
        return np.append(whitened, weighted @ problem.basis(runs.x, runs.levels)[:, self.trends])

    def _kept_sums(self, rows: Array) -> tuple[Array, Array]:
        x, levels, y = self.problem.training.x[rows], self.problem.training.levels[rows], self.problem.y[rows]
        # The kernel is known by its values, since its parameters also hold those of other levels, which move.
        kernel = self.whitening.factor, self.features(x[:PROBES], levels[:PROBES])
        digest = hashlib.blake2b()
        for array in (*kernel, self.inducing.x, x, levels, self.noise(rows)[0]):
            digest.update(array.tobytes())
        kept, outputs = _shelf(digest.digest()), hashlib.blake2b(y.tobytes()).digest()
        if b"precision" not in kept:
            kept[b"precision"], kept[outputs] = self._sums(rows)
        if outputs not in kept:
            kept[outputs] = self._shift(rows)
        return kept[b"precision"], kept[outputs]

    def value(self, rows: Array, best: NaturalParameters) -> float:
        """Titsias's bound on any number of runs, from their `best_q`."""
        training, noise = self.problem.training, self.noise(rows)[0]
        pieces = map(training.rows, blocks(rows, len(self.inducing)))
        unexplained = np.concatenate([self.whitening.unexplained(runs.x, runs.levels) for runs in pieces])
        misfit = ((self.problem.y[rows] ** 2 + unexplained) / noise).sum() - best.shift @ best.mean
        volume = np.log(2 * np.pi * noise).sum() + np.log(best.factor.diagonal() ** 2 / self.prior_precision).sum()
        return -float(misfit + volume) / 2

    def collapsed(self, rows: Array) -> tuple[float, Array]:
        """Titsias's bound and its gradient."""
        batch = self._batch(rows)
        # It reads only the sizes of X and Z. Given the factor, it adds no jitter of its own.
        _, value, by = VarDTC().inference(
            batch, batch.cross, batch.among, UNIT_NOISE, batch.y, Lm=np.linalg.cholesky(batch.among), psi1=batch.cross
        )
        return self._chained(rows, batch, value.item(), by | {"dL_dy": -by["dL_dm"]}, 1.0)

    def uncollapsed(self, rows: Array, q: NaturalParameters, weight: float = 1.0) -> tuple[float, Array]:
        """Hensman's bound, and its gradient with q(u) held."""
        batch, unwhiten = self._batch(rows), linalg.block_diag(self.whitening.factor, np.eye(self.trends.sum()))
        root = unwhiten @ np.linalg.cholesky(linalg.cho_solve((q.factor, True), np.eye(len(q.shift))))
        mean, flat = unwhiten @ q.mean[:, None], root[np.tril_indices(len(root))][:, None]
        posterior, value, by = SVGP().inference(
            mean, flat, batch, batch.cross, batch.among, UNIT_NOISE, batch.y, batch_scale=weight
        )
        errors = batch.cross @ posterior.woodbury_vector - batch.y
        return self._chained(rows, batch, value, by | {"dL_dKnm": by["dL_dKmn"].T, "dL_dy": weight * errors}, weight)

    def _batch(self, rows: Array) -> ScaledRuns:
        problem, runs, noise = self.problem, self.problem.training.rows(rows), self.noise(rows)[0]
        basis = problem.basis(runs.x, runs.levels)[:, self.trends]
        trend = np.minimum(1 / problem.trend_precision[self.trends], TREND_VARIANCE)
        return ScaledRuns(
            (problem.y[rows] / np.sqrt(noise))[:, None],
            linalg.block_diag(self.whitening.factor @ self.whitening.factor.T, np.diag(trend)),
            np.hstack([self.whitening.cross(runs.x, runs.levels).T, basis * trend]) / np.sqrt(noise)[:, None],
            (problem.covariance.diagonal(self.kernel, runs.x, runs.levels) + basis**2 @ trend) / noise,
        )

    def _chained(self, rows: Array, batch: ScaledRuns, value: float, by: dict, weight: float) -> tuple[float, Array]:
        """From the bound of a batch and GPy's derivatives of it, that of the runs and its gradient."""
        (noise, inferred), count = self.noise(rows), len(self.inducing)
        by_cross, by_variance = by["dL_dKnm"], by["dL_dKdiag"]
        by_log_std = -(by_cross * batch.cross).sum(axis=1) - 2 * by_variance * batch.variances
        by_log_std -= (by["dL_dy"] * batch.y)[:, 0] + weight
        by_noise = (by_log_std * inferred / noise) @ self.problem.noise.shares[rows]
        by_among = by["dL_dKmm"][:count, :count] * (1 + JITTER * np.eye(count)) / len(rows)
        by_cross, by_variance = by_cross[:, :count] / np.sqrt(noise)[:, None], by_variance / noise
        by_kernel = sum(
            self._pullback(rows[block], by_among * len(block), by_cross[block], by_variance[block])
            for block in blocks(np.arange(len(rows)), 1, count)
        )
        return float(value - weight * np.log(noise).sum() / 2), np.append(by_kernel, by_noise)

    def _pullback(self, rows: Array, by_among: Array, by_cross: Array, by_variance: Array) -> Array:
        """The runs are stacked under the inducing points, which costs least when the two are of a size."""
        runs, covariance = self.problem.training.rows(rows), self.problem.covariance
        x, levels = np.vstack([self.inducing.x, runs.x]), np.append(self.inducing.levels, runs.levels)
        _, pullback = covariance.differentiable(self.kernel, x, levels, covariance.spans(levels))
        return pullback(np.block([[(by_among + by_among.T) / 2, by_cross.T / 2], [by_cross / 2, np.diag(by_variance)]]))


@lru_cache(maxsize=16)
def _shelf(digest: bytes) -> dict[bytes, Array]:
    """A place for the precision that has this digest, and for its shifts by the digest of their outputs."""
    return {}
