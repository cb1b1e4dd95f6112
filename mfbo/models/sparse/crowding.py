"""Samples that cover the space, from runs that crowd in a part of it, as they do after an optimisation or a chain.

A uniform sample of such runs hardly leaves the crowd, so all that is learnt from it would hold only there.
"""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.gp.training import Training, thinned

#: A level of at least so many runs is divided into cells: at most this many, and few enough for some to be thin.
FEWEST_RUNS, CELLS, RUNS_PER_CELL = 512, 128, 24
#: Runs are crowded if a tenth of the cells each hold less than this share of the average. Even runs give 0.3 or more.
THIN = 0.1


class Crowding:
    """Each run's cell, in levels whose runs are crowded. Any other level is one cell."""

    def __init__(self, training: Training) -> None:
        self.training, self.cells = training, np.zeros(len(training), int)
        #: Whether the crowd is known to be noisy.
        self.noisy = False
        levels, counts = np.unique(training.levels, return_counts=True)
        full = levels[counts >= FEWEST_RUNS]
        #: A mask of each level that could be crowded. A continuous fidelity's scattered settings count as one.
        self.parts = [training.levels == level for level in full]
        if training.fidelities.continuous:
            self.parts.append(~np.isin(training.levels, full))
        for rows in self.parts:
            self.cells[rows] = cells_if_crowded(training.x[rows])

    def __bool__(self) -> bool:
        return bool(self.cells.any())

    def sample(self, rows: Array, most: int, rng: np.random.Generator) -> Array:
        """At most `most` of `rows`, in order. The fullest levels give up theirs first, from their fullest cells."""
        chosen = rows[thinned(self.training.levels[rows], most, rng)]
        for part in self.parts:
            own = rows[part[rows]]
            if self.cells[own].any():
                spread = own[thinned(self.cells[own], int(part[chosen].sum()), rng)]
                chosen = np.union1d(chosen[~part[chosen]], spread)
        return chosen

    def runs(self, most: int, rng: np.random.Generator) -> Training:
        """A `sample` for a likelihood. Without noise the closest runs would rule it, so a crowd gives few of them."""
        kept = np.ones(len(self.cells), bool)
        for part in self.parts:
            if (cells := self.cells[part]).any() and not self.noisy:
                kept[part] = _first_of_each(cells, _usual_most(cells), rng.permutation(len(cells)))
        return self.training.rows(self.sample(np.flatnonzero(kept), most, rng))

    def is_thin(self, rows: Array) -> Array:
        """Which of `rows` lie outside any crowd."""
        thin = np.ones(len(self.cells), bool)
        for part in self.parts:
            cells = self.cells[part]
            thin[part] = np.bincount(cells)[cells] <= _usual_most(cells)
        return thin[rows]


def cells_if_crowded(x: Array) -> Array:
    """(n,): cells of like width, each centred on the point farthest from those before it; zeros if they fill evenly."""
    cells = np.zeros(len(x), int)
    if len(x) < FEWEST_RUNS:
        return cells
    centred = np.ascontiguousarray((x - x.mean(axis=0)).T, np.float32)
    halves = (centred**2).sum(axis=0) / 2
    nearest, centre = np.full(len(x), np.inf, np.float32), halves.argmax()
    for cell in range(min(CELLS, len(x) // RUNS_PER_CELL)):
        half_squares = halves + halves[centre] - centred[:, centre] @ centred
        cells[half_squares < nearest] = cell
        centre = np.minimum(nearest, half_squares, out=nearest).argmax()
    counts = np.unique(cells, return_counts=True)[1]
    return cells * (np.quantile(counts, 0.1) < THIN * counts.mean())


def earliest_near(x: Array, centres: Array, most: int) -> Array:
    """A mask of the first `most` points that are nearest to each centre. Later points move none."""
    return _first_of_each(KDTree(centres).query(x)[1], most, np.arange(len(x)))


def _usual_most(cells: Array) -> float:
    """The most runs in a cell that is no part of a crowd."""
    return 2 * float(np.median(np.unique(cells, return_counts=True)[1]))


def _first_of_each(cells: Array, most: float, order: Array) -> Array:
    return pd.Series(order).groupby(cells).rank().to_numpy() <= most
