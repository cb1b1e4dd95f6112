"""The contract between a task and the loop."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

from mfbo.arrays import Array
from mfbo.records import Tag
from mfbo.tasks.result import Result
from mfbo.tasks.study import Memory, Study

#: The kind of `Result` that a task gives.
TaskResult = TypeVar("TaskResult", bound=Result, covariant=True)
#: What makes a task this one and no other, in JSON's types.
Description = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Proposal:
    """A planner's next run, or block of runs. The loop refuses what the budget cannot pay for.

    Parameters
    ----------
    values
        The inputs as floats, of shape (inputs,), or (runs, inputs) for a block. A category is its position.
    level
        The fidelity's position, from 0 for the cheapest; for a continuous fidelity, from 0 to 1.
    origin
        Why it is run, in a word. It becomes the history's `run_origin`.
    cost
        The expected cost of one run, for a simulator whose costs are only known afterwards.
    seed
        Give the same seed to requests whose random draws must be coupled. By default each gets its own.
    tag
        A note that stays on the request.
    memory
        What the next step needs, such as a warm start. Unless None, it is stored and becomes `Study.memory`.

    Examples
    --------
    >>> mfbo.tasks.Proposal(np.array([0.2, 0.7]), level=0).origin
    'search'
    """

    values: Array
    level: float
    origin: str = "search"
    cost: float | None = None
    seed: int | None = None
    tag: Tag = None
    memory: Memory = None


@dataclass(frozen=True)
class Stop:
    """A planner's word that nothing more is wanted, given the runs so far and those pending.

    Parameters
    ----------
    reason
        It becomes the result's `stop_reason`, and should complete "It stopped because ...".

    Examples
    --------
    >>> mfbo.tasks.Stop("every corner has been run").reason
    'every corner has been run'
    """

    reason: str


@dataclass(frozen=True)
class Wait:
    """A planner's word that nothing can be proposed until a pending run is told.

    Examples
    --------
    >>> def propose(study):
    ...     return mfbo.tasks.Wait() if study.pending else mfbo.tasks.Stop("all answers are in")
    >>> propose(mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], [1], budget=5).study)
    Stop(reason='all answers are in')
    """


BUDGET_SPENT = Stop("the budget is spent")
EXHAUSTED = Stop("every candidate has been run")


class Planner(Protocol[TaskResult]):
    """A task at work on one study. It may cache, but only what it could work out again from the `Study`.

    Examples
    --------
    >>> class RandomPlanner:
    ...     def needs(self, names):
    ...         return names
    ...     def propose(self, study):
    ...         values = study.space.sample(1, study.rng("random", study.next_id))[0]
    ...         return mfbo.tasks.Proposal(values, study.fidelities.target)
    ...     def result(self, study):
    ...         return mfbo.tasks.Result(study)
    >>> RandomPlanner().propose(mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)] * 3, [1], budget=5).study).values.shape
    (3,)
    """

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Say which of a run's outputs must be finite for it to count.

        Parameters
        ----------
        names
            The outputs that the run gave.

        Returns
        -------
        tuple of str
            Some of `names`.

        Raises
        ------
        ValueError
            If the task cannot work with these outputs.
        """

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        """Choose the next run.

        Parameters
        ----------
        study
            The runs so far, and those pending. Draw random numbers from its `rng` alone, so that it resumes exactly.

        Returns
        -------
        Proposal, Stop or Wait
            The run, or why there is none.
        """

    def result(self, study: Study) -> TaskResult:
        """Turn the runs into a result. It is called after every run, so leave slow work to the result's properties.

        Parameters
        ----------
        study
            The runs so far.

        Returns
        -------
        Result
            What the user gets.
        """


@runtime_checkable
class Task(Protocol[TaskResult]):
    """What a `Loop` is for: immutable settings, from which each study gets its own `Planner`.

    `SequentialDesign` is the shorter way to a task that fits a model and maximises an acquisition function.

    Examples
    --------
    >>> class Sweep:
    ...     def describe(self):
    ...         return {"task": "sweep"}
    ...     def planner(self, study):
    ...         return self
    ...     def needs(self, names):
    ...         return names
    ...     def propose(self, study):
    ...         return mfbo.tasks.Proposal(np.array([study.next_id / 2]), level=0)
    ...     def result(self, study):
    ...         return mfbo.tasks.Result(study)
    >>> mfbo.Loop(Sweep(), [(0, 1)], [1], budget=3).run(lambda x: x[0] ** 2).history["y"].tolist()
    [0.0, 0.25, 1.0]
    """

    def describe(self) -> Description:
        """Tell a store which question this is.

        Returns
        -------
        dict
            The settings that make it this task and no other, in JSON's types, with its kind under "task".
        """

    def planner(self, study: Study) -> Planner[TaskResult]:
        """Check that the task suits a study, before anything is spent, and begin.

        Parameters
        ----------
        study
            The study before the task's first run.

        Returns
        -------
        Planner
            What proposes the study's runs.
        """
