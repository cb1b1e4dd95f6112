"""Several runs from one fit and one search, where runs come quicker than they could be chosen singly.

The search's best candidates are taken greedily. Each one's gain is scaled by the share of its posterior variance that
the runs taken before it leave: a local penalisation, with the model's own covariance as the penalty.
"""

from collections.abc import Sequence

import numpy as np

from mfbo.acquisition.batch import GreedyBatch
from mfbo.acquisition.lookahead import TINY
from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior
from mfbo.space.region import Region
from mfbo.tasks.base import Proposal
from mfbo.tasks.optimize import heuristics
from mfbo.tasks.optimize.step import Choice
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.rounds import PlannedRun, begin_round, queued
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import FEW_RUNS

#: A round adds at most this share to a cheap level's runs. Within that, it may add this share to the cheap runs that
#: have been chosen in a row, or cost this share of a run at the target: either way little is lost if it is too long.
GROWTH, OF_STREAK, OF_TARGET = 0.1, 0.5, 0.1
#: At any level, it may add this share to the pending runs, whose answers are not known either.
OF_PENDING = 1 / 8
#: It takes at most this share of the budget that is left, and this many runs.
OF_REMAINING, LONGEST = 0.25, 64
CANDIDATES = 160


class PenalisedGains(GreedyBatch):
    """Candidates at one `level`, whose log gains were `scores` before any was taken."""

    def __init__(self, outputs: Sequence[Posterior], x: Array, level: float, scores: Array) -> None:
        super().__init__(outputs, x, np.full(len(x), level), x, level)
        self._scores, self._before = scores, self.reference_variances + TINY
        # The candidates are their own reference points.
        self._among[level] = self._cross.copy()

    def log_gains(self) -> Array:
        return self._scores + np.log((self.reference_variances / self._before).mean(axis=0) + TINY)


def round_length(surrogate: OptimizationSurrogate, level: float) -> int:
    """How many runs at `level` may be chosen at once."""
    study, extra = surrogate.study, OF_PENDING * len(surrogate.study.pending)
    if not (cost := study.cost(level)):
        return 1
    runs = np.count_nonzero(surrogate.runs.levels == level)
    if level < surrogate.target and surrogate.cheap_rounds and runs >= FEW_RUNS:
        # While a run is pending at the target, cheap ones are chosen only because workers are free.
        streak = 0 if surrogate.awaits_target else len(surrogate.cheap_streak)
        harmless = max(OF_STREAK * streak, OF_TARGET * surrogate.reserve / cost - 1)
        extra = max(extra, min(GROWTH * runs, harmless))
    return int(max(min(1 + extra, OF_REMAINING * (study.remaining - surrogate.reserve) / cost, LONGEST), 1))


def propose_round(surrogate: OptimizationSurrogate, choice: Choice, most: float) -> Proposal:
    """The run of `choice`, as the first of at `most` so many. The others wait in the study's memory."""
    values = _round(surrogate, choice, int(min(round_length(surrogate, choice.level), most)))
    if len(values) == 1:
        return surrogate.proposal(choice.values, choice.level, choice.origin)
    for _ in values[1:]:
        heuristics.note_restart_share(surrogate, choice.level, choice.origin == "restart")
    costs = surrogate.cost_model.costs(surrogate.study.space.features(values), choice.level)
    pairs = zip(values.tolist(), costs.tolist(), strict=True)
    runs = [PlannedRun(row, float(choice.level), choice.origin, cost) for row, cost in pairs]
    return begin_round(surrogate, runs, told=len(surrogate.study.evaluations))


def _round(surrogate: OptimizationSurrogate, choice: Choice, length: int) -> Array:
    """The values of up to `length` runs, those of `choice` first."""
    if length == 1 or choice.tried is None or choice.level not in choice.tried.levels:
        return choice.values[None]
    values, rows = np.unique(choice.tried.values, axis=0, return_index=True)
    scores = choice.tried.scores[rows, choice.tried.levels.index(choice.level)]
    others = np.flatnonzero((scores > -np.inf) & (values != choice.values).any(axis=1))
    others = others[np.argsort(-scores[others], kind="stable")[:CANDIDATES]]
    values, scores = np.vstack([choice.values, values[others]]), np.append(0.0, scores[others])
    batch = PenalisedGains(surrogate.posteriors, surrogate.study.space.features(values), choice.level, scores)
    taken = [0]
    while len(taken) < min(length, len(values)):
        batch.take(taken[-1])
        gains = batch.log_gains()
        gains[taken] = -np.inf
        taken.append(int(gains.argmax()))
    return values[taken]


def next_in_round(study: Study, region: Region) -> Proposal | None:
    """The next run of a round in progress, unless it would leave the target too little.

    A failure ends a round, and so does an answer from a higher level than the round's.
    """
    if not study.memory or (following := queued(study, region)) is None:
        return None
    since = study.evaluations[study.memory["told"] :]
    if any(run.failure or run.request.level > following.level for run in since):
        return None
    return following if study.affords((following.cost or 0.0) + (study.cost(study.fidelities.target) or 0.0)) else None
