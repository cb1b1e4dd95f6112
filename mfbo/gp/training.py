"""The runs that a model learns from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.records import RunTable
from mfbo.space import Space

NUMBER = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?")


@dataclass(frozen=True, eq=False)
class Training:
    """Successful runs, sorted by level. Inputs are features; outputs are in the user's units."""

    x: Array  # (n, width)
    levels: Array  # (n,)
    y: Array  # (n, outputs), NaN where a run lacks an output
    #: (n, outputs): known standard deviations of the noise; NaN where the model must infer it.
    noise_std: Array
    fidelities: Fidelities
    #: The space that the features come from, for models that work in the user's units.
    space: Space
    #: (n, dim, outputs) with respect to the user's inputs, NaN where unknown.
    gradient: Array | None = None
    #: (outputs,): -1 where y is the negative of the user's output, as it is while maximising.
    signs: Array | None = None
    #: Whether the simulator is declared to draw random numbers.
    stochastic: bool = False
    #: The columns of each run of numbered outputs, such as `volts[0]`, `volts[1]`, ....
    vectors: tuple[range, ...] = ()

    @staticmethod
    def of(
        table: RunTable,
        names: Sequence[str],
        space: Space,
        fidelities: Fidelities,
        noise: Mapping[str | None, Sequence[float]],
        stochastic: bool = False,
    ) -> "Training":
        """From a table of the outputs `names`, with the `noise` that was declared per output and level."""
        noise_std, first = (
            table.noise_std.copy() if noise else table.noise_std,
            names[0].rstrip("0123456789]") if names else "",
        )
        for j, name in enumerate(names if noise else ()):
            declared = np.array(noise.get(name, noise.get(None, [np.nan])), dtype=float)
            # One bare figure cannot suit outputs in different units, unless it is zero or they form one vector.
            if name not in noise and j > 0 and name.rstrip("0123456789]") != first:
                declared[declared != 0] = np.nan
            at_runs = np.interp(table.levels, np.arange(len(declared)), declared)
            noise_std[:, j] = np.where(np.isnan(noise_std[:, j]), at_runs, noise_std[:, j])
        y = np.where(np.isinf(table.outputs), np.nan, table.outputs) if np.isinf(table.outputs).any() else table.outputs
        x = space.features(table.values)
        everything = Training(
            x, table.levels, y, noise_std, fidelities, space, table.gradient, None, stochastic, numbered(names)
        )
        rows = usable_rows(table, stochastic)
        # A field's runs are too large to copy for nothing.
        return everything if np.array_equal(rows, np.arange(len(x))) else everything.rows(rows)

    def __len__(self) -> int:
        return len(self.levels)

    def rows(self, chosen: Any) -> "Training":
        gradient = None if self.gradient is None else self.gradient[chosen]
        return replace(
            self,
            x=self.x[chosen],
            levels=self.levels[chosen],
            y=self.y[chosen],
            noise_std=self.noise_std[chosen],
            gradient=gradient,
        )

    def groups(self) -> list[Array]:
        """Masks of the rows that share a scale: those of each level, or all of them when the fidelity is continuous."""
        if self.fidelities.continuous:
            return [np.ones(len(self), bool)]
        return [self.levels == level for level in self.fidelities.levels]

    def has_noise(self, level: float) -> Array:
        """(outputs,): which are known to be noisy at `level`, by declaration or because their repeats differ.

        Any other scatter may be fine detail of the function, as remeshing leaves, which a rerun would repeat.
        """
        rows = np.flatnonzero((self.levels == level) | self.fidelities.continuous)
        places = np.unique(np.column_stack([self.levels, self.x])[rows], axis=0, return_inverse=True)[1]
        rows, repeated = rows[np.argsort(places)], np.flatnonzero(np.diff(np.sort(places)) == 0)
        differ = np.abs(self.y[rows[repeated + 1]] - self.y[rows[repeated]]) > 0
        return self.stochastic | (self.noise_std > 0)[rows].any(axis=0) | differ.any(axis=0)

    def columns(self, chosen: Any) -> "Training":
        """The runs that have any of some outputs, with those outputs alone."""
        gradient = None if self.gradient is None else self.gradient[..., chosen]
        signs = None if self.signs is None else self.signs[chosen]
        own = replace(
            self, y=self.y[:, chosen], noise_std=self.noise_std[:, chosen], gradient=gradient, signs=signs, vectors=()
        )
        missing = np.isnan(own.y).all(axis=1)
        return own.rows(~missing) if missing.any() else own

    def output(self, column: int) -> "Training":
        return self.columns([column])

    def vector(self, columns: range) -> "Training":
        return self.columns(slice(columns.start, columns.stop))


def numbered(names: Sequence[str]) -> tuple[range, ...]:
    """The positions of each run of names that differ only in a number."""
    found, start = [], 0
    for _, run in groupby(names, lambda name: NUMBER.sub("", name)):
        found.append(range(start, start := start + len([*run])))
    return tuple(own for own in found if len(own) > 1)


def usable_rows(table: RunTable, stochastic: bool = False) -> Array:
    """The rows that a model learns from, sorted by level: those with an output, less any that copy another.

    A row that was pasted twice is no second run. Equal runs do count where chance could have made them so: when the
    simulator is stochastic, or when repeats differ and outputs are so coarse that other points share them.
    """
    rows = np.flatnonzero(np.isfinite(table.outputs).any(axis=1))
    rows = rows[np.argsort(table.levels[rows], kind="stable")]
    # Copies share their sum, and that is far quicker to compare.
    if stochastic or len(np.unique(table.values[rows].sum(axis=1) + table.levels[rows])) == len(rows):
        return rows
    runs = pd.DataFrame(np.column_stack([table.levels, table.values, table.outputs])[rows])
    copies = runs.duplicated().to_numpy()
    distinct, width = runs[~copies], 1 + table.values.shape[1]
    repeats, ties = distinct.iloc[:, :width].duplicated(), distinct.iloc[:, width:].duplicated()
    return rows if repeats.any() and ties.mean() > 0.25 else rows[~copies]


def thinned(levels: Array, most: int, rng: np.random.Generator) -> Array:
    """At most `most` rows, in order. The fullest levels give up theirs first."""
    if len(levels) <= most:
        return np.arange(len(levels))
    order = np.lexsort((rng.random(len(levels)), levels))
    rank = np.arange(len(levels)) - np.searchsorted(levels[order], levels[order])
    return np.sort(order[np.lexsort((rng.random(len(levels)), rank))[:most]])
