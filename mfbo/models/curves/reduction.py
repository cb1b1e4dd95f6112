"""One vector output as a few numbers per run: its landmarks, and the scores of its shape in a reduced basis."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.basis import Basis
from mfbo.gp.training import Training
from mfbo.models.curves.registration import LANDMARKS, Registration

MOST_COMPONENTS = 24
#: Runs whose extremes agree to this share of the range have met a physical limit, such as zero.
SATURATED = 1e-3


class Reduction:
    """Of the runs of one vector. All levels share the basis, each about its own mean and with an equal say."""

    def __init__(self, training: Training, landmarks: str) -> None:
        self.training, self.name, y = training, landmarks, training.y
        self.landmarks = LANDMARKS[landmarks](y)
        self.registration = Registration.of(self.landmarks, y.shape[1])
        self.groups = training.groups()
        shapes = self.registration.align(y, self.landmarks)
        means = [shapes[rows].mean(axis=0) if rows.any() else shapes.mean(axis=0) for rows in self.groups]
        self._means, self._group = np.array(means), training.group(training.levels)
        self._deviations = np.array(shapes)
        for rows, mean in zip(self.groups, means, strict=True):
            np.subtract(shapes, mean, out=self._deviations, where=rows[:, None])
        # Entries of a curve share their units. Others are each measured by their own spread.
        spreads = np.sqrt(np.einsum("nm,nm->m", self._deviations, self._deviations))
        units = 1.0 if shares_units(spreads) else np.where(spreads > 0, spreads, 1.0)
        squares = np.einsum("nm,nm,m->n", self._deviations, self._deviations, np.ones(len(spreads)) / units**2)
        self._weights = 1 / np.sqrt(np.bincount(self._group, squares)[self._group] + 1e-300)[:, None]
        self._deviations *= self._weights
        self.basis = Basis.of(self._deviations, units, MOST_COMPONENTS)
        if (noise := training.noise_std).any() and not np.isnan(noise).any():
            # Noise alone makes components this large, and they would pass for signal (Marchenko and Pastur, 1967).
            edge = np.mean((noise * self._weights / np.mean(units)) ** 2) * (1 + np.sqrt(y.shape[1] / len(y))) ** 2
            self.basis = self.basis.leading(max(int(np.sum(self.basis.variances > edge)), 1))

    @cached_property
    def features(self) -> Training:
        """With the landmarks, then the scores, as outputs. Scores keep each level's units and its mean."""
        scores = self.basis.scores(self._deviations) / self._weights + self.basis.scores(self._means)[self._group]
        noise_std = np.full((len(scores), self.landmarks.shape[1] + len(self.basis)), np.nan)
        if not self.landmarks.size:
            noise_std = np.sqrt(self.basis.score_variances(self.training.noise_std**2))
        y = np.hstack([self.landmarks, scores])
        return replace(self.training, y=y, noise_std=noise_std, gradient=None, signs=None, vectors=())

    def offset(self, count: int, level: float) -> Array:
        """What `count` components leave of a level's mean shape."""
        return self.basis.leading(count).remainder(self._means[self.training.group(level)])

    def remainders(self, count: int) -> list[Array]:
        """For each level, R (r, m), where R'R is the covariance of what `count` components leave of a new run."""
        left = self.basis.leading(count).held_out_remainder(self._deviations)
        left /= self._weights
        if self.landmarks.size:
            # Interpolation rounds off a sharp feature on its way there and back.
            y, align = self.training.y, partial(self.registration.align, landmarks=self.landmarks)
            left += align(y - self.registration.restore(align(y), self.landmarks))
        # The error of a level's own mean adds to it, and one run shows nothing, so another level's then stand in.
        counts = np.bincount(self._group, minlength=len(self.groups))
        left *= np.sqrt((1 + 1 / counts[self._group]) / np.maximum(counts[self._group] - 1, 1))[:, None]
        found = [own if len(own) > 1 else None for own in np.split(left, np.cumsum(counts)[:-1])]
        fallback = next((own for own in found[::-1] if own is not None), left)
        return [fallback if own is None else own for own in found]

    def is_noisy(self, level: float) -> bool:
        return self._noisy[self.training.group(level)]

    @cached_property
    def _noisy(self) -> list[bool]:
        return [bool(self.training.has_noise(group).any()) for group in range(len(self.groups))]

    def limits(self, level: float) -> tuple[float, float]:
        """The least and greatest value that the level can take, as far as the runs show any."""
        return self._limits[self.training.group(level)]

    @cached_property
    def _limits(self) -> list[tuple[float, float]]:
        extremes = np.column_stack([self.training.y.min(axis=1), self.training.y.max(axis=1)])
        return [(_floor(extremes[rows]), -_floor(-extremes[rows])) for rows in self.groups]


def _floor(extremes: Array) -> float:
    """From each run's least and greatest value: zero if they come near it from above, or else where they all stop."""
    if len(extremes) < 4:
        return -np.inf
    least, near = extremes.min(axis=1), SATURATED * np.ptp(extremes)
    if least.min() >= 0 and np.median(least) < near:
        return 0.0
    return float(least.min() - np.ptp(least)) if np.ptp(least) < near else -np.inf


def shares_units(spreads: Array) -> bool:
    """Whether each entry's spread typically continues that of its neighbours, as along a curve."""
    logs = np.log(spreads[spreads > 0])
    return len(logs) < 3 or bool(np.median(np.abs(np.diff(logs, 2))) < 1)
