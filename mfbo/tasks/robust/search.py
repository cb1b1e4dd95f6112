"""Find the design whose statistics are best, under one model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from mfbo.arrays import Array
from mfbo.tasks.robust.measure import RiskMeasure

#: A constraint's excess counts this many times the objective, each in its own scale.
PENALTY = 10.0
#: The difference by which slopes are taken, as a share of an input's range.
STEP = 2e-3


def scales_of(table: Array) -> Array:
    """(criteria,): how much each typically varies among the designs of a (criteria, m) table."""
    spreads = np.median(np.abs(table - np.median(table, axis=1, keepdims=True)), axis=1)
    return np.where(spreads > 0, spreads, np.maximum(np.ptp(table, axis=1), 1e-9 * np.abs(table).max(axis=1) + 1e-100))


@dataclass(frozen=True, eq=False)
class DesignSearch:
    #: The objective's, and then each constraint's.
    statistics: Sequence[RiskMeasure]
    scales: Array

    def table(self, designs: Array) -> Array:
        """(criteria, m)"""
        return np.array([statistic(designs) for statistic in self.statistics])

    def merit(self, table: Array) -> Array:
        """(..., criteria, m) -> (..., m): the objective with an exact penalty. Lower is better."""
        scaled = table / self.scales[:, None]
        return scaled[..., 0, :] + PENALTY * np.maximum(scaled[..., 1:, :], 0).sum(axis=-2)

    def polished(self, start: Array, margins: Array | float = 0.0, radius: float = 1.0, steps: int = 5) -> Array:
        """The best design that SLSQP meets within `radius` of `start`, with `margins` added to the statistics.

        Only real inputs move.
        """
        region = self.statistics[0].region
        if not (smooth := region.designs.smooth).any():
            return start
        axes, origin = np.eye(len(start))[smooth], region.designs.space.to_unit(start[None])[0, smooth]
        # SLSQP's first step is as long as the slope, so lengths are in tenths of the range.
        unit = 0.1
        seen: dict[bytes, tuple[Array, Array]] = {}

        def at(shifts: Array) -> tuple[Array, Array]:
            designs = region.moved(np.tile(start, (len(shifts), 1)), unit * shifts @ axes)
            return designs, self.table(designs) + np.reshape(margins, (-1, 1))

        def scaled(shift: Array) -> Array:
            if shift.tobytes() not in seen:
                seen[shift.tobytes()] = at(shift[None])
            return seen[shift.tobytes()][1][:, 0] / self.scales

        slopes_at: dict[bytes, Array] = {}

        def slopes(shift: Array) -> Array:
            if shift.tobytes() not in slopes_at:
                sizes = np.where(origin + unit * shift > 0.5, -STEP, STEP) / unit
                near = at(shift + np.diag(sizes))[1] / self.scales[:, None]
                slopes_at[shift.tobytes()] = (near - scaled(shift)[:, None]) / sizes
            return slopes_at[shift.tobytes()]

        limits = {"type": "ineq", "fun": lambda shift: -scaled(shift)[1:], "jac": lambda shift: -slopes(shift)[1:]}
        optimize.minimize(
            lambda shift: scaled(shift)[0],
            np.zeros(len(origin)),
            jac=lambda shift: slopes(shift)[0].copy(),
            method="SLSQP",
            bounds=optimize.Bounds(-np.minimum(origin, radius) / unit, np.minimum(1 - origin, radius) / unit),
            constraints=[limits] if len(self.statistics) > 1 else [],
            options={"maxiter": steps, "ftol": 1e-4},
        )
        return min(seen.values(), key=lambda pair: self.merit(pair[1])[0])[0][0]
