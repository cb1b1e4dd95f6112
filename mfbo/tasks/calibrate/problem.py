"""A calibration as the samplers see it: standard normal z, for the free inputs and then the unknown sizes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfbo.arrays import Array
from mfbo.records import RunTable
from mfbo.space import Space
from mfbo.space.copula import Copula, Correlations, quantiles
from mfbo.space.region import Region
from mfbo.tasks.calibrate.likelihood import GaussianLikelihood, OwnLikelihood
from mfbo.tasks.penalties import without_penalties
from mfbo.tasks.study import Study

#: How many outputs are searched for penalties.
SCREENED = 4


@dataclass(frozen=True, eq=False)
class Problem:
    space: Space
    likelihood: GaussianLikelihood | OwnLikelihood
    correlations: Correlations = Correlations()

    @cached_property
    def prior(self) -> Copula:
        return Copula(self.space, self.correlations)

    @cached_property
    def region(self) -> Region:
        return Region(self.prior.joint)

    @cached_property
    def inputs(self) -> int:
        return int(self.space.free.sum())

    @property
    def dim(self) -> int:
        return self.inputs + len(self.likelihood.unknowns)

    @property
    def gaussian(self) -> GaussianLikelihood:
        if not isinstance(self.likelihood, GaussianLikelihood):
            raise ValueError("That needs observed=, but this calibration was given log_likelihood=.")
        return self.likelihood

    def without_penalties(self, study: Study) -> Study:
        """The study in which runs have failed that gave a failure code or a penalty, far from its measurement."""
        measurements, reach = self.gaussian.measurements, self.gaussian.reach
        outputs = RunTable.of(study.everything, measurements.names, self.space).outputs
        # Of many outputs, those that stray farthest are the ones to look at.
        with np.errstate(over="ignore"):
            farthest = np.fmax.reduce(np.abs(outputs - measurements.values) / reach, axis=0, initial=0)
        columns = [j for j in np.argsort(-farthest)[:SCREENED] if farthest[j] > 1]
        if not columns:
            return study
        limits = (measurements.values - reach)[columns], (measurements.values + reach)[columns]
        return without_penalties(study, tuple(measurements.names[j] for j in columns), limits=limits)

    def values(self, z: Array) -> Array:
        """(n, space.dim)"""
        return self.prior.values(z[:, : self.inputs])

    def coordinates(self, values: Array) -> Array:
        """(n, inputs): the inverse of `values`, for points inside the prior's bulk."""
        return self.prior.coordinates(values)

    def features(self, z: Array) -> Array:
        return self.space.features(self.values(z))

    def sizes(self, z: Array) -> dict[str, Array]:
        """The inferred sizes of the noise and the discrepancy, under names that no input has."""
        return {
            f"{name}_inferred" if name in self.space.names else name: quantiles(variable, column)
            for (name, variable), column in zip(self.likelihood.unknowns.items(), z.T[self.inputs :], strict=True)
        }
