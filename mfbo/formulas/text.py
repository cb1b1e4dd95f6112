"""A formula that is written as text, such as "drag / lift"."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.formulas import expressions
from mfbo.formulas.base import (
    BoundFormula,
    Formula,
    MissingOutput,
    Names,
    columns_of,
    named_inputs,
    positions_of,
    variables_of,
)
from mfbo.space import Space


def is_expression(text: Any) -> bool:
    """Whether it is text that calculates something. It may still be the odd name of an output."""
    try:
        tree = expressions.parse(text)
    except ValueError:
        return False
    return not isinstance(tree, ast.Name) and expressions.symbols(tree) != [text]


@dataclass(frozen=True)
class TextFormula(Formula):
    """An expression, or else the name of an output."""

    label: str

    def symbols(self, names: Names) -> list[str]:
        if self.label in names or not is_expression(self.label):
            return [self.label]
        return expressions.symbols(expressions.parse(self.label))

    def bind(self, names: Names, space: Space, runs: Iterable[tuple[Array, Array]] = ()) -> BoundFormula:
        symbols, known = self.symbols(names), {name: (name,) for name in names} | variables_of(names)
        outputs = {symbol: known[symbol] for symbol in symbols if symbol in known}
        reads = tuple(dict.fromkeys(name for entries in outputs.values() for name in entries))
        example = space.from_unit(np.full((1, space.dim), 0.5))
        inputs = [name for name in named_inputs(space, example) if name in symbols and name not in outputs]
        for symbol in symbols:
            if symbol not in (*outputs, *inputs, "pi"):
                purpose = "" if symbol == self.label else f", which {self.label!r:.200} uses"
                choices = checks.choices(symbol, [*variables_of(names), *named_inputs(space, example)])
                raise MissingOutput(f"It has no output {symbol!r}{purpose}. {choices}")
        positions = positions_of(reads)
        columns = {symbol: columns_of(entries, positions) for symbol, entries in outputs.items()}

        def variables(y: Array, values: Array) -> dict[str, Array]:
            shown = space.columns(values) if inputs else {}
            return {name: shown[name][:, None] for name in inputs} | {key: y[..., at] for key, at in columns.items()}

        tree = ast.Name(self.label) if symbols == [self.label] else expressions.parse(self.label)
        expressions.check_choices_in(tree, space)
        vectors = [symbol for symbol, entries in outputs.items() if len(entries) > 1]
        trial = variables(np.ones((1, len(reads))), example)
        compiled = expressions.compiled_of(tree, trial, trial, vectors)
        if (size := np.size(compiled(trial))) != 1:
            raise ValueError(
                f"{self.label!r} is a vector of {size} numbers, but one is needed. Take one entry, or use "
                f"{', '.join(expressions.REDUCTIONS)} or mfbo.Misfit."
            )

        def evaluate(y: Array, values: Array) -> Array:
            return np.broadcast_to(compiled(variables(y, values)), (*y.shape[:-1], 1))[..., 0].astype(float)

        return BoundFormula(reads, reads, evaluate, bool(inputs))
