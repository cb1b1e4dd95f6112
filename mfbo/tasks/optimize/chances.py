"""How a point is likely to turn out at the target, by the model that chooses runs."""

import numpy as np

from mfbo.acquisition.improvement import log_mean, log_within
from mfbo.acquisition.lookahead import look_ahead
from mfbo.arrays import Array
from mfbo.tasks.explanation import Chances
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

DRAWS = 2000


def chances(surrogate: OptimizationSurrogate, values: Array, level: float) -> Chances:
    """Of the (1, dim) `values`. The outputs are taken to be independent."""
    target, count = surrogate.target, surrogate.objective_count
    if not surrogate.modelled:
        return Chances()
    features = surrogate.study.space.features(values)
    feasible = float(np.exp(surrogate.log_feasible(features)[0]))
    front = surrogate.estimates.mean[surrogate.front, :count]
    # (front, objectives): the chance of being better than each point in each objective.
    below = np.array([[_below(surrogate, j, features, value) for j, value in enumerate(point)] for point in front])
    if len(front) > 1:
        ranks = surrogate.study.rng("chances").random((DRAWS, 1, count))
        unbeaten = np.all((ranks < below).any(axis=2), axis=1).mean()
    else:
        unbeaten = 1 - np.prod(1 - below) if len(front) else 1.0
    (look,) = look_ahead(surrogate.followed[0], features, [level], target, by_component=True)
    return Chances(feasible, feasible * float(unbeaten), float(np.mean(look.correlation**2)), bool(surrogate.limits))


def _below(surrogate: OptimizationSurrogate, output: int, features: Array, value: float) -> float:
    posterior = surrogate.followed[output]
    mean, covariance = posterior.components(features, [surrogate.target])
    std = np.sqrt(np.abs(covariance[..., 0, 0]) + 1e-300)
    return float(np.exp(log_mean(log_within(mean[..., 0], std, posterior.warped(-np.inf), posterior.warped(value))))[0])
