"""A reliability study's next round: the runs that lower the variance of the probability most per cost."""

from dataclasses import replace

import numpy as np

from mfbo.acquisition.excursion import ExcursionVariance
from mfbo.acquisition.lookahead import TINY
from mfbo.acquisition.variance import VarianceFall
from mfbo.arrays import Array
from mfbo.tasks.reliability.surrogate import ReliabilitySurrogate
from mfbo.tasks.rounds import Candidates, PlannedRun, until_grown

#: The share of new runs that ends a round, at the target and below it. Fits then grow with the logarithm of the runs.
GROWTH = 0.15, 0.4
#: The points at which the variance is lowered, and how many of them are candidates at each level.
REFERENCE, CANDIDATES = 384, 160
#: A sceptical round is planned as if the model's errors were this many times what it says.
INFLATION = 3.0
#: Until the cheapest level's own shape is known, nothing can show how the target follows it. So it is learnt for its
#: own sake, up to this share of the spending, or until its variance is this share of the target's.
SURVEY_SHARE, RESOLVED = 0.3, 0.02


def next_round(surrogate: ReliabilitySurrogate, sceptical: bool, target_first: bool) -> list[PlannedRun]:
    """None if none can be made."""
    study, target, sample = surrogate.study, surrogate.target, surrogate.steering.sample
    if sceptical:
        sample = replace(sample, margins=replace(sample.margins, means=sample.margins.means / INFLATION))
    rng = study.rng("plan", study.next_id)
    rows, weights = sample.uncertain(REFERENCE, rng)
    values = rng.permutation(reference := surrogate.steering_event.values(sample.points[rows]))
    features = study.space.features(reference)
    if runs := _survey(surrogate, values, features):
        return runs
    if not (candidates := Candidates(surrogate, values, surrogate.levels, CANDIDATES)):
        return []
    batch = ExcursionVariance(
        surrogate.posteriors,
        candidates.features,
        candidates.levels,
        features,
        target,
        sample.margins.at(rows),
        weights,
        surrogate.steering_event.nuggets,
    )
    return list(until_grown(surrogate, candidates.greedily(batch, target if target_first else None), *GROWTH))


def _survey(surrogate: ReliabilitySurrogate, values: Array, features: Array) -> list[PlannedRun]:
    """Runs of the cheapest level that teach most about itself where the target's side is in question, if due."""
    study, cheapest, floor = surrogate.study, surrogate.levels[0], surrogate.cost_model.floor
    made = np.count_nonzero(surrogate.runs.levels == cheapest)
    due = study.committed(cheapest, floor) < SURVEY_SHARE * study.committed(None, floor)
    if cheapest == surrogate.target or not due or made >= surrogate.cheap_runs / 3:
        return []
    own, at_target = (_unexplained(surrogate, features, level) for level in (cheapest, surrogate.target))
    returned = np.isfinite(surrogate.runs.outputs[surrogate.runs.levels == cheapest]).any(axis=0)
    wanted = returned & (own >= RESOLVED * at_target)
    if not wanted.any() or not (candidates := Candidates(surrogate, values, [cheapest], CANDIDATES)):
        return []
    log_weights = np.where(wanted, -np.log(surrogate.fit.moments(features, cheapest)[1].mean(axis=0) + TINY), -np.inf)
    batch = VarianceFall(surrogate.posteriors, candidates.features, candidates.levels, features, cheapest, log_weights)
    return list(until_grown(surrogate, candidates.greedily(batch), *GROWTH))


def _unexplained(surrogate: ReliabilitySurrogate, features: Array, level: float) -> Array:
    """(outputs,): the model's variance at `features`, as a share of that of the level over all the runs' points."""
    spreads = surrogate.fit.moments(surrogate.training.x, level)[0].var(axis=0)
    return surrogate.fit.moments(features, level)[1].mean(axis=0) / (spreads + 1e-100)
