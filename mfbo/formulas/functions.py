"""A formula that is a Python function of a dict of the outputs and the named inputs.

What it means is what it returns for one sample. It is also tried on many at once, which is far quicker, and every such
answer is checked against single calls: a function that sums over the wrong axis can return the right shape.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array, stream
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

#: A function is shown made-up outputs of these sizes and signs, to see which it reads on any of its branches.
TRIALS = (1.0, -1.0, 0.0, 1e-6, 1e6, -1e6)


class Watched(dict):
    """A dict that notes which of its entries are read."""

    def __init__(self, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        # With this overridden, `**y` and `dict(y)` go through `__getitem__`.
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.read.add(key)
        return super().pop(key, *default)

    def copy(self) -> dict[str, Any]:
        return {key: self[key] for key in self}

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()


@contextmanager
def _quietly() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class FunctionFormula(Formula):
    def __init__(self, function: Callable[[dict[str, Any]], Any], label: str) -> None:
        """`label` serves if the function has no name of its own."""
        name = getattr(function, "__name__", "")
        self.function, self.label = function, name if name.isidentifier() else label

    def bind(self, names: Names, space: Space, runs: Iterable[tuple[Array, Array]] = ()) -> BoundFormula:
        variables, inputs = variables_of(names), space.names if space.named else ()
        rng, everything = stream(0, "formula trials"), Calls.of(self, variables, names, space)
        made_up = np.array(TRIALS * 2)[:, None] * rng.lognormal(size=(2 * len(TRIALS), len(names)))
        trials = [*zip(made_up, space.sample(len(made_up), rng), strict=True), *runs]
        read, returned = zip(*(everything.watch(*trial) for trial in trials), strict=True)
        always = set.intersection(*read)
        if not any(returned) and (unknown := always - {*variables, *inputs}):
            key = min(unknown, key=str)
            raise MissingOutput(
                f"It has no output {key!r}, which the formula {self.label!r} uses. "
                f"{checks.choices(key, [*variables, *inputs])}"
            )
        # If it never got to its end, it may read anything.
        keys = set.union(*read) if any(returned) else {*variables, *inputs}
        reads, uses_inputs = _entries(keys, names), not keys.isdisjoint(inputs)
        calls = Calls.of(self, {key: own for key, own in variables.items() if key in keys}, reads, space, uses_inputs)
        return BoundFormula(reads, _entries(always, names), calls.evaluate, uses_inputs)


def _entries(keys: set[str], names: Names) -> Names:
    return tuple(dict.fromkeys(name for key, own in variables_of(names).items() if key in keys for name in own))


@dataclass(eq=False)
class Calls:
    """Calls of a function on arrays of outputs."""

    formula: FunctionFormula
    #: By key, its column, or a vector's columns.
    columns: dict[str, int | slice | Array]
    space: Space
    uses_inputs: bool
    #: False once it has been seen to go wrong on many samples at once.
    vectorised: bool = True

    @staticmethod
    def of(
        formula: FunctionFormula, variables: dict[str, Names], names: Names, space: Space, uses_inputs: bool = True
    ) -> "Calls":
        at = positions_of(names)
        columns = {key: columns_of(own, at) if len(own) > 1 else at[own[0]] for key, own in variables.items()}
        return Calls(formula, columns, space, uses_inputs)

    def _inputs(self, values: Array) -> dict[str, Array]:
        return named_inputs(self.space, values) if self.uses_inputs else {}

    def _points(self, values: Array) -> list[dict[str, Any]]:
        columns = {name: column.tolist() for name, column in self._inputs(values).items()}
        return [{name: column[row] for name, column in columns.items()} for row in range(len(values))]

    def _sample(self, outputs: Array, point: dict[str, Any]) -> dict[str, Any]:
        # Copies, as the function may change them.
        return point | {key: outputs[at].copy() for key, at in self.columns.items()}

    def watch(self, outputs: Array, values: Array) -> tuple[set[str], bool]:
        """The keys that one call reads, and whether it returned."""
        sample = Watched(self._sample(outputs, self._points(values[None])[0]))
        with _quietly(), suppress(Exception):
            self.formula.function(sample)
            return sample.read, True
        return sample.read, False

    def evaluate(self, outputs: Array, values: Array) -> Array:
        """With leading axes, `outputs` are draws, and whatever the function cannot take is undefined."""
        shape, drawn = outputs.shape[:-1], outputs.ndim > 2
        with _quietly():
            if drawn and self.vectorised:
                if (results := self._at_once(outputs, values)) is not None:
                    return results
                self.vectorised = False
            points = self._points(values)
            return np.reshape([self._one(outputs[at], points[at[-1]], drawn) for at in np.ndindex(shape)], shape)

    def _at_once(self, outputs: Array, values: Array) -> Array | None:
        shape = outputs.shape[:-1]
        samples = {name: np.broadcast_to(column, shape) for name, column in self._inputs(values).items()}
        # Views that cannot be written to, since copies would take as long as the function.
        outputs = np.broadcast_to(outputs, outputs.shape)
        samples |= {key: outputs[..., at] for key, at in self.columns.items()}
        try:
            results = np.asarray(self.formula.function(samples))
        except Exception:
            return None
        if results.shape != shape or results.dtype.kind not in "fiub":
            return None
        results = results.astype(float)
        # A maximum or a branch taken over all samples is right for some of them, but not at both extremes.
        ordered = results.ravel().argsort()
        rounding = 1e-9 * np.nan_to_num(np.abs(results.flat[ordered[len(ordered) // 2]]), posinf=0)
        for flat in {0, results.size - 1, ordered[0], ordered[len(ordered) // 2], ordered[-1]}:
            at, together = np.unravel_index(flat, shape), float(results.flat[flat])
            alone = self._one(outputs[at], self._points(values[at[-1], None])[0], drawn=True)
            if not math.isclose(together, alone, abs_tol=rounding) and (
                math.isfinite(alone) or math.isfinite(together)
            ):
                return None
        return results

    def _one(self, outputs: Array, point: dict[str, Any], drawn: bool) -> float:
        try:
            result = self.formula.function(self._sample(outputs, point))
        except Exception as error:
            # The module math says this of a root or a logarithm of a negative number.
            if drawn or isinstance(error, ArithmeticError) or re.match("math domain|expected a", str(error)):
                return np.nan
            error.add_note(f"It was raised by the formula {self.formula.label!r}, given the outputs of a run.")
            raise
        if isinstance(result, float):
            return result
        array = np.asarray(result)
        if array.size != 1 or array.dtype.kind not in "fiubc":
            if drawn:
                return np.nan
            raise TypeError(f"The formula {self.formula.label!r} must return one number, not {result!r:.200}.")
        return np.nan if array.imag.any() else float(array.real.item())
