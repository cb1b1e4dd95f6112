"""Keep the workers busy: ask whenever one is free, and tell each answer as it arrives."""

import logging
from collections.abc import Callable
from contextlib import suppress

from mfbo.loop.books import Books
from mfbo.loop.outages import Outages
from mfbo.loop.watchdog import SimulatorError
from mfbo.loop.workers import Workers
from mfbo.records import CONTROL, Request
from mfbo.simulators.answers import Answer
from mfbo.store import StoreError

log = logging.getLogger("mfbo.loop")


class Driver:
    def __init__(self, team: Workers, books: Books) -> None:
        self.team, self.books = team, books
        self._outages = Outages(books, self._make_alone)

    def drive(self, goes_on: Callable[[], bool]) -> str | None:
        """Run until nothing more is asked for, or `goes_on`, which is called after each run, says no. Returns why."""
        team, books = self.team, self.books
        self._outages.retry()
        try:
            # Every finished run is told before each proposal, and a Stop is final only with nothing in flight.
            while (started := len(team.running) < team.size and self._start()) or team.running:
                for request, answer in team.collect(wait=not started or len(team.running) >= team.size):
                    self._tell(request, answer)
                    if not goes_on():
                        self._finish()
                        return "the callback stopped it"
                self._check_simulator()
        except StoreError:
            raise
        except Exception as error:
            # A failed fit or callback must not cost the runs in flight.
            if team.running:
                log.warning("Stopping for %r once %d runs have ended. Ctrl-C abandons them.", error, len(team.running))
            for _ in list(team.running):
                with suppress(Exception):
                    self._finish()
            raise
        books.watchdog.check(ending=True)
        remark = self._outages.ending()
        return books.stop_reason and books.stop_reason + remark

    def salvage(self) -> None:
        """After an interruption, tell the runs that had already succeeded."""
        for request, answer in self.team.salvage():
            with suppress(StoreError):
                if request.origin != CONTROL:
                    self._tell(request, answer)

    def _start(self) -> bool:
        if (request := self.books.ask(can_wait=True)) is not None:
            self.team.start(request)
        return request is not None

    def _tell(self, request: Request, answer: Answer) -> None:
        self.books.record(self.books.judge(request, answer))

    def _finish(self) -> None:
        while self.team.running:
            for request, answer in self.team.collect(wait=True):
                if request.origin != CONTROL:
                    self._tell(request, answer)

    def _make_alone(self, request: Request) -> Answer | None:
        self.team.start(request)
        answers = []
        while self.team.running:
            answers += [answer for _, answer in self.team.collect(wait=True)]
        return answers[0] if answers else None

    def _check_simulator(self) -> None:
        # Failures tend to come back first, so a run in flight may yet clear the simulator.
        if self._outages.suspect():
            self._finish()
            self._outages.check()
        try:
            self.books.watchdog.check()
        except SimulatorError:
            self._finish()
            self.books.watchdog.check()
