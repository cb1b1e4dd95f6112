"""`integrate` with its defaults, for the cost of 3 to 400 target runs: the mean, and what else follows from the runs.

In half of the problems the inputs are unbounded, and the output grows with one of them beyond any design's reach.
"""

import numpy as np
from scipy import special, stats

import mfbo
from benchmarks.coverage.family import Function, Problem

#: Points for the true values, whose own error is well below that of any estimate here.
REFERENCE = 2**19
PROBABILITIES = (0.005, 0.05, 0.2, 0.5, 0.8, 0.95, 0.995)


def with_tail(function: Function, problem: Problem) -> Function:
    """Of standard normal inputs, with a linear term; or, for a skewed problem, a log-normal one."""
    rng = problem.rng(1)
    direction, sigma, sign = rng.normal(size=problem.dim), rng.uniform(0.5, 1.2), rng.choice([-1, 1])

    def extended(z: np.ndarray) -> np.ndarray:
        along = z @ direction / np.linalg.norm(direction)
        tail = np.exp(sigma * along) if problem.kind == "skewed" else sigma * along
        return function(special.ndtr(z)) + sign * problem.spread * tail

    return extended


def trial(problem: Problem) -> dict[str, float]:
    rng, levels, inputs = problem.rng(0), [problem.cheap, problem.target], problem.bounds
    budget = float(np.exp(rng.uniform(np.log(3), np.log(400))))
    points = stats.qmc.Sobol(problem.dim, bits=52, rng=rng).random(REFERENCE)
    if rng.random() < 0.5:
        levels, inputs = [with_tail(level, problem) for level in levels], [stats.norm()] * problem.dim
        points = special.ndtri(points)
    truth = levels[-1](points)
    simulator = mfbo.Simulator(levels, costs=list(problem.costs), vectorized=True)
    result = mfbo.integrate(simulator, inputs, budget=budget, seed=problem.seed)
    asked, exceeded = rng.choice(PROBABILITIES, 2)
    cases = {
        "mean": (result, truth.mean()),
        "probability": (result.exceedance(np.quantile(truth, 1 - exceeded)), exceeded),
        "quantile": (result.quantile(asked), np.quantile(truth, asked)),
        "variance": (result.variance(), truth.var()),
    }
    intervals = {quantity: (*found.interval(0.95), true) for quantity, (found, true) in cases.items()}
    return {quantity: float(low <= true <= high) for quantity, (low, high, true) in intervals.items()}
