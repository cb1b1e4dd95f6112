"""Find the best inputs for a simulator."""

from typing import Any, Unpack

from mfbo.api.options import Options, run_task
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.optimize import Maximize, Minimize, OptimizationResult
from mfbo.tasks.robust import RobustResult


def minimize(
    simulator: Any,
    space: Any,
    *,
    budget: float,
    objective: Any = None,
    constraints: Any = None,
    input_constraints: Any = None,
    tolerance: float | None = None,
    quantile: float | None = None,
    chance: float | None = None,
    correlations: CorrelationsLike = None,
    x0: Any = None,
    **options: Unpack[Options],
) -> OptimizationResult | RobustResult:
    """The lowest value of the simulator's target level that `budget` can find and verify.

    Parameters
    ----------
    simulator
        A `Simulator`, or a function of x that costs 1.
    space
        A list or a dict of variables, or a `Pool`. A distribution is an input that nobody chooses.
    budget
        The most that may be spent, in the units of the simulator's costs.
    objective, constraints, input_constraints, tolerance, quantile, chance, correlations, x0
        See `mfbo.tasks.Minimize`.
    options
        See `Loop` and `Loop.run`.
    """
    task = Minimize(objective, constraints, input_constraints, tolerance, quantile, chance, correlations, x0=x0)
    return run_task(minimize, task, simulator, space, budget, options)


def maximize(
    simulator: Any,
    space: Any,
    *,
    budget: float,
    objective: Any = None,
    constraints: Any = None,
    input_constraints: Any = None,
    tolerance: float | None = None,
    quantile: float | None = None,
    chance: float | None = None,
    correlations: CorrelationsLike = None,
    x0: Any = None,
    **options: Unpack[Options],
) -> OptimizationResult | RobustResult:
    """As `minimize`, for the highest value."""
    task = Maximize(objective, constraints, input_constraints, tolerance, quantile, chance, correlations, x0=x0)
    return run_task(maximize, task, simulator, space, budget, options)
