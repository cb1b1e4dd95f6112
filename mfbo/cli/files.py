"""Find a study's files, and write those of a new one."""

import tomllib
from argparse import Namespace
from importlib.resources import files
from pathlib import Path
from typing import Any

from mfbo.store.database import as_path, is_database, refuse_store

STUDY = "study.toml"
MOST_BYTES = 2**22


def locate(name: str) -> Path:
    path = Path(name).expanduser()
    path = path / STUDY if path.is_dir() else path
    if not path.exists():
        raise ValueError(f"There is no {path}. Name the study's file, or start one with mfbo init.")
    return path


def read_toml(path: Path) -> dict[str, Any]:
    if is_database(path):
        raise ValueError(f"{path} is a store, but this command needs the study's .toml file.")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is larger than {MOST_BYTES:,} bytes. Put tables of runs or candidates in a CSV.")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, 'single' ones if it has a backslash; "
            "numbers are written like 0.5; spaces are plain ones; and each key is given once."
        ) from None


def store_of(path: Path, document: dict[str, Any] | None = None) -> Path:
    """The store that `path` is, or that it names."""
    if document is None and (is_database(path) or path.suffix == ".db"):
        return as_path(path)
    table = (read_toml(path) if document is None else document).get("study")
    name = table.get("store", f"{path.stem}.db") if isinstance(table, dict) else f"{path.stem}.db"
    if not isinstance(name, str):
        raise ValueError(f'{path}: [study] store must be a file name, such as "wing.db", not {name!r}.')
    return as_path(path.parent / Path(name).expanduser())


def init(options: Namespace) -> None:
    named = Path(options.study).expanduser()
    study = named if named.suffix == ".toml" else named / STUDY
    targets = {STUDY: study, "solver.py": study.with_name("solver.py")}
    for target in targets.values():
        if target.exists():
            raise ValueError(f"{target} exists already, and is left as it is. Name a new folder: mfbo init my-study")
    study.parent.mkdir(parents=True, exist_ok=True)
    for name, target in targets.items():
        target.write_bytes(files("mfbo.cli.template").joinpath(name).read_bytes())
    print(f"Wrote {study} and {targets['solver.py']}. Try: mfbo run {study}")


def target_file(name: str | Path, study: Path) -> Path:
    target = refuse_store(name)
    if target.exists() and target.samefile(study):
        raise ValueError(f"--output {name} is the study's own file. Give another name.")
    return target
