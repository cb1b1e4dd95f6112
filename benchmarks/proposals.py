"""The optimiser's own time, and its cost on a table of candidates.

    python -m benchmarks.proposals gibbon      # time per run beside BoTorch's GIBBON, which must be installed
    python -m benchmarks.proposals growth      # one proposal's time, from 200 to 2,000 runs in 10 inputs
    python -m benchmarks.proposals pool FILE --drop cof --cheap-cost 0.072 --maximize

Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. Times are CPU seconds. A pool's file has the columns LF and HF.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

import mfbo
from benchmarks.markdown import markdown_table
from benchmarks.optimisation.contestants import CONTESTANTS
from benchmarks.optimisation.problems.development import chain
from benchmarks.optimisation.problems.standard import PROBLEMS
from benchmarks.optimisation.references import complete_references
from benchmarks.optimisation.trial import Finished, Trial
from mfbo.tasks.optimize import heuristics

GIBBON_RUNS = 30


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def chain_runs(inputs: int, sizes: tuple[int, int]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    xs = [np.random.default_rng(size).random((size, inputs)) for size in sizes]
    return xs, [np.array([chain(row, coupling) for row in x]) for x, coupling in zip(xs, (0.0, 0.8), strict=True)]


class ShortTrial(Trial):
    def evaluate(self, x: ArrayLike, fidelity: float) -> np.ndarray:
        if len(self.fidelities) >= GIBBON_RUNS:
            raise Finished
        return super().evaluate(x, fidelity)


def gibbon(arguments: argparse.Namespace) -> None:
    """Each recommends a point after every run. GIBBON is timed only on its first runs, which are its quickest."""
    problems = [problem for problem in PROBLEMS if problem.name in ("branin", "hartmann3", "misleading3", "hartmann6")]
    references = complete_references(problems, Path(__file__).parent / "optimisation" / "references.json")
    ours, theirs = CONTESTANTS["mfbo"].load(), CONTESTANTS["botorch_gibbon"].load()
    mfbo.minimize(lambda x: x[0] ** 2, [(0, 1)], budget=5)  # It pays for the imports.

    def per_run(play: Callable[[Trial, str], None], trial: Trial) -> float:
        start = time.process_time()
        with suppress(Finished):
            play(trial, "minimal")
        return (time.process_time() - start - trial.simulator_seconds) / len(trial.fidelities)

    times = {}
    for problem in problems:
        setting = problem, references[problem.name], 0
        times[problem.name] = per_run(ours, Trial(*setting)), per_run(theirs, ShortTrial(*setting))
    times["Geometric mean"] = stats.gmean(list(times.values()))
    rows = [[name, f"{own:.3f}", f"{other:.2f}", f"{other / own:.0f}"] for name, (own, other) in times.items()]
    print(markdown_table(["CPU seconds a run", "mfbo", "GIBBON", "Times quicker"], rows))


def growth(arguments: argparse.Namespace) -> None:
    mfbo.fit(mfbo.Data.from_arrays(*chain_runs(1, (6, 3))), mfbo.models.CoKriging())
    rows = []
    for runs in (200, 500, 1000, 2000):
        data = mfbo.Data.from_arrays(*chain_runs(10, (runs - runs // 10, runs // 10)))
        loop = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)] * 10, [0.1, 1], budget=100, data=data, seed=0)

        def step(loop: mfbo.Loop = loop) -> None:
            request = loop.ask()
            loop.tell(request, chain(request.x, 0.8 * request.fidelity))

        first, *later = (seconds(step) for _ in range(9))
        rows.append([f"{runs:,}", f"{first:.2f}", f"{np.mean(later):.2f}", f"{max(later):.2f}"])
    print(markdown_table(["Runs given", "First proposal", "Next 8, mean", "Next 8, slowest"], rows))


def pool(arguments: argparse.Namespace) -> None:
    table = pd.read_csv(arguments.file)
    values = table[["LF", "HF"]] * (-1 if arguments.maximize else 1)
    simulator = mfbo.Simulator(
        lambda row, level: values.at[row.name, level], [arguments.cheap_cost, 1], fidelities=["LF", "HF"]
    )

    def stop_at_the_best(result: mfbo.OptimizationResult) -> None:
        if result.fun == values.HF.min():
            raise StopIteration

    if arguments.no_shortlist:
        mock.patch.object(heuristics, "shortlist", return_value=None).start()
    costs = []
    for seed in range(arguments.seeds):
        candidates = mfbo.Pool(table.drop(columns=["LF", "HF", *arguments.drop]).sample(frac=1, random_state=seed))
        result = mfbo.minimize(simulator, candidates, budget=40, seed=seed, callback=stop_at_the_best)
        costs.append(result.spent if result.fun == values.HF.min() else 80)
    print(f"mean cost {np.mean(costs):.2f}, median {np.median(costs):.2f}, most {max(costs):.1f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (gibbon, growth, pool)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--drop", nargs="*", default=[], help="a pool's columns that are not features")
    parser.add_argument("--cheap-cost", type=float, default=0.1)
    parser.add_argument("--maximize", action="store_true")
    parser.add_argument("--no-shortlist", action="store_true", help="switch that heuristic off")
    parsed = parser.parse_args()
    tables[parsed.table](parsed)
