"""Say how one description of a problem differs from another. Both are in JSON's types."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Description = Mapping[str, Any]


def input_changes(old: Description, new: Description) -> Iterator[str]:
    """Between two problems whose inputs have the same names."""
    before, now = old["space"]["variables"], new["space"]["variables"]
    if old["space"].get("pool") != new["space"].get("pool"):
        yield f"the candidates were {_candidates(old)}, and are now {_candidates(new)}, not all the same"
        return
    for name in now:
        # Format 1 kept no sketches.
        sketches = old.get("distributions", new["distributions"]).get(name), new["distributions"].get(name)
        if before[name] != now[name]:
            yield _was(f"the input {name}", variable_text(before[name]), variable_text(now[name]))
        elif any(sketches) and not _is_close(*sketches):
            yield f"the input {name} has another distribution"
    if list(before) != list(now):
        yield _was("the order of the inputs", ", ".join(before), ", ".join(now))


def level_changes(old: Description, new: Description, names: Sequence[Any]) -> Iterator[str]:
    """`names` are the new labels of the `old` levels."""
    if "range" in old or "range" in new:
        if (old.get("range"), old["labels"]) != (new.get("range"), new["labels"]):
            yield _was("the fidelity", _levels(old), _levels(new))
        return
    for label, name in zip(old["labels"], names, strict=True):
        if name not in new["labels"]:
            yield f"the level {label!r} is gone"
        elif name != label:
            yield f"the level {label!r} is now {name!r}"
    yield from (f"the level {label!r} is new" for label in new["labels"] if label not in names)
    if list(names) != new["labels"] and sorted(map(str, names)) == sorted(map(str, new["labels"])):
        yield _was("the order of the levels", _levels(old), _levels(new))
    elif names[-1] != new["labels"][-1]:
        yield f"the target is now {new['labels'][-1]!r}"
    if old["ordered"] != new["ordered"]:
        yield _was("ordered", old["ordered"], new["ordered"])


def cost_changes(old: Description, new: Description, names: Sequence[Any]) -> Iterator[str]:
    if not (isinstance(old["costs"], list) and isinstance(new["costs"], list)):
        if old["costs"] != new["costs"]:
            yield _was("costs", old["costs"], new["costs"])
        return
    now = dict(zip(new["labels"], new["costs"], strict=True))
    for name, cost in zip(names, old["costs"], strict=True):
        if now.get(name, cost) != cost:
            yield _was(f"the cost of level {name!r}", f"{cost:g}", f"{now[name]:g}")


def task_changes(old: Description, new: Description) -> Iterator[str]:
    if old.get("task") != new.get("task"):
        yield _was("the task", old.get("task"), new.get("task"))
        return
    # Whether there are formulas shows in the objectives and constraints.
    for key in [key for key in {**old, **new} if key != "formulas"]:
        before, now = old.get(key), new.get(key)
        # NaN equals nothing, but is written alike.
        if before == now or repr(before) == repr(now):
            continue
        if key == "constraints" and isinstance(before, dict) and isinstance(now, dict):
            changed = (name for name in before | now if before.get(name) != now.get(name))
            yield from (_was(f"the limit on {n}", limit_text(before.get(n)), limit_text(now.get(n))) for n in changed)
        elif key == "objectives":
            yield _was("the objective", _objectives(before), _objectives(now))
        else:
            yield _was(key, before, now)


def limit_text(limits: Any) -> str:
    """Of (low, high), with None or infinity for an open end."""
    if not isinstance(limits, list | tuple) or len(limits) != 2:
        return "none" if limits is None else str(limits)
    low, high = (None if end is None or math.isinf(end) else f"{end:g}" for end in limits)
    return f"{low} to {high}" if low and high else f"at least {low}" if low else f"at most {high}"


def _was(subject: str, before: Any, now: Any) -> str:
    return f"{subject} was {before!s:.200}, and is now {now!s:.200}"


def _objectives(pairs: Any) -> str:
    return " and ".join(f"{way} {name or 'output'}" for name, way in pairs or ())


def _candidates(problem: Description) -> str:
    return f"{problem['space']['pool']['rows']:,} rows" if "pool" in problem["space"] else "ranges"


def _levels(levels: Description) -> str:
    return (" to " if "range" in levels else ", ").join(map(repr, levels["labels"]))


def variable_text(described: Description) -> str:
    match described["kind"]:
        case "fixed":
            return f"fixed at {described['value']:.12g}"
        case "categorical":
            return f"one of {', '.join(map(str, described['choices']))}"
        case "distribution":
            keywords = (f"{key}={value}" for key, value in described["keywords"].items())
            return f"{described['name']}({', '.join([*map(str, described['args']), *keywords])})"
    step = f" in steps of {described['step']:.12g}" if "step" in described else ""
    remarks = ", whole" * (described["kind"] == "integer") + ", log-scaled" * described.get("log", False)
    return f"{described['low']:.12g} to {described['high']:.12g}{step}{remarks}"


def _is_close(stored: Description | None, now: Description | None) -> bool:
    """Whether two sketches of a distribution differ only by the rounding of another machine."""
    if stored is None or now is None or stored.keys() != now.keys():
        return False
    return all(
        math.isclose(old, new, rel_tol=1e-12, abs_tol=1e-7 * (now[key][-2] - now[key][1]))
        for key in now
        for old, new in zip(stored[key], now[key], strict=True)
    )
