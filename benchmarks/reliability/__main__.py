"""python -m benchmarks.reliability [--seeds 5] [--problems column tube] [--methods mfbo form]

A method's cost is what it had spent, in runs of the target, when its estimate came within 10% of the truth for good.
The table has medians over the seeds; for mfbo also its final error, and how many of its 95% intervals held.
"""

import argparse
import time

import numpy as np

import mfbo
from benchmarks.reliability.peers import ak_mcs, form_with_sampling
from benchmarks.reliability.problems import CHEAP_COST, PROBLEMS, Problem

WITHIN = 0.1
PEERS = {"form": form_with_sampling, "ak-mcs": ak_mcs}
#: What each of mfbo's entries is given.
LEVELS = {
    "mfbo": lambda problem: [problem.cheap, problem.target],
    "misled": lambda problem: [problem.misleading().cheap, problem.target],
    "alone": lambda problem: [problem.target],
}


def settling_cost(trace) -> float:
    """Infinite if the last estimate is still wrong."""
    costs, ratios = np.array([*trace, (np.inf, 1.0)]).T
    return costs[np.flatnonzero(np.abs(ratios - 1) > WITHIN).max(initial=-1) + 1]


def study(problem: Problem, levels: list, seed: int) -> list[float]:
    """The cost, the error, whether the interval held, its half-width, and the mean and longest time of a proposal."""
    task = mfbo.tasks.Reliability({"y": (0, None)}, correlations=problem.correlations)
    loop = mfbo.Loop(task, problem.inputs, [CHEAP_COST, 1][-len(levels) :], budget=problem.budget, seed=seed)
    trace, seconds, spent = [], [], 0.0
    while True:
        start = time.process_time()
        if (request := loop.ask()) is None:
            break
        seconds.append(time.process_time() - start)
        if request.tag:
            trace.append((spent, request.tag["estimate"][0] / problem.truth))
        loop.tell(request, levels[request.fidelity](request.x[None])[0])
        spent += request.cost
    result = loop.result()
    ratio, (low, high) = result.probability / problem.truth, np.divide(result.interval(), problem.truth)
    cost = settling_cost([*trace, (spent, ratio)])
    return [cost, abs(ratio - 1), low <= 1 <= high, (high - low) / 2, np.mean(seconds), max(seconds)]


def summary(problem: Problem, method: str, seeds: range) -> str:
    if method in PEERS:
        costs = [settling_cost(PEERS[method](problem, seed)) for seed in seeds]
        return f"cost {np.median(costs):.0f}"
    rows = np.array([study(problem, LEVELS[method](problem), seed) for seed in seeds])
    cost, error, _, width, usual, longest = np.median(rows, axis=0)
    return (
        f"cost {cost:.1f}; at {problem.budget:g}: error {error:.1%}, half-width {width:.1%}, "
        f"held {rows[:, 2].sum():.0f} of {len(rows)}; a proposal {usual:.2f} s, the longest {longest:.1f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=[*PROBLEMS])
    parser.add_argument("--methods", nargs="+", choices=[*LEVELS, *PEERS], default=[*LEVELS, *PEERS])
    arguments = parser.parse_args()
    for name in arguments.problems:
        print(f"{name}: {PROBLEMS[name].copula.dim} inputs, probability {PROBLEMS[name].truth:.3e}", flush=True)
        for method in arguments.methods:
            print(f"  {method:8}{summary(PROBLEMS[name], method, range(arguments.seeds))}", flush=True)
