"""A store's totals, by SQL alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mfbo.store.database import FIRST_CONTROL, format_of, read_notes, reading
from mfbo.store.lock import Lock
from mfbo.store.notes import name_today
from mfbo.store.redaction import redact_former

BELOW = "below the target"


@dataclass(frozen=True)
class LevelTotals:
    fidelity: Any
    ok: int
    failed: int
    pending: int
    cost: float


@dataclass(frozen=True)
class StoreSummary:
    notes: dict[str, Any]
    #: Cheapest first. The settings of a continuous fidelity below the target count as one level.
    levels: list[LevelTotals]
    #: How many runs came from `data=`.
    given: int
    pending_ids: list[int]
    #: The id and reason of the latest failures.
    failures: list[tuple[int, str]]
    #: When the last result arrived, in seconds since 1970.
    updated: float | None
    in_use: bool

    @property
    def spent(self) -> float:
        return sum(level.cost for level in self.levels)


def summarise(path: Path) -> StoreSummary:
    with reading(path) as connection:
        notes = read_notes(connection, ("problem", "earlier", "changes", "budget", "headline", "answer", "stop_reason"))
        former = format_of(connection) == 1
        question, current = "0" if former else "question", len(notes.get("earlier", []))
        # Requests that a change of question left behind are no longer pending.
        counted = f"id >= 0 AND (failed IS NOT NULL OR {question} = {current})"
        totals = connection.execute(
            f"""SELECT {question} AS asked, level, fidelity, total(runs - failed), total(failed),
                total(iif(failed IS NULL, runs, 0)), total(results.cost), max(results.time)
            FROM requests LEFT JOIN results USING (id) WHERE {counted} GROUP BY asked, level ORDER BY level"""
        ).fetchall()
        (given,) = connection.execute("SELECT total(runs) FROM requests WHERE id < 0").fetchone()
        pending = connection.execute(
            f"SELECT id FROM requests LEFT JOIN results USING (id) WHERE failed IS NULL AND {counted} ORDER BY id"
        ).fetchall()
        failures = connection.execute(
            "SELECT id, reason FROM results WHERE failed AND id >= 0 AND id < ? ORDER BY id DESC LIMIT 3",
            (FIRST_CONTROL,),
        ).fetchall()
    return StoreSummary(
        notes,
        _by_level(totals, notes),
        int(given),
        [key for (key,) in pending],
        [(key, redact_former(reason or "") if former else reason) for key, reason in reversed(failures)],
        max((row[-1] for row in totals if row[-1]), default=None),
        Lock(path).is_held(),
    )


def _by_level(totals: list[tuple], notes: dict[str, Any]) -> list[LevelTotals]:
    """Under today's names, with any levels that are gone last."""
    levels, sums = notes["problem"]["levels"], dict[Any, list[float]]()
    order = [BELOW, levels["labels"][-1]] if "range" in levels else levels["labels"]
    for question, level, stored, *figures, _ in totals:
        name = name_today(notes.get("earlier", []), question, level, json.loads(stored))
        name = BELOW if "range" in levels and name != order[-1] else name
        sums[name] = [a + b for a, b in zip(sums.get(name, [0] * 4), figures, strict=True)]
    names = sorted(sums, key=lambda name: order.index(name) if name in order else len(order))
    rows = zip(names, map(sums.__getitem__, names), strict=True)
    return [LevelTotals(name, int(ok), int(failed), int(pending), cost) for name, (ok, failed, pending, cost) in rows]
