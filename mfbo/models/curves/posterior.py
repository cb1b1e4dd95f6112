"""The posterior of a vector output, from those of its landmarks and scores."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special, stats

from mfbo.arrays import Array
from mfbo.gp.kriging import joined
from mfbo.gp.posterior import Posterior, widened
from mfbo.models.base import Fit
from mfbo.models.curves.reduction import Reduction

#: Where features move, an entry's distribution is not Gaussian, and is taken from this many fixed draws.
DRAWS = 256


class VectorPosterior:
    """Each of `features`' outputs is independent of the others. What the basis leaves out is in every interval.

    So is any scatter of the features, unless the output is known to be noisy: then both count as its noise.
    """

    def __init__(self, reduction: Reduction, features: Fit) -> None:
        self.reduction, self.features = reduction, features
        self.size, self.moving = reduction.registration.size, reduction.landmarks.shape[1]
        self.count = len(features.outputs) - self.moving
        self.vectors = reduction.basis.leading(self.count).vectors
        self._levels: dict[float, tuple[Array, Array, Array, Array]] = {}

    def __len__(self) -> int:
        return self.size

    @cached_property
    def _remainders(self) -> list[Array]:
        return self.reduction.remainders(self.count)

    def _at(self, level: float) -> tuple[Array, Array, Array, Array]:
        """The level's offset; its remainder's factor and variance; and the variance of its features' scatter."""
        if level not in self._levels:
            deterministic = not self.reduction.is_noisy(level)
            remainder = self._remainders[self.reduction.training.group(level)]
            if not deterministic:
                # Most of it is noise, but some of that has got into the mean and the components.
                remainder = remainder * np.sqrt(min((self.count + 1) / len(remainder), 1))
            variance, scatter = np.einsum("rm,rm->m", remainder, remainder), self.features.noise_variances(level)
            self._levels[level] = self.reduction.offset(self.count, level), remainder, variance, scatter * deterministic
        return self._levels[level]

    def noise_variances(self, level: float) -> Array:
        if not self.reduction.is_noisy(level):
            return np.zeros(self.size)
        shape = self.features.noise_variances(level)[self.moving :] @ self.vectors**2
        shape += (self._remainders[self.reduction.training.group(level)] ** 2).sum(axis=0)
        return self.reduction.registration.restore(shape, self.reduction.registration.places)

    def _curves(self, features: Array, level: float, errors: Array | float = 0.0) -> Array:
        """(..., features) -> (..., m), with `errors` added to their shapes."""
        shapes = self._at(level)[0] + features[..., self.moving :] @ self.vectors + errors
        return self.reduction.registration.restore(shapes, features[..., : self.moving])

    def _feature_moments(self, x: Array, level: float) -> tuple[Array, Array]:
        mean, variance = self.features.moments(x, level)
        return mean, variance + self._at(level)[3]

    @cached_property
    def _scores(self) -> Array:
        """(draws, features + 1): standard normal, evenly spread."""
        return special.ndtri(stats.qmc.Sobol(len(self.features.outputs) + 1, rng=0).random(DRAWS))

    def _draws(self, x: Array, level: float) -> Array:
        """(draws, n, m), which are right for each entry by itself."""
        (mean, variance), scores = self._feature_moments(x, level), self._scores[:, None]
        errors = scores[..., -1:] * np.sqrt(self._at(level)[2])
        return self._limited(self._curves(mean + scores[..., :-1] * np.sqrt(variance), level, errors), level)

    def _limited(self, values: Array, level: float) -> Array:
        return np.clip(values, *self.reduction.limits(level), out=values)

    def _blocks(self, x: Array) -> list[Array]:
        return np.array_split(x, 1 + len(x) * DRAWS * self.vectors.shape[1] // 2**21)

    def moments(self, x: Array, level: float) -> tuple[Array, Array]:
        """Means and variances, each (n, m)."""
        if self.moving:
            draws = (self._draws(block, level) for block in self._blocks(x))
            mean, variance = np.hstack([(own.mean(axis=0), own.var(axis=0)) for own in draws])
            return mean, variance
        mean, variance = self._feature_moments(x, level)
        return self._limited(self._curves(mean, level), level), variance @ self.vectors**2 + self._at(level)[2]

    def quantiles(self, x: Array, level: float, probabilities: Array, noisy: Array | bool = False) -> Array:
        """As `Fit.quantiles`."""
        if (noise := noisy * self.noise_variances(level)).any():
            return widened(partial(self.quantiles, x, level), probabilities, np.sqrt(noise))
        if self.moving:
            pieces = [
                np.quantile(self._draws(b, level), probabilities, axis=0, method="hazen") for b in self._blocks(x)
            ]
            return np.concatenate(pieces, axis=1)
        mean, variance = self.moments(x, level)
        return self._limited(mean + special.ndtri(probabilities)[:, None, None] * np.sqrt(variance), level)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        """(count, n, m) joint draws. The remainder is drawn as a mixture of the runs' own, so it is a curve too."""
        (_, remainder, _, scatter), features = self._at(level), self.features.sample(x, level, count, rng)
        features += np.sqrt(scatter) * rng.standard_normal(features.shape)
        errors = rng.standard_normal((count, 1, len(remainder))) @ remainder
        return self._limited(self._curves(features, level, errors), level)

    def mean(self, x: Array, level: float) -> Array:
        if self.moving:
            return self.moments(x, level)[0]
        return self._limited(self._curves(self.features.mean(x, level), level), level)

    @property
    def latents(self) -> tuple[Posterior, ...]:
        return self.features.outputs

    def spread(self, x: Array, level: float, variances: Array) -> Array:
        """As `Fit.spread`."""
        if not self.moving:
            return variances @ self.vectors**2
        return np.einsum("...nk,nkm->...nm", variances, self.linearised(x, level, slice(None))[1] ** 2)

    def linearised(self, x: Array, level: float, entries: slice) -> tuple[Array, Array, Array]:
        """Some entries' means (n, e), their slopes in the features (n, features, e), and the variance (n, e) left."""
        if not self.moving:
            slopes, (offset, _, variance, scatter) = self.vectors[:, entries], self._at(level)
            mean = self._limited(offset[entries] + self.features.mean(x, level) @ slopes, level)
            return mean, np.tile(slopes, (len(x), 1, 1)), np.tile(variance[entries] + scatter @ slopes**2, (len(x), 1))
        regression, pieces = np.linalg.pinv(self._scores - self._scores.mean(axis=0))[:-1], []
        for block in self._blocks(x):
            draws, (_, variance) = self._draws(block, level)[..., entries], self._feature_moments(block, level)
            slopes = np.einsum("kd,dne->nke", regression, draws) / np.sqrt(variance + 1e-300)[..., None]
            explained = np.einsum("nk,nke->ne", variance - self._at(level)[3], slopes**2)
            pieces.append((draws.mean(axis=0), slopes, np.maximum(draws.var(axis=0) - explained, 0)))
        return joined(pieces)


class Entry(Posterior):
    """One entry of a vector, as a linear function of the features. What that leaves is the same error everywhere."""

    def __init__(self, vector: VectorPosterior, entry: int) -> None:
        self.vector, self.entry = vector, entry

    @property
    def state(self) -> dict[str, Any]:
        return self.vector.features.state

    def _linearised(self, x: Array, level: float) -> list[Array]:
        return [own[..., 0] for own in self.vector.linearised(x, level, slice(self.entry, self.entry + 1))]

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        means, slopes, rest = map(np.array, zip(*(self._linearised(x, a) for a in levels), strict=True))
        each = np.array([feature.joint(x, levels)[1] for feature in self.vector.features.outputs])
        each = each.reshape(slopes.shape[2], len(x), len(levels), len(levels))
        return means.T, np.einsum("ank,knab,bnk->nab", slopes, each, slopes) + rest.T[:, None] * np.eye(len(levels))

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        (_, left, rest), (_, right, other_rest) = (
            self._linearised(points, at) for points, at in ((x, level), (other_x, other_level))
        )
        total = np.sqrt(np.outer(rest, other_rest)) * (level == other_level)
        for k, feature in enumerate(self.vector.features.outputs):
            total += np.outer(left[:, k], right[:, k]) * feature.covariance(x, level, other_x, other_level)
        return total

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        if self.vector.moving:
            return self.vector.quantiles(x, level, probabilities)[..., self.entry]
        return np.clip(super().quantiles(x, level, probabilities), *self.vector.reduction.limits(level))

    def noise_variance(self, level: float) -> float:
        return float(self.vector.noise_variances(level)[self.entry])
