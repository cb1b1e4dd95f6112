"""The knowledge gradient: how far a run is expected to lower the least of the target's means.

The least is taken over a few promising points and the candidate itself, where the expectation is exact.
Frazier, Powell and Dayanik (2009); across levels, Poloczek, Wang and Frazier (2017).
"""

import numpy as np
from scipy import special

from mfbo.acquisition.improvement import log_excess
from mfbo.acquisition.lookahead import TINY, Acquisition, Gain, LookAhead, Outlook
from mfbo.arrays import Array

POINTS = 12


def log_expected_drop(means: Array, shifts: Array) -> Array:
    """log(min(means) - E[min(means + shifts Z)]) over the last axis of two (n, m) arrays."""
    flatter = shifts[:, :, None] - shifts[:, None, :]
    higher = means[:, None, :] - means[:, :, None]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        crossing = higher / flatter
    # Line i is the lowest from its last crossing with a steeper line to its first with a flatter one.
    ends = np.where(flatter > 0, crossing, np.inf)
    start = np.where(flatter < 0, crossing, -np.inf).max(axis=2)
    successor = ends.argmin(axis=2)[..., None]
    end = np.take_along_axis(ends, successor, axis=2)[..., 0]
    earlier = np.tri(means.shape[1], k=-1, dtype=bool)
    hidden = ((flatter == 0) & ((higher < 0) | ((higher == 0) & earlier))).any(axis=2)
    kink = (start < end) & np.isfinite(end) & ~hidden
    turn = np.where(kink, np.take_along_axis(flatter, successor, axis=2)[..., 0], TINY)
    return special.logsumexp(np.log(turn) + log_excess(-np.abs(np.where(kink, end, 1e50))), axis=1)


class KnowledgeGradient(Acquisition):
    r"""The knowledge gradient, over a discrete set of points.

    A run :math:`y` at any level is worth the expected fall in the least of the target's posterior means :math:`\mu`:

    .. math:: \alpha = \min_{x \in A} \mu(x) - \mathbb{E}_y \min_{x \in A} \mu(x \mid y)

    :math:`A` holds twelve promising points and the candidate itself, so the expectation is exact. The search divides
    the result by the run's cost.

    Examples
    --------
    >>> simulator = mfbo.Simulator([lambda x: x[0] ** 2 + 0.1 * x[0], lambda x: x[0] ** 2], costs=[0.25, 1])
    >>> acquisition = mfbo.acquisition.KnowledgeGradient()
    >>> best = mfbo.minimize(simulator, [(-1, 2)], budget=6, acquisition=acquisition, seed=0)
    >>> best.fun < 0.1
    True
    """

    in_objective_units = True

    def build(self, outlook: Outlook) -> Gain:
        points = outlook.reference[:POINTS]
        means = outlook.posterior.mean(points, outlook.target)

        def gain(look: LookAhead) -> Array:
            return log_expected_drop(
                np.column_stack([np.tile(means, (len(look.x), 1)), look.mean]),
                np.column_stack([look.shifts(points), look.correlation * look.std]),
            )

        return gain
