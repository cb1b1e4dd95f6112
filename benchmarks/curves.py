"""Whole curves and a large field, beside principal components with scikit-learn's GP.

    python -m benchmarks.curves [--seeds N] [--field]

Errors are root mean squares over 40 new curves, as shares of their spread. The peer is the better of its model of the
target alone and its model of the cheap level plus one of the difference.
"""

import argparse
import resource
import time
import warnings

import numpy as np
from scipy.stats import gmean
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.multioutput import MultiOutputRegressor

import mfbo
from benchmarks.markdown import markdown_table

T = np.linspace(0, 1, 150)


def pulse(x, error):
    return (1 + x[:, 1:2] + 0.1 * error) * np.exp(
        -(((T - 0.25 - 0.5 * x[:, :1] - 0.02 * error) / (0.02 + 0.02 * x[:, 2:])) ** 2)
    )


def resonances(x, error):
    ratios = [(0.2 + 2 * T) / (own * (1 + 0.04 * error)) for own in (0.5 + 0.3 * x[:, :1], 1.3 + 0.5 * x[:, 1:2])]
    return sum(1 / np.hypot(1 - ratio**2, 0.06 * (1 + x[:, 2:]) * ratio) for ratio in ratios)


def ringing(x, error):
    decay = np.exp(-(1 + 3 * x[:, :1]) * (1 + 0.1 * error) * T)
    return (1 + x[:, 2:]) * decay * np.cos((8 + 4 * x[:, 1:2]) * T) + 0.05 * error * T


def peer(x, y):
    basis = PCA(0.9999).fit(y)
    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), (0.05, 50), nu=2.5)
    model = MultiOutputRegressor(GaussianProcessRegressor(kernel, alpha=1e-6, normalize_y=True))
    model.fit(x, basis.transform(y))
    return lambda new: basis.inverse_transform(model.predict(new))


def judged(xs, ys):
    """mfbo's mean at the third design, its coverage there, and its seconds to fit the first two."""
    start = time.process_time()
    emulator = mfbo.fit(mfbo.Data.from_arrays(xs[:2], ys[:2]))
    seconds, prediction = time.process_time() - start, emulator.predict(xs[2])
    (low, high), rounding = prediction.interval(0.95), 1e-9 * np.ptp(ys[2])
    return prediction.mean, np.mean((low - rounding <= ys[2]) & (ys[2] <= high + rounding)), seconds


def error_of(mean, truth):
    return np.sqrt(np.mean((mean - truth) ** 2) / truth.var(axis=0).mean())


def trial(curve, seed):
    xs = np.split(np.random.default_rng(seed).random((88, 3)), [40, 48])
    ys = [curve(x, error) for x, error in zip(xs, (1, 0, 0), strict=True)]
    mean, coverage, seconds = judged(xs, ys)
    with warnings.catch_warnings(action="ignore"):
        cheap = peer(xs[0], ys[0])
        theirs = peer(xs[1], ys[1])(xs[2]), cheap(xs[2]) + peer(xs[1], ys[1] - cheap(xs[1]))(xs[2])
    return error_of(mean, ys[2]), min(error_of(own, ys[2]) for own in theirs), coverage, seconds


def curves(seeds):
    rows = []
    for curve in (pulse, resonances, ringing):
        own, theirs, coverage, seconds = np.transpose([trial(curve, seed) for seed in range(seeds)])
        errors = f"{gmean(own):.3f}", f"{gmean(theirs):.3f}"
        rows.append([curve.__name__, *errors, f"{coverage.mean():.0%}", f"{np.median(seconds):.1f}"])
    print(markdown_table(["Curve", "Error", "The peer's", "Held", "CPU s to fit"], rows))


def field():
    a, b = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 400), np.linspace(0, 1, 250)))
    xs = np.split(np.random.default_rng(0).random((210, 4)), [170, 200])
    ys = [
        np.array([np.sin((2 + 2 * p) * a + q * b * stretch) * np.exp(-r * b) + s * a * b for p, q, r, s in x])
        for x, stretch in zip(xs, (1, 1.1, 1.1), strict=True)
    ]
    mean, coverage, seconds = judged(xs, ys)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"field: error {error_of(mean, ys[2]):.4f}, coverage {coverage:.2f}, {seconds:.1f} s, {peak:.2f} GB in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--field", action="store_true", help="100,000 values from 200 runs, instead of the curves")
    arguments = parser.parse_args()
    if arguments.field:
        field()
    else:
        curves(arguments.seeds)
