"""Compare `mfbo.emulate` with a space-filling design of twice its cost at the target level alone.

Both are fitted by the default model. Errors are root mean squares over 1,000 random points, as shares of the target's
standard deviation. Run as `python -m benchmarks.active_learning`.
"""

import argparse
from functools import cache, partial

import numpy as np
from scipy.stats import gmean, qmc

import mfbo
from benchmarks.markdown import markdown_table
from benchmarks.optimisation.problems import development, standard

PROBLEMS = {problem.name: problem for problem in [*standard.PROBLEMS, *development.PROBLEMS]}
#: The design's size: ten runs per input, the usual rule, and at least what the function's waves need.
INFORMATIVE = {
    "forrester": 12,
    "squared_wave": 30,
    "hartmann3": 30,
    "heat_source": 30,
    "absorbers": 40,
    "reactor": 50,
    "hartmann6": 60,
    "aerofoil": 60,
    "borehole": 80,
}
#: Here the cheap level is unrelated, or its link takes more target runs to learn than half the cost buys. So `emulate`
#: is also given the design's whole cost; and the target alone, which is the best that giving up on that level could do.
MISLEADING = {"branin": 20, "misleading3": 30}
SIZES = INFORMATIVE | MISLEADING


def run(name: str, level: int, x: np.ndarray) -> float:
    return PROBLEMS[name].simulate(x, level)[0]


def at_target(name: str, points: np.ndarray) -> np.ndarray:
    return np.array([run(name, PROBLEMS[name].top, x) for x in points])


@cache
def test_set(name: str) -> tuple[np.ndarray, np.ndarray]:
    points = np.random.default_rng(1).random((1000, PROBLEMS[name].dimension))
    return points, at_target(name, points)


def error(name: str, emulator: mfbo.Emulator) -> float:
    points, truth = test_set(name)
    return float(np.sqrt(np.mean((emulator.predict(points).mean - truth) ** 2)) / truth.std())


def space_filling(name: str, seed: int) -> float:
    points = qmc.LatinHypercube(PROBLEMS[name].dimension, optimization="random-cd", seed=seed).random(SIZES[name])
    return error(name, mfbo.fit(mfbo.Data.from_arrays([points], [at_target(name, points)])))


def emulated(name: str, seed: int, budget: float, alone: bool = False, **options: float) -> mfbo.EmulationResult:
    problem = PROBLEMS[name]
    levels = [problem.top] if alone else range(problem.top + 1)
    simulator = mfbo.Simulator([partial(run, name, level) for level in levels], [problem.costs[a] for a in levels])
    return mfbo.emulate(simulator, [(0, 1)] * problem.dimension, budget=budget, seed=seed, progress=False, **options)


def active(name: str, seed: int, share: float, alone: bool) -> tuple[float, float]:
    """The error for a `share` of the design's cost, and the result's own estimate of it."""
    result = emulated(name, seed, share * SIZES[name], alone)
    return error(name, result.emulator), result.relative_error


def stopping(names: list[str], seeds: int, accuracy: float) -> None:
    """The true error where a study stops for having reached `accuracy`."""
    print("| problem | seed | spent | true error | stop |\n" + "|---" * 5 + "|")
    for name in names:
        for seed in range(seeds):
            result = emulated(name, seed, 5 * SIZES[name], relative_accuracy=accuracy)
            true = error(name, result.emulator)
            print(f"| {name} | {seed} | {result.spent:.1f} | {true:.2g} | {result.stop_reason} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(SIZES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--accuracy", type=float, help="instead, stop at this relative accuracy and check it")
    arguments, rows = parser.parse_args(), []
    if arguments.accuracy:
        return stopping(arguments.problems, arguments.seeds, arguments.accuracy)
    for name in arguments.problems:
        design = gmean([space_filling(name, seed) for seed in range(arguments.seeds)])
        for share, alone in [(0.5, False), (0.5, True), (1.0, False)] if name in MISLEADING else [(0.5, False)]:
            ours, estimate = gmean([active(name, seed, share, alone) for seed in range(arguments.seeds)])
            costs = f"{SIZES[name]} and {share * SIZES[name]:g}" + ", target alone" * alone
            rows.append([name, costs, f"{design:.2g}", f"{ours:.2g}", f"{ours / design:.2f}", f"{estimate:.2g}"])
    print(markdown_table(["Problem", "Costs", "Design's error", "`emulate`'s", "Ratio", "Its own estimate"], rows))


if __name__ == "__main__":
    main()
