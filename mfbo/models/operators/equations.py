"""Hyperparameters when some rows are an equation's right side, at as many points as the user liked.

A simple right side, such as zero, is most probable when the solution is trivial too. So the likelihood alone would
shrink the solution's variance with every added point, and then write off the boundary values as noise.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.fitting import QUICK, SEARCH_RUNS, WARM, Mode, most_probable
from mfbo.models.autoregressive import search_modes
from mfbo.models.base import State
from mfbo.models.operators.problem import OperatorProblem

#: Noise below this share of a typical observation is as good as none.
NEGLIGIBLE = 1e-4
#: Fewer rows of one kind and level cannot show noise, and are taken as exact.
FEWEST_NOISY = 5
#: The log prior odds that the most probable mode is not a trivial solution.
LOG_ODDS = 10.0


def search_with_equations(
    problems: Mapping[str, OperatorProblem], outputs: int, restarts: int, rng: np.random.Generator, start: State | None
) -> list[Mode[OperatorProblem]]:
    """As `search_modes`, where the kinds after the first `outputs` are right sides. Noise must improve predictions."""
    smoothest, seed = max(problems, key=lambda kernel: problems[kernel].smoothness), int(rng.integers(2**32))
    noise, split = problems[smoothest].noise, len(problems[smoothest].covariance.prior)
    plenty = np.isnan(noise.known) @ noise.shares >= FEWEST_NOISY

    def limited(most: float) -> dict[str, OperatorProblem]:
        most_noise = np.where(plenty, most, NEGLIGIBLE)
        return {kernel: replace(problem, most_noise=most_noise) for kernel, problem in problems.items()}

    def some(kernel: str, rows: int) -> OperatorProblem:
        return noisy[kernel].subset(rows, np.random.default_rng(seed))

    def left_out_error(mode: Mode) -> float:
        problem = some(mode.kernel, 3 * SEARCH_RUNS)
        errors = problem.solve(mode.parameters).leave_one_out()[0]
        squares = {kind: errors[problem.row_kinds == kind] ** 2 for kind in np.unique(problem.row_kinds)}
        # A right side's error is large at any isolated point, however good the solution.
        return sum(
            own.mean() if kind < outputs else np.median(own)
            for kind, own in squares.items()
            if len(own) >= FEWEST_NOISY
        )

    def rescaled(mode: Mode, rows: int) -> tuple[Array, float]:
        # Lengthscales stay, since a solution could otherwise obey the equation at its points alone.
        return _given_equations(some(mode.kernel, rows), outputs, mode.parameters, mode.problem.lengthscales)

    noisy = limited(problems[smoothest].most_noise)
    modes = search_modes(noisy, rng, restarts, start, QUICK)
    best = modes[0]
    if np.exp(best.parameters[split:].max()) > 3 * NEGLIGIBLE:
        begin = np.concatenate([noisy[smoothest].prior.centre[:split], best.parameters[split:]])
        begin[split:][: outputs * best.problem.training.fidelities.count] = np.log(0.1)
        found = _given_equations(some(smoothest, SEARCH_RUNS), outputs, begin, np.empty(0, int))
        conditional = Mode(smoothest, noisy[smoothest], *found)
        exact = search_modes(limited(NEGLIGIBLE), rng, restarts, None, QUICK)[0]
        other = min(conditional, exact, key=left_out_error)
        trivial = conditional.log_density > rescaled(best, SEARCH_RUNS)[1] + LOG_ODDS
        best = other if trivial or 1.1 * left_out_error(other) < left_out_error(best) else best
    best = replace(best, parameters=rescaled(best, 3 * SEARCH_RUNS)[0])
    return [best, *(mode for mode in modes if mode.kernel != best.kernel)]


def _given_equations(problem: OperatorProblem, outputs: int, parameters: Array, kept: Array) -> tuple[Array, float]:
    """Improve all but the `kept` parameters and the right sides' noise, with no reward for a trivial solution.

    The likelihood is divided by that of zeros in the exact right sides. Where those are zeros, that conditions on them.
    """
    rows, split = problem.training, len(problem.covariance.prior)
    exact = rows.rows((problem.row_kinds >= outputs) & (problem.noise.variances(parameters[split:]) <= 1e-6))
    if not len(exact):
        return parameters, 0.0
    zeros = replace(problem, training=replace(exact, y=np.zeros_like(exact.y)))

    def ratio(at: Array) -> tuple[float, Array]:
        (value, gradient), (reference, reference_gradient) = problem.log_likelihood(at), zeros.log_likelihood(at)
        return value - reference, gradient - reference_gradient

    held = np.arange(len(parameters)) >= split + outputs * rows.fidelities.count
    held[kept] = True
    return most_probable(ratio, problem.prior.held(held, parameters), [parameters], *WARM)
