"""Time a run from when the server can have started it.

UM-Bridge's servers make one run at a time unless told otherwise, in order of arrival, and finish a run that its client
has given up. The protocol does not say when a run starts, so that is inferred: a run has started once those sent
before it have been answered, or once one sent after it has.
"""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf
from typing import Any

from mfbo.simulators.external import RunError

#: Seconds that this thread's run may spend behind runs from the study's other processes, which are not seen here.
UNSEEN_WAIT: ContextVar[float] = ContextVar("unseen_wait", default=0.0)


class ServerBusy(RunError):
    """A run is still behind one that has passed its timeout."""


@dataclass(eq=False)
class Ticket:
    """A run that was sent."""

    #: When the queue last moved for it.
    since: float = field(default_factory=time.monotonic)
    overtaken: bool = False
    given_up: bool = False
    reply: Future = field(default_factory=Future)


class ServerQueue:
    """This process's unanswered runs at one server, oldest first."""

    def __init__(self) -> None:
        self._tickets: list[Ticket] = []
        self._moved = threading.Condition()
        #: Whether the server has answered a run while an earlier one hung, which then holds up nothing.
        self._parallel = False

    def run(self, send: Callable[[], Any], timeout: float, patience: float) -> Any:
        """What `send` returns or raises, unless the run passes `timeout`."""
        with self._moved:
            ticket = Ticket()
            self._tickets.append(ticket)
            # The reply is awaited even after the timeout, since it tells when the server is free again.
            threading.Thread(target=self._listen, args=(ticket, send), daemon=True).start()
            try:
                self._wait(ticket, timeout, patience)
            finally:
                if not ticket.reply.done():
                    ticket.given_up = True
                    self._advance(ticket)
        return ticket.reply.result()

    def _wait(self, ticket: Ticket, timeout: float, patience: float) -> None:
        while not ticket.reply.done():
            ahead = [] if ticket.overtaken else self._tickets[: self._tickets.index(ticket)]
            ahead = [other for other in ahead if not (other.given_up and self._parallel)]
            if not all(other.given_up for other in ahead):
                allowed = inf
            else:
                allowed = timeout + UNSEEN_WAIT.get() + (patience if ahead else 0)
            left = ticket.since + allowed - time.monotonic()
            if left > 0:
                self._moved.wait(min(left, threading.TIMEOUT_MAX))
            elif ahead:
                raise ServerBusy("The UM-Bridge server is still busy with a run that passed its timeout.")
            else:
                raise RunError(f"The UM-Bridge server did not answer within the timeout of {timeout:g} seconds.")

    def _listen(self, ticket: Ticket, send: Callable[[], Any]) -> None:
        try:
            ticket.reply.set_result(send())
        except Exception as error:
            ticket.reply.set_exception(error)
        with self._moved:
            if ticket in self._tickets:
                # An error may come from a check that the server makes before it queues a run.
                if ticket.reply.exception() is None:
                    self._overtake(ticket)
                self._advance(ticket)
                self._tickets.remove(ticket)
            self._moved.notify_all()

    def _overtake(self, ticket: Ticket) -> None:
        for earlier in self._tickets[: self._tickets.index(ticket)]:
            if not earlier.overtaken:
                earlier.overtaken, earlier.since = True, time.monotonic()
            if earlier.given_up:
                self._parallel = True

    def _advance(self, ticket: Ticket) -> None:
        for later in self._tickets[self._tickets.index(ticket) + 1 :]:
            later.since = time.monotonic()
        self._moved.notify_all()

    def forget_given_up(self) -> None:
        """For a study that starts: the server may since have been restarted."""
        with self._moved:
            self._tickets = [ticket for ticket in self._tickets if not ticket.given_up]
            self._parallel = False
            self._moved.notify_all()


_QUEUES: dict[Hashable, ServerQueue] = {}


def queue_at(address: Hashable) -> ServerQueue:
    """One for each server, whose models share its threads."""
    return _QUEUES.setdefault(address, ServerQueue())
