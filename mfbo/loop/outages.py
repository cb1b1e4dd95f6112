"""Tell an outage from a failing region, by a control: a run that succeeded before is made again.

If it succeeds, the failures belong to their inputs and stand. If it keeps failing, they were an outage's: they are
taken back, uncharged, and the study stops.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from mfbo.loop.books import Books
from mfbo.loop.job import OutageError
from mfbo.loop.streaks import EVERYWHERE, Streak, cost_of_one
from mfbo.records import CONTROL, Evaluation, Request
from mfbo.simulators.answers import Answer, seeds_of

log = logging.getLogger("mfbo.loop")

#: A shorter streak of failures is never questioned.
SHORTEST = 3
#: A streak with less than this chance gets a control.
UNLIKELY = 0.01
#: How often a whole study whose runs fail at random may be stopped by mistake.
FALSE_ALARMS = 1e-4
FEWEST_CONTROLS, MOST_CONTROLS = 2, 40


class Outages:
    """`make` makes one run and waits for it. It gives None if it is too late to."""

    def __init__(self, books: Books, make: Callable[[Request], Answer | None]) -> None:
        self._books, self._make = books, make

    def suspect(self) -> Streak | None:
        """A streak that calls for a control, if one can be paid for."""
        for streak in self._books.streaks.by_scope.values():
            if streak.runs < SHORTEST or streak.success is None:
                continue
            study, cost = self._books.snapshot(), cost_of_one(streak.success)
            unlikely = streak.chance(streak.runs) < UNLIKELY or streak.cost >= study.remaining
            # Until the target has worked, its last run may be the one that gives an answer.
            target = study.fidelities.target
            reserve = 0.0 if target in self._books.watchdog.working else study.cost(target) or 0.0
            spare = study.affords(cost + reserve) or not study.affords(reserve) or self._is_beyond_chance(streak)
            if unlikely and spare and self._affords(cost, 1):
                return streak
        return None

    def check(self) -> None:
        """Raise `OutageError` if the simulator has stopped working. No run may be in flight."""
        while streak := self.suspect():
            controls = self._controls(streak)
            worked = bool(controls) and controls[-1].ok.any()
            if controls and not worked and streak.chance(self._calls(streak) + len(controls)) < UNLIKELY:
                self._stop(streak, f"and so did a repeat of run {controls[-1].request.id}, which had succeeded")
            self._books.record_controls(controls)
            if not worked:
                return

    def ending(self) -> str:
        """What to add to the reason for stopping, when the study ends on failures that no control can judge."""
        streak = self._books.streaks.by_scope[EVERYWHERE]
        if streak.runs < SHORTEST or streak.success is None:
            return ""
        if self._is_beyond_chance(streak):
            self._stop(streak, f"after {streak.earlier_runs - streak.earlier_failures} had succeeded")
        log.warning("The last %d runs failed. The last one: %s", streak.runs, _cause(streak))
        return f", and the last {streak.runs} runs failed"

    def retry(self) -> None:
        """If a study ended on failures, make the last again. If it now succeeds, they were an outage's."""
        books, tried = self._books, None
        for scope in (books.setup.fidelities.target, EVERYWHERE):
            streak = books.streaks.by_scope.get(scope)
            if not streak or streak.runs < (SHORTEST if streak.success else 2) or streak.failures[-1] is tried:
                continue
            tried = streak.failures[-1]
            request = self._repeat(tried, len(tried.ok) - 1, seeds_of(tried.request)[-1])
            if (control := self._run(request)) and control.ok.any():
                log.info("Run %d now succeeds, so the failures up to it are taken back.", request.id)
                books.withdraw(self._failures(streak))
                books.record_controls([control])

    def _controls(self, streak: Streak) -> list[Evaluation]:
        """Until one succeeds, or chance cannot explain their failures, or no more can be paid for."""
        success, controls = streak.success, list[Evaluation]()
        assert success is not None
        while len(controls) < MOST_CONTROLS and not (
            len(controls) >= FEWEST_CONTROLS and self._is_beyond_chance(streak, len(controls))
        ):
            if not self._affords(sum(control.cost for control in controls) + cost_of_one(success), len(controls) + 1):
                break
            count = len(self._books.ledger.controls) + len(controls)
            seed = int(self._books.setup.rng("control", count).integers(2**32))
            try:
                control = self._run(self._repeat(success, int(success.ok.argmax()), seed))
            except OutageError:
                self._books.withdraw(self._failures(streak))
                raise
            controls += [control] if control else []
            if control is None or control.ok.any():
                break
        return controls

    def _repeat(self, evaluation: Evaluation, row: int, seed: int) -> Request:
        request = evaluation.request
        return replace(
            request,
            values=request.values[row : row + 1],
            cost=request.cost / len(request),
            seed=seed,
            origin=CONTROL,
            block=False,
            tag={"repeats": request.id, "after": self._books.ledger.evaluations[-1].request.id},
        )

    def _run(self, request: Request) -> Evaluation | None:
        answer = self._make(request) if self._books.snapshot().seconds_left > 0 else None
        return None if answer is None else self._books.judge(request, answer)

    def _affords(self, cost: float, runs: int) -> bool:
        study = self._books.snapshot()
        return bool(study.affords(cost)) and study.runs_left >= runs and study.seconds_left > 0

    def _calls(self, streak: Streak) -> int:
        """The runs of a vectorised block may all fail for one of them."""
        return len(streak.failures) if self._books.setup.vectorized else streak.runs

    def _is_beyond_chance(self, streak: Streak, controls: int = 0) -> bool:
        starts = len(self._books.ledger.evaluations) if self._books.setup.vectorized else streak.earlier_runs
        return starts * streak.chance(self._calls(streak) + controls) < FALSE_ALARMS

    def _failures(self, streak: Streak) -> set[int]:
        latest = self._books.streaks.by_scope[EVERYWHERE].failures
        return {evaluation.request.id for evaluation in [*streak.failures, *latest]}

    def _stop(self, streak: Streak, evidence: str) -> NoReturn:
        levels = {evaluation.request.fidelity for evaluation in streak.failures}
        where = f" at fidelity {levels.pop()!r}" if len(levels) == 1 and self._books.setup.fidelities.count > 1 else ""
        error = OutageError(
            f"The simulator has stopped working. The last run: {_cause(streak)}\n"
            f"{streak.runs} runs in a row failed{where}, {evidence}. They were not charged, and say nothing of their "
            "inputs. Mend the cause, then run the study again."
        )
        if (failure := streak.failures[-1].failure) and failure.traceback:
            error.add_note(failure.traceback)
        self._books.withdraw(self._failures(streak))
        raise error


def _cause(streak: Streak) -> str:
    failure = streak.failures[-1].failure
    return failure.reason if failure else ""
