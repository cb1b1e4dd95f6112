"""Convergence of Markov chains, from arviz-stats: rank-normalised R-hat and effective sample sizes.

The statistics are those of Vehtari et al. (2021). Each takes draws of the shape (chains, draws, dim) and gives (dim,),
which is NaN for chains that are too short.
"""

from typing import Any

import numpy as np

from mfbo.arrays import Array

#: arviz-stats has no statistics for shorter chains.
LEAST_DRAWS = 4


def _statistic(name: str, draws: Array, **options: Any) -> Array:
    # Imported late: beside xarray it takes a second.
    from arviz_stats.base import array_stats

    if draws.shape[1] < LEAST_DRAWS:
        return np.full(draws.shape[2], np.nan)
    with np.errstate(all="ignore"):
        return getattr(array_stats, name)(draws, chain_axis=0, draw_axis=1, **options)


def r_hat(draws: Array) -> Array:
    """The potential scale reduction, which is near 1 when the chains agree."""
    return _statistic("rhat", draws)


def ess_bulk(draws: Array) -> Array:
    """The effective sample size for the centre of the distribution."""
    return _statistic("ess", draws)


def ess_tail(draws: Array) -> Array:
    """The smaller of the effective sample sizes for the 5% and 95% quantiles."""
    return _statistic("ess", draws, method="tail", prob=(0.05, 0.95))


def mcse_mean(draws: Array) -> Array:
    """The Monte Carlo standard error of the mean."""
    return _statistic("mcse", draws)


def burn_in(draws: Array) -> int:
    """How many draws to drop from the start of every chain: a fiftieth, or up to half if the chains disagree."""
    starts = [max(int(share * draws.shape[1]), min(4, draws.shape[1] // 2)) for share in (0.02, 0.25, 0.5)]
    disagreements = []
    for start in starts:
        disagreements.append(r_hat(draws[:, start:]).max())
        if not disagreements[-1] > 1.03:
            return start
    return starts[int(np.argmin(disagreements))]
