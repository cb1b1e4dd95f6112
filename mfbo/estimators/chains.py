"""Choose groups and counts from a small pilot, for Sobol points with emulators.

The groups form a chain, each the one before less some levels. Group k then carries the variance that its extra levels
explain, V_k, and the estimator's variance is about the sum of V_k / n_k^rate. The best counts make that grow with the
sum of (V_k cost_k^rate)^(1 / (1 + rate)), so the best chain is a shortest path through the subsets of levels.
"""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.counts import doubled_counts, share_budget
from mfbo.estimators.weights import Levels

#: At most this many cheap levels take part; they are picked one at a time.
MOST_HELPERS = 6
#: The numbers of replicates to choose from. Fewer are more accurate, and more give a steadier error bar.
FOLDS = range(8, 16)
#: How fast variance is taken to fall with the number of Sobol points: between kinked functions' and smooth ones'.
SOBOL_RATE = 1.3


def optimism(helpers: int, freedom: float) -> float:
    """By how much a regression's error on new rows exceeds that on its own: once for the fit, and once for its use."""
    return (1 + (helpers + bool(helpers)) / max(freedom - helpers - 1, 0.5)) ** 2


def best_chain(
    covariances: Array, freedom: float, costs: Array, rate: float, most: int, known: Collection[int] = ()
) -> tuple[list[Levels], Array]:
    """Groups, the target's first, and their variances relative to the target's, summed over outputs.

    `covariances` is (outputs, levels, levels), estimated with `freedom` degrees of freedom. At most `most` cheap levels
    are used. Those in `known` need no group of their own.
    """
    target = len(costs) - 1
    deviations = np.sqrt(np.maximum(covariances.diagonal(axis1=1, axis2=2), np.finfo(float).tiny))
    correlations = covariances / deviations[:, None] / deviations[:, :, None]

    @cache
    def unexplained(levels: Levels) -> float:
        among = correlations[:, levels][:, :, levels] + 1e-10 * np.eye(len(levels))
        towards = correlations[:, levels, target][..., None]
        left = 1 - (towards * np.linalg.solve(among, towards)).sum(axis=(1, 2)) if levels else np.ones(1)
        return float(np.maximum(left, 1e-9).mean() * optimism(len(levels), freedom))

    def length(variance: float, levels: Levels) -> float:
        return float((variance * costs[list(levels)].sum() ** rate) ** (1 / (1 + rate)))

    @cache
    def onward(levels: Levels) -> tuple[float, tuple[tuple[Levels, float], ...]]:
        """The shortest way to learn the mean of what `levels` explain."""
        if set(levels) <= set(known):
            return 0.0, ()
        options = []
        for fewer in (chosen for size in range(len(levels)) for chosen in combinations(levels, size)):
            if (variance := unexplained(fewer) - unexplained(levels)) > 0:
                rest, path = onward(fewer)
                options.append((length(variance, levels) + rest, ((levels, variance), *path)))
        return min(options, default=(np.inf, ()))

    def whole(levels: Levels) -> tuple[float, tuple[tuple[Levels, float], ...]]:
        rest, path = onward(levels)
        return length(unexplained(levels), (*levels, target)) + rest, (((*levels, target), unexplained(levels)), *path)

    helpers: Levels = ()
    while len(helpers) < min(MOST_HELPERS, target):
        widened = [tuple(sorted((*helpers, level))) for level in range(target) if level not in helpers]
        helpers = min(widened, key=whole)
    _, path = min(
        whole(chosen) for size in range(min(most, len(helpers)) + 1) for chosen in combinations(helpers, size)
    )
    return [levels for levels, _ in path], np.array([variance for _, variance in path])


def replicated_counts(
    variances: Array, costs: Array, least: Array, budget: float, rate: float, choices: Sequence[int] = FOLDS
) -> tuple[int, Array]:
    """A number of replicates among `choices`, and whole counts of at least `least` and of one in each replicate."""
    options = []
    for folds in choices:
        ideal = share_budget(variances, costs, np.maximum(least, folds), budget, rate)
        start = np.maximum(least, folds * 2 ** np.floor(np.log2(ideal / folds) + 1e-12))
        counts = doubled_counts(variances, costs, start, budget, folds, rate)
        if counts @ costs <= budget * (1 + 1e-12) or folds == choices[0]:
            nets = folds * 2 ** np.floor(np.log2(counts / folds) + 1e-12)
            # Only a replicate's own points gain from one another, and those past a whole net gain less.
            variance = variances @ np.sqrt(nets * counts) ** -rate * folds ** (min(rate, SOBOL_RATE) - 1)
            options.append((variance, folds, counts))
    _, folds, counts = min(options, key=lambda option: option[0])
    for k in np.argsort(-variances * counts ** (-rate - 1) / costs):
        extra = np.floor((budget * (1 + 1e-13) - counts @ costs) / costs[k])
        counts[k] += np.clip(extra, 0, counts[k])
    return folds, counts.astype(np.int64)
