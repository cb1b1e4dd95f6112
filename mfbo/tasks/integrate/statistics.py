"""Beyond the mean, from a sampling study: the same estimator, on a function of each level's outputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from scipy import optimize, special

from mfbo.arrays import Array
from mfbo.estimators.grouped import Estimate, Group, combine, learn_weights
from mfbo.estimators.points import sobol_points
from mfbo.estimators.sensitivity import corrected_variances
from mfbo.estimators.weights import Levels
from mfbo.tasks.integrate.analysis import NOTHING, UNSEEN, Analysis

#: Confidence level -> the ends of an interval.
Interval = Callable[[float], tuple[float, float]]
#: Points for each fold's Sobol indices, and the most held-out runs that correct them.
NET, CHECKS = 1024, 2048


class SampledStatistics:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    @property
    def mean(self) -> Estimate:
        return self.analysis.mean

    @cached_property
    def _groups(self) -> list[tuple[Group, slice]]:
        """Each group, with the columns that are levels rather than an earlier emulator."""
        return [(group, slice(int(group.levels[0] < 0), None)) for group in self.analysis.groups]

    @cached_property
    def _matches(self) -> dict[int, tuple[float, float]]:
        """For each level, the line that gives it the target's mean and spread where both were run."""
        analysis = self.analysis
        matches: dict[int, tuple[float, float]] = {}
        for group, _ in sorted(self._groups, key=lambda pair: len(pair[0].values)):
            if group.levels[-1] == analysis.finest and analysis.rule != "mlmc":
                rows = np.vstack([group.values[: group.head], group.pilot])
                centres, spreads = rows.mean(axis=0), rows.std(axis=0)
                signs = np.sign((rows - centres).T @ (rows - centres)[:, -1])
                slopes = signs * spreads[-1] / np.where(spreads > 0, spreads, np.inf)
                matches |= dict(
                    zip(group.levels, zip(centres[-1] - slopes * centres, slopes, strict=True), strict=True)
                )
        return matches | {analysis.finest: (0.0, 1.0)}

    def _of(self, function: Callable[[Array], Array], reach: float, unseen: float = 0.0) -> Estimate:
        """The mean of `function` of the target. A failed run's value of it could be wrong by `reach`."""
        analysis = self.analysis

        def apply(levels: Levels, columns: slice, table: Array) -> Array:
            offsets, slopes = np.array([self._matches.get(level, (0.0, 1.0)) for level in levels]).T
            return function(offsets + slopes * table[:, columns])

        groups = []
        for (group, columns), fit in zip(self._groups, analysis.cross_fits, strict=True):
            own = partial(apply, group.levels[columns], columns)
            controls = fit.transformed(own) if fit else ()
            groups.append(
                Group(group.levels[columns], own(group.values), own(group.pilot), group.folds, group.sobol, controls)
            )
        combination = combine(groups, "mlmc" if analysis.rule == "mlmc" else "mlblue", unseen=unseen)
        return replace(combination.estimate, allowance=analysis.bias(combination) + analysis.failed_share * reach)

    def variance(self) -> tuple[Estimate, Interval]:
        if not self.analysis.usable:
            return NOTHING, NOTHING.interval
        estimate = self._of(lambda y: (y - self.mean.value) ** 2, float(np.ptp(self.analysis.finest_values)) ** 2)
        # Squares about an estimated mean fall short by that mean's variance.
        value = max(estimate.value + self.mean.error**2, 0.0)
        if len(self._groups) > 1 or any(self.analysis.cross_fits):
            # A control's error e moves a square by 2 e (y - mean), most of all in tails that few runs have seen.
            estimate = replace(estimate, error=max(estimate.error, 2 * float(np.sqrt(value)) * self.mean.error))

        def interval(level: float) -> tuple[float, float]:
            # Squares are skewed, so a low estimate comes with too small an error: the upper end is set in logs.
            half = estimate.interval(level)[1] - estimate.value
            return max(value - half, 0.0), value * float(np.exp(min(half / value, 1.0))) + max(
                half - value, 0
            ) if value else half

        return replace(estimate, value=value), interval

    def _unseen(self, threshold: float) -> float:
        """How large a jump at `threshold` the runs may have missed: little, if a good emulator rules it out."""
        values = self.analysis.finest_values
        pairs = zip(self.analysis.groups, self.analysis.cross_fits, strict=True)
        group, fit = max(pairs, key=lambda pair: (pair[0].levels[-1], len(pair[0].values)))
        if fit is None or not values.min() < threshold < values.max():
            return UNSEEN
        worst = max(
            np.abs(group.values[fold :: group.folds, -1] - control.held_out[:, -1]).max()
            for fold, control in enumerate(fit.controls)
        )
        near = np.mean([np.abs(nodes[:, -1] - threshold) <= worst for nodes in fit.at_nodes])
        return UNSEEN * min(1.0, float(np.sqrt(near * len(group.values))))

    def _above(self, threshold: float) -> Estimate:
        return self._of(lambda y: (y > threshold).astype(float), 1.0, self._unseen(threshold))

    def exceedance(self, threshold: float) -> tuple[Estimate, Interval]:
        estimate = self._above(threshold) if self.analysis.usable else NOTHING

        def interval(level: float) -> tuple[float, float]:
            half, value = estimate.interval(level)[1] - estimate.value, float(np.clip(estimate.value, 0, 1))
            return float(np.fmax(value - half, 0)), float(np.fmin(value + half, 1))

        return replace(estimate, value=float(np.clip(estimate.value, 0, 1))), interval

    def quantile(self, probability: float) -> tuple[Estimate, Interval]:
        """Where the estimated distribution function, or an end of its interval, crosses `probability`."""
        if not self.analysis.usable:
            return NOTHING, NOTHING.interval
        values, above = self.analysis.finest_values, cache(self._above)
        reach = float(np.ptp(values)) or float(np.spacing(abs(values[0])))
        low, high = float(values.min()) - reach, float(values.max()) + reach
        quartiles = np.quantile(values[:4096], [0.25, 0.75])

        def crossing(read: Callable[[Estimate], float], start: float, stop: float) -> float:
            def gap(threshold: float) -> float:
                return 1 - probability - read(above(threshold))

            if gap(start) >= 0 or gap(stop) < 0:
                return start if gap(start) >= 0 else stop
            return float(optimize.brentq(gap, start, stop, xtol=1e-5 * (np.ptp(quartiles) or reach), disp=False))

        value = crossing(lambda estimate: estimate.value, low, high)

        def interval(level: float) -> tuple[float, float]:
            first = crossing(lambda estimate: estimate.interval(level)[0], low, value)
            last = crossing(lambda estimate: estimate.interval(level)[1], value, high)
            return -np.inf if first == low else first, np.inf if last == high else last

        first, last = interval(0.95)
        return Estimate(value, (last - first) / 2 / special.ndtri(0.975)), interval

    def sobol_indices(self, level: float) -> Array:
        """(3, 2, inputs): the estimate and its interval's ends, for the first-order and the total indices."""
        analysis, space = self.analysis, self.analysis.measure.space
        if not analysis.usable or analysis.cut_short or analysis.folds < 4:
            raise ValueError("Sobol indices need at least 4 sampled runs in each group: raise the budget.")
        groups, folds = analysis.plain_groups, analysis.folds
        fits = [analysis.cross_fit(k, CHECKS, effort=3) for k in range(len(groups))]
        top = max(range(len(groups)), key=lambda k: (groups[k].levels[-1], len(groups[k].values)))
        x, y = analysis.features(analysis.runs[top], CHECKS), groups[top].values[:CHECKS, -1]
        columns = [np.flatnonzero(space.owners == j).tolist() for j in range(space.dim)]
        # Columns whose mean is known carry weights that do not cancel, so the emulator is built without that freedom.
        weights = [learn_weights(groups, np.arange(folds) != fold, analysis.rule) for fold in range(folds)]

        def emulator(fold: int, features: Array) -> Array:
            return np.sum([fit.predict(fold, features) @ w for fit, w in zip(fits, weights[fold], strict=True)], axis=0)

        errors = [y[fold::folds] - emulator(fold, x[fold::folds]) for fold in range(folds)]
        centre, shares = np.concatenate(errors).mean(), []
        for fold in range(folds):
            unit = sobol_points(2 * space.dim, NET, analysis.study.rng("indices", fold))
            first, second = (space.features(space.from_unit(half)) for half in np.hsplit(unit, 2))
            own = errors[fold] - centre
            parts, whole, guess = corrected_variances(
                partial(emulator, fold), (first, second), x[fold::folds], own, columns
            )
            shares.append((parts, whole + np.mean(own**2), np.mean(own**2), guess))
        corrected, wholes, unexplained, guesses = map(np.array, zip(*shares, strict=True))
        return _indices(corrected, wholes, unexplained, guesses, level, analysis.failed_share)


def _indices(parts: Array, wholes: Array, unexplained: Array, guesses: Array, level: float, failed: float) -> Array:
    """From each fold's corrected partial variances, whole variance, and emulator's squared error and indices."""
    folds, whole = len(wholes), max(wholes.mean(), np.finfo(float).tiny)

    def bound(numerators: Array, sign: int) -> Array:
        ratio = numerators.mean(axis=0) / whole
        error = (numerators - ratio * wholes[:, None, None]).std(axis=0, ddof=1) / np.sqrt(folds) / whole
        return ratio + sign * (special.stdtrit(folds - 1, (1 + level) / 2) * error + failed)

    # The runs do not say how the emulator's error divides among the inputs; the estimate divides it as the rest.
    middle = parts + np.clip(guesses.mean(axis=0), 0, 1) * unexplained[:, None, None]
    highest = parts + unexplained[:, None, None]
    return np.clip([middle.mean(axis=0) / whole, bound(parts, -1), np.fmax(bound(highest, 1), bound(middle, 1))], 0, 1)
