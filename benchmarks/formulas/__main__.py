import argparse
import time
from contextlib import suppress
from functools import cache

import numpy as np
from scipy import optimize, stats

import mfbo
from benchmarks import formulas
from benchmarks.formulas.problems import PROBLEMS, Fitting
from benchmarks.markdown import markdown_table
from benchmarks.optimisation.problem import Problem
from benchmarks.optimisation.quality import Reference
from benchmarks.optimisation.trial import Finished, Trial


@cache
def reference(position: int) -> Reference:
    fitting = PROBLEMS[position]
    low, high = np.transpose(fitting.bounds)

    def residuals(x: np.ndarray) -> np.ndarray:
        return (fitting.solve(x, True) - fitting.measured) / np.sqrt(len(fitting.measured))

    best = optimize.least_squares(residuals, fitting.truth, bounds=(low, high)).fun
    sample = np.random.default_rng(0).uniform(low, high, (100, len(low)))
    return Reference(float(np.linalg.norm(best)), float(np.median([np.linalg.norm(residuals(x)) for x in sample])))


def as_problem(fitting: Fitting, spoil: str | None) -> Problem:
    """Its first output is the misfit, and the rest are the solver's."""
    (low, high), count = np.transpose(fitting.bounds), len(fitting.measured)
    rng = np.random.default_rng(1)
    waves, phases = 2 * rng.standard_normal((count, len(low))), rng.uniform(0, 7, count)
    spread = np.std([fitting.solve(x, False) for x in rng.uniform(low, high, (20, len(low)))], axis=0)
    spoilt = np.arange(count) >= {None: count, "half": count // 2, "all": 0}[spoil]

    def solve(x: np.ndarray, level: float) -> np.ndarray:
        y = fitting.solve(x, bool(level))
        if not level:
            y = np.where(
                spoilt, fitting.measured + 1.4 * spread * np.sin(waves @ ((x - low) / (high - low)) + phases), y
            )
        return np.append(np.sqrt(np.mean((y - fitting.measured) ** 2)), y)

    costs = [fitting.cheap_cost, 1]
    return Problem(fitting.name, solve, fitting.bounds, costs, fitting.budget, fitting.targets)


class FittingTrial(Trial):
    def _regret(self, outputs: list[np.ndarray]) -> float:
        return self.reference.regret(min(row[0] for row in outputs))


def _minimize(trial: Trial, fitting: Fitting, objective: mfbo.Misfit | None) -> None:
    def run(x: np.ndarray, level: int) -> np.ndarray:
        return trial.evaluate(x, level)[slice(1, None) if objective else 0]

    def advise(result: mfbo.OptimizationResult) -> None:
        if result.predicted_x is not None:
            trial.recommend(result.predicted_x)

    simulator, cube = (
        mfbo.Simulator(run, fidelities=[0, 1], costs=trial.problem.costs),
        [(0.0, 1.0)] * len(fitting.truth),
    )
    mfbo.minimize(simulator, cube, objective=objective, budget=fitting.budget, seed=trial.seed, callback=advise)


def outputs(trial: Trial, fitting: Fitting) -> None:
    _minimize(trial, fitting, mfbo.Misfit(fitting.measured))


def number(trial: Trial, fitting: Fitting) -> None:
    _minimize(trial, fitting, None)


def dfols(trial: Trial, fitting: Fitting, cheap_first: bool = True) -> None:
    """Fit the cheap level, polish that fit on the target, and start again elsewhere."""
    from dfols import solve

    def residuals(x: np.ndarray, level: int) -> np.ndarray:
        return trial.evaluate(x, level)[1:] - fitting.measured

    size, rng = len(fitting.truth), np.random.default_rng(trial.seed)
    x, options = np.full(size, 0.5), {"bounds": (np.zeros(size), np.ones(size)), "do_logging": False}
    while True:
        if cheap_first:
            x = solve(residuals, x, argsf=(0,), rhobeg=0.2, rhoend=0.01, **options).x
        tiny = {"model.abs_tol": 1e-24}
        solve(residuals, x, argsf=(1,), rhobeg=0.05 if cheap_first else 0.2, user_params=tiny, **options)
        x = rng.random(size)


def dfols_target_only(trial: Trial, fitting: Fitting) -> None:
    dfols(trial, fitting, cheap_first=False)


CONTESTANTS = {function.__name__: function for function in (outputs, number, dfols, dfols_target_only)}


def mean_cost(name: str, position: int, seeds: int, spoil: str | None) -> float:
    fitting, costs = PROBLEMS[position], []
    for seed in range(seeds):
        trial = FittingTrial(as_problem(fitting, spoil), reference(position), seed)
        with suppress(Finished):
            CONTESTANTS[name](trial, fitting)
        costs.append([min(trial.advised_cost(target), 2 * fitting.budget) for target in fitting.targets])
    return stats.gmean(costs, axis=None)


def print_times() -> None:
    """The mean CPU time of the proposals after the starting design, on a curve of four inputs."""

    def curve(x: np.ndarray, level: int, times: np.ndarray) -> np.ndarray:
        return (1 + x[0]) * np.exp(-(1 + x[1]) * times) * np.cos((3 + 2 * x[2] + 0.3 * level) * times) + x[3] * times

    for count, kind in (1, "number"), (1, "function"), (1000, "function"), (1000, "Misfit"):
        times = np.linspace(1, 0, count)
        measured = curve(np.full(4, 0.3), 1, times) + 0.01 * np.sin(50 * times)
        objective = {
            "number": None,
            "function": lambda y, at=measured: np.square(y["v"] - at).mean(axis=-1) if len(at) > 1 else y["v"] ** 2,
            "Misfit": mfbo.Misfit({"v": measured}),
        }[kind]
        loop, seconds = mfbo.Loop(mfbo.tasks.Minimize(objective), [(0, 1)] * 4, [0.1, 1], budget=30, seed=0), []
        while len(seconds) < 20:
            began = time.process_time()
            request = loop.ask()
            seconds += [time.process_time() - began] * (request.origin != "start")
            loop.tell(request, {"v": curve(request.x, request.fidelity, times)})
        # The first also loads the models' modules.
        print(f"{count:5} outputs, {kind:9}{np.mean(seconds[1:]):7.3f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=formulas.__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("contestants", nargs="*", help=f"of {', '.join(CONTESTANTS)}")
    parser.add_argument("--problems", nargs="+", default=[fitting.name for fitting in PROBLEMS])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--spoil", choices=["half", "all"])
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    if arguments.time:
        print_times()
    if names := arguments.contestants:
        rows = [
            [fitting.name, *(f"{mean_cost(name, position, arguments.seeds, arguments.spoil):.2f}" for name in names)]
            for position, fitting in enumerate(PROBLEMS)
            if fitting.name in arguments.problems
        ]
        print(markdown_table(["Problem", *names], rows))
