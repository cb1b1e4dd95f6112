"""Our spaces as emukit's rows: the user's units, with categories encoded as their `ParameterSpace` says."""

import numpy as np
from emukit.core import ContinuousParameter, InformationSourceParameter, ParameterSpace

from mfbo.arrays import Array
from mfbo.space import Categorical, Fixed, Space
from mfbo.space.emukit import EmukitSpace
from mfbo.space.variables import Distribution


class EmukitLayout:
    """Converts between features and rows. In a space of ours, a category's column holds its position.

    A row has the column of any `InformationSourceParameter`, which is always at the highest source.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        if isinstance(space, EmukitSpace):
            self.parameter_space = space.original
        else:
            self.parameter_space = ParameterSpace(list(map(ContinuousParameter, space.names, *_ends(space))))
        columns = [p for p in self.parameter_space.parameters for _ in range(p.dimension)]
        self._sources = {j: max(p.domain) for j, p in enumerate(columns) if isinstance(p, InformationSourceParameter)}
        #: The range of each column; zero for one that has no gradient.
        self.ranges = self._with_sources(np.array([input_ranges(space)]), scale=0)[0]

    def _with_sources(self, inputs: Array, scale: float = 1) -> Array:
        for column, source in self._sources.items():
            inputs = np.insert(inputs, column, scale * source, axis=1)
        return inputs

    def rows(self, features: Array) -> Array:
        space, values = self.space, self.space.from_features(features)
        return self._with_sources(space.points(values) if isinstance(space, EmukitSpace) else values)

    def features(self, rows: Array) -> Array:
        space, inputs = self.space, np.delete(np.array(rows, dtype=float, ndmin=2), list(self._sources), axis=1)
        if isinstance(space, EmukitSpace):
            return space.features(space.parse(inputs))
        categories = np.array([isinstance(variable, Categorical) for variable in space.variables])
        return space.features(np.where(categories, np.round(inputs), inputs))


def _ends(space: Space) -> Array:
    """(2, dim): each input's lowest and highest value."""
    unit = np.array([0.0, 1.0])
    return np.transpose([v.bulk if isinstance(v, Distribution) else v.from_unit(unit) for v in space.variables])


def input_ranges(space: Space) -> list[float]:
    """The range of each of emukit's columns of inputs; zero for a category."""
    widths = [p.dimension for p in space.parameters] if isinstance(space, EmukitSpace) else [1] * space.dim
    continuous = [not isinstance(variable, Categorical | Fixed) for variable in space.variables]
    return np.repeat(np.ptp(_ends(space), axis=0) * continuous, widths).tolist()
