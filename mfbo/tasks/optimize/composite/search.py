"""The next run of a search on formulas: the most expected improvement per cost, and Newton's steps while they pay."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.distance import cdist

from mfbo.acquisition import ExpectedImprovement
from mfbo.arrays import Array
from mfbo.tasks.costs import LevelGain
from mfbo.tasks.optimize import heuristics
from mfbo.tasks.optimize.composite.surrogate import FormulaSurrogate
from mfbo.tasks.optimize.constrained import ConstrainedAcquisition
from mfbo.tasks.optimize.step import Choice, Step
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: A gain below this share of the objective's spread is rounding.
ROUNDING = 1e-10
#: A step to the recommendation has paid if it gave this share of what it promised.
PAID = 0.3
#: It takes only every third run if it promises less than this share of what another run does.
MINOR = 0.25
#: A cheap run's gain is divided by this power of its share of the target's cost.
FAVOUR = 0.3
#: Cheap runs in a row may cost this share of one at the target.
STREAK = 0.8
#: So many of the target's first runs are compared with a cheap one, within this distance per root of the inputs.
COMPARED, NEARBY = 6, 0.03


def favour_cheap(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array:
    """A cheap run also teaches about the points around it, which its gain leaves out; the cheaper, the more so."""
    shares = np.array([surrogate.study.cost(level) or 0 for level in levels]) / (surrogate.reserve or np.inf)
    return -FAVOUR * np.log(np.clip(shares, 0.01, 1)) * (surrogate.objective_count == 1)


def discount_bounds(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array:
    """Only at the target. Cheap runs can afford to look there."""
    return heuristics.discount_bounds(surrogate, values, levels) * np.equal(levels, surrogate.target)


def _target_is_due(surrogate: OptimizationSurrogate) -> bool:
    """Whether cheap runs have cost as much as one at the target since the last. Only it shows if they mislead."""
    return sum(request.cost for request in surrogate.cheap_streak) >= STREAK * surrogate.reserve > 0


def compare(surrogate: OptimizationSurrogate, levels: Sequence[float]) -> Choice | None:
    """A cheap run where the target has just been run, unless one is nearby. Only such pairs test the link."""
    study, runs = surrogate.study, surrogate.runs
    at_target = runs.values[runs.ok & (runs.levels == surrogate.target)]
    cheap = [level for level in levels if level < surrogate.target]
    if not cheap or not 0 < len(at_target) <= COMPARED or study.fidelities.continuous:
        return None
    level, values = cheap[-1], at_target[-1:]
    made = [runs.values[runs.levels == level], *(own.values for own in study.pending if own.level == level)]
    gap = cdist(*map(study.space.features, (values, np.vstack(made)))).min(initial=np.inf)
    wanted = gap > NEARBY * np.sqrt(study.space.dim) and (study.cost(level) or 0) < surrogate.reserve / 3
    if wanted and surrogate.region.allows(values)[0] and _can_run(surrogate, values, level):
        return Choice(values[0], level, np.inf, "compare")
    return None


def _can_run(surrogate: OptimizationSurrogate, values: Array, level: float) -> bool:
    return bool(surrogate.cost_model.score(None, [level])(values)[0, 0] > -np.inf)


def converge(step: Step, choice: Choice) -> Choice | None:
    """Run the recommendation in place of another run at the target: always while that pays, else every other time."""
    surrogate, spread = step.surrogate, step.surrogate.spreads[0]
    if surrogate.objective_count > 1 or surrogate.noisy or surrogate.awaits_target:
        return None
    recommended, target = surrogate.recommendations, surrogate.target
    wanted = choice.level == target or choice.worth < np.log(heuristics.STALL * spread)
    if not wanted or target not in step.levels or not _can_run(surrogate, recommended, target):
        return None
    if surrogate.log_feasible(surrogate.study.space.features(recommended))[0] < np.log(0.4):
        return None
    if len(surrogate.front):
        best = surrogate.estimates.mean[surrogate.front[0], 0]
        promise = -np.diff(surrogate.means(np.vstack([surrogate.front_values, recommended]))[:, 0])[0]
    else:
        best, promise = np.inf, spread
    if promise <= max(ROUNDING * spread, step.tolerance or 0):
        return None
    runs = int(np.count_nonzero(surrogate.runs.levels == target))
    last = surrogate.notes.get("converging", {"runs": -np.inf})
    minor = np.log(promise / MINOR) < choice.worth
    if runs <= last["runs"] + 1 + minor and (minor or best > last["paid"]):
        return None
    surrogate.notes["converging"] = {"runs": runs, "paid": float(min(best - PAID * promise, 1e300))}
    return Choice(recommended[0], target, max(choice.worth, np.log(promise)), "refine")


def gain_of(surrogate: FormulaSurrogate) -> LevelGain:
    """A cheap run is worth the improvement of the objective's mean that it might bring."""

    @cache
    def acquisition(level: float) -> ConstrainedAcquisition:
        own = ConstrainedAcquisition(surrogate, ExpectedImprovement())
        if level < surrogate.target and surrogate.objective_count == 1:
            own.posteriors = [replace(surrogate.posteriors[0], after=level), *own.posteriors[1:]]
        return own

    return lambda x, levels: np.hstack([acquisition(level)(x, [level]) for level in levels])


def choose(surrogate: FormulaSurrogate, levels: Sequence[float], tolerance: float | None) -> Choice:
    if comparison := compare(surrogate, levels):
        return comparison
    if surrogate.target in levels and _target_is_due(surrogate):
        levels = [surrogate.target]
    step = Step(surrogate, levels, tolerance, [favour_cheap, discount_bounds])
    best = step.search(gain_of(surrogate), "search")
    other = heuristics.restart(step, best) or best
    choice = converge(step, other) or other
    heuristics.note_restart_share(surrogate, choice.level, choice.origin == "restart")
    return choice
