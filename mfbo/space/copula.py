"""The inputs' joint distribution, as a map from independent standard normal coordinates (Nataf's transformation).

Dependence is a Gaussian copula: coordinates u give normal scores z = L u, and each score its input's quantile.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mfbo import checks
from mfbo.arrays import Array
from mfbo.space.pool import Pool
from mfbo.space.space import Space
from mfbo.space.variables import Distribution, Variable

#: Rank correlations by pair of inputs, or rows of (input, input, correlation), as in a study's file.
CorrelationsLike = Mapping[tuple[str, str], float] | Sequence[Sequence[Any]] | None
#: Beyond this many standard deviations, a probability near 1 has lost too many digits.
TAIL = 4.0


def quantiles(variable: Variable, z: Array) -> Array:
    """Values that follow `variable` when `z` is standard normal, far into its tails."""
    values = variable.from_unit(special.ndtr(z))
    if isinstance(variable, Distribution) and np.isinf(variable.size) and (far := np.abs(z) > TAIL).any():
        tail = special.ndtr(-np.minimum(np.abs(z[far]), 37))
        further = np.where(z[far] > 0, variable.frozen.isf(tail), variable.frozen.ppf(tail))
        values[far] = np.where(np.isfinite(further), further, values[far])
    return values


@dataclass(frozen=True)
class Correlations:
    """Spearman's rank correlations, in order of the inputs' names. Pairs that are left out have none."""

    rows: tuple[tuple[str, str, float], ...] = ()

    @staticmethod
    def of(given: CorrelationsLike) -> "Correlations":
        found: dict[tuple[str, str], float] = {}
        for first, second, value in _rows(given):
            where = f"correlations[{first!r}, {second!r}]"
            if first == second:
                raise ValueError(f"{where} pairs an input with itself.")
            if not -1 < checks.finite(where, value) < 1:
                raise ValueError(
                    f"{where} must lie strictly between -1 and 1, not {value!r}. "
                    "If one input determines another, work it out in the simulator."
                )
            if found.setdefault((min(first, second), max(first, second)), float(value)) != value:
                raise ValueError(f"{where} is given twice, with different values.")
        return Correlations(tuple((*pair, value) for pair, value in sorted(found.items()) if value))

    def __bool__(self) -> bool:
        return bool(self.rows)

    def describe(self) -> dict[str, Any]:
        """An entry for a task's description; none for independent inputs."""
        return {"correlations": [list(row) for row in self.rows]} if self.rows else {}


def _rows(given: Any) -> list[Sequence[Any]]:
    rows = [] if given is None else given
    if isinstance(given, Mapping):
        rows = [(*pair, value) if isinstance(pair, tuple) else () for pair, value in given.items()]

    def is_row(row: Any) -> bool:
        return isinstance(row, list | tuple) and len(row) == 3 and all(isinstance(name, str) for name in row[:2])

    if not isinstance(rows, list | tuple) or not all(map(is_row, rows)):
        raise TypeError(
            'correlations must pair inputs by name, as {("load", "span"): 0.6} or [["load", "span", 0.6]], '
            f'not {given!r:.200}. Inputs that were given as a list are named "x0", "x1" and so on.'
        )
    return list(rows)


class Copula:
    """Between a space's values and standard normal coordinates, one for each input that can vary."""

    def __init__(self, space: Space, correlations: Correlations) -> None:
        self.space, self.correlations = space, correlations
        self.names = [name for name, free in zip(space.names, space.free, strict=True) if free]
        self.dim = len(self.names)
        matrix = np.eye(self.dim)
        for first, second, rank in correlations.rows:
            a, b = self._position(first), self._position(second)
            # Pearson's (1907) relation between a normal pair's correlation and that of its ranks.
            matrix[a, b] = matrix[b, a] = 2 * np.sin(np.pi * rank / 6)
        if np.linalg.eigvalsh(matrix).min(initial=1) < 1e-10:
            raise ValueError(
                "The correlations cannot all hold at once. A pair that is left out counts as 0, so two inputs that "
                "both follow a third closely need a correlation of their own."
            )
        #: L, lower triangular.
        self.factor = np.linalg.cholesky(matrix)

    def _position(self, name: str) -> int:
        space = self.space
        if isinstance(space, Pool):
            raise ValueError("A Pool takes no correlations: its rows already say how its columns vary together.")
        if name not in space.names:
            raise ValueError(f"correlations names {name!r}, which is not an input. {checks.choices(name, space.names)}")
        variable = space.variables[space.names.index(name)]
        if np.isfinite(variable.size) or (isinstance(variable, Distribution) and hasattr(variable.frozen.dist, "pmf")):
            raise ValueError(
                f"correlations names {name!r}, which is not continuous, so its ranks would be tied. "
                "Give it a continuous distribution, and round it in the simulator."
            )
        return self.names.index(name)

    def values(self, coordinates: Array) -> Array:
        """(n, dim) -> (n, space.dim)"""
        scores = np.zeros((self.space.dim, len(coordinates)))
        scores[self.space.free] = self.factor @ coordinates.T
        if not any(isinstance(variable, Distribution) for variable in self.space.variables):
            return Space.from_unit(self.space, special.ndtr(scores.T))
        return np.column_stack([*map(quantiles, self.space.variables, scores)])

    def coordinates(self, values: Array) -> Array:
        """The inverse of `values`, up to seven standard deviations."""
        scores = special.ndtri(np.clip(self.space.to_unit(values)[:, self.space.free], 1e-12, 1 - 1e-12))
        return np.linalg.solve(self.factor, scores.T).T

    @cached_property
    def joint(self) -> Space:
        """The space whose `from_unit` and `sample` follow this distribution."""
        variables = dict(zip(self.space.names, self.space.variables, strict=True))
        return CorrelatedSpace(variables, self.space.named, self.factor) if self.correlations else self.space


class CorrelatedSpace(Space):
    """The copula's `factor` ties together the independent coordinates of its unit cube. Features are unchanged."""

    def __init__(self, variables: Mapping[str, Variable], named: bool, factor: Array) -> None:
        super().__init__(variables, named)
        self.factor = factor

    def _mixed(self, unit: Array, matrix: Array) -> Array:
        mixed = unit.copy()
        mixed[:, self.free] = special.ndtr(special.ndtri(np.clip(unit[:, self.free], 1e-15, 1 - 1e-15)) @ matrix.T)
        return mixed

    def from_unit(self, unit: Array) -> Array:
        return super().from_unit(self._mixed(unit, self.factor))

    def to_unit(self, values: Array) -> Array:
        return self._mixed(super().to_unit(values), np.linalg.inv(self.factor))

    def features(self, values: Array) -> Array:
        return np.hstack(self._each("features", values))
