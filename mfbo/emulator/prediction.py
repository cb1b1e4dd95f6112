"""Predictions at any number of points, made block by block so that memory stays bounded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import special

from mfbo import checks, models
from mfbo.arrays import Array
from mfbo.emulator.fitted import Fitted
from mfbo.gp.kriging import blocks
from mfbo.gp.mixture import REMEMBERED
from mfbo.gp.posterior import Posterior

#: The ends of the interval that is most often asked for.
USUAL = np.array([0.025, 0.975])


@dataclass(frozen=True, eq=False)
class Prediction:
    """What an emulator expects at some points, and how sure it is.

    It leaves out noise that is declared or shown by repeats, and includes any other scatter.

    Attributes
    ----------
    mean
        (n,) for one output, and (n, outputs) for several.
    std
        The standard deviation, in the same shape.

    Examples
    --------
    >>> x = np.linspace(0, 1, 8)
    >>> prediction = mfbo.fit(mfbo.Data.from_arrays([x], [np.sin(5 * x)])).predict([0.3, 0.6])
    >>> prediction.mean.round(1).tolist()
    [1.0, 0.1]
    >>> low, high = prediction.interval(0.9)
    >>> bool((low < high).all())
    True
    """

    mean: Array
    std: Array
    _quantiles: Callable[[Array], Array] = field(repr=False)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The central interval at each point, from quantiles of the model's own distribution, which may be skewed.

        Parameters
        ----------
        level
            The probability that it holds the truth.

        Returns
        -------
        low, high
            Each in the shape of `mean`.
        """
        level = checks.probability("level", level)
        low, high = self._quantiles(np.array([1 - level, 1 + level]) / 2)
        return low, high


def gaussian_prediction(mean: Array, std: Array) -> Prediction:
    return Prediction(mean, std, partial(_gaussian_quantiles, mean.copy(), std.copy()))


def _gaussian_quantiles(mean: Array, std: Array, probabilities: Array) -> Array:
    return mean + np.multiply.outer(special.ndtri(probabilities), std)


def predicted(emulator: Fitted, features: Array, level: float) -> Prediction:
    fit, nuggets = emulator.fit, emulator.nuggets(level)
    pieces = blocks(features, len(fit), REMEMBERED)
    # These models remember their last block, so its usual interval costs little now, and a second pass later.
    alongside = len(pieces) > 1 and isinstance(
        emulator.model, models.Automatic | models.NARGP | models.RecursiveCoKriging
    )
    found, start = np.empty((2 + 2 * alongside, len(features), len(fit))), 0
    for piece in pieces:
        rows = slice(start, start := start + len(piece))
        found[:2, rows] = fit.moments(piece, level)
        if alongside:
            found[2:, rows] = fit.quantiles(piece, level, USUAL, nuggets > 0)
    found[1] = np.sqrt(found[1] + nuggets)
    mean, std, *usual = emulator.squeezed(found)
    if all(type(own).quantiles is Posterior.quantiles for own in fit.outputs):
        return gaussian_prediction(mean, std)
    return Prediction(mean, std, partial(_quantiles, emulator, pieces, level, usual))


def _quantiles(emulator: Fitted, pieces: list[Array], level: float, usual: list[Array], probabilities: Array) -> Array:
    if usual and np.allclose(probabilities, USUAL, rtol=1e-12, atol=0):
        return np.array(usual)
    noisy = emulator.nuggets(level) > 0
    return emulator.squeezed(np.hstack([emulator.fit.quantiles(own, level, probabilities, noisy) for own in pieces]))
