"""Credible intervals of `mfbo.calibrate`. The truth is drawn from the prior, so exact ones hold 95% of the time.

Inputs that the measurements say little about are easily held, so each posterior's narrowest interval is also counted
alone. Calibrations that warned are counted too, and one without samples has missed.
"""

import warnings

import numpy as np

import mfbo
from benchmarks.coverage.family import Problem, draw
from mfbo.tasks.calibrate import CalibrationWarning


def calibrated(problem: Problem, method: str) -> tuple[mfbo.CalibrationResult, np.ndarray]:
    """A posterior from two to five outputs, each measured to between 3% and 30% of its spread; and the truth."""
    rng = problem.rng(40)
    outputs = [draw(problem.seed, output) for output in range(rng.integers(2, 6))]
    noise = np.array([output.spread for output in outputs]) * 10 ** rng.uniform(-1.5, -0.5)

    def cheap(x: np.ndarray) -> np.ndarray:
        return np.column_stack([output.cheap(x) for output in outputs])

    def target(x: np.ndarray) -> np.ndarray:
        return np.column_stack([output.target(x) for output in outputs])

    truth = rng.random(problem.dim)
    observed = rng.normal(target(truth[None])[0], noise)
    budgets = {"emulator": 10 + rng.uniform(2, 6) * problem.dim, "mlda": rng.uniform(500, 1500) * (1 + problem.dim)}
    simulator = mfbo.Simulator([cheap, target], costs=list(problem.costs), vectorized=True)
    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):
        options = {"noise_std": noise, "budget": budgets[method], "seed": problem.seed, "progress": False}
        return mfbo.calibrate(simulator, problem.bounds, observed, method=method, **options), truth


def trial(problem: Problem) -> dict[str, float]:
    shares = {}
    for method in ("emulator", "mlda"):
        result, truth = calibrated(problem, method)
        low, high = result.interval(0.95).to_numpy().T
        held = (low <= truth) & (truth <= high)
        shares[f"posterior, {method}"] = held.mean()
        shares[f"posterior, {method}, narrowest"] = held[np.argmin(high - low)]
    return shares
