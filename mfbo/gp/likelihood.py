"""How runs scatter about the latent function: warp(y) = f + independent noise + gain * correlated noise."""

from dataclasses import dataclass, replace
from typing import Any

import GPy
import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.kriging import Kriging
from mfbo.gp.parts import GPyPart
from mfbo.gp.warp import Warp


@dataclass(frozen=True, eq=False)
class Noise:
    """Pure functions of one parameter vector: k log standard deviations, then the log gain or the skew, if any."""

    #: (n,) variances, NaN where they are inferred.
    known: Array
    #: (n, k): a run's log noise is this combination of the k parameters.
    shares: Array
    #: (n, n): a covariance that the runs bear as well, times the square of a gain.
    correlated: Array | None = None
    #: The least, mean and greatest output, between which a `Warp` is learnt.
    extent: tuple[float, float, float] | None = None

    @property
    def blocks(self) -> dict[str, int]:
        """The names and sizes of the blocks of its parameter vector."""
        extras = {"log_gain": self.correlated is not None, "skew": self.extent is not None}
        return {"log_std": self.shares.shape[1]} | {name: 1 for name, present in extras.items() if present}

    def on(self, other: "Noise") -> "Noise":
        """With the same parameters, on the runs of `other`, which bear no correlated noise."""
        nothing = None if self.correlated is None else np.zeros((len(other.known), len(other.known)))
        return replace(other, correlated=nothing, extent=self.extent)

    def variances(self, parameters: Array) -> Array:
        inferred = np.exp(2 * (self.shares @ parameters[: self.shares.shape[1]]))
        return np.where(np.isnan(self.known), inferred, self.known)

    def gain(self, parameters: Array) -> float:
        return 1.0 if self.correlated is None else float(np.exp(parameters[self.shares.shape[1]]))

    def warp(self, parameters: Array) -> Warp | None:
        return self.extent and Warp.of(parameters[-1], *self.extent)[0]

    def solve(self, parameters: Array, matrix: Array, y: Array, basis: Array, precision: Array) -> Kriging:
        """Condition on the runs `y`, whose latent covariance `matrix` is overwritten."""
        if self.correlated is not None:
            matrix += self.gain(parameters) ** 2 * self.correlated
        warp = self.warp(parameters)
        kriging = Kriging(matrix, self.variances(parameters), warp.forward(y) if warp else y, basis, precision)
        if warp:
            # The flat prior on the mean uses up one run.
            kriging.log_likelihood += (1 - 1 / len(y)) * warp.log_slopes(y)[0].sum()
        return kriging

    def gradient(self, parameters: Array, y: Array, kriging: Kriging, by_matrix: Array, by_noise: Array) -> Array:
        """Of the log likelihood, from `Kriging.sensitivities`."""
        gradient = [2 * (by_noise * np.isnan(self.known) * self.variances(parameters)) @ self.shares]
        if self.correlated is not None:
            gradient.append([2 * self.gain(parameters) ** 2 * np.vdot(by_matrix, self.correlated)])
        if self.extent:
            warp, by_skew = Warp.of(parameters[-1], *self.extent)
            _, by_rate, shifts = warp.log_slopes(y)
            gradient.append([by_skew * ((1 - 1 / len(y)) * by_rate.sum() - kriging.alpha @ shifts)])
        return np.concatenate(gradient)


class NoiseLikelihood(GPyPart, GPy.likelihoods.Likelihood):
    """A `Noise` as a GPy likelihood. In a prediction, `Y_metadata["noise"]` is the `Noise` of the new points."""

    def __init__(self, noise: Noise, parameters: Array) -> None:
        super().__init__(GPy.likelihoods.link_functions.Identity(), "noise")
        self.noise = noise
        self.link_blocks(noise.blocks, parameters)

    def gaussian_variance(self, Y_metadata: Any = None) -> Array:
        return (Y_metadata["noise"] if Y_metadata else self.noise).variances(self.param_array)

    def update_gradients(self, partial: Array) -> None:
        self.gradient[:] = partial

    def predictive_values(self, mu: Array, var: Array, full_cov: bool = False, Y_metadata: Any = None) -> Any:
        noise = self.gaussian_variance(Y_metadata)
        return mu, var + (np.diag(noise) if full_cov else noise[:, None])

    def predictive_quantiles(self, mu: Array, var: Array, quantiles: Any, Y_metadata: Any = None) -> list[Array]:
        deviation = np.sqrt(self.predictive_values(mu, var, False, Y_metadata)[1])
        return [mu + special.ndtri(percent / 100) * deviation for percent in quantiles]

    def log_predictive_density(self, y_test: Array, mu_star: Array, var_star: Array, Y_metadata: Any = None) -> Array:
        variance = self.predictive_values(mu_star, var_star, False, Y_metadata)[1]
        return -(np.log(2 * np.pi * variance) + (y_test - mu_star) ** 2 / variance) / 2

    def samples(self, gp: Array, Y_metadata: Any = None) -> Array:
        # GPy's own draws come from NumPy's global state, which its users seed.
        return np.random.normal(gp, np.sqrt(self.gaussian_variance(Y_metadata))[:, None])  # noqa: NPY002
