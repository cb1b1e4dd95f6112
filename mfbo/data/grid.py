"""Rows of cells, from delimited text or a worksheet, as a table with a header and numbers."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mfbo.data.cells import AMBIGUOUS, Ambiguous, decimal_marks, fold, spells_number, to_number

MOST_CELLS = 2**27
#: The header is looked for in this many rows.
HEAD = 200

#: Its number as the user sees it, and its cells. An empty one is "".
Row = tuple[int, list[Any]]


def is_comment(cells: list[Any]) -> bool:
    return isinstance(cells[0], str) and (cells[0] == "#" or cells[0].startswith("# "))


def has_number(cells: list[Any]) -> bool:
    return any(spells_number(str(cell)) for cell in cells)


def header_signs(names: list[str], wanted: set[str]) -> tuple[int, int]:
    """How many of the folded names `wanted` a row holds, and how many of its first cells are words."""
    found = len(wanted.intersection(map(fold, names))) if wanted else 0
    return found, sum(not spells_number(name) for name in names[:50])


def refuse_headless(header: list[str], expected: Sequence[Any]) -> None:
    """`header` is the likeliest row, if any. Words that are only misspelt are left for whoever looks a column up."""
    if header and (not expected or header_signs(header, set(map(fold, expected)))[0]):
        return
    if not header or is_comment(header) or has_number(re.split(r"[\s;,|]", " ".join(header))):
        shown = f" The likeliest row is {header!r:.200}." if header else ""
        raise ValueError(
            f"The header seems to be missing.{shown} If the table has no header, name all its columns in order, "
            "with names=[...], or add a first row of names."
        )


def without_titles(rows: list[Row], names: list[str]) -> list[Row]:
    """For columns that the user has named: the rows from the first that holds a number, each with all the columns."""
    first = next((k for k, (_, cells) in enumerate(rows) if has_number(cells) and not is_comment(cells)), len(rows))
    positions = {fold(name): j for j, name in enumerate(names)}
    for line, cells in rows[:first]:
        if len(cells) == len(names) and any(positions.get(fold(cell), j) != j for j, cell in enumerate(cells)):
            raise ValueError(f"The row {line} is a header, {cells!r:.200}, in another order than names: drop names.")
    widths = [len(cells) for _, cells in rows[first:] if not is_comment(cells)]
    if widths and max(widths) < len(names):
        raise ValueError(f"names has {len(names)} names but the table has {max(widths)} columns: give one for each.")
    return rows[first:]


def as_table(
    rows: list[Row], names: list[str], text: Sequence[Any], decimal: str | None, point_is_usual: bool
) -> pd.DataFrame:
    """`rows` without comments, indexed by their numbers. See `read_table`.

    `point_is_usual` says that 1.234 is a little over one unless other cells show otherwise.
    """
    width = len(names)
    if hidden := [line for line, cells in rows if is_comment(cells) and len(cells) >= width > 1]:
        warnings.warn(f"Rows that begin with # are comments, and are left out: {hidden!r:.200}.", stacklevel=4)
    rows = [row for row in rows if not is_comment(row[1])]
    if width * len(rows) > MOST_CELLS:
        raise ValueError(f"The table has more than {MOST_CELLS:,} cells: keep only the columns that are used.")
    for line, cells in rows:
        if any(cell != "" for cell in cells[width:]):
            raise uneven(line, cells, width)
    grid = np.full((len(rows), width), "", dtype=object)
    for padded, (_, cells) in zip(grid, rows, strict=True):
        padded[: len(cells)] = cells[:width]
    columns = grid.T.tolist()
    unchanged = set(map(fold, text))
    kept = [fold(name) in unchanged for name in names]
    shown = [set() if decimal or own else decimal_marks(column) for column, own in zip(columns, kept, strict=True)]
    usual = {decimal} if decimal else set().union(*shown)
    converted = {
        j: _text(column) if kept[j] else _converted(column, shown[j] or usual, point_is_usual)
        for j, column in enumerate(columns)
    }
    lines = pd.Index([line for line, _ in rows], name="line", dtype=int)
    return pd.DataFrame(converted, index=lines).set_axis(names, axis=1)


def uneven(line: int, cells: list[Any], width: int) -> ValueError:
    return ValueError(
        f"The row {line} has {len(cells)} cells but there are names for {width} columns: {cells!r:.200}. "
        "Give each column a name, and quote any cell that holds the delimiter."
    )


def _text(column: list[Any]) -> Any:
    return np.array([np.nan if cell == "" else cell for cell in column], dtype=object)


def _converted(column: list[Any], marks: set[str], point_is_usual: bool) -> Any:
    """`marks` are the decimal marks that this column shows, or failing that, the table."""
    texts = [cell for cell in column if isinstance(cell, str)]
    joined, mark = "".join(texts), "," if marks == {","} else "."
    unsure = len(marks) > 1 or (not marks and (not point_is_usual or "," in joined))
    if len(texts) == len(column) and not unsure and "_" not in joined and (mark == "." or "." not in joined):
        try:
            return np.array(texts if mark == "." else [cell.replace(",", ".") for cell in texts], dtype=float)
        except ValueError:
            pass  # It has gaps or text.
    values: dict[str, Any] = {}
    for cell in set(texts):
        number = to_number(cell, mark)
        if number is None and len(marks) > 1:
            number = to_number(cell, ",")
        values[cell] = Ambiguous(cell) if unsure and AMBIGUOUS.fullmatch(cell) else cell if number is None else number
    read = [values[cell] if isinstance(cell, str) else float(cell) if type(cell) is int else cell for cell in column]
    if all(isinstance(cell, float) for cell in read) and not (joined and np.isnan(read).all()):
        return np.array(read)
    # Among other words, "None" and "NA" may be categories, so they are left for `cells.numbers` to take as gaps.
    return _text([own if own == own else cell for own, cell in zip(read, column, strict=True)])
