"""How a search shares out several workers, whose runs are chosen before the others' answers are known."""

import numpy as np

from mfbo.acquisition.improvement import log_improvement, log_mean
from mfbo.acquisition.lookahead import look_ahead
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.study import Study

#: The most runs pending at the target, while cheap ones can keep workers busy for less.
MOST_PENDING = 3
#: Up to that number, the target is run while it has no more than this share of what is pending.
PENDING_SHARE = 0.4
#: The last run waits for the others' answers, but for stragglers that cost this share of what has been spent.
STRAGGLERS = 0.02
#: Nor does it wait for runs that together promise less than this share of the objective's spread.
NEGLIGIBLE = 1e-4


def is_blind(study: Study) -> bool:
    """Whether to wait for answers, since a host of workers must not spend the budget without any."""
    return study.can_wait and study.held > max(study.budget / 3, 8 * (study.cost(study.fidelities.target) or 0.0))


def target_lags(surrogate: OptimizationSurrogate) -> bool:
    """Whether the pending runs are mostly cheap. Many workers spend as they wait, so the target must not lag."""
    pending = surrogate.study.pending
    at_target = sum(request.cost for request in pending if request.level == surrogate.target)
    return 0 < at_target + surrogate.reserve <= PENDING_SHARE * (surrogate.study.held + surrogate.reserve)


def room_at_target(study: Study, cheapest: float) -> float:
    """How many more runs may be pending at the target, before a spare worker is better spent on a cheap one."""
    target = study.fidelities.target
    if not study.can_wait or not study.pending:
        return np.inf
    cheap, dear = ([e for e in study.evaluations if e.request.level == level] for level in (cheapest, target))
    cheap_rate, dear_rate = (
        sum(e.cost for e in own) / (sum(e.seconds or 0 for e in own) or np.nan) for own in (cheap, dear)
    )
    # Where cost is time, a busy worker spends the budget at the same rate whatever it runs.
    if cheap_rate > dear_rate / 3:
        return np.inf
    return min(1 + len(dear), MOST_PENDING) - sum(request.level == target for request in study.pending)


def last_run_waits(surrogate: OptimizationSurrogate) -> bool:
    study = surrogate.study
    if not study.can_wait or not study.pending or study.held < STRAGGLERS * study.spent:
        return False
    # Answers may also matter for a limit, for a front or for telling noise, which an improvement does not measure.
    alone = len(surrogate.names) == 1 and not surrogate.limits and not surrogate.noisy
    return not (alone and surrogate.modelled and _promised(surrogate) < NEGLIGIBLE * surrogate.spreads[0])


def _promised(surrogate: OptimizationSurrogate) -> float:
    """The sum of the pending runs' gains, by what is known now."""
    study, posterior, total = surrogate.study, surrogate.followed[0].aligned(), 0.0
    best = surrogate.means(surrogate.recommendations).min()
    for level in {request.level for request in study.pending}:
        x = study.space.features(np.vstack([request.values for request in study.pending if request.level == level]))
        if level < surrogate.target:
            # A cheap run was made at a counterpart, and tells of the point that was displaced to there.
            x = 2 * x - posterior.counterparts(x)
        (look,) = look_ahead(posterior, x, [level], surrogate.target, by_component=True)
        total += np.exp(log_mean(log_improvement(look.mean, look.std, best) + look.log_share)).sum()
    return total
