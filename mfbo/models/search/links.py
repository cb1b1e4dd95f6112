"""Hypotheses about how the target follows from the level below it.

    t g(f_target(x)) = r [h(z) - (z - x)' grad m(z)] + c delta(x) + constant,    r² + c² = 1
    delta(x) = s(x)' grad m(z) + u(x, m(z)) + p(x)

Here h is the level below, standardised, m is its mean, and g is a warp. As in space mapping, the target follows that
level displaced by c s / r, which is affine in x. That is linearised about z, the counterpart of x under the latest
estimate. u is stationary, and may depend on m, so that the link need not be linear or monotone. p is a trend, one
polynomial per input.

A handful of runs cannot settle t, r or delta's shares and lengthscales, and their most probable values are badly
overconfident, so the search keeps several hypotheses.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.kernels import SAME_POINT
from mfbo.gp.kriging import cholesky
from mfbo.gp.stacks import correlations, scaled_distances
from mfbo.models.search import separable
from mfbo.models.search.guide import Sites, offsets

#: The variance of the constant, which is as good as flat.
CONSTANT = 100.0
#: Coordinates before the lengthscales'.
SHARED = 14

#: The prior. One cheap level in five says nothing of the target, and one in a hundred has the opposite sign.
UNRELATED, OPPOSED = 0.2, 0.01
#: Otherwise c / r is log-normal: people keep a cheap model whose error, beside its displacement, is about an eighth
#: of the variation, though a factor of thirty either way is no surprise.
ERROR, ERROR_WIDTH = 0.12, 1.75
#: Lengthscales per root of the number of inputs are the typical distance between two points of the cube, sqrt(1/6).
#: In logs, they share most of their spread, so a few runs cannot declare one input irrelevant.
LENGTH, LENGTH_WIDTH, LENGTH_SPREAD = 0.42, 0.6, 0.45
#: Related levels are skewed alike, to within this. An unrelated target's skew is twice as free.
SKEW_WIDTH = 0.5


@dataclass(frozen=True, eq=False)
class Below:
    """The level below, standardised, at the target's n runs."""

    sites: Sites
    covariance: Array  # (n, n)
    #: Per input.
    log_lengthscales: Array
    #: The skew that would give the target's runs the same warp as this level's.
    skew: float
    #: If the target is in the same units: standard units per unit of the target at its least run, and that run's value.
    rate: float = 1.0
    least: float = 0.0


@dataclass(frozen=True, eq=False)
class LinkFamily:
    """What all hypotheses have in common."""

    #: Each feature's input, counted from zero.
    owners: Array
    #: As `Space.spread`.
    spread: float
    #: Whether there may be noise; whether delta may have a share for each point alone; whether g may curve.
    noisy: bool
    nugget: bool
    warped: bool
    #: Whether the levels are likely to share their zero too, so that agreement at one run is evidence of a link.
    comparable: bool = False


class Links:
    """k hypotheses, from their coordinates (k, SHARED + inputs). Each attribute has k rows."""

    def __init__(self, coordinates: Array, form: LinkFamily, below: Below) -> None:
        kind, error, length, borrow, smooth, trend, decay, noise, nugget, skew = coordinates[:, :10].T
        shift, bend, height, self.scale_offset = coordinates[:, 10:SHARED].T
        share, inputs = special.ndtr(kind), coordinates.shape[1] - SHARED
        related = share > UNRELATED
        ratio = ERROR * np.exp(ERROR_WIDTH * error)
        self.shared = related * np.where(share > 1 - OPPOSED, -1, 1) / np.hypot(1, ratio)
        self.own = np.sqrt(1 - self.shared**2)
        typical = np.log(form.spread * LENGTH * np.sqrt(inputs))
        logs = typical + LENGTH_WIDTH * length[:, None] + LENGTH_SPREAD * coordinates[:, SHARED:]
        # The far tail is for outputs that span many decades.
        self.skews = np.where(related, SKEW_WIDTH, 2 * SKEW_WIDTH) * skew + np.clip(skew - 1.5, 0, 2) ** 3 * 5
        # A discrepancy often depends on the inputs as the level itself does.
        logs += (related * special.ndtr(borrow))[:, None] * np.clip(below.log_lengthscales - typical, -2, 2)
        self.skews += self.shared * below.skew * (self.shared > 0)
        # Along m, u's lengthscale is about e standard units: mostly it is a slight change of the link's slope.
        self._precisions = np.column_stack([np.exp(-2 * logs[:, form.owners]), related * np.exp(2.4 * height - 2)])
        # Only one discrepancy in six is endlessly smooth.
        self._smooth = smooth > 1
        # A displacement adds about as much variance as the rest, and a quarter of it varies from place to place.
        displaced = self.own**2 * related * np.exp(1.6 * shift) * (not form.nugget)
        #: (k, 2): of the shift's constant part, and of its linear part.
        self.shift_variances = displaced[:, None] * special.expit(np.outer(2 * bend - 1, [-1, 1]))
        # The trend's share: about a quarter of a discrepancy, and little of the target itself, but possibly all.
        share = special.expit(3 * trend - 1 - 3 * ~related)
        self._stationary_variance = self.own**2 * (1 - share)
        # A discrepancy's trend is mostly linear; the target's own is not.
        decays = np.minimum(np.where(related, decay - 2, decay / 2 - 1), 0)
        shares = separable.shares(logs[:, form.owners], decays).reshape(len(share), -1)
        self._trend_variances = (self.own**2 * share)[:, None] * shares
        # Most simulators are deterministic; one in ten has noise above a three-hundredth of its spread.
        self.noise = np.exp(2 * np.clip(-9.5 + 2.6 * np.maximum(noise + 0.3, 0) ** 1.2, -10, 0)) * form.noisy
        # As `Nugget`'s prior: a twentieth of the variance.
        self.nugget = special.expit(2 * nugget - 3) if form.nugget else None

    def matrix(self, sites: Sites, others: Sites) -> Array:
        """(k, n, m): the covariance of c delta."""
        return self.combined(sites)(others)

    def combined(self, sites: Sites, rows: Array | None = None) -> Callable[[Sites], Array]:
        """others -> `rows` (k, r, n) @ `matrix`. A search asks about the same `sites` again and again."""
        left, placed = np.column_stack([sites.x, sites.heights]), offsets(sites.x)
        trends = np.multiply(separable.terms(sites.x).T, self._trend_variances[:, None], order="C")
        # One product for all the hypotheses is twice as quick as one for each.
        trends = (trends if rows is None else rows @ trends).reshape(-1, trends.shape[2])

        def evaluate(others: Sites) -> Array:
            right = np.column_stack([others.x, others.heights])
            values = correlations(self._smooth, scaled_distances(self._precisions, left, right))[0]
            if self.nugget is not None:
                values += self.nugget[:, None, None] * ((values > SAME_POINT) - values)
            values *= self._stationary_variance[:, None, None]
            slopes = sites.slopes @ others.slopes.T
            shifts = np.array([slopes, slopes * (placed @ offsets(others.x).T)])
            values += (self.shift_variances @ shifts.reshape(2, -1)).reshape(values.shape)
            values = values if rows is None else rows @ values
            values += (trends @ separable.terms(others.x)).reshape(values.shape)
            return values

        return evaluate

    def diagonal(self, sites: Sites) -> Array:
        """(k, n)"""
        slopes = (sites.slopes**2).sum(axis=1)
        shifts = self.shift_variances @ np.stack([slopes, slopes * (offsets(sites.x) ** 2).sum(axis=1)])
        return shifts + self._stationary_variance[:, None] + self._trend_variances @ separable.terms(sites.x) ** 2

    def factor(self, sites: Sites, below: Array, constant: float) -> Array:
        """(k, n, n): the Cholesky factors of the covariance of runs there, given that of the level `below`."""
        matrix = self.matrix(sites, sites) + constant + (self.shared**2)[:, None, None] * below
        return cholesky(matrix, self.noise[:, None])[0]
