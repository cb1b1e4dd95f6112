"""A store's totals, by SQL alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mfbo.store.database import FIRST_CONTROL, format_of, read_notes, reading
from mfbo.store.lock import Lock
from mfbo.store.redaction import redact_former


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
        notes = read_notes(connection, ("problem", "budget", "headline", "stop_reason"))
        former = format_of(connection) == 1
        continuous = "range" in notes["problem"]["levels"]
        totals = connection.execute(
            """SELECT iif(:continuous AND level < 1, '"below the target"', fidelity), total(runs - failed),
                total(failed), total(iif(failed IS NULL, runs, 0)), total(results.cost), max(results.time)
            FROM requests LEFT JOIN results USING (id) WHERE id >= 0
            GROUP BY iif(:continuous, level = 1, level) ORDER BY min(level)""",
            {"continuous": continuous},
        ).fetchall()
        (given,) = connection.execute("SELECT total(runs) FROM requests WHERE id < 0").fetchone()
        pending = connection.execute("SELECT id FROM requests WHERE id NOT IN (SELECT id FROM results)").fetchall()
        failures = connection.execute(
            "SELECT id, reason FROM results WHERE failed AND id >= 0 AND id < ? ORDER BY id DESC LIMIT 3",
            (FIRST_CONTROL,),
        ).fetchall()
    return StoreSummary(
        notes,
        [LevelTotals(json.loads(row[0]), int(row[1]), int(row[2]), int(row[3]), row[4]) for row in totals],
        int(given),
        [key for (key,) in pending],
        [(key, redact_former(reason or "") if former else reason) for key, reason in reversed(failures)],
        max((row[5] for row in totals if row[5]), default=None),
        Lock(path).is_held(),
    )
