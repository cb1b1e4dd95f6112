"""`mfbo ask`, `tell`, `add`, `amend` and `explain`, for bench work and queues. Processes that call them take turns."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.cli.files import STUDY, locate
from mfbo.cli.inputs import read_choice, read_fidelity
from mfbo.cli.sheet import Sheet
from mfbo.cli.study_file import StudyFile
from mfbo.loop import Loop
from mfbo.records import Outcome, Request
from mfbo.report.spreadsheet import write_table
from mfbo.simulators.answers import seeds_of
from mfbo.simulators.command.outputs import number
from mfbo.simulators.external import inputs_by_name
from mfbo.space import Categorical, Pool, Space
from mfbo.store.database import StoreError, explained
from mfbo.store.lock import Lock
from mfbo.tasks.explanation import Explanation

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
    fidelity = read_fidelity(options.fidelity, study.simulator.fidelities)
    with _turn(study) as loop:
        fresh = iter(lambda: loop.ask(fidelity=fidelity, reissue=False), None)
        pending = [request for request in loop.pending if fidelity in (None, request.fidelity)]
        requests = pending if options.pending else list(islice(fresh, count))
    if not requests:
        waiting = f"tell the pending runs {[request.id for request in loop.pending]} first" if loop.pending else None
        reason = "nothing is pending" if options.pending else waiting or loop.refusal
        print(f"There is no run to make: {reason}.", file=sys.stderr)
        return NOTHING_TO_ASK
    rows = []
    for request in requests:
        remarks = _remarks(loop.explain(request)) if options.explain else {}
        rows += [(row, remarks) for row in _rows(request, study)]
    if options.json:
        print("\n".join(json.dumps(row | remarks) for row, remarks in rows))
    else:
        flat = [_prefixed(row) | row["x"] | _prefixed(remarks) for row, remarks in rows]
        write_table(pd.DataFrame(flat), sys.stdout)
    return 0


def _prefixed(entries: dict[str, Any]) -> dict[str, Any]:
    """A sheet's columns that begin so are not taken for outputs."""
    return {f"run_{key}": entry for key, entry in entries.items() if key != "x"}


def _remarks(explanation: Explanation) -> dict[str, Any]:
    predicted = {
        f"predicted_{name}{suffix}": row[column]
        for name, row in explanation.outputs.iterrows()
        for column, suffix in (("mean", ""), ("low", "_low"), ("high", "_high"))
    }
    chances = {name: getattr(explanation, name) for name in ("probability_feasible", "probability_best")}
    return {"why": explanation.reason} | {k: v for k, v in chances.items() if v is not None} | predicted


def explain(options: Namespace) -> None:
    study, words = _study_and_words(options)
    if not all(word.isdigit() for word in words):
        raise ValueError(f"{' '.join(words)!r} must be the ids of runs, as in: mfbo explain 7")
    with _turn(study) as loop:
        keys = [*map(int, words)] or [request.id for request in loop.pending]
    if not keys:
        raise ValueError("Nothing is pending. Give a run's id, or use mfbo ask --explain.")
    print("\n".join(f"Run {key}: {loop.explain(key)}" for key in keys))


def _study_and_words(options: Namespace) -> tuple[StudyFile, list[str]]:
    words = [word.strip() for word in options.words]
    named = words and (Path(words[0]).exists() if "=" in words[0] else number(words[0]) is None)
    return StudyFile(locate(words.pop(0) if named else STUDY)), words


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
    study, words = _study_and_words(options)
    if options.csv:
        if words or options.failed is not None or options.cost is not None:
            raise ValueError("--csv takes the ids, outputs and costs from its file. Leave out the other arguments.")
        sheet = Sheet(options.csv, study)
        with _turn(study) as loop:
            count = sheet.tell(loop)
            print(f"Recorded {count} runs; {len(loop.pending)} are pending. {loop.headline(in_full=True)}".strip())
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
        print(f"Recorded run {words[0]}. {loop.headline(in_full=True)}".strip())


def add(options: Namespace) -> None:
    study, words = _study_and_words(options)
    inputs, outputs = _inputs_and_outputs(words, study.space)
    if bool(outputs) == (options.failed is not None):
        raise ValueError("Give the run's inputs, then its outputs or --failed: mfbo add twist=1.5 drag=0.031")
    x, fidelity = study.space.held | inputs, read_fidelity(options.fidelity, study.simulator.fidelities)
    value = _value(outputs) if outputs else None
    with _turn(study) as loop:
        key = loop.add(x, fidelity, value, failure=options.failed, cost=options.cost)
        print(f"Recorded run {key}. {loop.headline(in_full=True)}".strip())


def amend(options: Namespace) -> None:
    study, words = _study_and_words(options)
    if not words or not words[0].isdigit() or (len(words) == 1 and options.failed is None and options.cost is None):
        raise ValueError("Give the run's id, then what to correct: mfbo amend 7 drag=0.031")
    key, (inputs, outputs) = int(words[0]), _inputs_and_outputs(words[1:], study.space)
    value = _value(outputs) if outputs else None
    with _turn(study) as loop:
        told = [evaluation.request for evaluation in loop.study.evaluations if evaluation.request.id == key]
        x = inputs and (study.space.columns(told[0].values) if told else {}) | inputs
        loop.amend(key, value, failure=options.failed, cost=options.cost, x=x or None)
        print(f"Amended run {key}, which was {loop.study.amendments[-1]['was']}. {loop.headline(in_full=True)}".strip())


def _inputs_and_outputs(words: list[str], space: Space) -> tuple[dict[str, Any], list[str]]:
    """The values of the words that name an input, and the other words."""
    inputs, outputs = {}, []
    for word in words:
        name = next((name for name in space.names if word.startswith(f"{name}=")), None)
        if name is None or name in inputs:
            outputs.append(word)
            continue
        variable, written = space.variables[space.names.index(name)], word[len(name) + 1 :]
        if isinstance(variable, Categorical):
            inputs[name] = read_choice(name, written, variable.choices)
        elif (value := number(written)) is None:
            raise ValueError(f"{word!r} is not a number. Write it like {name}=0.5.")
        else:
            inputs[name] = value
    return inputs, outputs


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
