"""The file's format, and the one way to open it.

It uses a rollback journal, since SQLite's write-ahead log does not work on network file systems. Arrays are
little-endian doubles, and everything else is a number, text or JSON. Format 2 added a checksum to each run's rows,
since SQLite checks only its own structure, and the question that each request was made for.
"""

import json
import os
import secrets
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

FORMAT = 2
APPLICATION = int.from_bytes(b"mfbo")
#: Seconds to wait for a reader, or for another program's transaction.
PATIENCE = 300
#: Rows from this id up hold control runs, and those below 0 hold given runs.
FIRST_CONTROL = 2**62
HEADER = b"SQLite format 3\0"

# Blobs come after all that a summary needs, so that it never reads through them.
TABLES = (
    "CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL)",
    "CREATE TABLE writer (token TEXT NOT NULL)",
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, level REAL NOT NULL, fidelity TEXT NOT NULL,
        runs INTEGER NOT NULL, cost REAL NOT NULL, seed TEXT NOT NULL, origin TEXT NOT NULL, block INTEGER NOT NULL,
        tag TEXT, inputs BLOB NOT NULL, question INTEGER, checksum INTEGER)""",
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY REFERENCES requests, position INTEGER NOT NULL, time REAL NOT NULL,
        failed INTEGER NOT NULL, cost REAL NOT NULL, seconds REAL, kind TEXT, reason TEXT, traceback TEXT,
        names TEXT NOT NULL, ok BLOB NOT NULL, outputs BLOB NOT NULL, noise_std BLOB, gradient BLOB,
        checksum INTEGER)""",
)

_REMEDIES = {
    "FULL": "The disk is full: free some space, then run the study again to resume it.",
    "IOERR": "The disk may be full, over its quota or unreachable: mend that, then run the study again to resume it.",
    "READONLY": "It is read-only, or was moved: make it and its folder writable, or resume from a copy elsewhere.",
    "CANTOPEN": "Check that its folder is writable, and that the disk is neither read-only nor full.",
    "BUSY": "Another program keeps it locked: close that program, then run the study again to resume it.",
    "NOTADB": "It is not a store: give another file name.",
    "CORRUPT": "It is damaged, perhaps by an incomplete copy: use the original, or give another file name.",
}


class StoreError(OSError, ValueError):
    """A store cannot be used: it is another simulator's, in use, damaged or not writable. What it held is intact.

    Examples
    --------
    >>> mfbo.Loop(mfbo.tasks.Minimize(), {"twist": (0, 1)}, [1], budget=3, store="wing.db").run(lambda x: 1).spent
    3.0
    >>> try:
    ...     mfbo.Loop(mfbo.tasks.Minimize(), {"depth": (0, 1)}, [1], budget=3, store="wing.db")
    ... except mfbo.StoreError as error:
    ...     print(error.result)
    None
    """

    #: The task's `Result` from the runs so far, if the study had begun.
    result: object = None


def as_path(store: Any) -> Path:
    if not isinstance(store, str | os.PathLike):
        raise TypeError(f'store must be a file name, such as "study.db", not {store!r}.')
    path = Path(store).expanduser().resolve()
    if path.is_dir():
        raise StoreError(f'store={os.fspath(store)!r} is a folder. Give a file name, such as "study.db".')
    if not path.parent.is_dir():
        raise StoreError(f"store={os.fspath(store)!r} is in a folder that does not exist. Create {path.parent}.")
    return path


def damaged(path: Path, symptom: str) -> StoreError:
    return StoreError(f"The store {path} cannot be read ({symptom}), and is left as it was. {_REMEDIES['CORRUPT']}")


def is_database(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size < len(HEADER):
        return False
    # SQLite is asked first, since closing the file in any other way would drop this process's locks on it.
    with suppress(sqlite3.Error), closing(connect(path.resolve(), "ro", patience=0)) as connection:
        connection.execute("PRAGMA schema_version")
        return True
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER


def refuse_store(name: str | os.PathLike) -> Path:
    """The path of a file to write, which must be neither a store nor the journal that a crash left beside one."""
    path = Path(name).expanduser()
    if is_database(path) or is_database(path.parent / path.name.removesuffix("-journal")):
        raise ValueError(f"{path} is a store, whose runs would be overwritten. Give another name for the output.")
    return path


def error_code(error: BaseException) -> str:
    """SQLite's primary result code, such as "BUSY"."""
    return getattr(error, "sqlite_errorname", "SQLITE_").split("_")[1]


@contextmanager
def explained(path: Path, action: str) -> Iterator[None]:
    """Turn the errors of SQLite and the file system into a `StoreError` with a remedy."""
    try:
        yield
    except StoreError:
        raise
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise damaged(path, "some of its text is garbled") from error
    except (sqlite3.Error, OSError) as error:
        if isinstance(error, sqlite3.Error):
            check_locking(path.parent, error)
        remedy = _REMEDIES.get("CANTOPEN" if isinstance(error, OSError) else error_code(error), "")
        message = f"The store {path} cannot be {action} ({error}). What it held is unchanged. {remedy}"
        raise StoreError(message.rstrip()) from error


def uri(path: PurePath) -> str:
    """Unlike `as_uri`, this keeps the server of a Windows share in the path, where SQLite wants it."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text}" if text.startswith("/") else f"file:///{text}"


def connect(path: Path, mode: str = "rw", patience: float = PATIENCE) -> sqlite3.Connection:
    """Even readers ask for "rw", to undo a commit that a crash cut short. A protected file still opens to read."""
    address = f"{uri(path)}?mode={mode}"
    connection = sqlite3.connect(address, timeout=patience, isolation_level=None, check_same_thread=False, uri=True)
    # The default hides a UnicodeDecodeError in an error that quotes the text.
    connection.text_factory = bytes.decode
    return connection


def check_locking(folder: Path, error: sqlite3.Error) -> None:
    """Raise if `error` arose because `folder` has no locks, which SQLite reports as a busy file or a failing disk."""
    if not _is_about_locks(error):
        return
    # Nobody else can hold a lock on a new file.
    probe = folder / f".mfbo-{secrets.token_hex(8)}"
    try:
        with closing(connect(probe, "rwc", patience=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as again:
        if _is_about_locks(again):
            raise StoreError(
                f"The file system of {folder} does not support the locks that keep a store safe. Keep the store on "
                "another disk, or have this one mounted with locks: flock on Lustre, a running lock service on NFS."
            ) from error
    finally:
        with suppress(OSError):
            probe.unlink()


def _is_about_locks(error: sqlite3.Error) -> bool:
    return error_code(error) in ("BUSY", "PERM") or getattr(error, "sqlite_errorname", "").endswith("LOCK")


def holds_study(connection: sqlite3.Connection, path: Path) -> bool:
    """False for an empty file. Another program's file, a newer format and a file that is cut short are refused.

    It must be called in a transaction, during which the file's size cannot change.
    """
    application, version, pages, page_size, tables = connection.execute(
        """SELECT *, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version, pragma_page_count, pragma_page_size"""
    ).fetchone()
    # SQLite takes a file of one byte for an empty one.
    if not application and not tables and path.stat().st_size != 1:
        return False
    if application != APPLICATION:
        raise StoreError(f"{path} is not a store, but another program's file. Give another file name.")
    if version > FORMAT:
        raise StoreError(
            f"The store {path} has format {version}, which is newer than this mfbo's format {FORMAT}. Upgrade mfbo."
        )
    # SQLite reads zeros in place of the missing end of a page.
    if (missing := pages * page_size - path.stat().st_size) > 0:
        raise damaged(path, f"it lacks its last {missing:,} bytes")
    return True


def format_of(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def create(connection: sqlite3.Connection) -> None:
    for statement in (f"PRAGMA application_id = {APPLICATION}", f"PRAGMA user_version = {FORMAT}", *TABLES):
        connection.execute(statement)
    connection.execute("INSERT INTO writer VALUES ('')")


def read_notes(connection: sqlite3.Connection, names: Collection[str] | None = None) -> dict[str, Any]:
    notes = connection.execute("SELECT name, json FROM notes")
    return {name: json.loads(text) for name, text in notes if names is None or name in names}


def check_structure(connection: sqlite3.Connection, path: Path) -> None:
    """This reads the whole file."""
    if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise damaged(path, "its tables are malformed")


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a store, even of one in use. Its loop waits meanwhile, so be brief."""
    missing = StoreError(f"There is no study in {path} yet. Run it first, or check the file name.")
    if not path.exists():
        raise missing
    with explained(path, "read"), closing(connect(path, "rw", 0)) as connection:
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            check_locking(path.parent, error)
        connection.execute(f"PRAGMA busy_timeout = {1000 * PATIENCE}")
        connection.execute("BEGIN")
        if not holds_study(connection, path):
            raise missing
        yield connection


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} cannot be stored: use numbers, text, lists and dicts.")


to_json = json.JSONEncoder(default=_plain, separators=(",", ":")).encode
