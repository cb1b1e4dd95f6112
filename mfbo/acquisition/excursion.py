"""Stepwise uncertainty reduction: how far a run is expected to lower the variance of a failure probability.

Bect, Ginsbourger, Li, Picheny and Vazquez (2012), "Sequential design of computer experiments for the estimation of a
probability of failure". Point i has the weight w, lies z standard deviations from a limit, and has the correlation r
with the run's answer. By Mehler's expansion in Hermite polynomials, the variance falls by

    sum over n >= 1 of (sum over i of w phi(z) He_(n-1)(z) r^n)² / n!
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from mfbo.acquisition.batch import GreedyBatch
from mfbo.acquisition.lookahead import TINY
from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior

#: Terms of the expansion. Those about n = z² matter most.
TERMS = 16
#: A point farther than this from a limit counts as this far, so that some run always gains something.
FARTHEST = 12.0


@dataclass(frozen=True, eq=False)
class LinearMargins:
    """How far m points are inside each of s limits, as linear functions of k independent Gaussian outputs."""

    #: (s, m)
    means: Array
    #: (s, k, m): by the outputs.
    slopes: Array
    #: (k, m): of the outputs.
    variances: Array

    def deviations(self, variances: Array | None = None) -> Array:
        """(s, m), with the outputs' own variances or with others."""
        own = self.variances if variances is None else variances
        return np.sqrt(np.einsum("skm,km->sm", self.slopes**2, own) + TINY)

    @property
    def scores(self) -> Array:
        """(m,): standard deviations inside the nearest limit."""
        return np.clip(self.means / self.deviations(), -1e6, 1e6).min(axis=0)

    def at(self, rows: Array) -> "LinearMargins":
        return LinearMargins(self.means[:, rows], self.slopes[..., rows], self.variances[:, rows])


class ExcursionVariance(GreedyBatch):
    """The `reference` points have these `margins` and (m,) `weights`. No run removes the outputs' (k,) `nuggets`."""

    def __init__(
        self,
        outputs: Sequence[Posterior],
        x: Array,
        levels: Array,
        reference: Array,
        target: float,
        margins: LinearMargins,
        weights: Array,
        nuggets: Array,
    ) -> None:
        super().__init__(outputs, x, levels, reference, target)
        self.margins, self.weights, self.nuggets = margins, weights, nuggets

    def log_gains(self) -> Array:
        deviations = self.margins.deviations(self.reference_variances + self.nuggets[:, None])
        scores = np.clip(self.margins.means / deviations, -FARTHEST, FARTHEST)
        # A limit matters at a point only if the others hold there.
        log_safe = special.log_ndtr(scores)
        densities = self.weights / self.weights.sum() * np.exp(log_safe.sum(axis=0) - log_safe - scores**2 / 2)
        gains, by_output = np.zeros(len(self.x)), np.swapaxes(self.margins.slopes, 0, 1)
        for cross, own, slopes in zip(self._cross, self._run_variances, by_output, strict=True):
            sums, shifts = np.zeros((TERMS, len(self.x))), cross / np.sqrt(own)[:, None]
            for side in np.flatnonzero(slopes.any(axis=1)):
                correlations = np.clip(shifts * (slopes[side] / deviations[side]), -1, 1)
                sums += _expansion(correlations, scores[side], densities[side])
            gains += (sums**2).sum(axis=0)
        return np.log(gains + TINY)


def _expansion(correlations: Array, scores: Array, densities: Array) -> Array:
    """(TERMS, n): the sums over the points, each over the root of n!."""
    # Powers of a slight correlation would be subnormal numbers, which are slow.
    correlations = np.where(np.abs(correlations) < 1e-12, 0, correlations)
    sums, powers = np.empty((TERMS, len(correlations))), correlations.copy()
    for n in range(1, TERMS + 1):
        sums[n - 1] = powers @ (densities * special.eval_hermitenorm(n - 1, scores)) / np.sqrt(special.factorial(n))
        powers *= correlations
    return sums
