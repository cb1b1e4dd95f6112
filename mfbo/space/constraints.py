"""Constraints on the inputs: SciPy's and emukit's objects, and predicates of x."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import optimize, sparse

from mfbo import checks
from mfbo.arrays import Array
from mfbo.space.pool import Pool
from mfbo.space.space import Space
from mfbo.space.variables import Categorical

#: Equalities hold to this, relative to their size or to 1. Inequalities hold exactly.
EQUALITY_TOLERANCE = 1e-10
STEP = 1e-6
#: One of SciPy's constraints, or a function of x that returns True where it is allowed.
InputConstraint: TypeAlias = (
    optimize.LinearConstraint | optimize.NonlinearConstraint | Mapping[str, object] | Callable[..., bool | np.bool_]
)
#: One constraint on x or a list of them: SciPy's `LinearConstraint`, `NonlinearConstraint` or dict with "type" and
#: "fun", or a function of x that returns True where it is allowed.
InputConstraintsLike: TypeAlias = InputConstraint | Sequence[InputConstraint] | None


class NamedRow(np.ndarray):
    """The array that SciPy's constraint functions expect, which the inputs' names also index."""

    names: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        return self.view(np.ndarray)[self.names.index(key) if isinstance(key, str) else key]


@dataclass(frozen=True, eq=False)
class Bounded:
    """low <= function(values) <= high, where the function maps (n, dim) to (n, m)."""

    function: Callable[[Array], Array]
    low: Any
    high: Any


class InputConstraints:
    def __init__(self, space: Space, given: Sequence[Any]) -> None:
        self.space = space
        self.bounded: list[Bounded] = []
        self.predicates: list[Callable[[Any], Any]] = []
        for constraint in getattr(getattr(space, "original", None), "constraints", ()):
            self.predicates.append(partial(_emukit_allows, constraint))
        for constraint in given:
            self._add(constraint)

    def __bool__(self) -> bool:
        return bool(self.bounded or self.predicates)

    def _add(self, constraint: Any) -> None:
        if isinstance(constraint, optimize.LinearConstraint):
            matrix = sparse.coo_array(constraint.A).toarray()
            if matrix.shape[1] != self.space.dim:
                raise ValueError(
                    f"A LinearConstraint in input_constraints has {matrix.shape[1]} columns, but needs "
                    f"one for each of {list(self.space.names)}."
                )
            used = np.flatnonzero(matrix.any(axis=0))
            for j in used:
                if isinstance(kind := self.space.variables[j], Categorical) and not all(
                    map(checks.is_number, kind.choices)
                ):
                    raise ValueError(f"A LinearConstraint uses {self.space.names[j]!r}, which is not a number.")
            self.bounded.append(
                Bounded(
                    lambda values: self._table(values)[:, used].astype(float) @ matrix[:, used].T,
                    constraint.lb,
                    constraint.ub,
                )
            )
        elif isinstance(constraint, optimize.NonlinearConstraint):
            self.bounded.append(Bounded(self._by_row(constraint.fun), constraint.lb, constraint.ub))
        elif isinstance(constraint, Mapping) and constraint.get("type") in ("eq", "ineq") and "fun" in constraint:
            function = self._by_row(lambda x: constraint["fun"](x, *constraint.get("args", ())))
            self.bounded.append(Bounded(function, 0.0, 0.0 if constraint["type"] == "eq" else np.inf))
        elif callable(constraint):
            self.predicates.append(constraint)
        else:
            raise TypeError(
                "input_constraints takes SciPy's LinearConstraint and NonlinearConstraint, or functions "
                f"of x that return True where it is allowed, not {constraint!r}."
            )

    def _table(self, values: Array) -> Array:
        table = np.column_stack(list(self.space.columns(values).values()))
        return (
            table
            if any(isinstance(variable, Categorical) for variable in self.space.variables)
            else table.astype(float)
        )

    def _by_row(self, function: Callable[[Any], Any]) -> Callable[[Array], Array]:
        row_type = type("Row", (NamedRow,), {"names": self.space.names}) if self.space.named else np.ndarray
        return lambda values: np.array([function(row.view(row_type)) for row in self._table(values)], float).reshape(
            len(values), -1
        )

    def _points(self, values: Array) -> Iterable[Any]:
        if isinstance(self.space, Pool):
            table = self.space.frame
            return (table.iloc[int(row[-1])] if row[-1] >= 0 else Space.point(self.space, row) for row in values)
        points = self.space.points(values)
        if not isinstance(points, dict):
            return points
        return (dict(zip(points, row, strict=True)) for row in zip(*(c.tolist() for c in points.values()), strict=True))

    def measure(self, values: Array) -> tuple[Array, Array, Array]:
        """Every bounded function at `values`, with its lower and upper limits: three of (n, m)."""
        parts = [np.broadcast_arrays(part.function(values), part.low, part.high) for part in self.bounded]
        measured, low, high = (np.hstack(columns).astype(float) for columns in zip(*parts, strict=True))
        return measured, low, high

    def allow(self, values: Array) -> Array:
        allowed = np.ones(len(values), bool)
        if self.bounded and len(values):
            allowed = _within(*self.measure(values))
        for predicate in self.predicates:
            rows = np.flatnonzero(allowed)
            allowed[rows] = [_verdict(predicate(x)) for x in self._points(values[rows])]
        return allowed

    def project(self, unit: Array, movable: Array) -> Array:
        """Newton steps on the `movable` coordinates, towards the nearest point that meets the bounded functions."""
        unit, rows, columns = unit.copy(), np.arange(len(unit)), np.flatnonzero(movable)
        for _ in range(12 if self.bounded and len(columns) and len(rows) else 0):
            measured, low, high = self.measure(self.space.from_unit(unit[rows]))
            outside = ~_within(measured, low, high) & np.isfinite(measured).all(axis=1)
            rows, measured, low, high = rows[outside], measured[outside], low[outside], high[outside]
            if not len(rows):
                break
            here = unit[rows][:, columns]
            steps = np.where(here > 0.5, -STEP, STEP)
            moved = np.repeat(unit[rows][:, None], len(columns), axis=1)
            moved[:, np.arange(len(columns)), columns] += steps
            changed = self.measure(self.space.from_unit(moved.reshape(-1, unit.shape[1])))[0].reshape(*here.shape, -1)
            slopes = np.nan_to_num((changed - measured[:, None]) / steps[..., None], posinf=0, neginf=0)
            # Aim just inside an inequality, so that rounding cannot leave the point outside it.
            margin = np.minimum(1e-9 * np.abs(slopes).sum(axis=1), (high - low) / 2)
            wanted = np.clip(measured, low + margin, high - margin) - measured
            slopes *= ((measured < low + 2 * margin) | (measured > high - 2 * margin) | (low == high))[:, None]
            step = np.einsum("nmd,nm->nd", np.linalg.pinv(slopes), wanted)
            slopes *= ~(((here <= 0) & (step < 0)) | ((here >= 1) & (step > 0)))[..., None]
            unit[np.ix_(rows, columns)] = np.clip(here + np.einsum("nmd,nm->nd", np.linalg.pinv(slopes), wanted), 0, 1)
        return unit


def _emukit_allows(constraint: Any, x: Array) -> bool:
    return bool(constraint.evaluate(x[None])[0])


def _within(measured: Array, low: Array, high: Array) -> Array:
    slack = np.where(low == high, EQUALITY_TOLERANCE * np.maximum(np.abs(low), 1), 0)
    return np.all((measured >= low - slack) & (measured <= high + slack), axis=1)


def _verdict(answer: Any) -> bool:
    if isinstance(answer, bool) or np.asarray(answer).dtype == bool:
        return answer is True or bool(np.all(answer))
    raise TypeError(
        f"A function in input_constraints returned {answer!r}, not True or False. "
        "Write lambda x: g(x) <= 0, or NonlinearConstraint(g, -np.inf, 0)."
    )
