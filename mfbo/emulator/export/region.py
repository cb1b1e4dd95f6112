"""Where an exported file has to be right, and points that try all of it."""

from dataclasses import replace

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator.fitted import Fitted
from mfbo.space import Distribution, Integer, Pool, Real, Variable

#: A distribution is followed until this much is left of either tail.
TAIL = 1e-5
#: A space that was taken from n runs falls short of the one they sample by about 1 / n, and seldom by 4 / n.
SHORTFALL, MOST_MARGIN = 4.0, 0.25
MOST_RUNS = 2000


class CheckedRegion:
    """The space's ranges, widened to hold the runs and a margin. Its points are values, (n, dim)."""

    def __init__(self, emulator: Fitted, rng: np.random.Generator) -> None:
        space, runs = emulator.space, emulator.runs
        self.space, self.rng = space, rng
        order = np.lexsort([rng.random(runs.ok.sum()), -runs.levels[runs.ok]])
        values = runs.values[runs.ok][order, : space.dim]
        distinct = values[np.sort(np.unique(values, axis=0, return_index=True)[1])]
        #: Those of the highest level first.
        self.runs = distinct[:MOST_RUNS]
        self._known = np.vstack([distinct, *([space.rows[:, :-1]] if isinstance(space, Pool) else [])])
        margin = min(SHORTFALL / len(distinct), MOST_MARGIN)
        self._variables = [_widened(v, own, margin) for v, own in zip(space.variables, distinct.T, strict=True)]

    def _at(self, unit: Array) -> Array:
        return np.column_stack(
            [
                variable.from_unit(np.clip(column, TAIL, 1 - TAIL) if isinstance(variable, Distribution) else column)
                for variable, column in zip(self._variables, unit.T, strict=True)
            ]
        )

    @property
    def ends(self) -> Array:
        """(2, dim): the least and the greatest values."""
        return self._at(np.repeat([[0.0], [1.0]], self.space.dim, axis=1))

    def typical(self, count: int) -> Array:
        """Points of the space itself, and runs: what an output's spread is measured on."""
        inside = self.space.from_unit(np.clip(self.rng.random((count, self.space.dim)), 0.001, 0.999))
        return np.vstack([inside[:, : self.space.dim], self.rng.permutation(self.runs)[: count // 4]])

    def sample(self, count: int) -> Array:
        """Some are spread evenly, some crowd the edges and tails, and some lie near runs, where the detail is."""
        rng = self.rng
        unit, kind = rng.random((count, self.space.dim)), rng.integers(3, size=(count, 1))
        values = self._at(np.where(kind == 0, np.sin(np.pi / 2 * unit) ** 2, unit))
        near = self._known[rng.integers(len(self._known), size=count)]
        between = near + rng.random((count, 1)) ** 2 * (values - near)
        continuous = [variable.size == np.inf for variable in self._variables]
        return np.where(kind == 1, np.where(continuous, between, near), values)


def _widened(variable: Variable, runs: Array, margin: float) -> Variable:
    if isinstance(variable, Integer):
        return replace(variable, low=min(variable.low, int(runs.min())), high=max(variable.high, int(runs.max())))
    if not isinstance(variable, Real):
        return variable
    ends = np.array([min(variable.low, runs.min()), max(variable.high, runs.max())])
    scaled = np.log(ends) if variable.log else ends
    scaled = scaled + margin * np.ptp(scaled) * np.array([-1, 1])
    low, high = np.exp(scaled) if variable.log else scaled
    return Real(low, high, variable.log)
