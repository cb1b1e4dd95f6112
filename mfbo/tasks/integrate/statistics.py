"""Beyond the mean, from a sampling study: the same estimator, on a function of each level's outputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator.draws import BeyondRuns, PosteriorDraws
from mfbo.estimators.distribution import Statistic, bounded, inverted, of_squares
from mfbo.estimators.errors import Estimate, unseen_jump
from mfbo.estimators.grouped import combine, learn_weights
from mfbo.estimators.sensitivity import corrected_indices
from mfbo.estimators.weights import Levels
from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.draws import good_emulator

#: Points for each fold's Sobol indices, and the most held-out runs that correct them.
NET, CHECKS = 1024, 2048
#: With fewer of the target's runs than this in a tail, a good emulator is asked as well.
THIN_TAIL = 5


class SampledStatistics(Analysis):
    @property
    def beyond_mean(self) -> "SampledStatistics":
        return self

    @cached_property
    def _matches(self) -> dict[int, tuple[float, float]]:
        """For each level, the line that gives it the target's mean and spread where both were run."""
        matches: dict[int, tuple[float, float]] = {}
        for group in sorted(self.groups, key=lambda group: len(group.values)):
            if group.levels[-1] == self.finest and self.rule != "mlmc":
                rows = group.teaching
                centres, spreads = rows.mean(axis=0), rows.std(axis=0)
                signs = np.sign((rows - centres).T @ (rows - centres)[:, -1])
                slopes = signs * spreads[-1] / np.where(spreads > 0, spreads, np.inf)
                for level, centre, slope in zip(group.levels, centres, slopes, strict=True):
                    matches[level] = centres[-1] - slope * centre, slope
        return matches | {self.finest: (0.0, 1.0)}

    def _of(self, function: Callable[[Array], Array], reach: float, jump: float) -> Estimate:
        """The mean of `function` of the target, which a failed run may miss by `reach`, and every run by `jump`."""

        def apply(levels: Levels, table: Array) -> Array:
            offsets, slopes = np.array([self._matches.get(level, (0.0, 1.0)) for level in levels]).T
            return function(offsets + slopes * table)

        groups = []
        for group, fit in zip(self.groups, self.cross_fits, strict=True):
            own = partial(apply, group.levels)
            control = fit.control.transformed(own, fit.at_nodes) if fit else None
            groups.append(replace(group, values=own(group.values), pilot=own(group.pilot), control=control))
        combination = combine(groups, "mlmc" if self.rule == "mlmc" else "mlblue", jump=jump)
        return replace(combination.estimate, allowance=self.bias(combination) + self.failed_share * reach)

    def variance(self) -> Statistic:
        values, mean = self.finest_values, self.mean
        squares = self._of(lambda y: (y - mean.value) ** 2, float(np.ptp(values)) ** 2, unseen_jump(values) ** 2)
        # Squares about an estimated mean fall short by that mean's variance.
        value, error = max(squares.value + mean.error**2 * bool(squares.value), 0.0), squares.error
        if len(self.groups) > 1 or any(self.cross_fits):
            # A control's error e moves a square by 2 e (y - mean), most of all in tails that few runs have seen.
            error = max(error, 2 * float(np.sqrt(value)) * mean.error)
        return of_squares(replace(squares, value=value, error=error))

    def _jump_at(self, threshold: float) -> float:
        """How large a jump at `threshold` the runs may have missed: little, if a good emulator rules it out."""
        fit = self.cross_fits[self.top]
        if fit is None or not self.finest_values.min() < threshold < self.finest_values.max():
            return 1.0
        errors = np.abs(fit.group.values - fit.control.held_out)[:, -1]
        near = np.mean(np.abs(fit.at_nodes[..., -1] - threshold) <= errors.max())
        return min(1.0, float(np.sqrt(near * len(errors))))

    def _above(self, threshold: float) -> Estimate:
        return self._of(lambda y: (y > threshold).astype(float), 1.0, self._jump_at(threshold))

    def exceedance(self, threshold: float) -> Statistic:
        found, above = bounded(self._above(threshold), 1.0), int(np.sum(self.finest_values > threshold))
        return self._in_tail(found, min(above, len(self.finest_values) - above), lambda own: own.exceedance(threshold))

    def quantile(self, probability: float) -> Statistic:
        found = inverted(self._above, probability, self.finest_values)
        beyond = min(probability, 1 - probability) * len(self.finest_values)
        return self._in_tail(found, beyond, lambda own: own.quantile(probability))

    @cached_property
    def _emulator(self) -> PosteriorDraws | None:
        return good_emulator(self)

    def _in_tail(self, found: Statistic, runs: float, ask: Callable[[PosteriorDraws], Statistic]) -> Statistic:
        """What was `found` for a tail that has so many `runs` in it, or a good emulator's figure if that says more."""
        if runs >= THIN_TAIL:
            return found
        if self._emulator is None:
            return found if runs and np.isfinite(found.standard_error) else BeyondRuns.valued(found.value, found)
        if isinstance(emulated := ask(self._emulator), BeyondRuns):
            return BeyondRuns.valued(float(np.clip(emulated.value, *found.interval())), found)
        return min(found, emulated, key=lambda own: np.ptp(own.interval()))

    def sobol_indices(self, level: float) -> Array:
        """(3, 2, inputs): the estimate and its interval's ends, for the first-order and the total indices."""
        if self.cut_short or self.folds < 4:
            raise ValueError("Sobol indices need at least 4 sampled runs in each group: raise the budget.")
        groups, folds = self.plain_groups, self.folds
        fits = [self.cross_fit(k, CHECKS, effort=3).fits for k in range(len(groups))]
        # Columns whose mean is known carry weights that do not cancel, so the emulator is built without that freedom.
        weights = learn_weights(groups, ~np.eye(folds, dtype=bool), self.rule)

        def emulator(fold: int, x: Array) -> Array:
            return np.sum([own[fold].predict(x) @ w[fold] for own, w in zip(fits, weights, strict=True)], axis=0)

        nets = [self.measure.paired_nodes(NET, self.study.rng("indices", fold)) for fold in range(folds)]
        x, y = self.features(self.runs[self.top], CHECKS), groups[self.top].values[:CHECKS, -1]
        return corrected_indices(emulator, nets, x, y, self.measure.columns, level, self.failed_share)
