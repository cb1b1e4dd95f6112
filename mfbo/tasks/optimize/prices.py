"""Which bounds and constraints hold an answer back, and what easing each would gain.

At a constrained minimum the objective's gradient is balanced by those of the limits that it touches,

    grad f + sum_i price_i grad g_i = 0,   price_i >= 0,

and each price is what the objective gains per unit that its limit gives way (Karush, Kuhn and Tucker). The gradients
are the model's, and the prices are found by non-negative least squares.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from mfbo.arrays import Array
from mfbo.space import Integer, Pool, Real
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: The step of the differences, and the distance within which a limit counts as touched, as shares of the ranges.
STEP, NEAR = 0.01, 0.03
#: A limit matters if its pull is this share of the objective's spread, over a whole range.
LEAST_PULL = 0.05
COLUMNS = ["kind", "name", "side", "limit", "gain"]


class TouchedLimit(NamedTuple):
    kind: str
    name: str
    side: str
    limit: float
    #: (inputs,): how the limited quantity moves outwards, per range of each input.
    slope: Array


def stretch(surrogate: OptimizationSurrogate, row: int, output: int) -> float:
    """How far the model's warped output moves per unit of the user's, at the run in `row`."""
    value = surrogate.runs.outputs[row, output] * surrogate.signs[output]
    step = 1e-6 * (np.nanstd(surrogate.runs.outputs[:, output]) or 1.0)
    low, high = (surrogate.followed[output].warped(value + side).mean() for side in (-step, step))
    return float((high - low) / (2 * step)) or 1.0


def limiting(surrogate: OptimizationSurrogate, row: int) -> pd.DataFrame:
    """A row per limit on the run at `row`, strongest first. `gain` is NaN where only better runs show it."""
    found = []
    numeric = [j for j, v in enumerate(surrogate.study.space.variables) if isinstance(v, Real | Integer)]
    if numeric and not isinstance(surrogate.study.space, Pool):
        stencil = Stencil(surrogate, row, numeric)
        limits = [*stencil.bounds(), *stencil.constraints(), *stencil.input_constraints()]
        if limits:
            slopes = np.array([limit.slope for limit in limits])
            sizes = np.linalg.norm(slopes, axis=1)
            pulls = optimize.nnls((slopes / sizes[:, None]).T, -stencil.slope(0))[0]
            least = LEAST_PULL * surrogate.spreads[0] / stretch(surrogate, row, 0)
            order = [k for k in np.argsort(-pulls) if pulls[k] > least]
            found = [(*limits[k][:4], pulls[k] / sizes[k]) for k in order]
    if not (surrogate.region.smooth.any() and surrogate.region.members is None):
        named = {entry[:3] for entry in found}
        found += [entry for entry in _broken_by_better_runs(surrogate, row) if entry[:3] not in named]
    return pd.DataFrame(found, columns=COLUMNS)


class Stencil:
    """Pairs of points either side of the run in `row`, within the bounds, along the inputs at `positions`."""

    def __init__(self, surrogate: OptimizationSurrogate, row: int, positions: list[int]) -> None:
        self.row, centre = row, surrogate.runs.values[row]
        self.surrogate, self.centre, self.positions, space = surrogate, centre, positions, surrogate.study.space
        self.points = np.tile(centre, (2, len(positions), 1))
        for k, j in enumerate(positions):
            variable = space.variables[j]
            ends = variable.from_unit(np.clip(variable.to_unit(centre[[j]]) + [-STEP, STEP], 0, 1))
            if grid := variable.grid:
                beside = grid.at(np.round(grid.position(centre[[j]])) + [-1, 1])
                ends = np.array([min(ends[0], beside[0]), max(ends[1], beside[1])])
            self.points[:, k, j] = ends
        self.flat = self.points.reshape(-1, space.dim)
        self.widths = np.diff(space.to_unit(self.flat).reshape(self.points.shape), axis=0)[0][:, positions].diagonal()

    def _differences(self, at_points: Array) -> Array:
        return np.diff(at_points.reshape(2, -1), axis=0)[0] / self.widths

    def slope(self, output: int) -> Array:
        surrogate = self.surrogate
        features = surrogate.study.space.features(self.flat)
        means = surrogate.followed[output].mean(features, surrogate.target)
        return self._differences(means) / stretch(surrogate, self.row, output)

    def _touched(self, kind: str, name: str, value: float, ends: Array, slope: Array) -> Iterator[TouchedLimit]:
        # A discrete input cannot come nearer than its step.
        reach = np.linalg.norm(slope * np.maximum(self.widths / 2, NEAR))
        for side, sign, end in (("lower", -1, ends[0]), ("upper", 1, ends[1])):
            if sign * (end - value) < reach and slope.any():
                yield TouchedLimit(kind, name, side, float(end), sign * slope)

    def bounds(self) -> Iterator[TouchedLimit]:
        space = self.surrogate.study.space
        for j in self.positions:
            variable, slope = space.variables[j], self._differences(self.flat[:, j])
            ends = variable.from_unit(np.array([0.0, 1.0]))
            for limit in self._touched("bound", space.names[j], self.centre[j], ends, slope):
                if not variable.grid or variable.size > 1 / NEAR or limit.limit == self.centre[j]:
                    yield limit

    def constraints(self) -> Iterator[TouchedLimit]:
        surrogate, outputs = self.surrogate, self.surrogate.runs.outputs[self.row]
        for j, ends in surrogate.limits.items():
            sign = surrogate.signs[j]
            limits = np.sort(sign * np.array(ends))
            yield from self._touched("constraint", surrogate.names[j], outputs[j], limits, sign * self.slope(j))

    def input_constraints(self) -> Iterator[TouchedLimit]:
        constraints = self.surrogate.region.constraints
        if constraints.bounded:
            measured, low, high = constraints.measure(np.vstack([self.centre, self.flat]))
            for k, column in enumerate(measured.T):
                ends, slope = np.array([low[0, k], high[0, k]]), np.nan_to_num(self._differences(column[1:]))
                yield from self._touched("input constraint", str(k + 1), column[0], ends, slope)


def _broken_by_better_runs(surrogate: OptimizationSurrogate, row: int) -> Iterator[tuple]:
    """Among separate candidates there are no gradients, but a better one may have been ruled out."""
    runs = surrogate.runs
    objective = runs.outputs[:, 0] * surrogate.signs[0]
    better = runs.outputs[(runs.levels == surrogate.target) & (objective < objective[row])]
    for j, ends in surrogate.limits.items():
        low, high = np.sort(surrogate.signs[j] * np.array(ends))
        for side, end, broken in (("lower", low, better[:, j] < low), ("upper", high, better[:, j] > high)):
            if broken.any():
                yield "constraint", surrogate.names[j], side, float(end), np.nan
