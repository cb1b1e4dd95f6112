"""What the points that were run at the target are worth, and which of them may be called feasible."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from mfbo.acquisition.improvement import log_within
from mfbo.arrays import Array
from mfbo.models import Posterior, Training

#: With noise, a point is called feasible if it is so with this probability.
FEASIBLE = 0.95


@dataclass(frozen=True, eq=False)
class Estimates:
    """Of each point's mean outputs, in two ways. Arrays are (points, outputs).

    The model's estimate draws on every run, but a jump or a ripple can mislead it. The mean of the point's own runs
    assumes nothing of the function, but is noisier. An output without noise has its observed value in both.
    """

    #: (points,): the position of each point's first run, and how many it has.
    rows: Array
    counts: Array
    sample_mean: Array
    #: Of one run, and (outputs,) the degrees of freedom with which that is known.
    noise_std: Array
    freedom: Array
    model_mean: Array
    model_std: Array

    @staticmethod
    def exact(rows: Array, y: Array) -> "Estimates":
        return Estimates(rows, np.ones(len(rows)), y, 0 * y, np.full(y.shape[1], np.inf), y, 0 * y)

    @staticmethod
    def noisy(rows: Array, values: Array, runs: Training, posteriors: Sequence[Posterior]) -> "Estimates":
        """From the target's `runs`, which were made at `values`."""
        _, first, point, counts = np.unique(values, axis=0, return_index=True, return_inverse=True, return_counts=True)

        def mean(entries: Array) -> Array:
            return np.column_stack([np.bincount(point, column) / counts for column in entries.T])

        # Measured from the first run, so that equal runs have exactly their value.
        sample_mean = runs.y[first] + mean(runs.y - runs.y[first][point])
        squares, target = ((runs.y - sample_mean[point]) ** 2).sum(axis=0), runs.fidelities.target
        if squares.any():
            freedom = len(rows) - len(first)
            pooled = np.sqrt(squares / freedom)
        else:
            # Until repeats have differed, all the scatter of the runs may be noise.
            freedom = max(len(rows) - 1, 1)
            pooled = runs.y.std(axis=0, ddof=1) if len(rows) > 1 else np.full(runs.y.shape[1], np.inf)
        declared = np.sqrt(mean(runs.noise_std**2))
        noise_std = np.where(np.isnan(declared), pooled, declared)
        model_mean, model_std = sample_mean.copy(), np.where(noise_std > 0, np.inf, 0)
        for j, posterior in enumerate(posteriors):
            if noise_std[:, j].any():
                model_mean[:, j], variance = posterior.moments(runs.x[first], target)
                model_std[:, j] = np.sqrt(variance)
        degrees = np.where(np.isnan(declared).any(axis=0), freedom, np.inf)
        return Estimates(rows[first], counts, sample_mean, noise_std, degrees, model_mean, model_std)

    def _sample_interval(self, level: float) -> tuple[Array, Array]:
        reach = special.stdtrit(self.freedom, (1 + level) / 2) * self.standard_error()
        return self.sample_mean - reach, self.sample_mean + reach

    def standard_error(self, more: Array | float = 0) -> Array:
        """Of `sample_mean`, after `more` runs at each point."""
        return self.noise_std / np.sqrt(self.counts + more)[:, None]

    @property
    def mean(self) -> Array:
        """The model's estimate, as far as the point's own runs allow it."""
        return np.clip(self.model_mean, *self._sample_interval(0.95))

    def interval(self, level: float) -> tuple[Array, Array]:
        """It spans the model's interval and Student's, so it holds if either does."""
        (low, high), reach = self._sample_interval(level), special.ndtri((1 + level) / 2) * self.model_std
        return np.minimum(low, self.model_mean - reach), np.maximum(high, self.model_mean + reach)

    def feasible(self, limits: dict[int, tuple[float, float]]) -> Array:
        """(points,): whether the model finds that probable, and the points' own runs agree."""
        log_chance = np.zeros(len(self.rows))
        for j, (low, high) in limits.items():
            seen, std = self.sample_mean[:, j], self.model_std[:, j]
            unsure = std > 0
            log_chance[unsure] += log_within(self.mean[unsure, j], np.minimum(std[unsure], 1e100), low, high)
            log_chance[(seen < low) | (seen > high)] = -np.inf
        return log_chance >= np.log(FEASIBLE)
