"""The choice, by evidence, of a `Warp` that makes an objective look more like a Gaussian process.

Its slope falls by exp(skew) from the least run to the greatest. A positive skew compresses the bad tail; a negative one
stretches a plateau, as around narrow wells. The least value and its slope stay, so improvements keep their units.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.warp import SLIGHT, Warp
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import State

SKEWS = np.concatenate([np.arange(-6, 8, 0.5), np.arange(8, 42, 2)])
#: Student's t with 7 degrees of freedom: most outputs need little, but some span many decades.
LOG_PRIOR = -4 * np.log1p((SKEWS / 1.5) ** 2 / 7)


def warps(y: Array, skews: Any) -> Warp:
    """A row for each of `skews`, curved over the range of `y`. It measures from the least of them."""
    skews = np.reshape(np.where(skews == 0, SLIGHT, skews), (-1, 1))
    rate = np.expm1(skews) / (np.ptp(y) or 1.0)
    return Warp(rate, y.min(), 0.0, skews / rate)


def groups(training: Training) -> list[Array]:
    """The rows that share a skew: those of each level, or all of them when the fidelity is continuous."""
    if training.fidelities.continuous:
        return [np.arange(len(training))]
    return [np.flatnonzero(training.levels == level) for level in training.fidelities.levels]


def warped(training: Training, skews: Array) -> Training:
    y = training.y.copy()
    for rows, skew in zip(groups(training), skews, strict=True):
        if len(rows) and skew:
            y[rows, 0] = y[rows, 0].min() + warps(y[rows, 0], skew).forward(y[rows, 0])[0]
    return replace(training, y=y)


class WarpedKriging(LinearPosterior):
    """The fit of `model` to the warped runs that `state` describes. `warp` is that of the highest level with runs."""

    def __init__(self, model: CoKriging, training: Training, state: State) -> None:
        skews = np.array(state["skews"])
        problem = model.problem(
            warped(training, skews), Scaling.from_description(state["scaling"]), state["modes"][0][0]
        )
        super().__init__(problem, np.array(state["parameters"]), state)
        rows, self.skew = [(rows, skew) for rows, skew in zip(groups(training), skews, strict=True) if len(rows)][-1]
        self.warp = warps(training.y[rows, 0], self.skew)

    def warped(self, value: float) -> Array:
        return self.warp.centre + self.warp.forward(np.array(value))

    def slope(self, value: float) -> float:
        """Of `warped`."""
        return np.exp(-self.warp.rate * np.clip(self.warp.forward(np.array(value)), 0, self.warp.high)).item()


def best_scale(count: int, square: Array, product: Array) -> Array:
    """The t > 0 that maximises count log t - square t² / 2 + product t."""
    root = np.sqrt(product**2 + 4 * count * square)
    return np.where(product > 0, (root + product) / (2 * square), 2 * count / (root - np.minimum(product, 0)))


def likeliest_skews(training: Training, posterior: LinearPosterior) -> Array:
    """Each level's most probable skew, with the covariance of `posterior` and the other levels held as they are."""
    inverse, current = posterior.kriging.inverse(), posterior.problem.y
    skews = np.zeros(len(groups(training)))
    for position, rows in enumerate(groups(training)):
        # An offset, a scale and a skew can explain too much of fewer runs.
        if len(rows) < 5 or not posterior.problem.scaling.varies[position]:
            continue
        y = training.y[rows, 0] - training.y[rows, 0].min()
        y /= y.max()
        warp, others = warps(y, SKEWS), current.copy()
        candidates, others[rows] = warp.forward(y), 0
        square = np.maximum(((candidates @ inverse[np.ix_(rows, rows)]) * candidates).sum(axis=1), 1e-300)
        product = -candidates @ (inverse[rows] @ others)
        scale = best_scale(len(rows) - 1, square, product)
        evidence = (len(rows) - 1) * np.log(scale) - square * scale**2 / 2 + product * scale
        # Magnifying the best values would magnify a coarse setting's error there, out of all proportion.
        evidence[(SKEWS > 0) & training.fidelities.continuous] = -np.inf
        skews[position] = SKEWS[np.argmax(evidence + warp.log_slopes(y)[0].sum(axis=1) + LOG_PRIOR)]
    return skews
