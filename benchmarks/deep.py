"""Deep Gaussian processes beside the other models: python -m benchmarks.deep {levels,composite,loop}

`levels` is the five problems of Cutajar et al. (2019), as emukit defines them, and the squared sine.
`composite` holds out runs of a step function and, with --marathon, of the Olympic marathon's winning paces.
"""

import argparse
import contextlib
import io
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import GPy
import numpy as np
import pandas as pd
from emukit.examples.multi_fidelity_dgp import baseline_model_wrappers
from emukit.test_functions import multi_fidelity
from scipy import stats

import mfbo
from benchmarks.markdown import markdown_table
from mfbo.arrays import Array
from mfbo.models.deep import Layers
from mfbo.models.deep.inspection import RARE

#: The runs of each level, and test inputs -> the target's means and variances.
Contestant = Callable[[list[Array], list[Array], Array], tuple[Array, Array]]


def from_emukit(make: Callable, *sizes: int) -> tuple[list[Callable], int, Sequence[int]]:
    functions, space = make()
    low, high = np.array(space.get_bounds()[:-1]).T
    return [lambda unit, f=f: f(low + unit * (high - low))[:, 0] for f in functions.f], len(low), sizes


def sine(x: Array) -> Array:
    return np.sin(8 * np.pi * x[:, 0])


PROBLEMS = {
    "currin": from_emukit(multi_fidelity.multi_fidelity_currin_function, 12, 5),
    "park": from_emukit(multi_fidelity.multi_fidelity_park_function, 30, 5),
    "borehole": from_emukit(multi_fidelity.multi_fidelity_borehole_function, 60, 5),
    "branin": from_emukit(multi_fidelity.multi_fidelity_branin_function, 80, 30, 10),
    "hartmann3": from_emukit(multi_fidelity.multi_fidelity_hartmann_3d, 80, 40, 20),
    "squared_sine": ([sine, lambda x: (x[:, 0] - np.sqrt(2)) * sine(x) ** 2], 1, (50, 14)),
}


def ours(name: str, xs: list[Array], ys: list[Array], test: Array) -> tuple[Array, Array]:
    prediction = mfbo.fit(mfbo.Data.from_arrays(xs, ys), getattr(mfbo.models, name)()).predict(test)
    return prediction.mean, prediction.std**2


def emukit(name: str, xs: list[Array], ys: list[Array], test: Array) -> tuple[Array, Array]:
    """The baselines that emukit ships for this paper, with five restarts, on standardised outputs."""
    shift, scale = np.concatenate(ys).mean(), np.concatenate(ys).std()
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        peer = getattr(baseline_model_wrappers, name)(xs, [(y[:, None] - shift) / scale for y in ys], n_restarts=5)
        peer.optimize()
        if hasattr(peer.model, "n_samples") and len(xs) > 2:
            # Its paths multiply at each level: 15 gives 225, more than the 100 that two levels get.
            peer.model.monte_carlo_rand_numbers = peer.model.monte_carlo_rand_numbers[:15]
        mean, variance = peer.predict(np.column_stack([test, np.full(len(test), len(xs) - 1)]))
    return shift + scale * mean[:, 0], scale**2 * np.abs(variance[:, 0])


CONTESTANTS: dict[str, Contestant] = {
    **{
        name: partial(ours, name)
        for name in ("DeepGP", "NARGP", "CoKriging", "RecursiveCoKriging", "Coregionalized", "Automatic")
    },
    "emukit_linear": partial(emukit, "LinearAutoRegressiveModel"),
    "emukit_nargp": partial(emukit, "NonLinearAutoRegressiveModel"),
}


def play(problem: str, contestant: str, seed: int) -> dict:
    (levels, dim, sizes), rng = PROBLEMS[problem], np.random.default_rng(seed)
    np.random.seed(seed)  # noqa: NPY002  (emukit's restarts draw from it)
    xs, test = [stats.qmc.LatinHypercube(dim, rng=rng).random(size) for size in sizes], rng.random((500, dim))
    with np.errstate(divide="ignore"):
        ys, truth = [f(x) for f, x in zip(levels, xs, strict=True)], levels[-1](test)
    began = time.process_time()
    mean, variance = CONTESTANTS[contestant](xs, ys, test)
    errors = mean - truth
    return {
        "problem": problem,
        "model": contestant,
        "r2": 1 - np.mean(errors**2) / truth.var(),
        "rmse": np.sqrt(np.mean(errors**2)),
        "log_density": stats.norm.logpdf(errors, scale=np.sqrt(variance)).mean(),
        "covered": np.mean(errors**2 < 1.96**2 * variance),
        "seconds": time.process_time() - began,
    }


def levels(arguments: argparse.Namespace) -> None:
    for problem in arguments.problems:
        games = pd.DataFrame(play(problem, name, seed) for name in arguments.models for seed in range(arguments.seeds))
        grouped = games.groupby(["problem", "model"], sort=False)
        table = grouped.mean().assign(median_log_density=grouped.log_density.median(), slowest=grouped.seconds.max())
        print(table.to_string(float_format="{:.4g}".format), flush=True)


def held_out(x: Array, y: Array, test_x: Array, test_y: Array) -> pd.DataFrame:
    """Each model's log density of each held-out run, noise included."""
    data, densities = mfbo.Data.from_arrays([x], [y]), {}

    def score(name: str, mean: Array, variance: Array) -> None:
        densities[f"{name}, Gaussian"] = own = stats.norm.logpdf(test_y, mean, np.sqrt(variance))
        # The share that `Layers.log_density` keeps for rare events, so that all are scored alike.
        anywhere = stats.t.logpdf(test_y, 4, y.mean(), y.std())
        densities[f"{name}, with tails"] = np.logaddexp(np.log1p(-RARE) + own, np.log(RARE) + anywhere)

    for name in ("DeepGP", "CoKriging"):
        emulator = mfbo.fit(data, getattr(mfbo.models, name)())
        prediction = emulator.predict(test_x)
        score(name, prediction.mean, prediction.std**2 + emulator.fit.outputs[0].noise_variance(0))
        if name == "DeepGP":
            densities["DeepGP, with tails"] = Layers(emulator).log_density(test_x, test_y)
    peer = GPy.models.GPRegression((x - x.mean()) / x.std(), y[:, None], normalizer=True)
    peer.optimize()
    score("GPy", *(part[:, 0] for part in peer.predict((test_x - x.mean()) / x.std())))
    return pd.DataFrame(densities)


def composite(arguments: argparse.Namespace) -> None:
    tables = {}
    for noise in (0.0, 0.02):
        parts = []
        for seed in range(arguments.seeds):
            rng = np.random.default_rng(seed)
            x = np.vstack([stats.qmc.LatinHypercube(1, rng=rng).random(40), rng.random((500, 1))])
            y = (x[:, 0] > 0.5) + noise * rng.standard_normal(len(x))
            parts.append(held_out(x[:40], y[:40], x[40:], y[40:]))
        tables[f"step, noise {noise}"] = pd.concat(parts)
    if arguments.marathon:
        table = pd.read_csv(arguments.marathon).to_numpy()
        folds = [np.arange(len(table)) % 10 == fold for fold in range(10)]
        parts = [held_out(table[~out, :1], table[~out, 1], table[out, :1], table[out, 1]) for out in folds]
        tables["marathon, ten folds"] = pd.concat(parts)
    models = ["DeepGP", "CoKriging", "GPy"]
    rows = [
        [name, score, *(f"{densities[f'{model}, {score}'].mean():.2f}" for model in models)]
        for name, densities in tables.items()
        for score in ("Gaussian", "with tails")
    ]
    print(markdown_table(["Data", "Density", *models], rows))


def loop(arguments: argparse.Namespace) -> None:
    """What a step costs once fits start warm."""
    functions, dim, _ = PROBLEMS["currin"]
    simulator = mfbo.Simulator(functions, [1, 10], vectorized=True)
    acquisitions = (None, mfbo.acquisition.KnowledgeGradient(), mfbo.acquisition.MaxValueEntropy())
    for acquisition, model in product(acquisitions, (mfbo.models.CoKriging(), mfbo.models.DeepGP())):
        began = time.process_time()
        with np.errstate(divide="ignore"):
            best = mfbo.maximize(simulator, [(0, 1)] * dim, budget=100, model=model, acquisition=acquisition, seed=0)
        print(
            model, acquisition, f"best {best.fun:.4f}, {(time.process_time() - began) / len(best.history):.3f} s a run"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["levels", "composite", "loop"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--marathon", type=Path, help="a CSV file of years and winning paces")
    arguments = parser.parse_args()
    {"levels": levels, "composite": composite, "loop": loop}[arguments.part](arguments)


if __name__ == "__main__":
    main()
