"""What a benchmark problem is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Problem:
    """A minimisation problem that contestants see on the unit cube.

    Attributes
    ----------
    function
        Maps a point within `bounds` and a fidelity to the objectives, then the constraints, which hold when at most 0.
    costs
        One cost per level, cheapest first, and the fidelity is the level's index; or a function of a continuous
        fidelity in [0, 1]. The target costs about 1.
    targets
        The regrets to reach, loosest first.
    samples
        The size of the brute-force search for the minimum and the median.
    """

    name: str
    function: Callable[[np.ndarray, float], ArrayLike]
    bounds: Sequence[tuple[float, float]]
    costs: Sequence[float] | Callable[[float], float]
    budget: float
    targets: Sequence[float] = (0.1, 0.03, 0.01, 0.003)
    objectives: int = 1
    constraints: int = 0
    samples: int = 2**13

    @property
    def dimension(self) -> int:
        return len(self.bounds)

    @property
    def continuous(self) -> bool:
        return callable(self.costs)

    @property
    def top(self) -> int:
        """The target's fidelity."""
        return 1 if callable(self.costs) else len(self.costs) - 1

    def cost(self, fidelity: float) -> float:
        return float(self.costs(fidelity) if callable(self.costs) else self.costs[int(fidelity)])

    def simulate(self, unit: np.ndarray, fidelity: float) -> np.ndarray:
        """All outputs at a point of the unit cube."""
        lower, upper = self._corners
        return np.atleast_1d(np.asarray(self.function(lower + (upper - lower) * unit, fidelity), float))

    @cached_property
    def _corners(self) -> np.ndarray:
        return np.array(self.bounds, float).T


def levels(*functions: Callable[[np.ndarray], ArrayLike]) -> Callable[[np.ndarray, float], ArrayLike]:
    """Join one function per level, cheapest first, into a function of the point and the level."""
    return lambda x, level: functions[int(level)](x)


def cube(dimension: int, lower: float = 0.0, upper: float = 1.0) -> list[tuple[float, float]]:
    return [(lower, upper)] * dimension


def refined(solver: Callable[..., ArrayLike], *settings: object) -> Callable[[np.ndarray, float], ArrayLike]:
    """Levels that differ only in the solver's second argument, such as a mesh size."""
    return lambda x, level: solver(x, settings[int(level)])
