"""The posterior of formulas, from fixed draws of the outputs.

Each draw of a formula is the centre of a narrow Gaussian, so it is a mixture like the optimiser's other posteriors, and
its expected improvement has a slope even where no draw improves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.formulas import BoundFormula
from mfbo.gp.posterior import Posterior

if TYPE_CHECKING:
    from mfbo.models.composite import OutputMoments, OutputsPosterior

#: Draws, in opposite pairs; and how many do for a great many outputs, as the formula then takes most of the time.
DRAWS, FEW_DRAWS, MANY_OUTPUTS = 32, 12, 200
#: The width of each draw's Gaussian, as a share of the draws' spread.
BANDWIDTH = 0.25
#: The recommendation has the best mean of draws at this share of their distance from the centre. The full mean would be
#: ruled by the few draws in which the link is poor, and would keep to the runs; the centre alone would stray anywhere.
PULLED = 0.3
#: Outputs are drawn in blocks of about this many numbers, which stay in cache.
BLOCK = 2**16


@dataclass(frozen=True, eq=False)
class Term:
    """A formula among the modelled outputs, with the sign that makes it one to minimise."""

    formula: BoundFormula
    columns: slice | Array
    sign: float
    #: The values that matter lie between these. Draws far outside them are pulled in, as near the pole of a ratio.
    low: float = -np.inf
    high: float = np.inf
    #: What an undefined draw counts as.
    unwanted: float = np.nan
    #: It is never thought to be known better than this.
    least_std: float = 0.0

    @property
    def reach(self) -> float:
        return self.high - self.low

    def __call__(self, outputs: Array, values: Array) -> Array:
        results = self.sign * self.formula.evaluate(outputs[..., self.columns], values)
        if np.isnan(self.unwanted):
            return results
        results[~np.isfinite(results)] = self.unwanted
        inside = np.clip(results, self.low, self.high)
        return inside + self.reach * np.arcsinh((results - inside) / self.reach)


def floors_of(terms: Sequence[Term], outputs: Array, values: Array) -> dict[int, float]:
    """`FormulaDraws.floors`, from runs' `outputs` at `values`.

    A Gaussian draw of a positive denominator may be zero or less, and the search would chase the pole.
    """
    complete = np.flatnonzero(np.isfinite(outputs).all(axis=1))
    if not len(complete) or outputs.shape[1] > MANY_OUTPUTS:
        return {}
    run, point = outputs[complete[-1]], values[complete[-1:]]
    signed = np.nanmin(outputs * np.sign(run), axis=0)
    trials = run * np.where(np.eye(len(run), dtype=bool), np.array([1, 1e-6, 1e-12])[:, None, None], 1)
    poles = np.zeros(len(run), bool)
    for term in terms:
        usual, near, nearer = term(trials[:, :, None], point)[..., 0]
        with np.errstate(invalid="ignore"):
            # A logarithm goes as far again; a formula that is smooth there has all but stopped.
            poles |= np.abs(nearer - near) > 0.5 * np.abs(near - usual)
    return {int(j): float(signed[j] * np.sign(run[j]) / 2) for j in np.flatnonzero(poles & (signed > 0))}


def normal_draws(channels: int, outputs: int, rng: np.random.Generator) -> Array:
    """(draws, 1, channels): a Latin hypercube of standard normals, whose second half mirrors its first."""
    half = (DRAWS if outputs <= MANY_OUTPUTS else FEW_DRAWS) // 2
    sizes = special.ndtri(0.5 + (np.arange(half) + 0.5) / half / 2)
    draws = rng.permuted(np.tile(sizes / np.sqrt(np.mean(sizes**2)), (channels, 1)), axis=1).T
    draws *= rng.choice([-1, 1], draws.shape)
    return np.vstack([draws, -draws])[:, None]


@dataclass(frozen=True, eq=False)
class FormulaDraws:
    """Of all a goal's formulas, which share the draws of the outputs."""

    outputs: "OutputsPosterior"
    terms: Sequence[Term]
    normals: Array
    #: Those below the target at which a run is considered.
    levels: list[float]
    #: By column, half the least size that an output has had, with its sign, if a formula has a pole at its zero.
    floors: dict[int, float] = field(default_factory=dict)
    _latest: list["DrawsAt"] = field(default_factory=list, init=False)

    @property
    def few(self) -> slice:
        """Some of the pairs, which do for a mean."""
        return slice(None, None, 2 if len(self.normals) == DRAWS else 3)

    def of_channels(self, channels: Array, remainder: Array, x: Array) -> Array:
        """(terms, draws, p) from channels (draws, p, q) at features `x`."""
        space, vectors = self.outputs.training.space, self.outputs.channels.vectors
        values = space.from_features(x) if any(term.formula.uses_inputs for term in self.terms) else x
        results, size = np.empty((len(self.terms), *channels.shape[:2])), BLOCK // len(channels) // vectors.shape[1] + 1
        for start in range(0, len(x), size):
            some = channels[:, (rows := slice(start, start + size))]
            outputs = (some.reshape(-1, len(vectors)) @ vectors).reshape(*some.shape[:2], -1)
            outputs += remainder[rows]
            for column, floor in self.floors.items():
                # Below its floor the output only tends to zero, with no kink.
                share = outputs[..., column] / floor
                outputs[..., column] = floor * np.where(share < 1, 1 / (2 - np.minimum(share, 1)), share)
            results[..., rows] = [term(outputs, values[rows]) for term in self.terms]
        return results

    def channels(self, moments: "OutputMoments", scale: float = 1.0) -> Array:
        """(draws, p, q), at `scale` times their distance from the centre. A pair of draws shares its hypothesis."""
        mean, half = moments.mean, len(self.normals) // 2
        hypotheses = np.tile(((np.arange(half) + 0.5) * len(mean) / half).astype(int), 2)
        draws = mean[hypotheses] + np.sqrt(moments.variance)[hypotheses] * self.normals
        return draws if scale == 1 else moments.centre + scale * (draws - moments.centre)

    def at(self, x: Array) -> "DrawsAt":
        """Every formula and level asks about the same candidates in turn."""
        if not self._latest or not np.array_equal(self._latest[0].x, x):
            self._latest[:] = [DrawsAt(self, x)]
        return self._latest[0]

    def condition(self, x: Array, levels: Array) -> "FormulaDraws":
        return replace(self, outputs=self.outputs.condition(x, levels))

    @cached_property
    def posteriors(self) -> tuple["FormulaPosterior", ...]:
        return tuple(FormulaPosterior(self, position) for position in range(len(self.terms)))


class DrawsAt:
    """Draws of the formulas at p points, each (terms, draws, p), made when they are first wanted."""

    def __init__(self, draws: FormulaDraws, x: Array) -> None:
        self.draws, self.x, self.moments = draws, x, draws.outputs.model.moments(x, draws.levels)
        self._formulas = partial(draws.of_channels, remainder=draws.outputs.remainder(x), x=x)

    @cached_property
    def full(self) -> Array:
        return self._formulas(self.draws.channels(self.moments))

    @cached_property
    def likely(self) -> Array:
        """(terms, p): the mean of draws that are pulled towards the centre."""
        return self._formulas(self.draws.channels(self.moments, PULLED)[self.draws.few]).mean(axis=1)

    @cached_property
    def _moves(self) -> list[Array]:
        centre, normals = self.moments.centre, self.draws.normals[self.draws.few]
        results = [self._formulas(centre + np.sqrt(part) * normals) for part in self.moments.removed]
        return [own - own.mean(axis=1, keepdims=True) for own in results]

    def moves(self, level: float) -> Array:
        """How far a run at a cheap `level` might move each formula."""
        return self._moves[self.draws.levels.index(level)]


@dataclass(frozen=True, eq=False)
class FormulaPosterior(Posterior):
    """Of one formula at the target. A cheaper level stands for the part of it that a run there would reveal."""

    draws: FormulaDraws
    position: int
    #: If it is a cheap level, the posterior is instead that of the formula's mean after a run there.
    after: float | None = None

    def _moments(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array, Array]:
        """The draws (draws, p), their variance below the mean (p,), and the levels' correlations (p, k, k)."""
        at, shares = self.draws.at(x), np.ones((len(x), len(levels)))
        if self.after is not None:
            draws = at.likely[self.position] + at.moves(self.after)[self.position]
        else:
            draws = at.full[self.position]
            for k in np.flatnonzero(np.isin(levels, self.draws.levels)).tolist():
                revealed = at.moves(levels[k])[self.position].var(axis=0)
                shares[:, k] = np.minimum(revealed / (draws.var(axis=0) + 1e-300), 1)
        correlations = np.sqrt(shares[:, :, None] * shares[:, None])
        np.einsum("paa->pa", correlations)[:] = 1
        return draws, draws.var(axis=0), correlations

    def components(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        draws, _, correlations = self._moments(x, levels)
        # A misfit has a long tail on one side only, which must not widen the other.
        ordered, count = np.sort(draws, axis=0), len(draws)
        spread = np.minimum(ordered[count // 2] - ordered[count // 8], ordered[-1 - count // 8] - ordered[count // 2])
        variance = (BANDWIDTH * np.maximum(spread, 0.1 * draws.std(axis=0))) ** 2 + self._rounding
        covariance = np.broadcast_to(variance[:, None, None] * correlations, (count, *correlations.shape))
        return np.repeat(draws[..., None], len(levels), axis=-1), covariance

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        draws, variance, correlations = self._moments(x, levels)
        mean = np.repeat(draws.mean(axis=0)[:, None], len(levels), axis=1)
        return mean, (variance + self._rounding)[:, None, None] * correlations

    @property
    def _rounding(self) -> float:
        return self.draws.terms[self.position].least_std ** 2

    def mean(self, x: Array, level: float) -> Array:
        return self.draws.at(x).likely[self.position]

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        """The draws are independent from point to point, so the correlations are those of the first channel."""
        deviations = [np.sqrt(self.joint(own, [at])[1][:, 0, 0]) for own, at in ((x, level), (other_x, other_level))]
        among = self.draws.outputs.model.first_covariance(np.vstack([x, other_x]), min(level, other_level))
        own = np.sqrt(np.abs(among.diagonal()) + 1e-150)
        return np.clip(among / np.outer(own, own), -1, 1)[: len(x), len(x) :] * np.outer(*deviations)

    def noise_variance(self, level: float) -> float:
        return 0.0

    @property
    def state(self) -> dict[str, Any]:
        return {}
