"""The [simulator], [levels] and [fidelity] of a study's file."""

import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from mfbo.cli.inputs import read_range
from mfbo.cli.tables import Table, keywords_of
from mfbo.fidelities import MEASURED
from mfbo.formulas.expressions import function_of
from mfbo.simulators import Simulator
from mfbo.simulators.command import Command
from mfbo.simulators.simulator import NamedFunction, by_hand
from mfbo.simulators.umbridge import UMBridge

SHARED = ("costs", "target", "ordered", "stochastic", "vectorized", "noise", "version")
#: The key that chooses a kind of level, and the keys that it takes. In the file, `cost` is a level's number.
KINDS = {
    "command": ["cost_output", *(key for key in keywords_of(Command) if key not in ("cost", "here"))],
    "url": ["cost_output", *(key for key in keywords_of(UMBridge) if key != "cost")],
    "function": ["function", "settings"],
}
LEVEL_KEYS = list(dict.fromkeys(key for keys in KINDS.values() for key in keys))
#: Tables that a level adds to, rather than replaces.
MERGED = ("settings", "config", "environment", "templates")


def read_simulator(document: Table, store: Path) -> Simulator:
    shared = document.table("simulator").only([*SHARED, *LEVEL_KEYS])
    for key in ("ordered", "stochastic", "vectorized"):
        shared.get(key, bool)
    keywords = shared.some(SHARED)
    measured = keywords.get("costs")
    if measured is not None and measured not in MEASURED:
        raise shared.error('must be "seconds" or "returned". Numbers go with each level, as cost = 10.', "costs")
    if "levels" in document and "fidelity" in document:
        raise document.error("it has both [levels] and a continuous [fidelity]. Keep one.")
    if "fidelity" in document:
        table = document.table("fidelity").only(("low", "high", "log", "integer", "cost", "target"))
        with table.blamed():
            keywords |= {"fidelities": read_range(table), **table.some(["target"])}
        with table.blamed("cost"):
            keywords["costs"] = measured or function_of("fidelity", table.need("cost", '"fidelity**2"'))
        with table.blamed():
            return Simulator(_level(shared, None, store), **keywords)
    levels, functions, costs = document.table("levels"), {}, {}
    for name in levels.entries:
        table = levels.table(name).only(["cost", *LEVEL_KEYS])
        functions[name] = _level(shared, table, store, name)
        costs[name] = None if measured else table.need("cost", "10")
    if not functions:
        functions, costs = {"target": _level(shared, None, store)}, {"target": 1}
    with levels.blamed():
        keywords["costs"] = measured or costs
        return Simulator(functions, **keywords)


def _level(shared: Table, own: Table | None, store: Path, name: str | None = None) -> Callable[..., Any]:
    table = own or shared
    kinds = list(table.some(KINDS) or shared.some(KINDS))
    if len(kinds) > 1:
        raise table.error(f"it has both {kinds[0]} and {kinds[1]}. Keep one.")
    if not kinds:
        return by_hand
    kind = kinds[0]
    for checked in (shared, table):
        if checked is table or kind in checked:
            for key in checked.some(LEVEL_KEYS).keys() - KINDS[kind]:
                raise checked.error(f"does not go with {kind}. Remove it.", key)
    keywords = shared.some(KINDS[kind]) | table.some(KINDS[kind])
    keywords |= {key: shared.get(key, dict, {}) | table.get(key, dict, {}) for key in MERGED if key in keywords}
    keywords["cost"] = keywords.pop("cost_output", None)
    with (table if kind in table else shared).blamed():
        if kind == "url":
            return UMBridge(**keywords)
        if kind == "function":
            level = NamedFunction(_function(keywords["function"], shared.path.parent), **keywords.get("settings", {}))
            level.name = keywords["function"]
            return level
        keywords["settings"] = ({} if name is None else {"fidelity": name}) | keywords.get("settings", {})
        keywords.setdefault("folder", store.with_name(f"{store.stem}-runs"))
        return Command(**keywords, here=shared.path.parent)


def _function(name: Any, folder: Path) -> Callable[..., Any]:
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    try:
        function = resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ValueError(f'function={name!r} cannot be found ({error}). Write "module:name".') from None
    if not callable(function):
        raise TypeError(f'function={name!r} is not a function. Write "module:name".')
    return function
