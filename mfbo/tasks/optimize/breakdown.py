"""The search beside a cheap level that holds in only part of the space.

It follows the link of the runs where the levels agree, and shuns the places where they part as it does failures.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mfbo.acquisition.improvement import log_complement, log_improvement, log_mean
from mfbo.acquisition.lookahead import look_ahead
from mfbo.arrays import Array
from mfbo.tasks.costs import SUCCESS_POWER
from mfbo.tasks.failures import FailureModel
from mfbo.tasks.optimize.step import Choice, Step

#: Where the levels part the target is mostly bad, so a gain that is promised there is discounted to this share.
HOPE = 0.1


def pair(step: Step) -> Choice | None:
    """A cheap run where the target has been run, to tell whether the levels agree there."""
    surrogate, level = step.surrogate, step.surrogate.target - 1
    if not surrogate.breakdown or level not in step.levels:
        return None
    values = surrogate.runs.values[surrogate.target_rows[surrogate.breakdown.unsure]]
    for row in values[::-1, None]:
        if surrogate.region.allows(row) and surrogate.cost_model.score(None, [level])(row) > -np.inf:
            return Choice(row[0], level, np.inf, "pair")
    return None


def probe(step: Step, choice: Choice) -> Choice | None:
    """A run where the levels part, if the link of all the runs promises more there than the search does elsewhere."""
    surrogate, target = step.surrogate, step.surrogate.target
    if not surrogate.narrowed or target not in step.levels or surrogate.awaits_target:
        return None
    expected = surrogate.means(surrogate.recommendations).item()

    def gain(features: Array, levels: Sequence[float]) -> Array:
        (look,) = look_ahead(surrogate.fit.outputs[0], features, levels, target, by_component=True)
        parted = SUCCESS_POWER * log_complement(surrogate.failures.log_success(features, target))
        return (log_mean(log_improvement(look.mean, look.std, expected)) + parted + np.log(HOPE))[:, None]

    failures = FailureModel(surrogate.study, surrogate.modelled_runs)
    other = step.search(gain, "probe", [target], costs=replace(surrogate.cost_model, log_success=failures.log_success))
    return other if other.worth > choice.worth else None
