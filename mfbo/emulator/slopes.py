"""The slope of any posterior, from its means and covariances a short step to each side.

With d = (f(x + h) - f(x - h)) / 2h, var d = (k(+, +) + k(-, -) - 2 k(+, -)) / 4h².
"""

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior
from mfbo.models.base import Fit
from mfbo.space import Categorical, Fixed, Integer, Real, Space, Variable

#: In features. A variance loses twice as many digits to cancellation as a mean, so it takes the longer step.
MEAN_STEP, VARIANCE_STEP = 1e-4, 1e-3
#: How many pairs of points share one covariance matrix.
PAIRS = 96


def slopes(fit: Fit, space: Space, values: Array, level: float) -> tuple[Array, Array]:
    """Means and standard deviations, each (n, dim, outputs), by the user's inputs. NaN along other inputs."""
    numeric = [j for j, variable in enumerate(space.variables) if not isinstance(variable, Categorical | Fixed)]
    mean, std = np.full((2, len(values), space.dim, len(fit)), np.nan)
    features, identity = space.features(values), np.eye(len(space.owners))
    for j in numeric if len(values) else ():
        direction, rate = identity[space.owners == j][0], _rate(space.variables[j], values[:, j])[:, None]
        up, down = (fit.mean(features + sign * MEAN_STEP * direction, level) for sign in (1, -1))
        mean[:, j] = rate * (up - down) / (2 * MEAN_STEP)
        for start in range(0, len(values), PAIRS):
            rows = slice(start, start + PAIRS)
            latents = [_spread(latent, features[rows], VARIANCE_STEP * direction, level) for latent in fit.latents]
            std[rows, j] = rate[rows] * np.sqrt(fit.spread(features[rows], level, np.transpose(latents) ** 2))
    return mean, std / (2 * VARIANCE_STEP)


def _spread(posterior: Posterior, features: Array, step: Array, level: float) -> Array:
    """The standard deviation of f(x + step) - f(x - step)."""
    both, count = np.vstack([features + step, features - step]), len(features)
    covariance = posterior.covariance(both, level, both, level)
    variances = covariance.diagonal()
    return np.sqrt(np.maximum(variances[:count] + variances[count:] - 2 * covariance.diagonal(count), 0))


def _rate(variable: Variable, values: Array) -> Array:
    """d feature / d input"""
    ends = variable.from_unit(np.array([0.001, 0.999]))
    if isinstance(variable, Real | Integer) and variable.log:
        return np.ptp(variable.features(ends)) / (values * np.ptp(np.log(ends)))
    return np.full(len(values), np.ptp(variable.features(ends)) / np.ptp(ends) if np.ptp(ends) else np.nan)
