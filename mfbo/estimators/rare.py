"""Rare events of a cheap function of standard normal coordinates: find where they are, then sample there.

Subset simulation finds them: Au and Beck (2001), with the moves of Papaioannou, Betz, Zwirglmaier and Straub (2015),
"MCMC algorithms for subset simulation". Importance sampling then measures them, with far less error for its cost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from mfbo.arrays import Array

#: (n, dim) coordinates -> (n,), below zero where the event happens.
Margin = Callable[[Array], Array]
#: The search gives up on an event that is rarer than this.
RAREST = 1e-13
#: The share of the points that each stage keeps, and how often they then move.
KEPT, MOVES = 0.15, 3
#: The share of an importance sample that is spread widely, for regions which the search has missed.
DEFENSIVE = 0.1


@dataclass(frozen=True, eq=False)
class Tail:
    """Points that follow the normal distribution within an event; or if it was not `reached`, as near as was got."""

    points: Array
    #: Of the set that the points are in. It is good to a factor of about two.
    probability: float
    reached: bool


def subset_simulation(margin: Margin, dim: int, rng: np.random.Generator, count: int = 256) -> Tail:
    """Close in on the event through nested sets, each `KEPT` times as likely as the last."""
    points = special.ndtri(_sobol(dim, count, rng))
    margins, probability, step = margin(points), 1.0, 0.7
    while True:
        threshold = np.quantile(margins, KEPT, method="lower")
        inside = margins < 0 if threshold < 0 else margins <= threshold
        # On a plateau, only the points that have left it lead anywhere.
        inside = margins < threshold if inside.all() and threshold >= 0 else inside
        if not inside.any() or probability < RAREST:
            return Tail(points, probability, False)
        probability *= inside.mean()
        chosen = np.resize(rng.permutation(np.flatnonzero(inside)), count)
        points, margins, limit = points[chosen], margins[chosen], margins[inside].max() if threshold >= 0 else -1e-300
        for _ in range(MOVES):
            moved = np.sqrt(1 - step**2) * points + step * rng.standard_normal(points.shape)
            accepted = (moved_margins := margin(moved)) <= limit
            points[accepted], margins[accepted] = moved[accepted], moved_margins[accepted]
            step = min(step * np.exp(accepted.mean() - 0.4), 1.0)
        if threshold < 0:
            return Tail(points, probability, True)


@dataclass(frozen=True, eq=False)
class ImportanceDensity:
    """A mixture of round Gaussians. None is narrower than the standard normal, which keeps the weights tame."""

    centres: Array
    scales: Array
    shares: Array

    @staticmethod
    def covering(groups: Sequence[Sequence[Tail]], rng: np.random.Generator) -> "ImportanceDensity":
        """Each group gets an equal share, which its tails divide by the roots of their probabilities."""
        centres, shares = [], []
        for tails in groups:
            roots = np.sqrt([tail.probability for tail in tails])
            for tail, share in zip(tails, roots / roots.sum() / len(groups), strict=True):
                own, sizes = _clusters(tail.points, rng)
                centres.append(own)
                shares.append((1 - DEFENSIVE) * share * np.sqrt(sizes) / np.sqrt(sizes).sum())
        found, weights = np.vstack(centres), np.concatenate(shares)
        wide = np.sqrt(1 + np.average((found**2).mean(axis=1), weights=weights))
        return ImportanceDensity(
            np.vstack([found, np.zeros(found.shape[1])]),
            np.append(np.ones(len(found)), wide),
            np.append(weights, DEFENSIVE),
        )

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Quasi-random points, and weights whose sum over an event estimates its probability without bias."""
        dim = self.centres.shape[1]
        unit = _sobol(dim + 1, count, rng)
        which = np.searchsorted(self.shares.cumsum()[:-1], unit[:, 0])
        points = self.centres[which] + self.scales[which, None] * special.ndtri(unit[:, 1:])
        logs = -cdist(points, self.centres, "sqeuclidean") / (2 * self.scales**2) - dim * np.log(self.scales)
        log_density = special.logsumexp(logs + np.log(self.shares), axis=1)
        return points, np.exp(-(points**2).sum(axis=1) / 2 - log_density) / count


def thin(log_sizes: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """At most `count` rows, chosen in proportion to their sizes, and factors that keep a sum over them unbiased.

    Duffield, Lund and Thorup's (2007) priority sampling.
    """
    priorities = log_sizes - np.log1p(-rng.random(len(log_sizes)))
    order = np.argsort(-priorities)
    cut = priorities[order[count]] if len(order) > count else -np.inf
    rows = order[:count][log_sizes[order[:count]] > -np.inf]
    return rows, np.exp(np.maximum(cut - log_sizes[rows], 0))


def _sobol(dim: int, count: int, rng: np.random.Generator) -> Array:
    unit = qmc.Sobol(dim, seed=rng).random_base2(int(np.ceil(np.log2(count))))[:count]
    return np.clip(unit, 1e-12, 1 - 1e-12)


def _clusters(points: Array, rng: np.random.Generator, most: int = 8) -> tuple[Array, Array]:
    """Centres and sizes by k-means, started from points far apart so that a small, separate region keeps its own."""
    rows = [int(rng.integers(len(points)))]
    while len(rows) < most:
        rows.append(int(cdist(points, points[rows]).min(axis=1).argmax()))
    centres = points[rows]
    for _ in range(4):
        nearest = cdist(points, centres).argmin(axis=1)
        labels, sizes = np.unique(nearest, return_counts=True)
        centres = np.array([points[nearest == label].mean(axis=0) for label in labels])
    return centres, sizes
