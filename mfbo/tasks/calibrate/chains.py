"""Drive the MLDA sampler with a study's runs. Its state follows from them, so a stored study is resumed by replay.

A result needs only the draws. Those are kept in the requests' tags, so that it is read without a replay.
"""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mfbo.arrays import Array
from mfbo.fidelities import ContinuousFidelity
from mfbo.records import Evaluation
from mfbo.samplers.hierarchy import Answers, Batch, Hierarchy
from mfbo.samplers.mlda import MLDA
from mfbo.tasks.base import BUDGET_SPENT, Proposal, Stop, Wait
from mfbo.tasks.calibrate.likelihood import GaussianLikelihood
from mfbo.tasks.calibrate.problem import Problem
from mfbo.tasks.calibrate.surrogate import CalibrationSurrogate
from mfbo.tasks.penalties import without_penalties
from mfbo.tasks.study import Study


class Diverged(Exception):
    """The stored runs are not those that the sampler asks for, as after a change of library or of likelihood."""


def _levels(study: Study, plan: dict[str, Any]) -> list[float]:
    """The levels that a plan's chains use. One of format 1 does not list them, and took four settings of a range."""
    fidelities = study.fidelities
    released = (
        fidelities.snap(np.linspace(0, 1, 4)) if isinstance(fidelities, ContinuousFidelity) else fidelities.ladder
    )
    return plan.get("levels", released)


def before_chains(study: Study, plan: dict[str, Any]) -> Study:
    return replace(study, evaluations=study.evaluations[: plan["first"]], pending=())


class Trace(NamedTuple):
    #: (steps, chains, dim)
    states: Array
    #: `Chains.status` at the last step.
    status: dict[str, Any]

    @staticmethod
    def recorded(study: Study, plan: dict[str, Any]) -> "Trace":
        """From the tags of the requests that followed each step."""
        requests = [*(evaluation.request for evaluation in study.evaluations[plan["first"] :]), *study.pending]
        tags = [own.tag for own in sorted(requests, key=lambda own: own.id) if own.tag and "states" in own.tag]
        return Trace(np.array([z for tag in tags for z in tag["states"]]), tags[-1]["status"] if tags else {})


class Chains:
    """The sampler that began at request `plan["first"]`. `plan` is kept as that request's tag."""

    def __init__(self, study: Study, problem: Problem, plan: dict[str, Any]) -> None:
        self.problem, self.plan = problem, plan
        before = before_chains(study, plan)
        worked = next(evaluation for evaluation in before.everything[::-1] if evaluation.ok.any())
        self.names = problem.likelihood.names(worked.names)
        self.surrogate = CalibrationSurrogate(before, problem) if plan["emulator"] else None
        #: The study's level for each of the sampler's; None is the emulator.
        self.levels: list[float | None] = [*([None] if self.surrogate else []), *_levels(study, plan)]
        costs = [*([0.0] if self.surrogate else []), *plan["costs"]]
        hierarchy = Hierarchy(
            problem.likelihood.function(self.names), problem.dim, problem.inputs, len(self.names), costs
        )
        self.sampler = MLDA(hierarchy, plan["chains"], study.rng("chains", plan["first"]))
        particles = self.surrogate.particles(300 + 30 * problem.dim) if self.surrogate else None
        self._steps = self.sampler.run(plan["allowance"], particles)
        #: For each of the sampler's states, how many requests had been told when it was reached.
        self._told: list[int] = []
        #: The id of the open batch's first request.
        self._first = plan["first"]
        #: Whether the sampler was interrupted in mid-step, after which it must be rebuilt.
        self.broken = False
        self._open(next(self._steps), study)

    def _open(self, batch: Batch, study: Study) -> None:
        while (level := self.levels[batch.level]) is None:
            assert self.surrogate is not None
            batch = self._steps.send(Answers(self.surrogate.outputs(batch.z), 0.0))
        self._batch, self._level, self._values = batch, level, self.problem.values(batch.z)
        self._block = self.plan["blocks"]
        self._end = self._first + (1 if self._block else len(batch.z))
        self._told += [self._first] * (len(self.sampler.states) - len(self._told))

    def catch_up(self, study: Study) -> None:
        """Give the sampler every batch that `study` has completed."""
        self.broken = True
        # No request of a batch is made until the one before is all told, so each batch is told without gaps.
        while len(study.evaluations) >= self._end:
            told = sorted(study.evaluations[self._first : self._end], key=lambda evaluation: evaluation.request.id)
            self._check(told)
            outputs = np.concatenate([evaluation.select(self.names) for evaluation in told])
            # Penalties are large round numbers. Looking for them in every batch would take longer than the sampler.
            if (np.abs(outputs) >= 99).any() and (np.nan_to_num(outputs, nan=0.5) % 1 == 0).any():
                told = self._without_penalties(replace(study, given=(), evaluations=told))
            usable = np.concatenate([evaluation.ok for evaluation in told]) & np.isfinite(outputs).all(axis=1)
            self._first = self._end
            answers = Answers(np.where(usable[:, None], outputs, np.nan), sum(evaluation.cost for evaluation in told))
            self._open(self._steps.send(answers), study)
        self.broken = False

    def _without_penalties(self, batch: Study) -> list[Evaluation]:
        if isinstance(self.problem.likelihood, GaussianLikelihood):
            return self.problem.without_penalties(batch).everything
        # The user's own likelihood has the last word on the target's outputs.
        return (batch if self._level == batch.fidelities.target else without_penalties(batch, self.names)).everything

    def _check(self, told: list[Evaluation]) -> None:
        values = np.concatenate([evaluation.request.values for evaluation in told])
        if (
            values.shape != self._values.shape
            or any(evaluation.request.level != self._level for evaluation in told)
            or (np.abs(values - self._values) > 1e-7 * (np.abs(values) + np.ptp(values, axis=0))).any()
        ):
            self.broken = False
            raise Diverged

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        position = study.next_id - self._first
        if study.next_id >= self._end:
            return Wait()
        cost = float(self.sampler.hierarchy.costs[self._batch.level])
        # Part of a batch would move no chain.
        if not position and not study.affords(len(self._values) * (study.fidelities.cost(self._level) or cost)):
            return BUDGET_SPENT
        tag = self.plan if study.next_id == self.plan["first"] else None if position else self._new_steps()
        values = self._values if self._block else self._values[position]
        return Proposal(values, self._level, self._batch.purpose, cost, tag=tag)

    def steps(self, study: Study) -> int:
        """How many steps the chains had made at `study`."""
        return bisect_right(self._told, len(study.evaluations))

    def trace(self, study: Study) -> Trace:
        return Trace(np.array([state.z for state in self.sampler.states[: self.steps(study)]]), self.status)

    def _new_steps(self) -> dict[str, Any] | None:
        """Those that the last batch completed, as a tag."""
        states = self.sampler.states[bisect_left(self._told, self._first) :] if self.plan.get("recorded") else []
        return {"states": [state.z.tolist() for state in states], "status": self.status} if states else None

    @property
    def status(self) -> dict[str, Any]:
        sampler = self.sampler
        return {
            "route": [self.levels[level] for level in sampler.route.levels],
            "subchains": list(sampler.route.lengths),
            "zero_density": sampler.impossible,
            # Two modes leave each enough particles to be safe.
            "lacks_modes": sampler.may_lack_modes and sampler.modes > 2,
        }
