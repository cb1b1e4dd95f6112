"""What counts as failure: an output, or a formula of the outputs, beyond either of its limits."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.formulas import BoundFormula, Formula, MissingOutput, TextFormula, is_expression, limits_of
from mfbo.records import SINGLE_OUTPUT
from mfbo.space import Space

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
        """The outputs to model, of a simulator that has returned `names`, and the limits on them."""
        formulas = [self._formula(key, names, space).bind(names, space) for key in self.ends]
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
        """What a cheap level must give: the outputs of each constraint that it can serve, and there must be one."""
        reads: list[str] = []
        for key in self.ends:
            with suppress(MissingOutput):
                reads += self._formula(key, names, space).bind(names, space).reads
        return tuple(dict.fromkeys(reads)) or self.bind(names, space)[0]

    def _formula(self, key: Any, names: tuple[str, ...], space: Space) -> Formula:
        if isinstance(key, Formula):
            return key
        # A simulator that returns a bare number has no name of its own for it.
        bare = names == (SINGLE_OUTPUT,) and len(self.ends) == 1 and not is_expression(key) and key not in space.names
        return TextFormula(SINGLE_OUTPUT if bare else key)
