"""The next run of a search on formulas: the most expected improvement per cost, and Newton's steps while they pay."""

from collections.abc import Sequence

import numpy as np

from mfbo.acquisition import ExpectedImprovement
from mfbo.arrays import Array
from mfbo.tasks.optimize import heuristics
from mfbo.tasks.optimize.constrained import ConstrainedAcquisition
from mfbo.tasks.optimize.step import Choice, Step
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: A gain below this share of the objective's spread is rounding.
ROUNDING = 1e-10
#: A step to the recommendation has paid if it gave this share of what it promised.
PAID = 0.3
POWER = 0.5


def discount_cheap(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array:
    """Cheap runs remove variance that a run at the target would also remove, so they are priced at a root."""
    costs = np.array([surrogate.study.cost(level) or 0 for level in levels]) / (surrogate.reserve or np.inf)
    return POWER * np.log(np.clip(costs, 0.01, 1)) if surrogate.reserve else np.zeros(len(levels))


def converge(step: Step, choice: Choice) -> Choice | None:
    """Run the recommendation in place of another run at the target: always while that pays, else every other time."""
    surrogate = step.surrogate
    if surrogate.objective_count > 1 or surrogate.noisy or surrogate.awaits_target or not len(surrogate.front):
        return None
    if surrogate.target not in step.levels or (choice.level < surrogate.target and not stalled(step, choice)):
        return None
    best, runs = surrogate.estimates.mean[surrogate.front[0], 0], len(surrogate.estimates.rows)
    last = surrogate.notes.get("converging", {"runs": -1, "paid": np.inf})
    if runs <= last["runs"] + 1 and best > last["paid"]:
        return None
    before, after = surrogate.means(np.vstack([surrogate.front_values, surrogate.recommendations]))[:, 0]
    allowed = surrogate.cost_model.score(None, [surrogate.target])(surrogate.recommendations)[0, 0] > -np.inf
    if not allowed or before - after <= max(ROUNDING * surrogate.spreads[0], step.tolerance or 0):
        return None
    surrogate.notes["converging"] = {"runs": runs, "paid": float(best - PAID * (before - after))}
    return Choice(surrogate.recommendations[0], surrogate.target, max(choice.worth, np.log(before - after)), "refine")


def stalled(step: Step, choice: Choice) -> bool:
    return choice.worth < np.log(heuristics.STALL * step.surrogate.spreads[0])


def choose(surrogate: OptimizationSurrogate, levels: Sequence[float], tolerance: float | None) -> Choice:
    step = Step(surrogate, levels, tolerance, [discount_cheap])
    best = step.search(ConstrainedAcquisition(surrogate, ExpectedImprovement()), "search")
    return converge(step, best) or best
