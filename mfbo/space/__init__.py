"""Where a simulator's inputs may lie."""

from mfbo.space.constraints import InputConstraintsLike
from mfbo.space.definitions import SpaceLike, as_space
from mfbo.space.pool import Pool
from mfbo.space.space import Point, PointsLike, Space
from mfbo.space.variables import Categorical, Distribution, Fixed, Integer, Real, Variable, VariableLike

__all__ = [
    "Categorical",
    "Distribution",
    "Fixed",
    "InputConstraintsLike",
    "Integer",
    "Point",
    "PointsLike",
    "Pool",
    "Real",
    "Space",
    "SpaceLike",
    "Variable",
    "VariableLike",
    "as_space",
]
