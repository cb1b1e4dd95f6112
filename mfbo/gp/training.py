"""The runs that a model learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.records import RunTable
from mfbo.space import Space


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

    @staticmethod
    def of(
        table: RunTable,
        names: Sequence[str],
        space: Space,
        fidelities: Fidelities,
        noise: Mapping[str | None, Sequence[float]],
    ) -> "Training":
        """From a table of the outputs `names`, with the `noise` that was declared per output and level."""
        noise_std = table.noise_std.copy()
        for j, name in enumerate(names):
            declared = np.array(noise.get(name, noise.get(None, [np.nan])), dtype=float)
            # One bare figure cannot suit outputs in different units, unless it is zero or they form one vector.
            if name not in noise and j > 0 and name.rstrip("0123456789]") != names[0].rstrip("0123456789]"):
                declared[declared != 0] = np.nan
            at_runs = np.interp(table.levels, np.arange(len(declared)), declared)
            noise_std[:, j] = np.where(np.isnan(noise_std[:, j]), at_runs, noise_std[:, j])
        y = np.where(np.isfinite(table.outputs), table.outputs, np.nan)
        everything = Training(
            space.features(table.values), table.levels, y, noise_std, fidelities, space, table.gradient
        )
        usable = np.flatnonzero(~np.isnan(y).all(axis=1))
        return everything.rows(usable[np.argsort(table.levels[usable], kind="stable")])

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

    def output(self, column: int) -> "Training":
        """The runs that have one output, with that output alone."""
        gradient = None if self.gradient is None else self.gradient[..., [column]]
        single = replace(self, y=self.y[:, [column]], noise_std=self.noise_std[:, [column]], gradient=gradient)
        single = replace(single, signs=None if self.signs is None else self.signs[[column]])
        return single.rows(~np.isnan(single.y[:, 0]))


def thinned(levels: Array, most: int, rng: np.random.Generator) -> Array:
    """At most `most` rows, in order. The fullest levels give up theirs first."""
    if len(levels) <= most:
        return np.arange(len(levels))
    order = np.lexsort((rng.random(len(levels)), levels))
    rank = np.arange(len(levels)) - np.searchsorted(levels[order], levels[order])
    return np.sort(order[np.lexsort((rng.random(len(levels)), rank))[:most]])
