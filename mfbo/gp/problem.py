"""Runs of one output and a model's form: everything about an exact Gaussian process but its parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.inference import UniversalKriging
from mfbo.gp.kriging import FLAT, Kriging
from mfbo.gp.likelihood import Noise
from mfbo.gp.loadings import Autoregression
from mfbo.gp.model import Assembly, evaluate
from mfbo.gp.priors import Prior
from mfbo.gp.scaling import NOISELESS, Scaling
from mfbo.gp.training import Training, thinned


def noise_prior(size: int, expected: float = 0.0) -> Prior:
    """On log standard deviations, centred on the `expected` one if that is more than rounding.

    Most simulators are deterministic, but the heavy tail lets a few nats of evidence say otherwise.
    """
    centre, width = (expected, 1.0) if expected > NOISELESS else (NOISELESS / 10, 2.0)
    return Prior.of(size, np.log(centre), width, (np.log(1e-5), 1.0), freedom=1)


@dataclass(frozen=True, eq=False)
class LinearProblem:
    """Its parameters are the covariance's, then those of its `Noise`.

    A subclass with other observations overrides `basis`, `trend_precision` and `noise_shares`.
    """

    training: Training
    covariance: LinearCovariance
    scaling: Scaling
    #: Whether each level has a constant mean, integrated out. Otherwise standardised outputs have mean zero.
    trend: bool = True
    #: (width,): a known prior mean, linear in the features.
    slopes: Array | None = None
    #: How many of the last features are labels rather than coordinates.
    labels: ClassVar[int] = 0

    def __len__(self) -> int:
        return len(self.training)

    @cached_property
    def prior(self) -> Prior:
        return Prior.join([self.covariance.prior, noise_prior(self.noise.shares.shape[1])])

    @cached_property
    def y(self) -> Array:
        return self.scaling.standardise(self.training.y[:, 0], self.training.levels)

    @cached_property
    def populated(self) -> Array:
        return np.unique(self.training.levels)

    @cached_property
    def spans(self) -> list[slice]:
        return self.covariance.spans(self.training.levels)

    def basis(self, x: Array, levels: Any) -> Array:
        """(len(levels), m) trend functions; one level may stand for all of x.

        A level without runs takes the mean of the nearest one that has some.
        """
        levels = np.asarray(levels, dtype=float)
        if not self.trend:
            return np.empty((len(levels), 0))
        if self.training.fidelities.continuous:
            return (1 - levels[:, None]) ** np.arange(3)
        return self._indicators[levels.astype(int)]

    @cached_property
    def _indicators(self) -> Array:
        nearest = np.searchsorted(self.populated, self.training.fidelities.levels, side="right") - 1
        return np.eye(len(self.populated))[np.maximum(nearest, 0)]

    @cached_property
    def trend_precision(self) -> Array:
        precision = np.full(self.basis(self.training.x[:1], self.training.levels[:1]).shape[1], FLAT)
        if self.training.fidelities.continuous:
            # A coarse setting's bias is about half the output's spread.
            precision[1:] = 4.0
        return precision

    def noise_shares(self, x: Array, levels: Any) -> Array:
        """(n, noise parameters): a level's log noise is its own parameter, or lies between those of a range's ends."""
        return np.maximum(1 - np.abs(np.asarray(levels)[:, None] - np.arange(self.training.fidelities.count)), 0)

    @cached_property
    def noise(self) -> Noise:
        training = self.training
        known = (training.noise_std[:, 0] / self.scaling.at(training.levels)[1]) ** 2
        return Noise(known, self.noise_shares(training.x, training.levels))

    def new_noise(self, x: Array, levels: Any) -> Noise:
        """On new runs: like that of their level's runs where all of theirs is known, or else as inferred."""
        shares, known = self.noise_shares(x, levels), np.full(len(levels), np.nan)
        for own in {row.tobytes(): row for row in shares}.values():
            gaps = np.abs(self.noise.shares - own).sum(axis=1)
            if gaps.min() == 0 or self.training.fidelities.continuous:
                known[(shares == own).all(axis=1)] = self.noise.known[gaps == gaps.min()].mean()
        return Noise(known, shares)

    def noise_variance(self, log_noise: Array, level: float, x: Array | None = None) -> float:
        """Of a new run, in the user's units. `x` is one row of the kind to be observed, if there are several kinds."""
        noise = self.new_noise(self.training.x[:1] if x is None else x, [level])
        return float(noise.variances(log_noise)[0] * self.scaling.at(level)[1] ** 2)

    @cached_property
    def assembly(self) -> Assembly:
        x, levels = self.training.x, self.training.levels
        return Assembly(
            np.column_stack([x, levels]),
            self.y[:, None],
            self.covariance,
            self.noise,
            UniversalKriging(self.basis, self.basis(x, levels), self.trend_precision),
            self.new_noise,
            self.scaling,
            self.slopes,
            self.labels + 1,
        )

    def log_likelihood(self, parameters: Array) -> tuple[float, Array]:
        """With its gradient."""
        return evaluate(self.assembly, parameters)

    def solve(self, parameters: Array) -> Kriging:
        """The factorisation alone, with no gradient."""
        x, levels, split = self.training.x, self.training.levels, len(self.covariance.prior)
        matrix = self.covariance.matrix(parameters[:split], x, levels, x, levels)
        y = self.y if self.slopes is None else self.y - x @ self.slopes
        return self.noise.solve(parameters[split:], matrix, y, self.basis(x, levels), self.trend_precision)

    def subset(self, most: int, rng: np.random.Generator) -> Self:
        """The same form on at most this many of the runs."""
        return replace(self, training=self.training.rows(thinned(self.training.levels, most, rng)))

    def restart(self, attempt: int, rng: np.random.Generator) -> Array:
        """The prior's centre; then with noise; then random. Local search does not cross between these."""
        noise = slice(len(self.covariance.prior), None)
        start = self.prior.centre.copy() if attempt < 2 else self.prior.draw(rng)
        start[noise] = np.log(0.1) if attempt % 4 == 1 else self.prior.centre[noise]
        if attempt and isinstance(loading := self.covariance.loading, Autoregression):
            start[loading.latent_count : len(loading.prior)] = (1.0, 0.0, -1.0, 2.0)[(attempt - 1) % 4]
        return start

    def converted(self, parameters: Array, source: Self) -> Array:
        """A start here, from a mode of the same runs under another kernel."""
        return parameters

    def rescaled(self, parameters: Array, before: Scaling) -> Array:
        """Parameters that were fitted under the standardisation `before`, in this one."""
        parameters = np.array(parameters)
        if len(before.scales) == len(self.scaling.scales):
            # The cheapest level's spread moves only with the units; that of a few runs jumps with each new one.
            shrunk = np.log(before.scales / self.scaling.scales)
            parameters[1 : len(shrunk)] += before.varies[1:] * (shrunk[1:] - shrunk[0])
        return parameters
