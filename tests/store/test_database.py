import re
import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import numpy as np
import pytest

import mfbo
from mfbo.loop.stored import read_store
from mfbo.store import database
from mfbo.store.summary import summarise


def loop(store):
    return mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)] * 9, 1, budget=99, seed=0, store=store)


@pytest.fixture
def store(tmp_path):
    with loop(path := tmp_path / "a 100% #1 é?.db") as study:
        for count in range(5):
            study.tell(study.ask(), count + 0.1)
    return path


def assert_refused(store, content, readers=(loop, read_store)):
    store.write_bytes(content)
    for reader in readers:
        with pytest.raises(mfbo.StoreError, match="damaged"):
            reader(store)
    assert store.read_bytes() == content


def test_a_store_that_is_cut_short_is_refused(store):
    whole = store.read_bytes()
    for length in (len(whole) - 1, len(whole) - 100, len(whole) - 4096, len(whole) // 2, 200):
        assert_refused(store, whole[:length], (loop, read_store, summarise))
        with pytest.raises(ValueError, match="is a store"):
            database.refuse_store(store)


def test_a_store_with_a_changed_number_or_a_blank_end_is_refused(store):
    whole = store.read_bytes()
    inputs = read_store(store).study.evaluations[2].request.values
    assert_refused(store, whole.replace(np.float64(3.1).tobytes(), np.float64(-3.1).tobytes()))
    assert_refused(store, whole.replace(inputs.tobytes(), (inputs / 2).tobytes()))
    assert_refused(store, whole.replace(b'"variables"', b'\xffvariables"'))
    for blank in (8, 4096):
        assert_refused(store, whole[:-blank] + bytes(blank))


def test_a_store_that_lacks_a_request_is_refused(store):
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("DELETE FROM requests WHERE id = 1")
    assert_refused(store, store.read_bytes())


def test_nothing_is_written_over_a_store_or_its_journal(store):
    for name in (store, f"{store}-journal"):
        with pytest.raises(ValueError, match="is a store"):
            database.refuse_store(name)
    (text := store.with_name("notes.txt")).write_text("remarks\n" * 100)
    assert database.refuse_store(text) == text


@pytest.mark.parametrize(
    ("path", "expected"),
    [(r"\\server\share\a b.db", "file:////server/share/a%20b.db"), (r"C:\runs\#1.db", "file:///C:/runs/%231.db")],
)
def test_a_windows_path_gives_a_uri_that_sqlite_takes(path, expected):
    assert database.uri(PureWindowsPath(path)) == expected
    sqlite3.connect(f"{expected}?mode=memory", uri=True).close()


@pytest.mark.parametrize("code", ["SQLITE_BUSY", "SQLITE_IOERR_LOCK", "SQLITE_IOERR_RDLOCK"])
def test_a_file_system_without_locks_is_named(store, monkeypatch, code):
    class Lockless(sqlite3.Connection):
        def execute(self, statement, *values):
            if re.match("BEGIN$|PRAGMA busy_timeout", statement):
                return super().execute(statement, *values)
            error = sqlite3.OperationalError("database is locked")
            error.sqlite_errorname = code
            raise error

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda address, **keywords: connect(address, factory=Lockless, **keywords))
    for opener in (loop, summarise):
        with pytest.raises(mfbo.StoreError, match="does not support the locks"):
            opener(store)
    assert not list(store.parent.glob(".*"))
