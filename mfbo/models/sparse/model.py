"""Sparse variational co-kriging: the model of `CoKriging`, with its crowded levels summarised by inducing points.

Time is O(n m²) and memory O(n + m²), for n runs and m inducing points.
"""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.models.base import Fit, ScalarModel, State
from mfbo.models.cokriging import CoKriging
from mfbo.models.limits import check_dense
from mfbo.models.linear_gp import LinearProblem
from mfbo.models.posterior import Posterior
from mfbo.models.scaling import Scaling
from mfbo.models.sparse import learning
from mfbo.models.sparse.bound import Bound
from mfbo.models.sparse.inducing import Sites
from mfbo.models.sparse.nearby import Detail, learn_detail
from mfbo.models.sparse.posterior import Crowd, Learner, SparsePosterior
from mfbo.models.training import Training
from mfbo.space import Space

logger = logging.getLogger(__name__)

#: The levels with the fewest runs are kept exactly, up to this many runs in all.
EXACT_RUNS = 1000
#: A warm start keeps its inducing points and the crowded levels' hyperparameters until the runs grow by this factor.
GROWTH = 1.25


class SparseCoKriging(ScalarModel):
    """Co-kriging for levels with up to millions of runs.

    Parameters
    ----------
    kernels
        As for `CoKriging`. "auto" is "matern52", with "rbf" for the part that all levels share if that is likelier.
    inducing
        About how many inducing points, at most. With no more crowded runs than this, the model is `CoKriging` itself.
    batch
        If given, the hyperparameters climb Hensman's bound on minibatches of this many runs, drawn from all of them.
        Otherwise they climb Titsias's bound on a few thousand, where it is tight. Either way every run enters the
        posterior.
    steps
        How many minibatches, with `batch`.
    """

    def __init__(self, kernels: Any = "auto", inducing: int = 1000, batch: int | None = None, steps: int = 200) -> None:
        self.automatic = isinstance(kernels, str) and kernels == "auto"
        self.exact = CoKriging() if self.automatic else CoKriging(kernels)
        self.inducing, self.steps = checks.whole("inducing", inducing), checks.whole("steps", steps)
        self.batch = None if batch is None else checks.whole("batch", batch)
        check_dense(self.inducing, f"inducing={inducing}", "A thousand or two usually suffice.", "inducing points")

    def settings(self) -> dict[str, Any]:
        own = {"inducing": self.inducing, "batch": self.batch, "steps": self.steps}
        return {"kernels": "auto" if self.automatic else self.exact.settings()["kernels"]} | own

    def __repr__(self) -> str:
        return "SparseCoKriging()" if self.settings() == SparseCoKriging().settings() else super().__repr__()

    def check(self, space: Space, fidelities: Fidelities) -> None:
        self.exact.check(space, fidelities)

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        return _with_notes(super().fit(training, rng, start))

    def restore(self, training: Training, state: State) -> Fit:
        return _with_notes(super().restore(training, state))

    def _problems(self, training: Training, scaling: Scaling) -> list[LinearProblem]:
        problem = self.exact.problem(training, scaling)
        smooth = CoKriging(["rbf"] + ["matern52"] * (len(problem.covariance.latents) - 1))
        return [problem, smooth.problem(training, scaling)] if self.automatic else [problem]

    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> Posterior:
        if len(crowded(training.levels)) <= self.inducing:
            return self.exact.fit_output(training, rng, start)
        return self.summarise(training, rng, start)

    def summarise(self, training: Training, rng: np.random.Generator, start: State | None) -> SparsePosterior:
        rows, problems = crowded(training.levels), self._problems(training, Scaling.of(training))
        if start is not None and _still_serves(start, problems):
            crowd = _restored(problems[start["origin"]["form"]], start)
            return SparsePosterior(
                crowd, learning.given_crowd(crowd, np.array(start["sparse"]), 1, rng), start["origin"]
            )
        problem, guess = learning.first_guess(problems, rng)
        parameters = self._climbed(problem, rows, guess, rng)
        sites = _sites(problem, rows, parameters, self.inducing, rng)
        bound = Bound(problem, sites, learning.with_nugget(problem, rows, sites, parameters, rng))
        summary = bound.best_summary(rows)
        if learning.is_tight(problem, rows, parameters, bound.parameters):
            bound, summary = learning.widened(bound, summary)
            parameters[: len(bound.kernel)] = bound.kernel
        crowd = Crowd(bound, rows, summary, _learner(training, rng))
        for level, nearby in crowd.details.items():
            # Near neighbours tell noise from detail, which a scattered subset cannot.
            if level == int(level):
                detail = nearby.detail
                parameters[len(bound.kernel) + int(level)] = np.log(detail.noise_ratio * detail.variance) / 2
        parameters, origin = problem.prior.clip(parameters), {"form": problems.index(problem), "runs": len(training)}
        posterior = SparsePosterior(crowd, learning.given_crowd(crowd, parameters, 3, rng), origin)
        logger.info(_note(posterior))
        return posterior

    def _climbed(self, problem: LinearProblem, rows: Array, guess: Array, rng: np.random.Generator) -> Array:
        sites = _sites(problem, rows, guess, min(self.inducing, learning.CLIMB_SITES), rng)
        start = learning.with_nugget(problem, rows, sites, guess, rng)
        if self.batch is not None:
            climbed = learning.climb_in_batches(problem, rows, sites, start, self.batch, self.steps, rng)
        elif learning.is_tight(problem, rows, guess, start):
            climbed = learning.climb_collapsed(problem, rows, sites, start, rng)
        else:
            return guess
        return learning.recalibrated(problem, sites, guess, climbed, rng)

    def restore_output(self, training: Training, state: State) -> Posterior:
        if "sparse" not in state:
            return self.exact.restore_output(training, state)
        return self.restore_summary(training, state)

    def restore_summary(self, training: Training, state: State) -> SparsePosterior:
        problem = self._problems(training, Scaling.from_description(state["scaling"]))[state["origin"]["form"]]
        return SparsePosterior(_restored(problem, state), np.array(state["sparse"]), state["origin"])


def crowded(levels: Array) -> Array:
    """The rows to summarise: those of the level with the most runs, and of any others that will not fit exactly."""
    distinct, counts = np.unique(levels, return_counts=True)
    order = np.lexsort((-distinct, counts))[:-1]
    return np.flatnonzero(~np.isin(levels, distinct[order[np.cumsum(counts[order]) <= EXACT_RUNS]]))


def _sites(problem: LinearProblem, rows: Array, parameters: Array, most: int, rng: np.random.Generator) -> Sites:
    kernel = parameters[: len(problem.covariance.prior)]
    return Sites.chosen(problem.training.rows(rows), problem.covariance, kernel, most, rng)


def _learner(training: Training, rng: np.random.Generator) -> Learner:
    noisy = set(training.levels[training.noise_std[:, 0] != 0].tolist())
    return lambda level, residuals, stretch: learn_detail(residuals, stretch, level in noisy, rng)


def _still_serves(start: State, problems: list[LinearProblem]) -> bool:
    training = problems[0].training
    return bool(
        len(start.get("sparse", ())) == len(problems[0].prior)
        and start["origin"]["form"] < len(problems)
        and np.shape(start["inducing_x"])[1] == training.x.shape[1]
        and 1 / GROWTH <= len(training) / start["origin"]["runs"] <= GROWTH
        and np.isin(start["inducing_levels"], training.levels).all()
        and (~np.isin(training.levels, start["summarised"])).sum() <= EXACT_RUNS * GROWTH
    )


def _restored(problem: LinearProblem, state: State) -> Crowd:
    sites = Sites(np.array(state["inducing_x"]), np.array(state["inducing_levels"]))
    bound = Bound(problem, sites, np.array(state["sparse"][: len(problem.covariance.prior)] + state["log_nugget"]))
    details = {level: Detail(**detail) for level, detail in state["details"]}
    rows = np.flatnonzero(np.isin(problem.training.levels, state["summarised"]))
    check_dense(len(problem.training) - len(rows), "SparseCoKriging", "Fit it afresh.", "runs at uncrowded levels")
    return Crowd(bound, rows, bound.best_summary(rows), lambda level, *_: details.get(level))


def _note(posterior: SparsePosterior) -> str:
    crowd, exact = posterior.crowd, len(posterior.exact)
    return (
        f"Sparse model: {len(crowd.rows):,} runs are summarised by {len(crowd.bound.sites):,} inducing points, "
        + (f"and {exact:,} are kept exactly, " if exact else "")
        + "since an exact model's time grows with the cube of the runs."
    )


def _with_notes(fit: Fit) -> Fit:
    notes = [_note(output) for output in fit.outputs if isinstance(output, SparsePosterior)]
    return replace(fit, notes=(*fit.notes, *notes[:1]))
