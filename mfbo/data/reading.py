"""The one reader of delimited text, as people and spreadsheets save it."""

import csv
import io
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from mfbo import checks
from mfbo.data.cells import NUMBERS, fold, spells_number
from mfbo.data.grid import (
    HEAD,
    Row,
    as_table,
    has_number,
    header_signs,
    is_comment,
    refuse_headless,
    uneven,
    without_titles,
)

MOST_CHARACTERS = 2**27
#: In order of preference. A space stands for any run of blanks.
DELIMITERS = ("\t", ";", ",", "|", " ")
#: The delimiter and the header are judged from about this much of a file.
HEAD_CHARACTERS = 2**20


def read_table(
    path: Any,
    expected: Sequence[Any] = (),
    *,
    text: Sequence[Any] = (),
    names: list[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Every column of a file, or of an open text stream, indexed by line number.

    Cells that spell numbers become floats and gaps become NaN. A column without any number stays text. In a mixed one
    the other cells stay text, for `cells.numbers` to refuse with their row and column if that column is used.

    Parameters
    ----------
    expected
        Names that the header should hold, which tell it from any title above it. It need not hold them all.
    text
        Columns to leave as text, such as codes with leading zeros.
    names
        Of all the columns, in a file without a header.
    delimiter, decimal
        By default, what the file shows.
    """
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1):
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}.")
    checks.one_of("decimal", decimal, (None, *NUMBERS))
    content, marks = _content(path, encoding), [delimiter] if delimiter else DELIMITERS
    if names is None:
        delimiter, names, rows = _under_header(content, marks, expected)
    else:
        width = len(names)
        delimiter = max(marks, key=lambda mark: _fitting_rows(content, mark, width))
        rows = without_titles(list(_rows(content, delimiter)), names)
    for line, cells in rows if delimiter == " " else ():
        # Among aligned columns, nothing shows which cell is the empty one.
        if len(cells) < len(names) and not is_comment(cells):
            raise uneven(line, cells, len(names))
    return as_table(rows, names, text, decimal, point_is_usual=delimiter != ";")


def _under_header(content: str, marks: Sequence[str], expected: Sequence[Any]) -> tuple[str, list[str], list[Row]]:
    """The delimiter, the header's names, and the rows below it."""
    wanted = set(map(fold, expected))
    score, delimiter, start = max((_layout(content, mark, wanted) for mark in marks), key=lambda layout: layout[0])
    rows = islice(_rows(content, delimiter), start, None)
    header = next(rows)[1] if score else []
    names = header and _names(header, delimiter)
    refuse_headless(names if score and score[0] else header, expected)
    # Files joined end to end repeat their header.
    return delimiter, names, [row for row in rows if row[1] != header]


def _content(path: Any, encoding: str) -> str:
    if not isinstance(path, str | os.PathLike | io.TextIOBase):
        raise TypeError(f"path must be a file's path or an open text file, not {type(path).__name__}.")
    try:
        if isinstance(path, io.TextIOBase):
            content = path.read(MOST_CHARACTERS + 1)
        else:
            with Path(path).expanduser().open(encoding=encoding) as file:
                content = file.read(MOST_CHARACTERS + 1)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"The file is not text in the encoding {encoding!r} ({error}). Save it as CSV UTF-8, or name its encoding, "
            'such as encoding="cp1252" or encoding="utf-16". For a workbook, use Data.from_excel.'
        ) from None
    if len(content) > MOST_CHARACTERS:
        raise ValueError(f"The file has more than {MOST_CHARACTERS:,} characters: keep only the columns that are used.")
    return unicodedata.normalize("NFC", content.removeprefix("\ufeff"))


def _rows(content: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, each with the line that it begins on."""
    lines: Any = io.StringIO(content, newline=None)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            # An unclosed quote would swallow the rows after it.
            if reader.line_num > line and any(_swallows(cell, delimiter, len(cells)) for cell in cells):
                raise csv.Error("a quote is opened and not closed")
            if any(stripped := list(map(str.strip, cells))):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"The row {line} cannot be read: {error}. Check its quotes.") from None


def _swallows(cell: str, delimiter: str, width: int) -> bool:
    later = (line.split(delimiter) for line in cell.split("\n")[1:])
    return any(len(parts) >= max(width, 2) and any(map(spells_number, parts)) for parts in later)


def _names(cells: list[str], delimiter: str) -> list[str]:
    """NumPy and many solvers write their header as a comment."""
    if cells[0] == "#" and delimiter == " ":
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _head(content: str, delimiter: str) -> list[list[str]]:
    """The first rows, which are whole however wide the table is."""
    end = content.find("\n", HEAD_CHARACTERS)
    rows, head = [], content[: end if end > 0 else HEAD_CHARACTERS]
    try:
        for _, cells in islice(_rows(head, delimiter), HEAD):
            rows.append(cells)
    except ValueError:
        pass  # It is reported if this delimiter is chosen.
    return rows


def _layout(content: str, delimiter: str, wanted: set[str]) -> tuple[tuple[Any, ...], str, int]:
    """How well the delimiter suits the file, itself, and the position of the header among the rows."""
    best: tuple[Any, ...] = ()
    rows, start = _head(content, delimiter), 0
    stronger = list(takewhile(delimiter.__ne__, DELIMITERS[:-1]))
    widths = Counter(len(cells) for cells in rows)
    for position, cells in enumerate(rows):
        widths[len(cells)] -= 1
        names = [name for name in _names(cells, delimiter) if name]
        found, words = header_signs(names, wanted)
        fitting = widths[len(_names(cells, delimiter))] / max(len(rows) - position - 1, 1)
        # Names that hold another delimiter are a sign of the wrong one, as is a header wider than its rows.
        whole = not any(mark in name for name in names for mark in stronger)
        score = (found, whole, fitting > 0.5 or position == len(rows) - 1 == 0, words)
        if (words or found) and (not best or score > best):
            best, start = score, position
    return best, delimiter, start


def _fitting_rows(content: str, delimiter: str, width: int) -> tuple[int, int]:
    """How well the delimiter suits a file without a header: its rows of numbers with so many cells, and with any."""
    rows = [cells for cells in _head(content, delimiter) if has_number(cells)]
    return sum(len(cells) >= width and not any(cells[width:]) for cells in rows), len(rows)
