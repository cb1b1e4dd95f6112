"""Learn from a differential equation F f = w(x), through the values of w at chosen points.

F f is a Gaussian process too, with cov(F f(x), f(x')) = F k and cov(F f(x), F f(x')) = F k F', so each value of w is
one more observation. Raissi, Perdikaris and Karniadakis (2017), "Inferring solutions of differential equations using
noisy multi-fidelity data".
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities, Fidelity
from mfbo.gp.limits import check_dense
from mfbo.models.base import State
from mfbo.models.operators.constrained import CurlFree, DivergenceFree, LinearlyConstrained
from mfbo.models.operators.expressions import OperatorLike, as_matrix, resolved, symbols
from mfbo.models.operators.fields import FieldModel, Physics, Reading
from mfbo.models.operators.potentials import Solutions, shown_matrix
from mfbo.space import PointsLike, Space

CONSTRAINTS: dict[str, type[FieldModel]] = {
    kind.__name__: kind for kind in (CurlFree, DivergenceFree, LinearlyConstrained)
}


class OperatorObserved(FieldModel):
    """Co-kriging that also knows F f = w at some points, for a differential operator F with constant coefficients.

    Parameters
    ----------
    operator
        F; for several outputs, a row with an entry for each. An entry is a number, a SymPy polynomial in
        symbols such as dx (d and an input's name), or a dict of coefficients such as ``{"dx*dx": 1, "": -4}``.
    points
        Where w is known: an (n, d) array, or a table by name.
    values
        w at each point, or one number for them all.
    noise_std
        Of `values`: one number or one per point. By default it is inferred.
    fidelity
        The level that obeys the equation. By default the target.
    also
        More equations, such as a condition on the boundary's flux: other `OperatorObserved`.
    constraint
        A `DivergenceFree`, `CurlFree` or `LinearlyConstrained` that the outputs obey exactly.
    inputs
        The names or positions of the inputs that dx, dy and dz stand for. By default an array's first columns.
    kernel
        "matern", "rbf", or "auto" for the most probable of those and a Matérn between them.
    restarts
        How many places the search for hyperparameters starts from.

    References
    ----------
    Raissi, Perdikaris and Karniadakis (2017), "Inferring solutions of differential equations using noisy
    multi-fidelity data".

    Examples
    --------
    Solve f'' = -9 sin 3x from its two ends:

    >>> ends, inside = np.array([0.0, 2.0]), np.linspace(0, 2, 12)
    >>> poisson = mfbo.models.OperatorObserved({"dx*dx": 1}, inside, -9 * np.sin(3 * inside), restarts=1)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([ends], [np.sin(3 * ends)]), poisson)
    >>> round(float(emulator.predict([0.5]).mean[0]), 1)
    1.0
    """

    def __init__(
        self,
        operator: OperatorLike,
        points: PointsLike,
        values: ArrayLike,
        *,
        noise_std: ArrayLike | None = None,
        fidelity: Fidelity = None,
        also: "Sequence[OperatorObserved | State]" = (),
        constraint: CurlFree | DivergenceFree | LinearlyConstrained | State | None = None,
        inputs: Sequence[str | int] | None = None,
        kernel: str = "auto",
        restarts: int = 4,
    ) -> None:
        super().__init__(inputs, kernel, restarts)
        self.operator, *others = as_matrix(operator)
        if others:
            raise ValueError(f"operator has {1 + len(others)} rows, but takes one. Give other equations in also=.")
        self.points, count = _points(points)
        self.values = _per_point("values", values, count)
        self.noise_std = None if noise_std is None else _per_point("noise_std", noise_std, count)
        if self.noise_std is not None and self.noise_std.min() < 0:
            raise ValueError(f"noise_std must not be negative, but it holds {self.noise_std.min()}.")
        self.fidelity = fidelity.item() if isinstance(fidelity, np.generic) else fidelity
        self.also = [_equation(other) for other in (also if isinstance(also, list | tuple) else [also])]
        if any(len(other.operator) != len(self.operator) for other in self.also):
            raise ValueError(f"Each operator in also={self.also} needs {len(self.operator)} entries, as the first has.")
        self.constraint = _constraint(constraint)
        self.vector = len(self.operator) > 1

    def physics(self, space: Space, fidelities: Fidelities) -> Physics:
        count = len(self.operator)
        if self.constraint is None:
            free = [[{"": 1.0} if k == p else {} for k in range(count)] for p in range(count)]
            known = Physics(Solutions(free, np.eye(count), order=0), {})
        elif (known := self.constraint.physics(space, fidelities)).outputs != count:
            raise ValueError(
                f"constraint={self.constraint!r} has {known.outputs} outputs, so operator must be a row of "
                f"{known.outputs} entries, not {count}."
            )
        axes, readings = dict(known.axes), []
        for equation in (self, *self.also):
            inputs = equation.inputs or self.inputs or (self.constraint.inputs if self.constraint else None)
            for name, position in resolved(symbols(equation.operator), space, inputs).items():
                if axes.setdefault(name, position) != position:
                    raise ValueError(f"{name!r} stands for two inputs: give every operator the same inputs=.")
            readings.append(equation._reading(space, fidelities))
        return Physics(known.solutions, axes, readings)

    def _reading(self, space: Space, fidelities: Fidelities) -> Reading:
        try:
            x = space.features(space.parse(self.points if isinstance(self.points, list) else pd.DataFrame(self.points)))
        except ValueError as error:
            raise ValueError(f"points does not match the space. {error}") from None
        noise_std = np.full(len(x), np.nan) if self.noise_std is None else self.noise_std
        return Reading(self.operator, x, fidelities.level(self.fidelity), self.values, noise_std)

    def settings(self) -> State:
        constraint = self.constraint and {"name": type(self.constraint).__name__, **self.constraint.settings()}
        return {
            "operator": self.operator,
            "points": self.points,
            "values": self.values.tolist(),
            "noise_std": None if self.noise_std is None else self.noise_std.tolist(),
            "fidelity": self.fidelity,
            "also": [other.settings() for other in self.also],
            "constraint": constraint,
        } | super().settings()

    def _arguments(self) -> list[str]:
        row = shown_matrix([self.operator])[1:-1]
        given = [f"{name}={getattr(self, name)!r}" for name in ("also", "constraint") if getattr(self, name)]
        return [
            row if len(self.operator) > 1 else row[1:-1],
            f"{len(self.values)} points",
            *given,
            *super()._arguments(),
        ]


def _points(points: Any) -> tuple[Any, int]:
    """In JSON's types, as rows or as columns by name, and how many there are."""
    named = isinstance(points, pd.DataFrame | Mapping)
    try:
        table = pd.DataFrame(points if named else np.array(points, dtype=float))
    except (TypeError, ValueError):
        raise TypeError(f"points must be an (n, d) array or a table by name, not {points!r:.200}.") from None
    if table.empty:
        raise ValueError(f"points must hold at least one point, not the shape {table.shape}.")
    check_dense(len(table), "OperatorObserved", remedy="Give fewer.", unit="points")
    return table.rename(columns=str).to_dict("list") if named else table.to_numpy().tolist(), len(table)


def _per_point(name: str, given: Any, count: int) -> Array:
    if checks.is_number(given):
        return np.full(count, checks.finite(name, given))
    try:
        array = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, or an array with one per point, not {given!r:.200}.") from None
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} needs one number for each of the {count} points, not the shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is missing or infinite at row {np.isfinite(array).argmin()}: drop that point.")
    return array.ravel()


def _equation(other: Any) -> OperatorObserved:
    equation = OperatorObserved(**other) if isinstance(other, dict) else other
    if not isinstance(equation, OperatorObserved) or equation.also or equation.constraint:
        raise TypeError(
            f"also must list OperatorObserved that have no also= or constraint= of their own, not {other!r}."
        )
    return equation


def _constraint(constraint: Any) -> FieldModel | None:
    if isinstance(constraint, dict):
        settings = dict(constraint)
        return CONSTRAINTS[checks.one_of("constraint", settings.pop("name", None), CONSTRAINTS)](**settings)
    if constraint is not None and not isinstance(constraint, CurlFree | DivergenceFree | LinearlyConstrained):
        raise TypeError(f"constraint must be a model such as DivergenceFree(), with brackets, not {constraint!r}.")
    return constraint
