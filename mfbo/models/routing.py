"""Which model serves when the user names none."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mfbo import models
from mfbo.arrays import Array
from mfbo.gp.training import Training
from mfbo.models.base import Model

#: Above this many runs of one output, an exact model is slower than the sparse one.
EXACT_RUNS = 3000
#: Above this many, the gradient-enhanced model would have room for too few of their slopes.
GRADIENT_RUNS = 1500
#: A level with no more runs than this gains nothing from a summary.
SPARSE_RUNS = 1000
#: A vector with no more entries than this gains nothing from a reduced basis.
SHORT_VECTOR = 12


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


def reducible(training: Training) -> list[range]:
    """The vectors to model as one thing: long ones that runs have whole or not at all, whose entries go together."""

    def goes_together(y: Array) -> bool:
        if len(y) < 3 or np.isnan(y).any():
            return False
        # Entries of different sizes and of any order may do so, so it is asked of their standard scores.
        y = y[:: len(y) // 50 + 1, :: y.shape[1] // 2000 + 1]
        scores = (y - y.mean(axis=0)) / np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), np.inf) / np.sqrt(len(y))
        correlations = np.abs(scores.T @ scores - np.eye(y.shape[1]) * (scores**2).sum(axis=0))
        return bool(scores.any() and np.median(correlations.max(axis=0)[scores.any(axis=0)]) > 0.9)

    pieces = [piece for own in training.vectors if len(own) > SHORT_VECTOR for piece in _split(training, own)]
    return [own for own in pieces if len(own) > SHORT_VECTOR and goes_together(training.vector(own).y)]


def _split(training: Training, vector: range) -> list[range]:
    """Curves in other units may have been joined end to end. The spread then jumps tenfold at once, and stays there."""
    y = training.vector(vector).y
    logs = (
        np.log10(np.fmax.reduce(y, initial=-np.inf) - np.fmin.reduce(y, initial=np.inf) + 1e-300)
        if len(y)
        else np.zeros(len(vector))
    )
    sides = np.median(sliding_window_view(np.pad(logs, 5, mode="edge"), 5), axis=1)
    steps, lasting = np.abs(np.diff(logs)), np.abs(sides[6:-1] - sides[1:-6])
    cuts = np.flatnonzero((lasting > 1) & (steps > 0.8 * lasting) & (np.minimum(logs[1:], logs[:-1]) > -299)) + 1
    ends = [0, *(cuts if len(cuts) <= 8 else ()), len(vector)]
    return [vector[start:stop] for start, stop in pairwise(ends)]


def default_model(training: Training, usual: Model) -> Model:
    """`usual`, unless the runs call for another. The sparse model says what it did in its notes and in the log."""
    runs, automatic = np.isfinite(training.y).sum(axis=0).max(initial=0), isinstance(usual, models.Automatic)
    if runs <= GRADIENT_RUNS and training.gradient is not None and np.isfinite(training.gradient).any():
        return models.GradientEnhanced()
    if automatic and (runs <= EXACT_RUNS or not training.fidelities.continuous) and reducible(training):
        return models.ReducedBasis()
    if runs <= EXACT_RUNS or (automatic and all(map(_suits, map(training.output, range(training.y.shape[1]))))):
        return usual
    own_kernels = isinstance(usual, models.CoKriging) and usual.kernels not in ("matern52", "auto")
    return models.SparseCoKriging(usual.settings()["kernels"]) if own_kernels else models.SparseCoKriging()
