"""Each problem's best and typical loss, found by brute force and kept in a file."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from benchmarks.optimisation.problem import Problem, cube
from benchmarks.optimisation.quality import Reference, feasible, loss

SAMPLES_PER_LOCAL_SEARCH = 128
SIMPLEX_SIZES = (0.1, 0.03, 0.01)
FRONT_GENERATIONS = 40


def read_references(path: Path) -> dict[str, Reference]:
    return {name: Reference(**entry) for name, entry in json.loads(path.read_text()).items()} if path.exists() else {}


def complete_references(problems: Sequence[Problem], path: Path) -> dict[str, Reference]:
    """The references in `path`, after searching for and adding any that `problems` lack."""
    for problem in problems:
        if problem.name not in read_references(path):
            found = {problem.name: search(problem)}
            entries = {name: asdict(reference) for name, reference in (read_references(path) | found).items()}
            path.write_text(json.dumps(entries, indent=1) + "\n")
    return read_references(path)


def search(problem: Problem) -> Reference:
    points = qmc.Sobol(problem.dimension, seed=0).random(problem.samples)
    outputs = _simulate_all(problem, points)
    if problem.objectives > 1:
        return Reference(best=loss(problem, _front(problem, points, outputs)), typical=0.0)
    return Reference(best=_minimum(problem, points, outputs), typical=float(np.median(feasible(problem, outputs))))


def _simulate_all(problem: Problem, points: np.ndarray) -> np.ndarray:
    return np.array([problem.simulate(point, problem.top) for point in points])


def _minimum(problem: Problem, points: np.ndarray, outputs: np.ndarray) -> float:
    """Local searches from the best samples and from arbitrary ones; Nelder-Mead then settles any kink."""

    def outputs_at(point: np.ndarray) -> np.ndarray:
        return problem.simulate(np.clip(point, 0, 1), problem.top)

    def loss_at(point: np.ndarray) -> float:
        return loss(problem, outputs_at(point)[None])

    bounds, spread = cube(problem.dimension), outputs[:, 0].std()
    constraints = [{"type": "ineq", "fun": lambda point: -outputs_at(point)[1:]}] if problem.constraints else []
    ranked = points[np.argsort([loss(problem, row[None]) for row in outputs])]
    each = problem.samples // SAMPLES_PER_LOCAL_SEARCH // 2
    ends = [
        optimize.minimize(
            lambda point: outputs_at(point)[0] / spread,
            start,
            method="SLSQP",
            bounds=bounds,
            constraints=constraints,
            tol=1e-10,
            options={"eps": 1e-6, "maxiter": 40},
        ).x
        for start in [*ranked[:each], *points[:each]]
    ]
    best = np.clip(min([*ends, ranked[0]], key=loss_at), 0, 1)
    for size in SIMPLEX_SIZES:  # A simplex collapses on a ridge or a bound, so it is laid out afresh.
        simplex = np.vstack([best, best + size * np.diag(np.where(best < 0.5, 1, -1))])
        options = {"initial_simplex": simplex, "adaptive": True, "xatol": size / 1000, "fatol": np.inf}
        best = optimize.minimize(loss_at, best, method="Nelder-Mead", bounds=bounds, options=options).x
    return loss_at(best)


def _front(problem: Problem, points: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Resample round the non-dominated points at a shrinking radius."""
    generator = np.random.default_rng(0)
    for radius in np.geomspace(0.1, 0.001, FRONT_GENERATIONS):
        order = np.lexsort(outputs.T[::-1])
        kept = order[outputs[order, 1] <= np.minimum.accumulate(outputs[order, 1])]
        parents = points[generator.choice(kept, problem.samples // 4)]
        children = np.clip(generator.normal(parents, radius), 0, 1)
        points, outputs = (
            np.vstack([points[kept], children]),
            np.vstack([outputs[kept], _simulate_all(problem, children)]),
        )
    return outputs
