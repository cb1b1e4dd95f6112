"""What a level is made of, and the digests that a store keeps of it. No value can be read from them."""

import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

#: By kind of part and then by its name, a digest.
Identity = dict[str, dict[str, str]]

#: Each Python has its own, so a change of Python leaves the source to decide.
BYTECODE = f"bytecode {sys.implementation.cache_tag}"
#: The kinds of part that count even when the user gives a version.
CONFIGURATION = ("kind", "settings")
#: The kinds of part that a run may change, as it does a call counter or a log. Those that it changes do not count.
CHANGEABLE = ("settings", "values", "named files")
#: The kinds of part that are listed in full, so that one more or less is a change.
COMPLETE = ("settings", "files")
#: What tools leave in a folder by themselves.
LITTER = frozenset({"__pycache__", ".git", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints"})
#: A folder from `tempfile`, which is another in each process.
SCRATCH = re.compile(re.escape(os.path.join(tempfile.gettempdir(), "tmp")) + r"\w{8}\b")
#: A file of more bytes than this is read again only when its size or time has changed.
LARGE = 2**20


@dataclass
class Contents:
    #: For a message, such as a function's name.
    title: str
    digests: Identity = field(default_factory=dict)
    #: The programs, files and folders that it certainly reads.
    files: list[Path] = field(default_factory=list)
    #: Other files that it names, which it may read or write.
    named_files: list[Path] = field(default_factory=list)
    #: The text that it is set up with, by name, some of which may be secret.
    texts: list[tuple[str, str]] = field(default_factory=list)

    def add(self, kind: str, name: str, value: Any) -> None:
        self.digests.setdefault(kind, {})[name] = digest(value)

    def identity(self, store: Path, versioned: bool) -> Identity:
        """A version stands for the code and the files. The `store` is no part of a folder that holds it."""
        found = {kind: dict(self.digests.get(kind, {})) for kind in CONFIGURATION}
        if versioned:
            return found
        for kind, paths in (("files", self.files), ("named files", self.named_files)):
            found[kind] = {
                name: _file_digest(file)
                for root, path in _by_name(paths).items()
                for name, file in _files_in(root, path)
                if not (file.name.startswith(store.name) and file.resolve().parent == store.parent)
            }
        return found | {kind: parts for kind, parts in self.digests.items() if kind not in found}


def changed_parts(before: Identity, now: Identity) -> Iterator[tuple[str, str]]:
    """The kind and name of each part that differs. What only one of the two knows is no difference."""
    # A function and a program have nothing else to compare.
    for kind in filter(before.__contains__, now if before.get("kind") == now["kind"] else ["kind"]):
        for name in sorted(before[kind] | now[kind]):
            old, new = before[kind].get(name), now[kind].get(name)
            if old != new and (kind in COMPLETE or (old and new)):
                yield kind, name


def digest(value: Any) -> str:
    """Of bytes, or of a value in JSON's types."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def portable(text: str, home: Path) -> str:
    """`text` without what changes when `home`, the folder of the simulator, is moved."""
    if text == sys.executable:
        return "{python}"
    if text == str(home):
        return "{here}"
    text = SCRATCH.sub("/scratch", text.replace(f"{home}{os.sep}", "{here}/"))
    # A file is known by its name and its content, wherever it lies.
    path = text.removeprefix("{here}")
    is_file = os.path.isabs(path) and Path(path).suffix and not {" ", "{"}.intersection(path)
    return os.path.basename(path) if is_file else text


def _by_name(paths: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in dict.fromkeys(paths):
        found[f"{path.name} ({len(found) + 1})" if path.name in found else path.name] = path
    return found


def _files_in(name: str, path: Path) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        yield name, path
    for folder, inner, files in os.walk(path, followlinks=True):
        inner[:] = set(inner) - LITTER
        for file in (Path(folder, entry) for entry in set(files) - LITTER):
            yield f"{name}/{file.relative_to(path).as_posix()}", file


def _file_digest(path: Path) -> str:
    try:
        status = path.stat()
        if status.st_size > LARGE:
            return _large_file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return digest(path.read_bytes() if path.is_file() else None)
    except OSError:
        return "unreadable"


@lru_cache(maxsize=4096)
def _large_file_digest(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
