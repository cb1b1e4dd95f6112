"""What happens on a worker."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import psutil

from mfbo.loop.watchdog import SimulatorError
from mfbo.records import Request
from mfbo.simulators.answers import Answer, failure_of, simulate
from mfbo.simulators.external import CURRENT, Outage, Run
from mfbo.simulators.simulator import Simulator
from mfbo.simulators.umbridge.queue import UNSEEN_WAIT
from mfbo.space import Space


class DeliveryError(TypeError):
    """The simulator cannot be sent to a worker, which is no fault of any run."""


class OutageError(SimulatorError):
    """No run can be made just now, which is no fault of any run either."""


def perform(simulator: Simulator, request: Request, abandoned: threading.Event | None = None) -> Answer:
    token = CURRENT.set(Run(request.id, abandoned))
    try:
        return simulate(simulator, request)
    except Outage as error:
        raise OutageError(f"{error} The study has stopped, and the run was not charged.") from None
    finally:
        CURRENT.reset(token)


class Job:
    """Makes runs. Threads share it as it is; processes get it through cloudpickle, which can send lambdas."""

    def __init__(self, simulator: Simulator, space: Space) -> None:
        self.parts: tuple[Simulator, Space] | None = simulator, space
        self.packed: bytes | None = None
        self.error: DeliveryError | None = None
        self.abandoned: threading.Event | None = threading.Event()

    def __getstate__(self) -> dict[str, Any]:
        if self.packed is None:
            try:
                self.packed = cloudpickle.dumps(self.parts)
            except Exception as error:
                self.error = DeliveryError(
                    f"The simulator cannot be sent to other processes ({error}). Open files, locks and connections "
                    "inside it, or use threads: executor=concurrent.futures.ThreadPoolExecutor(4)."
                )
                raise self.error from error
        return {"parts": None, "packed": self.packed, "error": None, "abandoned": None}

    def __call__(self, request: Request) -> Answer:
        if self.parts is None:
            try:
                self.parts = pickle.loads(self.packed or b"")
            except Exception as error:
                raise DeliveryError(
                    f"A worker cannot load the simulator ({error!r}). Make its modules importable on every worker."
                ) from error
        simulator, space = self.parts
        start = time.perf_counter()
        try:
            return perform(simulator, replace(request, space=space), self.abandoned)
        except SystemExit as error:
            return replace(Answer.failed(len(request), failure_of(error)), seconds=time.perf_counter() - start)


@dataclass(frozen=True, repr=False)
class Dispatch:
    """What a worker calls to make one run. It gives None for a run that came up too late to start."""

    work: Callable[[Request], Answer]
    #: By the wall clock, which machines share.
    latest_start: float
    #: The most seconds that the other workers' runs can take at an UM-Bridge server.
    ahead: float
    sender: int

    def __call__(self, request: Request) -> Answer | None:
        if time.time() > self.latest_start:
            return None
        if os.getpid() != self.sender:
            UNSEEN_WAIT.set(self.ahead)
            # Dask's workers are daemons, to which multiprocessing refuses children.
            multiprocessing.current_process().daemon = False
        return self.work(request)


_job: Job


def settle(job: Job, parent: int) -> None:
    """Prepare a local worker process."""
    global _job
    _job = job
    leave_interrupts()
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def leave_interrupts() -> None:
    """Ctrl-C reaches every process of a terminal, and the loop alone decides what follows."""
    signal.signal(signal.SIGINT, lambda *_: None)


def kill_children(pid: int) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def work(request: Request) -> Answer:
    return _job(request)


def _follow(parent: int) -> None:
    """End with the loop's process, so that `kill -9` leaves no worker behind."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    kill_children(os.getpid())
    os._exit(1)
