"""The posterior of an exact Gaussian process: the one home of kriging predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kriging import blocks, joined
from mfbo.gp.model import ExactGP
from mfbo.gp.posterior import Linked, Posterior
from mfbo.gp.problem import LinearProblem


@dataclass(frozen=True, eq=False)
class Projection:
    """n points at one level, as the runs see them, in standardised units."""

    x: Array
    #: (latents,): the level's.
    weights: Array
    mean: Array
    #: V and U of `Kriging.project`.
    explained: Array
    trend: Array

    def update(self, other: "Projection") -> Array:
        """(n, m): what the runs add to the prior covariance with `other`."""
        # With one trend function, `@` would not call BLAS.
        total = np.dot(self.trend.T, other.trend)
        total -= self.explained.T @ other.explained
        return total


class Known(NamedTuple):
    """Points, their weights on each latent function, and the rows that each one touches."""

    x: Array
    weights: Array
    spans: list[slice]


class LinearPosterior(Posterior):
    """A `LinearProblem` at fixed parameters. It holds no GPy state, so threads may share it.

    `record` is kept in its state, for the model that fitted it.
    """

    def __init__(self, problem: LinearProblem, parameters: Array, record: dict[str, Any] | None = None) -> None:
        self.problem, self.parameters, self.record = problem, parameters, record or {}
        self.kernel, self.log_noise = np.split(parameters, [len(problem.covariance.prior)])
        self.kriging = problem.solve(parameters)
        self._run_weights = problem.covariance.weights(self.kernel, problem.training.levels)
        self._noise: dict[float, float] = {}
        self._levels: dict[tuple[float, ...], tuple[Array, Array, Array]] = {}

    @property
    def gp(self) -> ExactGP:
        """The fitted `GPy.core.GP`. Changing it does not change this posterior."""
        return ExactGP(self.problem.assembly, self.parameters)

    @property
    def state(self) -> dict[str, Any]:
        return self.record | {"parameters": self.parameters.tolist(), "scaling": self.problem.scaling.describe()}

    def _at(self, *levels: float) -> tuple[Array, Array, Array]:
        """The levels' weights, offsets and scales, which a search asks for again and again."""
        if levels not in self._levels:
            weights = self.problem.covariance.weights(self.kernel, levels)
            self._levels[levels] = (weights, *self.problem.scaling.at(levels))
        return self._levels[levels]

    def _latent(self, q: int, x: Array, other_x: Array) -> Array:
        covariance = self.problem.covariance
        return covariance.latents[q].matrix(self.kernel[covariance.slices[q]], x, other_x)

    def _cross(self, known: Known, x: Array, levels: Sequence[float]) -> Array:
        """(k, known, n): the prior covariance of the `known` with x at k levels, which share each latent kernel."""
        cross = np.zeros((len(levels), len(known.x), len(x)))
        for q, (rows, weights) in enumerate(zip(known.spans, self._at(*levels)[0].T.tolist(), strict=True)):
            if rows.stop and any(weights):
                block = self._latent(q, known.x[rows], x)
                for k, weight in enumerate(weights):
                    if weight:
                        cross[k, rows] += (weight * known.weights[rows, q, None]) * block
        return cross

    def _prior_mean(self, x: Array) -> Array | float:
        return 0.0 if self.problem.slopes is None else x @ self.problem.slopes

    def project(self, x: Array, levels: Sequence[float], extra: Array | None = None) -> list[Projection]:
        """One for each level. `extra` (runs, n) is added to the points' covariance with the runs."""
        crosses = self._cross(Known(self.problem.training.x, self._run_weights, self.problem.spans), x, levels)
        if extra is not None:
            crosses += extra
        return self._projections(x, levels, crosses)

    def _projections(self, x: Array, levels: Sequence[float], crosses: Array) -> list[Projection]:
        projections = []
        for level, own, cross in zip(levels, self._at(*levels)[0], crosses, strict=True):
            mean, explained, trend = self.kriging.project(cross, self.problem.basis(x, [level]).T)
            projections.append(Projection(x, own, mean + self._prior_mean(x), explained, trend))
        return projections

    def pointwise(self, projections: Sequence[Projection]) -> Array:
        """(n, k, k): the standardised covariance among k projections of the same points."""
        prior = self.problem.covariance.latent_variances(self.kernel, projections[0].x)
        covariance = np.empty((len(prior), len(projections), len(projections)))
        for a, left in enumerate(projections):
            for b, right in enumerate(projections[: a + 1]):
                covariance[:, a, b] = covariance[:, b, a] = (
                    prior @ (left.weights * right.weights)
                    - np.einsum("rn,rn->n", left.explained, right.explained)
                    + np.einsum("rn,rn->n", left.trend, right.trend)
                )
        return covariance

    def between(self, left: Projection, right: Projection) -> Array:
        """(n, m): the standardised covariance of two projections."""
        total = left.update(right)
        for q, weight in enumerate(left.weights * right.weights):
            if weight and total.size:
                total += weight * self._latent(q, left.x, right.x)
        return total

    def mean(self, x: Array, level: float) -> Array:
        (weights, offset, scale), problem = self._at(level), self.problem
        total = np.zeros(len(x)) + problem.basis(x, [level]) @ self.kriging.coefficients + self._prior_mean(x)
        for q, rows in enumerate(problem.spans):
            if rows.stop and weights[0, q] and len(x):
                own, runs = (
                    weights[0, q] * self._run_weights[rows, q] * self.kriging.alpha[rows],
                    problem.training.x[rows],
                )
                total += np.concatenate([own @ self._latent(q, runs, piece) for piece in blocks(x, len(runs))])
        return offset + scale * total

    def _joint(self, projections: Sequence[Projection], levels: Sequence[float]) -> tuple[Array, Array]:
        _, offsets, scales = self._at(*levels)
        means = np.array([projection.mean for projection in projections]).T
        return offsets + scales * means, self.pointwise(projections) * (scales[:, None] * scales)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        return joined(self._joint(self.project(block, levels), levels) for block in blocks(x, len(self.problem)))

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        (left,) = self.project(x, [level])
        right = left if other_x is x and other_level == level else self.project(other_x, [other_level])[0]
        return self.between(left, right) * self._at(level, other_level)[2].prod()

    def linked(self, anchors: Array, level: float) -> Linked:
        (left,), scale = self.project(anchors, [level]), self._at(level)[2][0]
        # The runs and the anchors share each call of a latent kernel.
        runs, covariance = self.problem.training, self.problem.covariance
        at = np.append(runs.levels, np.full(len(anchors), level))
        known = Known(np.vstack([runs.x, anchors]), covariance.weights(self.kernel, at), covariance.spans(at))

        def evaluate(x: Array, levels: Sequence[float]) -> tuple[Array, Array, list[Array]]:
            crosses = self._cross(known, x, levels)
            projections = self._projections(x, levels, crosses[:, : len(runs)])
            parts = zip(crosses[:, len(runs) :], projections, scale * self._at(*levels)[2], strict=True)
            return *self._joint(projections, levels), [(own + left.update(to)) * unit for own, to, unit in parts]

        return evaluate

    def noise_variance(self, level: float) -> float:
        if level not in self._noise:
            self._noise[level] = self.problem.noise_variance(self.log_noise, level)
        return self._noise[level]

    def condition(self, x: Array, levels: Array, y: Array | None = None) -> Posterior:
        training = self.problem.training
        # A level's first run would add a trend of its own, and so change the model rather than update it.
        if not training.fidelities.continuous and not np.isin(levels, self.problem.populated).all():
            return super().condition(x, levels, y)
        noise = np.sqrt([self.noise_variance(level) for level in levels])
        extended = training.extended(x, levels, self.expected(x, levels) if y is None else y, noise)
        return LinearPosterior(replace(self.problem, training=extended), self.parameters, self.record)
