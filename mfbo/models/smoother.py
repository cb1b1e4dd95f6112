"""Kriging as a linear map: one kernel, learnt once, that predicts any columns of values from any subset of some points.

Cross-fitting needs a prediction for every fold and level. With the kernel fixed they share their covariances, and the
leave-one-out errors come from the same factorisation. The kernel is `CoKriging`'s.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.fitting import SEARCH_RUNS, Mode, find_modes
from mfbo.gp.kriging import FLAT, Kriging, blocks
from mfbo.gp.posterior import Posterior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.autoregressive import CoKriging
from mfbo.models.kernel_means import Measure
from mfbo.space import Space

#: Likelihood evaluations for one kernel, and the gain in log density worth another step. A control variate gains
#: little from the last digits of its lengthscales.
EVALUATIONS, TOLERANCE = 30, 0.3


@dataclass(frozen=True, eq=False, kw_only=True)
class _Regression(LinearProblem):
    """One level with more trend functions, known at its runs alone, whose coefficients have a standard normal prior."""

    regressors: Array

    def basis(self, x: Array, levels: Any) -> Array:
        return np.column_stack([np.ones(len(self)), self.regressors])

    @cached_property
    def trend_precision(self) -> Array:
        return np.r_[FLAT, np.ones(self.regressors.shape[1])]

    def restart(self, attempt: int, rng: np.random.Generator) -> Array:
        """With some noise, which a short search can shed but not find; then with ever shorter lengthscales."""
        scale, *lengths, _ = self.prior.centre
        return np.r_[scale, np.array(lengths) - attempt * np.log(2), np.log(0.03)]

    def converted(self, parameters: Array, source: Self) -> Array:
        """A Matérn kernel of the same reach has longer lengthscales, and needs less noise to explain a kink."""
        return parameters + np.r_[0.5, np.full(len(parameters) - 2, 0.7), -1.0]


def learn_kernel(
    model: CoKriging, space: Space, x: Array, y: Array, helpers: Array, reach: float, rng: np.random.Generator
) -> Mode:
    """The `model`'s hyperparameters for what is left of (n,) `y` after a regression on the (n, k) `helpers`.

    Each helper may account for a spread of about `reach`. The model's `restarts` also lengthen each search.
    """
    x, y, helpers = x[:SEARCH_RUNS], y[:SEARCH_RUNS], helpers[:SEARCH_RUNS]
    training = Training(x, np.zeros(len(x)), y[:, None], np.full((len(x), 1), np.nan), Fidelities((0,)), space)
    scaling, spreads = Scaling.of(training), helpers.std(axis=0)
    regressors = (helpers - helpers.mean(axis=0)) / np.where(spreads > 0, spreads, np.inf)
    regressors *= min(reach / scaling.scales[0], 1e4)
    problems = {
        kernel: _Regression(training, problem.covariance, scaling, regressors=regressors)
        for kernel, problem in model.problems(training, scaling).items()
    }
    return find_modes(problems, rng, model.restarts, effort=(model.restarts * EVALUATIONS, TOLERANCE))[0]


@dataclass(frozen=True, eq=False)
class Trend:
    """One level of another model, whose mean is a regressor beside the constant."""

    posterior: Posterior
    level: float

    def __call__(self, x: Array) -> Array:
        return self.posterior.mean(x, self.level)


class Smoother:
    """The kernel and noise of a one-level `mode`, on the points `x`."""

    def __init__(self, mode: Mode, measure: Measure, x: Array, trend: Trend | None = None) -> None:
        self.measure, self.x, self.trend = measure, x, trend
        (self.latent,), (own,) = mode.problem.covariance.latents, mode.problem.covariance.slices
        self.parameters, log_scale, log_noise = mode.parameters[own], mode.parameters[0], mode.parameters[-1]
        #: The kernel's standard deviation in the values' units, and the noise's variance relative to the kernel's.
        self.scale, self.noise = np.exp(log_scale) * mode.problem.scaling.scales[0], np.exp(2 * (log_noise - log_scale))
        at_points = trend(x) if trend else np.zeros(1)
        self._trend_centre, self._trend_scale = at_points.mean(), at_points.std() or 1.0
        self.at_points = self.regressors(x)

    def regressors(self, x: Array) -> Array:
        """(n, points + trends): the covariances with the points, then the trend functions."""
        return self._beside(self.latent.matrix(self.parameters, x, self.x), self.trend(x) if self.trend else 0.0)

    def _beside(self, covariances: Array, trend: Array | float) -> Array:
        varying = [np.atleast_1d(trend - self._trend_centre) / self._trend_scale] if self.trend else []
        return np.column_stack([covariances, np.ones(len(covariances)), *varying])

    @cached_property
    def _kernel_means(self) -> Array:
        return self.measure.kernel_means(self.latent, self.parameters, self.x)[None]

    def mean_regressors(self, rng: np.random.Generator) -> Array:
        """Their mean over the inputs' distribution: exact, or else an unbiased estimate."""
        if not self.measure.is_exact([self.latent]):
            return self.regressors(self.measure.nodes(1024, rng)).mean(axis=0)
        trend = self.measure.mean(self.trend.posterior, self.trend.level, rng) if self.trend else 0.0
        return self._beside(self._kernel_means, trend)[0]


class Smoothed:
    """A fit to (points, columns) `y` at the points marked `used`. It predicts the regressors times `coefficients`."""

    def __init__(self, smoother: Smoother, used: Array, y: Array) -> None:
        self.smoother, self.used = smoother, used
        gram, basis = np.hsplit(smoother.at_points[used], [len(used)])
        noise, centre, flat = np.full(len(gram), smoother.noise), y[used].mean(axis=0), np.full(basis.shape[1], FLAT)
        self.kriging = Kriging(gram[:, used], noise, np.zeros(len(gram)), basis, flat)
        # The map is symmetric, so values pass through it as a new point's covariances would.
        _, whitened, trend = self.kriging.project(y[used] - centre, np.zeros((len(flat), 1)))
        alpha, slopes = self.kriging.run_weights(whitened, trend), -np.linalg.solve(self.kriging.trend_factor.T, trend)
        slopes[0] += centre
        self.coefficients = np.vstack([np.zeros(y.shape), slopes])
        self.coefficients[np.flatnonzero(used)] = alpha
        #: (points used, columns): each one's prediction from the others.
        self.left_out = y[used] - alpha * self.kriging.leave_one_out()[1][:, None]

    def predict(self, x: Array) -> Array:
        return np.vstack([self.smoother.regressors(block) @ self.coefficients for block in blocks(x, len(self.used))])

    def deviations(self, x: Array) -> Array:
        """(n,): the standard deviation of a prediction's error, for the values that the kernel was learnt on."""
        smoother = self.smoother
        cross, basis = np.hsplit(smoother.regressors(x), [len(self.used)])
        _, explained, trend = self.kriging.project(cross[:, self.used].T, basis.T)
        left = smoother.latent.diagonal(smoother.parameters, x) - (explained**2).sum(axis=0) + (trend**2).sum(axis=0)
        return smoother.scale * np.sqrt(np.maximum(left, 0) + smoother.noise)
