"""Repeated runs at the target: one to find out whether it is noisy, and several to confirm a noisy answer."""

import numpy as np

from mfbo.tasks.base import Proposal, Wait
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.repeats import repeat_test, twin

#: A study can spare a run to look for noise if it is worth the first number of target runs. It waits for its last
#: quarter, in case it is ended early, but not beyond the second.
CHECK_FROM, CHECK_BY = 10, 30


def repeats(runs: float) -> float:
    """How many runs confirm the answer of a study worth `runs`. Their share and their error both fall with it."""
    return float(np.round(np.sqrt(runs)))


def check_noise(surrogate: OptimizationSurrogate, left: float = 0) -> Proposal | None:
    """Run the incumbent again, as only that tells noise from a function that a few runs cannot resolve.

    It is done while the `left` runs at the target still suffice to confirm an answer.
    """
    if surrogate.noisy is not None or surrogate.notes.get("noise checked") or not len(surrogate.front):
        return None
    whole = surrogate.committed_runs + left
    late = left <= max(whole / 4, repeats(whole) + 1) < np.inf
    if whole < CHECK_FROM or not (late or surrogate.committed_runs >= CHECK_BY):
        return None
    surrogate.notes["noise checked"] = True
    return surrogate.proposal(twin(surrogate.region, surrogate.front_values[0]), surrogate.target, "noise check")


def confirm(surrogate: OptimizationSurrogate, left: float, can_wait: bool) -> Proposal | Wait | None:
    """One of the last `left` runs of a noisy study: at the likely answer, or at the least repeated point of a front."""
    study, estimates, front = surrogate.study, surrogate.estimates, surrogate.front
    values = surrogate.runs.values[estimates.rows]
    pending = [request.values[0].tolist() for request in study.pending if request.level == surrogate.target]
    counts = estimates.counts + [pending.count(row) for row in values.tolist()]
    if surrogate.objective_count > 1 and len(front):
        chosen = values[front[counts[front].argmin()]]
    elif (latest := surrogate.notes.get("confirming")) in pending:
        chosen = np.array(latest)
    else:
        candidates, counts = values[surrogate.verified], counts[surrogate.verified]
        means = estimates.mean[surrogate.verified, 0]
        # The recommendation moves with every run. To follow it would leave no point confirmed.
        recommended = surrogate.recommendations[:1]
        failed = repeat_test(study, surrogate.runs, surrogate.target, repeatable=True)(recommended)[0]
        if latest not in candidates.tolist() and not failed:
            candidates, counts = np.vstack([candidates, recommended]), np.append(counts, 0)
            means = np.append(means, surrogate.means(recommended)[0, 0])
        if not len(candidates):
            return None
        # As `front` would judge each, if all the runs that are left were made there.
        noise = np.median(estimates.noise_std[:, 0]) if len(values) else 0.0
        chosen = candidates[np.argmin(means + noise / np.sqrt(counts + left))]
    if study.pending and can_wait and chosen.tolist() not in pending:
        return Wait()
    surrogate.notes["confirming"] = chosen.tolist()
    return surrogate.proposal(chosen, surrogate.target, "confirm")


def before_stopping(surrogate: OptimizationSurrogate) -> Proposal | None:
    """What an answer still needs when the search ends early."""
    if not surrogate.noisy:
        return check_noise(surrogate)
    made = surrogate.notes.get("closing repeats", 0)
    if made >= repeats(surrogate.committed_runs) - 1:
        return None
    surrogate.notes["closing repeats"] = made + 1
    least_repeated = surrogate.estimates.counts[surrogate.front].argmin()
    return surrogate.proposal(surrogate.front_values[least_repeated], surrogate.target, "confirm")
