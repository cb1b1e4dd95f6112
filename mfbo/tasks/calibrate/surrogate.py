"""The posterior according to an emulator, whose own uncertainty is part of the likelihood.

With components c(x) ~ N(mean, V) and noise variances D, the residuals follow N(offset + B mean, D + B V B').
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mfbo import models
from mfbo.arrays import Array
from mfbo.gp.kriging import joined
from mfbo.gp.training import Training
from mfbo.models.base import Model, State
from mfbo.samplers.laplace import laplace
from mfbo.samplers.mixture import GaussianMixture, spread_out
from mfbo.samplers.tempering import normalised, temper
from mfbo.tasks.calibrate.components import Components, reduce
from mfbo.tasks.calibrate.problem import Problem
from mfbo.tasks.failures import FailureModel, TargetFailures
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

#: The most runs that an emulator learns from, and that the emulator method makes.
MOST_RUNS = 500
#: Runs whose outputs lie far from the best fit need be matched only to this share of the distance. Otherwise a
#: simulator that swings wildly elsewhere in the prior would set the emulator's lengthscales, and its error.
LOOSE = 0.05
#: About this many variances are held at once.
BLOCK = 2**18


class CalibrationSurrogate(Surrogate):
    """Its outputs are the components. With `target_only`, it ignores the cheap levels."""

    needs_target = False

    def __init__(self, study: Study, problem: Problem, target_only: bool = False) -> None:
        super().__init__(problem.without_penalties(study), problem.region)
        self.problem, self.likelihood, self.target_only = problem, problem.gaussian, target_only

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.likelihood.measurements.names

    @cached_property
    def usable(self) -> Array:
        return np.isfinite(self.runs.outputs).all(axis=1) & (self.runs.levels >= self.target * self.target_only)

    @property
    def modelled(self) -> bool:
        return bool(self.usable.sum() >= 2)

    @property
    def target_runs(self) -> int:
        return int(np.count_nonzero(self.usable & (self.runs.levels == self.target)))

    @property
    def reserve(self) -> float:
        """A posterior needs runs at the target, and the last of the budget is better spent there."""
        cost = self.study.cost(self.target) or 0.0
        return cost if (self.runs.levels == self.target).any() else min(2 * cost, self.study.budget / 2)

    @cached_property
    def failures(self) -> FailureModel:
        return TargetFailures(self.study, self.runs, self.memory.get("success"))

    @cached_property
    def _sizes(self) -> Array:
        """(1, dim): a point with the sizes of noise and discrepancy that the best run suggests."""
        residuals = self.likelihood.residuals(self.runs.outputs[self.usable])
        best = residuals[[np.linalg.norm(residuals, axis=1).argmin()]]
        sizes = self.study.rng("sizes").standard_normal((256, self.problem.dim))
        return sizes[[self.likelihood.log_density(best, sizes).argmax()]]

    @cached_property
    def _reduced(self) -> tuple[Components, Training]:
        study, likelihood = self.study, self.likelihood
        table = replace(self.runs, outputs=np.where(self.usable[:, None], self.runs.outputs, np.nan), gradient=None)
        whole = Training.of(table, self.names, study.space, study.fidelities, study.noise, study.stochastic)
        residuals = likelihood.residuals(whole.y)
        top = np.flatnonzero(whole.levels == whole.levels.max())
        best = top[np.linalg.norm(residuals[top], axis=1).argmin()]
        noise = np.sqrt(likelihood.variances(self._sizes)[0])
        moves, gaps = np.empty_like(residuals), np.linalg.norm(whole.x - whole.x[best], axis=1)
        for level in np.unique(whole.levels):
            rows = np.flatnonzero(whole.levels == level)
            moves[rows] = residuals[rows] - residuals[rows[gaps[rows].argmin()]]
        distances = np.linalg.norm(moves / noise, axis=1)
        components = reduce(residuals, moves, best, noise, self.problem.inputs)
        projection = components.projection
        noise_std = np.sqrt(likelihood.whitened_variances(whole.noise_std**2) @ projection**2)
        # Far is three times as far as most runs are, and never within 30 deviations of the noise.
        beyond = distances - 3 * max(np.quantile(distances, 0.4), 10)
        noise_std[beyond > 0] = np.hypot(np.nan_to_num(noise_std[beyond > 0]), LOOSE * beyond[beyond > 0, None])
        training = replace(whole, y=residuals @ projection, noise_std=noise_std, vectors=())
        return components, training.rows(self._kept(whole.levels, distances))

    def _kept(self, levels: Array, distances: Array) -> Array:
        """Of too many runs, each level keeps in turn its nearest to the best fit and one at random."""
        order, ranks = self.study.rng("kept").random(len(levels)), np.empty(len(levels))
        for level in np.unique(levels):
            rows = levels == level
            ranks[rows] = np.minimum(*(key[rows].argsort().argsort() for key in (distances, order)))
        return np.sort(np.argsort(ranks, kind="stable")[:MOST_RUNS])

    @property
    def components(self) -> Components:
        return self._reduced[0]

    @cached_property
    def training(self) -> Training:
        return self._reduced[1]

    @property
    def usual_model(self) -> Model:
        return models.CoKriging("auto", restarts=1)

    @property
    def warm_start(self) -> State | None:
        start, count = None if self.target_only else super().warm_start, self.training.y.shape[1]
        if start and "outputs" in start and isinstance(self.model, models.ScalarModel):
            # The number of components changes from fit to fit.
            return {"outputs": (start["outputs"] + [None] * count)[:count]}
        return start

    def noise_variances(self, level: float) -> Array:
        """(k,): the variance of the noise on a new run near the posterior."""
        stated = self.training.noise_std[self.training.levels == level]
        if len(stated) and not np.isnan(stated).any():
            return np.quantile(stated, 0.1, axis=0, method="lower") ** 2
        return self.fit.noise_variances(level)

    @cached_property
    def _roughness(self) -> Array:
        """(k,): variance that the model puts down to noise. Unless the simulator is known to be noisy, it is error."""
        return self.noise_variances(self.target) * (not self.noisy)

    def predicted(self, features: Array) -> tuple[Array, Array]:
        """The target's components: means and variances, each (n, k)."""
        means, variances = self.fit.moments(features, self.target)
        return means, variances + self._roughness

    def residuals(self, components: Array) -> Array:
        return self.components.offset + components @ self.components.basis.T

    def outputs(self, z: Array) -> Array:
        """(n, m): the emulator's mean."""
        return self.likelihood.outputs(self.residuals(self.fit.mean(self.problem.features(z), self.target)))

    def _variances(self, z: Array) -> Array:
        return self.likelihood.variances(z) + self.components.remainder

    @cached_property
    def _products(self) -> Array:
        columns = np.column_stack([self.components.basis, self.components.offset])
        return columns[:, :, None] * columns[:, None]

    def _gram(self, z: Array) -> tuple[Array, Array]:
        """[B offset]' D⁻¹ [B offset] and log |D|, for each point, or once if the noise is known."""
        size = BLOCK // len(self._products) + 1 if self.likelihood.unknowns else len(z)
        blocks = (self._variances(z[start : start + size]) for start in range(0, len(z), size))
        return joined((np.tensordot(1 / v, self._products, 1), np.log(v).sum(axis=1)) for v in blocks)

    def doubt(self, z: Array) -> Array:
        """(n,): what a run at each point would tell about the measurements, in nats."""
        return _nats(self.predicted(self.problem.features(z))[1])

    def log_likelihood(self, z: Array, inflation: float = 1.0, most_doubt: float = np.inf) -> Array:
        """With the emulator's standard deviations multiplied by `inflation`.

        There is no density where the target fails, or the `doubt` is above `most_doubt`.
        """
        features = self.problem.features(z)
        mean, variance = self.predicted(features)
        gram, log_size = self._gram(z)
        values = _log_marginal(*self.components.bounded(mean, inflation**2 * variance), gram) - 0.5 * log_size
        values[_nats(variance) > most_doubt] = -np.inf
        return np.nan_to_num(values + self.failures.log_success(features, self.target), nan=-1e250, neginf=-1e250)

    def _modes(self, inflation: float) -> GaussianMixture:
        """Gaussians at the modes nearest to the best runs. There the emulator is sure, so the density has needles."""
        problem, components = self.problem, self.components
        values = self.runs.values[self.usable]
        z = problem.coordinates(values if len(values) <= MOST_RUNS else self.study.space.from_features(self.training.x))
        aim = -components.offset @ components.projection

        def moments(z: Array) -> tuple[Array, Array]:
            mean, variance = self.predicted(problem.features(z))
            mean, variance = components.bounded(mean, inflation**2 * variance)
            return mean - aim, 1 + variance

        mean, variance = moments(z)
        misfit = (mean**2 / variance + np.log(variance)).sum(axis=1)
        others = spread_out(z, 5, self.study.rng("modes"), 1 / (misfit - misfit.min() + problem.inputs))
        modes = laplace(moments, z[[misfit.argmin(), *others]])
        return modes.beside(self._sizes[0, problem.inputs :], 0.3)

    def particles(self, count: int, inflation: float = 1.0) -> Array:
        hint = self._modes(inflation)
        if "posterior" in self.memory:
            hint = GaussianMixture.join((1, hint), (1, GaussianMixture.from_description(self.memory["posterior"])))
        rng = self.study.rng("particles", len(self.study.evaluations), count)
        return temper(lambda z: self.log_likelihood(z, inflation), self.problem.dim, count, rng, hint)

    def failing_share(self, z: Array) -> float:
        """The expected share of the samples `z` at which the target would fail."""
        return float(-np.expm1(self.failures.log_success(self.problem.features(z), self.target)).mean())

    def error(self, z: Array) -> float:
        """How far the posterior's means move among functions that the emulator finds plausible.

        It is a typical shift of the worst coordinate, in the standard deviations of the samples `z`. With errors
        far above the noise each function singles out one sample, so it levels off near 1.
        """
        shifts = (self._plausible_weights(z) @ z - z.mean(axis=0)) / np.maximum(z.std(axis=0), 1e-300)
        return float(np.quantile(np.abs(shifts), 0.68, axis=0).max())

    def spread(self, z: Array) -> Array:
        """(dim,): the posterior's standard deviations under a typical one of those functions, from the samples `z`."""
        weights = self._plausible_weights(z)
        squares = (z - (weights @ z)[:, None]) ** 2
        return np.sqrt(np.median(np.einsum("fn,fnd->fd", weights, squares), axis=0))

    def _plausible_weights(self, z: Array) -> Array:
        """(functions, n): the weights that turn the samples `z` into the posterior of each plausible function."""
        features, variances = self.problem.features(z), self._variances(z)
        draws = self.fit.sample(features, self.target, 32, self.study.rng("error"))
        # Roughness may hide a trend across the whole posterior, so it is not averaged away.
        draws += np.sqrt(self._roughness) * self.study.rng("roughness").standard_normal((len(draws), 1, draws.shape[2]))
        base = self.log_likelihood(z) + 0.5 * np.log(variances).sum(axis=1)
        base -= self.failures.log_success(features, self.target)
        return np.array([normalised(-0.5 * (self.residuals(f) ** 2 / variances).sum(axis=1) - base) for f in draws])


def _nats(variances: Array) -> Array:
    return 0.5 * np.log1p(variances).sum(axis=1)


def _log_marginal(mean: Array, variance: Array, gram: Array) -> Array:
    """log N(0 | offset + B mean, D + B diag(variance) B'), less what depends on D alone."""
    count, spread = mean.shape[1], np.sqrt(variance)
    inner = np.eye(count) + spread[:, :, None] * gram[:, :-1, :-1] * spread[:, None]
    inner += 1e-12 * inner * np.eye(count)
    # Taking out the emulator's likeliest error leaves a sum of squares, which rounding cannot cancel.
    point = np.column_stack([mean, np.ones(len(mean))])[..., None]
    error = np.linalg.solve(inner, spread[..., None] * (gram[:, :-1] @ point))
    point[:, :-1] -= spread[..., None] * error
    misfit = (point * (gram @ point)).sum(axis=(1, 2)) + (error**2).sum(axis=(1, 2))
    return -0.5 * (misfit + np.linalg.slogdet(inner)[1])
