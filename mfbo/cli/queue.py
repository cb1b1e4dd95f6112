"""`mfbo ask` and `mfbo tell`, for experiments and batch queues. Processes that call them at once take turns."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.cli.files import STUDY, locate
from mfbo.cli.sheet import Sheet
from mfbo.cli.study_file import StudyFile
from mfbo.loop import Loop
from mfbo.records import Outcome, Request
from mfbo.report.spreadsheet import write_table
from mfbo.simulators.answers import seeds_of
from mfbo.simulators.command.outputs import number
from mfbo.simulators.external import inputs_by_name
from mfbo.space import Pool
from mfbo.store.database import StoreError, explained
from mfbo.store.lock import Lock

#: Seconds to wait for one's turn.
PATIENCE = 3600
NOTHING_TO_ASK = 3


@contextmanager
def _turn(study: StudyFile) -> Iterator[Loop]:
    # A lock apart from the store's own: waiting for `mfbo run` would be in vain, so that is still refused.
    queue = Lock(study.store, "queue")
    with explained(study.store, "written"):
        if not queue.acquire(PATIENCE):
            raise StoreError(f"Another mfbo ask or tell has held {study.store} for {PATIENCE} seconds. End it.")
    try:
        with study.loop() as loop:
            yield loop
    finally:
        queue.release()


def ask(options: Namespace) -> int:
    count, study = checks.whole("--count", options.count), StudyFile(locate(options.study))
    with _turn(study) as loop:
        requests = loop.pending if options.pending else list(islice(iter(lambda: loop.ask(reissue=False), None), count))
    if not requests:
        waiting = f"tell the pending runs {[request.id for request in loop.pending]} first" if loop.pending else None
        reason = "nothing is pending" if options.pending else waiting or loop.study.stop_reason
        print(f"There is no run to make: {reason}.", file=sys.stderr)
        return NOTHING_TO_ASK
    rows = [row for request in requests for row in _rows(request, study)]
    if options.json:
        print("\n".join(map(json.dumps, rows)))
    else:
        flat = [{f"run_{key}": row[key] for key in row if key != "x"} | row["x"] for row in rows]
        write_table(pd.DataFrame(flat), sys.stdout)
    return 0


def _rows(request: Request, study: StudyFile) -> Iterator[dict[str, Any]]:
    space = request.space
    for values, seed in zip(request.values, seeds_of(request), strict=True):
        yield {
            "id": request.id,
            "fidelity": request.fidelity,
            **({"seed": seed} if study.simulator.stochastic else {}),
            **(inputs_by_name({"label": space.labels(values[None])[0]}) if isinstance(space, Pool) else {}),
            "x": inputs_by_name(space.point(values)),
        }


def tell(options: Namespace) -> None:
    words = [word.strip() for word in options.words]
    study = StudyFile(locate(words.pop(0) if words and not words[0].lstrip("-").isdigit() else STUDY))
    if options.csv:
        if words or options.failed is not None or options.cost is not None:
            raise ValueError("--csv takes the ids, outputs and costs from its file. Leave out the other arguments.")
        sheet = Sheet(options.csv, study)
        with _turn(study) as loop:
            count = sheet.tell(loop)
            print(f"Recorded {count} runs; {len(loop.pending)} are pending. {loop.headline()}".strip())
        return
    if not words or not words[0].isdigit() or (len(words) == 1) == (options.failed is None):
        raise ValueError("Give the run's id, then its outputs or --failed: mfbo tell 7 drag=0.031 lift=0.62")
    if study.simulator.fidelities.measured and options.cost is None and options.failed is None:
        raise ValueError("This study's costs are measured. Say what the run cost, with --cost.")
    value = np.nan if options.failed is not None else _value(words[1:])
    with _turn(study) as loop:
        if options.failed is None:
            loop.tell(int(words[0]), Outcome(value, cost=options.cost))
        else:
            loop.tell(int(words[0]), failure=options.failed, cost=options.cost)
        print(f"Recorded run {words[0]}. {loop.headline()}".strip())


def _value(words: list[str]) -> Any:
    outputs = {}
    for word in words:
        name, _, written = word.rpartition("=")
        if (value := number(written)) is None:
            raise ValueError(f"{word!r} is not a number. Write it like 0.031, or drag=0.031, or use --failed.")
        if name in outputs or (not name and len(words) > 1):
            raise ValueError(f"{' '.join(words)!r} must name each output once, as in drag=0.031 lift=0.62.")
        outputs[name] = value
    return outputs.get("", outputs)
