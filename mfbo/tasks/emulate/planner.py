"""Choose an emulation's next run."""

from dataclasses import replace
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.acquisition.lookahead import Acquisition
from mfbo.acquisition.plugins import as_acquisition
from mfbo.space.copula import Copula, Correlations
from mfbo.space.region import Region
from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Proposal, Stop, Wait
from mfbo.tasks.convergence import CONVERGED, is_endless
from mfbo.tasks.emulate.aim import Aim
from mfbo.tasks.emulate.design import next_round
from mfbo.tasks.emulate.result import EmulationResult
from mfbo.tasks.emulate.surrogate import EmulationSurrogate
from mfbo.tasks.repeats import already_run
from mfbo.tasks.rounds import PlannedRun, begin_round, queued
from mfbo.tasks.start import every_level, opening
from mfbo.tasks.study import Study

ACCURATE = Stop("the accuracy was reached")
#: With an endless budget and no accuracy, the error to stop at, as a share of each output's spread.
ENDLESS_ACCURACY = 1e-3
#: The target keeps this share of what is spent: only its runs can show that a cheap level misleads.
TARGET_SHARE = 0.3
#: Until the cheapest level is predicted well, nothing can show how the target follows it, and a link that is not
#: linear is never found. So it is learnt for its own sake, up to this share of the budget and this many runs per input.
SURVEY_SHARE, SURVEY_RUNS = 0.35, 40
#: Once the target is out of reach, at most this many runs spend what is left on cheaper levels.
MOST_LEFTOVER_RUNS = 50


class Learner:
    """The planner of an emulation."""

    def __init__(self, study: Study, aim: Aim, input_constraints: Any, correlations: Correlations) -> None:
        self.aim, self.region = aim, Region(study.space, input_constraints)
        self.joint = Copula(study.space, correlations).joint
        self.acquisition = _acquisition(study.acquisition)
        study.check_data(aim.needs)
        self._latest = EmulationSurrogate(study, self.region, aim, self.joint)

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.aim.needs(names)

    def result(self, study: Study) -> EmulationResult:
        # The emulator that confirmed the accuracy is the one to hand over.
        same = len(self._latest.study.evaluations) == len(study.evaluations)
        surrogate = self._latest if same else EmulationSurrogate(study, self.region, self.aim, self.joint)
        return EmulationResult(replace(study, evaluations=surrogate.study.evaluations), surrogate)

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        endless = not self.aim.stops and is_endless(study)
        aim = replace(self.aim, relative={None: ENDLESS_ACCURACY}) if endless else self.aim
        surrogate = self._latest = EmulationSurrogate(study, self.region, aim, self.joint)
        if start := opening(surrogate, every_level(surrogate)):
            return start
        if _leftovers_spent(study):
            return BUDGET_SPENT
        # A failure ends a round, since its other runs may lie in the same place.
        failures = int(np.count_nonzero(~surrogate.runs.ok))
        if failures == surrogate.memory.get("failures") and (following := queued(study, self.region)):
            return following
        members, target = self.region.members, surrogate.target
        if members is not None and not surrogate.noisy and already_run(study, surrogate.runs, members, target).all():
            return EXHAUSTED
        accurate = surrogate.meets(*surrogate.steering_errors)
        if accurate and target in surrogate.levels and (again := surrogate.repeat()) is not None:
            return Proposal(again, target, "confirm")
        if accurate and surrogate.borne_out and surrogate.meets(*surrogate.reported_errors):
            return CONVERGED if endless else ACCURATE
        runs = self._round(surrogate, check=accurate and not surrogate.borne_out)
        error = float(np.divide(*surrogate.steering_errors).max())
        return begin_round(surrogate, runs, failures=failures, relative_error=error) if runs else BUDGET_SPENT

    def _round(self, surrogate: EmulationSurrogate, check: bool) -> list[PlannedRun]:
        """With `check`, one run at the target, to test an accuracy that the model claims."""
        study, target, cheapest = surrogate.study, surrogate.target, surrogate.levels[0]
        if check and (runs := next_round(surrogate, [target], target, self.acquisition)):
            return runs[:1]
        if (
            cheapest < target
            and study.committed(cheapest, surrogate.cost_model.floor) < SURVEY_SHARE * study.budget
            and np.count_nonzero(surrogate.runs.levels == cheapest) < SURVEY_RUNS * study.space.free.sum()
            and surrogate.unresolved(cheapest)
            and (runs := next_round(surrogate, [cheapest], cheapest, None))
        ):
            return runs
        first_level = target if surrogate.target_is_due(TARGET_SHARE) else None
        return next_round(surrogate, surrogate.levels, target, self.acquisition, first_level)


def _leftovers_spent(study: Study) -> bool:
    target = study.fidelities.target
    latest = [*(e.request for e in study.evaluations[-MOST_LEFTOVER_RUNS:]), *study.pending][-MOST_LEFTOVER_RUNS:]
    cheap_runs = sum(request.level < target for request in latest)
    return cheap_runs == MOST_LEFTOVER_RUNS and not study.affords(study.cost(target) or 0)


def _acquisition(given: Any) -> Acquisition | None:
    if given is None or isinstance(given, str):
        checks.one_of("acquisition", given or "variance", ["variance"])
        return None
    return as_acquisition(given)
