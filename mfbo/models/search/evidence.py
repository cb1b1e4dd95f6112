"""Weigh hypotheses about the link by the target's runs, and sample them from their posterior.

Each hypothesis is a function of standard normal coordinates, so preconditioned Crank-Nicolson moves (Cotter, Roberts,
Stuart and White 2013) sample them without tuning.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.stacks import half_log_determinants
from mfbo.models.search.links import CONSTANT, Below, LinkFamily, Links
from mfbo.models.search.skew import best_scale, warps

#: The prior odds that two closely related levels are in the same units: most are, but a cheap level is often a proxy or
#: lacks a factor.
SAME_UNITS = 2.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """The target's runs, against which hypotheses are weighed."""

    y: Array
    below: Below
    form: LinkFamily

    def links(self, coordinates: Array) -> Links:
        return Links(coordinates, self.form, self.below)

    @property
    def informative(self) -> bool:
        """Whether the runs show the target's scale."""
        return len(self.y) > 1 and np.ptp(self.y) > 1e-13 * np.abs(self.y).max()

    @property
    def weighs(self) -> bool:
        """Whether the runs favour some hypotheses over others."""
        return self.informative or (self.form.comparable and len(self.y) > 0)

    def _same_units(self, ratio: Array) -> tuple[Array, Array]:
        """For each c / r, the odds that the levels share their scale, and a log factor on the likelihood.

        Only `comparable` levels count their agreement at the least run as evidence.
        """
        odds, below = SAME_UNITS * np.exp(-((ratio / 0.6) ** 2)), self.below
        if not self.form.comparable or not len(self.y):
            return odds, -np.log1p(odds)
        row = self.y.argmin()
        gap = min(abs(below.least - below.sites.heights[row]), 1e3)
        # The first term keeps a chance agreement at one point from claiming a perfect link.
        variance = 0.3**2 + abs(below.covariance[row, row]) + 1.5 * ratio**2
        return odds * _normal_over_cauchy(gap, variance, 2.0), np.zeros(len(ratio))

    def explain(self, links: Links) -> tuple[Array, Array, Array]:
        """Each hypothesis's log likelihood, its 1 / t, and its warped runs (k, n)."""
        count, below = len(links.own), self.below
        ratio = links.own / np.maximum(links.shared, 1e-3)
        odds, log_factor = self._same_units(ratio)
        if not self.informative:
            return log_factor + np.log1p(odds), np.full(count, 1 / below.rate), np.tile(self.y, (count, 1))
        least, reach, freedom = self.y.min(), np.ptp(self.y), len(self.y) - 1
        unit = (self.y - least) / reach
        warp = warps(unit, links.skews * self.form.warped)
        y, log_slopes = warp.forward(unit), warp.log_slopes(unit)[0].sum(axis=1)
        factor = links.factor(below.sites, below.covariance, CONSTANT)
        pair = np.stack([y, links.shared[:, None] * below.sites.bases], axis=-1)
        whitened = np.linalg.solve(factor, pair - pair.mean(axis=1, keepdims=True))
        (square, product), (_, rest) = (whitened.transpose(0, 2, 1) @ whitened).transpose(1, 2, 0)
        # Unless the units are shared, the scale has a flat prior in logs. It is integrated out around its mode.
        scale = best_scale(freedom, square, product)
        width = 1 / np.sqrt(freedom + square * scale**2)
        misfit = square * scale**2 - 2 * product * scale + rest
        log_likelihood = freedom * np.log(scale) - misfit / 2 + np.log(width) + log_slopes
        gap = np.log(np.maximum(links.shared, 1e-3) * below.rate * reach / scale)
        variance = width**2 + ratio**2 + 0.1**2
        odds = odds * _normal_over_cauchy(gap, variance, 1.0)
        log_likelihood += log_factor + np.log1p(odds) - half_log_determinants(factor)
        pull = odds / (1 + odds) * width**2 / variance
        scale, width = scale * np.exp(pull * gap), width * np.sqrt(1 - pull)
        return log_likelihood, reach / scale * np.exp(width * links.scale_offset), least + reach * y

    def log_likelihood(self, coordinates: Array) -> Array:
        return np.nan_to_num(self.explain(self.links(coordinates))[0], nan=-np.inf)


def sample(
    evidence: Evidence, coordinates: Array, before: Array, sweeps: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Move hypotheses, whose log likelihoods were `before`, to today's posterior. Returns them and their new ones."""
    count, size = coordinates.shape
    coordinates, current = coordinates.copy(), evidence.log_likelihood(coordinates)
    owed = current - before
    for sweep in range(sweeps):
        # New evidence is let in over several sweeps, so that one lucky hypothesis does not replace all the others.
        if sweep in (0, 2, 4) and np.ptp(owed) > 3:
            weights = special.softmax(owed / 3)
            chosen = np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)
            coordinates, current, owed = coordinates[chosen], current[chosen], owed[chosen]
        moving = rng.random((count, size)) < np.maximum(rng.random((count, 1)) ** 2, 2 / size)
        steps = moving * np.minimum(np.exp(rng.uniform(-1.8, 0.6, (count, 1))), 1)
        moved = np.sqrt(1 - steps**2) * coordinates + steps * rng.standard_normal((count, size))
        proposed = evidence.log_likelihood(moved)
        accepted = np.log(rng.random(count)) < proposed - current
        coordinates[accepted], current[accepted], owed[accepted] = moved[accepted], proposed[accepted], owed[accepted]
    return coordinates, current


def _normal_over_cauchy(gap: Array | float, variance: Array, scale: float) -> Array:
    """How much likelier a `gap` is if the levels share their units than if they do not."""
    return np.exp(-(gap**2) / variance / 2) * np.sqrt(np.pi / variance / 2) * (scale + gap**2 / scale)
