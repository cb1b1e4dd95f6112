"""
A mean from ten expensive runs
==============================

Estimate a mean many times over: by Monte Carlo, by Bayesian quadrature, and by both together.

The Gaussian process alone, at runs of its own choosing, is the most accurate here, but nothing bounds its bias. The
combination uses it as a control variate, fitted to other runs than those that it corrects. That is unbiased whatever
the emulator, and about as good as Monte Carlo at worst.
"""

import argparse

import GPy
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mfbo


def expensive(x):
    return np.sin(0.8 * x[:, 0]) + 0.03 * x[:, 0] ** 2


TRUTH = (1 - np.cos(8)) / 8 + 1
SIMULATOR = mfbo.Simulator(expensive, costs=1, vectorized=True)


def short_sighted():
    """A model that is held to a lengthscale far too short for ten runs."""
    kernel = GPy.kern.RBF(1, lengthscale=0.02)
    kernel.fix()
    return mfbo.models.CoKriging(kernel, restarts=1)


def repeat(count, **options):
    results = (mfbo.integrate(SIMULATOR, [(0, 10)], budget=10, seed=seed, **options) for seed in range(count))
    return np.array([(result.mean, *result.interval(0.95)) for result in results]) - TRUTH


def summary(errors):
    error, low, high = errors.T
    return {
        "repeats": len(error),
        "bias": error.mean(),
        "its standard error": error.std(ddof=1) / np.sqrt(len(error)),
        "RMSE": np.sqrt(np.mean(error**2)),
        "covered": np.mean((low <= 0) & (high >= 0)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--quick", action="store_const", const=40, dest="repeats")
    repeats = parser.parse_args().repeats
    plain, rows = repeat(repeats, method="mc"), {}
    _, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharex=True, sharey=True, layout="constrained")
    for ax, (quality, model) in zip(axes, {"good": None, "poor": short_sighted()}.items(), strict=True):
        methods = {
            "Monte Carlo": plain,
            # Quadrature searches for each run, so it is slow to repeat; it also varies far less.
            "GP alone": repeat(max(repeats // 50, 2), method="quadrature", model=model),
            "combination": repeat(repeats, model=model),
        }
        rows |= {(quality, name): summary(errors) for name, errors in methods.items()}
        columns = [TRUTH + errors[:, 0] for errors in methods.values()]
        ax.boxplot(columns, tick_labels=list(methods), orientation="horizontal", showmeans=True, flierprops={"ms": 2})
        ax.axvline(TRUTH, color="0.4", linestyle="--")
        ax.set(title=f"A {quality} emulator", xlabel="estimate (triangle: its mean; dashes: the truth)")
        ax.set_yticks([1, 2, 3], list(methods))
    print(pd.DataFrame(rows).T.round(4).to_string())
    plt.show()


if __name__ == "__main__":
    main()
