"""From a constraint F f = 0 to an operator G with F G = 0, so that f = G g obeys it for any potentials g.

Constant-coefficient derivatives commute, so F is a matrix of polynomials and the columns of G generate its null space
over them. Jidling, Wahlström, Wills and Schön (2017), "Linearly constrained Gaussian processes".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.models.operators.expressions import HIGHEST_ORDER, Expression, as_expression, factors, order, shown, symbols

MOST_OUTPUTS, MOST_EQUATIONS = 12, 24
INSTEAD = "Observe the equation at chosen points instead, with OperatorObserved(operator, points, values=0)."


@dataclass(frozen=True, eq=False)
class Solutions:
    """Every field that obeys a constraint is G g."""

    #: G by columns: [potential][output].
    columns: Sequence[Sequence[Expression]]
    #: (outputs, any): a basis of the constant fields that obey it.
    constants: Array
    #: The constraint's order.
    order: int


def solutions(matrix: Sequence[Sequence[Expression]]) -> Solutions:
    """Raises `ValueError` unless some G gives all the solutions of F f = 0, and nothing else."""
    import sympy

    if len(matrix[0]) > MOST_OUTPUTS or len(matrix) > MOST_EQUATIONS:
        raise ValueError(
            f"operator has {len(matrix)} rows and {len(matrix[0])} columns, but may have at most {MOST_EQUATIONS} "
            f"equations in {MOST_OUTPUTS} outputs. Fit uncoupled groups of outputs separately."
        )
    variables = {name: sympy.Symbol(name) for name in symbols(entry for row in matrix for entry in row)}
    ring = sympy.QQ.old_poly_ring(*variables.values() or [sympy.Dummy()])

    def exact(entry: Expression) -> Any:
        # Fractions, so that a row which is a third of another is still seen to repeat it.
        return sum(
            sympy.nsimplify(value, rational=True) * math.prod(variables[name] for name in factors(term))
            for term, value in entry.items()
        )

    def spanned(vectors: list[list[Any]]) -> Any:
        return ring.free_module(len(vectors[0])).submodule(*vectors)

    def null_space(of: Any) -> list[list[Any]]:
        relations = spanned(of.T.tolist()).syzygy_module().gens
        vectors = [[ring.to_sympy(entry) for entry in relation] for relation in relations]
        return sorted((vector for vector in vectors if any(vector)), key=lambda v: max(map(sympy.total_degree, v)))

    constraint = sympy.Matrix([[exact(entry) for entry in row] for row in matrix])
    columns = null_space(constraint)
    if not columns:
        raise ValueError(
            f"No G with F G = 0 exists for operator={shown_matrix(matrix)}: its null space is empty, as it is whenever "
            f"there are as many independent equations as outputs. {INSTEAD}"
        )
    for column in columns[::-1]:
        others = [other for other in columns if other is not column]
        columns = others if others and spanned(others).contains(column) else columns
    # G g may obey more than was asked, and would then rule out true solutions with complete confidence.
    stated = spanned(constraint.tolist())
    for obeyed in null_space(sympy.Matrix(columns)):
        if not stated.contains(obeyed):
            raise ValueError(
                f"No G gives all the solutions of operator={shown_matrix(matrix)}: every G with F G = 0 also imposes "
                f"the row {obeyed}. Add that row if your field obeys it. {INSTEAD}"
            )
    if (highest := max(sympy.total_degree(entry) for column in columns for entry in column)) > HIGHEST_ORDER:
        raise ValueError(
            f"operator={shown_matrix(matrix)} needs a G of order {highest}, above {HIGHEST_ORDER}. {INSTEAD}"
        )
    constants = constraint.subs(dict.fromkeys(variables.values(), 0)).nullspace()
    return Solutions(
        [[as_expression(entry) for entry in column] for column in columns],
        np.array(constants, dtype=float).reshape(len(constants), constraint.cols).T,
        max(order(entry) for row in matrix for entry in row),
    )


def shown_matrix(matrix: Sequence[Sequence[Expression]]) -> str:
    return str([[shown(entry) for entry in row] for row in matrix]).replace("'", "")
