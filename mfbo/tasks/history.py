"""A study's runs as its user sees them: all that it holds, whichever question they were made for."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from mfbo import records
from mfbo.arrays import Array
from mfbo.records import CONTROL, Evaluation
from mfbo.tasks.study import Study


def listed(study: Study) -> list[Evaluation]:
    """The runs from `data=`, then the others in the order they were told, then the controls."""
    everything = [*study.everything, *study.set_aside, *study.controls]
    if not study.set_aside and not study.earlier:
        return everything
    ranks = {evaluation.request.id: rank for rank, evaluation in enumerate(study.told)}
    return sorted(everything, key=lambda e: len(ranks) if e.request.origin == CONTROL else ranks.get(e.request.id, -1))


def charged(study: Study) -> list[Evaluation]:
    """All but the runs from `data=`."""
    return [evaluation for evaluation in listed(study) if evaluation.request.id >= 0]


def history_rows(study: Study) -> Array:
    """For each run of `study.everything`, its row in the history."""
    order = listed(study)
    starts = dict(zip(order, np.cumsum([0, *(len(evaluation.ok) for evaluation in order)]), strict=False))
    return np.concatenate([np.empty(0, int), *(starts[e] + np.arange(len(e.ok)) for e in study.everything)])


def table(study: Study, evaluations: Sequence[Evaluation], names: tuple[str, ...] | None = None) -> pd.DataFrame:
    """A row for each run of some `listed` evaluations, with a column for each of the outputs `names`."""
    if names is not None or study.set_aside:
        names = records.output_names(evaluations) if names is None else names
        used = np.repeat([e.request.space is study.space for e in evaluations], [len(e.ok) for e in evaluations])
        evaluations = [_with_outputs(evaluation, names) for evaluation in evaluations]
    if study.set_aside and evaluations:
        parts = [records.history(list(run), space) for space, run in groupby(evaluations, lambda e: e.request.space)]
        columns = records.history([], study.space).columns
        frame = pd.concat(parts, ignore_index=True)
        own = [name for name in columns if name.startswith("run_") and name not in study.space.names]
        outputs = [name for name in frame.columns if name not in columns and name != "run_label"]
        frame = frame.reindex(columns=[*study.space.names, *outputs, *own]).assign(run_used=used)
    else:
        frame = records.history(evaluations, study.space)
    if study.amendments:
        was: dict[int, list[str]] = {}
        for amendment in study.amendments:
            was.setdefault(amendment["id"], []).append(amendment["was"])
        texts = {key: f"was {'; then '.join(entries)}" for key, entries in was.items()}
        frame["run_amended"] = frame["run_id"].map(texts).where(frame["run_origin"] != CONTROL)
    # `Data.from_frame` reads these, and so needs no arguments.
    by_level = sorted(evaluations, key=lambda e: (e.request.space is study.space, e.request.level))
    frame.attrs.update(inputs=list(study.space.names), levels=list(dict.fromkeys(e.request.fidelity for e in by_level)))
    return frame


def _with_outputs(evaluation: Evaluation, names: tuple[str, ...]) -> Evaluation:
    if evaluation.names == names:
        return evaluation
    return replace(evaluation, names=names, outputs=evaluation.select(names), noise_std=None, gradient=None)
