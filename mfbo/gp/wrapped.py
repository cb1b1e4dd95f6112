"""Posteriors that adjust another: for what lies beyond its runs, and for a change of the output's scale."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior, widened
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.warp import Warp


class Wrapped(Posterior):
    def __init__(self, inner: Posterior) -> None:
        self.inner = inner

    @property
    def state(self) -> dict[str, Any]:
        return self.inner.state

    @property
    def gp(self) -> Any:
        return self.inner.gp


class Extrapolating(Wrapped):
    """With a prior for what no run can show: that beyond the runs' range in an input, the slope may change.

    The slope drifts as a Brownian motion, by as much as a reversal over one more such range. A straight line whose
    values have the spread s has the slope sqrt(12) s, so at a distance d the variance is (2 sqrt(12) s)² d³ / 3.
    """

    def __init__(self, inner: Posterior, training: Training) -> None:
        super().__init__(inner)
        self.scaling, self.reach = Scaling.of(training), np.ptp(training.x, axis=0)
        # Random runs stop short of their region's edge by about the gap between them.
        gap = self.reach / max(len(training) - 1, 1)
        self.low, self.high = training.x.min(axis=0) - gap, training.x.max(axis=0) + gap

    def _departures(self, x: Array, level: float) -> Array:
        """(n, 2 width): what each side's standard normal change of slope adds."""
        # Runs in a sliver of the space say nothing of the slope across it, which the kernel knows already.
        distances = np.maximum([self.low - x, x - self.high], 0) / np.maximum(self.reach, 0.25)
        return 4 * self.scaling.at(level)[1] * np.hstack(list(distances**1.5))

    def mean(self, x: Array, level: float) -> Array:
        return self.inner.mean(x, level)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        (mean, covariance), scales = self.inner.joint(x, levels), self.scaling.at(levels)[1]
        shared = ((self._departures(x, levels[0]) / scales[0]) ** 2).sum(axis=1)
        return mean, covariance + shared[:, None, None] * np.outer(scales, scales)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        beyond = self._departures(x, level) @ self._departures(other_x, other_level).T
        return self.inner.covariance(x, level, other_x, other_level) + beyond

    def _widened(self, quantiles: Any, x: Array, level: float, probabilities: Array) -> Array:
        deviations = np.linalg.norm(self._departures(x, level), axis=1)
        return widened(partial(quantiles, x, level), probabilities, deviations)

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return self._widened(self.inner.quantiles, x, level, probabilities)

    def run_quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return self._widened(self.inner.run_quantiles, x, level, probabilities)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        departures = self._departures(x, level)
        return self.inner.sample(x, level, count, rng) + rng.standard_normal((count, 2 * x.shape[1])) @ departures.T

    def noise_variance(self, level: float) -> float:
        return self.inner.noise_variance(level)


class Unwarped(Wrapped):
    """The posterior of an output, from that of its warped values. `warps` has one for each level that `Scaling` does.

    Quantiles and draws are exact. Moments take the warped values for Gaussian, and keep their correlations.
    """

    def __init__(self, inner: Posterior, warps: Sequence[Warp], training: Training, record: dict[str, Any]) -> None:
        super().__init__(inner)
        self.warps, self.training, self.record = warps, training, record

    @property
    def state(self) -> dict[str, Any]:
        return self.inner.state | self.record

    def _moments(self, level: float, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean, and the factor on the standard deviation."""
        variance = np.maximum(variance, 1e-300)
        mean, own = self.warps[self.training.group(level)].moments(mean, variance)
        return mean, np.sqrt(own / variance)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        mean, covariance = self.inner.joint(x, levels)
        each = [self._moments(level, mean[:, a], covariance[:, a, a]) for a, level in enumerate(levels)]
        mean, factors = np.transpose(each, (1, 2, 0))
        return mean, covariance * factors[:, :, None] * factors[:, None, :]

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        sides = (x, level), (other_x, other_level)
        factors = (self._moments(at, *self.inner.moments(points, at))[1] for points, at in sides)
        return self.inner.covariance(x, level, other_x, other_level) * np.outer(*factors)

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return self.warps[self.training.group(level)].inverse(self.inner.quantiles(x, level, probabilities))

    def run_quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return self.warps[self.training.group(level)].inverse(self.inner.run_quantiles(x, level, probabilities))

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        return self.warps[self.training.group(level)].inverse(self.inner.sample(x, level, count, rng))

    def noise_variance(self, level: float) -> float:
        """At a typical run."""
        group = self.training.group(level)
        runs, warp = self.training.y[self.training.groups()[group], 0], self.warps[group]
        return self.inner.noise_variance(level) / float(np.median(warp.slope(runs)) if len(runs) else 1.0) ** 2
