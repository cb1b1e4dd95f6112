"""The event of failure as one fit sees it, in standard normal coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mfbo.acquisition.excursion import LinearMargins
from mfbo.arrays import Array
from mfbo.estimators.rare import ImportanceDensity, subset_simulation
from mfbo.gp.training import Training
from mfbo.models import Fit
from mfbo.space.copula import Copula
from mfbo.tasks.reliability.limits import Limit
from mfbo.tasks.uncertain import Scatter

#: Failure is plausible within this many of the model's standard deviations of a limit.
PLAUSIBLE = 2.5


@dataclass(frozen=True, eq=False)
class Event:
    fit: Fit
    training: Training
    limits: Sequence[Limit]
    copula: Copula

    @property
    def target(self) -> float:
        return self.training.fidelities.target

    @cached_property
    def nuggets(self) -> Array:
        """(outputs,): the variances of scatter that is not known to be noise, and so may be the function's own."""
        return ~self.training.has_noise(self.target) * self.fit.noise_variances(self.target)

    @cached_property
    def scatter(self) -> Scatter:
        return Scatter.of(self.fit, self.training)

    def values(self, points: Array) -> Array:
        """Of the inputs, whose coordinates come before those of the `scatter`."""
        return self.copula.values(points[:, : self.copula.dim])

    def features(self, points: Array) -> Array:
        return self.training.space.features(self.values(points))

    def margins(self, points: Array, limits: Sequence[Limit] | None = None) -> LinearMargins:
        """A formula's slopes are its secants over one standard deviation of each output, either way."""
        limits, values = limits or self.limits, self.values(points)
        features = self.training.space.features(values)
        means, variances = np.zeros((2, len(self.fit.outputs), len(points)))
        for j in {j for limit in limits for j in limit.columns}:
            means[j], variances[j] = self.fit.outputs[j].moments(features, self.target)
        means += self.scatter.at(points, len(self.fit)).T
        variances += self.nuggets[:, None] + self.scatter.variances(points, len(self.fit)).T
        centres, slopes = np.empty((len(limits), len(points))), np.zeros((len(limits), *means.shape))
        for side, limit in enumerate(limits):
            own, steps = means[limit.columns].T, np.sqrt(variances[limit.columns]) + 1e-100
            centres[side] = limit.margin(own[None], values)[0]
            for position, (j, step) in enumerate(zip(limit.columns, steps, strict=True)):
                moved = np.array([own, own])
                moved[..., position] += [step, -step]
                slopes[side, j] = -np.diff(limit.margin(moved, values), axis=0)[0] / (2 * step)
        return LinearMargins(centres, slopes, variances)

    def expected_margin(self, limit: Limit, points: Array) -> Array:
        values, outputs = self.values(points), self.scatter.at(points, len(self.fit))
        features = self.training.space.features(values)
        for j in limit.columns:
            outputs[:, j] += self.fit.outputs[j].mean(features, self.target)
        return limit.margin(outputs[None, :, limit.columns], values)[0]

    def fails(self, points: Array) -> Array:
        """(n,): by the emulator's mean."""
        return np.any([self.expected_margin(limit, points) < 0 for limit in self.limits], axis=0)

    def plausible_margin(self, limit: Limit, points: Array) -> Array:
        margins = self.margins(points, [limit])
        return (margins.means - PLAUSIBLE * margins.deviations())[0]

    def breaches(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        """(count, n): which points fail, in joint draws of the outputs."""
        values = self.values(points)
        draws = self.fit.sample(self.training.space.features(values), self.target, count, rng)
        draws = draws + np.sqrt(self.nuggets) * rng.standard_normal(draws.shape)
        draws += self.scatter.drawn(count, rng).at(points, len(self.fit))
        return np.any([limit.margin(draws[..., limit.columns], values) < 0 for limit in self.limits], axis=0)

    def density(self, rng: np.random.Generator, count: int) -> ImportanceDensity:
        """It covers where each limit is expected to be breached, and where it might be.

        Each has a search of its own, since margins in different units cannot be ranked together.
        """
        dim = self.copula.dim + len(self.scatter)
        tails = [
            [subset_simulation(partial(margin, limit), dim, rng, count) for limit in self.limits]
            for margin in (self.expected_margin, self.plausible_margin)
        ]
        return ImportanceDensity.covering(tails, rng)
