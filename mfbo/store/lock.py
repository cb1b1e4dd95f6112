"""A lock between processes that cannot outlive its holder, even after `kill -9`.

It is an open SQLite transaction on an empty file, so it works wherever the store does, also between the loops of one
process. Child processes do not inherit it.
"""

import os
import sqlite3
import time
import weakref
from contextlib import closing, suppress
from pathlib import Path

from mfbo.store.database import check_locking, connect, error_code


class Lock:
    def __init__(self, store: Path, purpose: str = "lock") -> None:
        self.path = store.with_name(f"{store.name}-{purpose}")
        self._release: weakref.finalize | None = None

    def acquire(self, patience: float = 0.0) -> bool:
        """Whether the lock was taken within `patience` seconds."""
        deadline, waited = time.monotonic() + patience, False
        while True:
            before = self._identity()
            connection = connect(self.path, "rwc", patience=0.1)
            try:
                connection.execute("PRAGMA journal_mode = OFF")
                connection.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                connection.close()
                if not waited:
                    check_locking(self.path.parent, error)
                waited = True
                if error_code(error) == "BUSY":
                    if time.monotonic() > deadline:
                        return False
                elif before is None or self._identity() == before:
                    raise
                continue
            # The last holder removes the file, and a lock on a removed file excludes nobody.
            if before is not None and self._identity() == before:
                self._release = weakref.finalize(self, _release, connection, self.path, os.getpid())
                return True
            connection.close()

    def release(self) -> None:
        if self._release:
            self._release()
        self._release = None

    def is_held(self) -> bool:
        try:
            with closing(connect(self.path, "ro", patience=0)) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error_code(error) == "BUSY"
        return False

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns


def _release(connection: sqlite3.Connection, path: Path, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            path.unlink()
        connection.close()
