"""The optimiser's own costs, and how it copes with failures, many inputs and tables of candidates.

    python -m benchmarks.proposals fit         # co-kriging beside emukit's
    python -m benchmarks.proposals growth      # one proposal's time and memory, from 200 to 2,000 runs in 10 inputs
    python -m benchmarks.proposals acquisitions  # the optimisation benchmark's score for each
    python -m benchmarks.proposals failures    # the budget lost when a quarter of the space fails
    python -m benchmarks.proposals inputs      # 20 and 50 inputs, with and without the cheap level
    python -m benchmarks.proposals pool FILE --drop cof --cheap-cost 0.072 --maximize

Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. Times are CPU seconds. A pool's file has the columns LF and HF.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

import mfbo
from benchmarks.optimisation.contestants.product import mfbo as play
from benchmarks.optimisation.problems.development import chain
from benchmarks.optimisation.problems.functions import HARTMANN_DEPTHS, hartmann, unit_branin
from benchmarks.optimisation.problems.standard import PROBLEMS
from benchmarks.optimisation.references import complete_references
from benchmarks.optimisation.trial import Finished, Trial
from mfbo.tasks.optimize import heuristics


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def chain_runs(inputs: int, sizes: tuple[int, int]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    xs = [np.random.default_rng(size).random((size, inputs)) for size in sizes]
    return xs, [np.array([chain(row, coupling) for row in x]) for x, coupling in zip(xs, (0.0, 0.8), strict=True)]


def emukit_fit(xs: list[np.ndarray], ys: list[np.ndarray], restarts: int) -> None:
    import GPy
    from emukit.model_wrappers import GPyMultiOutputWrapper
    from emukit.multi_fidelity.convert_lists_to_array import convert_xy_lists_to_arrays
    from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
    from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel

    kernel = LinearMultiFidelityKernel([GPy.kern.Matern52(x.shape[1], ARD=True) for x in xs])
    scaled = [(y[:, None] - ys[0].mean()) / ys[0].std() for y in ys]
    model = GPyLinearMultiFidelityModel(*convert_xy_lists_to_arrays(xs, scaled), kernel, len(xs))
    GPyMultiOutputWrapper(model, len(xs), restarts, verbose_optimization=False).optimize()


def fit(arguments: argparse.Namespace) -> None:
    model = mfbo.models.CoKriging()
    for position, (inputs, sizes) in enumerate([(1, (6, 3)), (1, (12, 5)), (3, (40, 10)), (8, (150, 20))]):
        xs, ys = chain_runs(inputs, sizes)
        ours = seconds(partial(mfbo.fit, mfbo.Data.from_arrays(xs, ys), model))
        theirs = seconds(partial(emukit_fit, xs, ys, model.restarts))
        if position:  # The first pays for imports.
            print(f"{inputs} inputs, {sizes} runs: {ours:.3f} s, emukit {theirs:.2f} s, {theirs / ours:.0f} times")


def growth(arguments: argparse.Namespace) -> None:
    mfbo.fit(mfbo.Data.from_arrays(*chain_runs(1, (6, 3))), mfbo.models.CoKriging())
    for runs in (200, 500, 1000, 2000):
        data = mfbo.Data.from_arrays(*chain_runs(10, (runs - runs // 10, runs // 10)))
        loop = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)] * 10, [0.1, 1], budget=100, data=data, seed=0)

        def step(loop: mfbo.Loop = loop) -> None:
            request = loop.ask()
            loop.tell(request, chain(request.x, 0.8 * request.fidelity))

        first, *later = (seconds(step) for _ in range(6))
        tracemalloc.start()
        step()
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{runs} runs: first {first:.2f} s, then {np.median(later):.2f} s (most {max(later):.2f}), {peak:.0f} MB")


def acquisitions(arguments: argparse.Namespace) -> None:
    references = complete_references(PROBLEMS, Path(__file__).parent / "optimisation" / "references.json")
    for acquisition in ("improvement", "entropy", "knowledge"):
        costs = []
        for problem, seed in product(PROBLEMS, range(arguments.seeds)):
            trial = Trial(problem, references[problem.name], seed)
            with suppress(Finished):
                play(trial, "default", acquisition)
            costs += [min(trial.advised_cost(target), 2 * problem.budget) for target in problem.targets]
        print(f"{acquisition}: {stats.gmean(costs):.2f}", flush=True)


def failures(arguments: argparse.Namespace) -> None:
    # Name: inputs, function of x and an error, the failing quarter, the least value outside it.
    problems = {
        "bowl": (4, lambda x, e: np.sum((x - 0.3) ** 2) + e * x[1], lambda x: x[0] < 0.25, 0.0),
        "branin": (2, lambda x, e: unit_branin(x, 0.1 * e), lambda x: x[0] < 0.5 and x[1] < 0.5, 0.398),
        "hartmann3": (3, lambda x, e: hartmann(x, HARTMANN_DEPTHS + e), lambda x: x[1] > 0.6 and x[2] > 0.375, -3.863),
    }
    for name, (inputs, function, fails, least) in problems.items():
        levels = [lambda x, e=e, f=function, fails=fails: np.nan if fails(x) else f(x, e) for e in (0.2, 0.0)]
        shares, gaps = [], []
        for seed in range(arguments.seeds):
            result = mfbo.minimize(mfbo.Simulator(levels, [0.1, 1]), [(0, 1)] * inputs, budget=15, seed=seed)
            later = result.history.query("run_origin != 'start'")
            shares.append(later.query("run_status == 'failed'").run_cost.sum() / later.run_cost.sum())
            gaps.append(result.fun - least)
        print(f"{name}: {np.mean(shares):.1%} lost (most {max(shares):.1%}), median gap {np.median(gaps):.2g}")


def inputs(arguments: argparse.Namespace) -> None:
    levels = [partial(chain, coupling=0.0), partial(chain, coupling=0.8)]
    for count in (20, 50):
        typical = np.median([levels[1](x) for x in np.random.default_rng(0).random((200, count))])
        for simulator in (mfbo.Simulator(levels, [0.1, 1]), mfbo.Simulator(levels[1:], [1])):
            start = time.process_time()
            found = [
                mfbo.minimize(simulator, [(0, 1)] * count, budget=30, seed=seed) for seed in range(arguments.seeds)
            ]
            each = (time.process_time() - start) / sum(len(result.history) for result in found)
            best = np.mean([result.fun for result in found])
            print(f"{count} inputs, {simulator}: {best:.2f} (a typical point {typical:.2f}), {each:.2f} s a run")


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
    tables = {table.__name__: table for table in (fit, growth, acquisitions, failures, inputs, pool)}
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
