"""Choose a reliability study's next run."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mfbo import checks
from mfbo.estimators.rare import RAREST
from mfbo.space import Pool
from mfbo.space.copula import Copula, Correlations
from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Proposal, Stop, Wait
from mfbo.tasks.convergence import CONVERGED, is_endless
from mfbo.tasks.reliability.design import next_round
from mfbo.tasks.reliability.estimate import LEVEL
from mfbo.tasks.reliability.limits import Constraints
from mfbo.tasks.reliability.region import WidenedRegion
from mfbo.tasks.reliability.result import ReliabilityResult
from mfbo.tasks.reliability.surrogate import ReliabilitySurrogate
from mfbo.tasks.reliability.unverified import UnverifiedRegion
from mfbo.tasks.rounds import begin_round, queued
from mfbo.tasks.start import every_level, opening
from mfbo.tasks.study import Study

WITHIN_TOLERANCE = Stop("the tolerance was reached")
#: With an endless budget and no tolerance, the relative half-width to stop at.
ENDLESS_TOLERANCE = 0.05
#: The target's starting runs, besides those that determine a plane if there is no cheap level.
START_RUNS = 3
#: The edge of a region where runs fail is looked for while its probability is above this share of the estimate.
NOTICEABLE = 0.02
#: The target keeps this share of what is spent: only its runs can show that a cheap level misleads.
TARGET_SHARE = 0.4
#: A tolerance is believed once sceptical rounds have added this share to the target's runs, and at least the fewest.
CHECKS, FEWEST_CHECKS = 0.25, 3
#: Meanwhile the estimate may stray by this many times the tolerance, as the model that chooses runs is a rough one.
LEEWAY = 1.5


class Claim(NamedTuple):
    """An estimate that seemed to meet the tolerance, and how many runs at the target it had."""

    probability: float
    runs: int


class ReliabilityPlanner:
    def __init__(
        self, study: Study, constraints: Constraints, correlations: Correlations, tolerance: float | None
    ) -> None:
        _check(study)
        self.space, self.constraints, self.tolerance = study.space, constraints, tolerance
        self.region = WidenedRegion(Copula(study.space, correlations))
        at_target = any(block.request.level == study.fidelities.target for block in study.given)
        study.check_data(self.needs if at_target else self.cheap_needs)
        self._latest = self._surrogate(study)

    def _surrogate(self, study: Study) -> ReliabilitySurrogate:
        return ReliabilitySurrogate(study, self.region, self.constraints)

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.constraints.bind(names, self.space)[0]

    def cheap_needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.constraints.cheap_needs(names, self.space)

    def result(self, study: Study) -> ReliabilityResult:
        # The estimate that met the tolerance is the one to hand over.
        same = len(self._latest.study.evaluations) == len(study.evaluations)
        surrogate = self._latest if same else self._surrogate(study)
        return ReliabilityResult(replace(study, evaluations=surrogate.study.evaluations), surrogate)

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        surrogate = self._latest = self._surrogate(study)
        if start := opening(surrogate, _start(surrogate)):
            return start
        # A failure ends a round, since its other runs may lie in the same place.
        failures = int(np.count_nonzero(~surrogate.runs.ok))
        if failures == surrogate.memory.get("failures") and (following := queued(study, self.region)):
            return following
        made, steering = int(np.count_nonzero(surrogate.training.levels == surrogate.target)), surrogate.steering
        claim, unverified = self._claim(surrogate, made), UnverifiedRegion.of(surrogate, surrogate.steering_event, 2048)
        if claim and self._borne_out(surrogate, claim, made, unverified.probability):
            return Wait() if study.pending and study.can_wait else WITHIN_TOLERANCE if self.tolerance else CONVERGED
        # A model can be sure, and wrong, that a region is safe. So every other round is sceptical.
        sceptical = bool(claim) or not surrogate.memory.get("sceptical", False)
        if unverified.probability > NOTICEABLE * steering.probability and (run := unverified.boundary_run(surrogate)):
            runs = [run]
        elif not (runs := next_round(surrogate, sceptical, bool(claim) or surrogate.target_is_due(TARGET_SHARE))):
            return BUDGET_SPENT if study.fidelities.measured else EXHAUSTED
        figures = [steering.probability, *steering.interval(LEVEL)]
        kept = {"claim": list(claim)} if claim else {}
        runs[0] = runs[0]._replace(tag={"estimate": figures})
        return begin_round(surrogate, runs, failures=failures, estimate=figures, sceptical=sceptical, **kept)

    def _allows(self, half_width: float, probability: float) -> bool:
        tolerance = self.tolerance or (ENDLESS_TOLERANCE if is_endless(self._latest.study) else None)
        return tolerance is not None and half_width <= max(tolerance * probability, RAREST)

    def _claim(self, surrogate: ReliabilitySurrogate, made: int) -> Claim | None:
        """The last round's, if the estimate has kept to it; or else a new one, if the tolerance seems to be met."""
        steering, before = surrogate.steering, surrogate.memory.get("claim")
        if before and self._allows(abs(steering.probability - before[0]) / LEEWAY, steering.probability):
            return Claim(*before)
        return Claim(steering.probability, made) if self._allows(steering.half_width, steering.probability) else None

    def _borne_out(self, surrogate: ReliabilitySurrogate, claim: Claim, made: int, unverified: float) -> bool:
        steering = surrogate.steering
        return (
            made - claim.runs >= max(FEWEST_CHECKS, CHECKS * claim.runs)
            and self._allows((steering.half_width + unverified / 2) / LEEWAY, steering.probability)
            and self._allows(float(np.ptp(surrogate.interval(LEVEL))) / 2, surrogate.reported.probability)
        )


def _start(surrogate: ReliabilitySurrogate) -> dict[float, int]:
    """A small design at the target, whose runs teach far more on the limit state than spread out."""
    sizes, target = every_level(surrogate), surrogate.target
    most = START_RUNS + (0 if len(sizes) > 1 else surrogate.copula.dim + 1)
    return {level: min(size, most) if level == target else size for level, size in sizes.items()}


def _check(study: Study) -> None:
    if isinstance(study.space, Pool):
        raise ValueError("reliability needs the inputs' distributions, such as stats.norm(10, 1), and not a Pool.")
    if study.acquisition is not None:
        checks.one_of("acquisition", study.acquisition, ["variance"])
