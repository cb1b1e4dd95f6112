"""Where runs are made: in the calling thread, on local processes, or on a user's executor."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from dataclasses import replace
from math import inf
from typing import Any, Protocol

from mfbo import checks
from mfbo.loop import job
from mfbo.loop.forking import Template, in_thread
from mfbo.records import Failure, Request
from mfbo.simulators.answers import Answer
from mfbo.simulators.external import externals
from mfbo.simulators.simulator import Simulator
from mfbo.simulators.umbridge import UMBridge
from mfbo.space import Space

log = logging.getLogger(__name__)

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
NOT_THE_RUNS = (BrokenExecutor, CancelledError, job.DeliveryError, job.OutageError)
#: Seconds without workers before the first warning. The wait then doubles.
FIRST_WARNING = 10.0
#: Windows cannot fork, and macOS's system libraries do not survive it.
FORKS = sys.platform == "linux"


class DaskClient(Protocol):
    def get_executor(self) -> Executor: ...


#: A `concurrent.futures.Executor`, or a Dask `Client`.
ExecutorLike = Executor | DaskClient | None


class Workers:
    """One worker: the calling thread."""

    size = 1

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        #: The requests that were started and not yet collected.
        self.running: dict[Any, Request] = {}

    def start(self, request: Request) -> None:
        self.running[request.id] = request

    def collect(self, wait: bool) -> Iterator[tuple[Request, Answer]]:
        """The runs that have ended; with `wait`, usually at least one."""
        if wait:
            request = self.running.popitem()[1]
            yield request, job.perform(self.simulator, request)

    def salvage(self) -> list[tuple[Request, Answer]]:
        """The runs that have succeeded. What interrupted the study may be why the others failed."""
        return []

    def close(self) -> None:
        """Abandon what is still running."""


class Borrowed(Workers):
    """A user's executor, which is never shut down here.

    A run that is still in its queue at `deadline`, by `time.monotonic`, is not made, and stays pending.
    """

    def __init__(self, simulator: Simulator, space: Space, executor: Any, size: int, deadline: float = inf) -> None:
        super().__init__(simulator)
        self.deadline = deadline
        self.job, self.executor, self.size = job.Job(simulator, space), executor, size
        self._started: dict[Future, float] = {}

    def start(self, request: Request) -> None:
        try:
            # The job has the space already, and a pool's is large.
            future = self._submit(replace(request, space=None))  # type: ignore[arg-type]
        except Exception as error:
            raise self.job.error or error from None
        self.running[future], self._started[future] = request, time.perf_counter()

    def _submit(self, request: Request) -> Future:
        return self.executor.submit(self._dispatch(self.job), request)

    def _dispatch(self, work: Callable[[Request], Answer]) -> job.Dispatch:
        timeouts = [level.timeout or inf for level in externals(self.simulator).values() if isinstance(level, UMBridge)]
        ahead = max(timeouts, default=0) * (self.size - 1) if self.size > 1 else 0
        return job.Dispatch(work, time.time() + self.deadline - time.monotonic(), ahead, os.getpid())

    def _withdraw(self) -> None:
        """Take back the runs that have not started."""
        for future in [future for future in self.running if not future.done() and future.cancel()]:
            del self.running[future], self._started[future]

    def collect(self, wait: bool) -> Iterator[tuple[Request, Answer]]:
        if wait:
            # The timeout notices cancelled futures, and workers that join a cluster.
            futures.wait(self.running, timeout=1, return_when=futures.FIRST_COMPLETED)
        for future in [future for future in self.running if future.done()]:
            request, seconds = self.running.pop(future), time.perf_counter() - self._started.pop(future)
            error = CancelledError("The executor cancelled a run.") if future.cancelled() else future.exception()
            self._ended(future, error)
            if error is not None:
                reason = f"The worker died. {type(error).__name__}: {' '.join(str(error).split())}"
                yield request, replace(Answer.failed(len(request), Failure(reason[:2000])), seconds=seconds)
            elif (answer := future.result()) is not None:
                yield request, answer
        if time.monotonic() > self.deadline:
            self._withdraw()

    def _ended(self, future: Future, error: BaseException | None) -> None:
        """Raise an `error` that is not the run's own, so that the run stays pending and is not charged."""
        if isinstance(error, BrokenExecutor):
            error.add_note("One dead worker breaks this kind of executor. workers= without executor= survives it.")
        if error and (self.job.error or isinstance(error, NOT_THE_RUNS)):
            raise self.job.error or error

    def salvage(self) -> list[tuple[Request, Answer]]:
        ended = [f for f in self.running if f.done() and not f.cancelled() and f.exception() is None]
        answers = {future: future.result() for future in ended}
        return [(self.running.pop(future), answer) for future, answer in answers.items() if answer and answer.names]

    def close(self) -> None:
        if self.job.abandoned:
            self.job.abandoned.set()
        for future in self.running:
            future.cancel()


class Threads(Borrowed):
    """For external levels, which only wait. They are daemons, so that a silent server cannot hold up Ctrl-C."""

    def _submit(self, request: Request) -> Future:
        return in_thread(lambda: self.job(request))

    def close(self) -> None:
        super().close()
        futures.wait(self.running, timeout=1)


class Cluster(Borrowed):
    """A Dask client. Unless `size` is given, it follows the cluster as that grows and shrinks."""

    def __init__(self, simulator: Simulator, space: Space, client: Any, size: int | None, deadline: float) -> None:
        # Dask would otherwise merge identical calls.
        super().__init__(simulator, space, client.get_executor(pure=False), size or 1, deadline)
        self._client, self._follows = client, size is None
        self._slots, self._counted = 0, -inf
        self._staffed, self._next_warning = time.monotonic(), FIRST_WARNING
        self._count()

    def _count(self) -> None:
        now = time.monotonic()
        if now < self._counted + 1:
            return
        self._slots, self._counted = sum(self._client.nthreads().values()), now
        if self._follows:
            self.size = max(self._slots, 1)
        if self._slots:
            self._staffed, self._next_warning = now, FIRST_WARNING
        elif now - self._staffed > self._next_warning:
            self._next_warning *= 2
            log.warning(
                "The Dask cluster has had no workers for %.0f seconds, and the study is waiting for one. Its jobs may "
                "be queued, or have expired: cluster.adapt replaces those, and cluster.scale does not.",
                now - self._staffed,
            )

    def collect(self, wait: bool) -> Iterator[tuple[Request, Answer]]:
        yield from super().collect(wait)
        self._count()

    def _withdraw(self) -> None:
        # Dask's futures agree to be cancelled even while they run. A worker skips the late ones itself.
        if not self._slots and not self._client.nthreads():
            super()._withdraw()


class Processes(Borrowed):
    """Local processes. Each has an executor to itself, since one death breaks an executor with all its runs."""

    def __init__(self, simulator: Simulator, space: Space, size: int) -> None:
        super().__init__(simulator, space, None, size)
        self.job.__getstate__()
        self._idle: list[Any] = []
        self._busy: dict[Future, Any] = {}
        self._template: Template | None = None

    def _spawn(self) -> Any:
        import loky

        share = str(max(loky.cpu_count() // self.size, 1))
        limits = {} if any(map(os.environ.get, THREAD_VARIABLES)) else dict.fromkeys(THREAD_VARIABLES, share)
        if not FORKS:
            return loky.ProcessPoolExecutor(1, initializer=job.settle, initargs=(self.job, os.getpid()), env=limits)
        if self._template is None or not self._template.alive:
            self._template = Template(self.job, limits)
        return self._template.fork()

    def _submit(self, request: Request) -> Future:
        executor = self._idle.pop() if self._idle else self._spawn()
        try:
            future = executor.submit(self._dispatch(job.work), request)
        except BrokenExecutor:
            executor.shutdown(kill_workers=True)
            executor = self._spawn()
            future = executor.submit(self._dispatch(job.work), request)
        self._busy[future] = executor
        return future

    def _ended(self, future: Future, error: BaseException | None) -> None:
        executor = self._busy.pop(future)
        if isinstance(error, BrokenExecutor):
            executor.shutdown(kill_workers=True)
        else:
            self._idle.append(executor)
            super()._ended(future, error)

    def close(self) -> None:
        for executor in self._busy.values():
            executor.shutdown(kill_workers=True)
        # Idle ones end in their own time, so that what the simulator wrote is flushed.
        for executor in self._idle:
            executor.shutdown(wait=False)
        if self._template:
            self._template.orders.close()


def workers_for(simulator: Simulator, space: Space, workers: Any, executor: Any, deadline: float = inf) -> Workers:
    """Nothing is started before the first run, and no run after `deadline`, which is by `time.monotonic`."""
    size = None if workers is None else checks.whole("workers", workers)
    if executor is None:
        if size is None or size == 1:
            return Workers(simulator)
        waiting = len(externals(simulator)) == (len(simulator.functions) or 1)
        return Threads(simulator, space, None, size) if waiting else Processes(simulator, space, size)
    if hasattr(executor, "get_executor") and hasattr(executor, "nthreads") and not isinstance(executor, type):
        return Cluster(simulator, space, executor, size, deadline)
    if not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}. "
            "For local processes, give only workers=4."
        )
    size = size or getattr(executor, "_max_workers", None)
    if size is None:
        log.warning("%r does not say how many runs it can make at once, so it gets one. Give workers=.", executor)
    return Borrowed(simulator, space, executor, size or 1, deadline)
