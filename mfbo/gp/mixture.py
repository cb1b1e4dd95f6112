"""Weighted averages of Gaussian posteriors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior, mixture_moments
from mfbo.gp.warp import Warp

#: A quantile is found once its normal score is this near; the step that follows brings it nearer still.
PRECISION = 1e-4
MOST_STEPS = 50
#: After the moments at up to this many points, a mixture's quantiles there need no second pass over its components.
REMEMBERED = 2**13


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
        distances = ((warp.forward(values[:, None]) if warp else values[:, None]) - self.means) / self._deviations
        return (self.weights * special.ndtr(distances, out=distances)).sum(axis=1)

    @cached_property
    def _deviations(self) -> Array:
        return np.sqrt(self.variances + 1e-200)

    def quantiles(self, probabilities: Array, warp: Warp | None = None) -> Array:
        """(len(probabilities), n). With `warp`, they are of the output whose warped values have this distribution."""
        return np.array([self._quantile(score, warp) for score in special.ndtri(probabilities)])

    def _quantile(self, score: float, warp: Warp | None) -> Array:
        """By the secant method on the normal score of `below`, which is nearly straight, within a shrinking bracket."""
        unwarp, arrays = warp.inverse if warp else np.asarray, (self.weights, self.means, self.variances)
        own = unwarp(self.means + score * self._deviations)
        low, high, guess = own.min(axis=0), own.max(axis=0), (self.weights * own).sum(axis=0)
        # The components' own quantiles give the first slope.
        run = (self.weights * unwarp(self.means + (score + 1) * self._deviations)).sum(axis=0) - guess
        before, missed, least = guess + run, np.nan, 1e-9 * (high - low)
        found, left, mixture = guess.copy(), np.arange(len(guess)), self
        for step in range(MOST_STEPS if len(own) > 1 else 0):
            miss = special.ndtri(np.minimum(mixture.below(guess[None], warp)[0], 1)) - score
            low, high = np.where(miss < 0, guess, low), np.where(miss < 0, high, guess)
            with np.errstate(all="ignore"):
                after = guess - miss * (before - guess) / (missed - miss if step else 1)
            # A sharp component can stall the secant, so later steps take turns with bisection.
            usable = (low <= after) & (after <= high) & (step < 6 or step % 2 == 0)
            found[left] = np.where(usable, after, guess)
            before, missed, guess = guess, miss, np.where(usable, after, (low + high) / 2)
            going = (np.abs(miss) > PRECISION) & (high - low > least)
            if not going.any():
                break
            if not going.all():
                left, low, high, guess, before, missed, least = np.array(
                    [left, low, high, guess, before, missed, least]
                )[:, going]
                left = left.astype(int)
                mixture = Marginals(*(np.broadcast_to(array, own.shape)[:, left] for array in arrays))
        return found


class Mixture(Posterior):
    """Equally likely Gaussian posteriors, each with the name of its model. `record` is kept in its state."""

    def __init__(self, named: Sequence[tuple[str, Posterior]], record: Any = None) -> None:
        self.record = record
        self.named, self.posteriors = named, [posterior for _, posterior in named]
        self._latest: tuple[tuple, tuple[Array, Array]] | None = None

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
        components = self.components(x, levels)
        self._latest = ((*levels, x.tobytes()), components) if len(x) <= REMEMBERED else None
        return mixture_moments(*components)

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
        latest = self._latest
        means, covariances = latest[1] if latest and latest[0] == (level, x.tobytes()) else self.components(x, [level])
        variances = np.maximum(covariances[..., 0, 0], 0)
        return Marginals(np.array(1 / len(means)), means[..., 0], variances).quantiles(probabilities)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(count, np.full(len(self.posteriors), 1 / len(self.posteriors)))
        draws = [part.sample(x, level, own, rng) for part, own in zip(self.posteriors, counts, strict=True) if own]
        return rng.permutation(np.vstack(draws))
