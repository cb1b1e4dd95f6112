"""Keep a store to one simulator. This is apart from the question asked of it, which is the store's "problem"."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from math import inf
from typing import Any

from mfbo.fidelities import Fidelities
from mfbo.simulators.identity.contents import CHANGEABLE, Contents, Identity, changed_parts
from mfbo.simulators.identity.functions import ROOT
from mfbo.simulators.identity.levels import (
    EVERY_LEVEL,
    contents_by_level,
    contents_of_settings,
    former_identity,
    level_name,
)
from mfbo.simulators.simulator import Simulator
from mfbo.store import StoreError
from mfbo.store.notes import Notes

#: A version that begins so lists the parts whose changes the user vouches for, and is otherwise the stored version.
HARMLESS = "harmless:"
#: The entry for the settings of a simulator that its user runs.
BY_HAND = "settings by hand"
#: A look at the simulator that takes longer than this many seconds is made so seldom that it takes `SHARE` of the time.
QUICK, SHARE = 0.02, 0.02
#: A quicker look earns a pause too, of at most `PAUSE` seconds. None is taken until they add up to `CREDIT`.
PAUSE, CREDIT = 0.05, 5.0


class Recognition:
    """The store's note "simulator" has the version, each level's digests, and the parts that runs were seen to change.

    A level is held to its digests once one of its runs has succeeded. Until then it may be mended freely.
    `working` holds those levels, and None if there are others that the study no longer has.
    """

    def __init__(
        self, store: Notes, fidelities: Fidelities, version: Any, settings: Mapping[str, Any], working: set
    ) -> None:
        self._store, self._fidelities, self._settings = store, fidelities, settings
        self._simulator: Simulator | None = None
        self._working = working - {None}
        if working and not self._working:
            raise StoreError(
                f"The store {store.path} holds runs of another simulator, and is left as it was: none of them is at "
                f"any of the levels {list(fidelities.labels)}. Undo that, or give this study another store."
            )
        self._given_version = version = _plain(version)
        self._due, self._refusal = -inf, ""
        problem = dict(store.notes.get("problem", {}))
        # Format 1 kept these two with the problem.
        former = {"version": problem.pop("version", None), "levels": {}, "state": {}}
        self._known = deepcopy(store.notes.get("simulator", former))
        self._fingerprints = problem.pop("command", None)
        store.note(problem=problem)
        self._harmless = ""
        if isinstance(version, str) and version.startswith(HARMLESS):
            self._harmless, version = f", {version.removeprefix(HARMLESS).strip()},", self._known["version"]
        if version != self._known["version"] and self._working:
            raise StoreError(
                f"The store {store.path} holds runs of another simulator, and is left as it was: version was "
                f"{self._known['version']!r}, and is now {version!r}. Undo that, or give this study another store."
            )
        self._mended = version != self._known["version"]
        self._known["version"] = version

    def check(self, simulator: Simulator | None) -> set[float]:
        """Refuse another simulator. Returns the levels that have been changed and had never worked."""
        if simulator and simulator.version is not None and _plain(simulator.version) != self._given_version:
            raise StoreError(
                f"The simulator has version={simulator.version!r}, but the loop has {self._given_version!r}. "
                "Give Loop the simulator in place of its costs, or the same version=."
            )
        self._simulator = simulator
        if self._fingerprints is not None:
            self._known["levels"] = former_identity(self._fingerprints, self._fidelities, simulator)
            self._fingerprints = None
        changed = self._compare(running=False)
        self.raise_refusal()
        mended, self._mended = self._mended, False
        return {level for level in self._fidelities.levels if mended or self._name(level) in changed} - self._working

    def watch(self, level: float | None = None, success: bool = False, force: bool = False) -> None:
        """Look again while the study runs, perhaps after a run at `level`."""
        first = success and not self._has_worked(self._name(level))
        if self._simulator and (force or first or time.monotonic() >= self._due):
            start = time.process_time()
            self._compare(running=True)
            seconds = time.process_time() - start
            if seconds > QUICK:
                self._due = time.monotonic() + seconds / SHARE
            else:
                self._due = max(self._due, time.monotonic() - CREDIT) + min(seconds / SHARE, PAUSE)
        if success and level is not None:
            self._working.add(level)

    def raise_refusal(self) -> None:
        if self._refusal:
            raise StoreError(self._refusal)

    def _name(self, level: Any) -> str:
        return level_name(level, self._fidelities)

    def _has_worked(self, name: str) -> bool:
        everywhere = name == BY_HAND or self._fidelities.continuous
        return bool(self._working) if everywhere else name in map(self._name, self._working)

    def _compare(self, running: bool) -> set[str]:
        """Take in the simulator as it is, unless that is to be refused. Returns the names of the changed levels."""
        contents = contents_by_level(self._simulator) if self._simulator else {}
        if self._settings or BY_HAND in self._known["levels"]:
            contents[BY_HAND] = contents_of_settings(self._settings)
        versioned = self._known["version"] is not None
        distinct = {id(entry): entry for entry in contents.values()}
        identities = {key: entry.identity(self._store.path, versioned) for key, entry in distinct.items()}
        now = {name: identities[id(entry)] for name, entry in contents.items()}
        changes = {name: self._changes(name, identity, running) for name, identity in now.items()}
        refused = {name: parts for name, parts in changes.items() if parts and self._has_worked(name)}
        self._refusal = self._explain(refused, contents) if refused else ""
        if not refused:
            self._known["levels"] |= {name: self._without_state(name, identity) for name, identity in now.items()}
        if self._known != self._store.notes.get("simulator"):
            self._store.note(simulator=deepcopy(self._known))
        return {name for name, parts in changes.items() if parts}

    def _changes(self, level: str, identity: Identity, running: bool) -> list[tuple[str, str]]:
        before = self._known["levels"].get(level, {})
        if running:
            # What changes as runs are made is their own state or output, such as a counter, a cache or a log.
            now = self._without_state(level, identity)
            differing = (before.get(kind, {}).items() ^ now.get(kind, {}).items() for kind in CHANGEABLE)
            if moved := {name for parts in differing for name, _ in parts}:
                self._known["state"][level] = sorted(moved.union(self._known["state"].get(level, ())))
        parts = changed_parts(self._without_state(level, before), self._without_state(level, identity))
        return [(kind, name) for kind, name in parts if f", {name}," not in self._harmless]

    def _without_state(self, level: str, identity: Identity) -> Identity:
        return _without(identity, self._known["state"].get(level, ()))

    def _explain(self, refused: Mapping[str, list[tuple[str, str]]], contents: Mapping[str, Contents]) -> str:
        phrases: dict[str, str] = {}
        levels = defaultdict(list)
        for level, parts in refused.items():
            for kind, name in parts:
                phrases.setdefault(name, _phrase(kind, name, contents[level].title))
                levels[name].append(level)
        shown = [
            phrases[name] + (f" at level {levels[name][0]!r}" if len(set(levels[name])) == 1 < len(contents) else "")
            for name in list(phrases)[:8]
        ]
        more = f" and {len(phrases) - 8} more" * (len(phrases) > 8)
        vouched = ", ".join(filter(None, [self._harmless.strip(", "), *phrases]))
        return (
            f"The store {self._store.path} holds runs of another simulator, and keeps them all. What has changed: "
            f"{'; '.join(shown)}{more}. Undo that, or give this study another store. If the answers are the same as "
            f"before, resume once with version = {json.dumps(f'{HARMLESS} {vouched}', ensure_ascii=False)} "
            "in the Simulator, or under [simulator] in the study's file."
        )


def levels_alike(store: Notes, label: Any, simulator: Simulator | None) -> list[Any]:
    """The labels of the simulator's levels that have the contents which the store knows under `label`."""
    known = store.notes.get("simulator")
    if not simulator or not known or str(label) not in known["levels"]:
        return []
    contents, state = contents_by_level(simulator), known["state"].get(str(label), ())
    before = _without(known["levels"][str(label)], state)

    def is_alike(entry: Contents) -> bool:
        return not any(changed_parts(before, _without(entry.identity(store.path, known["version"] is not None), state)))

    return [name for name in simulator.fidelities.labels if str(name) in contents and is_alike(contents[str(name)])]


def rename_levels(store: Notes, old: Mapping[str, Any], new: Mapping[str, Any], names: Sequence[Any]) -> None:
    """Keep what is known of the described `old` levels under their new `names`. None drops a level."""
    pairs = [(str(label), str(name)) for label, name in zip(old["labels"], names, strict=True) if name is not None]
    former = {EVERY_LEVEL} if "range" in old else set(map(str, old["labels"]))
    if "range" in old:
        pairs = [(EVERY_LEVEL, str(name)) for name in ([EVERY_LEVEL] if "range" in new else new["labels"])]
    elif "range" in new:
        pairs = [(label, EVERY_LEVEL) for label, _ in pairs]

    def renamed(entries: Mapping[str, Any]) -> dict[str, Any]:
        others = {name: entry for name, entry in entries.items() if name not in former}
        return others | {name: entries[label] for label, name in pairs if label in entries}

    if known := store.notes.get("simulator"):
        store.note(simulator=known | {key: renamed(known[key]) for key in ("levels", "state")})
    elif fingerprints := store.notes["problem"].get("command"):
        store.note(problem=store.notes["problem"] | {"command": renamed(fingerprints)})


def _without(identity: Identity, state: Collection[str]) -> Identity:
    return {
        kind: {name: digest for name, digest in parts.items() if kind not in CHANGEABLE or name not in state}
        for kind, parts in identity.items()
    }


def _phrase(kind: str, name: str, title: str) -> str:
    match kind:
        case "kind":
            return f"the {name}"
        case "settings":
            return f"the setting {name.removeprefix('settings.')}"
        case "files" | "named files":
            return f"the file {name}"
        case _ if name == ROOT:
            return f"the function {title}"
    return f"the value of {name}" if kind == "values" else f"the code of {name}"


def _plain(version: Any) -> Any:
    return version if isinstance(version, str | int | float | None) else str(version)
