"""Tables as CSV, in which text stays text when a spreadsheet opens it."""

from collections.abc import Iterator, Sequence
from typing import TextIO

import pandas as pd

from mfbo.data.cells import as_text
from mfbo.loop.stored import Stored
from mfbo.records import Evaluation, output_names
from mfbo.tasks.history import listed

#: Runs are written about this many at a time.
CHUNK = 100_000


def write_table(table: pd.DataFrame, file: TextIO, header: bool = True) -> None:
    safe = table.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(as_text))
    # Only with this line ending is a cell that holds either of its characters quoted. Outside quotes it is then undone.
    parts = safe.rename(columns=as_text).to_csv(index=False, header=header, lineterminator="\r\n").split('"')
    parts[::2] = [part.replace("\r\n", "\n") for part in parts[::2]]
    file.write('"'.join(parts))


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
