"""The [inputs] and [pool] of a study's file."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mfbo import checks
from mfbo.cli.tables import Table
from mfbo.data import cells
from mfbo.data.columns import positions
from mfbo.data.reading import read_table
from mfbo.fidelities import Fidelities
from mfbo.space import Categorical, Fixed, Integer, Pool, Real, Space, as_space
from mfbo.space.described import variable_from_description
from mfbo.space.variables import Variable, as_variable

READING = ("delimiter", "decimal", "encoding")


def read_space(document: Table) -> Space:
    if ("inputs" in document) == ("pool" in document):
        raise document.error("it needs either [inputs], with lines such as twist = [-5, 5], or a [pool], and not both.")
    if "pool" in document:
        return _pool(document.table("pool").only(("file", "columns", "label", "text", *READING)))
    inputs, variables = document.table("inputs"), {}
    for name in inputs.entries:
        with inputs.blamed(name):
            variables[name] = _variable(inputs, name)
    if not any(variable.size > 1 for variable in variables.values()):
        raise inputs.error("nothing varies. Add a line such as: twist = [-5, 5]")
    return as_space(variables)


def _variable(inputs: Table, name: str) -> Variable:
    entry = inputs.get(name)
    if checks.is_number(entry):
        return Fixed(entry)
    if isinstance(entry, str) or (isinstance(entry, list) and entry and all(isinstance(part, str) for part in entry)):
        return Categorical([entry] if isinstance(entry, str) else entry)
    if isinstance(entry, list) and len(entry) == 2 and all(map(checks.is_number, entry)):
        return as_variable(entry)
    if not isinstance(entry, dict):
        raise ValueError(f"{entry!r} is not an input. Write [low, high], {{ choices = [...] }}, or one fixed number.")
    table = inputs.table(name)
    if "choices" in table:
        return Categorical(table.only(["choices"]).get("choices", list))
    if "distribution" in table:
        return read_distribution(entry)
    return read_range(table.only(("low", "high", "log", "step", "integer", "choices", "distribution")))


def read_distribution(entry: dict[str, Any]) -> Any:
    parameters = {key: checks.finite(key, value) for key, value in entry.items() if key != "distribution"}
    try:
        return variable_from_description(
            {"kind": "distribution", "name": entry["distribution"], "keywords": parameters}
        )
    except TypeError:
        raise ValueError(
            f"{list(parameters)} are not the parameters of scipy.stats.{entry['distribution']}. "
            'Write it like { distribution = "norm", loc = 10, scale = 1 }.'
        ) from None


def read_range(table: Table) -> Real | Integer:
    low, high, log = table.need("low", "0"), table.need("high", "1"), table.get("log", bool, False)
    if not table.get("integer", bool):
        return Real(low, high, log, table.get("step"))
    if "step" in table:
        raise table.error("an integer moves in steps of 1. Drop one of the two.", "step")
    return Integer(low, high, log)


def read_choice(name: str, written: str, choices: Sequence[Any]) -> Any:
    """The one of `choices` that a word on the command line means."""
    position = positions(pd.Series([written], dtype=object), choices)[0]
    if position < 0:
        raise ValueError(f"{name}={written!r} is not known. {checks.choices(written, choices)}")
    return choices[position]


def read_fidelity(written: str | None, fidelities: Fidelities) -> Any:
    if written is None:
        return None
    if not fidelities.continuous:
        return read_choice("--fidelity", written, fidelities.labels)
    setting = cells.to_number(written.strip())
    return fidelities.label(fidelities.level(written if setting is None else setting))


def is_text(column: pd.Series) -> bool:
    filled = column.dropna().tolist()
    return bool(filled) and not any(isinstance(cell, float | cells.Ambiguous) for cell in filled)


def _pool(table: Table) -> Pool:
    columns, label = table.get("columns", list), table.get("label", str)
    labels = [label] if label else []
    with table.blamed():
        text = [*labels, *table.get("text", list, [])]
        frame = read_table(table.file(), [*(columns or []), *labels], text=text, **table.some(READING))
        index = cells.find_column(frame, label, "label") if label else None
        chosen = {}
        for name in columns or [name for name in frame.columns if name and (index is None or name != index.name)]:
            column = cells.find_column(frame, name)
            if not is_text(column):
                numbers = cells.numbers(column, f', or list the column under text = ["{name}"]')
                # A solver that reads a count may refuse 3.0.
                chosen[name] = (
                    numbers.astype(int)
                    if (numbers == numbers.round()).all() and abs(numbers).max() < 2**53
                    else numbers
                )
            else:
                chosen[name] = column.to_numpy()
        rows = list(range(1, len(frame) + 1)) if index is None else index.tolist()
        return Pool(pd.DataFrame(chosen, index=rows))
