"""The most probable way to fail: the point of the failure region that is nearest the origin of normal coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from mfbo.arrays import Array
from mfbo.tasks.reliability.estimate import Sample
from mfbo.tasks.reliability.event import Event
from mfbo.tasks.reliability.limits import Limit

#: The step of the differences that give a margin's gradient, in standard deviations of the inputs.
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class DesignPoint:
    values: Array
    #: Each input's share of the margin's variance there, and last that of any scatter. They add up to 1.
    importance: Array


def find_design_point(event: Event, sample: Sample) -> DesignPoint | None:
    """By the emulator's mean, from the nearest of the sample's points that breach each limit; None if none does."""
    found = []
    for limit, margins in zip(event.limits, sample.margins.means, strict=True):
        if len(failing := sample.points[margins < 0]):
            found.append((_nearest(event, limit, failing[np.linalg.norm(failing, axis=1).argmin()]), limit))
    if not found:
        return None
    point, limit = min(found, key=lambda pair: pair[0] @ pair[0])
    direction = point if np.linalg.norm(point) > STEP else _gradient(event, limit, point)
    # By each input's own normal score, so that with correlations the order of the inputs does not matter.
    inputs, scatter = np.split(direction, [event.copula.dim])
    squares = np.append(np.linalg.solve(event.copula.factor.T, inputs) ** 2 + 1e-300, scatter @ scatter)
    return DesignPoint(event.values(point[None])[0], squares / squares.sum())


def _gradient(event: Event, limit: Limit, point: Array) -> Array:
    steps = STEP * np.eye(len(point))
    ahead, behind = np.split(event.expected_margin(limit, point + np.vstack([steps, -steps])), 2)
    return (ahead - behind) / (2 * STEP)


def _nearest(event: Event, limit: Limit, start: Array) -> Array:
    """`start` stands if the search gets nowhere, as it may with inputs that take whole values."""
    slope = np.linalg.norm(_gradient(event, limit, start)) or 1.0

    def breach(point: Array) -> Array:
        return -event.expected_margin(limit, point[None]) / slope

    breached = {"type": "ineq", "fun": breach, "jac": lambda point: -_gradient(event, limit, point)[None] / slope}
    point = optimize.minimize(
        lambda point: (point @ point / 2, point), start, jac=True, method="SLSQP", constraints=breached, tol=1e-5
    ).x
    return point if point @ point < start @ start and breach(point)[0] > -STEP else start
