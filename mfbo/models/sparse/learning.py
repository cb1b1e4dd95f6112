"""The sparse model's hyperparameters: from an exact subset, up the bound, then back to exact likelihoods.

The bound sees many more runs than an exact likelihood can, which settles lengthscales under noise. But it counts what
the inducing points miss as noise too: that narrows intervals, and a loose bound even drops inputs that matter. So
variances come from exact likelihoods, which may also veto the bound's lengthscales.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mfbo.arrays import Array
from mfbo.models.cokriging import SEARCH_RUNS, thinned
from mfbo.models.linear_gp import LinearProblem
from mfbo.models.priors import Prior, most_probable
from mfbo.models.sparse.bound import Bound, Summary
from mfbo.models.sparse.inducing import Sites
from mfbo.models.sparse.posterior import Crowd

#: While the bound is climbed, there are at most this many inducing points and, without minibatches, runs.
CLIMB_SITES = 250
CLIMB_RUNS = 3000
#: Adam's first step size, and the share of each minibatch in q(v).
RATE = 0.05
NATURAL_STEP = 0.3
#: Factors by which all the runs may raise the variance, and the most precision that they give a direction in doubt.
WIDENINGS, IN_DOUBT = 2 ** np.arange(0, 6.1, 0.25), 10.0


def _subset(problem: LinearProblem, most: int, rng: np.random.Generator) -> LinearProblem:
    return replace(problem, training=problem.training.rows(thinned(problem.training.levels, most, rng)))


def _holding(prior: Prior, held: Array, parameters: Array) -> Prior:
    return replace(prior, low=np.where(held, parameters, prior.low), high=np.where(held, parameters, prior.high))


def _with_log_noise(problem: LinearProblem, parameters: Array, log_noise: Array | float) -> Array:
    changed = parameters.copy()
    changed[len(problem.covariance.prior) :] = log_noise
    return changed


def with_nugget(
    problem: LinearProblem, rows: Array, sites: Sites, parameters: Array, rng: np.random.Generator
) -> Array:
    """The parameters for a bound: the noise is raised by the variance that `sites` typically leave at `rows`."""
    bound, some = Bound(problem, sites, parameters), problem.training.rows(np.sort(rng.permutation(rows)[:500]))
    unexplained = bound.whitening.unexplained(some.x, some.levels, bound.whitening(some.x, some.levels)).mean()
    inferred = np.exp(2 * bound.log_noise) * np.isnan(problem.training.noise_std[rows]).any()
    return _with_log_noise(problem, parameters, np.log(inferred + max(unexplained, 0) + 1e-9) / 2)


def first_guess(problems: Sequence[LinearProblem], rng: np.random.Generator) -> tuple[LinearProblem, Array]:
    """The most probable of some forms of a model, and its mode, by the exact likelihood of some of the runs."""
    training, found = problems[0].training, []
    few, more = (training.rows(thinned(training.levels, size * SEARCH_RUNS, rng)) for size in (1, 2))
    for problem in problems:
        prior = problem.prior
        starts = [prior.centre, _with_log_noise(problem, prior.centre, np.log(0.1))]
        mode, _ = most_probable(replace(problem, training=few).log_likelihood, prior, starts, 80, 0.01)
        found.append((problem, *most_probable(replace(problem, training=more).log_likelihood, prior, [mode], 15, 0.2)))
    return max(found, key=lambda entry: entry[2])[:2]


def is_tight(problem: LinearProblem, rows: Array, guess: Array, with_its_nugget: Array) -> bool:
    """Whether the inducing points leave less variance than the noise does."""
    count, known = len(problem.covariance.prior), problem.known_noise[rows].mean()
    noise = known + problem.inferred_noise(guess[count:])[rows].mean()
    raised = known + np.exp(2 * problem.noise_shares(problem.training.levels[rows]) @ with_its_nugget[count:]).mean()
    return bool(raised < 2 * noise)


def climb_collapsed(problem: LinearProblem, rows: Array, sites: Sites, start: Array, rng: np.random.Generator) -> Array:
    """L-BFGS on Titsias's bound."""
    some = rows[thinned(problem.training.levels[rows], CLIMB_RUNS, rng)]
    return most_probable(lambda at: Bound(problem, sites, at).collapsed(some), problem.prior, [start], 15, 0.5)[0]


def climb_in_batches(
    problem: LinearProblem, rows: Array, sites: Sites, start: Array, batch: int, steps: int, rng: np.random.Generator
) -> Array:
    """Hensman's bound, by natural gradients for q(v) and Adam for the hyperparameters."""
    parameters, moments, weight = problem.prior.clip(start), np.zeros((2, len(start))), max(len(rows) / batch, 1)

    def drawn() -> Array:
        return np.sort(rng.choice(rows, min(batch, len(rows)), replace=False))

    summary = Bound(problem, sites, parameters).best_summary(
        rows[thinned(problem.training.levels[rows], CLIMB_RUNS, rng)], max(len(rows) / CLIMB_RUNS, 1)
    )
    decays = np.array([[0.9], [0.99]])
    for step in range(1, steps + 1):
        bound = Bound(problem, sites, parameters)
        summary = summary.towards(bound.best_summary(drawn(), weight), NATURAL_STEP)
        # From a batch of its own, so that q has not been fitted to it.
        gradient = bound.uncollapsed(drawn(), summary, weight)[1] + problem.prior.log_density(parameters)[1]
        moments = decays * moments + (1 - decays) * np.array([gradient, gradient**2])
        mean, square = moments / (1 - decays**step)
        parameters = problem.prior.clip(parameters + RATE * (1 - step / (steps + 1)) * mean / np.sqrt(square + 1e-12))
    return parameters


def touched(problem: LinearProblem, sites: Sites) -> Array:
    """Which parameters the levels of `sites` depend on."""
    covariance, levels = problem.covariance, np.unique(sites.levels)
    kernel, found = covariance.prior.centre, np.zeros(len(problem.prior), bool)
    for j in range(len(covariance.loading.prior)):
        moved = kernel + 0.1 * (np.arange(len(kernel)) == j)
        found[j] = (covariance.weights(moved, levels) != covariance.weights(kernel, levels)).any()
    for part, reached in zip(covariance.parts, covariance.loading.touches(levels).T, strict=True):
        found[part] = reached.any()
    found[len(kernel) :] = problem.noise_shares(levels).any(axis=0)
    return found


def recalibrated(problem: LinearProblem, sites: Sites, guess: Array, climbed: Array, rng: np.random.Generator) -> Array:
    """The lengthscales that were `climbed` to, with the variances and noise that an exact likelihood gives them.

    If that likelihood clearly prefers `guess`, it stands.
    """
    held = touched(problem, sites)
    held[problem.covariance.mixing] = held[len(problem.covariance.prior) :] = False
    start, likelihood = np.where(held, climbed, guess), _subset(problem, 2 * SEARCH_RUNS, rng).log_likelihood
    mode, density = most_probable(likelihood, _holding(problem.prior, held, start), [start], 20, 0.1)
    return mode if density > likelihood(guess)[0] + problem.prior.log_density(guess)[0] - held.sum() else guess


def widened(bound: Bound, summary: Summary) -> tuple[Bound, Summary]:
    """Both, with the variance that suits the finest structure that all the runs show.

    In a subset, noise hides that structure, so its likelihood expects too little of it. Along an eigenvector of the
    runs' precision, with eigenvalue p, their shift is N(0, p + c p²) if the variance should be c times as large. Only
    directions that are still in doubt are asked, since the prior no longer matters in the others.
    """
    count, precision = len(bound.sites), summary.precision - np.diag(bound.prior_precision)
    by_trends = np.linalg.solve(summary.precision[count:, count:], precision[count:, :count])
    values, directions = np.linalg.eigh(precision[:count, :count] - precision[:count, count:] @ by_trends)
    shifts = (summary.shift[:count] - summary.shift[count:] @ by_trends) @ directions
    doubted = (values > 1e-3) & (values < IN_DOUBT)
    variances = values[doubted] + WIDENINGS[:, None] * values[doubted] ** 2
    factor = WIDENINGS[np.argmin((np.log(variances) + shifts[doubted] ** 2 / variances).sum(axis=1))]
    scales, parameters = slice(bound.problem.covariance.loading.blocks["log_scale"]), bound.parameters.copy()
    step = min(np.log(factor) / 2, (bound.problem.prior.high - parameters)[scales].min())
    parameters[scales] += step
    stretch = np.exp(step * (np.arange(len(precision)) < count))
    precision = precision * np.outer(stretch, stretch) + np.diag(bound.prior_precision)
    return Bound(bound.problem, bound.sites, parameters), Summary(precision, stretch * summary.shift)


def given_crowd(crowd: Crowd, parameters: Array, restarts: int, rng: np.random.Generator) -> Array:
    """Refit what concerns only the exact levels, now that the crowded ones are known where those were run."""
    problem, training = crowd.problem, crowd.problem.training
    held = touched(problem, crowd.bound.sites)
    exact = training.rows(np.setdiff1d(np.arange(len(training)), crowd.rows))
    if held.all() or not len(exact):
        return parameters
    exact, levels = exact.rows(thinned(exact.levels, SEARCH_RUNS // 2, rng)), np.unique(crowd.bound.sites.levels)
    kernel = parameters[: len(problem.covariance.prior)]
    views = crowd.views(exact.x, levels.tolist(), kernel)
    at = np.repeat(levels, len(exact))
    offsets, scales = problem.scaling.at(at)
    means = offsets + scales * np.concatenate([view.mean for view in views])
    # Doubled, since the errors have heavy tails, and one large one would pass for noise in the exact runs.
    deviations = 2 * scales * np.sqrt(np.abs(np.concatenate([crowd.pairwise(view, view, kernel) for view in views])))
    both = replace(
        exact,
        x=np.vstack([exact.x] * (1 + len(levels))),
        levels=np.concatenate([exact.levels, at]),
        y=np.vstack([exact.y, means[:, None]]),
        noise_std=np.vstack([exact.noise_std, deviations[:, None]]),
        gradient=None,
    )
    likelihood = replace(problem, training=both.rows(np.argsort(both.levels, kind="stable"))).log_likelihood
    others = [
        problem.prior.centre,
        _with_log_noise(problem, problem.prior.centre, np.log(0.1)),
        problem.prior.draw(rng),
    ]
    starts = [parameters, *others[:restarts]]
    return most_probable(likelihood, _holding(problem.prior, held, parameters), starts, 80)[0]
