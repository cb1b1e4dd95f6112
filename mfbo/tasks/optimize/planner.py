"""An optimisation from start to end, and what it guarantees whatever the acquisition.

1. No run is started that the budget cannot pay for, and cheap runs leave enough for one at the target.
2. The last run is at the target, and is the one expected to give the best answer. A tolerance ends the search
   only once no such run is expected to gain more.
3. Undeclared noise is looked for by a repeat, and a noisy answer is confirmed by several.
4. With an endless budget and no tolerance, the search ends once its answer has long stopped improving.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mfbo.acquisition import ExpectedImprovement
from mfbo.acquisition.plugins import as_acquisition
from mfbo.records import Request
from mfbo.space.region import Region
from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Proposal, Stop, Wait
from mfbo.tasks.chosen_level import CHOSEN, spread_at
from mfbo.tasks.convergence import CONVERGED, is_endless, overlong
from mfbo.tasks.explanation import Chances
from mfbo.tasks.optimize import confirmation, heuristics, workers
from mfbo.tasks.optimize.baseline import baseline_values, next_baseline
from mfbo.tasks.optimize.chances import chances
from mfbo.tasks.optimize.constrained import ConstrainedAcquisition
from mfbo.tasks.optimize.goal import Goal
from mfbo.tasks.optimize.result import OptimizationResult
from mfbo.tasks.optimize.rounds import next_in_round, propose_round
from mfbo.tasks.optimize.stagnation import has_stagnated
from mfbo.tasks.optimize.start import starting_run
from mfbo.tasks.optimize.step import Choice, Step
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.repeats import already_run
from mfbo.tasks.start import farthest
from mfbo.tasks.study import Study

#: Budget that the last run at the target cannot use goes on cheap runs, down to this share of its gain per cost.
LEFTOVER_WORTH = 1 / 30
#: The target is run this often before a small expected gain is believed.
LEAST_RUNS = 4
WITHIN_TOLERANCE = Stop("the expected gain fell below the tolerance")


class Optimizer:
    def __init__(self, study: Study, goal: Goal, input_constraints: Any, tolerance: float | None) -> None:
        self.goal, self.tolerance = goal, tolerance
        _check(study, goal)
        at_target = any(block.request.level == study.fidelities.target for block in study.given if block.request.id < 0)
        study.check_data(self.needs if at_target else self.cheap_needs)
        self.region = Region(study.space, input_constraints)
        self.x0 = baseline_values(goal.x0, study, self.region)
        default = study.acquisition is None or study.acquisition == "improvement"
        self.acquisition = None if default else as_acquisition(study.acquisition)
        self._latest = self._new_surrogate(study)

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.goal.needs(names)

    def cheap_needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.goal.cheap_needs(names)

    def _new_surrogate(self, study: Study) -> OptimizationSurrogate:
        return OptimizationSurrogate(study, self.goal, self.region)

    def _surrogate(self, study: Study) -> OptimizationSurrogate:
        """A result and the proposal after it share one fit."""
        latest = self._latest.study
        if (len(latest.evaluations), latest.next_id) != (len(study.evaluations), study.next_id):
            self._latest = self._new_surrogate(study)
        return self._latest

    def result(self, study: Study) -> OptimizationResult:
        surrogate = self._surrogate(study)
        return OptimizationResult(study, surrogate, partial(starting_run, surrogate))

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        following = next_in_round(study, self.region)
        if following and _runs_allowed(study) >= 2 and not workers.is_blind(study):
            return following
        surrogate = self._surrogate(study)
        levels, target, members = surrogate.levels, surrogate.target, self.region.members
        if target not in levels:
            return BUDGET_SPENT
        if ending := overlong(study):
            return ending
        if first := next_baseline(surrogate, self.x0):
            return first
        if members is not None and not surrogate.noisy and already_run(study, surrogate.runs, members, target).all():
            return confirmation.check_noise(surrogate) or EXHAUSTED
        if _runs_allowed(study) < 2:
            levels = [target]
        if levels[0] == surrogate.levels[0] and (start := starting_run(surrogate)):
            return start
        cost = surrogate.reserve
        # How many more runs the target can have.
        left = np.floor(min(study.remaining / cost + 1e-9 if cost else np.inf, _runs_allowed(study)))
        if workers.is_blind(study) or (left < 2 and levels == [target] and workers.last_run_waits(surrogate)):
            return Wait()
        if not surrogate.modelled:
            return _spread(surrogate, levels)
        if surrogate.noisy and left <= confirmation.repeats(surrogate.committed_runs + left) < np.inf:
            return confirmation.confirm(surrogate, left, study.can_wait) or self._search(study, [target], last=True)
        if left >= 2 and (check := confirmation.check_noise(surrogate, left)):
            return check
        if self.tolerance is None and is_endless(study) and has_stagnated(surrogate):
            return confirmation.before_stopping(surrogate) or CONVERGED
        return self._search(study, levels, last=left < 2)

    def propose_at(self, study: Study, level: float) -> Proposal | Stop:
        """The best run at a level that the user has chosen."""
        surrogate = self._surrogate(study)
        if level == surrogate.target and (first := next_baseline(surrogate, self.x0)):
            return first
        if not surrogate.cost_model.affords(study.cost(level) or 0.0, level):
            # The user may spend what the search would keep for the target.
            surrogate = self._new_surrogate(study)
            surrogate.cost_model = replace(surrogate.cost_model, reserve=0.0)
        start = starting_run(surrogate)
        if start and start.level == level:
            return replace(start, tag=CHOSEN)
        if not surrogate.modelled or (start and surrogate.runs.ok.sum() < study.space.free.sum() + 2):
            spread = spread_at(study, surrogate.runs, self.region, level)
            return replace(spread, tag=CHOSEN) if isinstance(spread, Proposal) else spread
        choice = self._choose(surrogate, [level])
        if choice.worth == -np.inf:
            return BUDGET_SPENT if study.fidelities.measured else EXHAUSTED
        return replace(surrogate.proposal(choice.values, level, choice.origin), tag=CHOSEN)

    def chances(self, study: Study, request: Request) -> Chances:
        return chances(self._surrogate(study), request.values, request.level)

    def _search(self, study: Study, levels: Sequence[float], last: bool) -> Proposal | Stop | Wait:
        surrogate, choice = self._surrogate(study), None
        room = workers.room_at_target(study, levels[0]) if len(levels) > 1 else np.inf
        if room <= 0:
            choice = self._choose(surrogate, levels[:-1])
        elif room < np.inf and not last and workers.target_lags(surrogate):
            choice = self._choose(surrogate, levels[-1:])
        if choice is None or choice.worth == -np.inf:
            choice = self._choose(surrogate, levels)
        if last and (choice.level == surrogate.target or choice.worth == -np.inf):
            choice = self._with_leftover(surrogate, levels, choice) or Step(surrogate, levels).confirm()
        if choice.worth == -np.inf:
            return BUDGET_SPENT if study.fidelities.measured else EXHAUSTED
        if self.tolerance and choice.worth < np.log(self.tolerance) and _settled(surrogate):
            # Little is left to learn, but the recommendation may still be better than anything verified.
            choice = Step(surrogate, levels).confirm()
            if choice.worth < np.log(self.tolerance):
                return confirmation.before_stopping(surrogate) or WITHIN_TOLERANCE
        most = 1 if choice.origin == "confirm" else max(room, 1) if choice.level == surrogate.target else np.inf
        return propose_round(surrogate, choice, most)

    def _with_leftover(self, surrogate: OptimizationSurrogate, levels: Sequence[float], best: Choice) -> Choice | None:
        """A cheap run that is worth less than the `best`, from budget that the last run at the target cannot use."""
        if len(levels) == 1 or best.worth == -np.inf:
            return None
        cheap = self._choose(surrogate, levels[:-1])
        return cheap if cheap.worth >= best.worth + np.log(LEFTOVER_WORTH) else None

    def _choose(self, surrogate: OptimizationSurrogate, levels: Sequence[float]) -> Choice:
        if self.acquisition is None:
            return heuristics.choose(surrogate, levels, self.tolerance)
        step = Step(surrogate, levels)
        choice = step.search(ConstrainedAcquisition(surrogate, self.acquisition), "search")
        if self.tolerance and not self.acquisition.in_objective_units:
            measured = step.search(ConstrainedAcquisition(surrogate, ExpectedImprovement()), "search")
            choice = choice._replace(worth=measured.worth)
        return choice


def _check(study: Study, goal: Goal) -> None:
    if study.model and study.model.vector:
        raise ValueError(f"model={study.model!r} is for vector fields, not objectives. Use it with fit or emulate.")
    if study.acquisition is not None and len(goal.objectives) > 1:
        raise ValueError("Several objectives are searched by their hypervolume: drop acquisition=.")


def _spread(surrogate: OptimizationSurrogate, levels: Sequence[float]) -> Proposal | Stop:
    """A run far from the others, at the cheapest level that gives an output which cannot yet be modelled."""
    study, runs = surrogate.study, surrogate.runs
    output = int(np.argmax(np.isfinite(runs.outputs).sum(axis=0) < 2))
    for level in (level for level in levels if surrogate.gives(output, level)):
        # Where only a constraint is unknown, the best cheap run is the likeliest answer, so it comes first.
        best = runs.values[np.argsort(runs.outputs[:, 0] * surrogate.signs[0])[:1]]
        fresh = output > 0 and (surrogate.region.allows(best) > already_run(study, runs, best, level))
        if len(values := best if fresh else farthest(study, runs, surrogate.region, level)):
            return Proposal(values[0], level, "start")
    return EXHAUSTED


def _settled(surrogate: OptimizationSurrogate) -> bool:
    return len(surrogate.front) > 0 and surrogate.estimates.counts.sum() >= LEAST_RUNS


def _runs_allowed(study: Study) -> float:
    """How many more runs the limits on runs and on time leave room for. A second is kept for choosing them."""
    if study.seconds_left == np.inf:
        return study.runs_left
    durations = [evaluation.seconds or 0.0 for evaluation in study.evaluations[-20:]]
    return min(study.runs_left, max((study.seconds_left - 1) / max(float(np.median(durations or [0])), 1e-3), 1))
