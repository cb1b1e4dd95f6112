"""python -m benchmarks.reliability [peers] [accuracy] [misled] [stopping] [--seeds 10] [--problems column tube]

Costs are in runs of the target, and figures are medians over the seeds. An estimate has settled once it is within 10%
of the truth for good. mfbo's budget is about half of what the better peer needs for that, or less.
"""

import argparse
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

import mfbo
import mfbo.models.trend  # Loading GPy would otherwise count as part of the first proposal.
from benchmarks.markdown import markdown_table
from benchmarks.reliability.peers import ak_mcs, form_with_sampling
from benchmarks.reliability.problems import CHEAP_COST, FOUR_BRANCH, PROBLEMS, Problem

WITHIN = 0.1
#: Lower seeds were used in development.
FIRST_SEED = 100
Rows = Iterator[list[object]]


class Trial(NamedTuple):
    spent: float
    #: The cost at which the running estimate settled.
    settled: float
    error: float
    held: bool
    half_width: float
    #: The CPU time of the slowest proposal.
    seconds: float


def settling_cost(trace: Iterable[tuple[float, float]]) -> float:
    """From costs and ratios to the truth. Infinite if the last estimate is still wrong."""
    costs, ratios = np.array([*trace, (np.inf, 1.0)]).T
    return costs[np.flatnonzero(np.abs(ratios - 1) > WITHIN).max(initial=-1) + 1]


def trial(problem: Problem, seed: int, levels: int = 2, tolerance: float | None = None) -> Trial:
    task = mfbo.tasks.Reliability({"y": (0, None)}, tolerance, problem.correlations)
    loop = mfbo.Loop(task, problem.inputs, [CHEAP_COST, 1][-levels:], budget=problem.budget, seed=seed)
    functions, trace, seconds, spent = [problem.cheap, problem.target][-levels:], [], [], 0.0
    while True:
        start = time.process_time()
        if (request := loop.ask()) is None:
            break
        seconds.append(time.process_time() - start)
        if request.tag:
            trace.append((spent, request.tag["estimate"][0] / problem.truth))
        loop.tell(request, functions[request.fidelity](request.x[None])[0])
        spent += request.cost
    result = loop.result()
    ratio, (low, high) = result.probability / problem.truth, np.divide(result.interval(), problem.truth)
    settled = settling_cost([*trace, (spent, ratio)])
    return Trial(spent, settled, abs(ratio - 1), low <= 1 <= high, (high - low) / 2, max(seconds))


def _quality(trials: list[Trial]) -> list[object]:
    middle = Trial(*np.median(trials, axis=0))
    return [f"{middle.error:.1%}", f"{middle.half_width:.0%}", f"{sum(own.held for own in trials)} of {len(trials)}"]


def _cost(costs: list[float]) -> str:
    return f"{np.median(costs):.4g}" if np.isfinite(np.median(costs)) else "not settled"


def peers(names: list[str], seeds: range) -> Rows:
    yield ["Problem", "Inputs", "Probability", "FORM with sampling settles at", "AK-MCS settles at"]
    for name, problem in ((name, PROBLEMS[name]) for name in names):
        costs = [_cost([settling_cost(peer(problem, seed)) for seed in seeds]) for peer in (form_with_sampling, ak_mcs)]
        yield [name, problem.copula.dim, f"{problem.truth:.1e}", *costs]


def accuracy(names: list[str], seeds: range) -> Rows:
    yield ["Problem", "Budget", "Error", "Half-width", "Intervals held", "Settles at", "Slowest proposal, s"]
    for name in names:
        trials = [trial(PROBLEMS[name], seed) for seed in seeds]
        settled, slowest = _cost([own.settled for own in trials]), max(own.seconds for own in trials)
        yield [name, PROBLEMS[name].budget, *_quality(trials), settled, f"{slowest:.2f}"]


def misled(names: list[str], seeds: range) -> Rows:
    yield ["Problem, with a misleading level", "Budget", "Error", "Half-width", "Intervals held"]
    for name in names:
        problem = PROBLEMS[name].misleading()
        yield [name, problem.budget, *_quality([trial(problem, seed) for seed in seeds])]


def stopping(names: list[str], seeds: range) -> Rows:
    yield ["Four branches, levels", "Stops at", "Latest stop", "Error", "Half-width", "Intervals held"]
    for levels in (1, 2):
        trials = [trial(FOUR_BRANCH, seed, levels, tolerance=0.1) for seed in seeds]
        costs = [own.spent for own in trials]
        yield [levels, _cost(costs), f"{max(costs):.4g}", *_quality(trials)]


if __name__ == "__main__":
    tables = {table.__name__: table for table in (peers, accuracy, misled, stopping)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tables", nargs="*", default=[*tables])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=[*PROBLEMS])
    arguments = parser.parse_args()
    for table in arguments.tables:
        header, *rows = tables[table](arguments.problems, range(FIRST_SEED, FIRST_SEED + arguments.seeds))
        print(markdown_table([*map(str, header)], rows), end="\n\n", flush=True)
