"""A trust-region step on a quadratic model of the incumbent's neighbourhood.

A Gaussian process of the whole space resolves about five digits of the objective. This model resolves five digits of
the differences among the nearest runs, which shrink as the runs close in, so any range is searched to the end.
"""

from collections.abc import Callable

import numpy as np

from mfbo.acquisition.improvement import log_improvement, log_within
from mfbo.acquisition.search import maximise
from mfbo.arrays import Array
from mfbo.gp.kriging import Kriging
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: The region's radius, as a share of the ranges: from where rounding begins to where the whole model serves.
RADII = 1e-11, 0.1


def taylor(offsets: Array, changes: Array, radius: float) -> Callable[[Array], tuple[Array, Array]]:
    """offsets -> the mean and standard deviation of an output's change, given the `changes` at some `offsets`.

    The gradient and the Hessian are Gaussian, at the likeliest scale, and the remainder grows as the cube of distance.
    """

    def covariance(left: Array, right: Array) -> Array:
        products = left @ right.T / radius**2
        return products + products**2

    remainder, none = (offsets**2).sum(axis=1) ** 3 / radius**4, np.empty((len(offsets), 0))
    kriging = Kriging(covariance(offsets, offsets), remainder, changes, none, np.empty(0))
    scale = np.mean(kriging.residual**2)

    def moments(new: Array) -> tuple[Array, Array]:
        mean, explained, _ = kriging.project(covariance(offsets, new), np.empty((0, 1)))
        squared = (new**2).sum(axis=1) / radius**2
        return mean, np.sqrt(scale * np.abs(squared + squared**2 - (explained**2).sum(axis=0)) + 1e-300)

    return moments


def trust_region_step(surrogate: OptimizationSurrogate) -> Array | None:
    """The values with the most expected improvement near the incumbent, if other runs at the target are close to it."""
    study, training, inputs = surrogate.study, surrogate.training, surrogate.study.space.free.sum()
    if surrogate.noisy or surrogate.region.members is not None or not len(surrogate.front):
        return None
    centre, best = study.space.features(surrogate.front_values), surrogate.estimates.mean[surrogate.front[0]]
    distances = np.linalg.norm(training.x - centre, axis=1)
    usable = np.flatnonzero(
        (training.levels == surrogate.target) & np.isfinite(training.y).all(axis=1) & (distances > 0)
    )
    # As many runs as the quadratic has terms, and a few to check it. Farther ones could only bend it.
    near = usable[np.argsort(distances[usable])][: inputs * (inputs + 5) // 2]
    # The region reaches twice as far as the runs that show a slope and a curvature.
    if len(near) <= inputs or not RADII[0] < (radius := 2 * distances[near[inputs]]) < RADII[1]:
        return None
    outputs = [taylor(training.x[near] - centre, changes, radius) for changes in (training.y[near] - best).T]

    def gain(features: Array, levels: object) -> Array:
        moments = [output(features - centre) for output in outputs]
        total = log_improvement(*moments[0], 0.0)
        for j, (low, high) in surrogate.limits.items():
            total += log_within(*moments[j], low - best[j], high - best[j])
        return np.where(np.linalg.norm(features - centre, axis=1) <= radius, total, -np.inf)[:, None]

    score, rng = surrogate.cost_model.score(gain, [surrogate.target]), study.rng("refine", study.next_id)
    values, _, worth = maximise(score, surrogate.region, surrogate.front_values, rng, scale=radius)
    return values if worth > -np.inf else None
