"""Descend the expected objective to its last digits. A misfit is a narrow valley, which a few steps do not cross."""

from functools import lru_cache

import numpy as np
from scipy import optimize

from mfbo.arrays import Array
from mfbo.space.region import Region
from mfbo.tasks.optimize.composite.posterior import PULLED, FormulaDraws

#: The step for the outputs' slopes, and the share of it by which the formulas are then moved along them: a formula may
#: bend on a far finer scale than a model's rounding lets it resolve.
STEP, FINER = 1e-5, 1e-3
ITERATIONS = 25
#: The first step is about the slope, in the objective's spreads per range, over the square of this.
STRETCH = 5.0
#: A constraint is kept a standard deviation inside its limit, but at most this share of its range.
MOST_MARGIN = 0.005


def polished(
    draws: FormulaDraws, region: Region, start: Array, limits: dict[int, tuple[float, float]], spread: float
) -> Array:
    """(1 or 0, dim): the allowed values that SLSQP reaches from `start`, moving the real inputs alone."""
    space, smooth = region.space, np.flatnonzero(region.smooth)
    if region.members is not None or not len(smooth):
        return start[None][:0]
    origin = space.to_unit(start[None])
    ends = [(j, side, end) for j, pair in limits.items() for side, end in zip((1, -1), pair, strict=True)]
    ends = [(j, side, end) for j, side, end in ends if np.isfinite(end)]

    def unit_of(position: Array) -> Array:
        unit = origin.copy()
        unit[0, smooth] = np.clip(position / STRETCH, 0, 1)
        return unit

    @lru_cache(maxsize=1)
    def measured(position: bytes) -> tuple[Array, Array]:
        """The objective and each limit's slack, and their slopes."""
        stencil = np.repeat(unit_of(np.frombuffer(position)), len(smooth) + 1, axis=0)
        steps = np.where(stencil[0, smooth] > 0.5, -STEP, STEP)
        stencil[1 + np.arange(len(smooth)), smooth] += steps
        x = space.features(space.from_unit(stencil))
        channels = draws.channels(draws.outputs.model.moments(x, []), PULLED)[draws.few]
        parts = channels, draws.outputs.remainder(x), x
        results = draws.of_channels(*(part[..., :1, :] + FINER * (part - part[..., :1, :]) for part in parts))
        means, stds, slacks = results.mean(axis=1), results.std(axis=1) / PULLED, []
        for j, side, end in ends:
            term = draws.terms[j]
            most = min(MOST_MARGIN * term.reach, np.ptp(limits[j]) / 3)
            slacks.append((side * (means[j] - end) - np.minimum(stds[j] + 3 * term.least_std, most)) / term.reach)
        rows = np.array([means[0] / spread, *slacks])
        return rows[:, 0], (rows[:, 1:] - rows[:, :1]) / (FINER * STRETCH * steps)

    slack = {
        "type": "ineq",
        "fun": lambda position: measured(position.tobytes())[0][1:],
        "jac": lambda position: measured(position.tobytes())[1][1:].copy(),
    }
    found = optimize.minimize(
        lambda position: measured(position.tobytes())[0][0],
        STRETCH * np.clip(origin[0, smooth], 0, 1),
        jac=lambda position: measured(position.tobytes())[1][0].copy(),
        method="SLSQP",
        bounds=optimize.Bounds(0, STRETCH),
        constraints=[slack] if ends else [],
        options={"maxiter": ITERATIONS, "ftol": 1e-9},
    )
    return region.admit(unit_of(np.nan_to_num(found.x)), origin)
