"""`fit` on random runs, from 3 to about 100 at the target, judged on new points."""

import warnings

import numpy as np

import mfbo
from benchmarks.coverage.family import Problem


def runs(problem: Problem) -> mfbo.Data:
    rng = problem.rng(0)
    count = 2 + int(problem.dim**0.7 * np.exp(rng.uniform(0, np.log(20))))
    cheap = rng.random((int(count * rng.uniform(2, 4)) + 10, problem.dim))
    dear = cheap[:count] if rng.random() < 0.5 else rng.random((count, problem.dim))
    return mfbo.Data.from_arrays([cheap, dear], [problem.cheap(cheap), problem.target(dear)])


def trial(problem: Problem) -> dict[str, float]:
    emulator, held = mfbo.fit(runs(problem)), {}
    inside = problem.rng(1).random((400, problem.dim))
    # One input at a time goes up to half its range beyond the cube.
    beyond, rng = inside.copy(), problem.rng(2)
    steps = rng.uniform(-0.5, 0.5, len(beyond))
    beyond[np.arange(len(beyond)), rng.integers(problem.dim, size=len(beyond))] = steps + (steps > 0)
    for quantity, points in ("emulator", inside), ("emulator, extrapolating", beyond):
        with warnings.catch_warnings(action="ignore"):
            (low, high), truth = emulator.predict(points).interval(0.95), problem.target(points)
        held[quantity] = float(np.mean((low <= truth) & (truth <= high)))
    return held
