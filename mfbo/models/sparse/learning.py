"""The sparse model's hyperparameters: from an exact subset, up the bound, then back to exact likelihoods.

The bound sees many more runs than an exact likelihood can, which settles lengthscales under noise. But it counts what
the inducing points miss as noise too: that narrows intervals, and a loose bound even drops inputs that matter. So
variances come from exact likelihoods, which may also veto the bound's lengthscales.
"""

from dataclasses import replace

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.fitting import POLISH, QUICK, SEARCH_RUNS, most_probable
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import NOISELESS
from mfbo.gp.training import thinned
from mfbo.models.sparse.bound import Bound, NaturalParameters
from mfbo.models.sparse.inducing import JITTER, InducingPoints
from mfbo.models.sparse.posterior import SummarisedLevels

#: While the bound is maximised, there are at most this many inducing points and, without minibatches, runs.
SEARCH_INDUCING = 250
BOUND_RUNS = 3000
#: Adam's first step size, and the share of each minibatch in q(v).
RATE = 0.05
NATURAL_STEP = 0.3
#: Factors by which all the runs may raise the variance, and the most precision of a direction that they leave open.
WIDENINGS, UNRESOLVED = 2 ** np.arange(0, 6.1, 0.25), 10.0
#: So many of the least certain runs are tested by themselves too, since they may be all that lie outside a crowd.
LONELIEST = 30


class SmoothProblem(LinearProblem):
    """With a squared exponential, whose likelihood of many runs without noise is too steep to start a search on."""

    def restart(self, attempt: int, rng: np.random.Generator) -> Array:
        """The prior's centre, and then that with noise, which flattens it."""
        start = self.prior.centre.copy()
        if attempt:
            start[len(self.covariance.prior) :] = np.log(0.1)
        return start


def is_noisier(crowd: LinearProblem, parameters: Array) -> bool:
    """Whether the runs of `crowd` show clearly more noise than `parameters` have. Scattered runs can hide it."""
    noise = np.arange(len(parameters)) >= len(crowd.covariance.prior)
    start, prior = np.where(noise, np.log(0.1), parameters), crowd.prior.held(~noise, parameters)
    found = most_probable(crowd.log_likelihood, prior, [start], *QUICK)[0]
    return bool((found > np.maximum(parameters + 1, np.log(NOISELESS)))[noise].any())


def with_nugget(problem: LinearProblem, rows: Array, inducing: InducingPoints, parameters: Array) -> Bound:
    """A bound whose noise is raised by the variance that `inducing` typically leave at `rows`."""
    bound, some = Bound(problem, inducing, parameters), problem.training.rows(rows)
    unexplained = max(bound.whitening.unexplained(some.x, some.levels).mean(), 0) + JITTER
    inferred = np.exp(2 * bound.log_noise) * np.isnan(problem.noise.known[rows]).any()
    return Bound(problem, inducing, np.append(bound.kernel, np.log(inferred + unexplained) / 2))


def is_tight(bound: Bound, rows: Array, parameters: Array) -> bool:
    """Whether the inducing points leave less variance than the noise in `parameters` does."""
    noise = bound.problem.noise.variances(parameters[len(bound.kernel) :])
    return bool(bound.noise(rows)[0].mean() < 2 * noise[rows].mean())


def maximise_collapsed(start: Bound, rows: Array) -> Array:
    """Titsias's bound, by L-BFGS."""
    problem = start.problem

    def bound(parameters: Array) -> tuple[float, Array]:
        return Bound(problem, start.inducing, parameters).collapsed(rows)

    return most_probable(bound, problem.prior, [start.parameters], *POLISH)[0]


def maximise_in_batches(start: Bound, rows: Array, batch: int, steps: int, rng: np.random.Generator) -> Array:
    """Hensman's bound, by natural gradients for q(v) and Adam for the hyperparameters."""
    problem, inducing = start.problem, start.inducing
    parameters, moments, weight = (
        problem.prior.clip(start.parameters),
        np.zeros((2, len(problem.prior))),
        max(len(rows) / batch, 1),
    )

    def drawn() -> Array:
        return np.sort(rng.choice(rows, min(batch, len(rows)), replace=False))

    q = start.best_q(rows[thinned(problem.training.levels[rows], BOUND_RUNS, rng)], max(len(rows) / BOUND_RUNS, 1))
    decays = np.array([[0.9], [0.99]])
    for step in range(1, steps + 1):
        bound = Bound(problem, inducing, parameters)
        q = q.towards(bound.best_q(drawn(), weight), NATURAL_STEP)
        # From a batch of its own, so that q has not been fitted to it.
        gradient = bound.uncollapsed(drawn(), q, weight)[1] + problem.prior.log_density(parameters)[1]
        moments = decays * moments + (1 - decays) * np.array([gradient, gradient**2])
        mean, square = moments / (1 - decays**step)
        parameters = problem.prior.clip(parameters + RATE * (1 - step / (steps + 1)) * mean / np.sqrt(square + 1e-12))
    return parameters


def touched(problem: LinearProblem, inducing: InducingPoints) -> Array:
    """Which parameters the levels of `inducing` depend on."""
    covariance, levels = problem.covariance, np.unique(inducing.levels)
    kernel, found = covariance.prior.centre, np.zeros(len(problem.prior), bool)
    for j in range(len(covariance.loading.prior)):
        moved = kernel + 0.1 * (np.arange(len(kernel)) == j)
        found[j] = (covariance.weights(moved, levels) != covariance.weights(kernel, levels)).any()
    for part, reached in zip(covariance.slices, covariance.loading.touches(levels).T, strict=True):
        found[part] = reached.any()
    found[len(kernel) :] = problem.noise_shares(inducing.x, inducing.levels).any(axis=0)
    return found


def recalibrated(problem: LinearProblem, inducing: InducingPoints, first: Array, refined: Array) -> Array:
    """The `refined` lengthscales, with the variances and noise that the exact likelihood of a few runs gives them.

    If that likelihood clearly prefers `first`, it stands.
    """
    held = touched(problem, inducing)
    held[problem.covariance.mixing] = held[len(problem.covariance.prior) :] = False
    start, likelihood = np.where(held, refined, first), problem.log_likelihood
    mode, density = most_probable(likelihood, problem.prior.held(held, start), [start], *POLISH)
    return mode if density > likelihood(first)[0] + problem.prior.log_density(first)[0] - held.sum() else first


def widened(bound: Bound, q: NaturalParameters) -> tuple[Bound, NaturalParameters]:
    """Both, with the variance that suits the finest structure that all the runs show.

    In a subset, noise hides that structure, so its likelihood expects too little of it. Along an eigenvector of the
    runs' precision, with eigenvalue p, their shift is N(0, p + c p²) if the variance should be c times as large. Only
    directions that the runs leave open are asked, since the prior no longer matters in the others.
    """
    count, precision = len(bound.inducing), q.precision - np.diag(bound.prior_precision)
    by_trends = np.linalg.solve(q.precision[count:, count:], precision[count:, :count])
    values, directions = np.linalg.eigh(precision[:count, :count] - precision[:count, count:] @ by_trends)
    shifts = (q.shift[:count] - q.shift[count:] @ by_trends) @ directions
    unresolved = (values > 1e-3) & (values < UNRESOLVED)
    variances = values[unresolved] + WIDENINGS[:, None] * values[unresolved] ** 2
    factor = WIDENINGS[np.argmin((np.log(variances) + shifts[unresolved] ** 2 / variances).sum(axis=1))]
    parameters, step = _with_scales_raised(bound.problem, bound.parameters, np.log(factor) / 2)
    stretch = np.exp(step * (np.arange(len(precision)) < count))
    precision = precision * np.outer(stretch, stretch) + np.diag(bound.prior_precision)
    return Bound(bound.problem, bound.inducing, parameters), NaturalParameters(precision, stretch * q.shift)


def cross_validated(problem: LinearProblem, parameters: Array, tested: Array) -> Array:
    """With the variance raised until the 95% intervals of the `tested` runs hold, when each is left out."""
    errors, variances = problem.solve(parameters).leave_one_out()
    scores = (np.abs(errors) / np.sqrt(variances))[tested]
    loneliest = scores[np.argsort(variances[tested])[-LONELIEST:]]
    factor = max(np.quantile(scores, 0.95) / 1.96, np.sqrt(np.mean(loneliest**2)))
    return _with_scales_raised(problem, parameters, np.log(max(factor, 1.0)))[0]


def _with_scales_raised(problem: LinearProblem, parameters: Array, step: float) -> tuple[Array, float]:
    """And the step in their logarithms that was taken, which is less if the prior ends."""
    scales, raised = slice(problem.covariance.loading.blocks["log_scale"]), parameters.copy()
    step = min(step, (problem.prior.high - parameters)[scales].min())
    raised[scales] += step
    return raised, step


def given_summary(summarised: SummarisedLevels, parameters: Array, restarts: int, rng: np.random.Generator) -> Array:
    """Refit what concerns only the exact levels, now that the summarised ones are known where those were run."""
    problem, training = summarised.problem, summarised.problem.training
    held = touched(problem, summarised.bound.inducing)
    exact = training.rows(np.setdiff1d(np.arange(len(training)), summarised.rows))
    if held.all() or not len(exact):
        return parameters
    exact, levels = (
        exact.rows(thinned(exact.levels, SEARCH_RUNS // 2, rng)),
        np.unique(summarised.bound.inducing.levels),
    )
    kernel = parameters[: len(problem.covariance.prior)]
    views = summarised.views(exact.x, levels.tolist(), kernel)
    at = np.repeat(levels, len(exact))
    offsets, scales = problem.scaling.at(at)
    means = offsets + scales * np.concatenate([view.mean for view in views])
    variances = np.concatenate([summarised.pairwise(view, view, kernel) for view in views])
    both = exact.extended(np.tile(exact.x, (len(levels), 1)), at, means, scales * np.sqrt(np.abs(variances)))
    likelihood = replace(problem, training=both).log_likelihood
    starts = [parameters, *(problem.restart(attempt, rng) for attempt in range(restarts))]
    return most_probable(likelihood, problem.prior.held(held, parameters), starts, *QUICK)[0]
