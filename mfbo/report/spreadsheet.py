"""Tables as CSV, in which text stays text when a spreadsheet opens it."""

from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import pandas as pd

from mfbo.loop.stored import Stored
from mfbo.records import Evaluation, output_names
from mfbo.tasks.history import listed

#: A spreadsheet reads a cell that begins with one of these as a formula.
FORMULA = ("=", "+", "-", "@")
#: Runs are written about this many at a time.
CHUNK = 100_000


def as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and (cell.lstrip().startswith(FORMULA) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky else cell


def write_table(table: pd.DataFrame, file: TextIO, header: bool = True) -> None:
    safe = table.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(as_text))
    # With this line ending, a cell that holds either of its characters is quoted.
    safe.rename(columns=as_text).to_csv(file, index=False, header=header, lineterminator="\r\n")


def write_csv(stored: Stored, file: TextIO) -> None:
    """A row per run, with the columns of `Result.history`."""
    evaluations = listed(stored.study)
    names = output_names(evaluations)
    for position, chunk in enumerate(_chunks(evaluations)):
        write_table(stored.history(chunk, names), file, header=position == 0)


def _chunks(evaluations: Sequence[Evaluation]) -> Iterator[list[Evaluation]]:
    chunk: list[Evaluation] = []
    runs = 0
    for evaluation in evaluations:
        if runs >= CHUNK:
            yield chunk
            chunk, runs = [], 0
        chunk.append(evaluation)
        runs += len(evaluation.ok)
    yield chunk
