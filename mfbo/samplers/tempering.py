"""Sequential Monte Carlo: particles pass from the prior to the posterior through prior * likelihood^power.

Del Moral, Doucet and Jasra (2006), "Sequential Monte Carlo samplers". Each rise of the power halves the effective
sample size; the particles are then resampled, and moved along a mixture fitted to them.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from mfbo.arrays import Array
from mfbo.samplers.mixture import GaussianMixture, accepts, distinct, fit_mixture, forgetting, log_prior, tuned

#: (n, dim) -> (n,)
LogLikelihood = Callable[[Array], Array]
MOST_STAGES = 60


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: Array) -> float:
    weights = normalised(log_weights)
    return float(1 / (weights @ weights))


def next_power(log_likelihood: Array, held: Array, power: float) -> float:
    """The power after `power`, for particles that follow prior * exp(`held`)."""
    wanted = effective_size(power * log_likelihood - held) / 2

    def surplus(log_rise: float) -> float:
        return effective_size((power + np.exp(log_rise)) * log_likelihood - held) - wanted

    if power >= 1 or surplus(highest := np.log(1 - power)) >= 0:
        return 1.0
    return power + float(np.exp(optimize.brentq(surplus, -700, highest, xtol=0.05)))


def resampled(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Rows in proportion to `weights`, by systematic resampling, in random order."""
    return rng.permutation(np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count))


def guide(z: Array, weights: Array, rng: np.random.Generator) -> GaussianMixture:
    """The mixture along which weighted particles move next."""
    kept = weights > 1e-12
    return fit_mixture(*distinct(z[kept], weights[kept]), rng, components=4).levelled().defended()


def most_moves(dim: int) -> int:
    return 3 + dim // 2


def temper(
    log_likelihood: LogLikelihood, dim: int, count: int, rng: np.random.Generator, hint: GaussianMixture | None = None
) -> Array:
    """(count, dim) particles from the posterior of a likelihood that is free, and finite everywhere.

    `hint` is where the posterior is thought to be. It saves a narrow mode that tempering could step over.
    """
    z, power, step = rng.standard_normal((count, dim)), 0.0, 1.0
    values = log_likelihood(z)
    for stage in range(MOST_STAGES):
        raised = next_power(values, power * values, power) if stage < MOST_STAGES - 1 else 1.0
        weights, power = normalised((raised - power) * values), raised
        mixture, rows = guide(z, weights, rng), resampled(weights, count, rng)
        z, values, forgotten = z[rows], values[rows], 0.0
        for _ in range(most_moves(dim)):
            z, values, accepted = _moved(log_likelihood, power, z, values, mixture, step, rng)
            forgotten, step = forgotten + accepted * forgetting(step), tuned(step, accepted)
            if forgotten > 0.5:
                break
        if power == 1:
            break
    if hint is None:
        return z
    # Importance weights settle the share of each mode at once, where moves would take long to.
    mixture = GaussianMixture.join((1, guide(z, np.full(count, 1 / count), rng)), (2, hint.defended()))
    z = mixture.sample(2 * count, rng)
    values = log_likelihood(z)
    rows = resampled(normalised(values + log_ratio(mixture, z)), count, rng)
    z, values = z[rows], values[rows]
    for step in (1.0, 0.5, 0.2):
        z, values, _ = _moved(log_likelihood, 1.0, z, values, mixture, step, rng)
        if len(np.unique(values)) > count / 2:
            break
    return z


def _moved(
    log_likelihood: LogLikelihood,
    power: float,
    z: Array,
    values: Array,
    mixture: GaussianMixture,
    step: float,
    rng: np.random.Generator,
) -> tuple[Array, Array, float]:
    proposed = mixture.move(z, step, rng)
    there = log_likelihood(proposed)
    taken = accepts(power * there + log_ratio(mixture, proposed), power * values + log_ratio(mixture, z), rng)
    return np.where(taken[:, None], proposed, z), np.where(taken, there, values), float(taken.mean())


def log_ratio(mixture: GaussianMixture, z: Array) -> Array:
    """The log of prior / q."""
    return log_prior(z) - mixture.log_density(z)
