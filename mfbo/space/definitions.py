"""The forms in which users may define a space."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy.optimize import Bounds

from mfbo.arrays import Array
from mfbo.space.emukit import EmukitSpace
from mfbo.space.space import Space, check_choices
from mfbo.space.variables import VariableLike, as_variable


class ParameterSpace(Protocol):
    """emukit's `ParameterSpace`, which is known by its methods so that emukit need not be imported."""

    def check_points_in_domain(self, x: Array) -> Array: ...


#: The inputs: a dict of variables by name, a list of them, a `Pool`, SciPy's `Bounds` or emukit's `ParameterSpace`.
SpaceLike: TypeAlias = Mapping[str, VariableLike] | Sequence[VariableLike] | Array | Space | Bounds | ParameterSpace


def as_space(definition: Any) -> Space:
    """A space from a list or dict of variables, a `Pool`, SciPy's `Bounds` or emukit's `ParameterSpace`."""
    if isinstance(definition, Space):
        return definition
    if hasattr(definition, "parameters") and hasattr(definition, "check_points_in_domain"):
        return check_choices(EmukitSpace(definition))
    if hasattr(definition, "lb") and hasattr(definition, "ub"):
        definition = np.column_stack([definition.lb, definition.ub])
    if isinstance(definition, str) or not isinstance(definition, Mapping | Sequence | np.ndarray):
        raise TypeError(f"space must be a list or a dict of variables, or mfbo.Pool(table), not {definition!r}.")
    named = isinstance(definition, Mapping)
    entries = definition if isinstance(definition, Mapping) else {f"x{j}": entry for j, entry in enumerate(definition)}
    variables = {}
    for name, entry in entries.items():
        if not isinstance(name, str):
            raise TypeError(f"The inputs' names in space must be text, not {name!r}.")
        try:
            variables[name] = as_variable(entry)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Input {name!r} in space: {error}") from None
    if all(variable.size == 1 for variable in variables.values()):
        raise ValueError(f"space={definition!r} has nothing to vary. For one input, write [(low, high)].")
    return check_choices(Space(variables, named))
