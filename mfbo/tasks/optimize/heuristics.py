"""Departures from "most gain per cost" that the default search makes. None applies to a user's acquisition.

No guarantee rests on them. `python -m benchmarks.optimisation.ablation` measures what each gains.
Those for a link that holds in only part of the space are in `breakdown`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from mfbo.acquisition import ExpectedImprovement
from mfbo.acquisition.lookahead import look_ahead
from mfbo.arrays import Array
from mfbo.space import Pool
from mfbo.tasks.optimize.breakdown import pair, probe
from mfbo.tasks.optimize.constrained import ConstrainedAcquisition
from mfbo.tasks.optimize.refinement import trust_region_step
from mfbo.tasks.optimize.restarts import Restart
from mfbo.tasks.optimize.step import Choice, Step
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: The search has stalled when a target run's cost buys less than this share of the objective's spread.
STALL = 1e-3
#: The log discount at a bound, and the share of the range over which it fades. The discount is in full only this far
#: from the recommendation.
BOUND_DISCOUNT, BOUND_MARGIN, BOUND_AWAY = 1.5, 0.2, 0.25
#: The log discount for a unit mean squared distance from the recommendation, in full from this many real inputs.
FAR_DISCOUNT, FAR_INPUTS = 16.0, 5
#: Restarts begin at a gain of this many stalls, and their share grows by a fifth with each e-fold fall, up to the most.
RESTART_FROM, RESTART_GROWTH, RESTART_MOST = 3.0, 0.2, 0.85
#: Their share is of about this many target runs' worth of recent spending.
RESTART_HORIZON = 4.0
#: A point is screened unless a cheap run lies within this share of the space's diagonal, or one would remove less than
#: this share of the target's variance there for a target run's cost.
SCREEN_NEARBY, SCREEN_RATE = 0.03, 0.3


def _log_stall(step: Step) -> float:
    return np.log(max(STALL * step.surrogate.spreads[0], step.tolerance or 0))


def shortlist(surrogate: OptimizationSurrogate) -> float | None:
    """Among separate candidates, a cheap run is worth making if it might reach the best four."""
    if surrogate.region.members is None or surrogate.limits:
        return None
    return float(surrogate.means(surrogate.ranked[:4]).max())


def _locality(surrogate: OptimizationSurrogate) -> float:
    """From 0 to 1: how far `discount_distance` applies. With few inputs, a budget can afford to look everywhere."""
    if len(surrogate.names) > 1 or surrogate.region.members is not None or not surrogate.posteriors[0].guidance:
        return 0.0
    return float(np.clip((surrogate.region.smooth.sum() - 1) / (FAR_INPUTS - 1), 0, 1))


def discount_bounds(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array | float:
    """A Gaussian process knows least at the bounds, so expected improvement visits them too often.

    Those that the recommendation is far from are discounted: by half as much where distance is discounted too, since
    the best designs often lie on bounds.
    """
    if surrogate.region.members is not None:
        return 0.0
    unit, homes = (surrogate.study.space.to_unit(rows) for rows in (values, surrogate.recommendations))
    edge = np.maximum(1 - np.minimum(unit, 1 - unit) / BOUND_MARGIN, 0)
    away = np.minimum(np.abs(unit - homes[:, None]).min(axis=0) / BOUND_AWAY, 1)
    return -BOUND_DISCOUNT * (1 - _locality(surrogate) / 2) * (edge**2 * away @ surrogate.region.smooth)[:, None]


def discount_distance(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array | float:
    """A link that was fitted near the recommendation promises too much far from it, and a miss there teaches little.

    The discount fades quickly as the cheap level comes to seem unrelated: the search must then roam.
    """
    if not (strength := FAR_DISCOUNT * _locality(surrogate) * surrogate.posteriors[0].guidance ** 3):
        return 0.0
    unit, home = (surrogate.study.space.to_unit(rows) for rows in (values, surrogate.recommendations))
    return -strength * ((unit - home)[:, surrogate.region.smooth] ** 2).mean(axis=1, keepdims=True)


def restart(step: Step, choice: Choice) -> Choice | None:
    """As the gains dwindle, spend a growing share on other basins."""
    surrogate, stall = step.surrogate, _log_stall(step)
    if surrogate.objective_count > 1 or (choice.worth >= stall and not len(surrogate.front)):
        return None
    share = min(RESTART_GROWTH * (np.log(RESTART_FROM) + stall - choice.worth), RESTART_MOST)
    spent = surrogate.notes.get("restarts", 0.0)
    # A search that is about to stop for its tolerance has no other use for the budget.
    stopping = step.tolerance and choice.worth < np.log(step.tolerance)
    if not stopping and (share <= 0 or spent > share or not surrogate.reserve):
        return None
    levels = step.levels
    if isinstance(surrogate.study.space, Pool):
        # A table's features foretell its rows too poorly for a long shot at the target.
        levels = [level for level in levels if level < surrogate.target] or levels
    restarts = Restart(surrogate, surrogate.posteriors[0])
    least = stall + np.log(1 if step.tolerance else 0.3)
    for gain in restarts.gains(wander=not step.tolerance):
        other = step.search(gain, "restart", levels, restarts.anchors, restarts.costs)
        # Cheap runs of little worth could go on for ever; a dear one need only beat the alternative.
        if other.worth > (min(least, choice.worth) if other.level == surrogate.target else least):
            return other
    return None


def note_restart_share(surrogate: OptimizationSurrogate, level: float, restarting: bool) -> None:
    """A moving average over the spending, in which no run counts as free."""
    cost = max((surrogate.study.cost(level) or 0.0) / (surrogate.reserve or np.inf), 0.05)
    spent = surrogate.notes.get("restarts", 0.0)
    surrogate.notes["restarts"] = float(spent - np.expm1(-cost / RESTART_HORIZON) * (restarting - spent))


def refine(step: Step, choice: Choice) -> Choice | None:
    """Once gains or moves are tiny, find the last digits with a model of the incumbent's neighbourhood alone."""
    surrogate = step.surrogate
    if surrogate.objective_count > 1 or choice.level < surrogate.target or not len(surrogate.front):
        return None
    move = np.ptp(surrogate.study.space.features(np.vstack([choice.values, surrogate.front_values])), axis=0).max()
    if choice.worth >= _log_stall(step) and move >= STALL:
        return None
    values = None if surrogate.awaits_target else trust_region_step(surrogate)
    return None if values is None else choice._replace(values=values, origin="refine")


def screen(step: Step, choice: Choice) -> Choice:
    """Under constraints, a cheap run goes before one at the target, unless one is nearby: it may rule the point out."""
    surrogate, study, cheaper = step.surrogate, step.surrogate.study, step.levels[:-1]
    if not surrogate.limits or choice.level < surrogate.target or not cheaper or choice.worth == -np.inf:
        return choice
    # In many inputs no cheap run is ever nearby, so screening ends once it has cost as much as it could spare.
    if sum(request.cost for request in surrogate.cheap_streak) >= surrogate.reserve > 0:
        return choice

    def log_shares(x: Array, levels: Sequence[float]) -> Array:
        looks = look_ahead(surrogate.posteriors[0], x, levels, surrogate.target, by_component=True)
        return np.log(np.column_stack([(look.correlation**2).mean(axis=0) for look in looks]) + 1e-300)

    rates = surrogate.cost_model.score(log_shares, cheaper)(choice.values[None])[0]
    cheap = [surrogate.runs.values[surrogate.runs.levels < surrogate.target], *(r.values for r in study.pending)]
    nearest = cdist(*map(study.space.features, (choice.values[None], np.vstack(cheap)))).min(initial=np.inf)
    nearby = surrogate.region.members is None and nearest < SCREEN_NEARBY * np.sqrt(study.space.dim)
    if nearby or np.exp(rates.max()) * surrogate.reserve < SCREEN_RATE:
        return choice
    return choice._replace(level=cheaper[rates.argmax()])


def choose(surrogate: OptimizationSurrogate, levels: Sequence[float], tolerance: float | None) -> Choice:
    """The default search's next run."""
    step = Step(surrogate, levels, tolerance, [discount_bounds])
    if paired := pair(step):
        return paired
    # Beside a shunned region the recommendation may well lie inside it, so it is not yet a value to beat.
    confirming = surrogate.plain and surrogate.shuns
    gain = ConstrainedAcquisition(surrogate, ExpectedImprovement(), confirming, shortlist(surrogate))
    best = replace(step, weights=[discount_bounds, discount_distance]).search(gain, "search")
    best = probe(step, best) or best
    restarting = restart(step, best)
    choice = screen(step, restarting or refine(step, best) or best)
    note_restart_share(surrogate, choice.level, restarting is not None)
    return choice
