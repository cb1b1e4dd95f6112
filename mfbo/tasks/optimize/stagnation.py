"""When a search with an endless budget is done. It is judged by the runs, since a model can be sure and wrong."""

import numpy as np

from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: A smaller improvement does not count: as a share of one objective's spread, of a front's extent, and of the noise.
OF_SPREAD, OF_FRONT, OF_NOISE = 1e-6, 0.05, 0.5
#: The search goes on after its last improvement for this many times what that had cost.
PATIENCE = 2
#: And for the cost of at least this many runs at the target, and this many for each input.
LEAST_WAIT = 30, 10


def has_stagnated(surrogate: OptimizationSurrogate) -> bool:
    """Whether there is a feasible answer, and much has been spent since it last improved."""
    if not len(surrogate.front):
        return False
    study, runs = surrogate.study, surrogate.runs
    spent = np.cumsum(runs.costs * (runs.sources >= len(study.given)))
    before = spent[_last_improvement(surrogate)]
    least = (LEAST_WAIT[0] + LEAST_WAIT[1] * study.space.free.sum()) * surrogate.reserve
    return bool(spent[-1] - before >= max(PATIENCE * before, least))


def _last_improvement(surrogate: OptimizationSurrogate) -> int:
    """The row of the last feasible run that no earlier improvement dominates to within a margin."""
    estimates, count = surrogate.estimates, surrogate.objective_count
    points = surrogate.verified[np.argsort(estimates.rows[surrogate.verified])]
    objectives = estimates.mean[:, :count]
    margin = OF_SPREAD * surrogate.spreads + OF_FRONT * np.ptp(objectives[surrogate.front], axis=0)
    margin += OF_NOISE * np.median(estimates.noise_std[points, :count], axis=0)
    improvements = [points[0]]
    for point in points[1:]:
        if not (objectives[improvements] <= objectives[point] + margin).all(axis=1).any():
            improvements.append(point)
    return int(estimates.rows[improvements[-1]])
