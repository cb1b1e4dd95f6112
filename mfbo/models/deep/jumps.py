"""A prior on where a jump lies: anywhere between the runs that straddle it, with equal probability.

A composite makes a jump from a smooth hidden layer and two plateaus above it. Smoothness alone would fix the jump at
one place, though no run says where. For a jump to lie anywhere, h(x) must be as likely to be like one neighbour's as
x is near to it. That gives it the variance

    sum over runs i of w_i(x) P(a jump between run i and x) (h(x_i) - h(x))²,

where w interpolates linearly between the nearest runs.
"""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import RBFInterpolator

from mfbo.arrays import Array
from mfbo.models.deep.network import DrawnLayer

#: The prior probability of a jump is the share of the change that the run's slope does not explain, to this power:
#: curvature alone leaves a third unexplained often, which should count for about 1%.
POWER = 4
#: A change of this share of the output's standard deviation is too small to be told from curvature.
SLIGHT = 0.1


class Jumps:
    """From the chain at the centre of q. `lengthscales` are the first layer's, per feature."""

    def __init__(self, centre: Sequence[DrawnLayer], lengthscales: Array) -> None:
        self.centre, self.lengthscales, x = centre, lengthscales, centre[0].layer.x
        self.hidden, self.outputs = (values.T for values in self._through(x))
        self.slopes = _gentler_slopes(self.hidden[:, 0], self.outputs[:, 0])[:, None]
        # The smoothing lets runs be repeated.
        self.weights = RBFInterpolator(x / lengthscales, np.eye(len(x)), kernel="linear", smoothing=1e-9)

    def _through(self, x: Array) -> tuple[Array, Array]:
        """(1, n) each: the first layer's mean, and the output there."""
        hidden = output = self.centre[0].moments(x, None)[0]
        for drawn in self.centre[1:]:
            output = drawn.moments(x, output)[0]
        return hidden, output

    def variance(self, x: Array) -> Array:
        """(n,)"""
        hidden, output = self._through(x)
        moves, changes = hidden - self.hidden, np.abs(output - self.outputs)
        probabilities = (np.maximum(changes - self.slopes * np.abs(moves), 0) / (changes + SLIGHT)) ** POWER
        return (np.maximum(self.weights(x / self.lengthscales).T, 0) * probabilities * moves**2).sum(axis=0)


def _gentler_slopes(hidden: Array, outputs: Array) -> Array:
    """For each run, the smaller of the secants to its two neighbours in h, since a jump spoils only one."""
    distinct, first, position = np.unique(hidden.round(6), return_index=True, return_inverse=True)
    if len(distinct) < 2:
        return np.zeros(len(hidden))
    secants = np.pad(np.abs(np.diff(outputs[first]) / np.diff(distinct)), 1, mode="edge")
    return np.minimum(secants[:-1], secants[1:])[position]
