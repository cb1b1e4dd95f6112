"""Where a simulator's inputs may lie."""

from mfbo.space.definitions import as_space
from mfbo.space.pool import Pool
from mfbo.space.space import Space
from mfbo.space.variables import Categorical, Distribution, Fixed, Integer, Real, Variable

__all__ = ["Categorical", "Distribution", "Fixed", "Integer", "Pool", "Real", "Space", "Variable", "as_space"]
