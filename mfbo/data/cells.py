"""Names and numbers as people type them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array

#: What stands for a gap in a column of numbers.
GAPS = frozenset({"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"})
#: A number by its decimal mark. Groups of thousands must be complete, so that a slip is not read as one.
NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?P<group>[{other} '’])\d{{3}}(?:(?P=group)\d{{3}})*(?!\d*[ed])|\d+)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+|d[+-]\d+)?|[+-]?inf(?:inity)?"
    )
    for mark, other in (".,", ",.")
}
#: 1,234 and 1.234 are numbers under both conventions, a thousand times apart.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
#: A spreadsheet reads a cell that begins with one of these as a formula.
FORMULA = ("=", "+", "-", "@")


def fold(name: Any) -> str:
    """A name without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\ufeff", "").casefold().split())


def matches(name: Any, known: Sequence[Any]) -> list[int]:
    """Where `name` is among `known`: exactly if it can be, or else whatever its letter case and spaces."""
    exact = [j for j, entry in enumerate(known) if entry == name or str(entry).strip() == str(name)]
    folded = fold(name)
    return exact or [j for j, entry in enumerate(known) if fold(entry) == folded]


def locate(frame: pd.DataFrame, names: Sequence[Any]) -> Array:
    """The position of the column that a user means by each name: -1 where there is none, and -2 for several."""
    header, found = frame.columns.tolist(), np.full(len(names), -1)
    for spelling, wanted in ((_same, _same), (lambda entry: str(entry).strip(), str), (fold, fold)):
        if not (absent := np.flatnonzero(found == -1).tolist()):
            break
        positions: dict[Any, int] = {}
        for j, key in enumerate(map(spelling, header)):
            positions[key] = -2 if key in positions else j
        found[absent] = [positions.get(wanted(names[k]), -1) for k in absent]
    return found


def _same(name: Any) -> Any:
    return name


def find_columns(frame: pd.DataFrame, names: Sequence[Any], argument: str) -> Array:
    """The position of the one column that a user means by each of `names`, given as `argument`."""
    for name in names:
        if not pd.api.types.is_hashable(name):
            raise TypeError(f"{argument} needs the name of one column here, not {name!r:.200}.")
    found = locate(frame, names)
    for name in (names[k] for k in np.flatnonzero(found < 0).tolist()):
        if not (twins := matches(name, frame.columns.tolist())):
            raise ValueError(f"{argument} names the column {name!r}, which is absent. {checks.choices(name, frame)}")
        raise ValueError(f"Columns {twins[0] + 1} and {twins[1] + 1} are both named {name!r}: rename one of them.")
    return found


def find_column(frame: pd.DataFrame, name: Any, argument: str = "columns") -> pd.Series:
    """The one column of `frame` that a user means by `name`, given as `argument`."""
    return frame.iloc[:, find_columns(frame, [name], argument)[0]]


def to_number(text: str, decimal: str = ".") -> float | None:
    """The number that `text` spells with this decimal mark; NaN for a gap, and None for anything else."""
    # Compatibility folding would turn 10² into 102.
    text = " ".join(text.lower().replace("\N{MINUS SIGN}", "-").split())
    if text in GAPS:
        return np.nan
    if not (match := NUMBERS[decimal].fullmatch(text)):
        return None
    return float(text.replace(match["group"] or " ", "").replace(decimal, ".").replace("d", "e"))


def spells_number(text: str) -> bool:
    return any(map(str.isdigit, text)) and any(to_number(text, mark) is not None for mark in NUMBERS)


def decimal_marks(cells: Sequence[Any]) -> set[str]:
    """The decimal marks that some of the text among `cells` can only be read with."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    joined = "".join(texts)

    def needs(mark: str, other: str) -> bool:
        # A repeated mark can only group thousands.
        suspects = (
            (text for text in texts if mark in text or text.count(other) > 1)
            if other in joined or mark in joined
            else ()
        )
        return any(to_number(text, mark) is not None and to_number(text, other) is None for text in suspects)

    return {mark for mark, other in (".,", ",.") if needs(mark, other)}


def place(column: pd.Series, row: Any) -> str:
    """A cell, for a message. A file's table is indexed by line, so its rows are those that an editor shows."""
    return f"row {column.index[int(row)]}, column {column.name!r}"


def as_text(cell: Any) -> Any:
    """`cell`, with an apostrophe in front if a spreadsheet would take it for a formula."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(FORMULA) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky else cell


def unprotected(cell: Any) -> Any:
    """The inverse of `as_text`."""
    return cell[1:] if isinstance(cell, str) and cell and as_text(cell[1:]) == cell else cell


def entries(column: pd.Series) -> list[Any]:
    """Its cells: None for a gap, a float for a number (or text that plainly spells one), and the rest unchanged."""

    def read(cell: Any) -> Any:
        if isinstance(cell, str):
            number = None if "," in cell or isinstance(cell, Ambiguous) else to_number(cell)
            cell = cell if number is None else number
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            return None
        return float(cell) if pd.api.types.is_number(cell) and not isinstance(cell, complex) else cell

    return [read(cell) for cell in column.tolist()]


class Ambiguous(str):
    """A cell that is a number under either decimal mark, in a file that does not show which it uses."""


def numbers(column: pd.Series, remedy: str = "") -> Array:
    """A column as floats, NaN at its gaps. Anything else is refused with its row and column."""
    if pd.api.types.is_any_real_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    cells = entries(column)
    for row, cell in enumerate(cells):
        if isinstance(cell, Ambiguous):
            raise ValueError(
                f"{str(cell)!r} at {place(column, row)} is ambiguous, as its mark may begin decimals or group "
                'thousands: say which mark begins decimals, with decimal="." or decimal=",".'
            )
        if cell is not None and not isinstance(cell, float):
            raise ValueError(f"{cell!r:.80} at {place(column, row)} is not a number: correct it{remedy}.")
    return np.array(cells, dtype=float)
