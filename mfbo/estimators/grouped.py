"""The one Monte Carlo estimator: independent groups of levels, cross-fitted weights, and emulators as controls.

Row i of each group belongs to fold i mod R. Fold r estimates the mean by

    Q_r = sum over groups k of w_k . mean(f_k - gamma_k (h_k - E h_k)),

where the weights w, the emulators h and their shares gamma are learnt without fold r. So each Q_r is unbiased, however
poor they are, and so is the average of the Q_r. With Sobol points a fold is a whole scrambled replicate.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.counts import NET_POWER, net_sizes
from mfbo.estimators.errors import UNSEEN, Estimate, widest_gap
from mfbo.estimators.weights import Levels, best_weights, nested_weights, telescoping_weights

#: Weights are learnt from about this many of a group's rows; more would change them little.
TEACHING_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Control:
    """Each fold's emulator of a group's levels. No prediction has seen the row that it predicts, nor that fold."""

    #: (n, levels): each row by its own fold's emulator.
    held_out: Array
    #: (folds, rows, levels): at the group's `teaching` rows. A fold's own rows are ignored.
    teaching: Array
    #: (folds, levels)
    expected: Array
    #: The rows at which the emulators are least sure, and for each what a unit of error there implies for the mean over
    #: the inputs where they are less sure still. No run has checked those.
    outermost: Array
    leverages: Array

    def unchecked(self, values: Array, weights: Array) -> float:
        """The error that may lie beyond the runs, for (folds, levels) weights. The worst row sets its scale."""
        rows = self.outermost
        errors = np.vecdot(values[rows] - self.held_out[rows], weights[rows % len(weights)])
        return float((np.abs(errors) * self.leverages).max())

    def transformed(self, function: Callable[[Array], Array], at_nodes: Array) -> "Control":
        """The control for a `function` of the levels, from (folds, nodes, levels) predictions over the inputs."""
        expected = function(at_nodes).mean(axis=1)
        return replace(self, held_out=function(self.held_out), teaching=function(self.teaching), expected=expected)


@dataclass(frozen=True, eq=False)
class LevelGroup:
    """Runs of some levels on the same inputs. `teachers` are always (sets, folds): the folds that each set may use."""

    levels: Levels
    values: Array  # (n, levels)
    #: (m, levels): rows that may teach every fold but belong to none.
    pilot: Array
    #: The number of folds, and whether they are Sobol replicates.
    folds: int
    sobol: bool
    control: Control | None = None

    @cached_property
    def head(self) -> int:
        """How many of the first rows teach."""
        return min(len(self.values), self.folds * (TEACHING_ROWS // self.folds))

    @cached_property
    def teaching(self) -> Array:
        return np.vstack([self.values[: self.head], self.pilot])

    def allowed(self, teachers: Array) -> Array:
        """(sets, rows): which `teaching` rows each set may use."""
        own = teachers[:, np.arange(self.head) % self.folds]
        return np.hstack([own, np.ones((len(teachers), len(self.pilot)), bool)])

    def covariance(self, teachers: Array, fitted: Array | None = None) -> tuple[Array, Array]:
        """Of the group's mean, for the values less `fitted`; and the number of samples that each set judges it by."""
        rows = self.values[: self.head] if self.control else self.values
        # Sobol errors are not the values' own spread, so covariances come from the means of nets of this size.
        net = 1 << max(len(rows) // (24 + 16 * len(self.levels)), 1).bit_length() - 1 if self.sobol else 1
        if net == 1:
            sample, allowed = self.teaching - (0 if fitted is None else fitted), self.allowed(teachers)
        else:
            nets = len(rows) // (net * self.folds)
            left = (rows if fitted is None else rows - fitted[:, : self.head])[..., : nets * net * self.folds, :]
            means = left.reshape(*left.shape[:-2], nets, net, -1).mean(axis=-2)
            sample, allowed = means.reshape(*left.shape[:-2], nets * self.folds, -1), np.tile(teachers, nets)
        return _covariance(sample, allowed) * net / len(self.values), allowed.sum(axis=1)


@dataclass(frozen=True, eq=False)
class Combination:
    """An estimate, with how each group took part."""

    estimate: Estimate
    #: For each group, (folds, levels).
    weights: list[Array]
    #: (groups, folds): how much of the emulator's prediction was subtracted.
    shares: Array
    #: By group: its part of the estimate's variance, and the mean and variance of one weighted sample.
    variances: Array
    term_means: Array
    term_variances: Array


def learn_weights(
    groups: Sequence[LevelGroup],
    teachers: Array,
    rule: str = "mlblue",
    known: Collection[int] = (),
    fitted: Sequence[Array | None] = (),
) -> list[Array]:
    """For each group, (sets, levels) weights by `rule` from each set of `teachers`, for the values less `fitted`."""
    levels = [group.levels for group in groups]
    if rule == "mlmc" or levels == [levels[0][:1]]:
        return [np.tile(weights, (len(teachers), 1)) for weights in telescoping_weights(levels)]
    found = [group.covariance(teachers, fitted[k] if fitted else None) for k, group in enumerate(groups)]
    if rule == "mfmc":
        return nested_weights(levels, [len(group.values) for group in groups], found[0][0])
    spreads = [np.linalg.diagonal(_covariance(group.teaching, group.allowed(teachers))) for group in groups]
    widest: dict[int, Array] = {}
    for group, spread in zip(groups, spreads, strict=True):
        for level, variance in zip(group.levels, spread.T, strict=True):
            widest[level] = np.maximum(widest.get(level, 0.0), variance)
    covariances, ridges = [], []
    for group, (covariance, samples), spread in zip(groups, found, spreads, strict=True):
        # A level that happens to vary little in one group is not thereby known well, nor safe to lean on hard.
        elsewhere, size = np.column_stack([widest[level] for level in group.levels]), len(group.levels)
        elsewhere[elsewhere == 0] = 1.0
        still = np.linalg.diagonal(covariance) == 0
        covariances.append(covariance + np.eye(size) * (still * elsewhere / len(group.values))[..., None])
        # The ridge is twice a weight's own estimation variance, k / (n - k).
        narrowness = elsewhere / np.where(spread > 0, spread, elsewhere)
        ridges.append(2 * (size - 1) / np.maximum(samples - size, 0.1)[:, None] * narrowness)
    return best_weights(levels, covariances, known, ridges)


def _covariance(sample: Array, allowed: Array) -> Array:
    """(sets, columns, columns), from the `allowed` (sets, rows) of a sample that the sets may share."""
    sample, counts = np.broadcast_to(sample, (*allowed.shape, sample.shape[-1])), allowed.sum(axis=1)[:, None, None]
    # Measured from one of its own rows, a constant column has exactly no variance.
    shifted = (sample - sample[np.arange(len(sample)), allowed.argmax(axis=1), None]) * allowed[..., None]
    shifted -= allowed[..., None] * (allowed[:, None] @ shifted / np.maximum(counts, 1))
    return shifted.mT @ shifted / np.maximum(counts - 1, 1)


def control_share(values: Array, predictions: Array, allowed: Array) -> Array:
    """The share of out-of-sample predictions that is best subtracted from values. All three are (sets, rows)."""
    _, across, _, own = _covariance(np.stack([values, predictions], axis=-1), allowed).reshape(-1, 4).T
    slopes = np.divide(across, own, out=np.ones(len(own)), where=own > 0)
    # Near 1, the slope's own noise would cost a good emulator more than shrinking could gain.
    return np.where(slopes > 0.8, 1.0, np.maximum(slopes, 0.0))


def _cross_fitted(groups: Sequence[LevelGroup], rule: str, known: Collection[int]) -> tuple[list[Array], Array]:
    """Each fold's weights and shares of its emulators, learnt from the other folds."""
    teachers = ~np.eye(groups[0].folds, dtype=bool)
    fitted = [group.control.teaching if group.control else None for group in groups]
    weights, shares = learn_weights(groups, teachers, rule, known, fitted), np.zeros((len(groups), len(teachers)))
    for k, group in enumerate(groups):
        if group.control:
            predictions = np.matvec(group.control.teaching, weights[k])
            shares[k] = control_share(weights[k] @ group.teaching.T, predictions, group.allowed(teachers))
            fitted[k] = shares[k, :, None, None] * group.control.teaching
    if any(group.control and shares[k].min() < 1 for k, group in enumerate(groups)):
        weights = learn_weights(groups, teachers, rule, known, fitted)
    return weights, shares


def combine(
    groups: Sequence[LevelGroup], rule: str = "mlblue", known: Collection[int] = (), jump: float = 0.0
) -> Combination:
    """Estimate the highest level's mean. The levels in `known` have mean zero.

    `jump` is the size of an event in the target that the runs may have missed altogether.
    """
    folds, target = groups[0].folds, max(group.levels[-1] for group in groups)
    weights, shares = _cross_fitted(groups, rule, known)
    # Any centre leaves the estimate as it is; this one keeps the weights' changes out of the groups' variances.
    centres = dict.fromkeys(known, 0.0)
    for group in sorted(groups, key=lambda group: -len(group.values)):
        centres = dict(zip(group.levels, _typical(group), strict=True)) | centres
    value, summaries = centres[target], []
    for group, weight, share in zip(groups, weights, shares, strict=True):
        centre, terms = np.array([centres[level] for level in group.levels]), np.empty(len(group.values))
        for fold in range(folds):
            own = group.values[fold::folds] - centre
            if group.control:
                own -= share[fold] * (group.control.held_out[fold::folds] - group.control.expected[fold])
            terms[fold::folds] = own @ weight[fold]
        means = np.array([_replicate_mean(terms[fold::folds], group.sobol) for fold in range(folds)])
        value += means.mean()
        variance, freedom, skewness = _sampling_error(group, terms, means, float(share.mean()))
        # Replicates can all agree by missing the same step or tail, so that sets a floor.
        missed = max(widest_gap(terms) if folds > 1 else 0.0, jump if rule == "mlmc" or target in group.levels else 0.0)
        unchecked = share.mean() * group.control.unchecked(group.values, weight) if group.control else 0.0
        variance = max(variance, (UNSEEN * missed / len(terms)) ** 2) + unchecked**2
        summaries.append((variance, freedom, skewness, means.mean() + weight.mean(axis=0) @ centre, terms.var(ddof=1)))
    variances, freedoms, skews, term_means, term_variances = np.array(summaries).T
    estimate = Estimate(float(value), 0.0)
    if total := variances.sum():
        error, parts = np.hypot(np.sqrt(total), 4 * np.spacing(abs(value))), variances / total
        # Welch and Satterthwaite's degrees of freedom.
        freedom = 1 / (parts**2 / freedoms).sum()
        estimate = Estimate(float(value), float(error), float(freedom), skewness=float(skews @ parts**1.5))
    return Combination(estimate, weights, shares, variances, term_means, term_variances)


def _typical(group: LevelGroup) -> Array:
    first, control = group.values[0], group.control
    typical = first + (group.values - first).mean(axis=0)
    if control:
        typical -= (control.held_out - control.expected[np.arange(len(group.values)) % group.folds]).mean(axis=0)
    return typical


def _replicate_mean(terms: Array, sobol: bool) -> float:
    """A few points past a complete net would spoil its accuracy, so small nets count for less than their size."""
    if not sobol:
        return float(terms.mean())
    sizes = net_sizes(len(terms))
    powers = sizes**NET_POWER
    return float(np.add.reduceat(terms, sizes.cumsum() - sizes) / sizes @ powers / powers.sum())


def _sampling_error(group: LevelGroup, terms: Array, means: Array, share: float) -> tuple[float, float, float]:
    """The variance that a group's terms show in their mean, its degrees of freedom, and that mean's skewness."""
    count = len(terms)
    if group.sobol or share:
        variance, freedom = means.var(ddof=1) / group.folds, group.folds - 1
    else:
        sizes = np.bincount(np.arange(count) % group.folds)
        variance, freedom = terms.var(ddof=1) * (1 / sizes).sum() / group.folds**2, count - 1
    if group.folds > 1:
        # Folds that teach one another are correlated, which at most doubles the variance. Each weight adds 1 / count.
        # An emulator adds the part of its error that changes with its runs, which they cannot show: half is assumed.
        variance *= 1 + min(share / 2 + (len(group.levels) - 1) / count, 1)
    deviations = terms - terms.mean()
    if not (largest := np.abs(deviations).max()):
        return float(variance), freedom, 0.0
    deviations /= largest
    squares = deviations**2
    # When a few runs make up most of the spread, its estimate is no steadier than those few.
    freedom = min(freedom, 2 * squares.sum() ** 2 / (squares @ squares))
    return float(variance), freedom, float(squares @ deviations / squares.sum() ** 1.5)
