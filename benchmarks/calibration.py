"""Calibration's accuracy, coverage and cost: `python -m benchmarks.calibration recovery|coverage|peer|budget|speed`.

Costs are in runs at the target level. `peer` also runs tinyDA, if that is installed.
"""

import argparse
import contextlib
import importlib.util
import io
import time
import warnings

import numpy as np
from scipy import stats

import mfbo
from benchmarks import calibration_problems as problems
from benchmarks.markdown import markdown_table
from mfbo.samplers.diagnostics import ess_bulk
from mfbo.tasks.calibrate import CalibrationWarning

BUDGETS = {"emulator": 30, "mlda": 4000}


def distance(problem, samples):
    """The largest gap between a marginal's distribution function and the reference's."""
    x, weights = problem.reference
    gaps = []
    for column, drawn in zip(x.T, np.sort(samples, axis=0).T, strict=True):
        places, rows = np.unique(column, return_inverse=True)
        masses = np.bincount(rows, weights)
        gaps.append(np.abs(np.cumsum(masses) - masses / 2 - np.searchsorted(drawn, places) / len(drawn)).max())
    return max(gaps)


def recovery(seeds):
    print("| problem | method | error of a mean, in sd | ratio of sd | gap between distribution functions |")
    for build in (problems.linear, problems.curved, problems.two_modes):
        problem = build()
        for method, budget in BUDGETS.items():
            runs = [problem.calibrate(method=method, budget=budget, seed=s).samples.to_numpy() for s in range(seeds)]
            errors, ratios = np.transpose([problem.errors(samples) for samples in runs])
            gap = max(distance(problem, samples) for samples in runs)
            ratio = f"{ratios.min():.2f} to {ratios.max():.2f}"
            print(f"| {build.__name__} | {method} | {errors.max():.3f} | {ratio} | {gap:.3f} |", flush=True)


def coverage(seeds):
    problem = problems.decay()
    for method, budget in {"emulator": 12, "mlda": 1500}.items():
        held, warned, rng = [], 0, np.random.default_rng(0)
        for seed in range(seeds):
            truth = rng.normal(problem.centre, problem.spread)
            result = problem.measured(truth, 1000 + seed).calibrate(method=method, budget=budget, seed=seed)
            limits = result.interval(0.9)
            held.append((limits["low"] <= truth) & (truth <= limits["high"]))
            warned += not result.converged
        shares = ", ".join(f"{share:.0%}" for share in np.mean(held, axis=0))
        print(f"{method}, budget {budget}: {np.mean(held):.1%} (by input {shares}); {warned} warned", flush=True)


def tinyda(problem, budget, lengths, kind, error_model):
    """Effective samples per cost. It starts at the mode, knowing the curvature there, and is charged for neither."""
    import tinyDA

    mode, covariance = problem.mode()
    spent, dim = [0.0], len(mode)

    def factory(level, cost):
        def model(x):
            spent[0] += cost
            return level(x[None])[0]

        noise = problem.noise**2 * np.eye(len(problem.observed))
        kind = tinyDA.GaussianLogLike if level is problem.levels[-1] else tinyDA.AdaptiveGaussianLogLike
        prior = stats.multivariate_normal(problem.centre, np.diag(problem.spread**2))
        return tinyDA.BlackBoxLinkFactory(model, prior, kind(problem.observed, noise))

    steps = 2.38**2 / dim * covariance
    proposal = {
        "random walk": tinyDA.GaussianRandomWalk(steps, adaptive=True),
        "adaptive Metropolis": tinyDA.AdaptiveMetropolis(steps, epsilon=1e-10, t0=1000),
    }[kind]
    each = problem.costs[2] + lengths[1] * (problem.costs[1] + lengths[0] * problem.costs[0])
    np.random.seed(0)  # noqa: NPY002  (tinyDA draws from the global state)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        chain = tinyDA.sample(
            [*map(factory, problem.levels, problem.costs)],
            proposal,
            int(budget / each),
            initial_parameters=mode,
            subsampling_rate=list(lengths),
            adaptive_error_model=error_model,
        )["chain_l2_0"]
    draws = np.array([[link.parameters for link in chain]])
    return ess_bulk(draws).min() / spent[0], problem.errors(draws[0])[0]


def peer(seeds, budget=3000):
    settings = [(lengths, "random walk", "state-independent") for lengths in ((3, 2), (5, 5), (10, 2), (20, 1))]
    settings += [((10, 2), "adaptive Metropolis", "state-independent"), ((10, 2), "random walk", None)]
    print("| problem | sampler | effective samples per cost | error of a mean, in sd | CPU seconds |")
    for build in (problems.lotka_volterra, problems.conductivity):
        problem = build()

        def report(label, start, efficiency, error, name=build.__name__):
            print(
                f"| {name} | {label} | {efficiency:.3f} | {error:.2f} | {time.process_time() - start:.1f} |", flush=True
            )

        for emulator, seed in [*((None, seed) for seed in range(seeds)), (True, 0)]:
            start = time.process_time()
            result = problem.calibrate(method="mlda", budget=budget, seed=seed, emulator=emulator)
            efficiency = result.summary()["ess_bulk"].min() / result.spent
            label = f"mfbo, seed {seed}{', emulator=True' if emulator else ''}"
            report(label, start, efficiency, problem.errors(result.samples.to_numpy())[0])
        for setting in settings if importlib.util.find_spec("tinyDA") else ():
            report(f"tinyDA {setting}", time.process_time(), *tinyda(problem, budget, *setting))


def needed(problem, reference, seed):
    """The cost from which every mean stays within 0.2 sd, or 50 if none; the last error; and the ratio of sd then."""
    marks, seen = [3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40], []

    def look(result):
        # Sampling is most of the work, so looks end once three in a row are close. The last result is always checked.
        settled = len(seen) > 2 and all(error < 0.2 for _, error, _ in seen[-3:])
        if marks and result.spent >= marks[0] and not settled:
            marks[:] = [mark for mark in marks if mark > result.spent]
            seen.append((result.spent, *reference.errors(result.samples.to_numpy())))

    result = problem.calibrate(method="emulator", budget=50, seed=seed, callback=look)
    seen.append((50.0, *reference.errors(result.samples.to_numpy())))
    misses = [position for position, (_, error, _) in enumerate(seen) if error >= 0.2]
    return seen[min(max(misses, default=-1) + 1, len(seen) - 1)][0], *seen[-1][1:]


def budget(seeds):
    chosen = {
        "curved": problems.curved(),
        "pendulum": problems.pendulum(),
        "lotka_volterra": problems.lotka_volterra(4),
        "rod": problems.rod(),
        "conductivity": problems.conductivity(),
    }
    rows, shares = [], []
    for name, problem in chosen.items():
        both = np.array([[needed(p, problem, seed) for seed in range(seeds)] for p in (problem, problem.top_only())])
        (ours, alone), (_, errors, ratios) = stats.gmean(both[..., 0], axis=1), both[0].T
        shares.append(ours / alone)
        accuracy = f"{errors.max():.2f}", f"{ratios.min():.2f} to {ratios.max():.2f}"
        rows.append([name, len(problem.centre), *accuracy, f"{ours:.1f}", f"{alone:.1f}", f"{shares[-1]:.2f}"])
    rows.append(["geometric mean", *[""] * 5, f"{stats.gmean(shares):.2f}"])
    header = ["Problem", "Inputs", "Error at 50, in sd", "Ratio of sd", "Cost needed", "Target alone", "Share"]
    print(markdown_table(header, rows))


def speed(_):
    """mfbo's own time, with a simulator that takes none and is called one run at a time."""
    problem = problems.linear()
    levels = [lambda x, level=level: level(x[None])[0] for level in problem.levels]
    simulator, prior = mfbo.Simulator(levels, problem.costs), [stats.norm()] * 3
    for method, budget in [("emulator", 5), ("emulator", 50), ("emulator", 300), ("mlda", 1000), ("mlda", 10000)]:
        start = time.process_time()
        result = mfbo.calibrate(
            simulator, prior, problem.observed, noise_std=problem.noise, budget=budget, method=method, seed=0
        )
        seconds, runs = time.process_time() - start, len(result.study.evaluations)
        print(f"{method}, budget {budget}: {seconds:.1f} s for {runs} runs, {1e3 * seconds / runs:.2f} ms each")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (recovery, coverage, peer, budget, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, help="by default 100 for coverage, and otherwise 3")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", CalibrationWarning)
    tables[arguments.table](arguments.seeds or (100 if arguments.table == "coverage" else 3))
