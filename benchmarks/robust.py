"""How often a design under uncertainty is found: python -m benchmarks.robust [--seeds 20]."""

import argparse
import time

import numpy as np
from scipy import stats

import mfbo
from benchmarks.markdown import markdown_table

#: Lower seeds were used in development.
FIRST_SEED = 100
LIMITS = dict.fromkeys(("g1", "g2", "g3"), (0, None))


def two_wells(x, fidelity):
    """The deeper one is narrower than the inputs' scatter."""
    rough = 1 - fidelity
    a, b = x["a"] + x["da"] + 0.04 * rough, x["b"] + x["db"]
    deep = 1.6 * np.exp(-((a - 0.75) ** 2 + (b - 0.3) ** 2) / 0.012)
    wide = (1 - 0.2 * rough) * np.exp(-((a - 0.3) ** 2 + (b - 0.65) ** 2) / 0.12)
    return {"loss": 0.15 * rough * b - deep - wide}


def three_wells(x, fidelity):
    """Two narrow ones distract from a long trough."""
    rough = 1 - fidelity
    a, b = x["a"] + x["da"], x["b"] + x["db"] - 0.03 * rough
    first = 1.5 * np.exp(-((a - 0.2) ** 2 + (b - 0.25) ** 2) / 0.008)
    second = 1.3 * np.exp(-((a - 0.8) ** 2 + (b - 0.2) ** 2) / 0.01)
    trough = (1 - 0.15 * rough) * np.exp(-((a - 0.6) ** 2) / 0.15 - (b - 0.75) ** 2 / 0.06)
    return {"loss": 0.1 * rough * a - first - second - trough}


def youn_choi(x, fidelity):
    """From Youn and Choi (2004), with a cheap level of our own."""
    rough, a, b = 1 - fidelity, x["a"] + x["da"], x["b"] + x["db"]
    return {
        "loss": x["a"] + x["b"],
        "g1": a**2 * b / (20 - 2 * rough) - 1,
        "g2": (a + b - 5) ** 2 / 30 + (a - b - 12 + 0.4 * rough) ** 2 / 120 - 1,
        "g3": 80 / (a**2 + 8 * b + 5) - 1 + 0.05 * rough,
    }


#: The function, the chosen inputs' range, their scatter, the keywords, and the objective that counts as found.
PROBLEMS = {
    "wells, mean": (two_wells, (0, 1), 0.08, {"budget": 25}, -0.8936),
    "wells, 0.9 quantile": (two_wells, (0, 1), 0.08, {"budget": 25, "quantile": 0.9}, -0.7674),
    "three wells, mean": (three_wells, (0, 1), 0.06, {"budget": 20}, -0.9130),
    "three limits": (youn_choi, (1, 9), 0.3, {"budget": 20, "constraints": LIMITS, "chance": 0.99865}, 6.784),
}


def trial(name, seed):
    """Whether it was found, with no limit broken 1.3 times too often; whether its interval holds; and CPU seconds."""
    function, ends, scatter, keywords, good_enough = PROBLEMS[name]
    space, start = {"a": ends, "b": ends} | dict.fromkeys(["da", "db"], stats.norm(0, scatter)), time.process_time()
    simulator = mfbo.Simulator(function, fidelities=[0, 1], costs=[0.05, 1])
    best = mfbo.minimize(simulator, space, objective="loss", seed=seed, **keywords)
    if not best.feasible:
        return False, False, time.process_time() - start
    seconds, (low, high) = time.process_time() - start, best.interval()
    da, db = scatter * stats.qmc.MultivariateNormalQMC([0, 0], seed=0).random(2**20).T
    outputs = function(best.x | {"da": da, "db": db}, 1)
    truth = np.quantile(outputs["loss"], keywords["quantile"]) if "quantile" in keywords else np.mean(outputs["loss"])
    safe = all(np.mean(outputs[key] < 0) <= 1.3 * (1 - keywords["chance"]) for key in keywords.get("constraints", ()))
    return safe and truth < good_enough, low <= truth <= high, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds, rows = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds), []
    for name, (*_, keywords, _) in PROBLEMS.items():
        found, held, seconds = np.sum([trial(name, seed) for seed in seeds], axis=0)
        counts = (f"{count:.0f} of {len(seeds)}" for count in (found, held))
        rows.append([name, keywords["budget"], *counts, f"{seconds / len(seeds):.1f}"])
    print(markdown_table(["Design", "Budget", "Found", "Intervals held", "CPU seconds a study"], rows))
