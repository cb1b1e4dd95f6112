"""Ask for a run, tell its answer, repeat."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Generic, Self

import numpy as np

from mfbo import checks
from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.data import Data
from mfbo.fidelities import CostsLike, FidelitiesLike, Fidelity, as_fidelities
from mfbo.loop.archive import Archive
from mfbo.loop.books import Books
from mfbo.loop.borrowing import Borrower
from mfbo.loop.comparison import LevelComparison
from mfbo.loop.entries import RunEntry, add_run, amend_run, before, tell_run
from mfbo.loop.framing import whole
from mfbo.loop.noting import AnswerNotes
from mfbo.loop.running import run_to_end
from mfbo.loop.turn import Turn
from mfbo.loop.workers import ExecutorLike, workers_for
from mfbo.models.base import Model, check_model
from mfbo.records import AnswerLike, Request
from mfbo.simulators.external import externals
from mfbo.simulators.simulator import NoiseLike, Simulator, SimulatorLike, as_noise, as_simulator
from mfbo.space import PointsLike, Space, SpaceLike, as_space
from mfbo.store.database import as_path
from mfbo.tasks.base import Task, TaskResult
from mfbo.tasks.explanation import Explanation, explain
from mfbo.tasks.study import Study

#: A function of the result so far.
Callback = Callable[[Any], object] | None


class Loop(Generic[TaskResult]):
    """A study that is driven step by step: it picks the next input and fidelity for a task, within a budget.

    Call `ask` and `tell` when you make the runs yourself, or `run` to have them made. `minimize` and the other
    functions are a `Loop` and its `run`.

    Parameters
    ----------
    task
        What the study is for: one of `mfbo.tasks`, such as `Minimize()`.
    space
        The inputs: a dict of variables by name, a list of them, or a `Pool`.
    costs
        The cost of one run at each level: a dict by level or a list, cheapest first, or any form that `Simulator`
        takes. A `Simulator` in its place also supplies `fidelities`, `target`, `ordered`, `noise` and `version`.
    budget
        The most that may be spent, in the units of the simulator's costs. With one that no study could use up, such
        as 1e9, the study stops once it has converged.
    seed
        The same seed repeats a study that has one worker. By default it is the store's, or else a fresh one.
    data
        Runs already made, or the path of another study's store. They are free. By default they are those that the
        store was last given.
    model
        The surrogate model, one of `mfbo.models`, in place of the task's default.
    acquisition
        The acquisition function, in place of the task's default.
    fidelities
        The settings that the simulator takes: a list, cheapest first, or a `Real` or `Integer` range.
    target
        The level whose answer is wanted, when it is not the last or the dearest.
    ordered
        False when the cheap levels are separate sources that do not refine one another.
    noise
        "auto" (inferred), False (none), a standard deviation for all levels or for each, or a dict of these by output.
    max_runs
        The most runs that may be made, at all levels together.
    max_seconds
        The wall-clock time after which no run starts.
    store
        A file that keeps every request and result. If it holds runs of this simulator, the study resumes with them,
        whatever was asked before. Only one study at a time may use it.
    version
        Your name for the state of a simulator that you run yourself. A store refuses another.
    settings
        The constants of a simulator that you run yourself, by name. A store refuses others.

    Attributes
    ----------
    simulator
        The `Simulator` that was given as `costs`, or None.

    Examples
    --------
    >>> def drag(x, cells):
    ...     return (x["twist"] - 1.2) ** 2 + 1 / cells
    >>> loop = mfbo.Loop(mfbo.tasks.Minimize(), {"twist": (-5, 5)}, {8: 1, 64: 5}, budget=20, seed=0)
    >>> while (request := loop.ask()) is not None:
    ...     loop.tell(request, drag(request.x, request.fidelity))
    >>> round(loop.result().x["twist"])
    1
    >>> loop.refusal
    'the budget is spent'
    """

    def __init__(
        self,
        task: Task[TaskResult],
        space: SpaceLike,
        costs: CostsLike | Simulator | None = None,
        *,
        budget: float,
        seed: int | None = None,
        data: Data | str | PathLike | None = None,
        model: Model | None = None,
        acquisition: AcquisitionLike = None,
        fidelities: FidelitiesLike | None = None,
        target: Fidelity = None,
        ordered: bool = True,
        noise: NoiseLike = "auto",
        max_runs: int | None = None,
        max_seconds: float | None = None,
        store: str | PathLike | None = None,
        version: object = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        if isinstance(task, type) or not isinstance(task, Task):
            raise TypeError(f"task must be a task such as mfbo.tasks.Minimize(), with brackets, not {task!r}.")
        if not isinstance(settings, Mapping | None):
            raise TypeError(f"settings must be a dict by name, not a {type(settings).__name__}.")
        self.task = task
        self.simulator = costs if isinstance(costs, Simulator) else None
        space = as_space(space)
        levels = self.simulator.fidelities if self.simulator else as_fidelities(costs, fidelities, target, ordered)
        check_model(model, space, levels)
        listed = fidelities if fidelities is not None else costs if isinstance(costs, dict) else range(levels.count)
        setup = Study(
            space,
            levels,
            checks.positive("budget", budget),
            checks.seed_or_fresh(seed),
            noise=self.simulator.noise if self.simulator else as_noise(noise, levels, listed),
            model=model,
            acquisition=acquisition,
            vectorized=bool(self.simulator and self.simulator.vectorized),
            stochastic=bool(self.simulator and self.simulator.stochastic),
            runs_left=np.inf if max_runs is None else checks.whole("max_runs", max_runs),
        )
        if not setup.affords(levels.cost(levels.target) or 0):
            raise ValueError(
                f"budget={budget!r} is below the cost of one run at the target level, "
                f"{levels.cost(levels.target):g}. Raise it: it is in the same units as costs."
            )
        seconds = np.inf if max_seconds is None else checks.positive("max_seconds", max_seconds)
        version = self.simulator.version if self.simulator and version is None else version
        self._borrower = Borrower(self.simulator, version, settings or {}, None if store is None else as_path(store))
        setup = replace(setup, given=tuple(self._borrower.runs(data, setup, task)))
        archive = None if store is None else Archive(store)
        self._books, self._turn = Books(task, setup, time.monotonic() + seconds, archive), Turn()
        try:
            if archive and self.simulator and not archive.notes:
                # A misspelt command must not leave a store behind.
                _check_externals(self.simulator, space)
            self._books.open(self.simulator, version, settings or {}, seeded=seed is not None)
        except BaseException:
            if archive:
                archive.close()
            raise
        self._notes = AnswerNotes(self._books)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error:
            self._books.close()
        else:
            self.close()

    def close(self) -> None:
        """Release the store, so that another loop may resume from it."""
        self._notes.catch_up()
        self._books.close()

    def __repr__(self) -> str:
        study = self.study
        return (
            f"Loop({self.task!r}, spent {study.spent:.6g} of {study.budget:.6g}, "
            f"{len(study.evaluations)} told, {len(study.pending)} pending)"
        )

    @property
    def pending(self) -> list[Request]:
        """The requests that were asked for and not yet told."""
        return self._books.ledger.wanted

    @property
    def refusal(self) -> str | None:
        """Why the latest `ask` gave nothing, unless the task is only waiting for a pending run."""
        return self._books.refusal

    @property
    def requests(self) -> Sequence[Request]:
        """Every request by its id, whether it is pending, told, or left behind by a change of question."""
        return self._books.ledger.requests

    @property
    def study(self) -> Study:
        """The study as it stands. Later runs do not change it."""
        return whole(self._books.snapshot(stop_reason=self._books.stop_reason))

    def result(self) -> TaskResult:
        """Work out the answer from the runs told so far. The study is not changed.

        Returns
        -------
        Result
            The task's, such as an `OptimizationResult`. Later runs do not change it.
        """
        return self._books.result()

    def ask(self, *, fidelity: Fidelity = None, reissue: bool = True, can_wait: bool = False) -> Request | None:
        """Choose the next run to make. Its cost is held back from the budget until it is told.

        Parameters
        ----------
        fidelity
            The level to run. By default the task chooses.
        reissue
            Whether a resumed loop first hands out the requests that were pending.
        can_wait
            Promises to ask again after a pending run is told, so the task may hold back a run that is better chosen
            then.

        Returns
        -------
        Request or None
            None once the budget is spent, or when the task needs a pending answer first. `refusal` says why.

        Examples
        --------
        Several runs may be pending at once:

        >>> loop = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], {"coarse": 1, "fine": 10}, budget=100)
        >>> [loop.ask(fidelity="coarse").id for _ in range(3)]
        [0, 1, 2]
        """
        with self._turn.lock:
            level = None if fidelity is None else self._books.setup.fidelities.level(fidelity)
            return self._books.ask(can_wait, reissue, level)

    def explain(self, request: Request | int, level: float = 0.95) -> Explanation:
        """Why a run was asked for, and what it is likely to show. The study is not changed.

        Parameters
        ----------
        request
            What `ask` returned, or its id. One that has been told is explained from the runs before it.
        level
            The probability that each interval holds its output.

        Returns
        -------
        Explanation
            With the `reason` in words, and the predicted `outputs`.
        """
        with self._turn.lock:
            planner, study, request = before(self._books, request)
        return explain(self.task.describe()["task"], planner, study, request, checks.probability("level", level))

    def use_data(self, data: Data | str | PathLike | None) -> None:
        """Replace the study's free runs.

        Parameters
        ----------
        data
            Runs already made, or the path of another study's store. None leaves the study without any.
        """
        with self._turn.lock:
            self._books.give(self._borrower.runs(data, self._books.setup, self._books.task))

    def add_data(self, data: Data | str | PathLike) -> None:
        """Add to the study's free runs.

        Parameters
        ----------
        data
            Runs already made, or the path of another study's store. Those that the study holds are passed over.
        """
        with self._turn.lock:
            self._books.give_more(self._borrower.runs(data, self._books.setup, self._books.task))

    def tell(
        self,
        request: Request | int,
        value: AnswerLike = None,
        *,
        failure: str | Exception | None = None,
        cost: float | None = None,
        x: PointsLike | None = None,
    ) -> None:
        """Record the answer to a pending request. One of the wrong form is refused, and the request stays pending.

        Parameters
        ----------
        request
            What `ask` returned, or its id.
        value
            A number, a vector, a dict of named outputs, or an `Outcome`. NaN marks a failed run.
        failure
            In place of a value, why the run failed.
        cost
            What was really spent, if that is not the level's cost.
        x
            The inputs that were really run, if they are not quite the request's, as when they were rounded.
        """
        with self._turn.lock:
            tell_run(self._books, request, RunEntry(value, failure, cost, x))

    def add(
        self,
        x: PointsLike,
        fidelity: Fidelity = None,
        value: AnswerLike = None,
        *,
        failure: str | Exception | None = None,
        cost: float = 0.0,
    ) -> int:
        """Record a run that you made unasked. It may lie outside the bounds, but is then never the answer.

        Parameters
        ----------
        x
            Its inputs.
        fidelity
            Its level; None is the target.
        value
            A number, a vector, a dict of named outputs, or an `Outcome`.
        failure
            In place of a value, why the run failed.
        cost
            What to charge to the budget. By default it is free, like `data`.

        Returns
        -------
        int
            Its id, for `amend`.
        """
        with self._turn.lock:
            return add_run(self._books, fidelity, RunEntry(value, failure, cost, x))

    def amend(
        self,
        request: Request | int,
        value: AnswerLike = None,
        *,
        failure: str | Exception | None = None,
        cost: float | None = None,
        x: PointsLike | None = None,
    ) -> None:
        """Correct a run that was told or added. What it was stays on record, in the history's `run_amended`.

        Parameters
        ----------
        request
            The request, or the run's id.
        value
            The right answer. Outputs that a dict leaves out stay as they were.
        failure
            In place of a value, why the run is to count as failed.
        cost, x
            What was really spent, and the inputs that were really run. By default they stay as they were.

        Examples
        --------
        >>> loop = mfbo.Loop(mfbo.tasks.Minimize(), {"twist": (0, 5)}, [1], budget=10)
        >>> key = loop.add({"twist": 2.0}, value=31.0)
        >>> loop.amend(key, 0.31)
        >>> loop.result().fun
        0.31
        """
        with self._turn.lock:
            amend_run(self._books, request, RunEntry(value, failure, cost, x))

    def run(
        self,
        simulator: SimulatorLike | None = None,
        *,
        workers: int | None = None,
        executor: ExecutorLike = None,
        progress: bool | None = None,
        callback: Callback = None,
    ) -> TaskResult:
        """Ask, simulate and tell until the task stops, and then release the store.

        Parameters
        ----------
        simulator
            By default, the one that the loop was made with.
        workers
            How many runs to make at once: on local processes, or on `executor`. One runs in the calling thread.
        executor
            A `concurrent.futures.Executor` or a Dask `Client`. By default all of its workers are used.
        progress
            Whether to show a progress bar; by default, on terminals and in notebooks.
        callback
            Called with the result so far after each run. Raising `StopIteration` ends the study, once the runs in
            flight are in.

        Returns
        -------
        Result
            The task's. Any error carries the runs so far as its `result`, which `mfbo.last_result()` also returns.

        Examples
        --------
        >>> simulator = mfbo.Simulator([lambda x: x[0] ** 2 + 0.1, lambda x: x[0] ** 2], costs=[1, 5])
        >>> mfbo.Loop(mfbo.tasks.Minimize(), [(-1, 2)], simulator, budget=12, seed=0).run().stop_reason
        'the budget is spent'
        """
        books, simulator = self._books, self._checked(simulator)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the result so far, not {callback!r}.")
        team = workers_for(simulator, books.setup.space, workers, executor, books.deadline)
        books.first_say = LevelComparison(simulator).propose
        return run_to_end(books, team, self._notes, progress, callback)

    def headline(self, *, in_full: bool = False) -> str:
        """The answer so far in a few words. The store keeps it, for `mfbo status`.

        Parameters
        ----------
        in_full
            Whether the store also keeps the whole answer where that is slow to work out, as it is in a calibration.

        Returns
        -------
        str
            Such as "best 0.031"; empty while there is no answer.
        """
        with self._turn.lock:
            return self._notes.note(in_full)

    def _checked(self, simulator: Any) -> Simulator:
        if simulator is None and self.simulator is None:
            raise TypeError("run needs the simulator: loop.run(mfbo.Simulator(levels, costs)).")
        simulator, setup = as_simulator(self.simulator if simulator is None else simulator), self._books.setup
        if simulator.fidelities.describe() != setup.fidelities.describe():
            raise ValueError(
                f"The simulator's levels, {simulator.fidelities.describe()}, "
                f"are not the loop's, {setup.fidelities.describe()}."
            )
        self._books.recognise(simulator)
        _check_externals(simulator, setup.space)
        return simulator


def _check_externals(simulator: Simulator, space: Space) -> None:
    for level in externals(simulator).values():
        level.check(space, simulator)
