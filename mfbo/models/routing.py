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


def same_sign(training: Training) -> list[bool]:
    """For each of its `groups`, whether all the runs have the sign of the last run, which is of the highest level."""
    return [bool((training.y[rows, 0] * np.sign(training.y[-1, 0]) > 0).all()) for rows in training.groups()]


def spans_decades(training: Training) -> bool:
    """Whether one output keeps its sign while it comes close to zero, and so often that it is no chance."""
    signed = same_sign(training) if len(training) else [False]
    sizes = [np.sort(np.abs(training.y[rows, 0])) for rows in training.groups()]
    spans = [len(own) >= 8 and own[1] < own[-1] / 30 for own in sizes]
    return (signed[-1] and spans[-1]) or (all(signed) and any(spans))


def sparse_levels(training: Training) -> list[int]:
    """The levels that `Automatic` summarises until few enough runs are left: the fullest first, the target last."""
    if training.fidelities.continuous:
        return []
    counts, chosen = np.bincount(training.levels.astype(int), minlength=training.fidelities.count), []
    for level in [*np.argsort(-counts[:-1], kind="stable").tolist(), len(counts) - 1]:
        if counts.sum() > EXACT_RUNS and counts[level] > SPARSE_RUNS:
            chosen.append(level)
            counts[level] = 0
    return chosen


def exact_runs(training: Training, summarised: Collection[int]) -> int:
    return int(np.isin(training.levels, [*summarised], invert=True).sum())


def _suits(training: Training) -> bool:
    """Whether `Automatic` suits many runs of one output.

    With few at the target, only its average over links has intervals that hold; and only it keeps an output's sign.
    """
    summarised = sparse_levels(training)
    wanted = training.fidelities.target not in summarised or spans_decades(training)
    return wanted and exact_runs(training, summarised) <= EXACT_RUNS


def default_model(training: Training, usual: Model) -> Model:
    """`usual`, unless the runs call for another. The sparse model says what it did in its notes and in the log."""
    runs = np.isfinite(training.y).sum(axis=0).max(initial=0)
    if runs > EXACT_RUNS:
        if isinstance(usual, models.Automatic) and all(map(_suits, map(training.output, range(training.y.shape[1])))):
            return usual
        own_kernels = isinstance(usual, models.CoKriging) and usual.kernels not in ("matern52", "auto")
        return models.SparseCoKriging(usual.settings()["kernels"]) if own_kernels else models.SparseCoKriging()
    if runs <= GRADIENT_RUNS and training.gradient is not None and np.isfinite(training.gradient).any():
        return models.GradientEnhanced()
    return usual
