"""Sobol indices of an emulator, corrected by held-out runs of the simulator.

An index is |P f|² / Var f, where P keeps the part of f that depends on one input alone (first order), or the part that
depends on it at all (total). For an emulator g with error e = f - g,

    |P f|² = |P g|² + 2 <P g, e> + |P e|²,   0 <= |P e|² <= Var e.

The first term needs no runs, the second is a mean over held-out runs, and the third is bounded by them.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import special

from mfbo.arrays import Array

#: (n, dim) values -> (..., n) outputs
Function = Callable[[Array], Array]


def swapped(function: Function, first: Array, second: Array, columns: list[list[int]]) -> Array:
    """The function on `first` with each input in turn taken from `second`: (inputs, ..., n)."""
    return np.array([function(np.where(np.isin(range(first.shape[1]), own), second, first)) for own in columns])


def partial_variances(at_first: Array, at_second: Array, at_swapped: Array) -> tuple[Array, Array]:
    """The first-order and total variances, (2, inputs, ...), and the whole variance (Saltelli and others 2010)."""
    both = np.concatenate([at_first, at_second], axis=-1)
    change = at_swapped - at_first
    first_order = ((at_second - both.mean(axis=-1, keepdims=True)) * change).mean(axis=-1)
    return np.array([first_order, (change**2).mean(axis=-1) / 2]), both.var(axis=-1)


def _corrected_variances(
    emulator: Function, nets: tuple[Array, Array], x: Array, errors: Array, columns: list[list[int]]
) -> tuple[Array, float, Array]:
    """The first two terms for each index, (2, inputs), the whole variance less Var e, and g's own indices.

    `nets` are two independent samples of inputs, and `errors` are the emulator's at `x`, less their mean.
    """
    first, second = nets
    at_first = emulator(first)
    parts, whole = partial_variances(at_first, emulator(second), swapped(emulator, first, second, columns))
    # The term is linear in P g, so a few draws of the other inputs for each run leave it unbiased.
    draws = max(len(first) // len(x), 1)
    runs, fresh = np.repeat(x, draws, axis=0), np.resize(second, (draws * len(x), x.shape[1]))
    at_runs, weights = emulator(runs), np.repeat(errors, draws) / len(runs)
    alone = swapped(emulator, fresh, runs, columns) - at_first.mean()
    at_all = at_runs - swapped(emulator, runs, fresh, columns)
    corrected = parts + 2 * np.array([alone, at_all]) @ weights
    return corrected, float(whole + 2 * (at_runs - at_first.mean()) @ weights), parts / (whole or 1.0)


def corrected_indices(
    emulator: Callable[[int, Array], Array],
    nets: Sequence[tuple[Array, Array]],
    x: Array,
    y: Array,
    columns: list[list[int]],
    level: float,
    allowance: float,
) -> Array:
    """(3, 2, inputs): the first-order and total indices, and their intervals' ends, each `allowance` further out.

    `emulator(r, x)` has not seen fold r of the runs `x` and `y`, and there is a pair of `nets` for each fold.
    """
    folds = len(nets)
    errors = [y[fold::folds] - emulator(fold, x[fold::folds]) for fold in range(folds)]
    centre, found = np.concatenate(errors).mean(), []
    for fold, net in enumerate(nets):
        own = errors[fold] - centre
        found.append(_corrected_variances(partial(emulator, fold), net, x[fold::folds], own, columns))
    parts, explained, emulated = map(np.array, zip(*found, strict=True))
    unexplained = np.array([np.mean((own - centre) ** 2) for own in errors])[:, None, None]
    wholes = explained[:, None, None] + unexplained
    whole = max(wholes.mean(), np.finfo(float).tiny)

    def bound(numerators: Array, sign: int) -> Array:
        ratio = numerators.mean(axis=0) / whole
        error = (numerators - ratio * wholes).std(axis=0, ddof=1) / np.sqrt(folds) / whole
        return ratio + sign * (special.stdtrit(folds - 1, (1 + level) / 2) * error + allowance)

    # The runs do not say how the emulator's error divides among the inputs; the estimate divides it as the rest.
    middle = parts + np.clip(emulated.mean(axis=0), 0, 1) * unexplained
    highest = np.fmax(bound(parts + unexplained, 1), bound(middle, 1))
    return np.clip([middle.mean(axis=0) / whole, bound(parts, -1), highest], 0, 1)
