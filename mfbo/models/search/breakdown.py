"""A cheap level that equals the target in part of the space, and is far too hopeful in the rest.

That is what comes of leaving out a way to fail, such as stall, buckling or a flame that does not light. The cheap
level's optimum then lies where it is most wrong, and any one link for the whole space writes it off.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior
from mfbo.gp.training import Training
from mfbo.models.search.guide import Guide
from mfbo.models.search.skew import WarpedKriging

#: All in the cheap level's standard units. Where the levels agree, their gaps have one of these standard deviations.
AGREEMENTS = np.array([0.01, 0.04, 0.12])
#: Elsewhere, gaps scatter by one of these about an offset, which has this standard deviation.
SCATTERS, OFFSET = np.array([0.1, 0.3, 1.0, 3.0]), 2.0
#: The levels have parted where the target is this much worse.
PARTED = 0.25
PRIOR_ODDS = 0.3
#: Below these odds the idea is dropped.
LEAST_ODDS = 0.1


@dataclass(frozen=True, eq=False)
class Breakdown:
    """What the target's n runs say of that idea."""

    #: (n,): where the levels have parted.
    parted: Array
    #: (n,): where they may agree, and a cheap run at the same point would tell.
    unsure: Array
    log_odds: float
    #: Once the odds favour it: the target's posterior where the levels agree, given the runs there.
    held: Posterior | None = None

    @classmethod
    def of(cls, lower: WarpedKriging, guide: Guide, runs: Training) -> Self | None:
        """None if the `runs` give no reason to think of it."""
        if len(runs) < 2:
            return None
        cheap, errors = (values / guide.spread for values in _cheap_values(lower, guide.level, runs.x))
        y = (lower.warp.centre + lower.warp.forward(runs.y[:, 0])[0]) / guide.spread
        gaps = y - cheap
        agreeing = np.abs(gaps) < AGREEMENTS[-1] + 2.5 * errors
        parted = (gaps > PARTED) & ~agreeing
        # A monotone link explains the gaps, unless the cheap level prefers a run where they part to a far better one.
        misranks = (cheap[parted, None] < y[agreeing]) & (y[parted, None] > y[agreeing] + PARTED)
        # Where they part both ways, the best design may lie there.
        if not misranks.any() or (gaps[~agreeing] < -PARTED).any():
            return None
        log_odds, unsure = _log_odds(gaps, errors, agreeing), agreeing & (errors > 2 * AGREEMENTS[0])
        return cls(parted, unsure, log_odds) if log_odds > np.log(LEAST_ODDS) else None


def _cheap_values(lower: WarpedKriging, level: float, x: Array) -> tuple[Array, Array]:
    """At each point, the warped value of the run that was made there, or else the prediction; and their errors."""
    mean, variance = lower.moments(x, level)
    made = lower.problem.training.rows(lower.problem.training.levels == level)
    points, rows = np.nonzero(cdist(x, made.x) < 1e-9)
    mean[points], variance[points] = made.y[rows, 0], lower.noise_variance(level)
    return mean, np.sqrt(variance)


def _log_odds(gaps: Array, errors: Array, agreeing: Array) -> float:
    """That the `agreeing` gaps are about zero and only the others scatter, against that they all scatter alike."""
    count, close = len(gaps), np.count_nonzero(agreeing)
    # Any share of the runs may agree.
    log_labels = special.betaln(close + 1, count - close + 1)
    apart = _log_evidence(gaps[agreeing], errors[agreeing], AGREEMENTS, 0.0)
    apart += _log_evidence(gaps[~agreeing], errors[~agreeing], SCATTERS, OFFSET)
    return float(np.log(PRIOR_ODDS) + log_labels + apart - _log_evidence(gaps, errors, SCATTERS, OFFSET))


def _log_evidence(gaps: Array, errors: Array, scatters: Array, offset: float) -> float:
    """Of `gaps` about a common Gaussian offset, averaged over the `scatters`, and less their share of log 2 pi."""
    precisions = 1 / (scatters[:, None] ** 2 + errors**2)
    growth = 1 + offset**2 * precisions.sum(axis=1)
    misfit = precisions @ gaps**2 - (offset * precisions @ gaps) ** 2 / growth
    return float(special.logsumexp((np.log(precisions).sum(axis=1) - np.log(growth) - misfit) / 2, b=1 / len(scatters)))
