"""Which points have been run already, and what repeated runs say about noise."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.records import RunTable
from mfbo.space import Pool, Space
from mfbo.space.region import Region
from mfbo.tasks.study import Study

#: Real inputs closer than this share of their range differ by rounding alone. Other inputs must be equal.
SAME = 1e-12
#: The share of their range by which a `twin` moves the real inputs.
NUDGE = 1e-7
#: Answers at the same point that differ by more than this share of the level's spread show noise.
DIFFERENT = 1e-4


def _places(space: Space, values: Array) -> Array:
    """Coordinates in which points are the same if they lie within `SAME`."""
    if isinstance(space, Pool):
        # Two rows are different candidates even when their features are equal.
        return values
    if space.real.all():
        return space.features(values)
    places = values.copy()
    for j in np.flatnonzero(space.real):
        places[:, j] = space.variables[j].features(values[:, j])[:, 0]
    return places


def _nudged(space: Space, values: Array) -> Array:
    if isinstance(space, Pool):
        return values
    unit = space.to_unit(values)
    moved = space.from_unit(np.clip(unit + np.sign(0.5 - unit) * NUDGE / np.sqrt(space.dim), 0, 1))
    return np.where(space.real & space.contains(values)[:, None], moved, values)


def repeat_test(study: Study, runs: RunTable, level: float, repeatable: bool = False) -> Callable[[Array], Array]:
    """values -> which were run or are pending at `level`. If runs are `repeatable`, only failed ones count."""
    rows = (runs.levels == level) & ~(runs.ok & repeatable)
    taken = np.vstack([runs.values[rows], *(r.values for r in study.pending if r.level == level and not repeatable)])
    if isinstance(study.space, Pool):
        return lambda values: np.isin(values[:, -1], taken[:, -1])
    places = _places(study.space, taken)
    along = _along_a_line(places)
    order = np.argsort(along)
    along = along[order]

    def repeated(values: Array) -> Array:
        sought = _places(study.space, values)
        own, reach = _along_a_line(sought), SAME * np.sqrt(sought.shape[1]) * (2 + np.abs(sought).max(axis=1))
        first, last = np.searchsorted(along, [own - reach, own + reach])
        found = last > first
        for row in np.flatnonzero(found):
            found[row] = np.linalg.norm(places[order[first[row] : last[row]]] - sought[row], axis=1).min() < SAME
        return found

    return repeated


def already_run(study: Study, runs: RunTable, values: Array, level: float) -> Array:
    return repeat_test(study, runs, level)(values)


def shows_noise(study: Study, runs: RunTable, level: float) -> bool | None:
    """Whether `level` is noisy, by declaration or because repeated runs differ; None when nothing tells."""
    rows = (runs.levels == level) & runs.ok
    declared = [np.interp(level, np.arange(len(stds)), stds) for stds in study.noise.values()]
    stated = np.concatenate([declared, runs.noise_std[rows].ravel()])
    if (stated > 0).any():
        return True
    if None in study.noise and declared[0] == 0:
        return False
    if study.stochastic:
        return True
    first, second = _repeated(study.space, runs.values[rows])
    if not len(first):
        return None
    y = np.ma.masked_invalid(runs.outputs[rows])
    # A point and its twin differ a little by their slope, so they alone cannot set the scale.
    elsewhere = len(y) > len(np.union1d(first, second))
    spread = (y if elsewhere else np.ma.masked_invalid(runs.outputs[runs.ok])).std(axis=0)
    if (np.abs(y[first] - y[second]) > DIFFERENT * spread + 1e-12 * np.abs(y[first])).filled(False).any():
        return True
    # Equal rows in the user's data may be one run, pasted twice.
    own = runs.sources[rows] >= study.free_blocks
    return False if (own[first] | own[second]).any() else None


def _repeated(space: Space, values: Array) -> tuple[Array, Array]:
    """Pairs of rows at one point, or at a point and its twin. Other close runs may lie either side of a jump."""
    suspects = _close_along_a_line(space, values)
    places = _places(space, values := values[suspects])
    sought = np.vstack([places, _places(space, _nudged(space, values))])
    distances, nearest = KDTree(places).query(sought, k=2, distance_upper_bound=SAME)
    rows = np.broadcast_to(np.arange(len(sought))[:, None] % max(len(values), 1), nearest.shape)
    paired = np.isfinite(distances) & (nearest != rows)
    return suspects[rows[paired]], suspects[nearest[paired]]


def _along_a_line(points: Array) -> Array:
    """Positions on one oblique line. Sorting them finds close points far sooner than a tree does."""
    return points @ np.sqrt(np.arange(2, points.shape[1] + 2) / (points.shape[1] + 1))


def _close_along_a_line(space: Space, values: Array) -> Array:
    """The rows that have another within a nudge along that line."""
    along = _along_a_line(values if isinstance(space, Pool) else np.nan_to_num(space.to_unit(values)))
    order = np.argsort(along)
    close = np.diff(along[order]) <= 2 * NUDGE * np.sqrt(space.dim)
    return np.union1d(order[:-1][close], order[1:][close])


def twin(region: Region, values: Array) -> Array:
    """The same point for every purpose, moved by a hair where it can be, so that no cache answers for the simulator."""
    moved = _nudged(region.space, values[None])
    return moved[0] if region.allows(moved)[0] else values
