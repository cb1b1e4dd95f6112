"""A link at one value of its parameters, and what it predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.exact import LinearPosterior, Projection
from mfbo.gp.posterior import gaussian_draws
from mfbo.models.chain.link import Link


@dataclass(frozen=True, eq=False)
class Forecast:
    """What one `Member` says at some inputs z."""

    mean: Array
    variance: Array
    #: The same before any warp is undone, where the distribution is Gaussian.
    gaussian: Projection
    gaussian_variance: Array

    @property
    def stretch(self) -> Array:
        """The factor by which undoing the warp multiplies the standard deviation."""
        return np.sqrt((self.variance + 1e-20) / (self.gaussian_variance + 1e-20))


class Member:
    """`weight` is its share of its level's posterior. `carried` is always a covariance of R' e."""

    def __init__(self, link: Link, parameters: Array, weight: float = 1.0) -> None:
        self.link, self.parameters, self.weight = link, parameters, weight
        self.posterior, self._variances = LinearPosterior(link, parameters), link.covariance.variances(parameters)
        self.gain, self.warp = link.noise.gain(self.posterior.log_noise), link.noise.warp(self.posterior.log_noise)

    def forecast(self, z: Array, to_runs: Array, variances: Array) -> Forecast:
        """From what `Link.shared` gives at z."""
        link, terms, weights = self.link, self.link.covariance, self._variances
        shares = np.append(weights[terms.fixed], self.gain**2)
        cross, variance = np.tensordot(shares, to_runs, 1), shares @ variances
        for q in terms.free:
            latent, own = terms.latents[q], self.parameters[terms.slices[q]]
            block = latent.matrix(own, link.training.x, z)
            block *= weights[q]
            cross += block
            variance += weights[q] * latent.diagonal(own, z)
        mean, explained, trend = self.posterior.kriging.project(cross, np.ones((1, 1)))
        gaussian = Projection(z, np.sqrt(weights), mean + z @ link.slopes, explained, trend)
        variance = np.maximum(variance - np.einsum("rn,rn->n", explained, explained) + trend[0] ** 2, 0)
        return Forecast(*self._unwarped(gaussian.mean, variance), gaussian, variance)

    def median(self, x: Array) -> Array:
        """Of a link without parents."""
        return (self.warp.inverse if self.warp else np.asarray)(self.posterior.mean(x, 0))

    def _unwarped(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return self.warp.moments(mean, variance) if self.warp else (mean, variance)

    def _gaussian_covariance(self, left: Forecast, right: Forecast, carried: Any) -> Array:
        return self.posterior.between(left.gaussian, right.gaussian) + self.gain**2 * carried

    def covariance(self, left: Forecast, right: Forecast, carried: Any) -> Array:
        """Under a warp, the correlations are taken to be the Gaussian's."""
        covariance = self._gaussian_covariance(left, right, carried)
        if self.warp:
            covariance *= np.outer(left.stretch, right.stretch)
        return covariance

    def sample(self, forecast: Forecast, carried: Any, count: int, rng: np.random.Generator) -> Array:
        covariance = self._gaussian_covariance(forecast, forecast, carried)
        draws = forecast.gaussian.mean + gaussian_draws(covariance, count, rng)
        return self.warp.inverse(draws) if self.warp else draws

    def run_weights(self, forecast: Forecast) -> Array:
        return self.posterior.kriging.run_weights(forecast.gaussian.explained, forecast.gaussian.trend)

    def leave_one_out(self) -> tuple[Array, Array]:
        """As `Kriging.leave_one_out`, with any warp undone."""
        y, (errors, variances) = self.link.y, self.posterior.kriging.leave_one_out()
        means, variances = self._unwarped((self.warp.forward(y) if self.warp else y) - errors, variances)
        return y - means, variances
