"""What may link a level to the one below it, weighed for each channel by the level's own runs.

Nothing is assumed of units. A channel may be in the same ones as below, or offset, proportional, any straight-line
function of it, or unrelated; and its discrepancy may be of any size and of several forms. Every combination is tried.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.models.composite.lengthscales import Correlation
from mfbo.models.composite.level import Hypotheses, Level

#: The prior of each relation.
RELATIONS = {"same": 0.6, "offset": 0.12, "proportional": 0.1, "affine": 0.08, "unrelated": 0.1}
#: The chance that a score follows the same relation as the rest of its vector.
ALIKE = 0.9
#: The discrepancy's size, as a share of the channel's spread, is log-t about the first, with the second for its width.
ERROR, ERROR_WIDTH = 0.2, 1.3
SIZES = np.geomspace(0.002, 4, 8)
#: Its forms: the prior; the position of the correlation (typical, as below, or fitted to the level); and the shares
#: of a constant, a linear trend, an error of scale, a shift of the inputs, a mixing of the channels (an error in drag
#: goes with the lift), a stationary part and noise.
FORMS = np.array(
    [
        [0.3, 0, 1.0, 0.25, 0.25, 0.25, 0.6, 0.25, 0],
        [0.25, 1, 3.0, 0.05, 0.4, 0.5, 0.4, 0.05, 0],
        [0.2, 1, 1.0, 0.1, 0.1, 0.1, 0.0, 0.7, 0],
        [0.2, 2, 1.0, 0.3, 0.1, 0.1, 0.2, 1.0, 0],
        [0.05, 0, 1.0, 0.25, 0.25, 0.25, 0.4, 0.25, 0.03],
    ]
)
FITTED = 2
#: The share of the trend that goes to the inputs by how much they matter below.
RELEVANT = 0.5
#: The share of noise that each form gains where the runs are known to have some.
NOISES = np.array([0.1, 1.0, 0.003, 0.0, 10.0])
#: Above this many runs, only the fitted correlation is worth its time.
MANY_RUNS = 40


class Runs(NamedTuple):
    """One level's, of q channels."""

    x: Array
    #: (q, n), and the variance of their declared noise.
    y: Array
    noise: Array
    families: Array
    #: Whether they are known to have noise, or a part that is each point's own.
    rough: bool


def foot(runs: Runs, fitted: Sequence[Correlation], separate: bool) -> Level:
    """The lowest level that has the channels, with each one's most probable amplitude."""
    x, y, noise = runs[:3]
    smooth, rates, linear, nugget = map(np.array, zip(*fitted, strict=True))
    coefficients = np.column_stack([np.ones(len(y)), np.outer(linear, np.ones(x.shape[1]))])[:, None]
    centres, nothing = y.mean(axis=1, keepdims=True), np.zeros((len(y), 1))

    def scaled(amplitudes: Array, declared: Array) -> Level:
        # The fitted nugget is all the noise, of which some may be declared.
        rest = np.maximum(amplitudes * nugget[:, None] - declared.mean(axis=1, keepdims=True), 0)
        own = Hypotheses(centres, nothing, amplitudes[..., None] * coefficients, amplitudes, rest, nothing.astype(int))
        return Level(None, x, y, declared, rates[:, None], smooth[:, None], own, separate)

    amplitudes = (scaled(nothing + 1, 0 * noise).residuals ** 2).sum(axis=-1) / max(len(x) - 1, 1)
    # Runs that are all equal say nothing of the amplitude.
    return scaled(np.where(np.ptp(y, axis=1, keepdims=True) > 0, amplitudes, 1e-6 * centres**2 + 1e-12), noise)


def straight_line(below: Array, y: Array) -> tuple[Array, Array]:
    """The offsets and slopes, each (q,), that fit runs (q, n) to the level below."""
    deviations = below - below.mean(axis=1, keepdims=True)
    slopes = (deviations * y).sum(axis=1) / ((deviations**2).sum(axis=1) + 1e-300)
    return y.mean(axis=1) - slopes * below.mean(axis=1), slopes


def linked(below: Level, runs: Runs, fitted: Sequence[Correlation], typical: Array, count: int) -> Level:
    """The level above `below`, with `count` equally likely hypotheses for each channel."""
    x, y, noise, families, rough = runs
    smooth, rates, _, nugget = map(np.array, zip(*fitted, strict=True))
    channels, kernel = np.arange(len(y)), below.hypotheses.kernel[:, 0]
    rates = np.stack([np.broadcast_to(typical, rates.shape), below.rates[channels, kernel], rates], axis=1)
    smooth = np.column_stack([np.zeros(len(y), bool), below.smooth[channels, kernel], smooth])
    level = Level(below, x, y, noise, rates, smooth, below.hypotheses, below.separate)
    hypotheses, log_prior, relations = _candidates(level, below, nugget, rough)
    log_weights = log_prior + np.nan_to_num(level.under(hypotheses).log_likelihoods, nan=-1e300)
    if y.size:
        log_weights += _family_evidence(log_weights, log_prior, relations, families, y.std(axis=1))
    if count == 1:
        return level.under(hypotheses.chosen(log_weights.argmax(axis=1)[:, None]))
    cumulative = np.cumsum(special.softmax(log_weights, axis=1), axis=1)
    strata = (np.arange(count) + 0.5) / count
    return level.under(hypotheses.chosen((cumulative[:, None] < strata[:, None]).sum(axis=-1)))


def _family_evidence(log_weights: Array, log_prior: Array, relations: Array, families: Array, sizes: Array) -> Array:
    """(q, h): what the other scores of the same vector say of each hypothesis's relation. Each counts by its size."""
    members = relations[:, None] == np.unique(relations)
    factors = special.softmax(log_weights, axis=1) @ members / (special.softmax(log_prior) @ members)
    kin = (families[:, None] == families) * (sizes + 1e-300)
    kin = kin / kin.max(axis=1, keepdims=True) * ~np.eye(len(families), dtype=bool)
    return (kin @ np.log(1 - ALIKE + ALIKE * factors))[:, relations]


def _relations(level: Level, spread: Array) -> dict[str, tuple[Array, ...]]:
    """By relation, each (q,): the offset, the slope, the channel's spread at this level, and the standard deviations
    of what is free in the constant, in the slope about the centre and in the slope about zero.

    What is free has a wide prior about its estimate, which costs it evidence until the runs call for it.
    """
    zero, y = 0 * spread, level.y
    found: dict[str, tuple[Array, ...]] = {"same": (zero, zero + 1, spread, zero, zero, zero)}
    if not y.size or level.runs.below is None:
        return found
    below = level.runs.below.mean[:, 0]
    gap = (y - below).mean(axis=1)
    own = np.where(np.ptp(y, axis=1) > 0, y.std(axis=1), spread)
    free = 3 * np.maximum(np.abs(gap), np.maximum(spread, own))
    ratio = (y * below).sum(axis=1) / ((below**2).sum(axis=1) + (1e-3 * spread) ** 2)
    ratio = np.where(ratio > 0, ratio, 1)
    found["offset"] = gap, zero + 1, spread, free, zero, zero
    found["proportional"] = zero, ratio, ratio * spread, zero, zero, 3 * ratio
    if y.shape[1] > 1:
        offset, slope = straight_line(below, y)
        size = np.maximum(np.abs(slope), np.minimum(ratio, 1))
        found["affine"] = offset, slope, size * spread, free, 2 * size, zero
    found["unrelated"] = y.mean(axis=1), zero, np.maximum(own, spread * np.minimum(ratio, 1)) / ERROR, free, zero, zero
    return found


def _unit_variances(regressors: Array, spread: Array, width: int) -> Array:
    """(q, kinds, regressors): the variances of the coefficients that give each kind of error a variance of 1.

    The kinds are a constant, a linear trend, an error of scale, a shift, and a mixing of the channels.
    """
    kinds = np.repeat(np.arange(5), [1, width, 2, width, len(spread)])
    squares, floor = (regressors**2).mean(axis=1), (1e-3 * spread[:, None]) ** 2
    slopes = squares[:, kinds == 3] + floor
    # A trend is likelier along the inputs that the channel depends on, and a shift is alike in all.
    relevance = (1 - RELEVANT) / width + RELEVANT * slopes / slopes.sum(axis=1, keepdims=True)
    variances = [
        np.ones_like(floor),
        relevance / (squares[:, kinds == 1].mean(axis=1, keepdims=True) + 1e-6),
        1 / 2 / (squares[:, kinds == 2] + floor),
        np.ones(width) / slopes.sum(axis=1, keepdims=True),
        1 / len(spread) / (squares[:, kinds == 4] + floor.T),
    ]
    return np.hstack(variances)[:, None] * (kinds == np.arange(5)[:, None])


def _candidates(level: Level, below: Level, fitted_nugget: Array, rough: bool) -> tuple[Hypotheses, Array, Array]:
    """Every combination of a relation, a form and a size, and (h,) their log prior and their relation's position."""
    sample = below
    while len(sample.x) < 2 and sample.below is not None:
        sample = sample.below
    seen = replace(level, x=sample.x[:50]).runs
    assert seen.below is not None
    spread = np.sqrt(seen.below.mean[:, 0].var(axis=1) + seen.below.variance[:, 0].mean(axis=1))
    relations, width = _relations(level, spread), level.x.shape[1]
    forms = FORMS[FORMS[:, 1] == FITTED] if len(level.x) > MANY_RUNS else FORMS
    relation, form, size = np.array([*product(range(len(relations)), range(len(forms)), range(len(SIZES)))]).T
    offset, slope, unit, *free = np.array([*relations.values()])[relation].transpose(1, 2, 0)
    prior, kernel, constant, linear, scale, shift, mixing, stationary, nugget = forms[form].T
    variance = (unit * SIZES[size]) ** 2
    related = np.array([name != "unrelated" for name in relations])[relation]
    error = [constant, linear, scale * related, shift * related, mixing * related]
    coefficients = variance[..., None] * (np.transpose(error) @ _unit_variances(seen.regressors, spread, width))
    coefficients[..., [0, 1 + width, 2 + width]] += np.stack(free, axis=-1) ** 2
    nugget = np.where(kernel == FITTED, fitted_nugget[:, None], nugget + rough * NOISES[form])
    undeclared = ~(level.noise > 0).any(axis=1, keepdims=True)
    kernels = np.broadcast_to(kernel.astype(int), slope.shape)
    log_prior = np.log(np.array([RELATIONS[name] for name in relations])[relation] * prior)
    log_prior -= 2.5 * np.log1p((np.log(SIZES[size] / ERROR) / ERROR_WIDTH) ** 2 / 4)
    own = Hypotheses(offset, slope, coefficients, variance * stationary, variance * nugget * undeclared, kernels)
    return own, log_prior, relation
