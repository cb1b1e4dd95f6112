"""Measure `mfbo.integrate`: python -m benchmarks.integration [accuracy] [call] [quadrature] [scale].

accuracy  Error, interval width and coverage against the best linear unbiased estimator on independent points, which is
          given the true covariance and fractional counts for nothing.
call      Multilevel Monte Carlo to a tolerance on a European call, whose price is known.
quadrature
          Error and coverage from the cost of 5 and 15 target runs, on smooth, kinked and broken integrands.
scale     The time and memory that the framework adds to millions of runs.
"""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np
from scipy import stats

import mfbo
from benchmarks.markdown import markdown_table
from mfbo.estimators import allocate


def monomial(power, x):
    return x[:, 0] ** power


def mixture(power, angle, x):
    return (2 * power + 1) ** 0.5 * x**power @ [np.cos(angle), np.sin(angle)]


def short_column(version, x):
    b, h, force, moment, stress = x.T
    bending = [1, 1, 1, 3.8, 4][version]
    axial = [1, 1 + moment, b * (1 + moment), 0.5 + moment / 4000, 1][version]
    return 1 - bending * moment / (b * h * h * stress) - np.square(axial * force / (b * h * stress))


def asian_option(steps, x):
    price, area = np.full(len(x), 100.0), 0.0
    for shocks in np.hsplit(x, steps):
        before, price = price, price * (1 + 0.05 / steps + 0.05 * shocks.sum(axis=1))
        area += (before + price) / 2 / steps
    return np.exp(-0.05) * (area - 100).clip(0)


def exponential(order, x):
    total = x.sum(axis=1) / 2
    return np.exp(total) if order is None else 1 + total + total**2 / 2


def inside(radius_squared, x):
    return (x**2).sum(axis=1) < radius_squared


def g_function(stretch, x):
    weights = stretch * np.arange(x.shape[1]) + (stretch - 1) / 1.5
    return ((np.abs(4 * x - 2) + weights) / (1 + weights)).prod(axis=1)


UNIT, NORMAL = stats.uniform(), stats.norm()
COLUMN = [
    stats.uniform(5, 10),
    stats.uniform(15, 10),
    stats.norm(500, 100),
    stats.norm(2000, 400),
    stats.lognorm(0.5, scale=np.exp(5)),
]
#: Inputs, levels, costs and budget.
PROBLEMS = {
    "monomials": ([UNIT], [partial(monomial, p) for p in range(1, 6)], 10.0 ** np.arange(-4, 1), 80),
    "tunable": (
        [stats.uniform(-1, 2)] * 2,
        [partial(mixture, *form) for form in [(1, np.pi / 6), (3, 1), (5, np.pi / 2)]],
        [0.01, 0.1, 1],
        100,
    ),
    "short_column": (COLUMN, [partial(short_column, k) for k in range(5)], [5, 10, 20, 50, 100], 1e5),
    "asian_call": ([NORMAL] * 16, [partial(asian_option, n) for n in (1, 4, 16)], [1 / 256, 1 / 16, 1], 500),
    "heavy_tail": ([NORMAL] * 4, [partial(exponential, order) for order in (2, None)], [0.02, 1], 100),
    "pass_or_fail": ([UNIT] * 2, [partial(inside, size) for size in (0.55, 0.6)], [0.02, 1], 100),
    "g_function": ([UNIT] * 10, [partial(g_function, stretch) for stretch in (1.3, 1)], [0.01, 1], 200),
}


def accuracy(options):
    table = []
    for name in options.problems:
        inputs, levels, costs, budget = PROBLEMS[name]
        unit = stats.qmc.Sobol(len(inputs), bits=52, rng=1).random(2**20)
        x = np.array([own.ppf(column) for own, column in zip(inputs, unit.T, strict=True)]).T
        outputs = np.array([level(x) for level in levels], dtype=float)
        best = allocate(np.cov(outputs), costs, budget, least=0).variance ** 0.5
        simulator, start, rows = mfbo.Simulator(levels, list(costs), vectorized=True), time.process_time(), []
        for seed in range(options.repeats):
            result = mfbo.integrate(simulator, inputs, budget=budget, method=options.method, seed=seed)
            rows.append(np.array([result.mean, *result.interval(0.95)]) - outputs[-1].mean())
        errors, low, high = np.array(rows).T
        gains = best / np.sqrt(np.mean(errors**2)), 2 * 1.96 * best / np.mean(high - low)
        held, seconds = np.mean((low <= 0) & (high >= 0)), (time.process_time() - start) / options.repeats
        table.append(
            [name, len(inputs), len(levels), *(f"{gain:,.2f}" for gain in gains), f"{held:.0%}", f"{seconds:.2f}"]
        )
    print(markdown_table(["Problem", "Inputs", "Levels", "Gain in RMSE", "Gain in width", "Held", "CPU s"], table))


def european_call(x, steps, seed):
    rng, count = np.random.default_rng(seed), len(x["strike"])
    moves = rng.standard_normal((1, count))
    while len(moves) < steps:
        bridge = rng.standard_normal(moves.shape) / (2 * len(moves) ** 0.5)
        moves = np.concatenate([moves / 2 + bridge, moves / 2 - bridge])
    return np.exp(-0.05) * (100 * (1 + 0.05 / steps + 0.2 * moves).prod(axis=0) - x["strike"]).clip(0)


def call(options):
    steps = [2**level for level in range(11)]
    simulator = mfbo.Simulator(european_call, steps, fidelities=steps, vectorized=True, stochastic=True)
    for tolerance in (0.1, 0.05, 0.02):
        rows = []
        for seed in range(50):
            result = mfbo.integrate(
                simulator, {"strike": 100}, budget=1e10, method="mlmc", tolerance=tolerance, seed=seed
            )
            error, finest = result.mean - 10.450584, result.groups["fidelities"].iloc[-1][-1]
            low, high = result.interval()
            rows.append((error, low <= 10.450584 <= high, result.rates["beta"], finest))
        errors, covered, betas, finest = np.array(rows).T
        print(
            f"tolerance {tolerance}: RMSE / tolerance {np.sqrt(np.mean(errors**2)) / tolerance:.2f}, covered "
            f"{covered.mean():.2f}, variances fall by {2 ** np.median(betas):.2f} a level, "
            f"the finest has {np.median(finest):g} steps",
            flush=True,
        )


#: Functions of the unit cube, by their number of inputs.
INTEGRANDS = {
    "wave": (1, lambda x: np.sin(14 * x[0]) * x[0]),
    "smooth": (2, lambda x: np.exp(x[0] * x[1]) * np.sin(3 * x[0] + x[1])),
    "peak": (3, lambda x: 1 / (1 + 9 * ((x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2)) + x[0] * x[2]),
    "corner": (4, lambda x: (1 + x[0] + 0.5 * x[1] + x[2] + 0.3 * x[3]) ** -3.0),
    "kink": (2, lambda x: np.maximum(x[0] + 0.6 * x[1] - 0.9, 0)),
    "cone": (2, lambda x: np.exp(-3 * abs(x[0] - 0.4) - 2 * abs(x[1] - 0.7))),
    "cusp": (1, lambda x: np.sqrt(abs(x[0] - 0.37))),
    "step": (1, lambda x: x[0] ** 2 + (x[0] > 0.62)),
}


def rough_copy(function, spread, shifted, x):
    return function(0.95 * x + 0.02) if shifted else 0.9 * function(x) + 0.2 * spread * np.sin(4 * x[0])


def quadrature(options):
    table = []
    for budget in (5, 15):
        rows = []
        for position, (inputs, function) in enumerate(INTEGRANDS.values()):
            truth = function(stats.qmc.Sobol(inputs, rng=0).random(2**19).T)
            for seed in range(6 * position, 6 * position + 6):
                simulator = mfbo.Simulator([partial(rough_copy, function, truth.std(), seed % 2), function], [0.2, 1])
                result = mfbo.integrate(simulator, [(0, 1)] * inputs, budget=budget, method="quadrature", seed=seed)
                rows.append(np.abs(np.subtract([truth.mean(), result.interval()[1]], result.mean)) / truth.std())
        errors, halves = np.transpose(rows)
        medians = f"{np.median(errors):.4f}", f"{np.median(halves):.3f}"
        table.append([budget, *medians, f"{np.mean(errors <= halves):.0%}", f"{np.max(errors / halves):.1f}"])
    print(markdown_table(["Budget", "Error", "Half-width", "Held", "Worst error, in half-widths"], table))


def scale(options):
    simulator = mfbo.Simulator(lambda x: x[:, 0] * x[:, 1] + x[:, 4], 1, vectorized=True)

    def run(budget, method):
        return mfbo.integrate(simulator, COLUMN, budget=budget, method=method, seed=0).interval()

    run(20, "auto")
    for budget in (10**6, 10**7):
        for method in ("auto", "mc"):
            start = time.process_time()
            run(budget, method)
            seconds = time.process_time() - start
            tracemalloc.start()
            run(budget, method)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{budget:>10,} runs of 5 inputs, {method:4}: {seconds:.2f} CPU s, {peak / 1e6:.0f} MB", flush=True)
        rng = np.random.default_rng(0)
        start = time.process_time()
        simulator(np.column_stack([own.ppf(rng.random(budget)) for own in COLUMN])).mean()
        print(f"{budget:>10,} runs by SciPy's ppf and NumPy alone: {time.process_time() - start:.2f} CPU s")


def main():
    parts = {"accuracy": accuracy, "call": call, "quadrature": quadrature, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help="by default, all")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--problems", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{sorted(unknown)} are not among {list(parts)}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
