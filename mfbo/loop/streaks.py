"""Runs of failures, and how unlikely each would be if the simulator failed only as often as it did before."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mfbo.fidelities import Fidelities
from mfbo.records import Evaluation

#: A study may steer into a failing region, so no history makes a failure less likely than this.
LEAST_RATE = 0.1
#: The scope of the streak that spans all levels. Each other scope is a level.
EVERYWHERE = -1.0


@dataclass
class Streak:
    """The failures that were asked for after the last success, at one level or at all."""

    #: The first may be a block that began well.
    failures: list[Evaluation] = field(default_factory=list)
    runs: int = 0
    cost: float = 0.0
    #: How many runs there were before it, and how many of those failed.
    earlier_runs: int = 0
    earlier_failures: int = 0
    #: The latest of the cheapest successes.
    success: Evaluation | None = None

    def note(self, evaluation: Evaluation) -> None:
        ok, trailing = evaluation.ok, _trailing_failures(evaluation)
        if trailing < len(ok):
            if self.failures:
                # A long run that began before an outage may well succeed during it.
                self.end(before=evaluation.request.id)
            self.earlier_runs += len(ok) - trailing
            self.earlier_failures += len(ok) - trailing - int(np.count_nonzero(ok))
            if self.success is None or cost_of_one(evaluation) <= cost_of_one(self.success):
                self.success = evaluation
        if trailing:
            self.failures.append(evaluation)
            self.runs += trailing
            self.cost += trailing * cost_of_one(evaluation)

    def end(self, before: float = np.inf) -> None:
        """Let the failures with ids `before` this one stand."""
        self.failures = [evaluation for evaluation in self.failures if evaluation.request.id > before]
        left = [_trailing_failures(evaluation) for evaluation in self.failures]
        self.earlier_runs += self.runs - sum(left)
        self.earlier_failures += self.runs - sum(left)
        self.runs, self.cost = sum(left), sum(map(operator.mul, left, map(cost_of_one, self.failures)))

    def chance(self, length: int) -> float:
        """Of `length` failures in a row, at the earlier rate as Laplace's rule of succession gives it."""
        return max((self.earlier_failures + 1) / (self.earlier_runs + 2), LEAST_RATE) ** length


def _trailing_failures(evaluation: Evaluation) -> int:
    ok = evaluation.ok
    return 0 if ok[-1] else int(ok[::-1].argmax()) or len(ok)


def cost_of_one(evaluation: Evaluation) -> float:
    return evaluation.cost / len(evaluation.ok)


class Streaks:
    """They follow from a study's runs, so a resumed study has the same."""

    def __init__(
        self, fidelities: Fidelities, evaluations: Sequence[Evaluation], controls: Sequence[Evaluation]
    ) -> None:
        self._fidelities = fidelities
        self.by_scope: dict[float, Streak] = defaultdict(Streak)
        ended = defaultdict(list)
        for control in controls:
            ended[control.request.tag["after"]].append(control)
        for evaluation in evaluations:
            self.note(evaluation)
            for control in ended.get(evaluation.request.id, ()):
                self.note_control(control)

    def note(self, evaluation: Evaluation) -> None:
        self.by_scope[EVERYWHERE].note(evaluation)
        if self._fidelities.count > 1:
            self.by_scope[code_level(evaluation.request.level, self._fidelities)].note(evaluation)

    def note_control(self, control: Evaluation) -> None:
        for scope in {EVERYWHERE, code_level(control.request.level, self._fidelities)} & self.by_scope.keys():
            if control.ok.any():
                self.by_scope[scope].end()


def code_level(level: float, fidelities: Fidelities) -> float:
    """The settings of a continuous fidelity below the target share their code, and count as one level."""
    return float(level == 1) if fidelities.continuous else level
