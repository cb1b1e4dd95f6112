"""How many runs each level should get, from the levels' covariance and costs.

MLMC: Giles (2008), "Multilevel Monte Carlo path simulation". MFMC: Peherstorfer, Willcox and Gunzburger (2016),
"Optimal model management for multifidelity Monte Carlo estimation". MLBLUE: Schaden and Ullmann (2020), "On multilevel
best linear unbiased estimators".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mfbo import checks
from mfbo.arrays import Array
from mfbo.estimators.counts import share_budget, whole_counts
from mfbo.estimators.weights import Levels, best_weights, nested_weights, telescoping_weights

METHODS = ("mc", "mfmc", "mlmc", "mlblue")
#: Every subset of this many levels is considered; of more, only evenly spaced ones.
EXHAUSTIVE = 9
MOST_LEVELS = 64


@dataclass(frozen=True, eq=False)
class Allocation:
    """Independent groups of samples. The estimate is the sum over groups of `weights` times its levels' means.

    Parameters
    ----------
    method
        The estimator that it is for.
    groups
        The levels that each group runs on the same inputs, by position. The last position is the target.
    counts
        The number of samples in each group.
    weights
        For each group, a weight for each of its levels.
    runs
        The number of runs of each level, over all groups.
    variance
        Of the estimate.
    cost
        Of all the runs.

    Examples
    --------
    >>> plan = mfbo.estimators.allocate([[1.0, 0.95], [0.95, 1.0]], costs=[1, 50], budget=3000, method="mfmc")
    >>> sorted(plan.groups), bool(plan.cost <= 3000)
    ([(0,), (0, 1)], True)
    """

    method: str
    groups: tuple[Levels, ...]
    counts: Array
    weights: tuple[Array, ...]
    runs: Array
    variance: float
    cost: float

    def estimate(self, samples: Sequence[ArrayLike]) -> float:
        """Apply it to runs that were made elsewhere.

        Parameters
        ----------
        samples
            Each group's outputs, of the shape (count, levels).

        Returns
        -------
        float
            The estimate of the target's mean.
        """
        shapes = [(int(count), len(levels)) for count, levels in zip(self.counts, self.groups, strict=True)]
        if (given := [np.shape(sample) for sample in samples]) != shapes:
            raise ValueError(f"samples must be an array for each group, with the shapes {shapes}, not {given}.")
        return float(sum(np.asarray(sample).mean(axis=0) @ w for sample, w in zip(samples, self.weights, strict=True)))


def allocate(
    covariance: ArrayLike, costs: ArrayLike, budget: float, method: str = "mlblue", least: int = 1
) -> Allocation:
    """The groups, counts and weights that estimate the last level's mean best within `budget`.

    Parameters
    ----------
    covariance
        (levels, levels): the covariance of the levels' outputs under the inputs' distribution, the target last.
    costs
        The cost of one run of each level.
    budget
        The most that all the runs may cost.
    method
        "mc", "mfmc", "mlmc" or "mlblue". Each leaves out the levels that would not pay for themselves.
    least
        The fewest samples in a group. With 0, counts are fractional: the optimum that papers quote.

    Returns
    -------
    Allocation
        With the least variance.

    Examples
    --------
    >>> plan = mfbo.estimators.allocate([[1.0, 0.95], [0.95, 1.0]], costs=[1, 50], budget=3000, method="mfmc")
    >>> round(plan.variance / (50 / 3000), 1)  # as a share of plain Monte Carlo's
    0.2
    """
    covariance, costs = _checked(covariance, costs)
    budget, least = checks.positive("budget", budget), checks.whole("least", least, least=0)
    if budget * (1 + 1e-12) < least * costs[-1]:
        raise ValueError(f"budget={budget:g} does not pay for {least} run of the target at {costs[-1]:g}: raise it.")
    designs = {"mc": _plain, "mfmc": _nested, "mlmc": _telescoping, "mlblue": _unrestricted}
    candidates = [
        allocation
        for design in (_plain, designs[checks.one_of("method", method, METHODS)])
        for groups, shares in design(covariance, costs)
        if (allocation := _settled(method, groups, shares, covariance, costs, budget, least))
    ]
    return min(candidates, key=lambda allocation: allocation.variance)


def _checked(covariance: Any, costs: Any) -> tuple[Array, Array]:
    costs = np.array([checks.positive("costs", cost) for cost in np.ravel(costs).tolist()])
    covariance = np.array(covariance, dtype=float, ndmin=2)
    if not 0 < len(costs) <= MOST_LEVELS or covariance.shape != (len(costs), len(costs)):
        raise ValueError(
            f"covariance must have a row and a column for each of the {len(costs)} costs (1 to {MOST_LEVELS}), "
            f"but its shape is {covariance.shape}."
        )
    deviations = np.sqrt(np.abs(covariance.diagonal()))
    scaled = covariance / np.where(deviations > 0, deviations, 1) / np.where(deviations > 0, deviations, 1)[:, None]
    if not np.isfinite(scaled).all() or np.abs(scaled - scaled.T).max() > 1e-6 or np.linalg.eigvalsh(scaled)[0] < -1e-6:
        raise ValueError(
            f"covariance={covariance.tolist()} is not finite, symmetric and positive semi-definite. "
            "Estimate it with numpy.cov, from runs of all levels on the same inputs."
        )
    return covariance, costs


def subsets(levels: Sequence[int]) -> list[Levels]:
    """The subsets of `levels` that are considered, the empty one included."""
    if len(levels) <= EXHAUSTIVE:
        return [chosen for size in range(len(levels) + 1) for chosen in combinations(levels, size)]
    bounds = combinations(range(len(levels) + 1), 2)
    return [(), *sorted({tuple(levels[start:stop:step]) for start, stop in bounds for step in (1, 2, 3)})]


#: Groups, and the numbers that their fractional counts are proportional to.
Designs = Iterator[tuple[list[Levels], Array]]


def _plain(covariance: Array, costs: Array) -> Designs:
    yield [(len(costs) - 1,)], np.ones(1)


def _telescoping(covariance: Array, costs: Array) -> Designs:
    for cheap in subsets(range(len(costs) - 1)):
        chain = (*cheap, len(costs) - 1)
        groups = [chain[:1], *pairwise(chain)]
        variances = _term_variances(groups, telescoping_weights(groups), covariance)
        yield groups, np.sqrt(variances / group_costs(groups, costs))


def _nested(covariance: Array, costs: Array) -> Designs:
    target, variances = len(costs) - 1, np.maximum(covariance.diagonal(), 1e-150)
    explained = np.minimum(covariance[target] ** 2 / variances / variances[target], 1 - 1e-12)
    explained[target] = 1
    for cheap in subsets(np.argsort(-explained[:-1], kind="stable").tolist()):
        chain = [target, *cheap]
        runs = np.sqrt(np.abs(np.diff(explained[chain], append=0)) / costs[chain])
        if ((increments := np.diff(runs, prepend=0)) > 0).all():
            yield [tuple(sorted(chain[k:])) for k in range(len(chain))], increments


def _unrestricted(covariance: Array, costs: Array) -> Designs:
    """Minimise the sum of sqrt(cost_k w_k' C_k w_k) by reweighted least squares, until the dual bound is met."""
    if not covariance[-1, -1]:
        return
    varying = np.flatnonzero(covariance.diagonal())
    deviations = np.sqrt(covariance.diagonal()[varying])
    correlation = covariance[np.ix_(varying, varying)] / deviations / deviations[:, None] + 1e-11 * np.eye(len(varying))
    # In the coordinates that whiten the levels, what a sample of a group tells is a projection.
    root = np.linalg.cholesky(correlation + max(-2 * np.linalg.eigvalsh(correlation)[0], 0) * np.eye(len(varying)))
    local = subsets(range(len(varying)))[1:]
    groups = [tuple(varying[list(levels)].tolist()) for levels in local]
    prices = group_costs(groups, costs)
    bases = (np.linalg.qr(root[list(levels)].T)[0] for levels in local)
    information = np.array([(basis @ basis.T).ravel() for basis in bases]) / prices[:, None]
    spending = np.full(len(groups), 1 / len(groups))
    for _ in range(4000):
        dual = np.linalg.solve((spending @ information).reshape(root.shape), root[-1])
        returns = np.maximum(information @ np.outer(dual, dual).ravel() / (dual @ root[-1]), 0)
        if returns.max() < 1 + 1e-5:
            break
        spending = spending * returns**0.9 + 1e-15
        spending /= spending.sum()
    # Whole counts may be better without the groups that barely take part.
    order = np.argsort(-spending)[: 2 * len(varying)]
    for size in range(1, len(order) + 1):
        if any(groups[k][-1] == len(costs) - 1 for k in order[:size]) and spending[order[size - 1]] > 1e-7:
            yield [groups[k] for k in order[:size]], (spending / prices)[order[:size]]
    yield from _nested(covariance, costs)


def group_costs(groups: Sequence[Levels], costs: Array) -> Array:
    return np.array([costs[list(levels)].sum() for levels in groups])


def _term_variances(groups: Sequence[Levels], weights: Sequence[Array], covariance: Array) -> Array:
    terms = [w @ covariance[np.ix_(levels, levels)] @ w for levels, w in zip(groups, weights, strict=True)]
    return np.maximum(terms, 1e-20 * covariance[-1, -1] + 1e-300)


def _settled(
    method: str, groups: list[Levels], shares: Array, covariance: Array, costs: Array, budget: float, least: int
) -> Allocation | None:
    """A design with its counts fitted to the budget, or None if the fewest allowed are too dear."""
    prices = group_costs(groups, costs)
    if least * prices.sum() > budget * (1 + 1e-12):
        return None

    def weigh(counts: Array) -> list[Array]:
        if method == "mlmc":
            return telescoping_weights(groups)
        if method == "mfmc":
            return nested_weights(groups, counts.tolist(), covariance[np.ix_(groups[0], groups[0])])
        return best_weights(groups, [covariance[np.ix_(g, g)] / count for g, count in zip(groups, counts, strict=True)])

    # These are the variances for which the shares are the best counts.
    implied = shares**2 * prices
    counts = share_budget(implied, prices, np.full(len(groups), least), budget)
    if least:
        counts = whole_counts(counts, implied, prices, budget)
    weights = weigh(counts)
    runs = np.array([[level in levels for levels in groups] for level in range(len(costs))]) @ counts
    variance = float(_term_variances(groups, weights, covariance) @ (1 / counts))
    return Allocation(method, tuple(groups), counts, tuple(weights), runs, variance, float(prices @ counts))
