"""A model's posterior of one output, in the one form that acquisitions and emulators consume."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, special

from mfbo.arrays import Array
from mfbo.gp.limits import check_dense

#: (x, levels) -> their joint means and covariances, and each level's covariance with some fixed points.
Linked = Callable[[Array, Sequence[float]], tuple[Array, Array, list[Array]]]


class Posterior(ABC):
    """The immutable posterior of one output at every level, without observation noise and in the user's units.

    `x` is always (n, width) features. A model that is not Gaussian gives its first two moments here, and overrides
    `quantiles` and `sample` with its real distribution.
    """

    @abstractmethod
    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        """At each point, the k levels' means (n, k) and their covariance (n, k, k)."""

    @abstractmethod
    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        """(n, m): between `level` at `x` and `other_level` at `other_x`."""

    @abstractmethod
    def noise_variance(self, level: float) -> float:
        """The variance of the noise on a new run."""

    @property
    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What was learnt, in JSON's types: enough to rebuild it from its runs, or to start the next fit."""

    @property
    def gp(self) -> Any:
        """The GPy model behind it, or a list of them."""
        raise AttributeError(f"{type(self).__name__} has no GPy model of its own.")

    def components(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        """As `joint`, with a first axis over the equally likely Gaussians that it is a mixture of."""
        mean, covariance = self.joint(x, levels)
        return mean[None], covariance[None]

    def warped(self, value: float) -> Array:
        """(components or 1, 1): a value of the target on the scale of `components`, which may be warped."""
        return np.full((1, 1), value)

    def linked(self, anchors: Array, level: float) -> Linked:
        """`joint`, together with each level's covariance (m, n) with `level` at the same `anchors` each time."""
        return lambda x, levels: (*self.joint(x, levels), [self.covariance(anchors, level, x, at) for at in levels])

    def moments(self, x: Array, level: float) -> tuple[Array, Array]:
        """Means and variances, each (n,)."""
        mean, covariance = self.joint(x, [level])
        return mean[:, 0], np.maximum(covariance[:, 0, 0], 0)

    def mean(self, x: Array, level: float) -> Array:
        return self.moments(x, level)[0]

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        """(len(probabilities), n)"""
        mean, variance = self.moments(x, level)
        return mean + special.ndtri(probabilities)[:, None] * np.sqrt(variance)

    def run_quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        """As `quantiles`, of a new run with its noise."""
        return widened(partial(self.quantiles, x, level), probabilities, np.sqrt(self.noise_variance(level)))

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        """(count, n) joint draws."""
        check_dense(len(x), "A joint sample", "Draw at fewer points, or use predict.", "points")
        return self.mean(x, level) + gaussian_draws(self.covariance(x, level, x, level), count, rng)

    def condition(self, x: Array, levels: Array, y: Array | None = None) -> "Posterior":
        """The posterior after more runs, with nothing refitted. Without `y` they are pending: only variances change."""
        return Conditioned(self, x, levels, y)

    def expected(self, x: Array, levels: Array) -> Array:
        """The mean of each row of `x` at its own level."""
        means = np.empty(len(x))
        for level in np.unique(levels):
            means[levels == level] = self.mean(x[levels == level], level)
        return means


def widened(quantiles: Callable[[Array], Array], probabilities: Array, noise_std: Array | float) -> Array:
    """Quantiles after Gaussian noise is added, in quadrature about the median. It is exact for a Gaussian."""
    own, scores = quantiles(np.append(probabilities, 0.5)), special.ndtri(probabilities)
    scores = scores.reshape(-1, *[1] * (own.ndim - 1))
    return own[-1] + np.sign(scores) * np.hypot(own[:-1] - own[-1], scores * noise_std)


def mixture_moments(means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean and covariance of a mixture, from its `Posterior.components`."""
    if len(means) == 1:
        return means[0], covariances[0]
    apart = means - means.mean(axis=0)
    return means.mean(axis=0), covariances.mean(axis=0) + np.einsum("kna,knb->nab", apart, apart) / len(apart)


def gaussian_draws(covariance: Array, count: int, rng: np.random.Generator, rounding: Array | float = 0.0) -> Array:
    """(count, n) draws with mean zero, from a covariance that may be singular, or in error by `rounding`."""
    deviations = np.sqrt(np.abs(covariance.diagonal()) + rounding / 1e-10 + 1e-300)
    # Pivoted Cholesky stops at the rounding error, which would only add rough noise.
    factor, pivots, rank, _ = linalg.lapack.dpstrf(covariance / np.outer(deviations, deviations), tol=1e-10, lower=1)
    draws = np.empty((count, len(deviations)))
    draws[:, pivots - 1] = rng.standard_normal((count, rank)) @ np.tril(factor[:, :rank]).T
    return draws * deviations


class Conditioned(Posterior):
    """Any posterior after more runs, by the Gaussian update of its moments."""

    def __init__(self, before: Posterior, x: Array, levels: Array, y: Array | None) -> None:
        order = np.argsort(levels, kind="stable")
        self.before, self.x, self.levels = before, x[order], levels[order]
        noise = np.diag([before.noise_variance(level) for level in self.levels])
        gram = np.hstack([self._against(self.x[self.levels == at], at) for at in np.unique(levels)]) + noise
        # Scaled to correlations, so that levels in different units are cut off alike.
        deviations = np.sqrt(np.maximum(np.diag(gram), 1e-300))
        variances, directions = linalg.eigh(gram / np.outer(deviations, deviations))
        kept = variances > 1e-8
        self.whiten = (directions[:, kept] / np.sqrt(variances[kept])).T / deviations
        self.surprise = self.whiten @ (
            np.zeros(len(x)) if y is None else y[order] - before.expected(self.x, self.levels)
        )

    def _against(self, x: Array, level: float) -> Array:
        blocks = [self.before.covariance(self.x[self.levels == at], at, x, level) for at in np.unique(self.levels)]
        return np.vstack(blocks)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        mean, covariance = self.before.joint(x, levels)
        shifts = np.array([self.whiten @ self._against(x, level) for level in levels])
        return mean + (self.surprise @ shifts).T, covariance - np.einsum("arn,brn->nab", shifts, shifts)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        explained = (self.whiten @ self._against(x, level)).T @ (self.whiten @ self._against(other_x, other_level))
        return self.before.covariance(x, level, other_x, other_level) - explained

    def noise_variance(self, level: float) -> float:
        return self.before.noise_variance(level)

    @property
    def state(self) -> dict[str, Any]:
        return self.before.state
