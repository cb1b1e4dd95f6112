"""Repeated runs at the target: one to find out whether it is noisy, and several to confirm a noisy answer."""

import numpy as np

from mfbo.tasks.base import Proposal, Wait
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.repeats import repeat_test, twin

#: Noise matters once it is this share of the distance from the target's best run to its median one.
NOTICEABLE = 0.05
#: A study worth this many target runs can spare one to find noise that the model does not suspect.
AMPLE = 10


def repeats(runs: float) -> float:
    """How many runs confirm the answer of a study worth `runs`. Their share and their error both fall with it."""
    return float(np.round(np.sqrt(runs)))


def _suspects_noise(surrogate: OptimizationSurrogate) -> bool:
    y = surrogate.estimates.sample_mean
    roughness = np.array([posterior.roughness(surrogate.target) for posterior in surrogate.fit.outputs])
    noticeable = NOTICEABLE * (np.median(y, axis=0) - y.min(axis=0))
    return len(y) >= 4 and bool(((roughness > noticeable**2) & (noticeable > 0)).any())


def check_noise(surrogate: OptimizationSurrogate, left: float = 0) -> Proposal | None:
    """Run the incumbent again, as only that tells noise from a function that a few runs cannot resolve.

    It is done while the `left` runs at the target still suffice to confirm an answer, and sooner on suspicion.
    """
    if surrogate.noisy is not None or surrogate.notes.get("noise checked") or not len(surrogate.front):
        return None
    whole = surrogate.committed_runs + left
    due = whole >= AMPLE and left <= repeats(whole) + 1
    if not due and not (left < max(whole / 4, 3) and surrogate.modelled and _suspects_noise(surrogate)):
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
