"""An emulator of a study that has far more runs than one needs, as a sampler's has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mfbo import models
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.gp.training import thinned
from mfbo.records import Evaluation
from mfbo.tasks.study import Study

MOST_RUNS = 600


def thinned_emulator(study: Study, names: Sequence[str], most: int = MOST_RUNS) -> Emulator:
    """Of the outputs `names` at every level, from at most so many successful runs. By default it is co-kriging."""
    evaluations = study.everything
    heads = [evaluation.ok & (evaluation.ok.cumsum() <= most) for evaluation in evaluations]
    sizes = np.array([head.sum() for head in heads], dtype=int)
    kept = np.zeros(sizes.sum(), bool)
    kept[thinned(np.repeat([e.request.level for e in evaluations], sizes), most, study.rng("thinning"))] = True
    for head, own in zip(heads, np.split(kept, sizes.cumsum())[:-1], strict=True):
        head[np.flatnonzero(head)] = own
    return Emulator.fitted(
        study.model or models.CoKriging(),
        some_runs(evaluations, heads),
        names,
        study.space,
        study.fidelities,
        study.noise,
        study.seed,
        stochastic=study.stochastic,
    )


def some_runs(evaluations: Sequence[Evaluation], masks: Sequence[Array]) -> list[Evaluation]:
    """The runs that `masks` mark, without the evaluations that have none."""
    found = []
    for evaluation, rows in zip(evaluations, masks, strict=True):
        if rows.any():
            arrays = {name: getattr(evaluation, name) for name in ("outputs", "ok", "noise_std", "gradient")}
            kept = {name: array[rows] for name, array in arrays.items() if array is not None}
            request = replace(evaluation.request, values=evaluation.request.values[rows])
            found.append(replace(evaluation, request=request, **kept))
    return found
