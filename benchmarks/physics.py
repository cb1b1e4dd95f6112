"""Models with operators against models without: `python -m benchmarks.physics [field] [optimise] [speed] [peer]`."""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import mfbo
from benchmarks.markdown import markdown_table
from benchmarks.optimisation.problem import cube
from benchmarks.optimisation.problems import standard
from benchmarks.optimisation.problems.functions import hartmann
from benchmarks.optimisation.references import read_references
from benchmarks.optimisation.table import MISS
from benchmarks.optimisation.trial import Finished, Trial
from mfbo.models import CoKriging, DivergenceFree, GradientEnhanced

OPTIMISED = ("forrester", "branin", "hartmann3", "misleading3", "hartmann6", "borehole")
#: A search that is stuck would go on for hundreds of cheap runs. Targets not met by then count as missed.
MOST_RUNS = 80


def jidling(x: np.ndarray, decay: float = 0.01) -> np.ndarray:
    """The divergence-free field of Jidling et al. (2017), on [0, 4]²."""
    product = x[:, 0] * x[:, 1]
    shared = np.exp(-decay * product) * (decay * np.sin(product) - np.cos(product))
    return x * [1, -1] * shared[:, None]


def wells(x: np.ndarray) -> np.ndarray:
    return np.array([hartmann(point) for point in x])


def slopes(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, step: float = 1e-6) -> np.ndarray:
    """Central differences, with a first axis over the inputs."""
    return np.array([function(x + shift) - function(x - shift) for shift in step * np.eye(x.shape[-1])]) / (2 * step)


def field(seeds: range) -> None:
    """50 random points with noise of 1e-4, and errors on a 20 by 20 grid."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 4, 20)] * 2), axis=-1).reshape(-1, 2)
    table = []
    for model in (DivergenceFree(), CoKriging(), CoKriging("rbf")):
        rows = []
        for seed in seeds:
            rng = np.random.default_rng(seed)
            x = rng.uniform(0, 4, (50, 2))
            began = time.process_time()
            emulator = mfbo.fit(mfbo.Data.from_arrays([x], [jidling(x) + rng.normal(0, 1e-4, x.shape)]), model)
            seconds, prediction = time.process_time() - began, emulator.predict(grid)
            errors = np.abs(prediction.mean - jidling(grid))
            stencil = (rng.uniform(0, 4, (20, 1, 1, 2)) + 1e-4 * np.array([np.eye(2), -np.eye(2)])).reshape(-1, 2)
            fields = (emulator.predict(stencil).mean[None], emulator.sample(stencil, 5, seed=seed))
            coverage = np.mean(errors < 1.96 * prediction.std)
            rows.append([np.sqrt(np.mean(errors**2)), coverage, *map(_relative_divergence, fields), seconds])
        error, held, *divergences, seconds = np.mean(rows, axis=0)
        table.append([model, f"{error:.3f}", f"{held:.0%}", *(f"{own:.0e}" for own in divergences), f"{seconds:.2f}"])
    print(markdown_table(["Model", "RMSE", "Held", "Divergence of the mean", "Of samples", "CPU s"], table))


def _relative_divergence(fields: np.ndarray) -> float:
    """The root mean square of the divergence, over that of its terms."""
    ahead, behind = np.moveaxis(fields.reshape(-1, 2, 2, 2), 1, 0)
    terms = (ahead - behind).diagonal(axis1=1, axis2=2)
    return float(np.sqrt(np.mean(terms.sum(axis=1) ** 2) / np.mean(terms**2)))


def _cost(trial: Trial, with_gradients: tuple[int, ...]) -> float:
    """The geometric mean over regret targets of the cost until a target-level run meets them."""
    problem = trial.problem

    def simulate(x: np.ndarray, level: int) -> mfbo.Outcome:
        value = trial.evaluate(x, level)[0]
        if level not in with_gradients:
            return mfbo.Outcome(value)
        # The trial mirrors some axes, so the stand-in for an adjoint solver must see the problem as it does.
        seen = partial(problem.simulate, fidelity=level)
        return mfbo.Outcome(value, gradient=slopes(lambda u: seen(np.where(trial._flipped, 1 - u, u))[0], x))

    def recommend(result: "mfbo.OptimizationResult") -> None:
        if len(trial.fidelities) >= MOST_RUNS:
            raise Finished
        if result.predicted_x is not None:
            trial.recommend(result.predicted_x)

    simulator = mfbo.Simulator([partial(simulate, level=level) for level in range(problem.top + 1)], problem.costs)
    model = GradientEnhanced() if with_gradients else None
    with suppress(Finished):
        options = {"seed": trial.seed, "model": model, "callback": recommend, "progress": False}
        mfbo.minimize(simulator, cube(problem.dimension), budget=problem.budget, **options)
    return geometric_mean(min(trial.advised_cost(target), MISS * problem.budget) for target in problem.targets)


def optimise(seeds: range, names: tuple[str, ...] = OPTIMISED) -> None:
    """The optimisation benchmark's score, when gradients come free with the runs of no level, the cheapest, or all."""
    references = read_references(Path(__file__).parent / "optimisation" / "references.json")
    print("| problem | no gradients | cheapest level | every level | CPU s a run, every level |\n|---|---|---|---|---|")
    table = []
    for problem in (problem for problem in standard.PROBLEMS if problem.name in names):
        row = []
        for levels in ((), (0,), tuple(range(problem.top + 1))):
            trials, began = [Trial(problem, references[problem.name], seed) for seed in seeds], time.process_time()
            row.append(geometric_mean(_cost(trial, levels) for trial in trials))
        table.append([*row, (time.process_time() - began) / sum(len(trial.fidelities) for trial in trials)])
        print(f"| {problem.name} |", " | ".join(f"{figure:.3g}" for figure in table[-1]), "|", flush=True)
    print("| geometric mean |", " | ".join(f"{geometric_mean(own):.3g}" for own in zip(*table, strict=True)), "|")


def peer(seeds: range) -> None:
    """Beside SMT's gradient-enhanced kriging, which must be installed, on Hartmann's function in six inputs."""
    from smt.surrogate_models import GEKPLS

    rng = np.random.default_rng(seeds[0])
    print("| runs | model | fit, CPU s | RMSE / spread |\n|---|---|---|---|")
    for size in (20, 60):
        x, elsewhere = rng.random((size, 6)), rng.random((1000, 6))
        y, gradient, truth = wells(x), slopes(wells, x), wells(elsewhere)
        other = GEKPLS(xlimits=np.array(cube(6)), n_comp=2, extra_points=2, print_global=False)
        other.set_training_values(x, y)
        for axis, along in enumerate(gradient):
            other.set_training_derivatives(x, along[:, None], axis)
        began = time.process_time()
        other.train()
        between = time.process_time()
        emulator = mfbo.fit(mfbo.Data.from_arrays([x], [y], gradient=[gradient.T]), GradientEnhanced())
        for name, seconds, mean in [
            ("GradientEnhanced", time.process_time() - between, emulator.predict(elsewhere).mean),
            ("SMT GEKPLS", between - began, other.predict_values(elsewhere)[:, 0]),
        ]:
            print(f"| {size} | {name} | {seconds:.2f} | {np.sqrt(np.mean((mean - truth) ** 2)) / truth.std():.2f} |")


def speed(seeds: range) -> None:
    """One fit and 1,000 predictions, small and large."""
    rng = np.random.default_rng(seeds[0])
    print("| model | runs | fit, CPU s | 1,000 predictions, CPU s | RMSE / spread |\n|---|---|---|---|---|")
    cases = [(DivergenceFree(), jidling, 2, 4, (50, 500, 2000)), (GradientEnhanced(), wells, 6, 1, (20, 60, 250))]
    for model, truth, dimension, side, sizes in cases:
        for size in sizes:
            x, elsewhere = rng.uniform(0, side, (size, dimension)), rng.uniform(0, side, (1000, dimension))
            gradient = [slopes(truth, x).T] if isinstance(model, GradientEnhanced) else None
            data, began = mfbo.Data.from_arrays([x], [truth(x)], gradient=gradient), time.process_time()
            emulator = mfbo.fit(data, model)
            fitted, mean = time.process_time(), emulator.predict(elsewhere).mean
            predicted, error = time.process_time(), np.sqrt(np.mean((mean - truth(elsewhere)) ** 2))
            figures = f"{fitted - began:.2f} | {predicted - fitted:.3f} | {error / truth(elsewhere).std():.2g}"
            print(f"| {model!r} | {size} | {figures} |", flush=True)


if __name__ == "__main__":
    PARTS = {"field": (field, 50), "optimise": (optimise, 3), "speed": (speed, 1), "peer": (peer, 1)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all but the last")
    parser.add_argument("--seeds", type=int, help="how many repeats")
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{sorted(unknown)} is not among {list(PARTS)}")
    for run, repeats in (PARTS[name] for name in arguments.parts or list(PARTS)[:-1]):
        run(range(arguments.first_seed, arguments.first_seed + (arguments.seeds or repeats)))
