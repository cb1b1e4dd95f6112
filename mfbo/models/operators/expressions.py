"""Differential operators as users write them, such as dx**2 + dy**2, and the inputs that their symbols refer to."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.models.operators.coordinates import is_numeric
from mfbo.space import Space

if TYPE_CHECKING:
    import sympy

#: Coefficients by derivative: {"dx*dx": 1.0, "dy*dy": 1.0, "": 4.0}. It is plain data, so it is what is saved.
Expression = dict[str, float]
#: A number, a SymPy polynomial in derivatives or a dict of coefficients; or a row or a matrix of those.
OperatorLike: TypeAlias = "float | Mapping[str, float] | sympy.Basic | sympy.Matrix | Sequence[OperatorLike] | Array"
HIGHEST_ORDER = 4
FORMS = 'a number, a SymPy polynomial such as dx**2 + dy**2, or a dict such as {"dx*dx": 1, "dy*dy": 1}'


def factors(term: str) -> list[str]:
    return term.split("*") if term else []


def order(expression: Expression) -> int:
    return max((len(factors(term)) for term in expression), default=0)


def symbols(expressions: Iterable[Expression]) -> list[str]:
    return sorted({symbol for expression in expressions for term in expression for symbol in factors(term)})


def summed(terms: Iterable[tuple[Iterable[str], float]]) -> Expression:
    """Like terms collected, and those that cancel dropped."""
    like: dict[str, list[float]] = {}
    for names, coefficient in terms:
        like.setdefault("*".join(sorted(names)), []).append(coefficient)
    return {term: sum(parts) for term, parts in sorted(like.items()) if abs(sum(parts)) > 1e-14 * max(map(abs, parts))}


def applied(row: Sequence[Expression], column: Sequence[Expression]) -> Expression:
    """The product of a row of operators and a column of them."""
    return summed(
        (factors(first) + factors(second), a * b)
        for left, right in zip(row, column, strict=True)
        for first, a in left.items()
        for second, b in right.items()
    )


def as_expression(entry: Any) -> Expression:
    terms: list[tuple[list[str], Any]]
    if hasattr(entry, "free_symbols"):
        terms = _polynomial_terms(entry)
    elif checks.is_number(entry):
        terms = [([], entry)]
    elif isinstance(entry, Mapping) and all(isinstance(term, str) for term in entry):
        terms = [([name.strip() for name in factors(term.strip())], value) for term, value in entry.items()]
    else:
        raise TypeError(f"Each entry of operator must be {FORMS}, not {entry!r:.200}.")
    for names, _ in terms:
        if wrong := [name for name in names if not name.startswith("d") or len(name) < 2]:
            raise ValueError(
                f"operator holds {wrong[0]!r:.60}, which is not a derivative such as dx. "
                f"Coefficients must be constant numbers, and each entry {FORMS}."
            )
        _check_order(len(names))
    return summed((names, checks.finite("A coefficient of operator", value)) for names, value in terms)


def _check_order(found: int) -> None:
    if found > HIGHEST_ORDER:
        raise ValueError(f"operator has a derivative of order {found}, but the highest allowed is {HIGHEST_ORDER}.")


def _polynomial_terms(entry: Any) -> list[tuple[list[str], float]]:
    import sympy

    variables = sorted(entry.free_symbols, key=str)
    try:
        polynomial = sympy.Poly(entry, *variables, sympy.Dummy())
        terms = [(powers, float(coefficient)) for powers, coefficient in polynomial.terms()]
    except (sympy.PolynomialError, TypeError):
        raise ValueError(
            f"operator must be a polynomial in derivatives with real coefficients, such as dx**2 + 3*dy, not {entry}."
        ) from None
    _check_order(polynomial.total_degree())
    names = [*map(str, variables), ""]
    return [(np.repeat(names, powers).tolist(), coefficient) for powers, coefficient in terms]


def as_matrix(operator: Any) -> list[list[Expression]]:
    """A row per equation and a column per output, from a matrix, one row or one entry."""
    listed = operator.tolist() if hasattr(operator, "tolist") else operator
    listed = listed if isinstance(listed, list | tuple) else [listed]
    rows = listed if listed and all(isinstance(row, list | tuple) for row in listed) else [listed]
    if len({len(row) for row in rows}) > 1:
        raise ValueError(
            f"Each row of operator needs an entry per output, but the rows have {[len(row) for row in rows]} entries."
        )
    matrix = [[as_expression(entry) for entry in row] for row in rows]
    if not any(entry for row in matrix for entry in row):
        raise ValueError(f"operator={operator!r:.200} is zero, so it says nothing. Give entries that are {FORMS}.")
    return matrix


def shown(expression: Expression) -> str:
    terms = [
        term if term and value == 1 else f"-{term}" if term and value == -1 else f"{value:g}{term and '*'}{term}"
        for term, value in expression.items()
    ]
    return " + ".join(terms).replace("+ -", "- ") or "0"


def as_inputs(inputs: Any) -> list[str | int] | None:
    if inputs is None:
        return None
    if not isinstance(inputs, list | tuple | range) or not len(inputs):
        raise TypeError(f'inputs must list names or positions, such as ["x", "y"], not {inputs!r}.')
    return [entry if isinstance(entry, str) else checks.whole("A position in inputs", entry, 0) for entry in inputs]


def positions(space: Space, inputs: Sequence[str | int] | None) -> list[int]:
    """Where `inputs` are in the space. None is all of them."""
    found = [
        space.names.index(checks.one_of("inputs", entry, space.names))
        if isinstance(entry, str)
        else checks.one_of("inputs", entry, range(space.dim))
        for entry in (space.names if inputs is None else inputs)
    ]
    if len(set(found)) < len(found):
        raise ValueError(f"inputs={inputs!r} repeats an input: list each once.")
    return found


def resolved(names: Sequence[str], space: Space, inputs: Sequence[str | int] | None) -> dict[str, int]:
    """The position of the input that each symbol differentiates along.

    Symbols are d and an input's name. Among `inputs`, or the columns of an array, they may be dx, dy, dz instead.
    """
    among = positions(space, inputs)
    by_name = {f"d{space.names[position]}": position for position in among}
    by_place = dict(zip(("dx", "dy", "dz"), among, strict=False)) if inputs or not space.named else {}
    scheme = by_place if not set(names) <= set(by_name) and set(names) <= set(by_place) else by_name
    for name in names:
        if name not in scheme:
            raise ValueError(f"operator holds {name!r}, which is no input's derivative. {checks.choices(name, scheme)}")
    return {name: differentiable(space, scheme[name]) for name in names}


def differentiable(space: Space, position: int) -> int:
    if not is_numeric(variable := space.variables[position]):
        raise ValueError(
            f"The input {space.names[position]!r} is {variable}, so there is no derivative along it. "
            "Name the coordinates with inputs=."
        )
    return position
