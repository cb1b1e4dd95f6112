"""From a pilot's covariances to the groups of levels that are sampled, and their counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.allocation import allocate, group_costs
from mfbo.estimators.chains import MOST_HELPERS, best_chain, optimism, replicated_counts
from mfbo.estimators.counts import share_budget, whole_counts
from mfbo.estimators.weights import Levels

#: A pilot teaches but is not averaged, so it takes about this share of the budget, and is dropped past the second.
PILOT_SHARE, MOST_SHARE = 0.1, 0.22
#: The fewest runs whose spread says anything, and the count at which a group's spread is steady enough.
FEWEST_RUNS, STEADY_RUNS = 6, 8
#: The least and the most of the budget that is set aside for the target's group.
TARGET_SHARES = (0.1, 0.6)
#: The target's group teaches a weight for each of its cheap levels, and a regression wants so many rows for each.
RUNS_PER_WEIGHT = 5
#: An emulator's squared error is not expected to go on falling faster than this power of its runs.
FASTEST_LEARNING = 2.0


def pilot_size(affordable: float, levels: int, most: int) -> int:
    """For a budget that would run all `levels` on `affordable` inputs; 0 if a useful pilot would take too much of it.

    A pilot of n costs n, and the errors of its plan cost about 1 / n of the rest, so n grows as a square root.
    """
    size = max(min(PILOT_SHARE * affordable, 3 * np.sqrt(affordable), most), levels + 3, FEWEST_RUNS)
    return round(size) if size <= MOST_SHARE * affordable else 0


@dataclass(frozen=True, eq=False)
class Pilot:
    """(outputs, levels, levels) covariances relative to the target's variance, and their degrees of freedom."""

    covariances: Array
    freedom: float
    #: The power of the number of runs by which an emulator has cut the target's variance, in the slowest output.
    learning_rate: float = 0.0

    @staticmethod
    def of(tables: Sequence[Array], residuals: Sequence[Array]) -> "Pilot":
        """From each output's (runs, levels) values, and what an emulator leaves of them. A constant has no say."""
        covariances, rates, (runs, levels) = [], [], tables[0].shape
        for table, left in zip(tables, residuals, strict=True):
            covariance = np.atleast_2d(np.cov((left - left[0]).T))
            if covariance[-1, -1] > 0:
                covariances.append(covariance / covariance[-1, -1])
                rates.append(np.log(table[:, -1].var(ddof=1) / covariance[-1, -1]) / np.log(runs))
        rate = float(np.clip(min(rates, default=0), 0, FASTEST_LEARNING))
        return Pilot(np.array(covariances or [np.eye(levels)]), runs - 1, rate)

    @staticmethod
    def prior(costs: Array) -> "Pilot":
        """Without runs: the cheapest level differs from the next by a tenth of the variance, dearer ones by less."""
        steps = 0.1 * (costs.min() / costs[:-1]) ** 0.3
        apart = np.append(np.cumsum(steps[::-1])[::-1], 0)
        return Pilot(1 + np.minimum.outer(apart, apart)[None], np.inf)

    @property
    def target_share(self) -> float:
        """Two standard errors of a correlation: a small pilot can flatter the cheap levels by so much."""
        return float(np.clip(2 / np.sqrt(self.freedom), *TARGET_SHARES) if self.freedom < np.inf else TARGET_SHARES[1])

    def chain(self, costs: Array, budget: float, rate: float, known: Collection[int]) -> tuple[list[Levels], Array]:
        """Groups and their variances, with no more cheap levels than the target's runs can teach weights for."""
        most = int(min(budget / costs[-1] * (1 + 1e-12) // STEADY_RUNS, self.freedom - 2)) or 1
        return best_chain(self.covariances, self.freedom, costs, rate, most, known)

    def allocation(self, method: str, costs: Array, budget: float) -> tuple[list[Levels], Array]:
        """Groups and their variances for a published `method`."""
        kept: Levels = (*range(len(costs)),)
        if method == "mlblue" and len(costs) > MOST_HELPERS + 1:
            # Among so many levels a pilot would show combinations that are perfect only by chance.
            most = int(min(MOST_HELPERS, self.freedom / 3))
            kept = best_chain(self.covariances, self.freedom, costs, 1.0, most)[0][0]
        covariance = self.covariances.mean(axis=0)[np.ix_(kept, kept)]
        slopes = np.linalg.pinv(covariance[:-1, :-1], rtol=1e-10, hermitian=True) @ covariance[:-1, -1]
        unexplained = max(covariance[-1, -1] - covariance[-1, :-1] @ slopes, 1e-10)
        covariance[-1, -1] += unexplained * (optimism(len(kept) - 1, self.freedom) - 1)
        allocation = allocate(covariance, costs[list(kept)], budget, method, _fewest(budget / costs[-1]))
        groups = [tuple(kept[j] for j in levels) for levels in allocation.groups]
        return groups, allocation.counts**2.0 * group_costs(groups, costs)


def _fewest(affordable: float) -> int:
    """The least count of a group, when the budget would pay for `affordable` runs of the target."""
    return int(np.clip(affordable * (1 + 1e-12) / FEWEST_RUNS, 2, STEADY_RUNS))


def least_counts(groups: Sequence[Levels], costs: Array, budget: float, target_share: float) -> Array:
    """Enough in each group for an error bar, and `target_share` of the budget in the target's."""
    least = np.full(len(groups), float(_fewest(budget / costs[-1]) if len(groups) > 1 else 1))
    first = max(range(len(groups)), key=lambda k: (groups[k][-1], len(groups[k])))
    price, weights = group_costs(groups, costs)[first], len(groups[first]) - 1
    teaching = min(RUNS_PER_WEIGHT * weights * price / budget, TARGET_SHARES[1] / 2)
    least[first] = max(least[first], np.floor(max(target_share, teaching) * budget / price))
    return least


def first_counts(
    variances: Array, prices: Array, least: Array, budget: float, rate: float, choices: Sequence[int]
) -> tuple[int | None, Array]:
    """The number of Sobol replicates, among `choices` if counts allow, and whole counts. None: independent points."""
    counts = whole_counts(share_budget(variances, prices, least, budget, rate), variances, prices, budget)
    if not choices or counts.min() < 4:
        return None, counts
    allowed = [folds for folds in choices if folds <= counts.min()] or [int(min(counts.min(), choices[0]))]
    return replicated_counts(variances, prices, least, budget, rate, allowed)
