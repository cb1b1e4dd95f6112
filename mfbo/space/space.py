"""A space of inputs, and the maps between the four forms of a point.

=========  ===========  ===========================================================
point      user's form  An array, a dict or a row: what a simulator receives.
values     (n, dim)     Floats that hold a point exactly. Runs are recorded as these.
unit       (n, dim)     The unit cube, for designs and searches.
features   (n, width)   What models see: scaled, with categories spread over columns.
=========  ===========  ===========================================================
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfbo import checks
from mfbo.arrays import Array
from mfbo.space.variables import Categorical, Fixed, Real, Variable

#: Each choice of a category costs a model a feature.
MOST_CHOICES = 1000
#: One point as a simulator receives it: a 1-D array if the space is a list, a dict by name if it is a dict, or a row of
#: a `Pool`.
Point: TypeAlias = Array | dict[str, Any] | pd.Series
#: Many points as a vectorised simulator receives them: an (n, d) array, a dict of columns, or rows of a `Pool`.
Points: TypeAlias = Array | dict[str, Array] | pd.DataFrame
#: One point or many: an array of shape (d,) or (n, d), a dict of values or of columns, a list of dicts, or a table.
PointsLike: TypeAlias = ArrayLike | Mapping[str, object] | Sequence[Mapping[str, object]] | pd.Series | pd.DataFrame


class Space:
    """A study's inputs, as a task of your own gets them in `Study.space`.

    Runs are proposed and recorded as *values*: rows of floats, in which a category is its position. Models see
    *features*, which are scaled to about 0 to 1, with categories one-hot encoded.

    Parameters
    ----------
    variables
        The inputs, by name and in order.
    named
        Whether simulators get a dict, or else an array.

    Attributes
    ----------
    names : tuple of str
        The inputs' names. Those of a list are x0, x1, ...
    dim : int
        How many inputs there are, fixed ones included.

    Examples
    --------
    >>> space = mfbo.Loop(mfbo.tasks.Minimize(), {"span": (8, 16)}, [1], budget=10).study.space
    >>> values = space.from_unit(np.array([[0.25]]))
    >>> space.point(values[0]), space.features(values)
    ({'span': 10.0}, array([[0.25]]))
    """

    def __init__(self, variables: Mapping[str, Variable], named: bool) -> None:
        self.names = tuple(variables)
        self.variables = tuple(variables.values())
        self.named = named
        self.dim = len(self.names)

    def __repr__(self) -> str:
        return f"Space({dict(zip(self.names, self.variables, strict=True))})"

    @staticmethod
    def covering(table: pd.DataFrame, named: bool = True) -> "Space":
        """The smallest space that holds a table's rows. Text columns become categories.

        :meta private:
        """
        return Space({str(name): _covering(column) for name, column in table.items()}, named)

    @property
    def size(self) -> float:
        """How many points it holds; infinite with any real input."""
        return math.prod(float(variable.size) for variable in self.variables)

    @cached_property
    def owners(self) -> Array:
        """(width,): for each feature, the position of the variable that it comes from.

        :meta private:
        """
        middle = np.array([0.5])
        return np.repeat(np.arange(self.dim), [v.features(v.from_unit(middle)).shape[1] for v in self.variables])

    @property
    def spread(self) -> float:
        """How far apart its points' features typically lie, relative to those of a uniform cube.

        :meta private:
        """
        return 1.0

    @cached_property
    def free(self) -> Array:
        """Which inputs can vary, as booleans of shape (dim,)."""
        return np.array([variable.size > 1 for variable in self.variables])

    @cached_property
    def real(self) -> Array:
        """(dim,): which inputs are real numbers.

        :meta private:
        """
        return np.array([np.isinf(variable.size) for variable in self.variables])

    @property
    def held(self) -> dict[str, object]:
        """The values of the inputs that cannot vary, by name."""
        columns = self.columns(self.from_unit(np.zeros((1, self.dim))))
        return {name: columns[name].tolist()[0] for name, free in zip(self.names, self.free, strict=True) if not free}

    @cached_property
    def _fixed(self) -> dict[str, float]:
        """The inputs that a point by name may leave out."""
        return {name: v.value for name, v in zip(self.names, self.variables, strict=True) if isinstance(v, Fixed)}

    def _each(self, method: str, columns: Array) -> list[Array]:
        return [getattr(variable, method)(columns[:, j]) for j, variable in enumerate(self.variables)]

    @cached_property
    def _box(self) -> Array | None:
        """The lows and highs, if all inputs are plain reals: searches then map all columns at once."""
        ends = [(v.low, v.high) for v in self.variables if isinstance(v, Real) and not (v.log or v.step)]
        return np.array(ends, dtype=float).T if len(ends) == self.dim else None

    def from_unit(self, unit: Array) -> Array:
        """Map points of the unit cube into the space.

        Parameters
        ----------
        unit
            Shape (n, dim), from 0 to 1.

        Returns
        -------
        Array
            Their values. If `unit` is uniform, they follow the inputs' distributions.
        """
        if self._box is not None:
            low, high = self._box
            return np.where(unit >= 1, high, np.minimum(np.maximum(low + (high - low) * unit, low), high))
        return np.column_stack(self._each("from_unit", unit))

    def to_unit(self, values: Array) -> Array:
        """Map points of the space into the unit cube.

        Parameters
        ----------
        values
            A row for each point.

        Returns
        -------
        Array
            Shape (n, dim).
        """
        if self._box is not None:
            return (values[:, : self.dim] - self._box[0]) / (self._box[1] - self._box[0])
        return np.column_stack(self._each("to_unit", values))

    def features(self, values: Array) -> Array:
        """Encode points for a model.

        Parameters
        ----------
        values
            A row for each point.

        Returns
        -------
        Array
            Shape (n, width), as a `Posterior` takes them.
        """
        return np.hstack(self._each("features", values)) if self._box is None else self.to_unit(values)

    def from_features(self, features: Array) -> Array:
        """The inverse of `features`.

        :meta private:
        """
        if self._box is not None:
            return Space.from_unit(self, features)
        return np.column_stack([v.from_features(features[:, self.owners == j]) for j, v in enumerate(self.variables)])

    def contains(self, values: Array) -> Array:
        """Test which points lie in the space.

        Parameters
        ----------
        values
            A row for each point.

        Returns
        -------
        Array
            Booleans of shape (n,).
        """
        if self._box is not None:
            unit = (values[:, : self.dim] - self._box[0]) / (self._box[1] - self._box[0])
            return ((unit >= 0) & (unit <= 1)).all(axis=1)
        return np.all(self._each("contains", values), axis=0)

    def spans(self, values: Array) -> Array:
        """As `contains`, but a real input need not be on a step.

        :meta private:
        """
        return np.all(self._each("spans", values), axis=0)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw independent points from the inputs' distributions, which are uniform for ranges.

        Parameters
        ----------
        count
            How many.
        rng
            The source of randomness.

        Returns
        -------
        Array
            Their values, a row for each.
        """
        return self.from_unit(rng.random((count, self.dim)))

    def columns(self, values: Array) -> dict[str, Array]:
        """Decode points, input by input.

        Parameters
        ----------
        values
            A row for each point.

        Returns
        -------
        dict
            Each input's column, in the user's terms.
        """
        return dict(zip(self.names, self._each("show", values), strict=True))

    def points(self, values: Array) -> Points:
        """Decode points for a vectorised simulator.

        Parameters
        ----------
        values
            A row for each point.

        Returns
        -------
        dict, Array or DataFrame
            Columns by name, an (n, dim) array, or the rows of a `Pool`.
        """
        columns = self.columns(values.copy())
        if self.named:
            return columns
        numeric = all(
            all(map(checks.is_number, variable.choices))
            for variable in self.variables
            if isinstance(variable, Categorical)
        )
        return np.column_stack(list(columns.values())).astype(float if numeric else object, copy=False)

    def point(self, values: Array) -> Point:
        """Decode one point for a simulator.

        Parameters
        ----------
        values
            One row of values.

        Returns
        -------
        Point
            A dict by name, an array, or a row of a `Pool`.
        """
        if self._box is not None:
            return dict(zip(self.names, values.tolist(), strict=False)) if self.named else values.copy()
        points = self.points(values[None])
        return {name: column.tolist()[0] for name, column in points.items()} if isinstance(points, dict) else points[0]

    def parse(self, x: PointsLike) -> Array:
        """Encode points that a user wrote.

        Parameters
        ----------
        x
            One point or many: an array, or a table, dict or row by name, which may leave out fixed inputs.

        Returns
        -------
        Array
            Their values, a row for each.
        """
        parsed = []
        for name, variable, column in zip(self.names, self.variables, self._split(x), strict=True):
            try:
                parsed.append(variable.parse(column))
            except (TypeError, ValueError) as error:
                raise ValueError(f"Input {name!r}: {str(error).rstrip('.')}.") from None
        return np.column_stack(parsed)

    def _split(self, x: Any) -> Sequence[Array]:
        if isinstance(x, list | tuple) and x and isinstance(x[0], Mapping | pd.Series):
            x = pd.DataFrame(x)
        if isinstance(x, pd.DataFrame | Mapping) or (
            isinstance(x, pd.Series) and x.index.map(str).isin(self.names).any()
        ):
            columns = {str(name): column for name, column in x.items()}
            if self.named:
                columns = self._fixed | columns
            missing = [name for name in self.names if name not in columns]
            if not missing:
                found = [np.atleast_1d(np.asarray(columns[name], dtype=_kept(columns[name]))) for name in self.names]
                return np.broadcast_arrays(*found)
            if self.named or not isinstance(x, pd.DataFrame):
                raise ValueError(f"The input {missing[0]!r} is missing. The inputs are {list(self.names)}.")
        table = np.asarray(x, dtype=_kept(x))
        if table.ndim < 2:
            table = table.reshape(-1, 1) if self.dim == 1 else table.reshape(1, -1)
        if table.ndim > 2 or table.shape[1] != self.dim:
            raise ValueError(
                f"Inputs must have shape (n, {self.dim}), a column for each of {list(self.names)}, not {np.shape(x)}."
            )
        return list(table.T)

    def describe(self) -> dict[str, Any]:
        """Its definition, in JSON's types.

        :meta private:
        """
        described = [variable.describe() for variable in self.variables]
        return {"named": self.named, "variables": dict(zip(self.names, described, strict=True))}


def _kept(entries: Any) -> type | None:
    # NumPy would turn the numbers in a list that also holds text into text.
    return object if isinstance(entries, list | tuple) else None


def _covering(column: pd.Series) -> Variable:
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        return Categorical(sorted(column.unique(), key=str))
    low, high = float(column.min()), float(column.max())
    return Real(low, high if high > low else low + (abs(low) or 1.0))


def check_choices(space: Space) -> Space:
    """`space`, unless its categories would give a model too many features."""
    sizes = [len(variable.choices) if isinstance(variable, Categorical) else 0 for variable in space.variables]
    if sum(sizes) > MOST_CHOICES:
        raise ValueError(
            f"The input {space.names[np.argmax(sizes)]!r} has {max(sizes):,} categories, and the most for all inputs "
            f"together is {MOST_CHOICES:,}. Describe the choices by numbers, in mfbo.Pool(table) with their names as "
            "its index, or use mfbo.Integer if they have an order."
        )
    return space
