"""What our GPy kernel, likelihood and model have in common."""

from collections.abc import Mapping
from typing import Any

import GPy
import numpy as np
from paramz.core.parameter_core import Parameterizable

from mfbo.arrays import Array


class GPyPart:
    """A mixin for GPy's parameterised classes."""

    def link_blocks(self: Any, sizes: Mapping[str, int], parameters: Array) -> None:
        """Make each named block of `parameters` a GPy parameter."""
        blocks = np.split(parameters.copy(), np.cumsum([*sizes.values()])[:-1])
        self.link_parameters(*(GPy.Param(name, block) for name, block in zip(sizes, blocks, strict=True) if len(block)))

    def __setattr__(self, name: str, value: Any) -> None:
        # paramz lists the parameters' names at every assignment, which doubles the time of a small evaluation.
        if name in vars(self) and not isinstance(vars(self)[name], Parameterizable):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)
