"""Moving five turbines about their planned sites, by PyWake with a coarse wind rose or a fine one."""

from functools import cache

import numpy as np

from benchmarks.optimisation.problem import Problem, cube, refined

#: Metres east and north. The first turbine stays, beside the substation.
PLANNED = np.array([[0, 330, -130, -330, 130], [0, 130, 330, -130, -330]])


@cache
def _model(fine: bool):
    from py_wake.deficit_models import BastankhahGaussianDeficit
    from py_wake.examples.data.hornsrev1 import V80, Hornsrev1Site
    from py_wake.superposition_models import SquaredSum
    from py_wake.wind_farm_models import PropagateDownwind

    # A coarse rose is paired with wider wakes, which cannot slip between its directions.
    wakes = BastankhahGaussianDeficit(k=0.032 if fine else 0.06)
    return PropagateDownwind(Hornsrev1Site(), V80(), wakes, SquaredSum())


def lost_income(moves: np.ndarray, fine: bool) -> float:
    """Minus the gigawatt-hours a year, less a charge for each cable to the substation."""
    east, north = PLANNED + np.pad(moves.reshape(2, -1), [(0, 0), (1, 0)])
    directions, speeds = np.arange(0, 360, 3 if fine else 15), np.arange(5, 24, 2 if fine else 4)
    energy = _model(fine).aep(east, north, wd=directions, ws=speeds)
    return 1.6e-3 * np.hypot(east, north).sum() - energy


PROBLEM = Problem(
    "wind_farm",
    refined(lost_income, False, True),
    cube(8, -120, 120),
    [0.04, 1],
    40,
    (0.3, 0.1, 0.03, 0.01),
    samples=2**12,
)
