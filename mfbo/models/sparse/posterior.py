"""The belief of the sparse model, in three steps.

1. q(v) summarises the crowded levels: cov(f, f') = k(f, f') - a'a' + a' S a'.
2. A crowded level's residuals are kriged from the nearest runs. Its error e_b becomes s(x) e_b + t(x) h(x): a share of
   the old one, and the kriging's own, where h is an independent process of short range. Other levels' errors move by
   beta(x) times that change, where beta regresses e_a on e_b given u. The map is linear, so the covariance stays
   positive semi-definite.
3. The runs of the other levels are conditioned on exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.models.kriging import Kriging, solve_lower
from mfbo.models.latents import Stationary
from mfbo.models.linear_gp import LinearGP
from mfbo.models.posterior import Linked, Posterior
from mfbo.models.sparse.bound import Bound, Summary, blocks
from mfbo.models.sparse.nearby import Detail, Nearby, Residuals

#: A level with fewer summarised runs than this has no neighbourhoods to speak of.
CROWD = 20


#: A level, its residuals and its inverse lengthscales -> the detail in them, if any.
Learner = Callable[[float, Residuals, Array], Detail | None]


class Error(NamedTuple):
    """A level's error at n points, as linear functions. Each array has a column per point."""

    #: Of the latent functions.
    weights: Array
    #: Of each level's kriging error h.
    local: Array
    #: Factors of the covariance that u explains, and of that which q(v) leaves.
    explained: Array
    left: Array
    #: Of the trend coefficients that the crowded levels say nothing about.
    trends: Array


class View(NamedTuple):
    x: Array
    mean: Array
    error: Error


class Crowd:
    """Steps 1 and 2, standardised."""

    def __init__(self, bound: Bound, rows: Array, summary: Summary, learn: Learner) -> None:
        self.bound, self.rows, self.summary, self.problem = bound, rows, summary, bound.problem
        self.details: dict[float, Nearby] = {}
        training = self.problem.training
        levels, counts = np.unique(training.levels[rows], return_counts=True)
        for level in levels[counts >= max(CROWD, len(rows) / 50)].tolist():
            own = rows[training.levels[rows] == level]
            x = training.x[own]
            residuals = Residuals(x, self.problem.y[own] - self._mean(x, level), self.problem.known_noise[own])
            if (detail := learn(level, residuals, self._stretch(level))) is not None:
                self.details[level] = Nearby(residuals, detail)

    def _stretch(self, level: float) -> Array:
        """The inverse lengthscales of the latent function that matters most to `level`."""
        covariance, kernel = self.problem.covariance, self.bound.kernel
        q = int(np.abs(covariance.weights(kernel, [level])).argmax())
        if not isinstance(latent := covariance.latents[q], Stationary):
            return np.ones(self.problem.training.x.shape[1])
        return np.exp(-kernel[covariance.parts[q]])[latent.owners]

    def _mean(self, x: Array, level: float) -> Array:
        if self.details:
            return np.concatenate([self.views(block, [level], self.bound.kernel)[0].mean for block in blocks(x)])
        whitening, (values, trend) = self.bound.whitening, np.split(self.summary.mean, [len(self.bound.sites)])
        weights = linalg.solve_triangular(whitening.factor, values, lower=True, trans=1)
        varying = [weights @ whitening.cross(block, np.full(len(block), level)) for block in blocks(x, 128)]
        return np.concatenate(varying) + self.problem.basis([level])[:, self.bound.trends] @ trend

    def _summarised(self, x: Array, levels: Array, kernel: Array) -> View:
        bound, covariance, basis = self.bound, self.problem.covariance, self.problem.basis(levels).T
        cross = covariance.matrix(kernel, bound.sites.x, bound.sites.levels, x, levels)
        explained = solve_lower(bound.whitening.factor, cross)
        features = np.vstack([explained, basis[bound.trends]])
        left = solve_lower(self.summary.factor, features)
        local = np.zeros((len(self.details), len(x)))
        error = Error(covariance.weights(kernel, levels).T, local, explained, left, basis[~bound.trends])
        return View(x, self.summary.mean @ features, error)

    def views(self, x: Array, levels: Sequence[Any], kernel: Array) -> list[View]:
        """A view of each of `levels`, which are numbers or arrays with a level per point.

        `kernel` may differ from the bound's in the parameters that do not touch the crowded levels.
        """
        known = {level: k for k, level in enumerate(levels) if np.ndim(level) == 0}
        everything = [*levels, *(level for level in self.details if level not in known)]
        known |= {level: k for k, level in enumerate(everything) if k >= len(levels)}
        views = [self._summarised(x, np.broadcast_to(level, len(x)), kernel) for level in everything]
        unsettled = list(range(len(views)))
        for position, (level, nearby) in enumerate(self.details.items()):
            (shift, variance, share), own = nearby.predict(x), views[known[level]]
            # Neighbours cannot see past their noise, nor tell anything from afar.
            kept = np.sqrt(nearby.noisy + (1 - nearby.noisy) * share**2)
            change = Error(*((kept - 1) * part for part in own.error))
            change.local[position] = np.sqrt(nearby.detail.calibration * variance * share)
            unexplained = np.maximum(self._unexplained(own, own, kernel), 1e-14)
            for k in unsettled:
                view = views[k]
                slope = 1.0 if view is own else self._unexplained(view, own, kernel) / unexplained
                moved = (ours + slope * theirs for ours, theirs in zip(view.error, change, strict=True))
                views[k] = View(x, view.mean + slope * shift, Error(*moved))
            # Its own neighbours have told all that another level's could.
            unsettled.remove(known[level])
        return views[: len(levels)]

    def _unexplained(self, a: View, b: View, kernel: Array) -> Array:
        prior = a.error.weights * b.error.weights * self.problem.covariance.latent_variances(kernel, a.x).T
        return prior.sum(axis=0) + _dot(a.error.local, b.error.local) - _dot(a.error.explained, b.error.explained)

    def pairwise(self, a: View, b: View, kernel: Array) -> Array:
        """(n,) between two views of the same points."""
        return self._unexplained(a, b, kernel) + _dot(a.error.left, b.error.left)

    def between(self, a: View, b: View, kernel: Array) -> Array:
        covariance = self.problem.covariance
        total = a.error.left.T @ b.error.left - a.error.explained.T @ b.error.explained
        for latent, part, ours, theirs in zip(
            covariance.latents, covariance.parts, a.error.weights, b.error.weights, strict=True
        ):
            if ours.any() and theirs.any():
                total += ours[:, None] * latent.matrix(kernel[part], a.x, b.x) * theirs
        for nearby, ours, theirs in zip(self.details.values(), a.error.local, b.error.local, strict=True):
            total += ours[:, None] * nearby.error_correlation(a.x, b.x) * theirs
        return total


class SparsePosterior(Posterior):
    """A `Crowd`, conditioned on the other runs. `parameters` hold the true noise, where the bound's hold more."""

    def __init__(self, crowd: Crowd, parameters: Array, origin: dict[str, int]) -> None:
        self.crowd, self.parameters, self.problem = crowd, parameters, crowd.problem
        #: Which form of the model was chosen, and on how many runs.
        self.origin = origin
        self.kernel, self.log_noise = np.split(parameters, [len(self.problem.covariance.prior)])
        problem, training = self.problem, self.problem.training
        self.exact = rows = np.setdiff1d(np.arange(len(training)), crowd.rows)
        self.kriging = None
        if len(rows):
            (self._runs,) = crowd.views(training.x[rows], [training.levels[rows]], self.kernel)
            matrix = crowd.between(self._runs, self._runs, self.kernel)
            # What is left of a covariance may be smaller than the rounding in the one that it was taken from.
            rounding = 1e-13 * (self._runs.error.weights**2).sum(axis=0)
            self.kriging = Kriging(
                matrix,
                (problem.known_noise + problem.inferred_noise(self.log_noise))[rows] + rounding,
                problem.y[rows] - self._runs.mean,
                self._runs.error.trends.T,
                problem.trend_precision[~crowd.bound.trends],
            )

    @property
    def state(self) -> dict[str, Any]:
        bound = self.crowd.bound
        return {
            "sparse": self.parameters.tolist(),
            "scaling": self.problem.scaling.describe(),
            "inducing_x": bound.sites.x.tolist(),
            "inducing_levels": bound.sites.levels.tolist(),
            "log_nugget": bound.log_noise.tolist(),
            "summarised": np.unique(self.problem.training.levels[self.crowd.rows]).tolist(),
            "details": [[level, asdict(nearby.detail)] for level, nearby in self.crowd.details.items()],
            "origin": self.origin,
        }

    @property
    def lower_bound(self) -> float:
        """Titsias's bound on the log marginal likelihood of the summarised runs, standardised."""
        return self.crowd.bound.uncollapsed(self.crowd.rows, self.crowd.summary)[0]

    @property
    def gp(self) -> LinearGP:
        """A GPy model with these hyperparameters, of the runs nearest the inducing points and those kept exactly."""
        training, sites = self.problem.training, self.crowd.bound.sites
        tree = KDTree(np.column_stack([training.x, training.levels]))
        rows = np.union1d(tree.query(np.column_stack([sites.x, sites.levels]))[1], self.exact)
        return LinearGP(replace(self.problem, training=training.rows(rows)), self.parameters)

    def views(self, x: Array, levels: Sequence[float]) -> list[View]:
        """Views in the user's units, in which the exact runs explain more of the error and add that of their trends."""
        views = []
        for view, offset, scale in zip(
            self.crowd.views(x, levels, self.kernel), *self.problem.scaling.at(levels), strict=True
        ):
            mean, error = view.mean, view.error
            if self.kriging is not None:
                cross = self.crowd.between(self._runs, view, self.kernel)
                explained, left = self.kriging.project(cross, error.trends)
                mean = mean + self.kriging.alpha @ cross + self.kriging.coefficients @ error.trends
                error = error._replace(
                    explained=np.vstack([error.explained, explained]), left=np.vstack([error.left, left])
                )
            views.append(View(x, offset + scale * mean, Error(*(scale * part for part in error))))
        return views

    def _moments(self, views: Sequence[View]) -> tuple[Array, Array]:
        covariance = np.array([[self.crowd.pairwise(a, b, self.kernel) for a in views] for b in views])
        return np.column_stack([view.mean for view in views]), covariance.T

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        means, covariances = zip(*(self._moments(self.views(block, levels)) for block in blocks(x)), strict=True)
        return np.concatenate(means), np.concatenate(covariances)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        (left,) = self.views(x, [level])
        if other_x is x and other_level == level:
            return self.crowd.between(left, left, self.kernel)
        rights = (self.views(block, [other_level])[0] for block in blocks(other_x))
        return np.hstack([self.crowd.between(left, right, self.kernel) for right in rights])

    def linked(self, anchors: Array, level: float) -> Linked:
        (left,) = self.views(anchors, [level])

        def evaluate(x: Array, levels: Sequence[float]) -> tuple[Array, Array, list[Array]]:
            views = self.views(x, levels)
            return *self._moments(views), [self.crowd.between(left, view, self.kernel) for view in views]

        return evaluate

    def noise_variance(self, level: float) -> float:
        return self.problem.noise_variance(self.log_noise, level)


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("rn,rn->n", left, right)
