"""One level's Gaussian processes, for q channels under h hypotheses each, as stacked arrays.

    f(x) = offset + slope m(x) + phi(x)' beta + delta(x)

Here m is the level below, with its own uncertainty; beta is Gaussian; and delta is stationary. The regressors phi are
a constant, the inputs, the mean of m (about its centre, and about zero), its gradient, and every channel's mean below.
The gradient stands for a shift of the inputs, as in space mapping: a coarse model is often the fine one displaced.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from mfbo.arrays import Array
from mfbo.gp import stacks
from mfbo.gp.kernels import SAME_POINT
from mfbo.gp.kriging import JITTERS, cholesky


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """Each array is (q, h), or (q, h, regressors)."""

    offset: Array
    slope: Array
    #: The variances of beta, of delta, and of a run's noise beyond any that is declared.
    coefficients: Array
    stationary: Array
    nugget: Array
    #: The position of delta's correlation among the level's.
    kernel: Array

    def chosen(self, positions: Array) -> "Hypotheses":
        """With these (q, k) of each channel's."""
        channels = np.arange(len(positions))[:, None]
        return Hypotheses(*(getattr(self, field.name)[channels, positions] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Points:
    """p points, with what the level below says of them."""

    x: Array
    #: (q, p, regressors)
    regressors: Array
    below: "LevelProjection | None"


@dataclass(frozen=True, eq=False)
class LevelProjection:
    """A level's posterior at p points."""

    points: Points
    #: (q, h, p)
    mean: Array
    variance: Array
    #: (q, h, runs, p): the covariance with the level's runs, whitened.
    whitened: Array
    #: For each level below, nearest first, (q, h, p): the variance that a run there at the same point would remove.
    removed: list[Array]
    #: (q, p, width): of the first hypothesis's mean, without the terms of second order.
    gradient: Array | None


@dataclass(frozen=True, eq=False)
class Level:
    """A level that has another above it has one hypothesis."""

    below: "Level | None"
    #: The features of its n runs, then of those that are pending.
    x: Array
    #: (q, n): the runs, and the variance of their declared noise.
    y: Array
    noise: Array
    #: (q, kernels, width) inverse lengthscales, and (q, kernels) whether squared-exponential rather than Matérn.
    rates: Array
    smooth: Array
    hypotheses: Hypotheses
    #: Whether the nugget is part of the function, as among separate candidates, rather than noise.
    separate: bool

    def points(self, x: Array) -> Points:
        plain = np.broadcast_to(np.column_stack([np.ones(len(x)), x - 0.5]), (len(self.y), len(x), 1 + x.shape[1]))
        if self.below is None:
            return Points(x, plain, None)
        below, centre = self.below.project(x, with_gradient=True), self.below.centre[:, None, None]
        assert below.gradient is not None
        mean = below.mean[:, 0, :, None]
        others = np.broadcast_to((mean - centre).T, (len(mean), len(x), len(mean)))
        return Points(x, np.concatenate([plain, mean - centre, mean, below.gradient, others], axis=-1), below)

    @cached_property
    def runs(self) -> Points:
        return self.points(self.x)

    @cached_property
    def centre(self) -> Array:
        """(q,): a typical value."""
        return self.y.mean(axis=1) if self.y.size or self.below is None else self.below.centre

    def _correlations(self, x: Array, other_x: Array, with_slope: bool = False) -> tuple[Array, Array]:
        """(q, kernels, n, p), and their slopes if asked."""
        return stacks.correlations(self.smooth, stacks.scaled_distances(self.rates**2, x, other_x), with_slope)

    def _prior(self, left: Points, right: Points, correlations: Array) -> tuple[Array, Array | None]:
        """The covariance (q, h, n, p) before this level's runs, and the level below's own (q, 1, n, p)."""
        own = self.hypotheses
        chosen = correlations[np.arange(len(own.kernel))[:, None], own.kernel]
        total = (left.regressors[:, None] * own.coefficients[:, :, None]) @ right.regressors[:, None].swapaxes(2, 3)
        if self.separate:
            total += own.nugget[..., None, None] * (chosen > SAME_POINT)
        chosen *= own.stationary[..., None, None]
        total += chosen
        if self.below is None or left.below is None or right.below is None:
            return total, None
        inherited = self.below.covariance(left.below, right.below)
        total += own.slope[..., None, None] ** 2 * inherited
        return total, inherited

    def _prior_mean(self, points: Points) -> Array:
        own, below = self.hypotheses, 0 if points.below is None else points.below.mean
        return own.offset[..., None] + own.slope[..., None] * below + np.zeros(len(points.x))

    @cached_property
    def run_noise(self) -> Array:
        """(q, h): the variance of a new run's noise."""
        declared = np.median(self.noise, axis=1, keepdims=True) if self.noise.size else 0.0
        return declared + self.hypotheses.nugget * (not self.separate)

    @cached_property
    def rounding(self) -> Array:
        """(q, 1, 1): about the error of its variances."""
        own = self.hypotheses
        inherited = 0 if self.below is None else own.slope[:, :1, None] ** 2 * self.below.rounding
        return JITTERS[0] * (own.stationary + own.coefficients[..., 0])[:, :1, None] + inherited

    @cached_property
    def _factor(self) -> Array:
        own, count = self.hypotheses, self.y.shape[1]
        noise = np.repeat(self.run_noise[..., None], len(self.x), axis=-1)
        noise[..., :count] = self.noise[:, None] + own.nugget[..., None] * (not self.separate)
        if self.below is not None:
            noise += own.slope[..., None] ** 2 * self.below.rounding
        return cholesky(self._prior(self.runs, self.runs, self._correlations(self.x, self.x)[0])[0], noise)[0]

    @cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(self._factor)

    @cached_property
    def residuals(self) -> Array:
        """(q, h, runs), whitened. A pending run is taken to give what is expected of it."""
        count, whitened = self.y.shape[1], np.zeros(self._factor.shape[:-1])
        gaps = self.y[:, None] - self._prior_mean(self.runs)[..., :count]
        whitened[..., :count] = stacks.whiten(self._factor[..., :count, :count], gaps)
        return whitened

    @property
    def log_likelihoods(self) -> Array:
        """(q, h), up to a constant."""
        return -(self.residuals**2).sum(axis=-1) / 2 - stacks.half_log_determinants(self._factor)

    def project(self, x: Array, with_gradient: bool = False) -> LevelProjection:
        own, points = self.hypotheses, self.points(x)
        correlations, slopes = self._correlations(self.x, x, with_gradient)
        cross, inherited = self._prior(self.runs, points, correlations)
        whitened = self._whitening @ cross
        mean = self._prior_mean(points) + (self.residuals[:, :, None] @ whitened)[:, :, 0]
        variance = own.coefficients @ (points.regressors**2).swapaxes(1, 2)
        variance += (own.stationary + own.nugget * self.separate)[..., None]
        variance -= np.einsum("qhrp,qhrp->qhp", whitened, whitened)
        removed = []
        if self.below is not None and (below := points.below) is not None:
            slope = own.slope[..., None]
            variance += slope**2 * below.variance
            through = self._whitening @ inherited
            shared = slope * (below.variance - np.einsum("qhrp,qhrp->qhp", whitened, through))
            # This level's runs tell of the level below too.
            unknown = np.maximum(below.variance - slope**2 * np.einsum("qhrp,qhrp->qhp", through, through), 0)
            run_variance = unknown + self.below.run_noise[..., None] + 10 * self.below.rounding
            removed = [shared**2 / run_variance, *((shared / run_variance) ** 2 * part for part in below.removed)]
        gradient = self._gradient(points, slopes) if with_gradient else None
        return LevelProjection(points, mean, np.maximum(variance, 0), whitened, removed, gradient)

    def _gradient(self, points: Points, slopes: Array) -> Array:
        own, channels, linear = self.hypotheses, np.arange(len(self.y)), slice(1, 1 + self.x.shape[1])
        alpha, kernel = self.residuals[:, :1] @ self._whitening[:, 0], own.kernel[:, 0]
        weights = slopes[channels, kernel].swapaxes(1, 2) * alpha
        gradient = weights @ self.x - weights.sum(axis=-1, keepdims=True) * points.x
        gradient *= (own.stationary * self.rates[channels, kernel] ** 2)[:, None]
        gradient += own.coefficients[..., linear] * (alpha @ self.runs.regressors[..., linear])
        return gradient if points.below is None else gradient + own.slope[..., None] * points.below.gradient

    def covariance(self, left: LevelProjection, right: LevelProjection) -> Array:
        """(q, h, n, p)"""
        correlations = self._correlations(left.points.x, right.points.x)[0]
        return self._prior(left.points, right.points, correlations)[0] - left.whitened.swapaxes(2, 3) @ right.whitened

    def under(self, hypotheses: Hypotheses) -> "Level":
        level = replace(self, hypotheses=hypotheses)
        vars(level)["runs"] = self.runs
        return level
