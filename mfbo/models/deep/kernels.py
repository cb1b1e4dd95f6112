"""The prior of each kind of layer, for a stack of s hyperparameter vectors at once.

A layer's inputs are the features x (n, width) and the layer below, f (..., s, n), in standardised units.
"""

from abc import ABC, abstractmethod
from typing import Any, cast

import autograd.numpy as anp
import GPy
import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kernels import Stationary
from mfbo.gp.posterior import Posterior
from mfbo.gp.priors import Prior
from mfbo.models.deep.algebra import correlation, curve

#: The prior variances of a level's constant, and of its slope in the level below, whose mean is 1.
CONSTANT = 4.0
SLOPE = 0.5
GPY_SHAPES = {"matern32": GPy.kern.Matern32, "matern52": GPy.kern.Matern52, "rbf": GPy.kern.RBF}


class LayerKernel(ABC):
    prior: Prior
    #: Whether q is spread over its hyperparameters. If not, all samples share one factorisation.
    uncertain = True

    def mean(self, x: Array, f: Any) -> Any:
        return f

    @abstractmethod
    def matrix(self, parameters: Any, x: Array, f: Any, other_x: Array, other_f: Any) -> Any:
        """(..., s, n, m)"""

    @abstractmethod
    def diagonal(self, parameters: Any, x: Array, f: Any) -> Any:
        """Broadcasts to (..., s, n)."""

    @abstractmethod
    def in_gpy(self, parameters: Array) -> Any:
        """At one vector of hyperparameters, as a GPy kernel on the columns of x and then f."""


def _variance(parameters: Any, position: int) -> Any:
    return anp.exp(2 * parameters[:, position, None, None])


def _products(f: Any, other_f: Any) -> Any:
    return f[..., :, None] * other_f[..., None, :]


def _curved(parameters: Any, f: Any, other_f: Any) -> Any:
    """b² k(f, f'), from log b and the log lengthscale in places 1 and 2."""
    stretch = anp.exp(-parameters[:, 2, None])
    return curve(_variance(parameters, 1), f * stretch, other_f * stretch)


def _gpy_curve(parameters: Array, column: int) -> Any:
    """a² f f' + b² k(f, f')"""
    linear, size, length = np.exp(parameters[:3])
    return GPy.kern.Linear(1, linear**2, active_dims=[column]) + GPy.kern.RBF(1, size**2, length, active_dims=[column])


class InputKernel(LayerKernel):
    """s² k(x, x') and a constant. The parameters are log s and the log lengthscales, as in `CoKriging`."""

    def __init__(self, shape: str, owners: Array, varies: bool, uncertain: bool) -> None:
        self.latent, self.uncertain = Stationary(shape, owners, typical=0.3), uncertain
        self.prior = Prior.join([Prior.of(1, 0.0, 1.5, (-7.0 if varies else 0.0, 5.0)), self.latent.prior])

    def mean(self, x: Array, f: Any) -> Array:
        return np.zeros((1, len(x)))

    def matrix(self, parameters: Any, x: Array, f: Any, other_x: Array, other_f: Any) -> Any:
        lengthscales = parameters[:, 1 + self.latent.owners]
        return _variance(parameters, 0) * correlation(self.latent.shape, lengthscales, x, other_x) + CONSTANT

    def diagonal(self, parameters: Any, x: Array, f: Any) -> Any:
        return _variance(parameters, 0)[..., 0] + CONSTANT

    def in_gpy(self, parameters: Array) -> Any:
        width, lengthscales = len(self.latent.owners), np.exp(parameters[1 + self.latent.owners])
        varying = GPY_SHAPES[self.latent.shape](width, np.exp(2 * parameters[0]), lengthscales, ARD=True)
        return varying + GPy.kern.Bias(width, CONSTANT)


class PosteriorKernel(LayerKernel):
    """A first layer with so many runs that the levels above cannot move its hyperparameters: its own posterior."""

    uncertain = False
    prior = Prior.of(0, 0.0, 1.0, (0.0, 0.0))

    def __init__(self, posterior: Posterior, rows: Array) -> None:
        self.posterior, self.rows = posterior, rows
        self._mean, self._matrix = posterior.mean(rows, 0)[None], posterior.covariance(rows, 0, rows, 0)[None]

    def mean(self, x: Array, f: Any) -> Array:
        return self._mean if x is self.rows else self.posterior.mean(x, 0)[None]

    def matrix(self, parameters: Any, x: Array, f: Any, other_x: Array, other_f: Any) -> Array:
        return self._matrix if x is self.rows and other_x is x else self.posterior.covariance(x, 0, other_x, 0)[None]

    def diagonal(self, parameters: Any, x: Array, f: Any) -> Array:
        return (self._matrix[0].diagonal() if x is self.rows else self.posterior.moments(x, 0)[1])[None]

    def in_gpy(self, parameters: Array) -> Any:
        return cast(Any, self.posterior.gp).kern


class LevelKernel(LayerKernel):
    """Cutajar et al.'s k_rho(x, x') [a² f f' + b² k(f, f')] + d² k_delta(x, x'), about a line in f.

    The parameters are log a, log b, the log lengthscale in f, log d, then the log lengthscales of k_rho and k_delta.
    """

    def __init__(self, shape: str, owners: Array, varies: bool) -> None:
        self.shape, gain, discrepancy = shape, Stationary(shape, owners, 0.8), Stationary(shape, owners, 0.6)
        self.prior = Prior.join(
            [
                Prior.of(2, [-3.0, -2.5], 1.5, (-8.0, 4.0), freedom=4),
                Prior.of(1, 0.5, 0.7, (-3.0, 4.0), freedom=10),
                # Runs that are all equal would drive every interval to zero.
                Prior.of(1, -1.5, 1.5, (-8.0 if varies else -1.5, 4.0), freedom=4),
                gain.prior,
                discrepancy.prior,
            ]
        )
        self.columns = 4 + gain.owners, 4 + len(gain.prior) + gain.owners

    def matrix(self, parameters: Any, x: Array, f: Any, other_x: Array, other_f: Any) -> Any:
        gain, discrepancy = (correlation(self.shape, parameters[:, own], x, other_x) for own in self.columns)
        curved = gain * _curved(parameters, f, other_f)
        linear = (gain * _variance(parameters, 0) + SLOPE) * _products(f, other_f)
        return curved + linear + (_variance(parameters, 3) * discrepancy + CONSTANT)

    def diagonal(self, parameters: Any, x: Array, f: Any) -> Any:
        linear, curved, discrepancy = (_variance(parameters, position)[..., 0] for position in (0, 1, 3))
        return (linear + SLOPE) * f**2 + curved + discrepancy + CONSTANT

    def in_gpy(self, parameters: Array) -> Any:
        width, shape = len(self.columns[0]), GPY_SHAPES[self.shape]
        gain, discrepancy = (np.exp(parameters[own]) for own in self.columns)
        return (
            shape(width, 1.0, gain, ARD=True) * _gpy_curve(parameters, width)
            + shape(width, np.exp(2 * parameters[3]), discrepancy, ARD=True)
            + GPy.kern.Linear(1, SLOPE, active_dims=[width])
            + GPy.kern.Bias(width, CONSTANT)
        )


class CurveKernel(LayerKernel):
    """a² (1 + f f') + b² k(f, f'), about the identity. The parameters are log a, log b and the log lengthscale."""

    prior = Prior.join([Prior.of(2, -1.0, 1.5, (-9.0, 3.0), freedom=1), Prior.of(1, 0.0, 1.0, (-4.0, 3.0), freedom=10)])

    def __init__(self, width: int) -> None:
        self.width = width

    def matrix(self, parameters: Any, x: Array, f: Any, other_x: Array, other_f: Any) -> Any:
        return _variance(parameters, 0) * (1 + _products(f, other_f)) + _curved(parameters, f, other_f)

    def diagonal(self, parameters: Any, x: Array, f: Any) -> Any:
        return _variance(parameters, 0)[..., 0] * (1 + f**2) + _variance(parameters, 1)[..., 0]

    def in_gpy(self, parameters: Array) -> Any:
        return _gpy_curve(parameters, self.width) + GPy.kern.Bias(self.width, np.exp(2 * parameters[0]))
