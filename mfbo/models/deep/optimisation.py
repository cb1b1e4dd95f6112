"""Maximise the bound over all layers at once: L-BFGS, with the same random numbers at every step."""

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Any

import autograd
import numpy as np
from scipy.linalg import LinAlgError

from mfbo.arrays import Array
from mfbo.gp.fitting import most_probable
from mfbo.gp.priors import Prior
from mfbo.models.deep.network import (
    NOISE_PRIOR,
    Layer,
    LayerParameters,
    StandardDraws,
    draw_layers,
    objective,
    standard_draws,
)

LOG_PRECISIONS = (-6.0, 23.0)
LEAST_LOG_SPREAD = -5.0


def _limits(layer: Layer) -> tuple[LayerParameters, LayerParameters]:
    prior, each = layer.kernel.prior, np.ones(layer.above)
    return (
        LayerParameters(
            prior.low, np.full(len(prior), LEAST_LOG_SPREAD), NOISE_PRIOR.low, -1e3 * each, LOG_PRECISIONS[0] * each
        ),
        LayerParameters(prior.high, np.log(prior.width), NOISE_PRIOR.high, 1e3 * each, LOG_PRECISIONS[1] * each),
    )


def _units(q: LayerParameters) -> LayerParameters:
    """A step of one unit in any parameter changes the bound by about as much, which L-BFGS needs."""
    return LayerParameters(
        np.clip(np.exp(q.log_spreads), 0.1, 1),
        np.full(len(q.log_spreads), 0.7),
        np.array([0.5]),
        np.minimum(np.exp(-q.log_precisions / 2), 1),
        np.full(len(q.log_precisions), 1.5),
    )


def _flat(parameters: Sequence[LayerParameters]) -> Array:
    return np.concatenate([part for q in parameters for part in q])


def maximise_bound(
    layers: Sequence[Layer], start: Sequence[LayerParameters], draws: Sequence[StandardDraws], evaluations: int
) -> list[LayerParameters]:
    units, ends = _flat([*map(_units, start)]), np.cumsum([len(part) for q in start for part in q])
    low, high = (_flat(side) / units for side in zip(*(_limits(layer) for layer in layers), strict=True))

    def unflattened(flat: Any) -> list[LayerParameters]:
        pieces = (flat[begin:end] for begin, end in pairwise([0, *ends]))
        return [LayerParameters(*islice(pieces, len(LayerParameters._fields))) for _ in layers]

    height = autograd.value_and_grad(lambda scaled: objective(layers, unflattened(scaled * units), draws))

    def evaluate(scaled: Array) -> tuple[float, Array]:
        try:
            return height(scaled)
        except LinAlgError:
            return -np.inf, np.zeros(len(scaled))

    first = _flat(start) / units
    with np.errstate(all="ignore"):
        best, _ = most_probable(evaluate, Prior.of(len(first), first, np.inf, (low, high)), [first], evaluations, 2e-3)
    return unflattened(best * units)


def with_weak_pseudo_runs(layers: Sequence[Layer], parameters: Sequence[LayerParameters]) -> list[LayerParameters]:
    """Where a pseudo-observation is NaN, one that agrees with the layer's prior and is just strong enough to move."""
    parameters, rng = list(parameters), np.random.default_rng(0)
    for k, (layer, q) in enumerate(zip(layers, parameters, strict=True)):
        if (missing := np.isnan(q.pseudo_values)).any():
            silent = q._replace(pseudo_values=np.zeros(layer.above), log_precisions=np.full(layer.above, -40.0))
            lower = layers[: k + 1]
            centre, spread = (
                [*draw_layers(lower, [*parameters[:k], silent], standard_draws(lower, count, rng))][-1].values
                for count in (1, 6)
            )
            log_precisions = np.clip(np.log(0.3 / (spread.var(axis=0) + 1e-12)), *LOG_PRECISIONS)
            parameters[k] = q._replace(
                pseudo_values=np.where(missing, centre[0], q.pseudo_values),
                log_precisions=np.where(missing, log_precisions, q.log_precisions),
            )
    return parameters
