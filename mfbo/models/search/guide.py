"""The height and the slope of the level below the target, on which a discrepancy may depend."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.kernels import Latent, Stationary, correlation, squared_distances
from mfbo.models.search import separable
from mfbo.models.search.oblique import Oblique

#: No input is displaced by more than this share of its range.
FARTHEST = 0.4


class Sites(NamedTuple):
    """n points, and the mean of the level below at their counterparts."""

    x: Array
    #: (n,) in standard units.
    heights: Array
    #: (n, width): its gradient, over that gradient's typical length.
    slopes: Array
    #: (n,): the heights, followed back to x along that gradient. A shift adds to these.
    bases: Array


def offsets(x: Array) -> Array:
    """From the cube's centre, scaled to a mean squared length of 1."""
    return (x - 0.5) * np.sqrt(12 / x.shape[1])


@dataclass(frozen=True, eq=False)
class Guide:
    """The highest level of `posterior`. In standard units it is (its value - offset) / spread."""

    posterior: LinearPosterior
    offset: float
    spread: float
    #: The range of its mean.
    span: float
    steepness: float = 1.0
    #: (1 + width, width): the estimated shift at the centre, and then its change with each of the `offsets`.
    displacement: Array | None = None

    @classmethod
    def of(cls, posterior: LinearPosterior, seen: Array) -> Self:
        """Standardised over the points `seen`."""
        problem = posterior.problem
        means, variances = posterior.moments(seen, problem.training.fidelities.target)
        spread = float(np.sqrt(means.var() + variances.mean()))
        if not problem.scaling.varies.any() or not spread:
            spread = float(problem.scaling.scales[-1])
        guide = cls(posterior, float(means.mean()), spread, float(np.ptp(means)))
        return replace(guide, steepness=max(float(np.linalg.norm(guide.slopes(seen)) / np.sqrt(len(seen))), spread))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_gradients"}

    @property
    def level(self) -> float:
        return self.posterior.problem.training.fidelities.target

    def counterparts(self, x: Array) -> Array:
        """Where this level is most like the target at x."""
        if self.displacement is None:
            return x
        shifts = np.clip(self.displacement[0] + offsets(x) @ self.displacement[1:], -FARTHEST, FARTHEST)
        return np.clip(x + shifts, np.minimum(x, 0), np.maximum(x, 1))

    def sites(self, x: Array, mean: Array | None = None, moved: Array | None = None) -> Sites:
        """The counterparts as `moved`, and the `mean` there, spare working them out again."""
        moved = self.counterparts(x) if moved is None else moved
        mean, slopes = self.posterior.mean(moved, self.level) if mean is None else mean, self.slopes(moved)
        heights = (mean - self.offset) / self.spread
        bases = heights - ((moved - x) * slopes).sum(axis=1) / self.spread
        return Sites(x, heights, slopes / self.steepness, bases)

    def slopes(self, x: Array) -> Array:
        """(n, width): the gradient of the level's mean, with none across categories."""
        owners = self.posterior.problem.training.space.owners
        total = sum(gradient(x) for gradient in self._gradients)
        return total * (np.bincount(owners)[owners] == 1)

    @cached_property
    def _gradients(self) -> list[Callable[[Array], Array]]:
        """Of each latent kernel's part of the mean."""
        posterior, problem = self.posterior, self.posterior.problem
        covariance, runs = problem.covariance, problem.training
        weights = covariance.weights(posterior.kernel, runs.levels) * covariance.weights(posterior.kernel, [self.level])
        weights *= problem.scaling.at([self.level])[1] * posterior.kriging.alpha[:, None]
        parts = zip(covariance.latents, covariance.slices, problem.spans, weights.T, strict=True)
        return [_gradient(latent, posterior.kernel[own], runs.x[rows], by[rows]) for latent, own, rows, by in parts]


def _gradient(latent: Latent, parameters: Array, runs: Array, weights: Array) -> Callable[[Array], Array]:
    """x -> (n, width): of the weighted sum of x's covariances with the `runs`."""
    if isinstance(latent, separable.Separable):
        share, variances = latent.variances(parameters)
        series = variances * (separable.terms(runs) @ weights)
        smooth = _gradient(latent.smooth, parameters[:-2], runs, (1 - share) * weights)
        return lambda x: separable.gradient(x, series) + smooth(x)
    if not isinstance(latent, Stationary):
        # Separate candidates have no slope.
        return np.zeros_like
    axes = latent.axes(parameters) if isinstance(latent, Oblique) else np.diag(np.exp(-parameters[latent.owners]))
    runs = (runs - 0.5) @ axes
    weighted = weights[:, None] * runs

    def evaluate(x: Array) -> Array:
        x = (x - 0.5) @ axes
        pulls = correlation(latent.shape, squared_distances(x, runs), with_slope=True)[1]
        return (pulls @ weighted - (pulls @ weights)[:, None] * x) @ axes.T

    return evaluate
