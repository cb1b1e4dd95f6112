"""Sums of one polynomial per input. Many functions are largely such a sum, and far fewer runs pin one down."""

from collections import deque

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval, chebvander
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.kernels import Pullback, Stationary
from mfbo.gp.priors import Prior

DEGREES = np.arange(1, 7)
#: These give each Chebyshev polynomial a mean square of one over its range.
NORMS = (1 - (2 * DEGREES**2) / (4 * DEGREES**2 - 1)) ** -0.5
#: Each column is the Chebyshev series of one term's derivative by x.
DERIVATIVES = 2 * chebder(np.eye(len(DEGREES) + 1))[:, 1:] * NORMS
#: The latest `terms`: one prediction asks several times for the same runs and the same candidates.
_LATEST: deque[tuple[tuple, Array]] = deque(maxlen=16)


def terms(x: Array) -> Array:
    """(degrees x features, n): Chebyshev polynomials of the features x, continued straight outside their range."""
    # Comparing bytes is far quicker than hashing them, as a cache would.
    key = x.shape, x.astype(float, copy=False).tobytes()
    found = next((entry for entry in tuple(_LATEST) if entry[0] == key), None) or (key, _terms(x))
    _LATEST.appendleft(found)
    return found[1]


def _terms(x: Array) -> Array:
    centred = np.ascontiguousarray(2.0 * x.T - 1)
    inside = np.minimum(np.maximum(centred, -1), 1)
    values = chebvander(inside, len(DEGREES)).transpose(2, 0, 1)[1:]
    if (beyond := np.abs(centred - inside)).any():
        values += beyond * values * DEGREES[:, None, None] ** 2
    values *= NORMS[:, None, None]
    return values.reshape(len(DEGREES) * x.shape[1], len(x))


def gradient(x: Array, weights: Array) -> Array:
    """(n, features): of the sum of the `terms` at x, with these weights."""
    series = DERIVATIVES @ weights.reshape(len(DEGREES), -1)
    return chebval(np.clip(2 * x - 1, -1, 1), series, tensor=False)


def shares(log_lengthscales: Array, log_decay: Array) -> Array:
    """(..., degrees, features), summing to one: a feature matters as its inverse squared lengthscale does, and each
    degree less than the last by the factor `decay`."""
    logs = log_decay[..., None, None] * DEGREES[:, None] - 2 * log_lengthscales[..., None, :]
    return special.softmax(logs, axis=(-2, -1))


class Separable:
    """A correlation with a share that is such a sum. Its last parameters are that share's logit and the log decay."""

    def __init__(self, smooth: Stationary) -> None:
        self.smooth = smooth
        own = Prior.of(2, [-0.5, -1.0], [1.5, 0.5], ([-6.0, -4.0], [5.0, 0.0]), freedom=4)
        self.prior = Prior.join([smooth.prior, own])
        self._latest: tuple[bytes, float, Array] = (b"", 0.0, np.empty(0))

    def variances(self, parameters: Array) -> tuple[float, Array]:
        """The share, and the variance of each term."""
        latest = self._latest
        if latest[0] != parameters.tobytes():
            share = float(special.expit(parameters[-2]))
            variances = share * shares(parameters[self.smooth.owners], parameters[-1:]).ravel()
            latest = self._latest = parameters.tobytes(), share, variances
        return latest[1:]

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        share, variances = self.variances(parameters)
        values = self.smooth.matrix(parameters[:-2], x, other_x)
        values *= 1 - share
        values += terms(x).T @ (variances[:, None] * terms(other_x))
        return values

    def diagonal(self, parameters: Array, x: Array) -> Array:
        share, variances = self.variances(parameters)
        return 1 - share + variances @ terms(x) ** 2

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        values, inner = self.smooth.differentiable(parameters[:-2], x)
        (share, variances), basis = self.variances(parameters), terms(x)

        def pullback(sensitivity: Array) -> Array:
            by_log_variance = variances * np.einsum("tn,tn->t", basis @ sensitivity, basis)
            total = by_log_variance.sum()
            by_logit = (by_log_variance - total * variances / share).reshape(len(DEGREES), -1)
            by_input = np.bincount(self.smooth.owners, by_logit.sum(axis=0), len(parameters) - 2)
            by_share = (1 - share) * (total - share * np.vdot(sensitivity, values))
            return np.append(
                (1 - share) * inner(sensitivity) - 2 * by_input, [by_share, by_logit.sum(axis=1) @ DEGREES]
            )

        return (1 - share) * values + (basis.T * variances) @ basis, pullback
