"""The runs that a model learns from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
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
    """The successful runs that a model learns from, sorted by level.

    Parameters
    ----------
    x
        (n, width) features: the inputs as models see them, each spanning about 0 to 1.
    levels
        (n,): each run's level.
    y
        (n, outputs), in the user's units; NaN where a run lacks an output.
    noise_std
        (n, outputs): known standard deviations of the noise; NaN where the model must infer it.
    fidelities
        The levels, with or without runs.
    space
        The space that the features come from, for models that work in the user's units.
    gradient
        (n, inputs, outputs), with respect to the user's inputs; NaN where unknown.
    signs
        (outputs,): -1 where y is the negative of the user's output, as it is while maximising.
    stochastic
        Whether the simulator is declared to draw random numbers.
    vectors
        The columns of each run of numbered outputs, such as ``volts[0]``, ``volts[1]``, ....

    Examples
    --------
    >>> class Counting(mfbo.models.CoKriging):
    ...     def fit_output(self, training, rng, start):
    ...         print(training.x.shape, training.levels.tolist())
    ...         return super().fit_output(training, rng, start)
    >>> data = mfbo.Data.from_arrays([[0.0, 0.5, 1.0], [0.2, 0.8]], [[0.0, 1.0, 0.5], [0.4, 0.9]])
    >>> emulator = mfbo.fit(data, Counting())
    (5, 1) [0.0, 0.0, 0.0, 1.0, 1.0]
    """

    x: Array
    levels: Array
    y: Array
    noise_std: Array
    fidelities: Fidelities
    space: Space
    gradient: Array | None = None
    signs: Array | None = None
    stochastic: bool = False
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
        """From a table of the outputs `names`, with the `noise` that was declared per output and level.

        :meta private:
        """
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

    def rows(self, chosen: Array | slice | list[int]) -> "Training":
        """Some of the runs.

        Parameters
        ----------
        chosen
            A mask, a slice, or positions in rising order.

        Returns
        -------
        Training
            With all their outputs.
        """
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
        """A mask of the rows of each `group`.

        :meta private:
        """
        groups = self.group(self.levels)
        return [groups == group for group in range(self.group(self.fidelities.target) + 1)]

    def group(self, levels: Any) -> Any:
        """Runs of one group share a scale. It is their level, or 0 for all the levels of a continuous fidelity.

        :meta private:
        """
        return group_of(levels, 1 if self.fidelities.continuous else self.fidelities.count)

    def extended(self, x: Array, levels: Array, y: Array, noise_std: Array) -> "Training":
        """With more runs of its one output, sorted by level.

        :meta private:
        """
        both = replace(
            self,
            x=np.vstack([self.x, x]),
            levels=np.append(self.levels, levels),
            y=np.vstack([self.y, y[:, None]]),
            noise_std=np.vstack([self.noise_std, noise_std[:, None]]),
            gradient=None,
        )
        return both.rows(np.argsort(both.levels, kind="stable"))

    @cached_property
    def _shares_sum(self) -> Array:
        """Repeats share the sum of their features, and that is far quicker to compare."""
        return pd.Series(self.x.sum(axis=1)).duplicated(keep=False).to_numpy()

    def has_noise(self, level: float) -> Array:
        """(outputs,): which are known to be noisy at `level`, by declaration or because their repeats differ.

        Any other scatter may be fine detail of the function, as remeshing leaves, which a rerun would repeat.

        :meta private:
        """
        rows = np.flatnonzero((self.levels == level) | self.fidelities.continuous)
        known = self.stochastic | (self.noise_std > 0)[rows].any(axis=0)
        rows = rows[self._shares_sum[rows]]
        places = np.unique(np.column_stack([self.levels[rows], self.x[rows]]), axis=0, return_inverse=True)[1]
        rows, repeated = rows[np.argsort(places)], np.flatnonzero(np.diff(np.sort(places)) == 0)
        differ = np.abs(self.y[rows[repeated + 1]] - self.y[rows[repeated]]) > 0
        return known | differ.any(axis=0)

    def columns(self, chosen: Array | slice | list[int]) -> "Training":
        """Some of the outputs.

        Parameters
        ----------
        chosen
            A mask, a slice or positions.

        Returns
        -------
        Training
            The runs that have any of them.
        """
        gradient = None if self.gradient is None else self.gradient[..., chosen]
        signs = None if self.signs is None else self.signs[chosen]
        own = replace(
            self, y=self.y[:, chosen], noise_std=self.noise_std[:, chosen], gradient=gradient, signs=signs, vectors=()
        )
        missing: Any = np.isnan(own.y).all(axis=1)
        return own.rows(~missing) if missing.any() else own

    def output(self, column: int) -> "Training":
        """One of the outputs.

        Parameters
        ----------
        column
            Its position.

        Returns
        -------
        Training
            The runs that have it.
        """
        return self.columns([column])

    def vector(self, columns: range) -> "Training":
        """:meta private:"""
        return self.columns(slice(columns.start, columns.stop))


def group_of(levels: Any, groups: int) -> Any:
    """`Training.group`, for whatever has kept only the number of groups."""
    return np.minimum(np.asarray(levels).astype(int), groups - 1)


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
    order = np.argsort(rng.random(len(levels)))
    order = order[np.argsort(levels[order], kind="stable")]
    rank = np.arange(len(levels)) - np.searchsorted(levels[order], levels[order])
    return np.sort(order[np.argpartition(rank + rng.random(len(levels)), most)[:most]])
