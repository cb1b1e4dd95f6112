"""A loop's state at one moment, as tasks see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import stream
from mfbo.fidelities import Fidelities
from mfbo.models.base import Model
from mfbo.records import Evaluation, Request, output_names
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
    #: Runs from `data=`, which were free.
    given: Sequence[Evaluation] = ()
    #: The loop's own runs, in the order they were told.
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

    @property
    def next_id(self) -> int:
        return len(self.evaluations) + len(self.pending)

    @property
    def everything(self) -> list[Evaluation]:
        return [*self.given, *self.evaluations]

    @property
    def remaining(self) -> float:
        """The budget that is neither spent nor held for pending runs."""
        return self.budget - self.spent - sum(request.cost for request in self.pending)

    def committed(self, level: float | None = None, least_cost: float = 0.0) -> float:
        """What is spent or held for runs at `level`, or at all levels, with none cheaper than `least_cost`."""
        costs = [(e.request.level, e.cost) for e in self.evaluations]
        costs += [(request.level, request.cost) for request in self.pending]
        return sum(max(cost, least_cost) for at, cost in costs if level in (at, None))

    def affords(self, cost: Any) -> Any:
        return cost <= self.remaining + ROUNDING * self.budget

    def check_data(self, needs: Callable[[tuple[str, ...]], object]) -> None:
        """Raise `ValueError` if the runs from `data=` lack what a task `needs`."""
        if self.given:
            try:
                needs(output_names(self.given))
            except ValueError as error:
                raise ValueError(f"data does not suit the task. {error}") from None

    def rng(self, purpose: str, *counters: int) -> np.random.Generator:
        return stream(self.seed, purpose, *counters)

    def cost(self, level: float) -> float | None:
        """The cost of one run: as declared, or else the mean of those measured at `level`, if there are any."""
        if (declared := self.fidelities.cost(level)) is not None:
            return declared
        measured = [(e.cost, len(e.request)) for e in self.evaluations if e.request.level == level and e.ok.any()]
        return sum(cost for cost, _ in measured) / sum(runs for _, runs in measured) if measured else None
