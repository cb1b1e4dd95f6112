"""Sums of one polynomial per input. Many functions are largely such a sum, and far fewer runs pin one down."""

from collections import deque

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.kernels import Pullback, Stationary
from mfbo.gp.priors import Prior

DEGREES = np.arange(1, 7)
#: These give each Chebyshev polynomial a mean square of one over its range.
NORMS = (1 - (2 * DEGREES**2) / (4 * DEGREES**2 - 1)) ** -0.5
#: Each row is one term's power series in 2 x - 1, and each column of the second is that of a derivative by x.
COEFFICIENTS = NORMS[:, None] * [np.append(cheb2poly([0] * d + [1]), [0] * (len(DEGREES) - d)) for d in DEGREES]
DERIVATIVES = 2 * (COEFFICIENTS[:, 1:] * DEGREES).T
#: The latest `terms`: one prediction asks several times for the same runs and the same candidates.
_LATEST: deque[tuple[tuple, Array]] = deque(maxlen=16)


def terms(x: Array) -> Array:
    """(degrees x features, n): Chebyshev polynomials of the features x, continued straight outside their range."""
    # Comparing bytes is far quicker than hashing them, as a cache would.
    key = x.shape, x.astype(float, copy=False).tobytes()
    for found in tuple(_LATEST):
        if found[0] == key:
            break
    else:
        found = key, _terms(x)
    _LATEST.appendleft(found)
    return found[1]


def _powers(inside: Array) -> Array:
    """(1 + degrees, size): from the zeroth."""
    powers = np.ones((1 + len(DEGREES), inside.size))
    for degree in range(len(DEGREES)):
        np.multiply(powers[degree], inside.ravel(), out=powers[degree + 1])
    return powers


def _terms(x: Array) -> Array:
    centred = np.ascontiguousarray(2.0 * x.T - 1)
    inside = centred.clip(-1, 1)
    values = COEFFICIENTS @ _powers(inside)
    if (centred != inside).any():
        values += np.abs(centred - inside).ravel() * values * DEGREES[:, None] ** 2
    return values.reshape(len(DEGREES) * x.shape[1], len(x))


def gradient(x: Array, weights: Array) -> Array:
    """(n, features): of the sum of the `terms` at x, with these weights."""
    series = DERIVATIVES @ weights.reshape(len(DEGREES), -1)
    powers = _powers((2 * x.T - 1).clip(-1, 1, order="C"))[:-1]
    return np.einsum("df,dfn->fn", series, powers.reshape(*series.shape, len(x))).T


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
