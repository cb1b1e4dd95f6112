"""Co-kriging: f_a(x) = rho_a f_(a-1)(x) + delta_a(x), with an independent Gaussian process delta_a for each level.

Kennedy and O'Hagan (2000), "Predicting the output from a complex computer code when fast approximations are
available". All levels are fitted jointly, so their designs need not be nested.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy import special

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import AUTO_KERNELS, SEARCH_RUNS, THOROUGH, Effort, Mode, find_modes, warm_start
from mfbo.gp.kernels import Latent, Stationary
from mfbo.gp.laplace import Laplace
from mfbo.gp.limits import check_dense
from mfbo.gp.loadings import Autoregression, Loading, Star, Vanishing
from mfbo.gp.mixture import Mixture
from mfbo.gp.posterior import Posterior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.user_kernels import FromGPy, KernelLike, check_kernel, describe_kernel, kernel_from_description
from mfbo.models.base import ScalarModel, State
from mfbo.space import Space

Linear = TypeVar("Linear", bound=LinearProblem)
#: What the errors of unordered sources may be.
ERRORS = SHARED, INDEPENDENT = "shared", "independent"
#: Their posterior averages up to this many draws of the hyperparameters, which are made on at most so many runs.
DRAWS, DRAWN_RUNS = 16, 3 * SEARCH_RUNS


class CoKriging(ScalarModel):
    """The linear multi-fidelity model.

    Unordered sources may share an error or each have their own: the posterior averages over both, by their evidence.
    A continuous fidelity has an error that vanishes towards the target.

    Parameters
    ----------
    kernels
        "matern52", "matern32", "rbf" or a GPy kernel; or a list with one for the cheapest level and one for each
        later level's discrepancy. GPy kernels see inputs scaled to about [0, 1]. "auto" is the more probable of "rbf"
        and "matern52".
    restarts
        How many places the search for hyperparameters starts from.

    Examples
    --------
    >>> low, high = np.linspace(0, 1, 15), np.linspace(0, 1, 5)
    >>> data = mfbo.Data.from_arrays([low, high], [np.sin(9 * low), 2 * np.sin(9 * high) + high])
    >>> emulator = mfbo.fit(data, mfbo.models.CoKriging())
    >>> round(float(emulator.predict([0.6]).mean[0]), 1)
    -0.9
    """

    #: The prior's atanh correlation between levels, by the number of runs. A scale and an offset explain any two
    #: runs, so with so few the mode would claim a certainty that nothing has tested.
    #:
    #: :meta private:
    trust: tuple[float, ...] = (2.0, 0.5, 0.5, 1.2, 2.0)
    #: Whether unordered sources get an average. Otherwise they get one GP, in which they may share an error.
    #:
    #: :meta private:
    averages = True

    def __init__(self, kernels: KernelLike | Sequence[KernelLike] = "matern52", restarts: int = 4) -> None:
        listed = isinstance(kernels, list | tuple)
        self.kernels: Any = kernels
        if not (isinstance(kernels, str) and kernels == "auto"):
            self.kernels = [_kernel(kernel) for kernel in kernels] if listed else _kernel(kernels)
        self.restarts = checks.whole("restarts", restarts)

    def settings(self) -> State:
        listed = isinstance(self.kernels, list)
        return {
            "kernels": [*map(describe_kernel, self.kernels)] if listed else describe_kernel(self.kernels),
            "restarts": self.restarts,
        }

    def check(self, space: Space, fidelities: Fidelities) -> None:
        needed = Vanishing.latent_count if fidelities.continuous else fidelities.count
        kernels = self.kernels if isinstance(self.kernels, list) else [self.kernels] * needed
        if len(kernels) != needed:
            raise ValueError(f"{type(self).__name__} has {len(kernels)} kernels but needs {needed}: one per level.")
        for kernel in kernels:
            if not isinstance(kernel, str):
                FromGPy(kernel, len(space.owners))

    def problem(self, training: Training, scaling: Scaling, kernel: str | None = None) -> LinearProblem:
        """The model's form on these runs, with its own kernels unless another is named.

        :meta private:
        """
        loading = self._loading(training, scaling, SHARED)
        kernels = self.kernels if isinstance(self.kernels, list) else [kernel or self.kernels] * loading.latent_count
        latents = [self.latent(own, q, training) for q, own in enumerate(kernels)]
        return LinearProblem(training, LinearCovariance(loading, latents), scaling)

    def _loading(self, training: Training, scaling: Scaling, errors: str) -> Loading:
        # Runs that are all equal would drive a level's variance, and with it every interval, to zero.
        least_log_scale, fidelities = np.where(scaling.varies, -7.0, 0.0), training.fidelities
        if fidelities.continuous:
            return Vanishing(least_log_scale[0])
        trust = np.take(self.trust, np.bincount(training.levels.astype(int), minlength=fidelities.count), mode="clip")
        if errors == INDEPENDENT:
            return Star(least_log_scale, trust)
        return Autoregression(least_log_scale, trust, fidelities.ordered)

    def _with_errors(self, problem: LinearProblem, errors: str) -> LinearProblem:
        loading = self._loading(problem.training, problem.scaling, errors)
        return replace(problem, covariance=LinearCovariance(loading, problem.covariance.latents))

    def latent(self, kernel: Any, position: int, training: Training) -> Latent:
        """:meta private:"""
        if not isinstance(kernel, str):
            return FromGPy(kernel, training.x.shape[1])
        y = training.y[(training.levels == position) | training.fidelities.continuous, 0]
        # A discrepancy is usually smoother than the function itself, but two runs cannot show how smooth.
        untested = position and len(y) < 3
        typical = training.space.spread * (0.6 if position and not untested else 0.3)
        latent = Stationary(kernel, training.space.owners, typical, width=0.4 if untested else 1.0)
        if len(y) > 1 and not np.ptp(y):
            latent.prior = latent.prior.capped()
        return latent

    def problems(self, training: Training, scaling: Scaling) -> dict[str, LinearProblem]:
        """The model's forms on these runs, by the name of their kernel: one, unless the evidence is to choose.

        :meta private:
        """
        if self.kernels == "auto":
            return {kernel: self.problem(training, scaling, kernel) for kernel in AUTO_KERNELS}
        return {self.kernels if isinstance(self.kernels, str) else "own": self.problem(training, scaling)}

    def modes(self, training: Training, rng: np.random.Generator, start: State | None) -> list[Mode[LinearProblem]]:
        """The most probable hyperparameters under each kernel, the best first.

        :meta private:
        """
        check_dense(len(training), "CoKriging")
        return search_modes(self.problems(training, Scaling.of(training)), rng, self.restarts, start)

    def _is_average(self, fidelities: Fidelities) -> bool:
        return self.averages and not fidelities.ordered and fidelities.count > 1

    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> Posterior:
        if self._is_average(training.fidelities):
            record = (start or {}).get("record")
            return self._average(training, rng, record if isinstance(record, dict) else {})
        modes = self.modes(training, rng, start)
        return LinearPosterior(modes[0].problem, modes[0].parameters, {"modes": warm_start(modes)})

    def _average(self, training: Training, rng: np.random.Generator, starts: State) -> Mixture:
        """A few runs of the target seldom settle what the sources share, and either answer alone is too sure."""
        check_dense(len(training), "CoKriging")
        scaling, seed, best, record = Scaling.of(training), rng.integers(2**32), {}, {}
        for errors in ERRORS:
            problems = {name: self._with_errors(own, errors) for name, own in self.problems(training, scaling).items()}
            modes = search_modes(problems, rng, self.restarts, starts.get(errors))
            best[errors], record[errors] = modes[0], {"modes": warm_start(modes), "scaling": scaling.describe()}
        # The same seed gives both the same runs.
        laplaces = [
            Laplace.of(mode.problem.subset(DRAWN_RUNS, np.random.default_rng(seed)), mode.parameters)
            for mode in best.values()
        ]
        count = int(np.clip(DRAWS * SEARCH_RUNS // len(training), 2, DRAWS))
        # Which source is the most accurate changes slowly along a chain, so every other draw is dropped.
        draws = [own[1::2] for own in weighted_draws(laplaces, 2 * count, rng)]
        components = [
            (errors, LinearPosterior(mode.problem, parameters))
            for (errors, mode), own in zip(best.items(), draws, strict=True)
            for parameters in own
        ]
        return Mixture(components, record)

    def restore_output(self, training: Training, state: State) -> Posterior:
        check_dense(len(training), "CoKriging")
        if not self._is_average(training.fidelities):
            return LinearPosterior(self._restored(training, state), np.array(state["parameters"]), state)
        record = state["record"]
        problems = {errors: self._with_errors(self._restored(training, record[errors]), errors) for errors in ERRORS}
        draws = [(errors, np.array(own["parameters"])) for errors, own in state["components"]]
        return Mixture([(errors, LinearPosterior(problems[errors], own)) for errors, own in draws], record)

    def _restored(self, training: Training, state: State) -> LinearProblem:
        kernel = state["modes"][0][0] if self.kernels == "auto" else None
        return self.problem(training, Scaling.from_description(state["scaling"]), kernel)


def weighted_draws(laplaces: Sequence[Laplace], count: int, rng: np.random.Generator) -> list[list[Array]]:
    """`count` draws of hyperparameters in all, from each model in proportion to its evidence."""
    weights = special.softmax([laplace.log_evidence for laplace in laplaces])
    counts = np.diff(np.round(count * weights.cumsum()), prepend=0)
    return [laplace.draws(int(own), rng) for laplace, own in zip(laplaces, counts, strict=True)]


def search_modes(
    problems: Mapping[str, Linear],
    rng: np.random.Generator,
    restarts: int,
    start: State | None,
    effort: Effort = THOROUGH,
) -> list[Mode[Linear]]:
    """`find_modes`, warm from the "modes" and "scaling" of the state `start`, if it has any that fit."""
    warm = {}
    if start and "modes" in start and "scaling" in start:
        problem, before = next(iter(problems.values())), Scaling.from_description(start["scaling"])
        usable = [(kernel, own) for kernel, own in start["modes"] if len(own) == len(problem.prior)]
        warm = {kernel: problem.rescaled(own, before) for kernel, own in usable}
    return find_modes(problems, rng, restarts, warm, effort)


def _kernel(kernel: Any) -> Any:
    return kernel_from_description(kernel) if isinstance(kernel, dict) else check_kernel(kernel)
