"""A continuous fidelity has no levels to chain, so its average is over joint co-kriging's kernels and hyperparameters.

That model's error term can grow until cheap settings tell nothing, which is the target alone.
"""

import numpy as np
from scipy import special

from mfbo.models.automatic.contest import KERNELS, affordable, noiseless
from mfbo.models.base import State
from mfbo.models.cokriging import SEARCH_RUNS, CoKriging
from mfbo.models.hyperparameters import Laplace, caution
from mfbo.models.linear_gp import LinearPosterior
from mfbo.models.mixture import Mixture
from mfbo.models.training import Training


def fit_continuous(training: Training, rng: np.random.Generator, start: State | None, draws: int) -> Mixture:
    warm = dict((start or {}).get("parts", ()))
    modes = [CoKriging(kernel, restarts=3).fit_output(training, rng, warm.get(kernel)) for kernel in KERNELS]
    if len(training) > SEARCH_RUNS or draws == 1:
        best = int(np.argmax([mode.kriging.log_likelihood for mode in modes]))
        return Mixture([(KERNELS[best], modes[best])])
    laplaces = [
        Laplace(m.problem.log_likelihood, m.problem.prior, m.parameters, noiseless(m.parameters, slice(-2, None)))
        for m in modes
    ]
    total = affordable(draws // 2 + 1, len(training))
    first = round(total * special.expit(laplaces[0].log_evidence - laplaces[1].log_evidence))
    # The scale of all the latent functions is the first parameter.
    widening = np.log(caution(int(np.count_nonzero(training.levels == 1)))) / 2 * np.eye(len(modes[0].parameters))[0]
    return Mixture(
        [
            (kernel, LinearPosterior(mode.problem, parameters + widening))
            for kernel, mode, laplace, count in zip(KERNELS, modes, laplaces, (first, total - first), strict=True)
            for parameters in laplace.draws(count, rng)
        ]
    )


def restore_continuous(training: Training, state: State) -> Mixture:
    return Mixture([(kernel, CoKriging(kernel).restore_output(training, own)) for kernel, own in state["parts"]])
