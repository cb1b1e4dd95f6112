"""Several outputs as one, with a level for each series, which is one output at one level."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training, thinned
from mfbo.models.coregionalized.covariance import Intrinsic, Mixing
from mfbo.models.coregionalized.kronecker import Kronecker, on_a_grid

#: A subset keeps at least this many runs for each level, however many outputs each has.
FEWEST_RUNS = 12


def as_series(training: Training) -> Training:
    """A row for each known value. Rows are sorted within a series, so that shared inputs come in the same order."""
    ordered = training.rows(np.lexsort([*training.x.T, training.levels]))
    outputs, rows = np.nonzero(~np.isnan(ordered.y.T))
    count = training.fidelities.count
    return Training(
        ordered.x[rows],
        outputs * count + ordered.levels[rows],
        ordered.y[rows, outputs, None],
        ordered.noise_std[rows, outputs, None],
        Fidelities(tuple(range(count * training.y.shape[1])), ordered=False),
        training.space,
    )


def series_scaling(training: Training) -> Scaling:
    own = [vars(Scaling.of(training.output(j))).values() for j in range(training.y.shape[1])]
    return Scaling(*map(np.concatenate, zip(*own, strict=True)))


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesProblem(LinearProblem):
    """Its `training` is `as_series`, and its covariance's loading is `mixing`."""

    mixing: Mixing

    @cached_property
    def is_kronecker(self) -> bool:
        return isinstance(self.covariance, Intrinsic) and on_a_grid(self.training)

    def log_likelihood(self, parameters: Array) -> tuple[float, Array]:
        if not self.is_kronecker:
            return super().log_likelihood(parameters)
        solved = Kronecker(self, parameters)
        return solved.log_likelihood, solved.gradient()

    def subset(self, most: int, rng: np.random.Generator) -> Self:
        """Some of the runs, with all their outputs: about as dear as a dense problem of `most` values."""
        series, levels = self.training, self.mixing.levels
        # On a grid a point is kept at every level, so that the subset is one too.
        strata = series.levels % levels * (not self.is_kronecker)
        runs, run = np.unique(np.column_stack([strata, series.x]), axis=0, return_inverse=True)
        count = most // 2 if self.is_kronecker else max(most * len(runs) // len(series), FEWEST_RUNS * levels)
        return replace(self, training=series.rows(np.isin(run, thinned(runs[:, 0], count, rng))))

    def restart(self, attempt: int, rng: np.random.Generator) -> Array:
        """Co-kriging's, with weights from the series' rough correlations in place of the prior's zeros."""
        start = super().restart(attempt, rng)
        if attempt < 2:
            weights = self.mixing.resembling(self._rough_correlations(rng))
            start[: len(weights)] = weights + 0.05 * rng.standard_normal(len(weights))
        return start

    def converted(self, parameters: Array, source: Self) -> Array:
        """From the intrinsic model, whose kernel each latent function copies."""
        covariance = source.covariance
        kernels = [parameters[own] for own in covariance.slices]
        return np.concatenate([parameters[covariance.mixing], *kernels, parameters[len(covariance.prior) :]])

    def _rough_correlations(self, rng: np.random.Generator) -> Array:
        """Between series, from some runs of the sparser of each pair and the nearest runs of the denser."""
        series, count = self.training, self.mixing.count
        chosen = thinned(series.levels, 40 * count, rng)
        members, y, correlations = (
            self.mixing.members(series.levels[chosen]).T,
            self.y[chosen],
            np.zeros((count, count)),
        )
        for level in self.populated:
            rows = series.levels == level
            nearest = self.y[rows][KDTree(series.x[rows]).query(series.x[chosen])[1]]
            sizes = np.sqrt((members @ y**2) * (members @ nearest**2) + 1e-12)
            correlations[int(level)] = members @ (y * nearest) / sizes
        runs = np.bincount(series.levels.astype(int), minlength=count)
        denser = (1 + np.sign(runs[:, None] - runs)) / 2
        return denser * correlations + (denser * correlations).T
