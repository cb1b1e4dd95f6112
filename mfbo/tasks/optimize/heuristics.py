"""Departures from "most gain per cost" that the default search makes. None applies to a user's acquisition.

No guarantee rests on them. `python -m benchmarks.optimisation.ablation` measures what each gains.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from mfbo.acquisition import ExpectedImprovement
from mfbo.acquisition.lookahead import look_ahead
from mfbo.arrays import Array
from mfbo.space import Pool
from mfbo.tasks.optimize.constrained import ConstrainedAcquisition
from mfbo.tasks.optimize.refinement import trust_region_step
from mfbo.tasks.optimize.restarts import Restart
from mfbo.tasks.optimize.step import Choice, Step, Weight
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: The search has stalled when a target run's cost buys less than this share of the objective's spread.
STALL = 1e-3


def _log_stall(step: Step) -> float:
    return np.log(max(STALL * step.surrogate.spreads[0], step.tolerance or 0))


def _target_runs(surrogate: OptimizationSurrogate) -> int:
    return sum(run.request.level == surrogate.target for run in surrogate.study.evaluations)


def shortlist(surrogate: OptimizationSurrogate) -> float | None:
    """Among separate candidates, a cheap run is worth making if it might reach the best four."""
    if surrogate.region.members is None or surrogate.limits:
        return None
    return float(surrogate.means(surrogate.ranked[:4]).max())


def larger_start(surrogate: OptimizationSurrogate) -> float:
    """The starting design grows where there is more to learn: several outputs, or separate candidates."""
    return 1.35 if len(surrogate.names) > 1 or surrogate.region.members is not None else 1.0


def discount_bounds(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array | float:
    """A Gaussian process knows least at the bounds, though optima are no likelier there."""
    if surrogate.region.members is not None:
        return 0.0
    unit, homes = (surrogate.study.space.to_unit(rows) for rows in (values, surrogate.recommendations))
    edge = np.maximum(np.abs(unit - 0.5) - 0.3, 0) / 0.2
    away = np.minimum(4 * np.abs(unit - homes[:, None]).min(axis=0), 1)
    return -1.5 * (edge**2 * away @ surrogate.region.smooth)[:, None]


def discount_cheap(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array | float:
    """What a cheap run finds must still be verified, so once the target has been run it counts half."""
    if surrogate.objective_count > 1 or surrogate.limits or surrogate.region.members is not None:
        return 0.0
    return np.less(levels, surrogate.target) * np.log(0.5) * (_target_runs(surrogate) > 0)


def favour_cheap(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array | float:
    """Under constraints a cheap run also screens points out, so once the target has been run it counts double."""
    if surrogate.objective_count > 1 or not surrogate.limits:
        return 0.0
    return np.less(levels, surrogate.target) * np.log(2) * (_target_runs(surrogate) > 0)


def discount_cheap_front(surrogate: OptimizationSurrogate, values: Array, levels: Sequence[float]) -> Array | float:
    """Few of the points that cheap runs add to a predicted front will ever be verified, so they count a tenth."""
    return np.less(levels, surrogate.target) * np.log(0.1) * (surrogate.objective_count > 1)


def confirm_early(step: Step, choice: Choice) -> Choice | None:
    """Once the search stalls, run the target if the recommendation is clearly better than anything verified."""
    surrogate, stall = step.surrogate, _log_stall(step)
    if surrogate.objective_count > 1 or choice.worth >= stall:
        return None
    if surrogate.target not in step.levels or surrogate.awaits_target:
        return None
    verified = surrogate.estimates.mean[surrogate.front, 0].min(initial=np.inf)
    if verified - surrogate.means(surrogate.recommendations)[0, 0] < np.exp(stall):
        return None
    confirming = step.confirm()
    return confirming if confirming.worth > stall or not len(surrogate.front) else None


def restart(step: Step, choice: Choice) -> Choice | None:
    """As the gains dwindle, spend a growing share on other basins."""
    surrogate, stall = step.surrogate, _log_stall(step)
    if surrogate.objective_count > 1 or (choice.worth >= stall and not len(surrogate.front)):
        return None
    share = min((np.log(3) + stall - choice.worth) / 5, 0.85)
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
        other = step.search(gain, "restart", levels, restarts.anchors)
        # Cheap runs of little worth could go on for ever; a dear one need only beat the alternative.
        if other.worth > (min(least, choice.worth) if other.level == surrogate.target else least):
            return other
    return None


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


def exploit(step: Step, choice: Choice) -> Choice | None:
    """Every other run at the target is the recommendation: expected improvement prefers long shots to sure gains."""
    surrogate = step.surrogate
    if choice.level < surrogate.target or surrogate.objective_count > 1 or surrogate.limits:
        return None
    if not len(surrogate.front) or surrogate.awaits_target or _target_runs(surrogate) < 3:
        return None
    if surrogate.notes.get("exploited") == _target_runs(surrogate) - 1:
        return None
    verified, promised = surrogate.means(np.vstack([surrogate.front_values, surrogate.recommendations]))[:, 0]
    sure = np.log(max(verified - promised, 1e-300))
    score = surrogate.cost_model.score(None, [surrogate.target])
    worth = sure + score(surrogate.recommendations)[0, 0] + np.log(surrogate.reserve or 1.0)
    if worth <= max(choice.worth + np.log(0.25), _log_stall(step) + np.log(0.1)):
        return None
    surrogate.notes["exploited"] = _target_runs(surrogate)
    return choice._replace(values=surrogate.recommendations[0], origin="confirm")


def screen(step: Step, choice: Choice) -> Choice:
    """A cheap run in place of one at the target, where none has been made nearby: it may spare the dear one."""
    surrogate, study, cheaper = step.surrogate, step.surrogate.study, step.levels[:-1]
    if choice.level < surrogate.target or not cheaper or choice.worth == -np.inf:
        return choice
    posterior = surrogate.posteriors[0]

    def shares(x: Array, levels: Sequence[float]) -> Array:
        looks = look_ahead(posterior, x, levels, surrogate.target, by_component=True)
        return np.log(np.column_stack([(look.correlation**2).mean(axis=0) for look in looks]) + 1e-300)

    rates = surrogate.cost_model.score(shares, cheaper, step.least_cost)(choice.values[None])[0]
    cheap = [surrogate.runs.values[surrogate.runs.levels < surrogate.target], *(r.values for r in study.pending)]
    nearest = cdist(*map(study.space.features, (choice.values[None], np.vstack(cheap)))).min(initial=np.inf)
    nearby = surrogate.region.members is None and nearest < 0.03 * np.sqrt(study.space.dim)
    if nearby or np.exp(rates.max()) * surrogate.reserve < 0.3:
        return choice
    return choice._replace(level=cheaper[rates.argmax()])


def choose(surrogate: OptimizationSurrogate, levels: Sequence[float], tolerance: float | None) -> Choice:
    """The default search's next run."""
    weights: list[Weight] = [discount_bounds, discount_cheap, favour_cheap, discount_cheap_front]
    step = Step(surrogate, levels, tolerance, weights)
    gain = ConstrainedAcquisition(surrogate, ExpectedImprovement(), cheap_incumbent=shortlist(surrogate))
    best = step.search(gain, "search")
    rules: list[Callable[[Step, Choice], Choice | None]] = [confirm_early, restart, refine, exploit]
    choice = screen(step, next(filter(None, (rule(step, best) for rule in rules)), best))
    # The share of the last four target runs' worth of spending that went on restarts.
    cost = surrogate.study.cost(choice.level) or 0.0
    fading = 1 - np.exp(-max(cost / (surrogate.reserve or np.inf), 0.05) / 4)
    spent = surrogate.notes.get("restarts", 0.0)
    surrogate.notes["restarts"] = float(spent + fading * ((choice.origin == "restart") - spent))
    return choice
