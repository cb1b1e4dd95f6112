"""`fit` on random runs, from 3 to about 100 at the target, judged on new points."""

import warnings

import numpy as np
import pandas as pd

import mfbo
from benchmarks.coverage.family import Problem


def runs(problem: Problem) -> mfbo.Data:
    rng = problem.rng(0)
    count = 2 + int(problem.dim**0.7 * np.exp(rng.uniform(0, np.log(20))))
    cheap = rng.random((int(count * rng.uniform(2, 4)) + 10, problem.dim))
    dear = cheap[:count] if rng.random() < 0.5 else rng.random((count, problem.dim))
    return mfbo.Data.from_arrays([cheap, dear], [problem.cheap(cheap), problem.target(dear)])


def runs_on_a_range(problem: Problem) -> mfbo.Data:
    """Of a continuous fidelity that blends the two levels, with 2 to 8 at its target."""
    rng = problem.rng(3)
    x = rng.random((20 + 8 * problem.dim, problem.dim))
    mesh = np.where(np.arange(len(x)) < rng.integers(2, 9), 1, rng.uniform(0, 0.8, len(x)))
    y = problem.target(x) + (1 - mesh) ** 2 * (problem.cheap(x) - problem.target(x))
    inputs = pd.DataFrame(x).add_prefix("x")
    return mfbo.Data.from_frame(inputs.assign(mesh=mesh, y=y), list(inputs), "y", "mesh", mfbo.Real(0, 1), target=1)


def trial(problem: Problem) -> dict[str, float]:
    on_levels, held = mfbo.fit(runs(problem)), {}
    inside = problem.rng(1).random((400, problem.dim))
    # One input at a time goes up to half its range beyond the cube.
    beyond, rng = inside.copy(), problem.rng(2)
    steps = rng.uniform(-0.5, 0.5, len(beyond))
    beyond[np.arange(len(beyond)), rng.integers(problem.dim, size=len(beyond))] = steps + (steps > 0)
    for quantity, emulator, points in (
        ("emulator", on_levels, inside),
        ("emulator, extrapolating", on_levels, beyond),
        ("emulator, continuous fidelity", mfbo.fit(runs_on_a_range(problem)), inside),
    ):
        with warnings.catch_warnings(action="ignore"):
            (low, high), truth = emulator.predict(points).interval(0.95), problem.target(points)
        held[quantity] = float(np.mean((low <= truth) & (truth <= high)))
    return held
