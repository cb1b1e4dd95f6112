"""emukit's `ParameterSpace` as one of ours."""

from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.space.space import Space
from mfbo.space.variables import Categorical, Integer, Real, Variable


class EmukitSpace(Space):
    """Simulators get an array in emukit's layout, categories encoded, without any information source column."""

    def __init__(self, space: Any) -> None:
        self.parameters = [p for p in space.parameters if not _is_a(p, "InformationSourceParameter")]
        super().__init__({parameter.name: _variable(parameter) for parameter in self.parameters}, named=False)
        #: The user's space, whose constraints bind the search.
        self.original = space

    def points(self, values: Array) -> Array:
        columns = []
        for j, (parameter, variable) in enumerate(zip(self.parameters, self.variables, strict=True)):
            encoded = _is_a(parameter, "CategoricalParameter")
            columns.append(parameter.encodings[values[:, j].astype(int)] if encoded else variable.show(values[:, j]))
        return np.column_stack(columns).astype(float)

    def _split(self, x: Any) -> list[Array]:
        widths = [parameter.dimension for parameter in self.parameters]
        if not isinstance(x, np.ndarray) or x.dtype == object or x.shape[-1:] != (sum(widths),):
            return list(super()._split(x))
        blocks = np.split(np.atleast_2d(x), np.cumsum(widths)[:-1], axis=1)
        return [
            np.array([parameter.encoding.get_category(row) for row in parameter.round(block)], dtype=object)
            if _is_a(parameter, "CategoricalParameter")
            else block[:, 0]
            for parameter, block in zip(self.parameters, blocks, strict=True)
        ]


def _is_a(parameter: Any, kind: str) -> bool:
    # Slow to import, and needed only by those who have done so already.
    from emukit import core

    return isinstance(parameter, getattr(core, kind))


def _variable(parameter: Any) -> Variable:
    if _is_a(parameter, "ContinuousParameter"):
        return Real(parameter.min, parameter.max)
    if _is_a(parameter, "CategoricalParameter"):
        return Categorical(parameter.encoding.categories)
    if _is_a(parameter, "DiscreteParameter"):
        domain = np.unique(list(parameter.domain))
        consecutive = len(domain) > 1 and domain[0] % 1 == 0 and (np.diff(domain) == 1).all()
        return Integer(int(domain[0]), int(domain[-1])) if consecutive else Categorical(domain)
    raise TypeError(f"emukit's {type(parameter).__name__} {parameter.name!r} is not supported: use mfbo.Pool.")
