"""`minimize` with noise of 2% to 50% of the target's spread, judged on the true mean at its answer.

The noise is Gaussian or skewed, and in half the problems grows across the space. A third of the studies each are told
its size, told only that the simulator is stochastic, or told nothing. A third have a noisy constraint, and the share
of their answers that truly meet it is given as well.
"""

import numpy as np

import mfbo
from benchmarks.coverage.family import Problem, draw


def study(problem: Problem) -> tuple[mfbo.OptimizationResult, bool]:
    """The result, and whether it is constrained."""
    rng, other = problem.rng(20), draw(problem.seed, output=1)
    size, budget = 10 ** rng.uniform(np.log10(0.02), np.log10(0.5)), rng.uniform(12, 30)
    told, constrained = rng.choice(["size", "stochastic", "nothing"]), rng.random() < 1 / 3
    skewed, growth = rng.random() < 0.5, rng.choice([0, 1])
    outputs = {"y": problem, "g": other} if constrained else {"y": problem}

    def run(x: np.ndarray, level: int) -> mfbo.Outcome:
        stds = {name: size * own.spread * (1 + growth * (x[0] - 0.5)) for name, own in outputs.items()}
        values = {}
        for name, own in outputs.items():
            noise = (rng.gamma(4) - 4) / 2 if skewed else rng.normal()
            values[name] = (own.target if level else own.cheap)(x[None])[0] + stds[name] * noise
        return mfbo.Outcome(values, noise_std=stds if told == "size" else None)

    def seeded(x: np.ndarray, level: int, seed: int) -> mfbo.Outcome:
        return run(x, level)

    # The cheapest levels would only make the benchmark slow.
    costs, stochastic = [max(problem.costs[0], 0.15), 1], bool(told == "stochastic")
    simulator = mfbo.Simulator(seeded if stochastic else run, costs, fidelities=[0, 1], stochastic=stochastic)
    limits = {"g": (None, limit(problem))} if constrained else None
    options = {"objective": "y", "constraints": limits, "budget": budget, "seed": problem.seed}
    return mfbo.minimize(simulator, problem.bounds, **options), constrained


def limit(problem: Problem) -> float:
    """Half the space is feasible."""
    return float(np.median(draw(problem.seed, output=1).target(problem.rng(21).random((1000, problem.dim)))))


def trial(problem: Problem) -> dict[str, float]:
    best, constrained = study(problem)
    held = {"noisy optimum, answered": float(best.feasible)}
    if best.feasible:
        (low, high), x = best.interval(0.95), best.x[None]
        held["noisy optimum"] = float(low <= problem.target(x)[0] <= high)
        if constrained:
            held["noisy optimum, feasible"] = float(draw(problem.seed, output=1).target(x)[0] <= limit(problem))
    return held
