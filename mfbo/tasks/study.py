"""A loop's state at one moment, as tasks see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import stream
from mfbo.fidelities import Fidelities
from mfbo.models.base import Model
from mfbo.records import ADDED, Evaluation, Request, output_names
from mfbo.simulators.simulator import NoiseLevels
from mfbo.space import Space

#: Sums of costs such as 0.1 are not exact; this share of the budget forgives their rounding.
ROUNDING = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """An immutable snapshot, cheap to take. Everything a task decides must follow from it, so that studies resume."""

    space: Space
    fidelities: Fidelities
    budget: float
    seed: int
    noise: NoiseLevels
    #: The user's choices, or None for the task's defaults.
    model: Model | None = None
    acquisition: Any = None
    vectorized: bool = False
    stochastic: bool = False
    #: Runs that the task did not ask for: from `data=` (with negative ids), added, and made for earlier questions.
    given: Sequence[Evaluation] = ()
    #: The task's own runs, in the order they were told.
    evaluations: Sequence[Evaluation] = ()
    pending: Sequence[Request] = ()
    #: Runs that the loop repeated to see whether the simulator still works. They count in `spent`, and nowhere else.
    controls: Sequence[Evaluation] = ()
    spent: float = 0.0
    #: How many more runs may be asked for.
    runs_left: float = np.inf
    #: How long until no more runs may start.
    seconds_left: float = np.inf
    #: What the task attached to its latest proposal.
    memory: Any = None
    #: Whether the caller will tell a pending run and ask again if the task answers `Wait`.
    can_wait: bool = False
    stop_reason: str | None = None
    #: How many questions its store has had before this one, and what they cost. `budget` and `spent` leave that out.
    question: int = 0
    spent_before: float = 0.0
    whole_budget: float | None = None
    #: Earlier runs at a level, choice or fixed value that this question lacks. Each has its own space.
    set_aside: Sequence[Evaluation] = ()
    #: Every answer as it was told, which gives the history its order.
    told: Sequence[Evaluation] = ()
    #: In JSON's types, oldest first: each has what "changed" and "after" how many runs; or an "id" and what it "was".
    changes: Sequence[Mapping[str, Any]] = ()
    amendments: Sequence[Mapping[str, Any]] = ()
    #: False for a store that is read without its input constraints or its pool. Only its runs are known to be allowed.
    region_known: bool = True

    @property
    def next_id(self) -> int:
        return len(self.evaluations) + len(self.pending)

    @property
    def everything(self) -> list[Evaluation]:
        return [*self.given, *self.evaluations]

    @property
    def free_blocks(self) -> int:
        """How many of `given`, which come first, were not made by the simulator in this store."""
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
        """What is spent or held for runs at `level`, or at all levels, with none cheaper than `least_cost`."""
        costs = [(e.request.level, e.cost) for e in self.evaluations]
        costs += [(request.level, request.cost) for request in self.pending]
        return sum(max(cost, least_cost) for at, cost in costs if level in (at, None))

    def affords(self, cost: Any) -> Any:
        return cost <= self.remaining + ROUNDING * self.budget

    def check_data(self, needs: Callable[[tuple[str, ...]], object]) -> None:
        """Raise `ValueError` if the runs from `data=` lack what a task `needs`."""
        if any(block.request.id < 0 for block in self.given):
            try:
                needs(output_names([block for block in self.given if block.request.id < 0]))
            except ValueError as error:
                raise ValueError(f"data does not suit the task. {error}") from None

    def rng(self, purpose: str, *counters: int) -> np.random.Generator:
        # A new question must not draw the points that an earlier one has paid for.
        return stream(self.seed, f"{purpose} of question {self.question}" if self.question else purpose, *counters)

    def cost(self, level: float) -> float | None:
        """The cost of one run: as declared, or else the mean of those measured at `level`, if there are any."""
        if (declared := self.fidelities.cost(level)) is not None:
            return declared
        paid = [*self.given[self.free_blocks :], *self.evaluations]
        measured = [(e.cost, len(e.request)) for e in paid if e.request.level == level and e.ok.any()]
        return sum(cost for cost, _ in measured) / sum(runs for _, runs in measured) if measured else None
