"""The `GPy.core.GP` that every exact fit runs on, and that `emulator.gp` hands to users."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import GPy
import numpy as np

from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance, LinearKernel
from mfbo.gp.inference import UniversalKriging
from mfbo.gp.likelihood import Noise, NoiseLikelihood
from mfbo.gp.parts import GPyPart
from mfbo.gp.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Assembly:
    """All that an `ExactGP` is made of but its parameters, which are the covariance's and then the noise's."""

    #: (n, width + 1): features, then the level.
    X: Array
    #: (n, 1), standardised.
    Y: Array
    covariance: LinearCovariance
    noise: Noise
    inference: UniversalKriging
    #: (x, levels) -> the noise on new runs there.
    new_noise: Callable[[Array, Array], Noise]
    scaling: Scaling
    #: (width,): a known prior mean, linear in the features.
    slopes: Array | None = None
    #: How many of X's last columns are labels, along which nothing has a slope.
    labels: int = 1


class KnownSlopes(GPy.core.Mapping):
    """A prior mean that is linear in the features, with no parameters."""

    def __init__(self, slopes: Array) -> None:
        super().__init__(len(slopes) + 1, 1, "prior_mean")
        self.slopes = np.append(slopes, 0.0)

    def f(self, X: Array) -> Array:
        return X @ self.slopes[:, None]

    def gradients_X(self, dL_dF: Array, X: Array) -> Array:
        return dL_dF * self.slopes

    def update_gradients(self, dL_dF: Array, X: Array) -> None:
        """It has no parameters."""


class ExactGP(GPyPart, GPy.core.GP):
    """A GPy model in standardised units, whose X is the features with the level last.

    `scaling.at(level)` gives the offset and the scale that lead back to the user's units.

    GPy's own `parameters_changed` runs it. The methods here only read each new point's noise from its level, where
    GPy would ask for `Y_metadata`, and add the trend's share to the variance's gradient.
    """

    inference_method: UniversalKriging

    def __init__(self, assembly: Assembly, parameters: Array) -> None:
        split = len(assembly.covariance.prior)
        self.new_noise, self.scaling = assembly.new_noise, assembly.scaling
        super().__init__(
            assembly.X.copy(),
            assembly.Y.copy(),
            LinearKernel(assembly.covariance, assembly.X.shape[1], parameters[:split], assembly.labels),
            NoiseLikelihood(assembly.noise, parameters[split:]),
            mean_function=None if assembly.slopes is None else KnownSlopes(assembly.slopes),
            inference_method=assembly.inference,
            name="kriging",
        )

    def _metadata(self, X: Array, given: Any) -> Any:
        return given or {"noise": self.new_noise(X[:, :-1], X[:, -1])}

    def predict(self, Xnew: Array, full_cov: bool = False, Y_metadata: Any = None, *rest: Any, **options: Any) -> Any:
        return super().predict(Xnew, full_cov, self._metadata(Xnew, Y_metadata), *rest, **options)

    def predict_quantiles(self, X: Array, quantiles: Any = (2.5, 97.5), Y_metadata: Any = None, **options: Any) -> Any:
        return super().predict_quantiles(X, quantiles, self._metadata(X, Y_metadata), **options)

    def posterior_samples(self, X: Array, size: int = 10, Y_metadata: Any = None, **options: Any) -> Array:
        return super().posterior_samples(X, size, self._metadata(X, Y_metadata), **options)

    def log_predictive_density(self, x_test: Array, y_test: Array, Y_metadata: Any = None) -> Array:
        return super().log_predictive_density(x_test, y_test, self._metadata(x_test, Y_metadata))

    def posterior_covariance_between_points(self, X1: Array, X2: Array, Y_metadata: Any = None, **options: Any) -> Any:
        return super().posterior_covariance_between_points(X1, X2, self._metadata(X1, Y_metadata), **options)

    def predictive_gradients(self, Xnew: Array, kern: Any = None) -> tuple[Array, Array]:
        kern = kern or self.kern
        weights = self.posterior.kriging.run_weights(*self.posterior.project(kern, self.X, Xnew)[1:])
        by_variance = kern.gradients_X_diag(np.ones(len(Xnew)), Xnew) - 2 * kern.gradients_X(weights.T, Xnew, self.X)
        return super().predictive_gradients(Xnew, kern)[0], by_variance

    def set_XY(self, X: Any = None, Y: Any = None, Y_metadata: Any = None) -> None:
        if X is not None:
            self.likelihood.noise = self.likelihood.noise.on(self.new_noise(X[:, :-1], X[:, -1]))
            method = self.inference_method
            self.inference_method = UniversalKriging(method.basis, method.basis(X[:, :-1], X[:, -1]), method.precision)
        super().set_XY(X, Y, Y_metadata)


class _Workbench(threading.local):
    """One `ExactGP` for each size of parameter vector, since building one takes as long as thirty evaluations."""

    def __init__(self) -> None:
        self.models: dict[tuple[int, int], ExactGP] = {}


_WORKBENCH = _Workbench()


def evaluate(assembly: Assembly, parameters: Array) -> tuple[float, Array]:
    """The log likelihood and its gradient, from GPy, without the cost of notifying every parameter's observers."""
    sizes = len(assembly.covariance.prior), len(parameters)
    if (gp := _WORKBENCH.models.get(sizes)) is None:
        gp = _WORKBENCH.models[sizes] = ExactGP(replace(assembly, slopes=None), parameters)
    Y = assembly.Y if assembly.slopes is None else assembly.Y - assembly.X[:, :-1] @ assembly.slopes[:, None]
    gp.X, gp.Y_normalized, gp.inference_method = assembly.X, Y, assembly.inference
    gp.kern.covariance, gp.kern._all_dims_active, gp.kern.input_dim = assembly.covariance, None, assembly.X.shape[1]
    gp.likelihood.noise = assembly.noise
    gp.param_array[:] = parameters
    gp.parameters_changed()
    # Its matrices would otherwise stay in memory for as long as the thread does.
    gp.posterior = gp.grad_dict = None
    return gp.log_likelihood(), gp.gradient.copy()
