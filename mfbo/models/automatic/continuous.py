"""A continuous fidelity has no levels to chain, so its average is over joint co-kriging's kernels and hyperparameters.

That model's error term can grow until cheap settings tell nothing, which is the target alone.
"""

import numpy as np
from scipy import special

from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import SEARCH_RUNS
from mfbo.gp.laplace import Laplace, affordable
from mfbo.gp.mixture import Mixture
from mfbo.gp.training import Training
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import State


def fit_continuous(training: Training, rng: np.random.Generator, start: State | None, draws: int) -> Mixture:
    components = dict((start or {}).get("components", ()))
    warm = {"modes": [[kernel, own["parameters"]] for kernel, own in components.items()]}
    modes = CoKriging("auto", restarts=3).modes(training, rng, next(iter(components.values()), {}) | warm)
    modes = [mode for mode in modes if mode.log_density > -np.inf] or modes[:1]
    if len(training) > SEARCH_RUNS or draws == 1:
        best = modes[0]
        return Mixture(
            [(best.kernel, LinearPosterior(best.problem, best.parameters))], [{best.kernel: best.log_density}]
        )
    laplaces = [Laplace.of(mode.problem, mode.parameters) for mode in modes]
    weights = special.softmax([laplace.log_evidence for laplace in laplaces])
    counts = np.diff(np.round(affordable(draws // 2 + 1, len(training)) * weights.cumsum()), prepend=0)
    return Mixture(
        [
            (mode.kernel, LinearPosterior(mode.problem, parameters))
            for mode, laplace, count in zip(modes, laplaces, counts, strict=True)
            for parameters in laplace.draws(int(count), rng)
        ]
    )


def restore_continuous(training: Training, state: State) -> Mixture:
    named = [(kernel, CoKriging(kernel).restore_output(training, own)) for kernel, own in state["components"]]
    return Mixture(named, state["record"])
