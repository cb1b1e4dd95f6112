"""The posterior of the sparse model, in three steps.

1. q(v) summarises the fullest levels: cov(f, f') = k(f, f') - a'a' + a' S a'.
2. Such a level's residuals are kriged from the nearest runs. Its error e_b becomes s(x) e_b + t(x) h(x): a share of
   the old one, and the kriging's own, where h is an independent process of short range. Other levels' errors move by
   beta(x) times that change, where beta regresses e_a on e_b given u. The map is linear, so the covariance stays
   positive semi-definite.
3. The runs of the other levels are conditioned on exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import constants, linalg
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.gp.kernels import Stationary
from mfbo.gp.kriging import Kriging, blocks, joined, solve_lower
from mfbo.gp.model import ExactGP
from mfbo.gp.posterior import Linked, Posterior
from mfbo.models.sparse.bound import Bound, NaturalParameters
from mfbo.models.sparse.crowding import earliest_near
from mfbo.models.sparse.neighbours import Detail, LocalKriging, Residuals

#: A level with fewer summarised runs than this has no neighbourhoods to speak of.
FEWEST_RUNS = 20


#: A level, its residuals and its inverse lengthscales -> the detail in them, if any.
Learner = Callable[[float, Residuals, Array], Detail | None]


class ErrorTerms(NamedTuple):
    """A level's error at n points, as linear functions. Each array has a column per point."""

    #: Of the latent functions.
    weights: Array
    #: Of each level's kriging error h.
    local: Array
    #: Factors of the covariance that u explains, and of that which q(v) leaves.
    explained: Array
    left: Array
    #: Of the trend coefficients that the summarised levels say nothing about.
    trends: Array


class LevelView(NamedTuple):
    x: Array
    mean: Array
    error: ErrorTerms


class SummarisedLevels:
    """Steps 1 and 2, standardised.

    Unless it is given, `q` is the best for the runs, for some levels' `shares` of them, or for at most `per_inducing`
    near each inducing point, so that a crowd does not outweigh the rest.
    """

    def __init__(
        self,
        bound: Bound,
        rows: Array,
        learn: Learner,
        shares: dict[float, float] | None = None,
        q: NaturalParameters | None = None,
        per_inducing: int | None = None,
    ) -> None:
        self.bound, self.rows, self.problem, self.shares = bound, rows, bound.problem, shares or {}
        self.details: dict[float, LocalKriging] = {}
        #: By level, the variance that the bound takes for noise and that near neighbours show to be detail.
        self._roughness: dict[float, float] = {}
        training = self.problem.training
        sampled = np.ones(len(rows), bool)
        for level, share in self.shares.items():
            own = training.levels[rows] == level
            sampled[own] = _sample(own.sum(), share)
        self.per_inducing = per_inducing
        if per_inducing:
            places = np.column_stack([training.x, training.levels])[rows]
            sampled = earliest_near(places, np.column_stack([bound.inducing.x, bound.inducing.levels]), per_inducing)
        self.q = q or bound.best_q(rows[sampled])
        levels, counts = np.unique(training.levels[rows], return_counts=True)
        for level in levels[counts >= max(FEWEST_RUNS, len(rows) / 50)].tolist():
            own = rows[training.levels[rows] == level]
            x = training.x[own]
            residuals = Residuals(
                x, self.problem.y[own] - self.mean(x, level), np.nan_to_num(self.problem.noise.known[own])
            )
            if (detail := learn(level, residuals, self._stretch(level))) is not None:
                self.details[level] = LocalKriging(residuals, detail)
                self._roughness[level] = bound.noise(own)[0].mean() - detail.noise_ratio * detail.variance

    def sample_serves(self, level: float) -> bool:
        """Not if the rest is noise, which all the runs would average, nor if it missed a thinly covered region."""
        if level not in self.details:
            return False
        squares = self.details[level].residuals ** 2
        sampled = _sample(len(squares), self.shares[level])
        return bool(squares[~sampled].sum() / max((~sampled).sum(), 1) < 2 * squares[sampled].mean())

    def blocks(self, x: Array) -> list[Array]:
        return blocks(x, len(self.bound.inducing), 2**19)

    def _stretch(self, level: float) -> Array:
        """The inverse lengthscales of the latent function that matters most to `level`."""
        covariance, kernel = self.problem.covariance, self.bound.kernel
        q = int(np.abs(covariance.weights(kernel, [level])).argmax())
        if not isinstance(latent := covariance.latents[q], Stationary):
            return np.ones(self.problem.training.x.shape[1])
        return np.exp(-kernel[covariance.slices[q]])[latent.owners]

    def mean(self, x: Array, level: float) -> Array:
        if self.details.keys() - {level}:
            return np.concatenate([self.views(block, [level], self.bound.kernel)[0].mean for block in self.blocks(x)])
        return self.smooth_mean(x, level) + (self.details[level].predict(x)[0] if self.details else 0.0)

    def smooth_mean(self, x: Array, level: float) -> Array:
        """From the inducing points alone."""
        bound, (values, trend) = self.bound, np.split(self.q.mean, [len(self.bound.inducing)])
        weights = linalg.solve_triangular(bound.whitening.factor, values, lower=True, trans=1, check_finite=False)
        mean = self.problem.covariance.times(bound.kernel, bound.inducing.x, bound.inducing.levels, x, level, weights)
        return mean + self.problem.basis(x, [level])[:, bound.trends] @ trend

    def _summarised(self, x: Array, levels: Array, kernel: Array) -> LevelView:
        bound, covariance, basis = self.bound, self.problem.covariance, self.problem.basis(x, levels).T
        cross = covariance.matrix(kernel, bound.inducing.x, bound.inducing.levels, x, levels)
        explained = solve_lower(bound.whitening.factor, cross)
        features = np.vstack([explained, basis[bound.trends]])
        left = solve_lower(self.q.factor, features)
        local = np.zeros((len(self.details), len(x)))
        error = ErrorTerms(covariance.weights(kernel, levels).T, local, explained, left, basis[~bound.trends])
        return LevelView(x, self.q.mean @ features, error)

    def views(self, x: Array, levels: Sequence[Any], kernel: Array) -> list[LevelView]:
        """A view of each of `levels`, which are numbers or arrays with a level per point.

        `kernel` may differ from the bound's in the parameters that do not touch the summarised levels.
        """
        known = {level: k for k, level in enumerate(levels) if np.ndim(level) == 0}
        everything = [*levels, *(level for level in self.details if level not in known)]
        known |= {level: k for k, level in enumerate(everything) if k >= len(levels)}
        views = [self._summarised(x, np.broadcast_to(level, len(x)), kernel) for level in everything]
        unsettled = list(range(len(views)))
        for position, (level, local) in enumerate(self.details.items()):
            (shift, variance, share), own = local.predict(x), views[known[level]]
            # Neighbours tell nothing from afar.
            kept = share
            error_variance = local.detail.calibration * variance * share
            if local.detail.crowded:
                remote, beyond = local.remoteness(x, self.bound.inducing.x)
                # Nor do they add anything where they are the inducing points themselves.
                kept = np.maximum(kept, remote**2)
                # Runs left out of a crowd test only interpolation, which says nothing of its edges.
                error_variance = np.maximum(error_variance, beyond**4 * self._roughness[level])
            change = ErrorTerms(*((kept - 1) * part for part in own.error))
            # Nor can they see past their noise, which q(v) has averaged already.
            unseen = np.sqrt(local.noisy + (1 - local.noisy) * share**2)
            change.left[:] = (np.maximum(kept, unseen) - 1) * own.error.left
            change.local[position] = np.sqrt(error_variance)
            unexplained = np.maximum(self._unexplained(own, own, kernel), 1e-14)
            for k in unsettled:
                view = views[k]
                slope = 1.0 if view is own else self._unexplained(view, own, kernel) / unexplained
                moved = (ours + slope * theirs for ours, theirs in zip(view.error, change, strict=True))
                views[k] = LevelView(x, view.mean + slope * shift, ErrorTerms(*moved))
            # Its own neighbours have told all that another level's could.
            unsettled.remove(known[level])
        return views[: len(levels)]

    def _unexplained(self, a: LevelView, b: LevelView, kernel: Array) -> Array:
        prior = a.error.weights * b.error.weights * self.problem.covariance.latent_variances(kernel, a.x).T
        return prior.sum(axis=0) + _dot(a.error.local, b.error.local) - _dot(a.error.explained, b.error.explained)

    def pairwise(self, a: LevelView, b: LevelView, kernel: Array) -> Array:
        """(n,) between two views of the same points."""
        return self._unexplained(a, b, kernel) + _dot(a.error.left, b.error.left)

    def between(self, a: LevelView, b: LevelView, kernel: Array) -> Array:
        covariance = self.problem.covariance
        total = a.error.left.T @ b.error.left - a.error.explained.T @ b.error.explained
        for latent, part, ours, theirs in zip(
            covariance.latents, covariance.slices, a.error.weights, b.error.weights, strict=True
        ):
            if ours.any() and theirs.any():
                total += ours[:, None] * latent.matrix(kernel[part], a.x, b.x) * theirs
        for local, ours, theirs in zip(self.details.values(), a.error.local, b.error.local, strict=True):
            total += ours[:, None] * local.error_correlation(a.x, b.x) * theirs
        return total


class SparsePosterior(Posterior):
    """Step 3: conditioned on the other runs. `parameters` hold the true noise, where the bound's hold more."""

    def __init__(self, summarised: SummarisedLevels, parameters: Array, origin: dict[str, Any]) -> None:
        self.summarised, self.parameters, self.problem = summarised, parameters, summarised.problem
        #: Which kernel was chosen, on how many runs, and whether they were crowded.
        self.origin = origin
        self.kernel, self.log_noise = np.split(parameters, [len(self.problem.covariance.prior)])
        problem, training = self.problem, self.problem.training
        self.exact = rows = np.setdiff1d(np.arange(len(training)), summarised.rows)
        self.kriging = None
        self._noise: dict[float, float] = {}
        if len(rows):
            (self._runs,) = summarised.views(training.x[rows], [training.levels[rows]], self.kernel)
            matrix = summarised.between(self._runs, self._runs, self.kernel)
            # What is left of a covariance may be smaller than the rounding in the one that it was taken from.
            rounding = 1e-13 * (self._runs.error.weights**2).sum(axis=0)
            self.kriging = Kriging(
                matrix,
                problem.noise.variances(self.log_noise)[rows] + rounding,
                problem.y[rows] - self._runs.mean,
                self._runs.error.trends.T,
                problem.trend_precision[~summarised.bound.trends],
            )

    @property
    def state(self) -> dict[str, Any]:
        bound = self.summarised.bound
        return {
            "sparse": self.parameters.tolist(),
            "scaling": self.problem.scaling.describe(),
            "inducing_x": bound.inducing.x.tolist(),
            "inducing_levels": bound.inducing.levels.tolist(),
            "log_nugget": bound.log_noise.tolist(),
            "summarised": np.unique(self.problem.training.levels[self.summarised.rows]).tolist(),
            "details": [[level, asdict(local.detail)] for level, local in self.summarised.details.items()],
            "shares": [[*pair] for pair in self.summarised.shares.items()],
            "per_inducing": self.summarised.per_inducing,
            "origin": self.origin,
        }

    @property
    def lower_bound(self) -> float:
        """Titsias's bound on the log marginal likelihood of the summarised runs, standardised."""
        bound, rows = self.summarised.bound, self.summarised.rows
        sampled = self.summarised.shares or self.summarised.per_inducing
        return bound.value(rows, bound.best_q(rows) if sampled else self.summarised.q)

    @property
    def log_lengthscales(self) -> Array:
        """Of the first latent function."""
        return self.kernel[self.problem.covariance.slices[0]]

    @property
    def gp(self) -> ExactGP:
        """A GPy model with these hyperparameters, of the exact runs and of the summarised ones, pooled.

        Each inducing point stands for the runs nearest to it: it has this posterior's mean, and their joint precision.
        """
        problem, inducing, rows = self.problem, self.summarised.bound.inducing, self.summarised.rows
        runs, scales = problem.training, problem.scaling.at(inducing.levels)[1]
        tree = KDTree(np.column_stack([inducing.x, inducing.levels]))
        nearest = tree.query(np.column_stack([runs.x, runs.levels])[rows])[1]
        precisions = np.bincount(nearest, 1 / (problem.noise.variances(self.log_noise)[rows] + 1e-30), len(inducing))
        means = self.expected(inducing.x, inducing.levels)
        pooled = runs.rows(self.exact).extended(inducing.x, inducing.levels, means, scales / np.sqrt(precisions))
        return ExactGP(
            replace(replace(problem, training=pooled).assembly, new_noise=problem.new_noise), self.parameters
        )

    def views(self, x: Array, levels: Sequence[float]) -> list[LevelView]:
        """Views in the user's units, in which the exact runs explain more of the error and add that of their trends."""
        views = []
        for view, offset, scale in zip(
            self.summarised.views(x, levels, self.kernel), *self.problem.scaling.at(levels), strict=True
        ):
            mean, error = view.mean, view.error
            if self.kriging is not None:
                cross = self.summarised.between(self._runs, view, self.kernel)
                shift, explained, left = self.kriging.project(cross, error.trends)
                mean = mean + shift
                error = error._replace(
                    explained=np.vstack([error.explained, explained]), left=np.vstack([error.left, left])
                )
            views.append(LevelView(x, offset + scale * mean, ErrorTerms(*(scale * part for part in error))))
        return views

    def _moments(self, views: Sequence[LevelView]) -> tuple[Array, Array]:
        covariance = np.array([[self.summarised.pairwise(a, b, self.kernel) for a in views] for b in views])
        return np.column_stack([view.mean for view in views]), covariance.T

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        return joined(self._moments(self.views(block, levels)) for block in self.summarised.blocks(x))

    def mean(self, x: Array, level: float) -> Array:
        if self.kriging is not None:
            return super().mean(x, level)
        offset, scale = self.problem.scaling.at([level])
        return offset + scale * self.summarised.mean(x, level)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        (left,) = self.views(x, [level])
        if other_x is x and other_level == level:
            return self.summarised.between(left, left, self.kernel)
        rights = (self.views(block, [other_level])[0] for block in self.summarised.blocks(other_x))
        return np.hstack([self.summarised.between(left, right, self.kernel) for right in rights])

    def linked(self, anchors: Array, level: float) -> Linked:
        (left,) = self.views(anchors, [level])

        def evaluate(x: Array, levels: Sequence[float]) -> tuple[Array, Array, list[Array]]:
            views = self.views(x, levels)
            return *self._moments(views), [self.summarised.between(left, view, self.kernel) for view in views]

        return evaluate

    def noise_variance(self, level: float) -> float:
        if level not in self._noise:
            self._noise[level] = self.problem.noise_variance(self.log_noise, level)
        return self._noise[level]


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("rn,rn->n", left, right)


def _sample(count: int, share: float) -> Array:
    """A mask of that share of so many runs. The golden ratio spreads them evenly, and later runs move none."""
    return np.arange(count) * constants.golden % 1 < share
