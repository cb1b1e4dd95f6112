"""Put a new question to a store.

Its note "problem" describes the current question, and "earlier" the ones before. Rows are never rewritten for a new
question: each says which one its inputs and level are in the terms of, so a change can be undone without loss.
"""

import json
from collections.abc import Mapping
from typing import Any

from mfbo.loop.recognition import levels_alike, rename_levels
from mfbo.simulators.simulator import Simulator
from mfbo.space import Pool
from mfbo.space.described import sketch_distributions
from mfbo.store import StoreError, differences
from mfbo.store.database import to_json
from mfbo.store.notes import Notes
from mfbo.tasks.study import Study


def pose(store: Notes, task: Mapping[str, Any], setup: Study, simulator: Simulator | None) -> list[str]:
    """Make the described `task` on `setup` the store's question. Returns what that changes, in phrases."""
    described = {
        "task": task,
        "space": setup.space.describe(),
        "distributions": sketch_distributions(setup.space),
        "levels": setup.fidelities.describe(),
        "seed": setup.seed,
    }
    new = json.loads(to_json(described))
    old = store.notes.get("problem", new)
    _check_inputs(store, old, new)
    names = _level_names(store, old["levels"], new["levels"], simulator)
    asked = list(differences.task_changes(old["task"], new["task"]))
    terms = [*differences.input_changes(old, new), *differences.level_changes(old["levels"], new["levels"], names)]
    terms += [f"the seed was {old['seed']}, and is now {new['seed']}"] * (old["seed"] != new["seed"])
    changes = [*asked, *terms, *differences.cost_changes(old["levels"], new["levels"], names)]
    # Samples stay samples at another cost, and whichever of their outputs are averaged.
    if terms or (asked and not _only_other_integrands(old["task"], new["task"])):
        retire(store, old, names)
    store.note(problem=old | new if changes else new | old)
    if changes:
        rename_levels(store, old["levels"], new["levels"], names)
        store.note(memory=None, headline=None, answer=None, stop_reason=None)
    if isinstance(setup.space, Pool) and (terms or store.notes.get("labels") is None):
        store.note(labels=[_plain(label) for label in setup.space.frame.index.tolist()])
    return changes


def _only_other_integrands(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return old["task"] == "integrate" and {**old, "outputs": None} == {**new, "outputs": None}


def retire(store: Notes, problem: Mapping[str, Any], names: list[Any]) -> None:
    """List `problem` among the earlier ones, each of which keeps what its levels are called today."""
    labels = problem["levels"]["labels"]
    # A level that is long gone loses its name to one that now takes it.
    renamed = {name: None for name in names if name not in labels} | dict(zip(labels, names, strict=True))
    kept = {key: problem[key] for key in ("task", "space", "distributions", "levels") if key in problem}
    latest = kept | {"labels": store.notes.get("labels") if "pool" in problem["space"] else None, "names": labels}
    earlier: list[dict[str, Any]] = [*store.notes.get("earlier", []), latest]
    store.note(earlier=[entry | {"names": [renamed.get(n, n) for n in entry["names"]]} for entry in earlier])


def _check_inputs(store: Notes, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    before, now = list(old["space"]["variables"]), list(new["space"]["variables"])
    if set(before) != set(now):
        raise StoreError(
            f"The store {store.path} holds runs of another simulator, and is left as it was: the inputs were "
            f"{before!r:.300}, and are now {now!r:.300}. Undo that, or give this study another store. To stop varying "
            "an input, give it one number in place of its range."
        )


def _level_names(store: Notes, old: Mapping[str, Any], new: Mapping[str, Any], simulator: Simulator | None) -> list:
    """The new label of each old level; None for one whose number is now another's.

    A level is known by its name. One that was renamed is known by its code, and one that has only a position in a list
    that has grown or shrunk, by its code and then by its cost.
    """
    settings = "range" in old or "range" in new or (simulator and simulator.function)
    if settings or set(old["labels"]) == set(new["labels"]):
        return old["labels"]
    numbered = _is_numbered(old)
    free = [label for label in new["labels"] if label not in old["labels"] or (numbered and _is_numbered(new))]
    names = []
    for label in old["labels"]:
        if label in new["labels"] and label not in free:
            names.append(label)
            continue
        found = [name for name in levels_alike(store, label, simulator) if name in free]
        if len(found) != 1 and numbered:
            found = [name for name in found or free if _cost(new, name) == _cost(old, label)]
            if len(found) > 1:
                raise StoreError(
                    f"The store {store.path} is left as it was: its level {label} could be any of the new levels "
                    f"{found}. Name the levels with a dict, resume once, and then add the new one."
                )
        if len(found) == 1:
            free.remove(found[0])
        names.append(found[0] if len(found) == 1 else None if numbered else label)
    return names


def _is_numbered(levels: Mapping[str, Any]) -> bool:
    return levels["labels"] == list(range(len(levels["labels"])))


def _cost(levels: Mapping[str, Any], label: Any) -> float | None:
    return levels["costs"][levels["labels"].index(label)] if isinstance(levels["costs"], list) else None


def _plain(label: Any) -> Any:
    return label if isinstance(label, str | int | float | None) else str(label)
