"""The one loop's hold on a store."""

import gc
import secrets
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from mfbo.records import Evaluation, Request
from mfbo.space import Space
from mfbo.store import database, rows
from mfbo.store.database import FIRST_CONTROL, StoreError, explained, to_json
from mfbo.store.lock import Lock
from mfbo.store.notes import Notes


class Writer(Notes):
    """Opening takes the lock and reads the store; the file is neither made nor changed before the first `save`."""

    def __init__(self, store: Any) -> None:
        super().__init__(database.as_path(store), {})
        self._given: Sequence[Evaluation] | None = None
        #: How many requests, results and control runs are saved, and the last result's position.
        self._requests = self._results = self._controls = self._position = 0
        #: The ids whose saved rows no longer hold.
        self._revised: set[int] = set()
        self._fetched: rows.Rows = [], []
        self._lock = Lock(self.path)
        self._connection: sqlite3.Connection | None = None
        self._token, self._last_token = secrets.token_hex(8), ""
        self._take_lock()
        try:
            if self.path.exists():
                with explained(self.path, "read"):
                    connection = self._connect()
                    connection.execute("BEGIN")
                    if database.holds_study(connection, self.path):
                        self._fetched = rows.fetch(connection, self.path)
                        self.notes = database.read_notes(connection)
                        (self._last_token,) = connection.execute("SELECT token FROM writer").fetchone()
                    connection.rollback()
        except BaseException:
            self.close()
            raise

    def _take_lock(self) -> None:
        with explained(self.path, "written"):
            # A discarded loop may hold the lock until it is collected.
            self.locked = self._lock.acquire() or (gc.collect() >= 0 and self._lock.acquire())
        if not self.locked:
            raise StoreError(
                f"The store {self.path} is in use by another loop, which is still running or open. "
                "Stop that one, or call its close(), or give this study another store."
            )

    def _connect(self) -> sqlite3.Connection:
        if not self.locked:
            self._take_lock()
        if self._connection is None:
            self._connection = database.connect(self.path, "rwc")
            weakref.finalize(self, self._connection.close)
        return self._connection

    def close(self) -> None:
        """Let another loop have the store. A later `save` takes it back, if no other loop has written to it."""
        if self._connection is not None:
            self._connection.close()
        self._lock.release()
        self._connection, self.locked = None, False

    def load(self, space: Callable[[int], Space], label: Callable[[int, float, Any], Any]) -> rows.StoredRuns:
        """The runs that the store held when it was opened. It is called once."""
        runs = rows.decode(self._fetched, space, label)
        self._requests, self._results, self._controls = len(runs.requests), len(runs.evaluations), len(runs.controls)
        self._position = max((row[1] for row in self._fetched[1]), default=0)
        self._fetched = [], []
        return runs

    def give(self, given: Sequence[Evaluation]) -> None:
        """Keep the free runs with the next commit, in place of any earlier ones."""
        self._given = given

    def revise(self, ids: Iterable[int]) -> None:
        """Say that these requests have changed, or have left the lists that `save` gets, or their results have."""
        self._revised.update(ids)

    def save(
        self, requests: Sequence[Request], evaluations: Sequence[Evaluation], controls: Sequence[Evaluation] = ()
    ) -> None:
        """Commit whatever is new in these growing lists. After an error, it may be tried again."""
        counts = len(requests), len(evaluations), len(controls)
        unchanged = counts == (self._requests, self._results, self._controls)
        if unchanged and not self._unsaved and not self._revised and self._given is None:
            return
        with explained(self.path, "written"):
            connection = self._connect()
            try:
                upgraded = self._begin(connection)
                self._write_runs(connection, requests, evaluations)
                self._add(connection, enumerate(controls[self._controls :], FIRST_CONTROL + self._controls))
                if self._given is not None:
                    connection.execute("DELETE FROM requests WHERE id < 0")
                    connection.execute("DELETE FROM results WHERE id < 0")
                    self._add(connection, ((block.request.id, block) for block in self._given))
                notes = [(name, to_json(value)) for name, value in self._unsaved.items()]
                connection.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", notes)
                connection.execute("COMMIT")
            except BaseException:
                with suppress(sqlite3.Error):
                    connection.rollback()
                raise
        self._requests, self._results, self._controls = counts
        self._unsaved, self._given, self._revised, self._last_token = {}, None, set(), self._token
        if upgraded:
            # Format 1 held settings in clear, and free pages may still have them.
            with suppress(sqlite3.Error):
                connection.execute("VACUUM")

    def _begin(self, connection: sqlite3.Connection) -> bool:
        """Start a transaction on a store of today's format. Returns whether it had an older one."""
        connection.execute("BEGIN IMMEDIATE")
        if not self._last_token and not database.holds_study(connection, self.path):
            database.create(connection)
        (token,) = connection.execute("SELECT token FROM writer").fetchone()
        if token not in (self._token, self._last_token):
            raise StoreError(f"Another loop has written to the store {self.path}. Make a new Loop to resume from it.")
        if token == self._token:
            return False
        connection.execute("UPDATE writer SET token = ?", (self._token,))
        if outdated := database.format_of(connection) < database.FORMAT:
            rows.upgrade(connection, self.path)
        return outdated

    def _write_runs(
        self, connection: sqlite3.Connection, requests: Sequence[Request], evaluations: Sequence[Evaluation]
    ) -> None:
        asked, told = requests[self._requests :], evaluations[self._results :]
        positions = {}
        if self._revised:
            kept = []
            positions = dict(connection.execute("SELECT id, position FROM results"))
            for table in ("requests", "results"):
                connection.executemany(f"DELETE FROM {table} WHERE id = ?", [(key,) for key in self._revised])
                kept.append({key for (key,) in connection.execute(f"SELECT id FROM {table}")})
            asked = [request for request in requests if request.id not in kept[0]]
            told = [evaluation for evaluation in evaluations if evaluation.request.id not in kept[1]]
        connection.executemany(rows.ADD_REQUEST, (rows.request_row(request.id, request) for request in asked))
        for evaluation in told:
            self._add_result(connection, evaluation.request.id, evaluation, positions.get(evaluation.request.id))

    def _add(self, connection: sqlite3.Connection, evaluations: Iterable[tuple[int, Evaluation]]) -> None:
        for key, evaluation in evaluations:
            connection.execute(rows.ADD_REQUEST, rows.request_row(key, evaluation.request))
            self._add_result(connection, key, evaluation)

    def _add_result(
        self, connection: sqlite3.Connection, key: int, evaluation: Evaluation, position: int | None = None
    ) -> None:
        """An amended result keeps its `position` among the others."""
        self._position += 1
        connection.execute(rows.ADD_RESULT, rows.result_row(key, evaluation, position or self._position))
