"""Write a file whole or not at all, and never over one of another kind."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mfbo.store.database import refuse_store


def as_file_path(path: Any, example: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file's path, such as {example!r}, not {path!r}.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: Any, kind: str, example: str, read: Callable[[BinaryIO], Any]) -> Iterator[Path]:
    """Gives a new, empty file, which takes the place of `path` unless the block raises.

    What is at `path` must be empty or a `kind` of file that `read` accepts. `example` is a name to suggest.
    """
    destination = as_file_path(path, example).resolve()
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"path={str(path)!r} is in a folder that does not exist: create it first.")
    if destination.exists() and not destination.is_file():
        raise ValueError(f"path={str(path)!r} is not a file: give a file's name, such as {example!r}.")

    def refuse_other_kinds() -> None:
        if not _is_replaceable(destination, read):
            raise ValueError(
                f"path={str(path)!r} exists and is not {kind}. It may hold runs, as a store or a table does, "
                f"so it is left as it is: give another name, such as {example!r}."
            )

    refuse_other_kinds()
    partial = destination.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            # Before anything is written, so that a private file's contents are never open to others.
            if destination.exists():
                shutil.copymode(destination, partial)
            yield partial
            os.fsync(file.fileno())
        refuse_other_kinds()
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def _is_replaceable(path: Path, read: Callable[[BinaryIO], Any]) -> bool:
    try:
        # This comes first: opening a store in any other way would drop this process's locks on it.
        refuse_store(path)
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                read(file)
    # Readers raise many kinds of error for a file that is not theirs.
    except Exception:
        return False
    return True
