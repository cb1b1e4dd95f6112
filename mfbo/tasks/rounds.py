"""Rounds: several runs chosen from one fit, which wait in the study's memory for their turn."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mfbo.acquisition.batch import GreedyBatch
from mfbo.arrays import Array
from mfbo.models.base import State
from mfbo.space.region import Region
from mfbo.tasks.base import Proposal
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate


class PlannedRun(NamedTuple):
    """In JSON's types."""

    values: list[float]
    level: float
    origin: str
    cost: float
    tag: Any = None

    def proposal(self, memory: State | None = None) -> Proposal:
        return Proposal(np.array(self.values), self.level, self.origin, self.cost, tag=self.tag, memory=memory)


def begin_round(surrogate: Surrogate, runs: Sequence[PlannedRun], **memory: Any) -> Proposal:
    """The first of `runs`. The rest are remembered, with the warm start and any other `memory`."""
    queue = {"first": surrogate.study.next_id, "queue": [list(run) for run in runs]}
    return runs[0].proposal(surrogate.remember() | memory | queue)


def queued(study: Study, region: Region) -> Proposal | None:
    """The next run of the round in progress, unless measured costs or new constraints have ruled it out."""
    memory = study.memory or {}
    if "queue" in memory and 0 < (position := study.next_id - memory["first"]) < len(memory["queue"]):
        run = PlannedRun(*memory["queue"][position])
        if study.affords(run.cost) and region.allows(np.array([run.values]))[0]:
            return run.proposal()
    return None


def until_grown(
    surrogate: Surrogate, runs: Iterable[PlannedRun], growth: float, cheap_growth: float
) -> Iterator[PlannedRun]:
    """A round: `runs`, until they add the share `growth` to the target's, or `cheap_growth` to another level's."""
    # Settings of a continuous fidelity count together, by thirds of its range.
    width, added = 1 / 3 if surrogate.study.fidelities.continuous else 1, Counter[float]()
    for run in runs:
        yield run
        added[group := run.level // width] += 1
        share = growth if run.level == surrogate.target else cheap_growth
        if added[group] >= share * np.sum(surrogate.training.levels // width == group):
            return


class Candidates:
    """The runs that can be made among `values` and `levels`: a row for each, by level, and at `most` per level."""

    def __init__(self, surrogate: Surrogate, values: Array, levels: Sequence[float], most: int | None = None) -> None:
        self.cost_model = surrogate.cost_model
        scores = self.cost_model.score(None, levels)(values)
        kept = [np.flatnonzero(column > -np.inf)[:most] for column in scores.T]
        rows, columns = np.concatenate(kept), np.repeat(np.arange(len(levels)), [len(own) for own in kept])
        self.values, self.levels = values[rows], np.array(levels, float)[columns]
        self.features = surrogate.study.space.features(self.values)
        #: The log of the chance of success over the cost.
        self.scores = scores[rows, columns]
        self.costs = np.zeros(len(rows))
        for level in np.unique(self.levels):
            self.costs[self.levels == level] = self.cost_model.costs(self.features[self.levels == level], level)

    def __len__(self) -> int:
        return len(self.levels)

    def run(self, row: int, origin: str = "search") -> PlannedRun:
        return PlannedRun(self.values[row].tolist(), float(self.levels[row]), origin, float(self.costs[row]))

    def best(self, log_gains: Array, level: float | None = None) -> int:
        """The row with most gain per cost; at `level`, if any is."""
        wanted = self.levels == level
        return int(np.where(wanted | ~wanted.any(), log_gains + self.scores, -np.inf).argmax())

    def greedily(self, batch: GreedyBatch, first_level: float | None = None) -> Iterator[PlannedRun]:
        """Each best run, as if those before it had been made, for as long as the budget would last."""
        left, spent, level = np.ones(len(self), bool), 0.0, first_level
        while left.any():
            row = self.best(np.where(left, np.maximum(batch.log_gains(), -1e300), -np.inf), level)
            yield self.run(row)
            batch.take(row)
            spent, level = spent + self.costs[row], None
            left &= (self.values != self.values[row]).any(axis=1) | (self.levels != self.levels[row])
            left &= self.cost_model.affords(spent + self.costs, self.levels)
