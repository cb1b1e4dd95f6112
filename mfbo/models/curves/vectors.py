"""Which of the outputs form a curve or a field."""

from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mfbo.arrays import Array
from mfbo.gp.training import Training

#: A vector with no more entries than this gains nothing from a reduced basis.
SHORT_VECTOR = 12
#: The choice of model, its fit and its task all ask about the same runs, and a field takes long to read.
_FOUND: WeakKeyDictionary[Training, list[range]] = WeakKeyDictionary()


def reducible(training: Training) -> list[range]:
    """The vectors to model as one thing: long ones that runs have whole or not at all, whose entries go together."""
    if training not in _FOUND:
        pieces = [piece for own in training.vectors if len(own) > SHORT_VECTOR for piece in _split(training, own)]
        _FOUND[training] = [own for own in pieces if len(own) > SHORT_VECTOR and _goes_together(training.vector(own).y)]
    return _FOUND[training]


def _goes_together(y: Array) -> bool:
    if len(y) < 3 or np.isnan(y).any():
        return False
    # Entries of different sizes and of any order may do so, so it is asked of their standard scores.
    y = y[:: len(y) // 50 + 1, :: y.shape[1] // 2000 + 1]
    scores = (y - y.mean(axis=0)) / np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), np.inf) / np.sqrt(len(y))
    correlations = np.abs(scores.T @ scores - np.eye(y.shape[1]) * (scores**2).sum(axis=0))
    return bool(scores.any() and np.median(correlations.max(axis=0)[scores.any(axis=0)]) > 0.9)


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
