"""Sort points into the separate modes that they come from, by the empty gaps between them.

Among n draws from a bell-shaped distribution, the gap after the i-th, times i (n - i) / n, is about exponential with a
mean of one standard deviation of the draws on either side. Far more marks two modes.
"""

from collections.abc import Sequence

import numpy as np

from mfbo.arrays import Array

#: A gap counts from this many times its usual size, which chance gives about once in 160,000.
UNUSUAL = 12.0
#: It must also be this many standard deviations wide: chains that mix slowly leave narrower ones.
LEAST_WIDTH = 0.7
MOST_MODES = 32


def separate(z: Array) -> list[Array]:
    """The rows of each mode among (n, dim) distinct points."""
    modes: list[Array] = []
    unsorted = [np.arange(len(z))]
    while unsorted:
        rows = unsorted.pop(0)
        side = _split(z[rows]) if len(modes) + len(unsorted) + 1 < MOST_MODES else None
        if side is None:
            modes.append(rows)
        else:
            unsorted += [rows[side], rows[~side]]
    return modes


def _modes(z: Array) -> list[Array]:
    """The rows of each mode's distinct points. A stray point or two is not a mode."""
    rows = np.unique(z[:, 0], return_index=True)[1]
    return [rows[own] for own in separate(z[rows]) if len(own) > 2]


def count_modes(z: Array) -> int:
    return len(_modes(z))


def unseen_modes(searches: Sequence[Array]) -> float:
    """How many modes all of some independent searches are expected to have missed, from the points that each gave.

    As in capture and recapture, how often a search misses the known modes says how often it misses others. One that
    left a mode a third of its share has nearly lost it, and counts as a miss.
    """
    modes = _modes(np.vstack(searches))
    if len(modes) < 2:
        return 0.0
    if len(searches) == 1:
        return np.inf
    owners = np.repeat(np.arange(len(searches)), [len(z) for z in searches])
    counts = np.array([np.bincount(owners[rows], minlength=len(searches)) for rows in modes])
    shares = counts.sum(axis=1) / counts.sum()
    misses = len(modes) * shares @ (counts < np.outer(shares, counts.sum(axis=0)) / 3).sum(axis=1)
    missed_by_all = ((misses + 0.5) / (counts.size + 1)) ** len(searches)
    return float(len(modes) * missed_by_all / (1 - missed_by_all))


def _split(z: Array) -> Array | None:
    """Which points lie on one side of the most unusual gap, if any counts."""
    count, dim = z.shape
    if count < 2 * dim + 6:
        return None
    centred = z - z.mean(axis=0)
    left, singular, _ = np.linalg.svd(centred, full_matrices=False)
    white = left[:, singular > 1e-12 * singular[0]]
    # Once the points are whitened, modes lie along a direction of extreme kurtosis.
    extremes = np.linalg.eigh((white * (white**2).sum(axis=1)[:, None]).T @ white)[1]
    views = [np.hstack([centred, white, white @ extremes])]
    for _ in range(4):
        # Fisher's discriminant between a view's two halves turns it square to any gap.
        views.append(white @ (white.T @ np.sign(views[-1])))
    view = np.hstack([views[0], views[-1]])
    ordered = np.sort(view, axis=0)
    gaps, below = np.diff(ordered, axis=0), np.arange(1, count)[:, None]
    balance, total = below * (count - below) / count, (view**2).sum(axis=0)
    # Each side is measured about its own mean, so that a gap does not inflate the deviation that it is judged by.
    within = np.maximum(total - np.cumsum(ordered, axis=0)[:-1] ** 2 / balance, 1e-12 * total + 1e-300)
    widths = gaps / np.sqrt(within / (count - 2))
    # A direction that was fitted to the points flatters their gap.
    widths[:, dim:] *= max(1 - 3 * dim / count, 0)
    sizes = widths * balance * (widths > LEAST_WIDTH)
    row, column = np.unravel_index(sizes.argmax(), sizes.shape)
    return view[:, column] > ordered[row, column] if sizes[row, column] > UNUSUAL else None
