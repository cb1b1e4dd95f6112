"""Say how one description of a problem differs from another."""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from mfbo.store.database import to_json


def contradictions(stored: Mapping[str, Any], problem: Mapping[str, Any]) -> str:
    """The first few differences in what both describe; empty if there are none."""
    now = json.loads(to_json(problem))
    found = (phrase for key in now if key in stored for phrase in _differences(stored[key], now[key], key))
    return "; ".join(islice(found, 5))


def _differences(stored: Any, now: Any, where: str) -> Iterator[str]:
    if where == "distributions":
        changed = (name for name in now if not _is_close(stored.get(name), now[name]))
        yield from (f"the input {name} has another distribution" for name in changed)
    elif not (isinstance(stored, dict) and isinstance(now, dict)):
        if stored != now and repr(stored) != repr(now):
            named = where.replace("space.variables.", "the input ").replace("task.task", "task")
            yield f"{named} was {stored!r:.300}, and is now {now!r:.300}"
    # The order of the inputs is that of the stored columns.
    elif where == "space.variables" and list(stored) != list(now):
        yield f"the inputs were {list(stored)!r:.300}, and are now {list(now)!r:.300}"
    else:
        # Two kinds of task, or of variable, have nothing else to compare.
        kinds = [key for key in ("task", "kind") if isinstance(stored.get(key), str) and stored[key] != now.get(key)]
        for key in kinds or stored | now:
            yield from _differences(stored.get(key), now.get(key), f"{where}.{key}")


def _is_close(stored: Mapping[str, list[float]] | None, now: Mapping[str, list[float]]) -> bool:
    """Whether two sketches of a distribution differ only by the rounding of another machine."""
    if stored is None or stored.keys() != now.keys():
        return False
    return all(
        math.isclose(old, new, rel_tol=1e-12, abs_tol=1e-7 * (now[key][-2] - now[key][1]))
        for key in now
        for old, new in zip(stored[key], now[key], strict=True)
    )
