"""One step of the search: the run with the most gain per cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mfbo.acquisition import ExpectedImprovement
from mfbo.acquisition.search import explore
from mfbo.arrays import Array
from mfbo.tasks.costs import CostModel, LevelGain
from mfbo.tasks.optimize.constrained import ConstrainedAcquisition
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: (surrogate, (n, dim) values, levels) -> a log factor on their gains, which broadcasts to (n, levels).
Weight = Callable[[OptimizationSurrogate, Array, Sequence[float]], Array | float]
#: A model is not right enough for a search to chase the last twentieth of the gain that it promises.
SLIGHT_GAIN = 0.05


class Tried(NamedTuple):
    """A search's candidates: (n, dim) values, as they would be run at the chosen level, and scores (n, levels)."""

    values: Array
    scores: Array
    levels: Sequence[float]


class Choice(NamedTuple):
    values: Array
    level: float
    #: The log of the gain expected for the cost of one run at the target.
    worth: float
    #: For the history.
    origin: str
    #: What more runs of a round may be taken from.
    tried: Tried | None = None


@dataclass(eq=False)
class Step:
    surrogate: OptimizationSurrogate
    #: Those that may be chosen.
    levels: Sequence[float]
    tolerance: float | None = None
    weights: Sequence[Weight] = ()

    def search(
        self,
        gain: LevelGain,
        origin: str,
        levels: Sequence[float] = (),
        anchors: Array | None = None,
        costs: CostModel | None = None,
    ) -> Choice:
        surrogate, study, levels = self.surrogate, self.surrogate.study, levels or self.levels
        rate = (costs or surrogate.cost_model).score(gain, levels, self.least_cost, surrogate.counterparts)

        def score(values: Array) -> Array:
            return rate(values) + sum(weight(surrogate, values, levels) for weight in self.weights)

        anchors = np.vstack([surrogate.recommendations, surrogate.anchors]) if anchors is None else anchors
        values, scores = explore(score, surrogate.region, anchors, study.rng(origin, study.next_id), slight=SLIGHT_GAIN)
        row, column = divmod(int(scores.argmax()), len(levels))
        worth = float(scores[row, column]) + np.log(surrogate.reserve or 1.0)
        if levels[column] < surrogate.target:
            values = surrogate.counterparts(values)
        return Choice(values[row], levels[column], worth, origin, Tried(values, scores, levels))

    def confirm(self) -> Choice:
        """The run at the target that is expected to improve most on what has been verified."""
        gain = ConstrainedAcquisition(self.surrogate, ExpectedImprovement(), confirming=True)
        return self.search(gain, "confirm", [self.surrogate.target])

    @cached_property
    def least_cost(self) -> float:
        """A nearly free level would be run for ever, so its runs are priced higher as they pile up."""
        surrogate, inputs = self.surrogate, self.surrogate.study.space.free.sum()
        cheap = np.array([run.request.level < surrogate.target for run in surrogate.study.evaluations], bool)
        # The largest starting design is not held against it.
        streak = (cheap[::-1].argmin() if not cheap.all() else max(len(cheap) - 10 * inputs - 5, 0)) / (5 + 2 * inputs)
        share = max(0.002 * 2 ** min(streak, 20), 0.03 * (cheap.sum() / (60 + 40 * inputs)) ** 2)
        return min(share, 1.0) * surrogate.reserve
