"""What every kind of formula offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mfbo.arrays import Array
from mfbo.formulas.measurements import vector_of
from mfbo.records import SINGLE_OUTPUT, default_output_names
from mfbo.space import Space

Names = tuple[str, ...]


class MissingOutput(ValueError):
    """A formula uses an output that the simulator did not return."""


@dataclass(frozen=True, eq=False)
class BoundFormula:
    """A formula for one layout of the outputs."""

    #: The outputs that it may read, and those among them that it always does.
    reads: Names
    needs: Names
    #: Outputs (..., n, reads) at the points with (n, dim) values -> (..., n), NaN where it is undefined.
    evaluate: Callable[[Array, Array], Array]
    uses_inputs: bool = False


class Formula(ABC):
    """One number from a run's outputs and named inputs.

    :meta private:
    """

    #: What results call it.
    label: str

    def __repr__(self) -> str:
        return self.label

    @abstractmethod
    def bind(self, names: Names, space: Space, runs: Iterable[tuple[Array, Array]] = ()) -> BoundFormula:
        """For a simulator with the outputs `names`, of which `runs` has some real outputs and their points' values.

        Raises `MissingOutput` if they will not do, and `ValueError` if the formula is at fault.
        """


@lru_cache(maxsize=16)
def variables_of(names: Names) -> dict[str, Names]:
    """The outputs as the simulator returned them: each number's or vector's name, and those of its entries."""
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(vector_of(name), []).append(name)
    bare = {SINGLE_OUTPUT: names} if len(names) > 1 and names == default_output_names(len(names)) else {}
    return bare | {key if len(entries) > 1 else entries[0]: tuple(entries) for key, entries in found.items()}


def columns_of(wanted: Sequence[str], positions: dict[str, int]) -> slice | Array:
    """Where the `wanted` outputs are: a slice if possible, which copies nothing."""
    columns = np.array([positions[name] for name in wanted], dtype=int)
    return slice(columns[0], columns[-1] + 1) if len(columns) and (np.diff(columns) == 1).all() else columns


def positions_of(names: Sequence[str]) -> dict[str, int]:
    return {name: j for j, name in enumerate(names)}


def named_inputs(space: Space, values: Array) -> dict[str, Array]:
    return space.columns(values) if space.named else {}
