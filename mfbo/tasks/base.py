"""The contract between a task and the loop."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from mfbo.arrays import Array
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study


@dataclass(frozen=True, eq=False)
class Proposal:
    """The next run to make, or with (runs, dim) `values`, a block of them. The loop refuses what it cannot afford."""

    values: Array
    level: float
    origin: str = "search"
    #: The expected cost of one run, for a simulator whose costs are only known afterwards.
    cost: float | None = None
    #: Give the same seed to requests whose random draws must be coupled. By default each gets its own.
    seed: int | None = None
    #: In JSON's types. It stays on the request.
    tag: Any = None
    #: In JSON's types, such as a warm start. Unless None, it becomes `Study.memory`.
    memory: Any = None


@dataclass(frozen=True)
class Stop:
    """Nothing more is wanted, given the runs so far and those pending."""

    reason: str


@dataclass(frozen=True)
class Wait:
    """Nothing can be proposed until a pending run is told."""


BUDGET_SPENT = Stop("the budget is spent")
EXHAUSTED = Stop("every candidate has been run")


class Planner(Protocol):
    """A task at work on one study. It may cache, but only what it could work out again from the `Study`."""

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Which of a run's outputs must be finite for it to count. Raises `ValueError` if they will not do."""

    def propose(self, study: Study) -> Proposal | Stop | Wait: ...

    def result(self, study: Study) -> Result:
        """Called after every run, so anything slow in it must be computed on demand."""


@runtime_checkable
class Task(Protocol):
    """What a loop is for: immutable settings, from which each study gets its own planner."""

    def describe(self) -> dict[str, Any]:
        """What makes it this task and no other, in JSON's types, with its kind under "task"."""

    def planner(self, study: Study) -> Planner:
        """Check that the task suits `study`, before anything is spent, and begin."""
