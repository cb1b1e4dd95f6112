"""Worker processes that are forked from one template, so that NumPy, SciPy and pandas are imported once for all.

The template is a fresh interpreter that never loads the simulator, so no thread or device of the user's is forked.
The standard library's fork server does the same, but runs the user's script again, and there is only one of it.
"""

import gc
import os
import signal
import threading
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from mfbo.loop import job

FORK, KILL = "fork", "kill"
#: Seconds between looks for workers that have ended, and the most that one takes to be killed.
REAPING, DYING = 0.1, 10.0


def in_thread(work: Callable[[], Any]) -> Future:
    """The thread is a daemon, so that work which never ends cannot hold up Ctrl-C."""
    future: Future = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Template:
    """The loop's side of the template process, whose environment also has the variables `limits`."""

    def __init__(self, work: job.Job, limits: dict[str, str]) -> None:
        from loky.backend import get_context

        self.orders, theirs = Pipe()
        self.process = get_context("loky").Process(target=_take_orders, args=(theirs, work, os.getpid()), env=limits)
        with theirs:
            self.process.start()
        self._count = 0
        #: It holds each worker's connection open, so one that closes tells of its death before the system does.
        self.hung_up = False

    @property
    def alive(self) -> bool:
        return not self.hung_up and self.process.is_alive()

    def fork(self) -> "ForkedWorker":
        self._count += 1
        ours, theirs = Pipe()
        # If the template has died, the worker's first run finds its connection closed.
        with theirs, suppress(OSError):
            self.orders.send((FORK, self._count))
            reduction.send_handle(self.orders, theirs.fileno(), self.process.pid)
        return ForkedWorker(self, self._count, ours)


class ForkedWorker:
    """As much of a loky executor with one process as the loop uses."""

    def __init__(self, template: Template, number: int, connection: Connection) -> None:
        self._template, self._number, self._connection = template, number, connection
        self._calls: list[Future] = []

    def submit(self, function: Callable, argument: Any) -> Future:
        # An idle worker has nothing to say, so this is word of its death.
        if self._calls and self._connection.poll():
            raise BrokenExecutor
        self._calls = [in_thread(lambda: self._call(function, argument))]
        return self._calls[0]

    def _call(self, function: Callable, argument: Any) -> Any:
        with suppress(OSError):
            self._connection.send((function, argument))
        try:
            result, error = self._connection.recv()
        except Exception:
            self._template.hung_up = True
            raise BrokenExecutor("Its connection was lost.") from None
        if error is not None:
            raise error
        return result

    def shutdown(self, wait: bool = True, kill_workers: bool = False) -> None:
        if kill_workers:
            with suppress(OSError):
                self._template.orders.send((KILL, self._number))
            futures.wait(self._calls, DYING)
        self._connection.close()


def _take_orders(orders: Connection, work: job.Job, parent: int) -> None:
    """The template's life. A worker also returns from here, so that it ends as a program does and flushes its files."""
    job.leave_interrupts()
    # A worker's collector would otherwise write to every inherited object, and so copy all their pages.
    gc.freeze()
    workers: dict[int, tuple[int, Connection]] = {}
    with suppress(EOFError, ConnectionError):
        while True:
            _report_deaths(workers)
            if not orders.poll(REAPING):
                continue
            order, number = orders.recv()
            if order == FORK:
                connection = Connection(reduction.recv_handle(orders))
                if not (pid := os.fork()):
                    for inherited in (orders, *(other for _, other in workers.values())):
                        inherited.close()
                    return _serve(connection, work, parent)
                workers[number] = pid, connection
            elif number in workers:
                job.kill_children(pid := workers[number][0])
                os.kill(pid, signal.SIGKILL)
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    for pid, _ in workers.values():
        os.waitpid(pid, 0)


def _report_deaths(workers: dict[int, tuple[int, Connection]]) -> None:
    for number, (pid, connection) in list(workers.items()):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
            with connection, suppress(OSError):
                connection.send((None, BrokenExecutor(f"It ended with {cause}.")))
            del workers[number]


def _serve(connection: Connection, work: job.Job, parent: int) -> None:
    os.set_inheritable(connection.fileno(), False)
    # Otherwise a simulator that draws from NumPy's global state would draw the same numbers in every worker.
    np.random.seed()  # noqa: NPY002
    job.settle(work, parent)
    with suppress(EOFError, ConnectionError):
        while True:
            function, argument = connection.recv()
            connection.send(_reply(function, argument))


def _reply(function: Callable, argument: Any) -> tuple[Any, BaseException | None]:
    try:
        return function(argument), None
    except BaseException as error:
        return None, error
