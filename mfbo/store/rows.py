"""Requests and evaluations as rows of the store, and back. A block of runs is one row."""

import json
import sqlite3
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.records import Evaluation, Failure, Request
from mfbo.space import Space
from mfbo.store import database
from mfbo.store.database import FIRST_CONTROL, to_json
from mfbo.store.notes import Notes
from mfbo.store.redaction import redact_former

ADD_REQUEST = f"INSERT OR IGNORE INTO requests VALUES ({', '.join('?' * 13)})"
ADD_RESULT = f"INSERT OR IGNORE INTO results VALUES ({', '.join('?' * 15)})"

#: The rows of the requests by id, and of the results in the order they were told, without their checksums.
Rows = tuple[list[tuple], list[tuple]]


def checksum(row: tuple) -> int:
    # SQLite does not keep the sign of a zero.
    plain = [cell + 0.0 if isinstance(cell, float) else cell for cell in row if not isinstance(cell, bytes)]
    total = zlib.crc32(to_json(plain).encode())
    for cell in row:
        if isinstance(cell, bytes):
            total = zlib.crc32(cell, total)
    return total


def _blob(array: Array | None) -> bytes | None:
    return None if array is None else array.astype("<f8", copy=False).tobytes()


def _array(blob: bytes | None, *shape: int) -> Any:
    return None if blob is None else np.frombuffer(blob, "<f8").reshape(shape)


def _text(text: str) -> str:
    # A message may quote a file name that is not valid Unicode, which SQLite would refuse.
    return text.encode(errors="backslashreplace").decode()


def request_row(key: int, request: Request) -> tuple:
    row = (
        key,
        time.time(),
        float(request.level),
        json.dumps(request.fidelity if isinstance(request.fidelity, str | int | float) else repr(request.fidelity)),
        len(request),
        float(request.cost),
        str(request.seed),
        request.origin,
        int(request.block),
        None if request.tag is None else to_json(request.tag),
        _blob(request.values),
        request.question,
    )
    return *row, checksum(row)


def result_row(key: int, evaluation: Evaluation, position: int) -> tuple:
    failure = evaluation.failure
    row = (
        key,
        position,
        time.time(),
        len(evaluation.ok) - int(np.count_nonzero(evaluation.ok)),
        float(evaluation.cost),
        None if evaluation.seconds is None else float(evaluation.seconds),
        *((failure.kind, _text(failure.reason), _text(failure.traceback)) if failure else (None, None, None)),
        to_json(evaluation.names),
        np.packbits(evaluation.ok).tobytes(),
        _blob(evaluation.outputs),
        _blob(evaluation.noise_std),
        _blob(evaluation.gradient),
    )
    return *row, checksum(row)


@dataclass(frozen=True)
class StoredRuns:
    """What a store holds."""

    #: The loop's own, by id, pending ones included.
    requests: list[Request]
    #: In the order they were told.
    evaluations: list[Evaluation]
    #: From `data=`.
    given: list[Evaluation]
    controls: list[Evaluation]


def fetch(connection: sqlite3.Connection, path: Path) -> Rows:
    """Every row, as today's format has it. A damaged store is refused."""
    database.check_structure(connection, path)
    requests = connection.execute("SELECT * FROM requests ORDER BY id").fetchall()
    results = connection.execute("SELECT * FROM results").fetchall()
    if database.format_of(connection) == 1:
        requests = [(*row, 0) for row in requests]
        results = [(*row[:7], *(text and redact_former(text) for text in row[7:9]), *row[9:]) for row in results]
    else:
        for row in [*requests, *results]:
            if checksum(row[:-1]) != row[-1]:
                raise database.damaged(path, f"run {row[0]} is not as it was written")
        requests, results = [row[:-1] for row in requests], [row[:-1] for row in results]
    keys = {row[0] for row in requests}
    own = [key for key in keys if 0 <= key < FIRST_CONTROL]
    if max(own, default=-1) >= len(own) or not keys.issuperset(row[0] for row in results):
        raise database.damaged(path, "some of its runs are missing")
    return requests, sorted(results, key=lambda row: row[1])


def read(path: Path) -> tuple[Notes, Rows]:
    """One consistent view of a store, which may be in use."""
    with database.reading(path) as connection:
        return Notes(path, database.read_notes(connection)), fetch(connection, path)


def upgrade(connection: sqlite3.Connection, path: Path) -> None:
    """Turn format 1 into format 2."""
    requests, results = fetch(connection, path)
    connection.execute("ALTER TABLE requests ADD COLUMN question INTEGER")
    for table, statement, found in (("requests", ADD_REQUEST, requests), ("results", ADD_RESULT, results)):
        connection.execute(f"DELETE FROM {table}")
        connection.execute(f"ALTER TABLE {table} ADD COLUMN checksum INTEGER")
        connection.executemany(statement, ((*row, checksum(row)) for row in found))
    connection.execute("PRAGMA user_version = 2")


def decode(rows: Rows, space: Callable[[int], Space], label: Callable[[int, float, Any], Any]) -> StoredRuns:
    """The runs in fetched `rows`. For a question, `space` gives its inputs, and `label` a stored level's fidelity."""
    parse = cache(json.loads)
    requests = {
        key: Request(
            key if key < FIRST_CONTROL else json.loads(tag)["repeats"],
            space(question),
            _array(inputs, runs, -1),
            level,
            label(question, level, parse(fidelity)),
            cost,
            int(seed),
            origin,
            bool(block),
            tag and json.loads(tag),
            question,
        )
        for key, _, level, fidelity, runs, cost, seed, origin, block, tag, inputs, question in rows[0]
    }
    found = StoredRuns([request for key, request in requests.items() if 0 <= key < FIRST_CONTROL], [], [], [])
    for key, _, _, _, cost, seconds, kind, reason, traceback, names, ok, outputs, noise_std, gradient in rows[1]:
        request, names = requests[key], tuple(parse(names))
        runs = len(request)
        group = found.given if key < 0 else found.evaluations if key < FIRST_CONTROL else found.controls
        group.append(
            Evaluation(
                request,
                names,
                _array(outputs, runs, len(names)),
                cost,
                np.unpackbits(np.frombuffer(ok, np.uint8), count=runs).view(bool),
                kind and Failure(reason, kind, traceback),
                seconds,
                _array(noise_std, runs, len(names)),
                _array(gradient, runs, request.space.dim, len(names)),
            )
        )
    return found
