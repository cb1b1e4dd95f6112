"""Ask for a run, tell its answer, repeat."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mfbo import checks
from mfbo.data import Data
from mfbo.fidelities import as_fidelities
from mfbo.loop.archive import Archive
from mfbo.loop.driver import Driver, Turn
from mfbo.loop.ledger import Ledger, judge, request_for
from mfbo.loop.progress import Progress
from mfbo.loop.rescue import rescue
from mfbo.loop.watchdog import Watchdog
from mfbo.loop.workers import workers_for
from mfbo.models.base import Model, check_model
from mfbo.records import Evaluation, Failure, Prefix, Request
from mfbo.simulators.answers import Answer, ShapeError, failure_of, read_answer
from mfbo.simulators.external import externals
from mfbo.simulators.simulator import Simulator, as_noise, as_simulator
from mfbo.space import as_space
from mfbo.store import StoreError
from mfbo.tasks.base import BUDGET_SPENT, Proposal, Stop, Task, Wait
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study
from mfbo.threads import threads_for

log = logging.getLogger(__name__)


class Loop:
    """Picks the next (x, fidelity) for a task, within a budget.

    Parameters
    ----------
    task
        One of `mfbo.tasks`.
    space
        A list or a dict of variables, or a `Pool`.
    costs
        A dict by level or a list, cheapest first; or as for `Simulator`, like `fidelities`, `target`, `ordered`
        and `noise`. A `Simulator` itself supplies all five.
    budget
        The most that may be spent, in the units of `costs`.
    data
        Runs already made. They are free.
    max_runs, max_seconds
        Further limits: on the number of runs, and on the wall-clock time after which no run starts.
    store
        A file that keeps every request and result. If it holds this study already, the loop resumes it. The loop has
        it to itself until `run` ends or `close` is called.
    version
        As for `Simulator`, when there is none.
    """

    def __init__(
        self,
        task: Task,
        space: Any,
        costs: Any = None,
        *,
        budget: float,
        seed: int | None = None,
        data: Data | None = None,
        model: Model | None = None,
        acquisition: Any = None,
        fidelities: Any = None,
        target: Any = None,
        ordered: bool = True,
        noise: Any = "auto",
        max_runs: int | None = None,
        max_seconds: float | None = None,
        store: Any = None,
        version: Any = None,
    ) -> None:
        if isinstance(task, type) or not isinstance(task, Task):
            raise TypeError(f"task must be a task such as mfbo.tasks.Minimize(), with brackets, not {task!r}.")
        if data is not None and not isinstance(data, Data):
            raise TypeError(f"data must be mfbo.Data, such as Data.from_frame(...), not {type(data).__name__}.")
        self.task = task
        self.simulator = costs if isinstance(costs, Simulator) else None
        space = as_space(space)
        levels = self.simulator.fidelities if self.simulator else as_fidelities(costs, fidelities, target, ordered)
        check_model(model, space, levels)
        listed = fidelities if fidelities is not None else costs if isinstance(costs, dict) else range(levels.count)
        self._setup = Study(
            space,
            levels,
            checks.positive("budget", budget),
            checks.seed_or_fresh(seed),
            noise=self.simulator.noise if self.simulator else as_noise(noise, levels, listed),
            model=model,
            acquisition=acquisition,
            vectorized=bool(self.simulator and self.simulator.vectorized),
            stochastic=bool(self.simulator and self.simulator.stochastic),
            given=() if data is None else tuple(data.evaluations(space, levels)),
            runs_left=np.inf if max_runs is None else checks.whole("max_runs", max_runs),
        )
        if not self._setup.affords(levels.cost(levels.target) or 0):
            raise ValueError(
                f"budget={budget!r} is below the cost of one run at the target level, "
                f"{levels.cost(levels.target):g}. Raise it: it is in the same units as costs."
            )
        self._deadline = time.monotonic() + (
            np.inf if max_seconds is None else checks.positive("max_seconds", max_seconds)
        )
        self._ledger, self._turn = Ledger(), Turn()
        self._watchdog = Watchdog(levels, self._setup.budget)
        self._stop_reason: str | None = None
        self._archive = None if store is None else Archive(store)
        try:
            if self._archive:
                if self.simulator and not self._archive.notes:
                    # A misspelt command must not leave a store that refuses the right one.
                    self._check_externals(self.simulator)
                version = self.simulator.version if self.simulator and version is None else version
                self._setup = self._archive.identify(task, self._setup, version, seeded=seed is not None)
                if self.simulator:
                    self._archive.identify_simulator(self.simulator)
            self._planner = task.planner(self._setup)
            if self._archive:
                self._ledger = self._archive.resume(self._setup)
                self._watchdog.recall(self._ledger.evaluations)
                self._save()
        except BaseException:
            if self._archive:
                self._archive.close()
            raise
        self._ledger.interrupt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the store, so that another loop may resume from it."""
        if self._archive:
            try:
                if self._archive.locked:
                    self._save()
            finally:
                self._archive.close()

    def _save(self) -> None:
        if self._archive:
            self._archive.save(self._ledger.requests, self._ledger.evaluations)

    def __repr__(self) -> str:
        return (
            f"Loop({self.task!r}, spent {self._ledger.spent:.6g} of {self._setup.budget:.6g}, "
            f"{len(self._ledger.evaluations)} told, {len(self._ledger.pending)} pending)"
        )

    @property
    def pending(self) -> list[Request]:
        """The requests that were asked for and not yet told."""
        return list(self._ledger.pending.values())

    @property
    def study(self) -> Study:
        return self._snapshot(False, self._stop_reason)

    def _snapshot(self, can_wait: bool, stop_reason: str | None) -> Study:
        # Filled in directly: `replace` takes longer than all the rest of a step.
        ledger, study = self._ledger, object.__new__(Study)
        vars(study).update(
            vars(self._setup),
            evaluations=Prefix(ledger.evaluations, len(ledger.evaluations)),
            pending=self.pending,
            spent=ledger.spent,
            runs_left=self._setup.runs_left - ledger.runs,
            seconds_left=self._deadline - time.monotonic(),
            memory=ledger.memory,
            can_wait=can_wait,
            stop_reason=stop_reason,
        )
        return study

    def result(self) -> Any:
        """The task's result from the runs told so far."""
        return self._planner.result(self.study)

    def ask(self, *, reissue: bool = True, can_wait: bool = False) -> Request | None:
        """The next run to make, or None once the budget is spent or the task needs a pending answer first.

        A resumed loop first hands out the requests that were pending, unless `reissue` is False. `can_wait` promises
        to ask again after a pending run is told, so the task may hold back a run that is better chosen then.
        """
        with self._turn.lock:
            return self._ask(can_wait, reissue)

    def _ask(self, can_wait: bool, reissue: bool = True) -> Request | None:
        if not (reissue and self._ledger.interrupted and (request := self._ledger.reissue(self._setup.budget))):
            decision = self._decide(self._snapshot(can_wait, None))
            self._stop_reason = decision.reason if isinstance(decision, Stop) else None
            if self._archive and self._archive.notes.get("stop_reason") != self._stop_reason:
                self._archive.note(stop_reason=self._stop_reason)
            if not isinstance(decision, Request):
                return None
            request = decision
        try:
            self._save()
        except BaseException:
            self._ledger.interrupted.append(request.id)
            raise
        log.debug("Asked for %r", request)
        return request

    def _decide(self, study: Study) -> Request | Stop | Wait:
        if study.seconds_left < 0:
            return Stop("max_seconds was reached")
        if study.runs_left < 1:
            return Stop("max_runs was reached")
        with threads_for(self._ledger.runs + sum(len(block.ok) for block in study.given)):
            proposal = self._planner.propose(study)
        if not isinstance(proposal, Proposal):
            return proposal
        request = request_for(proposal, study)
        if len(request) > study.runs_left:
            return Stop("max_runs was reached")
        if not study.affords(request.cost) or study.remaining <= 0:
            return BUDGET_SPENT
        self._ledger.add_request(request, proposal.memory)
        if self._archive and proposal.memory is not None:
            self._archive.note(memory=proposal.memory)
        return request

    def use_data(self, data: Data) -> None:
        """Take `data` as the runs already made, in place of any given before."""
        setup = replace(self._setup, given=tuple(data.evaluations(self._setup.space, self._setup.fidelities)))
        self._planner, self._setup = self.task.planner(setup), setup
        if self._archive:
            self._archive.give(setup.given)
            self._save()

    def tell(
        self,
        request: Request | int,
        value: Any = None,
        *,
        failure: str | Exception | None = None,
        cost: float | None = None,
    ) -> None:
        """Record the answer to a pending request, given as itself or by id.

        `value` is whatever a simulator may return; NaN, or a `failure` with the reason, marks a failed run.
        An answer of the wrong form is refused, and the request stays pending. `cost` is what was really spent, if
        that is not the level's cost.
        """
        with self._turn.lock:
            self._tell(self._ledger.find(request), value, failure, cost)

    def _tell(self, request: Request, value: Any, failure: str | Exception | None, cost: float | None) -> None:
        if isinstance(value, Exception):
            value, failure = None, value
        if failure is None:
            answer = read_answer(value, request, len(request) if request.block else None)
        elif value is not None:
            raise ValueError(f"tell takes a value or a failure, but got both: {value!r} and {failure!r}.")
        else:
            reason = failure_of(failure) if isinstance(failure, Exception) else Failure(str(failure))
            answer = Answer.failed(len(request), reason)
        if cost is not None:
            answer = replace(answer, cost=cost and checks.positive("cost", cost))
        evaluation = judge(request, answer, self._planner, self._setup.fidelities)
        if failure is None and evaluation.failure and evaluation.failure.kind == "shape":
            raise ShapeError(evaluation.failure.reason)
        self._record(evaluation)

    def _record(self, evaluation: Evaluation) -> None:
        # The ledger comes first, so that a store that fails does not lose the run.
        self._ledger.add_evaluation(evaluation)
        self._watchdog.note(evaluation)
        self._save()
        if evaluation.failure:
            log.info("%r failed: %s", evaluation.request, evaluation.failure.reason)

    def _accept(self, request: Request, answer: Answer) -> None:
        self._record(judge(request, answer, self._planner, self._setup.fidelities))

    def run(
        self,
        simulator: Any = None,
        *,
        workers: int | None = None,
        executor: Any = None,
        progress: bool | None = None,
        callback: Callable | None = None,
    ) -> Any:
        """Ask, simulate and tell until the task stops, and return its result.

        Any error carries the runs so far as its `result`, which `mfbo.last_result()` also returns.

        Parameters
        ----------
        workers
            How many runs to make at once: on local processes, or on `executor`. One runs in the calling thread.
        executor
            A `concurrent.futures.Executor` or a Dask `Client`. By default all of its workers are used.
        progress
            Whether to show a bar; by default, on terminals and in notebooks.
        callback
            Called with the result so far after each run. Raising `StopIteration` ends the study, once the runs in
            flight are in.
        """
        simulator = self._checked(simulator)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the result so far, not {callback!r}.")
        team = workers_for(simulator, self._setup.space, workers, executor)
        bar = Progress(progress, self._setup.budget, self._ledger.spent, self.headline, wanted=bool(self._archive))
        driver = Driver(team, lambda: self._ask(can_wait=True), self._accept, self._watchdog)

        def goes_on() -> bool:
            bar.update(self._ledger.spent)
            try:
                if callback:
                    callback(self.result())
            except StopIteration:
                return False
            return True

        self._ledger.interrupt()
        self._stop_reason = None
        try:
            self._note_ending()
            if not driver.drive(goes_on):
                self._stop_reason = "the callback stopped it"
            bar.update(self._ledger.spent, last=True)
            self._note_ending()
        except BaseException as error:
            driver.salvage()
            self._abandon(error)
            raise
        finally:
            team.close()
            bar.close()
            if self._archive:
                self._archive.close()
        return self.result()

    def _abandon(self, error: BaseException) -> None:
        """Keep what can be kept, without hiding `error` behind another."""
        self._ledger.interrupt()
        self._stop_reason = f"it was interrupted by {type(error).__name__}"
        with suppress(StoreError):
            self._note_ending()
        try:
            result = self.result()
        except Exception:
            result = Result(self.study)
        rescue(error, result, sum(len(evaluation.ok) for evaluation in self._ledger.evaluations))

    def _note_ending(self) -> None:
        if self._archive:
            self._archive.note(stop_reason=self._stop_reason)
            self._save()

    def headline(self) -> str:
        """The answer so far in a few words. The store keeps the latest, for `mfbo status`."""
        try:
            headline = self.result().headline()
        except Exception:
            log.debug("There is no headline", exc_info=True)
            return ""
        if self._archive:
            self._archive.note(headline=headline)
        return headline

    def _checked(self, simulator: Any) -> Simulator:
        if simulator is None and self.simulator is None:
            raise TypeError("run needs the simulator: loop.run(mfbo.Simulator(levels, costs)).")
        simulator = as_simulator(self.simulator if simulator is None else simulator)
        if simulator.fidelities.describe() != self._setup.fidelities.describe():
            raise ValueError(
                f"The simulator's levels, {simulator.fidelities.describe()}, "
                f"are not the loop's, {self._setup.fidelities.describe()}."
            )
        if self._archive:
            self._archive.identify_simulator(simulator)
        self._check_externals(simulator)
        return simulator

    def _check_externals(self, simulator: Simulator) -> None:
        for level in externals(simulator).values():
            level.check(self._setup.space, simulator)
