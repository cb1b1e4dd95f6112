"""Weighted averages of Gaussian posteriors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior, mixture_moments
from mfbo.gp.warp import Warp


@dataclass(frozen=True, eq=False)
class Marginals:
    """At each of n sites, a mixture of k Gaussians. Each array is (k, n), or broadcasts to that."""

    weights: Array
    means: Array
    variances: Array

    @property
    def mean(self) -> Array:
        return (self.weights * self.means).sum(axis=0)

    @property
    def variance(self) -> Array:
        return (self.weights * (self.variances + (self.means - self.mean) ** 2)).sum(axis=0)

    def below(self, values: Array, warp: Warp | None = None) -> Array:
        """The probability of falling below each of (m, n) values."""
        distances = ((warp.forward(values[:, None]) if warp else values[:, None]) - self.means) / np.sqrt(
            self.variances + 1e-200
        )
        return (self.weights * special.ndtr(distances)).sum(axis=1)

    def quantiles(self, probabilities: Array, warp: Warp | None = None) -> Array:
        """(len(probabilities), n), by bisection between the least and the greatest of the components' own.

        With `warp`, they are of the output whose warped values have this distribution.
        """
        own = self.means + special.ndtri(probabilities)[:, None, None] * np.sqrt(self.variances)
        own = warp.inverse(own) if warp else own
        low, high = own.min(axis=1), own.max(axis=1)
        for _ in range(24 if len(self.means) > 1 else 0):
            middle = (low + high) / 2
            short = self.below(middle, warp) < probabilities[:, None]
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return (low + high) / 2


class Mixture(Posterior):
    """Equally likely Gaussian posteriors, each with the name of its model. `record` is kept in its state."""

    def __init__(self, named: Sequence[tuple[str, Posterior]], record: Any = None) -> None:
        self.record = record
        self.named, self.posteriors = named, [posterior for _, posterior in named]

    @property
    def state(self) -> dict[str, Any]:
        return {"components": [[name, part.state] for name, part in self.named], "record": self.record}

    @property
    def gp(self) -> Any:
        return self.posteriors[0].gp

    def components(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        means, covariances = zip(*(part.joint(x, levels) for part in self.posteriors), strict=True)
        return np.array(means), np.array(covariances)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        return mixture_moments(*self.components(x, levels))

    def mean(self, x: Array, level: float) -> Array:
        return np.mean([part.mean(x, level) for part in self.posteriors], axis=0)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        left = np.array([part.mean(x, level) for part in self.posteriors])
        right = np.array([part.mean(other_x, other_level) for part in self.posteriors])
        within = sum(part.covariance(x, level, other_x, other_level) for part in self.posteriors)
        return (within + (left - left.mean(axis=0)).T @ (right - right.mean(axis=0))) / len(self.posteriors)

    def noise_variance(self, level: float) -> float:
        return float(np.mean([part.noise_variance(level) for part in self.posteriors]))

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        means, variances = np.array([part.moments(x, level) for part in self.posteriors]).transpose(1, 0, 2)
        return Marginals(np.array(1 / len(self.posteriors)), means, variances).quantiles(probabilities)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(count, np.full(len(self.posteriors), 1 / len(self.posteriors)))
        draws = [part.sample(x, level, own, rng) for part, own in zip(self.posteriors, counts, strict=True) if own]
        return rng.permutation(np.vstack(draws))
