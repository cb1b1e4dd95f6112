"""A greedy batch. Variances do not depend on the answers, so runs can be chosen one by one without being made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from mfbo.acquisition.lookahead import TINY
from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior


class GreedyBatch(ABC):
    """Candidates whose gains stay exact as some are taken: each adds a column to a partial Cholesky factor.

    Parameters
    ----------
    outputs
        A posterior for each of k outputs.
    x, levels
        The features (n, width) and the levels (n,) of the candidates, sorted by level.
    reference, target
        The features (m, width) and the level at which the outputs are wanted.
    noise
        A level -> (k,) variances of the noise on a run. By default, the posteriors' own.
    """

    def __init__(
        self,
        outputs: Sequence[Posterior],
        x: Array,
        levels: Array,
        reference: Array,
        target: float,
        noise: Callable[[float], Array] | None = None,
    ) -> None:
        self.outputs, self.x, self.levels = outputs, x, levels
        self._groups = [(x[levels == level], level) for level in np.unique(levels)]
        noise = noise or (lambda level: np.array([output.noise_variance(level) for output in outputs]))
        #: (k, n, m): the covariances of the candidates with the reference points.
        self._cross = self._covariances(reference, target)
        variances = np.hstack([self._variances(*group) for group in self._groups])
        noises = np.hstack([np.tile(noise(level)[:, None], len(own)) for own, level in self._groups])
        # Without a floor, one rounding error could be divided by another.
        self._floor = noises + 1e-8 * variances + TINY
        #: (k, n): of each candidate's answer.
        self._run_variances = variances + self._floor
        #: (k, m)
        self.reference_variances = self._variances(reference, target)
        self._factor = np.empty((len(outputs), len(x), 0))
        self._among: dict[float, Array] = {}

    def _covariances(self, x: Array, level: float) -> Array:
        return np.array(
            [np.vstack([own.covariance(*group, x, level) for group in self._groups]) for own in self.outputs]
        )

    def _variances(self, x: Array, level: float) -> Array:
        # Rounding leaves variances at known points near zero, of either sign.
        return np.abs([output.joint(x, [level])[1][:, 0, 0] for output in self.outputs])

    def variance_falls(self) -> Array:
        """(k, n, m): b², by which each candidate would lower the variance at each reference point."""
        falls = (self._cross / np.sqrt(self._run_variances)[..., None]) ** 2
        return np.minimum(falls, self.reference_variances[:, None])

    @abstractmethod
    def log_gains(self) -> Array:
        """(n,)"""

    def take(self, row: int) -> None:
        """Count on the run of a candidate."""
        level, deviations = self.levels[row], np.sqrt(self._run_variances[:, [row]])
        if level not in self._among:
            self._among[level] = self._covariances(self.x[self.levels == level], level)
        covariances = self._among[level][..., row - np.searchsorted(self.levels, level)]
        shifts = (covariances - np.einsum("knt,kt->kn", self._factor, self._factor[:, row])) / deviations
        # Rounding can leave a covariance above what the variances allow.
        limit, reach = np.sqrt(self._run_variances), np.sqrt(self.reference_variances)
        shifts, at_reference = np.clip(shifts, -limit, limit), np.clip(self._cross[:, row] / deviations, -reach, reach)
        self._cross -= shifts[..., None] * at_reference[:, None]
        self._run_variances = np.maximum(self._run_variances - shifts**2, self._floor)
        self.reference_variances = np.abs(self.reference_variances - at_reference**2)
        self._factor = np.dstack([self._factor, shifts])
