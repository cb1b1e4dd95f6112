"""What counts as failure: an output, or a formula of the outputs, beyond either of its limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.formulas import BoundFormula, Formula, limits_of
from mfbo.space import Space
from mfbo.tasks.uncertain import bound, served

#: The margin where a formula is undefined, which counts as failure.
UNDEFINED = -1e30


@dataclass(frozen=True, eq=False)
class Limit:
    """One end of a constraint."""

    label: str
    formula: BoundFormula
    #: Where the outputs that it reads are, among those that are modelled.
    columns: list[int]
    #: 1 for a lower limit, and -1 for an upper.
    sign: float
    value: float

    def margin(self, outputs: Array, values: Array) -> Array:
        """(..., n, columns) outputs at (n, dim) values -> (..., n), below zero where the limit is breached."""
        margins = self.sign * (self.formula.evaluate(outputs, values) - self.value)
        return np.clip(np.nan_to_num(margins, nan=UNDEFINED), UNDEFINED, -UNDEFINED)


@dataclass(frozen=True, eq=False)
class Constraints:
    #: The lower and upper limit of each text or formula.
    ends: dict[Any, tuple[float, float]]

    @staticmethod
    def of(constraints: Any) -> "Constraints":
        if not (ends := limits_of(constraints)):
            raise ValueError('constraints must say what is safe, such as {"stress": (None, 250)}.')
        return Constraints(ends)

    @property
    def _labels(self) -> list[str]:
        labels = [key.label if isinstance(key, Formula) else key for key in self.ends]
        # Two functions may have one name.
        return [f"{own}_{j}" if labels.count(own) > 1 else own for j, own in enumerate(labels, 1)]

    def describe(self) -> dict[str, Any]:
        ends = [[None if np.isinf(end) else end for end in pair] for pair in self.ends.values()]
        code = {"formulas": "code"} if any(isinstance(key, Formula) for key in self.ends) else {}
        return {"constraints": dict(zip(self._labels, ends, strict=True))} | code

    def bind(self, names: tuple[str, ...], space: Space) -> tuple[tuple[str, ...], list[Limit]]:
        formulas = [bound(key, names, space, len(self.ends) == 1) for key in self.ends]
        reads = tuple(dict.fromkeys(name for formula in formulas for name in formula.reads))
        if not reads:
            raise ValueError(f"The constraints use none of the outputs, {list(names)}.")
        limits = [
            Limit(f"{label} {relation} {value:g}", formula, [*map(reads.index, formula.reads)], sign, value)
            for label, formula, pair in zip(self._labels, formulas, self.ends.values(), strict=True)
            for value, sign, relation in zip(pair, (1.0, -1.0), "<>", strict=True)
            if np.isfinite(value)
        ]
        return reads, limits

    def cheap_needs(self, names: tuple[str, ...], space: Space) -> tuple[str, ...]:
        return served(self.ends, names, space, len(self.ends) == 1) or self.bind(names, space)[0]
