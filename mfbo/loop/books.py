"""A study's state. Every change to it goes through here, and is stored before it is acted on."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.loop.archive import Archive
from mfbo.loop.ledger import Ledger, judge, request_for
from mfbo.loop.recognition import Recognition
from mfbo.loop.secrecy import Secrecy
from mfbo.loop.streaks import Streaks
from mfbo.loop.watchdog import Watchdog
from mfbo.records import Evaluation, Prefix, Request
from mfbo.simulators.answers import Answer
from mfbo.simulators.simulator import Simulator
from mfbo.tasks.base import BUDGET_SPENT, Proposal, Stop, Task, Wait
from mfbo.tasks.study import Study
from mfbo.threads import threads_for

log = logging.getLogger("mfbo.loop")


class Books:
    """`setup` is the study before any run. No run starts after `deadline`, which is by `time.monotonic`."""

    def __init__(self, task: Task, setup: Study, deadline: float, archive: Archive | None) -> None:
        self.task, self.setup, self.deadline, self.archive = task, setup, deadline, archive
        self.ledger = Ledger()
        self.stop_reason: str | None = None
        self.secrecy = Secrecy(None)
        #: Is asked before the task, and may propose a run of its own.
        self.first_say: Callable[[Study], Proposal | None] | None = None
        self._recognition: Recognition | None = None

    def open(self, simulator: Simulator | None, version: Any, settings: Mapping[str, Any], seeded: bool) -> None:
        """Begin, or resume from the store. A store that is refused is left as it was."""
        if archive := self.archive:
            self.setup = archive.check_problem(self.task, self.setup, seeded)
            self._recognition = Recognition(archive, self.setup.fidelities, version, settings)
            self.ledger, given = archive.resume(self.setup)
            if self.setup.given:
                archive.give(self.setup.given)
            elif given:
                log.info("Using the %d runs that were given before.", sum(len(block.ok) for block in given))
                self.setup = replace(self.setup, given=tuple(given))
        self._recall()
        self._note_forbidden()
        self.recognise(simulator)
        self.ledger.interrupt()

    def recognise(self, simulator: Simulator | None) -> None:
        """Refuse a simulator that is not the store's."""
        self.secrecy = Secrecy(simulator)
        if self._recognition:
            mended = self._recognition.check(simulator)
            continuous = self.setup.fidelities.continuous
            failures = [e for e in self.ledger.evaluations if mended and (continuous or e.request.level in mended)]
            self.withdraw({evaluation.request.id for evaluation in failures})

    def _recall(self) -> None:
        """Work out afresh all that follows from the runs."""
        setup, ledger = self.setup, self.ledger
        self.planner = self.task.planner(setup)
        self.streaks = Streaks(setup.fidelities, ledger.evaluations, ledger.controls)
        self.watchdog = Watchdog(setup.fidelities, setup.budget)
        self.watchdog.recall(ledger.evaluations)

    def _note_forbidden(self) -> None:
        if self.archive:
            given = [block.request for block in self.setup.given]
            self.archive.note_forbidden(self.task, self.setup, [*given, *self.ledger.requests])

    def save(self) -> None:
        if self.archive:
            self.archive.save(self.ledger.requests, self.ledger.evaluations, self.ledger.controls)

    def close(self) -> None:
        if self.archive:
            try:
                if self.archive.locked:
                    self.save()
            finally:
                self.archive.close()

    def note_ending(self, reason: str | None) -> None:
        """Store why the study has stopped, or with None that it goes on."""
        self.stop_reason = reason
        if self.archive and self._recognition:
            if reason:
                self._recognition.watch(force=True)
            self.archive.note(stop_reason=reason)
            self.save()

    def snapshot(self, can_wait: bool = False, stop_reason: str | None = None) -> Study:
        # Filled in directly: `replace` takes longer than all the rest of a step.
        ledger, study = self.ledger, object.__new__(Study)
        vars(study).update(
            vars(self.setup),
            evaluations=Prefix(ledger.evaluations, len(ledger.evaluations)),
            pending=list(ledger.pending.values()),
            controls=ledger.controls,
            spent=ledger.spent,
            runs_left=self.setup.runs_left - ledger.runs,
            seconds_left=self.deadline - time.monotonic(),
            memory=ledger.memory,
            can_wait=can_wait,
            stop_reason=stop_reason,
        )
        return study

    def ask(self, can_wait: bool, reissue: bool = True) -> Request | None:
        if self._recognition:
            self._recognition.watch()
            self._recognition.raise_refusal()
        ledger = self.ledger
        reissue = reissue and bool(ledger.interrupted) and time.monotonic() <= self.deadline
        if not (reissue and (request := ledger.reissue(self.setup.budget))):
            decision = self._decide(self.snapshot(can_wait))
            self.stop_reason = decision.reason if isinstance(decision, Stop) else None
            if self.archive and self.archive.notes.get("stop_reason") != self.stop_reason:
                self.archive.note(stop_reason=self.stop_reason)
            if not isinstance(decision, Request):
                return None
            request = decision
        try:
            self.save()
        except BaseException:
            ledger.interrupted.append(request.id)
            raise
        log.debug("Asked for %r", request)
        return request

    def _decide(self, study: Study) -> Request | Stop | Wait:
        if study.seconds_left < 0:
            return Stop("max_seconds was reached")
        if study.runs_left < 1:
            return Stop("max_runs was reached")
        with threads_for(self.ledger.runs + sum(len(block.ok) for block in study.given)):
            proposal = (self.first_say and self.first_say(study)) or self.planner.propose(study)
        if not isinstance(proposal, Proposal):
            return proposal
        request = request_for(proposal, study)
        if len(request) > study.runs_left:
            return Stop("max_runs was reached")
        if not study.affords(request.cost) or study.remaining <= 0:
            return BUDGET_SPENT
        self.ledger.add_request(request, proposal.memory)
        if self.archive and proposal.memory is not None:
            self.archive.note(memory=proposal.memory)
        return request

    def judge(self, request: Request, answer: Answer) -> Evaluation:
        evaluation = judge(request, answer, self.planner, self.setup.fidelities)
        failure = evaluation.failure
        return replace(evaluation, failure=self.secrecy.hide_in(failure)) if failure else evaluation

    def record(self, evaluation: Evaluation) -> None:
        """Its request may have other inputs than were asked for, if those are what was run."""
        request = evaluation.request
        moved = request is not self.ledger.pending[request.id]
        # The ledger comes first, so that a store that fails does not lose the run.
        self.ledger.add_evaluation(evaluation)
        self.watchdog.note(evaluation)
        self.streaks.note(evaluation)
        try:
            if self.archive and moved:
                self.archive.revise([request.id])
                self._note_forbidden()
            if self._recognition:
                self._recognition.watch(request.level, success=bool(evaluation.ok.any()))
        finally:
            self.save()
        if evaluation.failure:
            log.info("%r failed: %s", request, evaluation.failure.reason)

    def record_controls(self, controls: Sequence[Evaluation]) -> None:
        for control in controls:
            self.ledger.add_control(control)
            self.streaks.note_control(control)
        self.save()

    def withdraw(self, ids: Collection[int]) -> None:
        """Take back failed runs that say nothing of their inputs."""
        if ids:
            self.ledger = self.ledger.without(ids)
            if self.archive:
                self.archive.revise(ids)
                self.archive.note(memory=self.ledger.memory)
            self._recall()
        self.save()

    def give(self, given: Sequence[Evaluation]) -> None:
        """Take `given` as the free runs, in place of any before."""
        setup = replace(self.setup, given=tuple(given))
        self.planner, self.setup = self.task.planner(setup), setup
        if self.archive:
            self.archive.give(setup.given)
            self._note_forbidden()
            self.save()

    def give_more(self, blocks: Sequence[Evaluation]) -> None:
        """Add free runs, less those that the study has already."""
        given = list(self.setup.given)
        held = [*given, *self.ledger.evaluations]
        for block in blocks:
            known = {key for other in held for key in _run_keys(other, block.names)}
            if (new := np.array([key not in known for key in _run_keys(block, block.names)])).any():
                kept, key = block.rows(new), min((other.request.id for other in given), default=0) - 1
                given.append(replace(kept, request=replace(kept.request, id=key)))
        if len(given) > len(self.setup.given):
            self.give(given)


def _run_keys(evaluation: Evaluation, names: tuple[str, ...]) -> list[tuple[float, bytes]]:
    """Equal for runs with the same level, inputs and outputs."""
    table: Array = np.hstack([evaluation.request.values, evaluation.select(names)]) + 0.0
    return [(evaluation.request.level, row.tobytes()) for row in np.where(np.isnan(table), np.nan, table)]
