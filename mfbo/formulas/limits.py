"""Read what users give as `objective` and `constraints`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.formulas.base import Formula
from mfbo.formulas.functions import FunctionFormula

#: An output's name, or a formula of the outputs and the named inputs: text such as "drag / lift", a function of a dict
#: of them, or a `Misfit`.
FormulaLike = str | Formula | Callable[..., object]
#: What to optimise: a `FormulaLike`, or for a Pareto front a dict of them, each with "min" or "max".
ObjectiveLike = FormulaLike | Mapping[Any, str] | Sequence[FormulaLike] | None
#: For each `FormulaLike`, its limits `(low, high)`, with None for an open end.
ConstraintsLike = Mapping[Any, tuple[float | None, float | None]] | None


def term_of(key: Any, role: str, label: str) -> str | Formula:
    """Text stays text, as what it means depends on the simulator's outputs. `label` names a lambda."""
    if isinstance(key, str | Formula):
        return key
    if isinstance(key, type) or not callable(key):
        raise TypeError(
            f"Each {role} must be an output's name, an expression, a function or mfbo.Misfit(observed), not {key!r}."
        )
    return FunctionFormula(key, label)


def limits_of(constraints: Any) -> dict[str | Formula, tuple[float, float]]:
    """The lower and upper limit of each output or formula; an open end is infinite."""
    if constraints is not None and not isinstance(constraints, Mapping):
        raise TypeError(
            f'constraints must be a dict of outputs, such as {{"lift": (0.6, None)}}, not {constraints!r}. '
            "Constraints on x go in input_constraints."
        )
    return {
        term_of(key, "constraint", f"constraint_{position}"): _ends(key, pair)
        for position, (key, pair) in enumerate((constraints or {}).items(), 1)
    }


def _ends(name: Any, pair: Any) -> tuple[float, float]:
    if (
        not isinstance(pair, tuple | list)
        or len(pair) != 2
        or not all(end is None or checks.is_number(end) for end in pair)
    ):
        raise TypeError(f"constraints[{name!r}] must be (low, high), with None for an open end, not {pair!r}.")
    low, high = float(-np.inf if pair[0] is None else pair[0]), float(np.inf if pair[1] is None else pair[1])
    if not low < high or (np.isinf(low) and np.isinf(high)):
        raise ValueError(
            f"constraints[{name!r}]={pair!r} needs at least one limit, and low < high. "
            "For an equality, allow a narrow band."
        )
    return low, high
