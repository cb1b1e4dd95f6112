"""Universal kriging as one of GPy's inference methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
from GPy.inference.latent_function_inference import LatentFunctionInference
from GPy.inference.latent_function_inference.posterior import PosteriorExact

from mfbo.arrays import Array
from mfbo.gp.kriging import Kriging

#: (x, levels) -> (n, m) trend functions.
Basis = Callable[[Array, Array], Array]


class KrigingPosterior(PosteriorExact):
    """GPy's exact posterior, with the trend's mean and uncertainty added."""

    def __init__(self, kriging: Kriging, basis: Basis) -> None:
        super().__init__(woodbury_chol=kriging.factor, woodbury_vector=kriging.alpha[:, None])
        self.kriging, self.basis = kriging, basis

    def project(self, kern: Any, runs: Array, X: Array) -> tuple[Array, Array, Array]:
        """As `Kriging.project`, at the rows of `X`."""
        return self.kriging.project(kern.K(runs, X), self.basis(X[:, :-1], X[:, -1]).T)

    def covariance_between_points(self, kern: Any, X: Array, X1: Array, X2: Array) -> Array:
        (_, left, left_trend), (_, right, right_trend) = self.project(kern, X, X1), self.project(kern, X, X2)
        return kern.K(X1, X2) - left.T @ right + left_trend.T @ right_trend

    def _raw_predict(self, kern: Any, Xnew: Array, pred_var: Array, full_cov: bool = False) -> tuple[Array, Array]:
        mean, explained, trend = self.project(kern, pred_var, Xnew)
        if full_cov:
            return mean[:, None], self.covariance_between_points(kern, pred_var, Xnew, Xnew)
        variance = kern.Kdiag(Xnew) - (explained**2).sum(axis=0) + (trend**2).sum(axis=0)
        return mean[:, None], np.maximum(variance, 0)[:, None]


class UniversalKriging(LatentFunctionInference):
    """Exact inference with the coefficients of a trend integrated out, under a Gaussian prior of this `precision`.

    `at_runs` is the `basis` at the model's own X.
    """

    def __init__(self, basis: Basis, at_runs: Array, precision: Array) -> None:
        self.basis, self.at_runs, self.precision = basis, at_runs, precision

    def inference(
        self, kern: Any, X: Array, likelihood: Any, Y: Array, mean_function: Any = None, Y_metadata: Any = None
    ) -> tuple[KrigingPosterior, float, dict[str, Array]]:
        y = (Y if mean_function is None else Y - mean_function.f(X))[:, 0]
        noise, parameters = likelihood.noise, likelihood.param_array
        kriging = noise.solve(parameters, kern.K(X), y, self.at_runs, self.precision)
        by_matrix, by_noise = kriging.sensitivities()
        gradients = {
            "dL_dK": by_matrix,
            "dL_dthetaL": noise.gradient(parameters, y, kriging, by_matrix, by_noise),
            "dL_dm": kriging.alpha[:, None],
        }
        return KrigingPosterior(kriging, self.basis), kriging.log_likelihood, gradients
