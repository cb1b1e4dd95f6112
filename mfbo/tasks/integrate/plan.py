"""A sampling plan, and how far a study has come with it.

A request's tag says which stretch of which group's points it runs. The first request after each decision also carries
the new plan, so the requests alone tell the whole story. Levels are positions on the ladder.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.weights import Levels
from mfbo.records import Request
from mfbo.tasks.study import Study

#: The position of the group that runs every level to guide the rest. It trains, but is not averaged.
PILOT = 0


@dataclass(frozen=True)
class Plan:
    """Independent groups of levels, the pilot first. Later plans keep the groups and only add to them."""

    groups: list[Levels]
    counts: list[int]
    #: The number of Sobol replicates in each group after the pilot; None for independent points.
    replicates: int | None = None
    #: The estimate's variance is expected to go as the sum of variance / count^rate over the groups after the pilot.
    variances: tuple[float, ...] = ()
    rate: float = 1.0
    #: The budget and the number of runs that it was made for.
    limits: tuple[float, float] = (0.0, 0.0)
    #: Whether it is multilevel Monte Carlo that adds finer levels as it goes.
    refining: bool = False

    @staticmethod
    def read(description: dict[str, Any]) -> "Plan":
        return replace(Plan(**description), groups=[tuple(levels) for levels in description["groups"]])


def is_sampled(request: Request) -> bool:
    return isinstance(request.tag, dict) and "group" in request.tag


class Progress:
    """What a study's requests add up to. `update` reads only those that it has not seen."""

    def __init__(self, study: Study) -> None:
        self.fidelities, self.ladder = study.fidelities, study.fidelities.ladder
        self.plan: Plan | None = None
        #: By (group, level): the end of the last stretch asked for.
        self.asked: Counter = Counter()
        self.runs = 0
        self._paid, self._made = np.zeros(len(self.ladder)), np.zeros(len(self.ladder))
        self._told, self._latest, self._planned = 0, -1, -1
        self.update(study)

    def update(self, study: Study) -> None:
        seen = self._latest
        for evaluation in study.evaluations[self._told :]:
            self._read(evaluation.request, seen)
            if is_sampled(evaluation.request):
                level = self.ladder.index(evaluation.request.level)
                self._paid[level] += evaluation.cost
                self._made[level] += len(evaluation.ok)
        self._told = len(study.evaluations)
        for request in reversed(study.pending):
            if request.id <= seen:
                break
            self._read(request, seen)

    def _read(self, request: Request, seen: int) -> None:
        if request.id <= seen or not is_sampled(request):
            return
        self._latest, self.runs = max(self._latest, request.id), self.runs + len(request)
        key = (request.tag["group"], self.ladder.index(request.level))
        self.asked[key] = max(self.asked[key], request.tag["start"] + len(request))
        if "plan" in request.tag and request.id > self._planned:
            self.plan, self._planned = Plan.read(request.tag["plan"]), request.id

    def cost(self, level: int) -> float:
        """Of one run: as declared, or the mean so far; 0 until one has been measured."""
        declared = self.fidelities.cost(self.ladder[level])
        return float(self._paid[level] / max(self._made[level], 1)) if declared is None else declared

    @property
    def costs(self) -> Array:
        return np.array([self.cost(level) for level in range(len(self.ladder))])
