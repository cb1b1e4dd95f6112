"""Fields that obey a linear differential equation F f = 0 exactly, at every level.

f = G g, where F G = 0 and g is a Gaussian process, so that f has the covariance G k G'.
Jidling, Wahlström, Wills and Schön (2017), "Linearly constrained Gaussian processes".
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from mfbo.fidelities import Fidelities
from mfbo.models.base import State
from mfbo.models.operators.expressions import (
    Expression,
    OperatorLike,
    as_matrix,
    differentiable,
    positions,
    resolved,
    symbols,
)
from mfbo.models.operators.fields import FieldModel, Physics
from mfbo.models.operators.potentials import Solutions, shown_matrix, solutions
from mfbo.space import Space


class VectorField(FieldModel):
    """A field with one output along each of its coordinates."""

    @abstractmethod
    def _columns(self, along: Sequence[str]) -> list[list[Expression]]:
        """G, given the symbol of each coordinate."""

    def physics(self, space: Space, fidelities: Fidelities) -> Physics:
        # The symbols are numbers, which users' own cannot be, since an input's name may hold anything.
        axes = {str(position): differentiable(space, position) for position in positions(space, self.inputs)}
        if len(axes) < 2:
            raise ValueError(f"{self!r} needs at least two coordinates, but has only {len(axes)}: give it more inputs.")
        return Physics(Solutions(self._columns(list(axes)), np.eye(len(axes)), order=1), axes)

    def _expects(self, outputs: int, space: Space) -> str:
        names = [space.names[position] for position in positions(space, self.inputs)]
        return (
            f"needs one along each of the coordinates {names}, in that order, so y must have the shape (n, {outputs}). "
            "If some inputs are not coordinates, name those that are with inputs=."
        )


class DivergenceFree(VectorField):
    """A vector field without sources, such as an incompressible flow: the sum of df_i/dx_i is zero.

    It is the rotated gradient of a stream function in two dimensions, and the curl of a vector potential in three.

    Parameters
    ----------
    inputs
        The names or positions of the coordinates, in the order of the outputs. By default all inputs; the field
        may vary freely with any others.
    kernel
        "matern", "rbf", or "auto" for the most probable of those and a Matérn between them.
    restarts
        How many places the search for hyperparameters starts from.

    References
    ----------
    Jidling, Wahlström, Wills and Schön (2017), "Linearly constrained Gaussian processes".

    Examples
    --------
    >>> x = np.random.default_rng(0).random((10, 2))
    >>> vortex = np.column_stack([-x[:, 1], x[:, 0]])
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x], [vortex]), mfbo.models.DivergenceFree(kernel="rbf", restarts=1))
    >>> emulator.predict([[0.5, 0.4]]).mean.round(1).tolist()
    [[-0.4, 0.5]]
    """

    def _columns(self, along: Sequence[str]) -> list[list[Expression]]:
        return [
            [{second: -1.0} if own == first else {first: 1.0} if own == second else {} for own in along]
            for first, second in combinations(along, 2)
        ]


class CurlFree(VectorField):
    """A vector field that is the gradient of a potential, such as a static electric field: df_i/dx_j = df_j/dx_i.

    Parameters
    ----------
    inputs
        The names or positions of the coordinates, in the order of the outputs. By default all inputs; the field
        may vary freely with any others.
    kernel
        "matern", "rbf", or "auto" for the most probable of those and a Matérn between them.
    restarts
        How many places the search for hyperparameters starts from.

    References
    ----------
    Jidling, Wahlström, Wills and Schön (2017), "Linearly constrained Gaussian processes".

    Examples
    --------
    >>> x = np.random.default_rng(0).random((10, 2))
    >>> slopes = x[:, ::-1]  # of the potential x0 * x1
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x], [slopes]), mfbo.models.CurlFree(kernel="rbf", restarts=1))
    >>> emulator.predict([[0.5, 0.4]]).mean.round(1).tolist()
    [[0.4, 0.5]]
    """

    def _columns(self, along: Sequence[str]) -> list[list[Expression]]:
        return [[{own: 1.0} for own in along]]


class LinearlyConstrained(FieldModel):
    """Outputs that obey F f = 0, for a matrix F of differential operators with constant coefficients.

    Parameters
    ----------
    operator
        F, with a row per equation and a column per output. An entry is a number, a SymPy polynomial in symbols
        such as dx (d and an input's name), or a dict of coefficients such as ``{"dx*dx": 1, "": -4}``.
    inputs
        The names or positions of the inputs that dx, dy and dz stand for. By default an array's first columns.
    kernel
        "matern", "rbf", or "auto" for the most probable of those and a Matérn between them.
    restarts
        How many places the search for hyperparameters starts from.

    Raises
    ------
    ValueError
        If no G with F G = 0 exists, or none that gives every solution.

    References
    ----------
    Jidling, Wahlström, Wills and Schön (2017), "Linearly constrained Gaussian processes".

    Examples
    --------
    >>> incompressible = mfbo.models.LinearlyConstrained([{"dx": 1}, {"dy": 1}])
    >>> [list(entry) for (entry,) in incompressible.potential_operator]  # of a stream function
    [['dy'], ['dx']]
    """

    def __init__(
        self, operator: OperatorLike, inputs: Sequence[str | int] | None = None, kernel: str = "auto", restarts: int = 4
    ) -> None:
        super().__init__(inputs, kernel, restarts)
        self.operator = as_matrix(operator)
        self._solutions = solutions(self.operator)

    @property
    def potential_operator(self) -> list[list[Expression]]:
        """G, with a row per output and a column per potential."""
        return [[*map(dict, row)] for row in zip(*self._solutions.columns, strict=True)]

    def physics(self, space: Space, fidelities: Fidelities) -> Physics:
        names = symbols(entry for row in self.operator for entry in row)
        return Physics(self._solutions, resolved(names, space, self.inputs))

    def settings(self) -> State:
        return {"operator": self.operator} | super().settings()

    def _arguments(self) -> list[str]:
        return [shown_matrix(self.operator), *super()._arguments()]
