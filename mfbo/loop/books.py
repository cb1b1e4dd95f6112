"""A study's state. Every change to it goes through here, and is stored before it is acted on."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.loop.archive import Archive
from mfbo.loop.changes import pose, retire
from mfbo.loop.framing import advanced, begin, frame
from mfbo.loop.ledger import Ledger, judge, request_for
from mfbo.loop.questions import Questions
from mfbo.loop.recognition import Recognition
from mfbo.loop.secrecy import Secrecy
from mfbo.loop.streaks import Streaks
from mfbo.loop.watchdog import Watchdog
from mfbo.records import ADDED, Evaluation, Request, output_names
from mfbo.simulators.answers import Answer
from mfbo.simulators.simulator import Simulator, by_hand
from mfbo.space.region import Region
from mfbo.tasks.base import BUDGET_SPENT, Proposal, Stop, Task, Wait
from mfbo.tasks.chosen_level import is_sample, propose_at
from mfbo.tasks.study import Study
from mfbo.threads import threads_for

log = logging.getLogger("mfbo.loop")

#: The latest earlier successes, among which a control is looked for.
MOST_RECALLED = 200


class Books:
    """`setup` is the study before any run. No run starts after `deadline`, which is by `time.monotonic`."""

    def __init__(self, task: Task, setup: Study, deadline: float, archive: Archive | None) -> None:
        self.task, self.setup, self.deadline, self.archive = task, setup, deadline, archive
        self.ledger, self.questions = Ledger(), Questions({}, setup.space, setup.fidelities, task.describe()["task"])
        self.stop_reason: str | None = None
        #: Why the latest `ask` gave nothing.
        self.refusal: str | None = None
        self.secrecy = Secrecy(None)
        #: Is asked before the task, and may propose a run of its own.
        self.first_say: Callable[[Study], Proposal | None] | None = None
        self._recognition: Recognition | None = None

    def open(self, simulator: Simulator | None, version: Any, settings: Mapping[str, Any], seeded: bool) -> None:
        """Begin, or resume from the store. A store that is refused is left as it was."""
        changes: list[str] = []
        if archive := self.archive:
            setup = self.setup
            setup = setup if seeded else replace(setup, seed=archive.notes.get("problem", {}).get("seed", setup.seed))
            changes = pose(archive, self.task.describe(), setup, simulator)
            self.questions = Questions(archive.notes, setup.space, setup.fidelities)
            self.ledger, given = archive.resume(setup, self.questions)
            if self._has_forbidden_requests():
                changes.append("input_constraints now forbid a pending run")
                self._begin_afresh(archive)
            working = self.questions.working_levels(self.ledger.evaluations)
            self._recognition = Recognition(archive, setup.fidelities, version, settings, working)
            if setup.given:
                archive.give(given := self._stamped(setup.given))
            elif given:
                log.info("Using the %d runs that were given before.", sum(len(block.ok) for block in given))
            kept = {name: archive.notes.get(name, ()) for name in ("changes", "amendments")}
            self.setup = replace(setup, given=tuple(given), **kept)
        self.recall()
        if changes:
            self._take_up(changes, simulator)
        self.note_forbidden()
        self.recognise(simulator)
        self.ledger.interrupt()
        if changes:
            log.warning("The study has changed: %s.", "; ".join(self.setup.changes[-1]["changed"]))

    def _has_forbidden_requests(self) -> bool:
        pending = self.ledger.wanted if getattr(self.task, "input_constraints", None) is not None else []
        return not all(self.region.allows(request.values).all() for request in pending)

    def _begin_afresh(self, archive: Archive) -> None:
        """Make a new question of the same problem, which is the one way to leave a request behind."""
        ledger, problem = self.ledger, archive.notes["problem"]
        retire(archive, problem, problem["levels"]["labels"])
        self.questions = Questions(archive.notes, self.setup.space, self.setup.fidelities)
        self.ledger = Ledger.of(self.questions.current, ledger.requests, ledger.evaluations, ledger.controls)
        archive.note(memory=None)

    def _take_up(self, changes: list[str], simulator: Simulator | None) -> None:
        """Carry on after `changes`, with the pending requests that still make sense, and keep them on record."""
        assert self.archive is not None
        ledger, earlier = self.ledger, [e for e in self.start.earlier if e.ok.any() and e.request.origin != ADDED]
        at_target = [e for e in earlier if e.request.level == self.setup.fidelities.target]
        # The same code would give the same outputs again, whereas a person may measure more.
        if at_target and simulator and by_hand not in (simulator.function, *simulator.functions.values()):
            try:
                self.planner.needs(output_names(at_target))
            except ValueError as error:
                raise ValueError(f"The simulator whose runs the store holds does not suit the task. {error}") from None
        for old in [request for request in ledger.pending.values() if request.question == ledger.question - 1]:
            request, fits = self.questions.restated(old)
            if fits.all() and not is_sample(old) and self.region.allows(request.values).all():
                ledger.adopt(replace(request, cost=self.setup.fidelities.cost(request.level) or request.cost))
                self.archive.revise([old.id])
        if aside := sum(len(evaluation.ok) for evaluation in self.start.set_aside):
            changes.append(f"{aside} runs at a level, choice or fixed value that it now lacks are kept but not used")
        record = {"after": sum(len(evaluation.ok) for evaluation in ledger.evaluations), "changed": changes}
        self.setup = replace(self.setup, changes=(*self.setup.changes, record))
        self.archive.note(changes=self.setup.changes)
        self.recall()

    def recognise(self, simulator: Simulator | None) -> None:
        """Refuse a simulator that is not the store's."""
        self.secrecy = Secrecy(simulator)
        if self._recognition:
            mended, continuous = self._recognition.check(simulator), self.setup.fidelities.continuous
            made = [e.request for e in self.ledger.evaluations if mended and e.request.origin != ADDED]
            self.withdraw({request.id for request in made if continuous or self.questions.level(request) in mended})

    @cached_property
    def region(self) -> Region:
        return Region(self.setup.space, getattr(self.task, "input_constraints", None))

    def recall(self) -> None:
        """Work out afresh all that follows from the runs."""
        setup, ledger = self.setup, self.ledger
        self.start, self.planner = begin(self.task, frame(setup, ledger, self.questions))
        made = [e for e in self.start.earlier if e.ok.all() and e.request.origin != ADDED]
        # Any of these may be repeated as a control.
        allowed = [e for e in made[-MOST_RECALLED:] if self.region.allows(e.request.values).all()]
        self.streaks = Streaks(setup.fidelities, [*allowed, *ledger.own], ledger.controls)
        self.watchdog = Watchdog(setup.fidelities, setup.budget)
        self.watchdog.recall([*made, *ledger.own])

    def note_forbidden(self) -> None:
        if self.archive and hasattr(self.task, "input_constraints"):
            own = filter(self.ledger.is_own, self.ledger.requests)
            self.archive.note_forbidden(self.region, self.setup, [*(e.request for e in self.start.given), *own])
        elif self.archive:
            self.archive.note(forbidden={}, constrained=False)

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
        """The study as its task sees it."""
        seconds = self.deadline - time.monotonic()
        return advanced(self.start, self.ledger, seconds_left=seconds, can_wait=can_wait, stop_reason=stop_reason)

    def result(self) -> Any:
        return self.planner.result(self.snapshot(stop_reason=self.stop_reason))

    def ask(self, can_wait: bool, reissue: bool = True, level: float | None = None) -> Request | None:
        if self._recognition:
            self._recognition.watch()
            self._recognition.raise_refusal()
        ledger = self.ledger
        reissue = reissue and bool(ledger.interrupted) and time.monotonic() <= self.deadline
        if not (reissue and (request := ledger.reissue(self.setup.budget, level))):
            decision = self._decide(self.snapshot(can_wait), level)
            self.refusal = decision.reason if isinstance(decision, Stop) else None
            # The study may well go on at other levels.
            self.stop_reason = self.refusal if level is None else None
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

    def _decide(self, study: Study, level: float | None) -> Request | Stop | Wait:
        if study.seconds_left < 0:
            return Stop("max_seconds was reached")
        if study.spent_before >= self.setup.budget:
            return BUDGET_SPENT
        if study.runs_left < 1:
            return Stop("max_runs was reached")
        with threads_for(self.ledger.runs + sum(len(block.ok) for block in study.given)):
            if level is None:
                proposal = (self.first_say and self.first_say(study)) or self.planner.propose(study)
            else:
                proposal = propose_at(self.planner, study, self.region, level)
        if not isinstance(proposal, Proposal):
            return proposal
        request = request_for(proposal, study, len(self.ledger.requests))
        if len(request) > study.runs_left:
            return Stop("max_runs was reached")
        if not study.affords(request.cost) or study.remaining <= 0:
            return BUDGET_SPENT
        self.ledger.add_request(request, proposal.memory)
        if self.archive and proposal.memory is not None:
            self.archive.note(memory=proposal.memory)
        return request

    def judge(self, request: Request, answer: Answer) -> Evaluation:
        # Another question's needs are not known, so its runs count if they have any output.
        planner = self.planner if request.question == self.ledger.question else None
        evaluation = judge(request, answer, planner, self.setup.fidelities)
        failure = evaluation.failure
        return replace(evaluation, failure=self.secrecy.hide_in(failure)) if failure else evaluation

    def record(self, evaluation: Evaluation) -> None:
        """Its request may have other inputs than were asked for, if those are what was run."""
        request = evaluation.request
        moved = request is not self.ledger.pending[request.id]
        # The ledger comes first, so that a store that fails does not lose the run.
        self.ledger.add_evaluation(evaluation)
        try:
            if self.ledger.is_own(request):
                self.watchdog.note(evaluation)
                self.streaks.note(evaluation)
            else:
                self.revise(self.ledger, self.setup)
            if self.archive and moved:
                self.archive.revise([request.id])
                self.note_forbidden()
            if self._recognition and request.origin != ADDED and (level := self.questions.level(request)) is not None:
                self._recognition.watch(level, success=bool(evaluation.ok.any()))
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
            self.recall()
        self.save()

    def revise(self, ledger: Ledger, setup: Study) -> None:
        """Go on with these in place of the books' own, unless the task refuses them."""
        before = self.ledger, self.setup
        self.ledger, self.setup = ledger, setup
        try:
            self.recall()
        except BaseException:
            self.ledger, self.setup = before
            raise
        self.note_forbidden()

    def _stamped(self, blocks: Sequence[Evaluation]) -> list[Evaluation]:
        """As the current question's."""
        return [replace(block, request=replace(block.request, question=self.questions.current)) for block in blocks]

    def give(self, blocks: Sequence[Evaluation], kept: Sequence[Evaluation] = ()) -> None:
        """Take `blocks` as the free runs, in place of all before but those `kept`."""
        self.revise(self.ledger, replace(self.setup, given=(*kept, *self._stamped(blocks))))
        if self.archive:
            self.archive.give(self.setup.given)
            self.save()

    def give_more(self, blocks: Sequence[Evaluation]) -> None:
        """Add free runs, less those that the study has already."""
        held, fresh = self.snapshot().everything, list[Evaluation]()
        first = min((other.request.id for other in self.setup.given), default=0) - 1
        known = {names: {key for e in held for key in _run_keys(e, names)} for names in {e.names for e in blocks}}
        for block in blocks:
            if (new := np.array([key not in known[block.names] for key in _run_keys(block, block.names)])).any():
                kept = block.rows(new)
                fresh.append(replace(kept, request=replace(kept.request, id=first - len(fresh))))
        if fresh:
            self.give(fresh, self.setup.given)


def _run_keys(evaluation: Evaluation, names: tuple[str, ...]) -> list[tuple[float, bytes]]:
    """Equal for runs with the same level, inputs and outputs."""
    table: Array = np.hstack([evaluation.request.values, evaluation.select(names)]) + 0.0
    return [(evaluation.request.level, row.tobytes()) for row in np.where(np.isnan(table), np.nan, table)]
