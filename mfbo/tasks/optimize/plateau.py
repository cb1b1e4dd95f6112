"""An objective that is clipped at its worst, as when a bad design yields nothing.

A Gaussian process would shorten its lengthscales to fit the plateau's edge, and so know little of the valley. The
runs on the plateau say only where not to look, as failures do.
"""

from dataclasses import replace

import numpy as np

from mfbo.arrays import Array
from mfbo.records import RunTable

#: It takes this many points with a level's worst value, and this many better values.
LEAST_POINTS, LEAST_BETTER = 2, 4
#: Of the better values, at least this share come up once. Otherwise ties are ordinary, as in a count.
UNIQUE = 0.8


def without_plateau(runs: RunTable, sign: float) -> RunTable:
    """As if the runs on a plateau of the only output had failed. One level's plateau is known at the others too."""
    y, flat = sign * runs.outputs[:, 0], np.zeros(len(runs.ok), bool)
    levels = [np.isfinite(y) & (runs.levels == level) for level in np.unique(runs.levels[np.isfinite(y)])]
    heights = [y[rows].max() for rows in levels if _has_plateau(runs.values[rows], y[rows])]
    for rows in levels:
        if y[rows].max() in heights:
            flat |= rows & (y == y[rows].max())
    if not flat.any():
        return runs
    return replace(runs, ok=runs.ok & ~flat, outputs=np.where(flat[:, None], np.nan, runs.outputs))


def _has_plateau(values: Array, y: Array) -> bool:
    worst = y == y.max()
    if np.count_nonzero(worst) < LEAST_POINTS or len(np.unique(values[worst], axis=0)) < LEAST_POINTS:
        return False
    counts = np.unique(y[~worst], return_counts=True)[1]
    return bool(len(counts) >= LEAST_BETTER and np.mean(counts == 1) >= UNIQUE)
