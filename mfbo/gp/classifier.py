"""Gaussian process classification: a label is the sign of f(x) + noise, and the posterior of f is by expectation
propagation (Rasmussen and Williams, 2006, section 3.6).

With little noise the boundary is as sharp as the labels allow, which a regression on them cannot be.
"""

import numpy as np
from scipy import linalg, special

from mfbo.arrays import Array
from mfbo.gp.kernels import correlation, squared_distances
from mfbo.gp.kriging import blocks, cholesky, solve_lower

#: All sites are updated at once, and only by this share, since neighbours would otherwise overshoot together.
DAMPING = 0.7
#: Sweeps end once no mean moves by this many standard deviations.
TOLERANCE, MOST_SWEEPS = 0.02, 60


def prior_covariance(x: Array, other_x: Array) -> Array:
    """A Matérn 5/2 with unit lengthscale, and a constant for how common each label is."""
    return 1 + correlation("matern52", squared_distances(x, other_x))[0]


class Classifier:
    """Of (n,) `labels`, each +1 or -1, at (n, width) points `x` that are in lengthscales. `noise` is a variance."""

    def __init__(self, x: Array, labels: Array, noise: float) -> None:
        self.x, self.noise, prior = x, noise, prior_covariance(x, x)
        # Each label's site is a Gaussian in f, held as its precision, and that times its mean.
        precisions, shifts = np.zeros((2, len(x)))
        means, variances = np.zeros(len(x)), prior.diagonal()
        for _ in range(MOST_SWEEPS):
            cavity_variances = 1 / np.maximum(1 / variances - precisions, 1 / prior.diagonal())
            cavity_means = cavity_variances * (means / variances - shifts)
            scales = np.sqrt(cavity_variances + noise)
            margins = labels * cavity_means / scales
            hazards = np.sqrt(2 / np.pi) / special.erfcx(-margins / np.sqrt(2))
            curvatures = np.clip(hazards * (margins + hazards), 1e-12, 1 - 1e-9) / scales**2
            matched = curvatures / (1 - cavity_variances * curvatures)
            precisions += DAMPING * (matched - precisions)
            shifts += DAMPING * (matched * (cavity_means + labels * hazards / scales / curvatures) - shifts)
            self._condition(prior, precisions, shifts)
            before, (means, variances) = means, self._moments(prior)
            if (np.abs(means - before) < TOLERANCE * np.sqrt(variances)).all():
                break
        site_means, widths = shifts / precisions, 1 + precisions * cavity_variances
        misses = precisions * (cavity_means - site_means) ** 2 / widths
        sites = special.log_ndtr(margins) + (np.log(widths) + misses) / 2
        self.log_evidence = float(sites.sum() - np.log(self._factor.diagonal()).sum() - site_means @ self._weights / 2)

    def _condition(self, prior: Array, precisions: Array, shifts: Array) -> None:
        self._roots = np.sqrt(precisions)
        self._factor = cholesky(self._roots[:, None] * prior * self._roots, 1.0)[0]
        self._weights = self._roots * linalg.cho_solve((self._factor, True), shifts / self._roots, check_finite=False)

    def _moments(self, covariances: Array) -> tuple[Array, Array]:
        """Of f, at the m points that have these (n, m) prior covariances with the labelled ones."""
        explained = solve_lower(self._factor, self._roots[:, None] * covariances)
        return self._weights @ covariances, np.maximum(2 - (explained**2).sum(axis=0), 1e-12)

    def log_probability(self, x: Array) -> Array:
        """(m,): of the label +1."""
        moments = (self._moments(prior_covariance(self.x, block)) for block in blocks(x, len(self.x)))
        return np.concatenate([special.log_ndtr(mean / np.sqrt(variance + self.noise)) for mean, variance in moments])
