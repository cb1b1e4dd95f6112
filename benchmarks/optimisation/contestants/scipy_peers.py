"""What an engineer does with SciPy alone. COBYQA is its derivative-free trust region on quadratic models."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from benchmarks.optimisation.problem import cube
from benchmarks.optimisation.trial import Trial

#: By start: the trust region's first and last radius on the unit cube.
TOP_ONLY_RADII = {"wide": (0.25, 0.01), "narrow": (0.1, 0.001)}
POLISH_RADII = {"design": (0.1, 0.005), "centre": (0.05, 0.001)}
CHEAP_RADII = 0.2, 0.01
#: The most of the budget that one search of a cheap level may take.
CHEAP_SHARE = 0.25

Level = Callable[[np.ndarray], float]


def cobyqa_top_only(trial: Trial, start: str) -> None:
    """COBYQA on the target level from the centre of the ranges, and then from random points."""
    generator, target = np.random.default_rng(trial.seed), _level(trial, trial.problem.top)
    point = np.full(trial.problem.dimension, 0.5)
    while True:
        _descend(target, point, TOP_ONLY_RADII[start])
        point = generator.random(len(point))


def scipy_recipe(trial: Trial, start: str) -> None:
    """Optimise the cheap level, polish that optimum on the target level, and begin again from a new design.

    The `design` start searches the cheapest level from the best point of a Latin hypercube. The `centre` start first
    tries the centre of the ranges instead, climbs through any levels between, and polishes in smaller steps.
    """
    problem, generator = trial.problem, np.random.default_rng(trial.seed)
    levels = [_level(trial, fidelity) for fidelity in range(problem.top + 1)]

    def best_of_design() -> np.ndarray:
        size = int(np.clip(1 / problem.cost(0), 2, 10 * problem.dimension))
        return min(qmc.LatinHypercube(problem.dimension, seed=generator).random(size), key=levels[0])

    point = np.full(problem.dimension, 0.5) if start == "centre" else best_of_design()
    while True:
        for fidelity in range(problem.top if start == "centre" else 1):
            most = max(int(CHEAP_SHARE * problem.budget / problem.cost(fidelity)), 2 * problem.dimension + 2)
            point = _descend(levels[fidelity], point, POLISH_RADII["design"] if fidelity else CHEAP_RADII, most)
        levels[-1](point)  # COBYQA moves a first point that is near a bound, and this one may be good enough.
        _descend(levels[-1], point, POLISH_RADII[start])
        point = best_of_design()


def _level(trial: Trial, fidelity: int) -> Level:
    """The objective at one level, paid for once at each point."""
    paid = cache(lambda point: trial.evaluate(point, fidelity).item())
    return lambda point: paid(tuple(point))


def _descend(level: Level, point: np.ndarray, radii: tuple[float, float], most: int = 10_000) -> np.ndarray:
    options = {"initial_tr_radius": radii[0], "final_tr_radius": radii[1], "maxfev": most}
    return optimize.minimize(level, point, method="COBYQA", bounds=cube(len(point)), options=options).x
