"""A Gaussian mixture q that approximates a posterior, and a move that leaves q invariant.

Within a component N(m, LL') the move is z' = m + sqrt(1 - s²) (z - m) + s L e, the preconditioned Crank-Nicolson step
of Cotter et al. (2013). It is reversible for q, so a density p accepts it with probability min(1, w(z') / w(z)),
where w = p / q. With s = 1 it is an independent draw, which can jump between modes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.samplers.modes import separate

#: The acceptance rate at which moves are shortened.
ACCEPTANCE = 0.25


def log_prior(z: Array) -> Array:
    return -0.5 * np.einsum("nd,nd->n", z, z)


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    weights: Array  # (components,)
    means: Array  # (components, dim)
    #: (components, dim, dim): Cholesky factors of the covariances.
    factors: Array

    @staticmethod
    def standard(dim: int) -> "GaussianMixture":
        return GaussianMixture(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None])

    @staticmethod
    def join(*parts: tuple[float, "GaussianMixture"]) -> "GaussianMixture":
        """A mixture of mixtures, each with its share."""
        weights = np.concatenate([share * part.weights for share, part in parts])
        return GaussianMixture(
            weights / weights.sum(),
            np.concatenate([part.means for _, part in parts]),
            np.concatenate([part.factors for _, part in parts]),
        )

    def describe(self) -> dict[str, Any]:
        return {name: getattr(self, name).tolist() for name in ("weights", "means", "factors")}

    @staticmethod
    def from_description(description: dict[str, Any]) -> "GaussianMixture":
        return GaussianMixture(**{name: np.array(entries) for name, entries in description.items()})

    def widened(self, factor: float) -> "GaussianMixture":
        return GaussianMixture(self.weights, self.means, factor * self.factors)

    def levelled(self) -> "GaussianMixture":
        """With more weight on the light components, so that a mode which is short of points can regain them."""
        return GaussianMixture(np.sqrt(self.weights) / np.sqrt(self.weights).sum(), self.means, self.factors)

    def beside(self, means: Array, spread: float) -> "GaussianMixture":
        """With more coordinates, independent of the others."""
        count, dim = self.means.shape
        factors = np.tile(spread * np.eye(dim + len(means)), (count, 1, 1))
        factors[:, :dim, :dim] = self.factors
        return GaussianMixture(self.weights, np.hstack([self.means, np.tile(means, (count, 1))]), factors)

    def defended(self) -> "GaussianMixture":
        """With heavier tails, and a share of the prior, which bounds w whenever the likelihood is bounded."""
        dim = self.means.shape[1]
        wider = 1 + 1.5 / np.sqrt(dim)
        parts = [(0.87, self), (0.12, self.widened(wider)), (0.01, GaussianMixture.standard(dim))]
        if len(self.weights) > 1:
            # The tips of a curved posterior lie off the axis of every component.
            centre = self.weights @ self.means
            columns = np.concatenate([self.factors, (self.means - centre)[..., None]], axis=2)
            whole = np.einsum("k,kij,klj->il", self.weights, columns, columns)
            factor = np.linalg.cholesky(whole + 1e-9 * np.diag(whole.diagonal()))
            parts.append((0.1, GaussianMixture(np.ones(1), centre[None], wider * factor[None])))
        return GaussianMixture.join(*parts)

    @cached_property
    def _whitening(self) -> tuple[Array, Array]:
        sizes = np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.linalg.inv(self.factors).transpose(0, 2, 1), (np.log(self.weights) - sizes)[:, None]

    def log_parts(self, z: Array) -> Array:
        """(components, n): each component's weighted log density, with the constant that `log_prior` also drops."""
        inverses, constants = self._whitening
        whitened = (z - self.means[:, None]) @ inverses
        return constants - 0.5 * np.einsum("knd,knd->kn", whitened, whitened)

    def log_density(self, z: Array) -> Array:
        return _shares(self.log_parts(z))[1]

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], rng.random(count))
        return self.means[chosen] + self._noise(chosen, rng)

    def move(self, z: Array, step: float, rng: np.random.Generator) -> Array:
        """A proposal from each row of `z`, with s = `step`."""
        if step >= 1:
            return self.sample(len(z), rng)
        chosen = (np.cumsum(_shares(self.log_parts(z))[0], axis=0)[:-1] < rng.random(len(z))).sum(axis=0)
        means = self.means[chosen]
        return means + np.sqrt(1 - step**2) * (z - means) + step * self._noise(chosen, rng)

    def _noise(self, chosen: Array, rng: np.random.Generator) -> Array:
        return (self.factors[chosen] @ rng.standard_normal((len(chosen), self.means.shape[1], 1)))[..., 0]


def accepts(proposed: Array, current: Array, rng: np.random.Generator) -> Array:
    """The Metropolis test on log weights, which may be minus infinity."""
    return proposed + rng.standard_exponential(len(current)) > current


def tuned(step: float, accepted: float, gain: float = 2.0) -> float:
    """The next step length, after one that was accepted this often."""
    return float(np.clip(step * np.exp(gain * (accepted - ACCEPTANCE)), 1e-4, 1.0))


def forgetting(step: float) -> float:
    """The share of its start that an accepted move forgets."""
    return 1 - float(np.sqrt(1 - step**2))


def _shares(log_parts: Array) -> tuple[Array, Array]:
    peak = log_parts.max(axis=0)
    parts = np.exp(log_parts - peak)
    total = parts.sum(axis=0)
    return parts / total, peak + np.log(total)


def spread_out(z: Array, count: int, rng: np.random.Generator, weights: Array | float = 1.0) -> Array:
    """Up to `count` distinct rows, each drawn by its distance from those before, so that every cluster comes early."""
    scaled, gaps = z / (z.std(axis=0) + 1e-300), np.ones(len(z))
    rows: list[Any] = []
    while len(rows) < count and (chances := np.cumsum(gaps * weights))[-1] > 0:
        rows.append(np.searchsorted(chances, (1 - rng.random()) * chances[-1]))
        distances = ((scaled - scaled[rows[-1]]) ** 2).sum(axis=1)
        gaps = distances if len(rows) == 1 else np.minimum(gaps, distances)
    return np.array(rows)


def fit_mixture(
    z: Array, weights: Array, rng: np.random.Generator, components: int, iterations: int = 5
) -> GaussianMixture:
    """Gaussians for weighted points: at most `components`, unless there are more separate modes.

    One that straddled two modes would propose next to nothing in either, and the other mode would drain it.
    """
    weights, modes = weights / weights.sum(), separate(z)
    shares = []
    for rows in modes:
        own = _memberships(z[rows], weights[rows], rng, max(components // len(modes), 1), iterations)
        shares.append(np.zeros((len(own), len(z))))
        shares[-1][:, rows] = own
    return _maximised(z, np.vstack(shares) * weights, 1 / (weights @ weights))


def _memberships(z: Array, weights: Array, rng: np.random.Generator, components: int, iterations: int) -> Array:
    """(components, n): each point's shares in the Gaussians of one mode, by expectation-maximisation."""
    weights = weights / weights.sum()
    count = 1 / (weights @ weights)
    components = int(np.clip(count / (4 * z.shape[1]), 1, components))
    if components == 1:
        return np.ones((1, len(z)))
    variances = (_maximised(z, weights[None], count).factors[0] ** 2).sum(axis=1)
    centres = z[spread_out(z, components, rng, weights)]
    shares = ((z - centres[:, None]) ** 2 / variances).sum(axis=2).argmin(axis=0) == np.arange(len(centres))[:, None]
    for _ in range(iterations - 1):
        shares = _shares(_maximised(z, shares * weights, count).log_parts(z))[0]
    return shares


def _maximised(z: Array, shares: Array, count: float) -> GaussianMixture:
    shares = shares[shares.sum(axis=1) > 1e-9]
    dim, masses = z.shape[1], shares.sum(axis=1)
    means = shares @ z / masses[:, None]
    centred = z - means[:, None]
    scatters = (shares[..., None] * centred).transpose(0, 2, 1) @ centred
    pooled = scatters.sum(axis=0)
    # Fewer points than dimensions would leave directions with no width, in which nothing could ever move again.
    ridge = (1e-9 if count > 2 * dim else 0.1) * pooled.diagonal() + (1e-18 if count > 2 else 1e-4)
    borrowed = (dim + 1) / count
    covariances = (scatters + borrowed * pooled) / (masses + borrowed)[:, None, None] + np.diag(ridge)
    return GaussianMixture(masses / masses.sum(), means, np.linalg.cholesky(covariances))


def distinct(z: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """Each point once, with its total weight: copies would pass for evidence of a narrow mode."""
    _, first, copies = np.unique(z[:, 0], return_index=True, return_inverse=True)
    return z[first], np.bincount(copies, weights).astype(float)


def best_mixture(z: Array, rng: np.random.Generator) -> GaussianMixture:
    """The mixture with the number of components that the Bayesian information criterion prefers, at half strength."""
    z, weights = distinct(z[:: len(z) // 4000 + 1])
    weights, dim = weights / weights.sum(), z.shape[1]
    count, scored = 1 / (weights @ weights), []
    for components in (1, 2, 2, 3, 4, 6, 9):
        mixture = fit_mixture(z, weights, rng, components, 12)
        parameters = len(mixture.weights) * (dim + 1) * (dim + 2) / 2
        scored.append((count * weights @ mixture.log_density(z) - parameters * max(np.log(count) / 4, 1.5), mixture))
    return max(scored, key=lambda entry: entry[0])[1]
