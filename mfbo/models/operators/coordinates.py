"""How the features that models see relate to the user's inputs, in which derivatives are stated."""

from collections.abc import Callable, Iterable

import numpy as np

from mfbo.arrays import Array
from mfbo.space import Real, Space
from mfbo.space.variables import Categorical, Fixed, Variable


def is_numeric(variable: Variable) -> bool:
    """Whether a derivative along it means anything to a model."""
    return not isinstance(variable, Categorical | Fixed)


def column_of(space: Space, position: int) -> int:
    """The feature of the numeric input at `position`."""
    return int(np.flatnonzero(space.owners == position)[0])


def reach(variable: Variable) -> float:
    """The length in the user's units of one unit of a straight feature."""
    if isinstance(variable, Real):
        return variable.high - variable.low
    ends = variable.from_unit(np.array([1e-9, 1 - 1e-9]))
    return float(np.ptp(ends) / np.ptp(variable.features(ends)))


def stretch(variable: Variable, feature: Array) -> Array:
    """d input / d feature, at each of its features."""
    if isinstance(variable, Real) and variable.log:
        ratio = variable.high / variable.low
        return variable.low * ratio**feature * np.log(ratio)
    return np.full(len(feature), reach(variable))


def straightened(space: Space, positions: Iterable[int], features: Array) -> Array:
    """Features with the log scale of some inputs undone: a constant coefficient is constant only on a straight axis."""
    straight = features.copy()
    for position in positions:
        variable, column = space.variables[position], column_of(space, position)
        if isinstance(variable, Real) and variable.log:
            ratio = variable.high / variable.low
            straight[:, column] = np.expm1(features[:, column] * np.log(ratio)) / (ratio - 1)
    return straight


def of_kind(kind: int, coordinates: Callable[[Array], Array], features: Array) -> Array:
    """Rows of (point, kind)."""
    return np.column_stack([coordinates(features), np.full(len(features), kind)])
