"""The [data] of a study's file."""

from pathlib import Path
from typing import Any

import pandas as pd

from mfbo.cli.tables import Table, keywords_of
from mfbo.data import Data, cells
from mfbo.data.histories import FIDELITY, is_history, study_categories, study_levels
from mfbo.data.layout import listed, mentioned
from mfbo.data.reading import read_table
from mfbo.data.workbooks import SUFFIXES, read_sheet
from mfbo.fidelities import Fidelities
from mfbo.space import Space


def read_data(table: Table, space: Space, fidelities: Fidelities) -> Data:
    """The inputs and levels are the study's own, unless the table says otherwise."""
    path = _files(table, fidelities)
    excel = _are_workbooks(table, path)
    read = Data.from_excel if excel else Data.from_csv
    keywords = dict(table.only(["file", *keywords_of(read)[1:]]).entries)
    del keywords["file"]
    for key in ("sheet", "names"):
        if isinstance(keywords.get(key), dict):
            keywords[key] = _by_level(table.table(key), fidelities)
    with table.blamed():
        inputs = listed("inputs", keywords.get("inputs", space.names))
        categories = [name for name in study_categories(space) if name in inputs]
        keywords["categorical"] = [*{*categories, *listed("categorical", keywords.get("categorical", ()))}]
        if isinstance(path, dict) or isinstance(keywords.get("sheet"), dict):
            keywords = {"inputs": inputs, "outputs": table.need("outputs", '["drag", "lift"]')} | keywords
        elif not is_history(frame := _peek(table, path, excel, inputs)):
            keywords = {"inputs": inputs} | _one_table(table, frame, fidelities) | keywords
        data = read(path, **keywords)
        data.evaluations(space, fidelities)
    return data


def _files(table: Table, fidelities: Fidelities) -> Path | dict[Any, Path]:
    if not isinstance(table.get("file"), dict):
        return table.file()
    return {
        label: Table(table.path, table.name, {"file": name}).file()
        for label, name in _by_level(table.table("file"), fidelities).items()
    }


def _are_workbooks(table: Table, path: Path | dict[Any, Path]) -> bool:
    kinds = {own.suffix.lower() in SUFFIXES for own in mentioned(path)}
    if len(kinds) != 1:
        raise table.error("needs a file for each level that has runs, all workbooks or all delimited text.", "file")
    return kinds.pop()


def _by_level(table: Table, fidelities: Fidelities) -> dict[Any, Any]:
    """Its entries by the study's levels, in their order. TOML's keys are always text."""
    found = {}
    for key, entry in table.entries.items():
        with table.blamed(key):
            named = [] if fidelities.continuous else cells.matches(key, fidelities.labels)
            number = cells.to_number(key)
            label = fidelities.labels[named[0]] if named else key if number is None else number
            level = fidelities.level(label)
        if level in found:
            raise table.error("this level is given twice.", key)
        found[level] = label if fidelities.continuous else fidelities.label(level), entry
    return dict(found[level] for level in sorted(found))


def _peek(table: Table, path: Path, excel: bool, inputs: list[str]) -> pd.DataFrame:
    read: Any = read_sheet if excel else read_table
    expected = [*mentioned(inputs, table.get("outputs"), table.get("fidelity")), FIDELITY]
    options = table.some(["sheet", "delimiter", "decimal", "encoding"])
    return read(path, expected, names=table.get("names", list), **options)


def _one_table(table: Table, frame: pd.DataFrame, fidelities: Fidelities) -> dict[str, Any]:
    """The levels of a table that is not an export: a column names them, or each has columns of its own."""
    outputs = table.need("outputs", '["drag", "lift"]')
    if "fidelity" in table:
        return {"levels": study_levels(cells.find_column(frame, table.get("fidelity"), "fidelity"), fidelities)}
    wide = isinstance(outputs, dict) and all(isinstance(own, list | dict) for own in outputs.values())
    if wide and not fidelities.continuous:
        return {"levels": list(fidelities.labels)}
    if fidelities.count > 1 and "levels" not in table:
        table.need("fidelity", '"solver" (the column that names each run\'s level)')
    return {}
