"""From a sampling study's runs to the estimate of one output's mean."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.errors import NOTHING, Estimate, unseen_jump
from mfbo.estimators.grouped import Combination, LevelGroup, combine, learn_weights
from mfbo.estimators.multilevel import Corrections
from mfbo.gp.posterior import Posterior
from mfbo.models.smoother import Trend
from mfbo.records import SINGLE_OUTPUT
from mfbo.tasks.integrate import emulators
from mfbo.tasks.integrate.emulators import CrossFit
from mfbo.tasks.integrate.plan import PILOT, is_sampled
from mfbo.tasks.integrate.samples import GroupRuns, Samples
from mfbo.tasks.thinning import thinned_emulator


class Analysis:
    """Everything is worked out on demand. A study that was cut short is estimated from the points that it has."""

    def __init__(self, samples: Samples, column: int, earlier: Posterior | None = None) -> None:
        self.samples, self.study, self.settings = samples, samples.study, samples.settings
        self.plan, self.ladder, self.measure = samples.progress.plan, samples.progress.ladder, samples.measure
        self.name = samples.names[column] if samples.names else SINGLE_OUTPUT
        #: An emulator of runs that were not sampled, which the cross-fitted ones take as their trend.
        self.earlier = earlier
        planned = self.plan.groups[1:] if self.plan else []
        replicates = self.plan.replicates if self.plan else None
        #: The groups that are averaged.
        self.runs = [runs for runs in samples.runs if runs.position != PILOT and runs.count >= (replicates or 2)]
        complete = len(self.runs) == len(planned) > 0
        self.rule = self.settings.rule if complete else "mlblue"
        self.finest = max((levels[-1] for levels in planned), default=len(self.ladder) - 1)
        unbroken = [runs.position for runs in self.runs] == [*range(1, len(self.runs) + 1)]
        if self.plan and self.plan.refining and unbroken and len(self.runs) >= 3:
            # The corrections so far make an estimate of their own, with a bias that they can extrapolate.
            self.rule, self.finest = "mlmc", self.runs[-1].levels[-1]
        #: Whether too little was run for the plan's estimator, so that the finest level's runs are simply averaged.
        self.cut_short = not any(self.finest in runs.levels for runs in self.runs)
        self.sobol = replicates is not None and not self.cut_short
        fewest = min((runs.count for runs in self.runs), default=1)
        self.folds = replicates or (fewest if fewest < 16 else 8)
        self.known_means = self.settings.known(self.study.fidelities, self.name)
        #: The outputs by each group's position, and the share of the finest level's runs that failed.
        self.tables, self.failed_share = samples.filled(column, self.finest)
        own = [self.tables[r.position][:, r.levels.index(self.finest)] for r in samples.runs if self.finest in r.levels]
        self.finest_values = own[0] if len(own) == 1 else np.concatenate([np.empty(0), *own])
        self.usable = len(self.finest_values) >= 2 and self.failed_share < 1

    @classmethod
    def best(cls, samples: Samples, column: int) -> Self:
        """With an emulator of the earlier runs only if it halves the variance: more than luck, and never harm."""
        alone = cls(samples, column)
        if not alone.usable or alone.cut_short or (earlier := alone._earlier_emulator()) is None:
            return alone
        helped = cls(samples, column, earlier)
        return helped if 2 * helped.mean.error**2 < alone.mean.error**2 else alone

    @property
    def top(self) -> int:
        """Which of the `groups` has most runs of the finest level."""
        return max(enumerate(self.plain_groups), key=lambda pair: (pair[1].levels[-1], len(pair[1].values)))[0]

    def features(self, runs: GroupRuns, most: int | None = None) -> Array:
        return self.measure.space.features(runs.inputs(np.arange(min(runs.count, most or runs.count))))

    def _earlier_emulator(self) -> Posterior | None:
        """Of the user's runs and a smaller budget's; and of the pilot, for a model that cannot be cross-fitted."""
        study = self.study
        evaluations = [*study.given, *(e for e in study.evaluations if not is_sampled(e.request))]
        if emulators.learns_from_pilot(study) and (pilot := self.samples.pilot):
            evaluations += [block for blocks in pilot.blocks for block in blocks]
        useful = [e for e in evaluations if np.isfinite(e.select([self.name])[e.ok]).any()]
        if not useful or not self.samples.can_emulate(0):
            return None
        # Without a run of the target, the finest level that has one stands in for it.
        best, target = max(e.request.level for e in useful), study.fidelities.target
        useful = [
            replace(e, request=replace(e.request, level=target)) if e.request.level == best else e for e in useful
        ]
        earlier = replace(study, space=self.measure.space, given=useful, evaluations=())
        return thinned_emulator(earlier, [self.name]).fit.outputs[0]

    @cached_property
    def _pilot(self) -> GroupRuns | None:
        """The pilot, unless the user's model has learnt from it and would flatter itself there."""
        return None if self.earlier and emulators.learns_from_pilot(self.study) else self.samples.pilot

    def _group(self, runs: GroupRuns) -> LevelGroup:
        values = self.tables[runs.position]
        pilot = self.tables[PILOT][:, runs.levels] if self._pilot else values[:0]
        if self.known_means:
            known = np.array([self.known_means.get(level, 0.0) for level in runs.levels])
            values, pilot = values - known, pilot - known
        return LevelGroup(runs.levels, values, pilot, self.folds, self.sobol)

    @cached_property
    def plain_groups(self) -> list[LevelGroup]:
        if self.cut_short:
            return [LevelGroup((self.finest,), self.finest_values[:, None], np.empty((0, 1)), 1, False)]
        return [self._group(runs) for runs in self.runs]

    def cross_fit(self, k: int, most: int | None = None, effort: int = 1) -> CrossFit:
        """Emulators of the k-th group, or of its first `most` rows."""
        groups, pilot = self.plain_groups, [self.features(self._pilot)] if self._pilot else []
        trend = Trend(self.earlier, self.ladder[groups[k].levels[-1]]) if self.earlier else None
        return CrossFit(
            emulators.KernelLearner(self.study, self.measure, trend, effort),
            replace(groups[k], values=groups[k].values[:most]),
            np.vstack([self.features(self.runs[k], most), *pilot]),
            lambda teachers: learn_weights(groups, teachers, self.rule, self.known_means)[k],
        )

    @cached_property
    def cross_fits(self) -> list[CrossFit | None]:
        enough, sizes = not self.cut_short and self.folds > 3, [len(group.values) for group in self.plain_groups]
        return [self.cross_fit(k) if enough and self.samples.can_emulate(n) else None for k, n in enumerate(sizes)]

    @cached_property
    def groups(self) -> list[LevelGroup]:
        pairs = list(zip(self.plain_groups, self.cross_fits, strict=True))
        fixed = self.rule == "mlmc" or [len(group.levels) for group, _ in pairs] == [1]
        if fixed and not self.sobol and not any(self.cross_fits):
            # Nothing is learnt, so nothing need be held out.
            return [replace(group, folds=1) for group, _ in pairs]
        return [replace(group, control=fit.control) if fit else group for group, fit in pairs]

    @cached_property
    def combination(self) -> Combination:
        return combine(self.groups, self.rule, self.known_means, unseen_jump(self.finest_values))

    def corrections(self, combination: Combination | None = None) -> Corrections:
        combination = combination or self.combination
        return Corrections(combination.term_means, combination.term_variances, len(self.ladder) - 1 - self.finest)

    def bias(self, combination: Combination | None = None) -> float:
        """The estimated size of the corrections that multilevel Monte Carlo left out."""
        if self.finest == len(self.ladder) - 1:
            return 0.0
        return self.corrections(combination).bias if self.rule == "mlmc" and self.usable else np.inf

    @cached_property
    def mean(self) -> Estimate:
        if not self.usable:
            answered = self.failed_share < len(self.finest_values) == 1
            return Estimate(float(self.finest_values[0]), np.inf) if answered else NOTHING
        estimate, spread = self.combination.estimate, float(np.ptp(self.finest_values))
        # Below this, rounding in the emulators' weights is no longer negligible.
        error = math.hypot(estimate.error, 1e-9 * spread * any(self.cross_fits))
        return replace(estimate, error=error, allowance=self.bias() + self.failed_share * spread)
