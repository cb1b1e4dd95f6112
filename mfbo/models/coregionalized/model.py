"""The linear model of coregionalisation: f_a(x) = sum over q of W[a, q] g_q(x), for each output at each level.

Álvarez, Rosasco and Lawrence (2012), "Kernels for vector-valued functions: a review". When the g_q share one kernel it
is the intrinsic model.
"""

from functools import partial

import numpy as np

from mfbo import checks
from mfbo.fidelities import Fidelities
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import SEARCH_RUNS, find_modes
from mfbo.gp.limits import check_dense
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.user_kernels import KernelLike
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import Model, State
from mfbo.models.coregionalized.covariance import Intrinsic, Mixing
from mfbo.models.coregionalized.kronecker import KroneckerFit, KroneckerPosterior, on_a_grid
from mfbo.models.coregionalized.series import SeriesProblem, as_series, series_scaling
from mfbo.models.discrete import check_discrete
from mfbo.models.outputs import JointFit, OutputView
from mfbo.space import Space

#: By default each latent function has its own lengthscales, up to this many series.
MOST_SEPARATE = 12
MOST_RANK = 8


class Coregionalized(Model):
    """Several outputs, and sources in no order, that inform one another.

    Each output at each level is a mixture of common latent functions, plus one of its own. The last column of the
    X of its `gp` is the series: the output's position times the number of levels, plus the level.

    Parameters
    ----------
    kernel
        "matern52", "matern32", "rbf" or a GPy kernel.
    rank
        The number of common latent functions. By default one more than the outputs, and at most 8.
    shared
        Whether all the latent functions have the same lengthscales (ICM), or each its own (LMC). By default they are
        shared when the runs are many and the Kronecker shortcut applies, or when there are more than 12 series.
    restarts
        How many places the search for hyperparameters starts from.

    References
    ----------
    Álvarez, Rosasco and Lawrence (2012), "Kernels for vector-valued functions: a review".

    Examples
    --------
    >>> x = np.linspace(0, 1, 10)
    >>> data = mfbo.Data.from_arrays([x], [np.column_stack([np.sin(4 * x), 1 - 2 * np.sin(4 * x)])])
    >>> emulator = mfbo.fit(data, mfbo.models.Coregionalized(rank=1, restarts=1))
    >>> emulator.sample([0.25, 0.75], count=3, seed=0).shape  # joint across the two outputs
    (3, 2, 2)
    """

    def __init__(
        self, kernel: KernelLike = "matern52", rank: int | None = None, shared: bool | None = None, restarts: int = 3
    ) -> None:
        if isinstance(kernel, list | tuple) or (isinstance(kernel, str) and kernel == "auto"):
            raise TypeError(
                f"kernel must be one name or one GPy kernel, which each latent function copies, not {kernel!r}."
            )
        self._joint = CoKriging(kernel, restarts)
        self.rank = None if rank is None else checks.whole("rank", rank)
        self.shared = checks.one_of("shared", shared, (None, True, False))

    def settings(self) -> State:
        joint = self._joint.settings()
        return {"kernel": joint["kernels"], "rank": self.rank, "shared": self.shared, "restarts": joint["restarts"]}

    def check(self, space: Space, fidelities: Fidelities) -> None:
        check_discrete(self, fidelities)
        self._joint.check(space, fidelities)

    def problem(self, training: Training, scaling: Scaling, shared: bool) -> SeriesProblem:
        """The model's form on these runs, with a level for each series.

        :meta private:
        """
        outputs, levels, series = training.y.shape[1], training.fidelities.count, as_series(training)
        rank = min(self.rank or min(outputs + 1, MOST_RANK), outputs * levels)
        runs = np.bincount(series.levels.astype(int), minlength=outputs * levels)
        mixing = Mixing(outputs, levels, rank, scaling.varies, runs)
        latent = partial(self._joint.latent, self._joint.kernels, training=training)
        rows = runs[0] if shared and on_a_grid(series) else len(series)
        check_dense(rows, "Coregionalized", "Name no model: the default fits the outputs one by one.", "values")
        if shared:
            return SeriesProblem(series, Intrinsic(mixing, latent(0)), scaling, mixing=mixing)
        latents = [latent(int(q >= rank)) for q in range(mixing.latent_count)]
        for own in rank + np.flatnonzero(~scaling.varies):
            latents[own].prior = latents[own].prior.capped()
        return SeriesProblem(series, LinearCovariance(mixing, latents), scaling, mixing=mixing)

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> JointFit:
        series, scaling, shared = as_series(training), series_scaling(training), self.shared
        if shared is None:
            shared = series.fidelities.count > MOST_SEPARATE or (on_a_grid(series) and len(series) > SEARCH_RUNS)
        problems, warm = {"wanted": self.problem(training, scaling, shared)}, {}
        if start and len(start.get("parameters", ())) == len(problems["wanted"].prior):
            warm = {"wanted": start["parameters"]}
        elif not shared:
            # With one kernel the weights have few false optima, so the freer model starts from there.
            problems = {"intrinsic": self.problem(training, scaling, True)} | problems
        (best,) = (mode for mode in find_modes(problems, rng, self._joint.restarts, warm) if mode.kernel == "wanted")
        state = {"parameters": best.parameters.tolist(), "scaling": scaling.describe(), "shared": shared}
        return self.restore(training, state)

    def restore(self, training: Training, state: State) -> JointFit:
        problem = self.problem(training, Scaling.from_description(state["scaling"]), state["shared"])
        posterior, fit = (KroneckerPosterior, KroneckerFit) if problem.is_kronecker else (LinearPosterior, JointFit)
        whole = posterior(problem, np.array(state["parameters"]))
        views = tuple(OutputView(whole, first=j * training.fidelities.count) for j in range(training.y.shape[1]))
        form = "share one kernel (ICM)" if state["shared"] else "each have their own kernel (LMC)"
        return fit(views, state, (f"The latent functions {form}{', in Kronecker form' * problem.is_kronecker}.",))
