"""Choose the method, and hand each request over to it."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.records import Request
from mfbo.samplers.diagnostics import ess_bulk
from mfbo.samplers.warmup import least_cost
from mfbo.space import Pool
from mfbo.space.copula import Correlations
from mfbo.tasks.base import BUDGET_SPENT, Proposal, Stop, Wait
from mfbo.tasks.calibrate import design
from mfbo.tasks.calibrate.chains import Chains, Diverged, Trace
from mfbo.tasks.calibrate.estimates import TOO_SHORT, ParameterDraws, from_chains, from_emulator, stand_in
from mfbo.tasks.calibrate.likelihood import GaussianLikelihood, OwnLikelihood
from mfbo.tasks.calibrate.problem import Problem
from mfbo.tasks.calibrate.result import CalibrationResult
from mfbo.tasks.calibrate.surrogate import MOST_RUNS, CalibrationSurrogate
from mfbo.tasks.convergence import CONVERGED, is_endless
from mfbo.tasks.costs import HOPELESS
from mfbo.tasks.rounds import queued
from mfbo.tasks.study import Study
from mfbo.threads import threads_for

log = logging.getLogger(__name__)

#: "auto" runs chains once the budget buys this many runs at the target, and as many again for every ten inputs.
CHAIN_RUNS = 400
#: The share of the budget that is meant for finding the posterior before the chains start.
WARM_UP = 0.1
#: An emulator that leads chains is trained until its error is this small, or its cost is that of so many target runs.
LEADING_ERROR, LEADING_RUNS = 0.15, 60
#: Chains that could not make this many steps are not begun, if an emulator can use the budget.
LEAST_STEPS = 12
#: By default no emulator leads chains over more inputs than this.
EMULATED_INPUTS = 12
#: No emulator takes more than this: its runs could not resolve them, and its time grows with their cube.
MOST_INPUTS = 30
#: Chains whose budget buys more runs at the target than the first, and that have no tolerance, stop at the second.
ENDLESS_RUNS, ENDLESS_TOLERANCE = 500_000, 0.02


@dataclass(frozen=True)
class CalibrationSettings:
    """What `Calibrate` was given, checked."""

    likelihood: GaussianLikelihood | OwnLikelihood
    method: str
    emulator: bool | None
    chains: int
    tolerance: float | None
    correlations: Correlations


def _has_emulated(study: Study) -> bool:
    """Whether an emulator has chosen a run. Only the first few hundred can be its."""
    return any(run.request.origin in ("search", "check") for run in study.evaluations[:MOST_RUNS])


def _plan_of(request: Request) -> dict[str, Any] | None:
    return request.tag if request.tag and "first" in request.tag else None


class Calibrator:
    """The planner of a calibration."""

    def __init__(self, study: Study, settings: CalibrationSettings) -> None:
        if isinstance(study.space, Pool):
            raise TypeError(f"prior must be a list or a dict of variables, not {study.space!r}: use Categorical.")
        if study.acquisition is not None:
            raise ValueError(
                f"acquisition={study.acquisition!r} is for optimisation: calibration has its own. Drop it."
            )
        self.settings, self.problem = settings, Problem(study.space, settings.likelihood, settings.correlations)
        self.joint = self.problem.prior.joint
        self.gaussian = isinstance(settings.likelihood, GaussianLikelihood)
        if study.model is not None and (not self.gaussian or settings.emulator is False):
            raise ValueError(f"model={study.model!r} is the emulator's, but this calibration has none. Drop it.")
        self.emulable = self.gaussian and self.problem.inputs <= MOST_INPUTS
        if self.problem.inputs > MOST_INPUTS:
            self._check_many_inputs(study)
        study.check_data(settings.likelihood.needs)
        self._needs: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._chains: Chains | None = None
        #: The plan of the latest chains in the evaluations searched so far, and how many those are.
        self._plan: dict[str, Any] | None = None
        self._searched = 0
        self._checked_steps = 0

    def _check_many_inputs(self, study: Study) -> None:
        """Refuse what could only spend the budget, and hours, for no posterior."""
        settings, costs = self.settings, study.fidelities.costs
        too_many = f"The prior has {self.problem.inputs} inputs that vary, but an emulator takes at most {MOST_INPUTS}"
        if settings.method == "emulator" or settings.emulator or study.model is not None:
            raise ValueError(f'{too_many}. Fix some of them, or use method="mlda" without emulator= or model=.')
        least = least_cost(self.problem.dim, costs[0], costs[-1]) if costs else 0.0
        if settings.method == "auto" and study.budget < least:
            raise ValueError(
                f"{too_many}, and chains need a budget of at least {least:.3g} to begin, not {study.budget:g}. "
                "Fix some of the inputs, or raise the budget."
            )

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if names not in self._needs:
            self._needs[names] = self.settings.likelihood.needs(names)
        return self._needs[names]

    def _latest_plan(self, study: Study) -> dict[str, Any] | None:
        if self.settings.method == "emulator":
            return None
        for evaluation in study.evaluations[self._searched :]:
            self._plan = _plan_of(evaluation.request) or self._plan
        self._searched = max(self._searched, len(study.evaluations))
        return next(filter(None, map(_plan_of, study.pending)), self._plan)

    def _chains_of(self, study: Study, plan: dict[str, Any]) -> Chains:
        """Raises `Diverged` if they cannot be rebuilt."""
        if self._chains is None or self._chains.plan != plan or self._chains.broken:
            # Threads could change the rounding in an emulator's fit, and with it every later request.
            with threads_for(0):
                self._chains = Chains(study, self.problem, plan)
        self._chains.catch_up(study)
        return self._chains

    def _trace(self, study: Study, plan: dict[str, Any]) -> Trace:
        """An amended run may have changed what the chains would have done."""
        if plan.get("recorded") and not study.amendments:
            return Trace.recorded(study, plan)
        return self._chains_of(study, plan).trace(study)

    def _method(self, study: Study) -> str:
        if self.settings.method != "auto":
            return self.settings.method
        runs = study.budget / (study.cost(study.fidelities.target) or study.budget)
        return "emulator" if self.emulable and runs < CHAIN_RUNS * max(1, self.problem.inputs / 10) else "mlda"

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        if plan := self._latest_plan(study):
            try:
                chains = self._chains_of(study, plan)
                if self._precise(study, chains):
                    return design.PRECISE if self.settings.tolerance else CONVERGED
                return chains.propose(study)
            except Diverged:
                return Wait() if study.pending else self._begin(study, plan["emulator"], again=True)
        if following := queued(study, self.problem.region):
            return following
        if trial := self._trial(study):
            return trial
        if self._method(study) == "emulator":
            return design.next_run(CalibrationSurrogate(study, self.problem), self.settings.tolerance)
        emulator, top = self._wants_emulator(study), study.cost(study.fidelities.target) or 0.0
        if emulator and not study.affords(LEAST_STEPS * self.settings.chains * top):
            return design.next_run(CalibrationSurrogate(study, self.problem), self.settings.tolerance)
        if emulator and study.spent < min(max(2 * WARM_UP * study.budget, 8 * top), LEADING_RUNS * top):
            proposal = design.next_run(CalibrationSurrogate(study, self.problem), LEADING_ERROR)
            if not isinstance(proposal, Stop):
                return proposal
        return Wait() if study.pending else self._begin(study, emulator)

    def _trial(self, study: Study) -> Proposal | Wait | None:
        """Single runs until the outputs' names are known, and every level's cost."""
        unpriced = study.fidelities.measured
        if not unpriced and self._method(study) == "emulator":
            return None
        for level in study.fidelities.ladder:
            if not unpriced and any(evaluation.ok.any() for evaluation in study.everything):
                break
            tried = [evaluation.ok.any() for evaluation in study.evaluations if evaluation.request.level == level]
            if not any(tried) and (len(tried) < HOPELESS or level == study.fidelities.target):
                if any(request.level == level for request in study.pending):
                    return Wait()
                return Proposal(self.joint.sample(1, study.rng("trial", study.next_id))[0], level, "start")
        return None

    def _wants_emulator(self, study: Study) -> bool:
        if self.settings.emulator is not None or not self.emulable:
            return bool(self.settings.emulator)
        if study.model is not None or _has_emulated(study):
            return True
        working = min(evaluation.request.level for evaluation in study.everything if evaluation.ok.any())
        cheapest, top = (study.cost(level) or 0.0 for level in (working, study.fidelities.target))
        poor = 2 * WARM_UP * study.budget < least_cost(self.problem.dim, cheapest, top)
        return self.problem.inputs <= EMULATED_INPUTS and (poor or bool(study.given))

    def _begin(self, study: Study, emulator: bool, again: bool = False) -> Proposal | Stop | Wait:
        plan = {
            "first": study.next_id,
            "chains": self.settings.chains,
            "emulator": emulator,
            "allowance": WARM_UP * study.remaining,
            "levels": study.fidelities.ladder,
            "costs": [study.cost(level) or study.budget / 1000 for level in study.fidelities.ladder],
            "blocks": study.vectorized,
            # Only a replay would notice that a user's own likelihood has been edited.
            "recorded": self.gaussian,
        }
        if study.remaining <= 0:
            return BUDGET_SPENT
        if again:
            log.warning("The stored chains cannot be continued by this version or likelihood, so new ones begin.")
        return self._chains_of(study, plan).propose(study)

    def _precise(self, study: Study, chains: Chains) -> bool:
        """Whether the means' standard errors are within the tolerance, as tested each time the chains grow by 10%."""
        steps = chains.steps(study)
        if steps < 16:
            return False
        steps = int(1.1 ** int(np.log(steps) / np.log(1.1)))
        if steps != abs(self._checked_steps):
            tolerance = self.settings.tolerance or ENDLESS_TOLERANCE * is_endless(study, ENDLESS_RUNS)
            draws = chains.trace(study).states[steps // 20 + 4 : steps].swapaxes(0, 1)
            enough = tolerance and ess_bulk(draws).min() >= tolerance**-2
            self._checked_steps = steps if enough else -steps
        return self._checked_steps > 0

    def result(self, study: Study) -> CalibrationResult:
        plan = self._latest_plan(study)
        begun = not plan and _has_emulated(study)
        emulated = not plan and (self._method(study) == "emulator" or (self.settings.method == "auto" and begun))

        def estimate() -> ParameterDraws:
            if plan:
                try:
                    return from_chains(study, self.problem, plan, self._trace(study, plan))
                except Diverged:
                    reason = "The stored chains cannot be rebuilt by this version"
                    if self.emulable:
                        return stand_in(CalibrationSurrogate(study, self.problem), reason)
                    return ParameterDraws.nothing(self.problem, f"{reason}.")
            if emulated:
                return from_emulator(CalibrationSurrogate(study, self.problem))
            if begun:
                return stand_in(CalibrationSurrogate(study, self.problem), TOO_SHORT.format(0))
            return ParameterDraws.nothing(self.problem)

        shown = self.problem.without_penalties(study) if emulated and study.stop_reason else study
        return CalibrationResult(shown, self.problem, "emulator" if emulated else "mlda", estimate)
