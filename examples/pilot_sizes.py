"""
How large a pilot sample?
=========================

Measure what poor estimates of the correlations cost multi-fidelity Monte Carlo.

A small pilot sample misjudges the levels, and a large one eats the budget. The curves show the root mean squared error
over that of the best allocation, which knows the covariance for nothing. Two take the pilot's estimates at face value.
The third is `integrate`, which allows for their error, and learns its coefficients from all the runs.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mfbo
from mfbo.estimators import allocate

POWERS, COSTS, BUDGET = np.array([1, 3, 5]), np.array([0.001, 0.03, 1]), 200
COVARIANCE = 1 / (POWERS[:, None] + POWERS + 1) - 1 / np.outer(POWERS + 1, POWERS + 1)
SIMULATOR = mfbo.Simulator([lambda x, power=power: x[:, 0] ** power for power in POWERS], COSTS, vectorized=True)


def face_value_variance(size, rng):
    """The true variance of the estimator that one pilot would choose."""
    guess = np.cov(rng.random(size) ** POWERS[:, None])
    plan = allocate(guess, COSTS, BUDGET - size * COSTS.sum(), "mfmc")
    parts = zip(plan.groups, plan.weights, plan.counts, strict=True)
    return sum(weights @ COVARIANCE[np.ix_(levels, levels)] @ weights / count for levels, weights, count in parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--quick", action="store_const", const=40, dest="repeats")
    repeats, rng, rows = parser.parse_args().repeats, np.random.default_rng(0), {}
    best = allocate(COVARIANCE, COSTS, BUDGET, "mfmc", least=0).variance
    for size in (3, 5, 10, 20, 50, 100):
        means = [
            mfbo.integrate(SIMULATOR, [(0, 1)], budget=BUDGET, method="mfmc", pilot=size, seed=seed).mean
            for seed in range(repeats)
        ]
        variances = [face_value_variance(size, rng) for _ in range(repeats)]
        rows[size] = {
            "face value, root mean square": np.sqrt(np.mean(variances) / best),
            "face value, median": np.sqrt(np.median(variances) / best),
            "integrate": np.sqrt(np.mean((np.array(means) - 1 / 6) ** 2) / best),
        }
    table = pd.DataFrame(rows).T.rename_axis("pilot size")
    print(table.round(2).to_string())
    table.plot(marker="o", logx=True, ylabel="error over the best allocation's", figsize=(6.4, 4.2))
    plt.tight_layout()
    plt.show()


if __name__ == "__main__":
    main()
