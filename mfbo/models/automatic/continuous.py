"""A continuous fidelity has no levels to chain, so its average is over joint co-kriging's kernels and hyperparameters.

That model's error term can grow until cheap settings tell nothing, which is the target alone.
"""

from functools import cached_property
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import SEARCH_RUNS
from mfbo.gp.laplace import Laplace, affordable
from mfbo.gp.loadings import Vanishing
from mfbo.gp.mixture import Mixture
from mfbo.gp.priors import Prior
from mfbo.gp.problem import LinearProblem, noise_prior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.autoregressive import CoKriging, weighted_draws
from mfbo.models.base import State


class SharedScatter(LinearProblem):
    """The log noise is the cheapest setting's, plus a change towards the target that is most likely small.

    Settings share their roughness, which the target's few runs could not show by themselves.
    """

    def noise_shares(self, x: Array, levels: Any) -> Array:
        return np.column_stack([np.ones(len(levels)), levels])

    @cached_property
    def prior(self) -> Prior:
        return Prior.join([self.covariance.prior, noise_prior(1), Prior.of(1, 0.0, 0.5, (-9.0, 5.0), freedom=1)])


class Departing(Vanishing):
    """With a fourth latent function, weighted c s level^8: near the target, the error may leave its power law."""

    latent_count = 4

    def __init__(self, least_log_scale: float) -> None:
        super().__init__(least_log_scale)
        self.blocks |= {"log_departure": 1}
        # It is about a tenth of the coarsest setting's typical error.
        self.prior = Prior.join([self.prior, Prior.of(1, np.log(0.03), 1.5, (-9.0, 1.0), freedom=4)])

    def touches(self, levels: Array) -> Array:
        return np.column_stack([super().touches(levels), levels > 0])

    def _departure(self, parameters: Array, levels: Array) -> Array:
        return np.exp(parameters[0] + parameters[-1]) * levels**8

    def weights(self, parameters: Array, levels: Array) -> Array:
        return np.column_stack([super().weights(parameters[:-1], levels), self._departure(parameters, levels)])

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        own = sensitivity[:, -1] @ self._departure(parameters, levels)
        gradient = np.append(super().pullback(parameters[:-1], levels, sensitivity[:, :-1]), own)
        gradient[0] += own
        return gradient


class ContinuousKriging(CoKriging):
    def problem(self, training: Training, scaling: Scaling, kernel: str | None = None) -> LinearProblem:
        loading = Departing(-7.0 * scaling.varies[0])
        latents = [self.latent(kernel or self.kernels, q, training) for q in range(loading.latent_count)]
        return SharedScatter(training, LinearCovariance(loading, latents), scaling)


def fit_continuous(training: Training, rng: np.random.Generator, start: State | None, draws: int) -> Mixture:
    components = dict((start or {}).get("components", ()))
    warm = {"modes": [[kernel, own["parameters"]] for kernel, own in components.items()]}
    modes = ContinuousKriging("auto", restarts=3).modes(training, rng, next(iter(components.values()), {}) | warm)
    modes = [mode for mode in modes if mode.log_density > -np.inf] or modes[:1]
    if len(training) > SEARCH_RUNS or draws == 1:
        best = modes[0]
        return Mixture(
            [(best.kernel, LinearPosterior(best.problem, best.parameters))], [{best.kernel: best.log_density}]
        )
    laplaces = [Laplace.of(mode.problem, mode.parameters) for mode in modes]
    drawn = zip(modes, weighted_draws(laplaces, affordable(draws // 2 + 1, len(training)), rng), strict=True)
    return Mixture([(mode.kernel, LinearPosterior(mode.problem, own)) for mode, each in drawn for own in each])


def restore_continuous(training: Training, state: State) -> Mixture:
    named = [(kernel, ContinuousKriging(kernel).restore_output(training, own)) for kernel, own in state["components"]]
    return Mixture(named, state["record"])
