"""The columns of a user's table as inputs, measurements and levels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array
from mfbo.data import cells

#: More choices than this are a column of identifiers, and each would cost a model a feature.
MOST_CHOICES = 200
#: "12%", "$5", "1.5 m" or a date. A few such texts serve as categories; many are a quantity.
DECORATED = re.compile(r"\W{0,3}\d")
MOST_DECORATED = 5
SINGLE_PRECISION = 1e-7


@dataclass(frozen=True)
class Codes:
    """What a table writes in place of a failed run's output."""

    numbers: tuple[float, ...] = ()
    #: Folded.
    words: tuple[str, ...] = ()

    @staticmethod
    def of(missing: Any) -> "Codes":
        given = list(missing) if pd.api.types.is_list_like(missing) else [] if missing is None else [missing]
        if not all(isinstance(code, str) or checks.is_number(code) for code in given):
            raise TypeError(f"missing must be a number, a word or a list, such as [-1, 'FAIL'], not {missing!r:.200}.")
        numbers = (cells.to_number(code) if isinstance(code, str) else float(code) for code in given)
        words = (cells.fold(code) for code in given if isinstance(code, str))
        return Codes(tuple(number for number in numbers if number is not None), tuple(words))


def measurements(frame: pd.DataFrame, positions: Array, codes: Codes) -> tuple[Array, Array]:
    """Some columns as finite numbers, with NaN at gaps and codes; and where the codes are. Both are (rows, columns)."""
    kinds, dtypes = pd.factorize(frame.dtypes.to_numpy()[positions])
    numeric = np.array([*map(pd.api.types.is_any_real_numeric_dtype, dtypes)], dtype=bool)[kinds]
    # By columns, as pandas holds them.
    values, coded = np.empty((len(positions), len(frame))), np.zeros((len(positions), len(frame)), bool)
    values[numeric] = frame.iloc[:, positions[numeric]].to_numpy(dtype=float, na_value=np.nan).T
    for j in np.flatnonzero(~numeric):
        column = frame.iloc[:, positions[j]]
        if codes.words:
            coded[j] = [isinstance(cell, str) and cells.fold(cell) in codes.words for cell in column.tolist()]
        values[j] = cells.numbers(column.mask(coded[j]), ", or if it marks a failed run, list it in missing=")
    for code in codes.numbers:
        # A solver in single precision writes -999.9 as -999.900024.
        coded |= np.isclose(values, code, rtol=SINGLE_PRECISION * (code % 1 != 0 or abs(code) > 1e7), atol=0)
    values[coded] = np.nan
    if np.isinf(values).any():
        j, row = np.argwhere(np.isinf(values))[0]
        place = cells.place(frame.iloc[:, positions[j]], row)
        raise ValueError(f"The value at {place} is infinite: correct it, leave it empty, or list it in missing=.")
    return values.T, coded.T


def _refuse_gaps(column: pd.Series, gaps: Any) -> None:
    if np.any(gaps):
        raise ValueError(
            f"The value at {cells.place(column, np.argmax(gaps))} is missing or infinite, and a run needs it: "
            "fill it in or remove the row."
        )


def quantities(column: pd.Series, remedy: str = "") -> Array:
    """Finite numbers without gaps."""
    values = cells.numbers(column, remedy)
    _refuse_gaps(column, ~np.isfinite(values))
    return values


def input_values(column: pd.Series, categorical: bool) -> Array:
    """Floats, or objects for a category. A column that mixes numbers and text holds a slip, unless declared."""
    if categorical or isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(column) == "boolean":
        return _categories(column)
    if not pd.api.types.is_numeric_dtype(column):
        distinct = {cell for cell in cells.entries(column.drop_duplicates()) if cell is not None}
        texts = [cell for cell in distinct if isinstance(cell, str)]
        quantity = any(cells.spells_number(text) for text in texts) or (
            sum(bool(DECORATED.match(text)) for text in texts) > max(MOST_DECORATED, len(texts) / 2)
        )
        if texts and len(texts) == len(distinct) and not quantity:
            return _categories(column, strict=True)
    return quantities(column, f", or if the column holds categories, pass categorical=[{column.name!r}]")


def _categories(column: pd.Series, strict: bool = False) -> Array:
    listed = [cell.strip() if isinstance(cell, str) else cell for cell in column.tolist()]
    _refuse_gaps(column, column.isna().to_numpy() | [cell == "" for cell in column.astype(str).str.strip()])
    distinct = list(dict.fromkeys(listed))
    if len(distinct) > MOST_CHOICES:
        raise ValueError(
            f"The input {column.name!r} has {len(distinct)} categories, such as {distinct[0]!r:.80}, and the most is "
            f"{MOST_CHOICES}. If it only names the runs, leave it out of inputs; otherwise describe it by numbers."
        )
    # A file's text and the frame that pandas reads from it must give the same choices.
    if all(cells.fold(cell) in ("true", "false") for cell in distinct):
        listed = [cells.fold(cell) == "true" for cell in listed]
    elif all(isinstance(cell, str) and re.fullmatch(r"0|-?[1-9]\d{0,17}", cell) for cell in distinct):
        listed = [int(cell) for cell in listed]
    elif strict:
        spellings: dict[str, Any] = {}
        for cell in distinct:
            if (first := spellings.setdefault(cells.fold(cell), cell)) != cell:
                raise ValueError(
                    f"{cell!r} at {cells.place(column, listed.index(cell))} differs from {first!r} only in case or "
                    f"spacing. Spell them alike, or to keep them apart, pass categorical=[{column.name!r}]."
                )
    return np.fromiter(listed, dtype=object)


def _key(label: Any) -> Any:
    number = cells.to_number(str(label))
    return cells.fold(label) if number is None or np.isnan(number) else number


def positions(column: pd.Series, known: Sequence[Any]) -> Array:
    """Each cell's position among `known`, whatever its case, spaces or way of writing a number; -1 if it is none."""
    keys = [_key(label) for label in known]
    loose = {key: position for position, key in enumerate(keys) if keys.count(key) == 1}
    exact = {label: position for position, label in enumerate(known)}
    codes, distinct = pd.factorize(column)
    return np.array([*(exact.get(cell, loose.get(_key(cell), -1)) for cell in distinct), -1], dtype=int)[codes]


def level_positions(column: pd.Series, levels: Sequence[Any]) -> Array:
    _refuse_gaps(column, column.isna())
    found = positions(column, levels)
    if (found < 0).any():
        row = (found < 0).argmax()
        cell = column.tolist()[row]
        raise ValueError(
            f"The fidelity {cell!r:.80} at {cells.place(column, row)} is not among levels. "
            f"{checks.choices(cell, levels)} Correct it, add it to levels, or remove its rows."
        )
    return found
