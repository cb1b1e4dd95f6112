"""Which model serves when the user names none."""

from collections.abc import Collection

import numpy as np

from mfbo import models
from mfbo.gp.training import Training
from mfbo.models.base import Model

#: Above this many runs of one output, an exact model is slower than the sparse one.
EXACT_RUNS = 3000
#: Above this many, the gradient-enhanced model would have room for too few of their slopes.
GRADIENT_RUNS = 1500
#: A level with no more runs than this gains nothing from a summary.
SPARSE_RUNS = 1000


def sparse_levels(training: Training) -> list[int]:
    """The cheap levels that `Automatic` summarises: the fullest, until few enough runs are left."""
    if training.fidelities.continuous:
        return []
    counts, chosen = np.bincount(training.levels.astype(int), minlength=training.fidelities.count), []
    for level in np.argsort(-counts[:-1], kind="stable").tolist():
        if counts.sum() > EXACT_RUNS and counts[level] > SPARSE_RUNS:
            chosen.append(level)
            counts[level] = 0
    return chosen


def exact_runs(training: Training, summarised: Collection[int]) -> int:
    return int(np.isin(training.levels, [*summarised], invert=True).sum())


def default_model(training: Training, usual: Model) -> Model:
    """`usual`, unless the runs call for another. The sparse model says what it did in its notes and in the log."""
    runs = np.isfinite(training.y).sum(axis=0).max(initial=0)
    if runs > EXACT_RUNS:
        left = (exact_runs(own, sparse_levels(own)) for own in map(training.output, range(training.y.shape[1])))
        # With few runs at the target, only an average over links has intervals that hold.
        if isinstance(usual, models.Automatic) and max(left) <= EXACT_RUNS:
            return usual
        own_kernels = isinstance(usual, models.CoKriging) and usual.kernels != "matern52"
        return models.SparseCoKriging(usual.settings()["kernels"]) if own_kernels else models.SparseCoKriging()
    if runs <= GRADIENT_RUNS and training.gradient is not None and np.isfinite(training.gradient).any():
        return models.GradientEnhanced()
    return usual
