"""A sheet of a workbook, through pandas' calamine engine, which reads every format that Excel saves."""

import os
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CellError, MergedCellsNotSupported

from mfbo import checks
from mfbo.data import cells
from mfbo.data.grid import HEAD, Row, as_table, header_signs, refuse_headless, without_titles

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: From A1 to the last cell in use.
MOST_SHEET_CELLS = 20_000_000


def read_sheet(
    path: Any,
    expected: Sequence[Any] = (),
    *,
    text: Sequence[Any] = (),
    names: list[str] | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """As `read_table`, indexed by row number. Without `sheet`, it is the one whose header holds most of `expected`."""
    if not isinstance(path, str | os.PathLike) and not hasattr(path, "read"):
        raise TypeError(f"path must be a workbook's path or an open binary file, not {type(path).__name__}.")
    checks.one_of("decimal", decimal, (None, *cells.NUMBERS))
    try:
        # As a Path, since pandas would fetch a string that looks like an address.
        with pd.ExcelFile(path if hasattr(path, "read") else Path(path).expanduser(), engine="calamine") as book:
            sheets = {name: rows for name in _candidates(book, sheet) if (rows := _rows(book, name))}
    except CalamineError as error:
        raise ValueError(
            f"The file cannot be read as a workbook ({error}). Save it as .xlsx, without a password. "
            "For delimited text, use Data.from_csv."
        ) from None
    wanted = set() if names else set(map(cells.fold, expected))
    headers = {name: _header(rows, wanted) for name, rows in sheets.items()}
    chosen = _only_best({name: found for name, (found, _) in headers.items()})
    if names is None:
        found, start = headers[chosen]
        (_, header), *rows = sheets[chosen][start:]
        names = [str(cell) for cell in header]
        refuse_headless(names if found or header_signs(_filled(header), wanted)[1] else [], expected)
        # Notes beside the table stand in columns without a name.
        names += [""] * (max(len(own) for _, own in sheets[chosen]) - len(names))
        rows = [row for row in rows if row[1] != header]
    else:
        margin = min(next(j for j, cell in enumerate(own) if cell != "") for _, own in sheets[chosen])
        rows = without_titles([(line, own[margin:]) for line, own in sheets[chosen]], names)
    table = as_table(rows, names, text, decimal, point_is_usual=True)
    table = table[table.loc[:, table.columns != ""].notna().any(axis=1)]
    _warn_uncalculated(table, expected)
    return table


def _candidates(book: pd.ExcelFile, sheet: Any) -> list[str]:
    names = [str(name) for name in book.sheet_names]
    if sheet is None:
        return names
    if isinstance(sheet, int | np.integer) and not isinstance(sheet, bool) and 0 <= sheet < len(names):
        return [names[sheet]]
    if not (found := cells.matches(sheet, names)):
        raise ValueError(f"sheet={sheet!r} is not in the workbook. {checks.choices(sheet, names)}")
    return [names[found[0]]]


def _rows(book: pd.ExcelFile, name: str) -> list[Row]:
    """Those that hold anything, each up to its last entry."""
    # The engine is asked itself: pandas leaves out which cells are merged, and shows errors as empty cells.
    try:
        sheet = book.book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.book.get_sheet_by_name(name, load_merged_cells=False), []
    height, width = np.add(sheet.end or (0, 0), 1)
    if height * width > MOST_SHEET_CELLS:
        raise ValueError(
            f"The sheet {name!r} reaches row {height:,} and column {width:,}, which is more than "
            f"{MOST_SHEET_CELLS:,} cells: delete any stray cell far from the table, or choose another with sheet=."
        )
    grid = np.array(sheet.to_python(skip_empty_area=False, preserve_errors=True), dtype=object, ndmin=2)
    for (top, left), (bottom, right) in merged:
        if top < grid.shape[0] and left < grid.shape[1]:
            # A merged cell holds for every row beside it. Text across columns is a title or a remark.
            grid[top : bottom + 1, left : (left if isinstance(grid[top, left], str) else right) + 1] = grid[top, left]
    rows = []
    for position in np.flatnonzero((grid != "").any(axis=1)).tolist():
        own = list(map(_plain, grid[position]))
        while own and own[-1] == "":
            own.pop()
        if own:
            rows.append((position + 1, own))
    return rows


def _plain(cell: Any) -> Any:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell).strip()
    # A workbook has no whole numbers of its own, but a name or a category that is one must not end in .0.
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _filled(row: list[Any]) -> list[str]:
    return [str(cell) for cell in row if cell != ""]


def _header(rows: list[Row], wanted: set[str]) -> tuple[int, int]:
    """How many of the folded names `wanted` the likeliest header holds, and its position among `rows`."""
    signs = [header_signs(_filled(own), wanted) for _, own in rows[:HEAD]]
    start = signs.index(max(signs))
    return signs[start][0], start


def _only_best(found: dict[str, int]) -> str:
    if not found:
        raise ValueError("There is no table: the workbook, or the sheet that was asked for, is empty.")
    best = [name for name, count in found.items() if count == max(found.values())]
    if len(best) > 1:
        reason = "each have the columns" if found[best[0]] else "could each hold the table"
        raise ValueError(
            f"The sheets {best!r:.300} {reason}. Choose one with sheet={best[0]!r}, or give one for each level, "
            f"cheapest first, as in sheet={{'coarse': {best[0]!r}, 'fine': {best[1]!r}}}."
        )
    return best[0]


def _warn_uncalculated(table: pd.DataFrame, expected: Sequence[Any]) -> None:
    """A script that writes formulas saves nothing, or zero, as their results."""
    positions = cells.locate(table, expected)
    used = table.iloc[:, positions[positions >= 0]]
    if len(table) > 1 and len(blank := used.columns[(used.isna() | used.isin([0.0])).all()]):
        warnings.warn(
            f"The columns {blank.tolist()!r:.200} are empty or zero throughout. If they hold formulas, those have not "
            "been calculated: open the workbook in a spreadsheet program and save it.",
            stacklevel=5,
        )
