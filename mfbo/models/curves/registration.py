"""Landmark registration: a curve is the positions of its features, and its shape once they are put in line.

An average of fronts at different places is a ramp, and needs a component for each place. Positions and aligned shapes
both vary smoothly with the inputs. Ramsay and Silverman (2005), "Functional data analysis", chapter 7.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import ndimage

from mfbo.arrays import Array

#: A peak is a landmark if it stands out by this share of its curve's range. At most this many are used.
PROMINENCE, MOST_PEAKS = 0.05, 6
#: The aligned shape has this many values for each of the curve's, so that stretching it loses little.
REFINEMENT = 2


def front(curves: Array) -> Array:
    """(n, 1): the centre of each curve's steepest part."""
    steepness = np.diff(curves, axis=1) ** 2 + 1e-300
    return (steepness @ (np.arange(steepness.shape[1]) + 0.5) / steepness.sum(axis=1))[:, None]


def peaks(curves: Array, sign: int = 1) -> Array:
    """(n, k): as many of the most prominent peaks as every curve has, each at the centre of its upper half."""
    from scipy import signal  # It is slow to load, and every default fit imports this module.

    found = [signal.find_peaks(sign * own, prominence=PROMINENCE * np.ptp(own), width=0)[1] for own in curves]
    count = min(MOST_PEAKS, *(len(own["prominences"]) for own in found))
    centres = [(own["left_ips"] + own["right_ips"])[np.argsort(-own["prominences"])[:count]] / 2 for own in found]
    return np.sort(centres, axis=1)


LANDMARKS: dict[str, Callable[[Array], Array]] = {
    "none": lambda curves: curves[:, :0],
    "front": front,
    "peaks": peaks,
    "troughs": partial(peaks, sign=-1),
}


@dataclass(frozen=True, eq=False)
class Registration:
    """Between curves (..., m) and their landmarks (..., k) with their aligned shapes.

    Between landmarks a curve is stretched evenly, and beyond them it is shifted, so a lone feature keeps its width.
    With no landmarks, a shape is the curve itself.
    """

    size: int
    #: (k,): where the landmarks are put.
    places: Array
    #: The ends of the aligned grid, which holds every run whole.
    ends: tuple[float, float]

    @staticmethod
    def of(landmarks: Array, size: int) -> "Registration":
        places = landmarks.mean(axis=0)
        shifts = landmarks - places if len(places) else np.zeros((1, 1))
        return Registration(size, places, (-shifts[:, 0].max(), size - 1 - shifts[:, -1].min()))

    @cached_property
    def grid(self) -> Array:
        return np.arange(np.floor(self.ends[0]), np.ceil(self.ends[1]) + 0.1, 1 / REFINEMENT)

    def align(self, curves: Array, landmarks: Array) -> Array:
        if not len(self.places):
            return curves
        positions = _mapped(self.grid, self.places, landmarks)
        # A cubic would ring at a front.
        rows = np.arange(len(curves))[:, None] + np.zeros(positions.shape)
        return ndimage.map_coordinates(curves, [rows, positions], order=1, mode="nearest")

    def restore(self, shapes: Array, landmarks: Array) -> Array:
        if not len(self.places):
            return shapes
        steps = (_mapped(np.arange(self.size), np.sort(landmarks), self.places) - self.grid[0]) * REFINEMENT
        steps = np.clip(steps, 0, len(self.grid) - 1)
        below = np.minimum(steps.astype(int), len(self.grid) - 2)
        left, right = (np.take_along_axis(shapes, index, axis=-1) for index in (below, below + 1))
        return left + (steps - below) * (right - left)


def _mapped(points: Array, source: Array, destination: Array) -> Array:
    """(..., len(points)): under the piecewise linear map that takes the landmarks `source` to `destination`."""
    shifts = destination - source
    mapped = points + shifts[..., :1]
    for k in range(shifts.shape[-1] - 1):
        start, stop = source[..., k, None], source[..., k + 1, None]
        mapped += np.clip((points - start) / (stop - start + 1e-9), 0, 1) * np.diff(shifts)[..., k, None]
    return mapped
