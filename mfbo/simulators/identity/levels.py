"""The contents of each level of a simulator, be it a function, a program or a server."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mfbo.fidelities import Fidelities
from mfbo.simulators.external import External
from mfbo.simulators.identity.contents import Contents, Identity, portable
from mfbo.simulators.identity.functions import ROOT, Walk
from mfbo.simulators.simulator import Simulator, by_hand

EVERY_LEVEL = "every level"


def level_name(level: float, fidelities: Fidelities) -> str:
    return EVERY_LEVEL if fidelities.continuous else str(fidelities.label(level))


def _levels(simulator: Simulator) -> dict[str, Callable[..., Any]]:
    fidelities = simulator.fidelities
    return {
        level_name(level, fidelities): simulator.function or simulator.functions[fidelities.label(level)]
        for level in fidelities.levels
    }


def contents_by_level(simulator: Simulator) -> dict[str, Contents]:
    """By each level's name. A continuous fidelity has one entry, and a level that is run by hand has none."""
    levels = {name: level for name, level in _levels(simulator).items() if level is not by_hand}
    distinct = {id(level): level for level in levels.values()}
    fidelities = simulator.fidelities.labels if simulator.function else ()
    found = {key: _contents(level, fidelities) for key, level in distinct.items()}
    return {name: found[id(level)] for name, level in levels.items()}


def contents_of_settings(settings: Mapping[str, Any]) -> Contents:
    """Of a simulator of which only the constants are known."""
    contents = Contents("settings")
    Walk(contents, partial(_add_external, contents)).bind(ROOT, settings)
    return contents


def former_identity(
    fingerprints: Mapping[str, Any], fidelities: Fidelities, simulator: Simulator | None
) -> dict[str, Identity]:
    """What a store of format 1 knew, which was the `fingerprints` of the external levels, in clear."""
    levels, found = _levels(simulator) if simulator else {}, {}
    for name in {level_name(level, fidelities) for level in fidelities.levels}:
        # A level without one was a function, or was run by hand.
        if (fingerprint := fingerprints.get(name, fingerprints.get(EVERY_LEVEL))) is not None:
            contents = _empty(name, external=True)
            _add_fingerprint(contents, fingerprint, getattr(levels.get(name), "here", Path.cwd()), "")
            found[name] = contents.digests
        else:
            found[name] = _empty(name, external=False).digests
    return found


def _empty(title: str, external: bool) -> Contents:
    contents = Contents(title)
    contents.add("kind", "kind of level", external)
    return contents


def _contents(level: Callable[..., Any], fidelities: Sequence[Any]) -> Contents:
    contents = _empty(type(level).__name__, external=isinstance(level, External))
    if isinstance(level, External):
        _add_external(contents, level, "", fidelities)
    else:
        Walk(contents, partial(_add_external, contents)).level(level)
    return contents


def _add_external(contents: Contents, level: External, prefix: str, fidelities: Sequence[Any] = ()) -> None:
    fingerprint = json.loads(json.dumps(level.fingerprint()))
    _add_fingerprint(contents, fingerprint, getattr(level, "here", Path.cwd()), prefix)
    read, named = level.named_files(fidelities)
    contents.files += read
    contents.named_files += named
    contents.texts += _texts(level.given_texts(), "")


def _add_fingerprint(contents: Contents, fingerprint: Mapping[str, Any], home: Path, prefix: str) -> None:
    for key, entry in fingerprint.items():
        parts = {f"{key}.{name}": part for name, part in entry.items()} if isinstance(entry, dict) else {key: entry}
        for name, part in parts.items():
            contents.add("settings", prefix + name, _portable(part, home))


def _portable(value: Any, home: Path) -> Any:
    if isinstance(value, list):
        return [_portable(entry, home) for entry in value]
    return portable(value, home) if isinstance(value, str) else value


def _texts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, entry in value.items():
            yield from _texts(entry, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _texts(entry, name)
    elif isinstance(value, str):
        yield name, value
