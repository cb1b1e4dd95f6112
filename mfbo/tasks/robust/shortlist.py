"""The designs that might be best, what the model leaves open about them, and which run would settle most of it.

Each statistic is taken as linear in the outputs at a few scenarios, and so is Gaussian (Janusevskis and Le Riche,
2013, for the mean). Joint draws then share out the expected regret among the comparisons that it is due to.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mfbo.acquisition.batch import GreedyBatch
from mfbo.acquisition.lookahead import TINY
from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior, gaussian_draws
from mfbo.tasks.robust.search import DesignSearch

#: The scenarios by which each statistic is linearised, and the joint draws.
SCENARIOS, DRAWS = 12, 512
#: The share of the effort that goes to the best design's own statistics, which are what is reported.
OWN_SHARE = 0.1


class Shortlist:
    """`designs` have the best first, and each criterion has its `losses` at them. Errors count `inflation` times."""

    def __init__(
        self,
        search: DesignSearch,
        designs: Array,
        losses: Sequence[Array],
        posteriors: Sequence[Posterior],
        inflation: float,
        rng: np.random.Generator,
    ) -> None:
        self.search, self.designs, self.posteriors = search, designs, posteriors
        self.region, self.target = search.statistics[0].region, search.statistics[0].target
        pairs = list(zip(search.statistics, losses, strict=True))
        self.table = np.array([statistic.of(own) for statistic, own in pairs])
        self._linear = [statistic.linearised(designs, own, SCENARIOS) for statistic, own in pairs]
        errors = [gaussian_draws(self._covariance(position), DRAWS, rng) for position in range(len(pairs))]
        #: (draws, criteria, m)
        self.draws = self.table + inflation * np.stack(errors, axis=1)

    def _covariance(self, position: int) -> Array:
        _, values, slopes = self._linear[position]
        features, total = self.region.space.features(values), np.zeros((len(slopes), len(slopes)))
        for j, own in zip(self.search.statistics[position].criterion.columns, np.moveaxis(slopes, 2, 0), strict=True):
            full = self.posteriors[j].covariance(features, self.target, features, self.target)
            total += np.einsum("ia,iajb,jb->ij", own, full.reshape(own.shape * 2), own)
        return total

    def covariances(self, x: Array, level: float) -> Array:
        """(outputs, n, criteria, m): of runs with each statistic; or for a rival's objective, with its lead."""
        found = np.zeros((len(self.posteriors), len(x), *self.table.shape))
        for position, (statistic, (_, values, slopes)) in enumerate(
            zip(self.search.statistics, self._linear, strict=True)
        ):
            features = self.region.space.features(values)
            for j, own in zip(statistic.criterion.columns, np.moveaxis(slopes, 2, 0), strict=True):
                full = self.posteriors[j].covariance(x, level, features, self.target)
                found[j, :, position] = (full.reshape(len(x), *own.shape) * own).sum(axis=2)
        return _as_leads(found)

    @cached_property
    def variances(self) -> Array:
        """(criteria, m): of the quantities in `covariances`."""
        return _as_leads(self.draws).var(axis=0) + (1e-6 * self.search.scales[:, None]) ** 2

    @cached_property
    def stakes(self) -> Array:
        """(criteria, m): the share of the expected regret that hangs on each of those quantities."""
        merits = self.search.merit(self.draws)
        regrets = np.bincount(merits.argmin(axis=1), merits[:, 0] - merits.min(axis=1), len(self.designs))
        below = (_as_leads(self.draws) <= 0).mean(axis=0)
        undecided = below * (1 - below) * np.sqrt(self.variances) / self.search.scales[:, None]
        undecided[0, 0] = 0
        # A rival wins through its own lead and limits, or because the best design breaks one.
        parts = regrets / (undecided.sum(axis=0) + undecided[:, 0].sum() + TINY)
        stakes = undecided * parts
        stakes[:, 0] = undecided[:, 0] * parts.sum()
        own = np.append(np.sqrt(self.variances[0, 0]) / self.search.scales[0] / 16, undecided[1:, 0])
        stakes /= stakes.sum() + TINY
        stakes[:, 0] += OWN_SHARE * own / own.sum()
        return stakes / stakes.sum()

    def candidates(self, count: int, rng: np.random.Generator) -> Array:
        """Values at and around the designs and scenarios that the stakes are on."""
        odds, dim = np.sqrt(self.stakes).ravel(), self.region.copula.dim
        positions, rows = np.unravel_index(rng.choice(len(odds), count, p=odds / odds.sum()), self.stakes.shape)
        points = np.array(
            [
                self.search.statistics[position].points[rng.choice(self._linear[position][0][row]), :dim]
                for position, row in zip(positions, rows, strict=True)
            ]
        )
        points = rng.choice([1.0, 1.0, 0.5], (count, 1)) * points + 0.2 * rng.standard_normal(points.shape)
        steps = rng.choice([0.0, 0.04, 0.12], (count, 1)) * rng.standard_normal((count, self.region.space.dim))
        return self.region.joined(self.region.moved(self.designs[rows], steps), self.region.copula.values(points))


def _as_leads(table: Array) -> Array:
    """(..., criteria, m), with the best design's objective taken from each rival's."""
    leads = table.copy()
    leads[..., 0, 1:] -= table[..., 0, :1]
    return leads


class RegretVariance(GreedyBatch):
    """The share of each open quantity's variance that a run removes, weighted by the stake on it."""

    def __init__(self, shortlist: Shortlist, x: Array, levels: Array) -> None:
        super().__init__(shortlist.posteriors, x, levels, x[:1], shortlist.target)
        # The batch's updates hold for any linear function of the outputs, so those replace its reference points.
        cross = np.concatenate([shortlist.covariances(*group) for group in self._groups], axis=1)
        self._cross = cross.reshape(*cross.shape[:2], -1)
        self.reference_variances = np.tile(shortlist.variances.ravel(), (len(cross), 1))
        self._weights = (shortlist.stakes / shortlist.variances).ravel()

    def log_gains(self) -> Array:
        return np.log(np.nan_to_num(self.variance_falls()).sum(axis=0) @ self._weights + TINY)
