"""The target as a mixture of Gaussian processes, one per hypothesis, over one shared model of the levels below."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kriging import blocks
from mfbo.gp.posterior import Linked, Posterior, mixture_moments
from mfbo.gp.training import Training
from mfbo.gp.warp import Warp
from mfbo.models.search.breakdown import Breakdown
from mfbo.models.search.guide import Guide, Sites, offsets
from mfbo.models.search.link_gp import LinkKernel, link_gp
from mfbo.models.search.links import CONSTANT, Links


class Pieces(NamedTuple):
    """What the moments at n points and some levels are made of, for k hypotheses."""

    #: (k, levels): each level's weight on a lower one, whose means are (n, levels) and covariances (n, levels, levels).
    weights: Array
    lower_mean: Array
    lower_covariance: Array
    #: For each level, (k, runs, n): its whitened covariance with the target's runs.
    whitened: list[Array]
    #: Only if the target is among the levels.
    sites: Sites | None


@dataclass(frozen=True, eq=False)
class LinkedPosterior(Posterior):
    """Values are warped, each level in its own way, but agree with the user's near each level's least."""

    lower: Posterior
    target: float
    links: Links
    guide: Guide
    #: (k,): the target's standard unit.
    scales: Array
    runs: Training
    #: The features of the target's `runs`, then of its pending runs.
    x: Array
    #: (k, runs), warped.
    y: Array
    #: What values of the target become here.
    warp: Warp
    learnt: dict[str, Any]
    #: Whether a lower level that is asked for together with the target is taken at the points' counterparts.
    moves_lower: bool = False
    #: If the level below may hold in only part of the space.
    breakdown: Breakdown | None = None

    @property
    def state(self) -> dict[str, Any]:
        return self.learnt

    @property
    def gp(self) -> list[Any]:
        """The lower levels' GPy model, then one of the target for each link, once it has runs."""
        models = [self.lower.gp]
        for k, shared in enumerate(self.links.shared if len(self.runs) else ()):
            kernel = LinkKernel(self.links, k, self.lower, self.guide, shared / self.guide.spread)
            models.append(link_gp(replace(self.runs, y=self.y[k, :, None]), kernel, self.scales[k]))
        return models

    @cached_property
    def _linked(self) -> Linked:
        return self.lower.linked(self.guide.counterparts(self.x), self.target - 1)

    @cached_property
    def _sites(self) -> Sites:
        return self.guide.sites(self.x)

    @cached_property
    def _solved(self) -> tuple[Array, Array, Array, float]:
        """Inverse factors (k, n, n), whitened residuals (k, 1, n), the target's prior means (k,), and the constant."""
        runs, below = len(self.runs), self._sites.bases
        covariance = self._linked(self.guide.counterparts(self.x), [self.target - 1])[2][0] / self.guide.spread**2
        # Before its first run the target is taken to share the units of the level below.
        constant = CONSTANT if runs else 0.0
        inverse = np.linalg.inv(self.links.factor(self._sites, covariance, constant))
        gaps = self.y - (self.scales * self.links.shared)[:, None] * below[:runs]
        centres = gaps.mean(axis=1) if runs else np.full(len(gaps), self.guide.offset)
        residuals = np.zeros((len(gaps), 1, len(self.x)))
        residuals[:, 0, :runs] = np.einsum("kij,kj->ki", inverse[:, :runs, :runs], gaps - centres[:, None])
        return inverse, residuals / self.scales[:, None, None], centres, constant

    @cached_property
    def _whitening(self) -> tuple[Array, Callable[[Sites], Array], Array]:
        """Whitened covariances with the runs: (k runs, runs) by the level below's; the links'; the constant's."""
        inverse, _, _, constant = self._solved
        below = (self.links.shared / self.guide.spread)[:, None, None] * inverse
        rows = self.scales[:, None, None] * inverse
        flat = below.reshape(len(below) * len(self.x), len(self.x))
        return flat, self.links.combined(self._sites, rows), constant * rows.sum(axis=2, keepdims=True)

    @cached_property
    def guidance(self) -> float:
        return float(np.mean(self.links.shared != 0))

    def counterparts(self, x: Array) -> Array:
        return self.guide.counterparts(x)

    def aligned(self) -> Posterior:
        if self.guide.displacement is None:
            return self
        aligned = replace(self, moves_lower=True)
        vars(aligned).update(_linked=self._linked, _sites=self._sites, _solved=self._solved)
        return aligned

    def _source(self, x: Array, level: float) -> tuple[Array, float]:
        """The points and the level of `lower` on which a level at x depends."""
        return (self.guide.counterparts(x), level - 1) if level == self.target else (x, level)

    def _apart(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array, list[Array]]:
        """As `_linked`, with each level at its own `_source`."""
        sources = [self._source(x, level) for level in levels]
        means, _, crosses = zip(*(self._linked(points, [level]) for points, level in sources), strict=True)
        pairs = [[self.lower.covariance(*left, *right).diagonal() for left in sources] for right in sources]
        return np.hstack(means), np.transpose(pairs), [cross for (cross,) in crosses]

    def _pieces(self, x: Array, levels: Sequence[float]) -> Pieces:
        below, discrepancy, constant = self._whitening
        shared, tops = self.links.shared / self.guide.spread, [level == self.target for level in levels]
        moved = self.guide.counterparts(x) if any(tops) else x
        weights = np.where(tops, (shared * self.scales)[:, None], 1.0)
        if any(tops) and not all(tops) and not self.moves_lower and self.guide.displacement is not None:
            mean, covariance, cross = self._apart(x, levels)
            index = np.arange(len(levels))
        else:
            sources = sorted({min(level, self.target - 1) for level in levels})
            index = np.array([sources.index(min(level, self.target - 1)) for level in levels])
            mean, covariance, cross = self._linked(moved, sources)
            mean, covariance = mean[:, index], covariance[:, index[:, None], index]
        sites = self.guide.sites(x, mean[:, tops.index(True)], moved) if any(tops) else None
        if sites:
            mean[:, tops] = self.guide.spread * sites.bases[:, None]
        lower = [(below @ own).reshape(len(shared), len(self.x), len(x)) for own in cross]
        whitened = [lower[i] for i in index]
        for a, top in enumerate(tops):
            if top and sites:
                own = discrepancy(sites)
                own += constant
                own += weights[:, a, None, None] * whitened[a]
                whitened[a] = own
        return Pieces(weights, mean, covariance, whitened, sites)

    def _means(self, levels: Sequence[float], weights: Array, lower_mean: Array, whitened: list[Array]) -> Array:
        _, residuals, centres, _ = self._solved
        learnt = np.stack([(residuals @ part)[:, 0] for part in whitened], axis=-1)
        return weights[:, None] * lower_mean + learnt + centres[:, None, None] * (np.array(levels) == self.target)

    @cached_property
    def _mean_weights(self) -> tuple[Callable[[Sites], Array], Array, float]:
        """Each link's part of the mean, the weights of the covariances with the level below, and a constant."""
        inverse, residuals, centres, constant = self._solved
        own = self.scales[:, None, None] * residuals @ inverse / len(inverse)
        below = self.links.shared**2 @ own[:, 0] / self.guide.spread**2
        return self.links.combined(self._sites, own), below, constant * own.sum() + centres.mean()

    def displacement(self) -> Array:
        """The mean of the shift, in the form of the guide's. A link counts as far as it follows the level below."""
        inverse, residuals, _, _ = self._solved
        sites, shared = self._sites, self.links.shared
        constant, linear = (self.links.shift_variances.T * shared) @ (residuals @ inverse)[:, 0] / len(shared)
        coefficients = np.vstack([constant, offsets(sites.x).T * linear]) @ sites.slopes
        return coefficients * self.guide.spread / self.guide.steepness / np.sqrt((shared**2).mean() + 1e-12)

    def _blocks(self, x: Array) -> list[Array]:
        return blocks(x, len(self.scales) * max(len(self.x), 32), 2**19)

    def mean(self, x: Array, level: float) -> Array:
        if level < self.target:
            return super().mean(x, level)
        if len(pieces := self._blocks(x)) > 1:
            return np.concatenate([self.mean(piece, level) for piece in pieces])
        discrepancy, below, constant = self._mean_weights
        mean, _, cross = self._linked(moved := self.guide.counterparts(x), [self.target - 1])
        sites = self.guide.sites(x, mean[:, 0], moved)
        total = discrepancy(sites).sum(axis=(0, 1)) + constant
        return total + (self.links.shared * self.scales).mean() * sites.bases + below @ cross[0]

    def components(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        if len(pieces := self._blocks(x)) > 1:
            means, covariances = zip(*(self.components(piece, levels) for piece in pieces), strict=True)
            return np.concatenate(means, axis=1), np.concatenate(covariances, axis=1)
        weights, lower_mean, lower_covariance, whitened, sites = self._pieces(x, levels)
        covariance = np.empty((len(weights), *lower_covariance.shape))
        for a, level in enumerate(levels):
            for b in range(a + 1):
                entry = (weights[:, a] * weights[:, b])[:, None] * lower_covariance[:, a, b]
                entry -= np.einsum("krn,krn->kn", whitened[a], whitened[b])
                if level == levels[b] == self.target and sites:
                    entry += (self.links.diagonal(sites) + self._solved[3]) * self.scales[:, None] ** 2
                covariance[:, :, a, b] = covariance[:, :, b, a] = entry
        return self._means(levels, weights, lower_mean, whitened), covariance

    def warped(self, value: float) -> Array:
        return self.warp.centre + self.warp.forward(np.array(value))

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        return mixture_moments(*self.components(x, levels))

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        sides = []
        for points, at in ((x, level), (other_x, other_level)):
            weights, lower_mean, _, whitened, sites = self._pieces(points, [at])
            means = self._means([at], weights, lower_mean, whitened)[..., 0]
            sides.append((weights[:, 0], means - means.mean(axis=0), whitened[0].reshape(-1, len(points)), sites))
        (weight, apart, left, sites), (other_weight, other_apart, right, others) = sides
        below = self.lower.covariance(*self._source(x, level), *self._source(other_x, other_level))
        total = apart.T @ other_apart - left.T @ right + weight @ other_weight * below
        if sites and others:
            total += np.tensordot(self.scales**2, self.links.matrix(sites, others) + self._solved[3], 1)
        return total / len(weight)

    def noise_variance(self, level: float) -> float:
        if level < self.target:
            return self.lower.noise_variance(level)
        return self._noise

    @cached_property
    def _noise(self) -> float:
        return float(np.median(self.links.noise * self.scales**2))

    def condition(self, x: Array, levels: Array, y: Array | None = None) -> Posterior:
        if y is not None:
            return super().condition(x, levels, y)
        top = levels == self.target
        lower = self.lower if top.all() else self.lower.condition(x[~top], levels[~top])
        return replace(self, lower=lower, x=np.vstack([self.x, x[top]]))
