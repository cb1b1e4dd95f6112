"""A loop's state at one moment, as tasks see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.arrays import Array, stream
from mfbo.fidelities import Fidelities
from mfbo.models.base import Model
from mfbo.records import ADDED, Evaluation, Request, output_names
from mfbo.simulators.simulator import NoiseLevels
from mfbo.space import Space

#: Sums of costs such as 0.1 are not exact; this share of the budget forgives their rounding.
ROUNDING = 1e-12
#: A record of something that happened to a study, in JSON's types.
Entry = Mapping[str, Any]
#: What a task remembers between steps, in JSON's types, or None.
Memory = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """An immutable snapshot of a `Loop`: its setup, runs and pending requests.

    Everything that a task decides must follow from it, so that a seed repeats a study and a store resumes it.

    Examples
    --------
    >>> loop = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], {"coarse": 1, "fine": 10}, budget=50)
    >>> first, second = loop.ask(), loop.ask()
    >>> loop.tell(first, 0.3)
    >>> study = loop.study
    >>> len(study.evaluations), len(study.pending), study.spent, study.remaining
    (1, 1, 1.0, 48.0)
    """

    #: The inputs.
    space: Space
    #: The levels, their order and their costs.
    fidelities: Fidelities
    #: The most that this question's runs may cost.
    budget: float
    #: What every random stream derives from.
    seed: int
    #: The declared standard deviation of the noise at each level, by output.
    noise: NoiseLevels
    #: The user's model, or None for the task's default.
    model: Model | None = None
    #: The user's acquisition function, or None for the task's default.
    acquisition: AcquisitionLike = None
    #: Whether the simulator takes blocks of runs.
    vectorized: bool = False
    #: Whether the simulator takes a seed.
    stochastic: bool = False
    #: Runs that the task did not ask for: from `data=` (with negative ids), added, and made for earlier questions.
    given: Sequence[Evaluation] = ()
    #: The task's own runs, in the order they were told.
    evaluations: Sequence[Evaluation] = ()
    #: The requests that were asked for and not yet told.
    pending: Sequence[Request] = ()
    #: Runs that the loop repeated to see whether the simulator still works. They count in `spent`, and nowhere else.
    controls: Sequence[Evaluation] = ()
    #: What this question's finished runs have cost.
    spent: float = 0.0
    #: How many more runs may be asked for.
    runs_left: float = np.inf
    #: How long until no more runs may start.
    seconds_left: float = np.inf
    #: What the task attached to its latest proposal.
    memory: Memory = None
    #: Whether the caller will tell a pending run and ask again if the task answers `Wait`.
    can_wait: bool = False
    #: Why the study ended; None while it goes on.
    stop_reason: str | None = None
    #: How many questions its store has had before this one.
    question: int = 0
    #: What those cost. `budget` and `spent` leave it out.
    spent_before: float = 0.0
    #: The budget of the whole store, as the user gave it.
    whole_budget: float | None = None
    #: Earlier runs at a level, choice or fixed value that this question lacks. Each has its own space.
    set_aside: Sequence[Evaluation] = ()
    #: Every answer as it was told, which gives the history its order.
    told: Sequence[Evaluation] = ()
    #: The changes of question, oldest first: each has what "changed", and "after" how many runs.
    changes: Sequence[Entry] = ()
    #: The corrections of runs, oldest first: each has an "id" and what it "was".
    amendments: Sequence[Entry] = ()
    #: False for a store that is read without its input constraints or its pool. Only its runs are known to be allowed.
    region_known: bool = True

    @property
    def next_id(self) -> int:
        """How many requests the task has made."""
        return len(self.evaluations) + len(self.pending)

    @property
    def everything(self) -> list[Evaluation]:
        """The runs that a model learns from: those `given`, then the task's own."""
        return [*self.given, *self.evaluations]

    @property
    def free_blocks(self) -> int:
        """How many of `given`, which come first, were not made by the simulator in this store.

        :meta private:
        """
        return sum(block.request.id < 0 or block.request.origin == ADDED for block in self.given)

    @property
    def earlier(self) -> list[Evaluation]:
        """Those of `given` that are not from `data=`."""
        return [block for block in self.given if block.request.id >= 0]

    @property
    def held(self) -> float:
        """The budget that is held for pending runs."""
        return sum(request.cost for request in self.pending)

    @property
    def remaining(self) -> float:
        """The budget that is neither spent nor held for pending runs."""
        return self.budget - self.spent - self.held

    def committed(self, level: float | None = None, least_cost: float = 0.0) -> float:
        """Add up what is spent, and what is held for pending runs.

        Parameters
        ----------
        level
            The level whose runs count. By default all do.
        least_cost
            A cheaper run counts as costing this much.

        Returns
        -------
        float
            In the units of the budget.
        """
        costs = [(e.request.level, e.cost) for e in self.evaluations]
        costs += [(request.level, request.cost) for request in self.pending]
        return sum(max(cost, least_cost) for at, cost in costs if level in (at, None))

    def affords(self, cost: float | Array) -> Array:
        """Check a cost against the `remaining` budget, with an allowance for rounding.

        Parameters
        ----------
        cost
            One cost, or an array of alternatives.

        Returns
        -------
        bool or numpy.ndarray
            Whether each can be paid.
        """
        return cost <= self.remaining + ROUNDING * self.budget  # type: ignore[return-value]

    def check_data(self, needs: Callable[[tuple[str, ...]], object]) -> None:
        """Raise `ValueError` if the runs from `data=` lack an output that the task needs.

        Parameters
        ----------
        needs
            The planner's `Planner.needs`.
        """
        if any(block.request.id < 0 for block in self.given):
            try:
                needs(output_names([block for block in self.given if block.request.id < 0]))
            except ValueError as error:
                raise ValueError(f"data does not suit the task. {error}") from None

    def rng(self, purpose: str, *counters: int) -> np.random.Generator:
        """Make a random stream that is the same whenever the study is repeated or resumed.

        Parameters
        ----------
        purpose
            A name that keeps the stream apart from others.
        *counters
            Whole numbers, such as `next_id`, for a stream that is new at each step.

        Returns
        -------
        numpy.random.Generator
            At the start of its stream.
        """
        # A new question must not draw the points that an earlier one has paid for.
        return stream(self.seed, f"{purpose} of question {self.question}" if self.question else purpose, *counters)

    def cost(self, level: float) -> float | None:
        """Look up the cost of one run.

        Parameters
        ----------
        level
            The fidelity's position, from 0 for the cheapest.

        Returns
        -------
        float or None
            As declared, or else the mean of those measured at that level; None while there are none.
        """
        if (declared := self.fidelities.cost(level)) is not None:
            return declared
        paid = [*self.given[self.free_blocks :], *self.evaluations]
        measured = [(e.cost, len(e.request)) for e in paid if e.request.level == level and e.ok.any()]
        return sum(cost for cost, _ in measured) / sum(runs for _, runs in measured) if measured else None
