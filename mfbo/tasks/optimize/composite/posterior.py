"""The posterior of formulas, from fixed draws of the outputs.

Each draw of a formula is the centre of a narrow Gaussian, so it is a mixture like the optimiser's other posteriors, and
its expected improvement has a slope even where no draw improves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.formulas import BoundFormula
from mfbo.gp.posterior import Posterior
from mfbo.models.composite import OutputsPosterior
from mfbo.space import Categorical, Space

#: Draws, in opposite pairs; and how many do for a great many outputs, as the formula then takes most of the time.
DRAWS, FEW_DRAWS, MANY_OUTPUTS = 32, 16, 200
#: The width of each draw's Gaussian, as a share of the draws' spread.
BANDWIDTH = 0.25
#: Outputs are drawn in blocks of about this many numbers, which stay in cache.
BLOCK = 2**17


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

    def __call__(self, outputs: Array, values: Array) -> Array:
        results = self.sign * self.formula.evaluate(outputs[..., self.columns], values)
        if np.isnan(self.unwanted):
            return results
        results[~np.isfinite(results)] = self.unwanted
        inside, reach = np.clip(results, self.low, self.high), self.high - self.low
        return inside + reach * np.arcsinh((results - inside) / reach)


def normal_draws(outputs: int, channels: int, rng: np.random.Generator) -> Array:
    """(draws, 1, channels): a Latin hypercube of standard normals, whose second half mirrors its first."""
    half = (DRAWS if outputs <= MANY_OUTPUTS else FEW_DRAWS) // 2
    sizes = special.ndtri(0.5 + (np.arange(half) + 0.5) / half / 2)
    draws = rng.permuted(np.tile(sizes / np.sqrt(np.mean(sizes**2)), (channels, 1)), axis=1).T
    draws *= rng.choice([-1, 1], draws.shape)
    return np.vstack([draws, -draws])[:, None]


@dataclass(frozen=True, eq=False)
class FormulaDraws:
    """Of all a goal's formulas, which share the draws of the outputs."""

    outputs: OutputsPosterior
    terms: Sequence[Term]
    normals: Array
    _latest: dict[str, Any] = field(default_factory=dict, init=False)

    def of_channels(self, channels: Array, remainder: Array, x: Array) -> Array:
        """(terms, draws, p) from channels (draws, p, q) at features `x`."""
        space, vectors = self.outputs.training.space, self.outputs.channels.vectors
        values = _values_of(space, x) if any(term.formula.uses_inputs for term in self.terms) else x
        results, size = np.empty((len(self.terms), *channels.shape[:2])), BLOCK // len(channels) // vectors.shape[1] + 1
        for start in range(0, len(x), size):
            some = channels[:, (rows := slice(start, start + size))]
            outputs = (some.reshape(-1, len(vectors)) @ vectors).reshape(*some.shape[:2], -1)
            outputs += remainder[rows]
            results[..., rows] = [term(outputs, values[rows]) for term in self.terms]
        return results

    def channels(self, mean: Array, variance: Array) -> Array:
        """(draws, p, q) from each hypothesis's moments. A pair of draws shares its hypothesis."""
        half = len(self.normals) // 2
        hypotheses = np.tile(((np.arange(half) + 0.5) * len(mean) / half).astype(int), 2)
        return mean[hypotheses] + np.sqrt(variance)[hypotheses] * self.normals

    def at(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        """The draws (terms, draws, p), and the share of their variance (terms, p, levels) that a run would remove."""
        key = x.tobytes(), tuple(levels)
        if self._latest.get("key") != key:
            self._latest.update(key=key, found=self._computed(x, levels))
        return self._latest["found"]

    def _computed(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        cheap = [k for k, level in enumerate(levels) if level != self.outputs.training.fidelities.target]
        mean, variance, removed = self.outputs.model.moments(x, [levels[k] for k in cheap])
        # A cheap run's share is that of draws which move only by what it would reveal.
        centre, few = mean.mean(axis=0, keepdims=True), self.normals[:: 4 if len(self.normals) > FEW_DRAWS else 3]
        partial = [centre, *(centre + np.sqrt(part) * few for part in removed)] if cheap else []
        results = self.of_channels(np.vstack([self.channels(mean, variance), *partial]), self.outputs.remainder(x), x)
        count, shares = len(self.normals), np.ones((len(self.terms), len(x), len(levels)))
        squares = (results - results[:, count : count + 1]) ** 2 if cheap else results
        for position, k in enumerate(cheap):
            revealed = squares[:, count + 1 + position * len(few) :][:, : len(few)].mean(axis=1)
            shares[..., k] = np.minimum(revealed / (squares[:, :count].mean(axis=1) + 1e-300), 1)
        return results[:, :count], shares

    def condition(self, x: Array, levels: Array) -> "FormulaDraws":
        return replace(self, outputs=self.outputs.condition(x, levels))

    @cached_property
    def posteriors(self) -> tuple["FormulaPosterior", ...]:
        return tuple(FormulaPosterior(self, position) for position in range(len(self.terms)))


@dataclass(frozen=True, eq=False)
class FormulaPosterior(Posterior):
    """Of one formula at the target. A cheaper level stands for the part of it that a run there would reveal."""

    draws: FormulaDraws
    position: int

    def _moments(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array, Array]:
        """The draws (draws, p), their variance below the mean (p,), and the levels' correlations (p, k, k)."""
        draws, shares = (part[self.position] for part in self.draws.at(x, levels))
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
        """The least variance: a formula of the inputs alone has none."""
        term = self.draws.terms[self.position]
        return (1e-10 * (term.high - term.low)) ** 2

    def mean(self, x: Array, level: float) -> Array:
        return self.draws.at(x, [level])[0][self.position].mean(axis=0)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        raise NotImplementedError("The draws of a formula say nothing of how two points covary.")

    def noise_variance(self, level: float) -> float:
        return 0.0

    @property
    def state(self) -> dict[str, Any]:
        return {}


def _values_of(space: Space, features: Array) -> Array:
    """The inverse of `space.features`."""
    columns = []
    for j, variable in enumerate(space.variables):
        own = features[:, space.owners == j]
        if isinstance(variable, Categorical):
            columns.append(own.argmax(axis=1) if variable.size > 2 else own.sum(axis=1))
        else:
            columns.append(variable.of_feature(own.sum(axis=1)))
    return np.column_stack(columns).astype(float)
