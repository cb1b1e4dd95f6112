"""Sparse variational co-kriging: the model of `CoKriging`, with its fullest levels summarised by inducing points.

With inducing values u, f(x) | runs has the mean k_u' K_uu⁻¹ E[u] and the covariance k - k_u' K_uu⁻¹ (K_uu - cov[u])
K_uu⁻¹ k_u. Titsias (2009), "Variational learning of inducing variables in sparse Gaussian processes".
Time is O(n m²) and memory O(n + m²), for n runs and m inducing points.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.fitting import Mode, find_modes
from mfbo.gp.limits import check_dense
from mfbo.gp.posterior import Posterior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training, thinned
from mfbo.gp.user_kernels import KernelLike
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import ScalarModel, State
from mfbo.models.sparse import learning, neighbours
from mfbo.models.sparse.bound import Bound
from mfbo.models.sparse.crowding import Crowding
from mfbo.models.sparse.inducing import InducingPoints
from mfbo.models.sparse.neighbours import Detail, Residuals, learn_detail
from mfbo.models.sparse.posterior import Learner, SparsePosterior, SummarisedLevels
from mfbo.space import Space

logger = logging.getLogger(__name__)

#: The levels with the fewest runs are kept exactly, up to this many runs in all.
EXACT_RUNS = 1000
#: A warm start keeps its inducing points and the summarised levels' hyperparameters until the runs grow by this factor.
GROWTH = 1.25
#: The size of a level's sample for q(v), which then has about a twentieth more error than with endless runs.
RUNS_PER_INDUCING, FEWEST_SAMPLED = 10, 5000
#: What the inducing points miss is averaged over this many runs.
NUGGET_RUNS = 500
#: Of crowded runs, this many that cover the space set the scaling and the first hyperparameters.
SPREAD_RUNS = 750


class SparseCoKriging(ScalarModel):
    """Co-kriging for levels with up to millions of runs, which inducing points approximate.

    Parameters
    ----------
    kernels
        A kernel's name or a GPy kernel; or a list with one for the cheapest level and one for each later
        level's discrepancy. "auto" is "matern52", with "rbf" for the part that all levels share if that is
        likelier.
    inducing
        About how many inducing points, at most. With no more runs than that to approximate, the model is exact.
    batch
        If given, the hyperparameters maximise Hensman's bound on minibatches of this many runs, drawn from all
        of them. Otherwise they maximise Titsias's bound on a few thousand, where it is tight. Either way every
        run enters the posterior.
    steps
        How many minibatches, with `batch`.

    References
    ----------
    Titsias (2009), "Variational learning of inducing variables in sparse Gaussian processes". Hensman, Fusi and
    Lawrence (2013), "Gaussian processes for big data".

    Examples
    --------
    >>> x = np.linspace(0, 1, 60)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x], [np.sin(5 * x)]), mfbo.models.SparseCoKriging(inducing=20))
    >>> round(float(emulator.predict([0.3]).mean[0]), 1)
    1.0
    """

    def __init__(
        self,
        kernels: KernelLike | Sequence[KernelLike] = "auto",
        inducing: int = 1000,
        batch: int | None = None,
        steps: int = 200,
    ) -> None:
        self._automatic = isinstance(kernels, str) and kernels == "auto"
        self._exact = CoKriging() if self._automatic else CoKriging(kernels)
        self.inducing, self.steps = checks.whole("inducing", inducing), checks.whole("steps", steps)
        self.batch = None if batch is None else checks.whole("batch", batch)
        check_dense(self.inducing, f"inducing={inducing}", "A thousand or two usually suffice.", "inducing points")

    def settings(self) -> State:
        own = {"inducing": self.inducing, "batch": self.batch, "steps": self.steps}
        return {"kernels": "auto" if self._automatic else self._exact.settings()["kernels"]} | own

    def check(self, space: Space, fidelities: Fidelities) -> None:
        self._exact.check(space, fidelities)

    def _notes(self, outputs: Sequence[Posterior], training: Training) -> tuple[str, ...]:
        return tuple(_note(output) for output in outputs if isinstance(output, SparsePosterior))[:1]

    def _problems(self, training: Training, scaling: Scaling) -> dict[str, LinearProblem]:
        problems = self._exact.problems(training, scaling)
        if self._automatic:
            discrepancies = ["matern52"] * (len(problems["matern52"].covariance.latents) - 1)
            smooth = CoKriging(["rbf", *discrepancies]).problem(training, scaling)
            problems = {"rbf": learning.SmoothProblem(training, smooth.covariance, scaling)} | problems
        return problems

    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> Posterior:
        if len(summarised_rows(training.levels)) <= self.inducing:
            return self._exact.fit_output(training, rng, start)
        return self.summarise(training, rng, start)

    def summarise(self, training: Training, rng: np.random.Generator, start: State | None) -> SparsePosterior:
        """:meta private:"""
        rows, problems = summarised_rows(training.levels), self._problems(training, Scaling.of(training))
        if start is not None and _still_serves(start, problems):
            if start["origin"].get("crowded"):
                problems = self._problems(training, Scaling.of(Crowding(training).runs(SPREAD_RUNS, rng)))
            summarised = _restored(problems[start["origin"]["kernel"]], start)
            return SparsePosterior(
                summarised, learning.given_summary(summarised, np.array(start["sparse"]), 1, rng), start["origin"]
            )
        crowding = Crowding(training)
        mode = self._crowded_mode(crowding, rng) if crowding else find_modes(problems, rng, restarts=2)[0]
        problem = replace(mode.problem, training=training)
        parameters = self._refined(problem, crowding, rows, mode.parameters, rng)
        if crowding:
            some = crowding.sample(rows, 2 * SPREAD_RUNS, rng)
            few = replace(problem, training=training.rows(some))
            parameters = learning.cross_validated(few, parameters, crowding.is_thin(some))
        bound = _bound(problem, crowding, rows, parameters, self.inducing, rng)
        learn = _learner(crowding, bound, rng)
        if learning.is_tight(bound, rows, parameters):
            q = bound.best_q(rows)
            # In a crowd, what the inducing points miss is shared by many runs, and would pass for a larger variance.
            if not crowding:
                bound, q = learning.widened(bound, q)
            parameters[: len(bound.kernel)] = bound.kernel
            summarised = SummarisedLevels(bound, rows, learn, q=q)
        elif crowding:
            summarised = SummarisedLevels(bound, rows, learn, per_inducing=RUNS_PER_INDUCING)
        else:
            summarised = _from_sample(bound, rows, learn)
        for level, local in summarised.details.items():
            # Near neighbours tell noise from detail, which a scattered subset cannot.
            if level == int(level):
                detail = local.detail
                parameters[len(bound.kernel) + int(level)] = np.log(detail.noise_ratio * detail.variance) / 2
        parameters = problem.prior.clip(parameters)
        origin = {"kernel": mode.kernel, "runs": len(training), "crowded": bool(crowding)}
        posterior = SparsePosterior(summarised, learning.given_summary(summarised, parameters, 3, rng), origin)
        logger.info(_note(posterior))
        return posterior

    def _crowded_mode(self, crowding: Crowding, rng: np.random.Generator) -> Mode[LinearProblem]:
        """Of runs that cover the space; and of more of the crowd if it is `noisy`, which this finds out."""
        spread = crowding.runs(SPREAD_RUNS, rng)
        scaling, crowding.noisy = Scaling.of(spread), bool((spread.noise_std > 0).any())
        dense = crowding.training.rows(crowding.sample(np.arange(len(crowding.training)), SPREAD_RUNS, rng))
        if not crowding.noisy:
            mode = find_modes(self._problems(spread, scaling), rng, restarts=2)[0]
            crowding.noisy = learning.is_noisier(replace(mode.problem, training=dense), mode.parameters)
        return find_modes(self._problems(dense, scaling), rng, restarts=2)[0] if crowding.noisy else mode

    def _refined(
        self, problem: LinearProblem, crowding: Crowding, rows: Array, first: Array, rng: np.random.Generator
    ) -> Array:
        start = _bound(problem, crowding, rows, first, min(self.inducing, learning.SEARCH_INDUCING), rng)
        if self.batch is not None:
            refined = learning.maximise_in_batches(start, rows, self.batch, self.steps, rng)
        elif learning.is_tight(start, rows, first):
            refined = learning.maximise_collapsed(start, crowding.sample(rows, learning.BOUND_RUNS, rng))
        else:
            return first
        few = replace(problem, training=crowding.runs(2 * learning.SEARCH_RUNS, rng))
        return learning.recalibrated(few, start.inducing, first, refined)

    def restore_output(self, training: Training, state: State) -> Posterior:
        if "sparse" not in state:
            return self._exact.restore_output(training, state)
        return self.restore_summary(training, state)

    def restore_summary(self, training: Training, state: State) -> SparsePosterior:
        """:meta private:"""
        problem = self._problems(training, Scaling.from_description(state["scaling"]))[state["origin"]["kernel"]]
        return SparsePosterior(_restored(problem, state), np.array(state["sparse"]), state["origin"])


def summarised_rows(levels: Array) -> Array:
    """The rows to summarise: those of the level with the most runs, and of any others that will not fit exactly."""
    distinct, counts = np.unique(levels, return_counts=True)
    order = np.lexsort((-distinct, counts))[:-1]
    return np.flatnonzero(~np.isin(levels, distinct[order[np.cumsum(counts[order]) <= EXACT_RUNS]]))


def _bound(
    problem: LinearProblem, crowding: Crowding, rows: Array, parameters: Array, most: int, rng: np.random.Generator
) -> Bound:
    """With about `most` inducing points among `rows`."""
    pool = problem.training.rows(crowding.sample(rows, most + min(most, 1000), rng))
    inducing = InducingPoints.chosen(pool, problem.covariance, parameters[: len(problem.covariance.prior)], most)
    some = crowding.sample(rows, NUGGET_RUNS, rng) if crowding else np.sort(rng.permutation(rows)[:NUGGET_RUNS])
    return learning.with_nugget(problem, some, inducing, parameters)


def _learner(crowding: Crowding, bound: Bound, rng: np.random.Generator) -> Learner:
    training = crowding.training
    noisy = set(training.levels[training.noise_std[:, 0] != 0].tolist())

    def learn(level: float, residuals: Residuals, stretch: Array) -> Detail | None:
        own = np.flatnonzero(training.levels == level)
        cells, others = crowding.cells[own], np.arange(len(own))
        if crowded := bool(cells.any()):
            # An inducing point has been fitted, so leaving it out tests nothing.
            others = others[np.isinf(KDTree(bound.inducing.x).query(residuals.x, distance_upper_bound=1e-12)[0])]
            if not len(others):
                return None
        trials = (
            thinned(cells[others], neighbours.TRIALS, rng)
            if crowded
            else rng.permutation(len(own))[: neighbours.TRIALS]
        )
        detail = learn_detail(residuals, stretch, level in noisy, others[trials])
        # Detail that is much smaller than the noise shows only where runs are dense, and only among thousands.
        if detail is None and crowded and neighbours.are_correlated(residuals, stretch, rng):
            detail = learn_detail(residuals, stretch, True, rng.permutation(others)[: neighbours.TRIALS], sure=True)
        detail = detail or neighbours.scatter(residuals, stretch, bound.noise(own)[0], others[trials])
        return detail and replace(detail, crowded=crowded)

    return learn


def _from_sample(bound: Bound, rows: Array, learn: Learner) -> SummarisedLevels:
    """Where inducing points miss more than the noise, more runs hardly improve q(v): they tell through the detail."""
    levels, counts = np.unique(bound.problem.training.levels[rows], return_counts=True)
    enough = max(RUNS_PER_INDUCING * len(bound.inducing), FEWEST_SAMPLED)
    shares = {
        level: enough / count for level, count in zip(levels.tolist(), counts.tolist(), strict=True) if count > enough
    }
    summarised = SummarisedLevels(bound, rows, learn, shares)
    return summarised if all(map(summarised.sample_serves, shares)) else SummarisedLevels(bound, rows, learn)


def _still_serves(start: State, problems: dict[str, LinearProblem]) -> bool:
    problem = next(iter(problems.values()))
    training = problem.training
    return bool(
        "origin" in start
        and len(start.get("sparse", ())) == len(problem.prior)
        and start["origin"].get("kernel") in problems
        and np.shape(start["inducing_x"])[1] == training.x.shape[1]
        and 1 / GROWTH <= len(training) / start["origin"]["runs"] <= GROWTH
        and np.isin(start["inducing_levels"], training.levels).all()
        and (~np.isin(training.levels, start["summarised"])).sum() <= EXACT_RUNS * GROWTH
    )


def _restored(problem: LinearProblem, state: State) -> SummarisedLevels:
    inducing = InducingPoints(np.array(state["inducing_x"]), np.array(state["inducing_levels"]))
    bound = Bound(problem, inducing, np.array(state["sparse"][: len(problem.covariance.prior)] + state["log_nugget"]))
    details = {level: Detail(**detail) for level, detail in state["details"]}
    rows = np.flatnonzero(np.isin(problem.training.levels, state["summarised"]))
    check_dense(len(problem.training) - len(rows), "SparseCoKriging", "Fit it afresh.", "runs that are kept exactly")
    shares, per_inducing = dict(state.get("shares", ())), state.get("per_inducing")
    return SummarisedLevels(bound, rows, lambda level, *_: details.get(level), shares, per_inducing=per_inducing)


def _note(posterior: SparsePosterior) -> str:
    runs, exact = len(posterior.summarised.rows), len(posterior.exact)
    inducing = len(posterior.summarised.bound.inducing)
    return (
        f"Sparse model: {runs:,} runs are summarised by {inducing:,} inducing points, "
        + (f"and {exact:,} are kept exactly, " if exact else "")
        + "since an exact model's time grows with the cube of the runs."
    )
