"""Decide a sampling study's next plan: a pilot, then an allocation, then more of the same while it is wanted."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.allocation import allocate, group_costs
from mfbo.estimators.chains import FOLDS, MOST_HELPERS, best_chain, replicated_counts
from mfbo.estimators.counts import share_budget, whole_counts
from mfbo.estimators.errors import can_meet_tolerance
from mfbo.estimators.grouped import control_share
from mfbo.estimators.weights import Levels
from mfbo.models.smoother import Smoothed
from mfbo.tasks.base import BUDGET_SPENT, Stop
from mfbo.tasks.integrate import emulators
from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.plan import PILOT, Plan
from mfbo.tasks.integrate.samples import Runs, Samples
from mfbo.tasks.integrate.settings import TOLERANCE_MET, Settings
from mfbo.tasks.study import Study

#: Every run is kept in memory, so a study makes at most this many, and this many input values.
MOST_RUNS, MOST_VALUES = 30_000_000, 400_000_000
#: How fast variance is taken to fall with the number of Sobol points: between kinked functions' and smooth ones'.
SOBOL_RATE = 1.3
#: The outputs whose pilot runs shape the allocation.
GUIDING_OUTPUTS = 16
#: An error from few runs is rough, so a study that has a tolerance grows at most this much at a time.
MOST_GROWTH = 8


def most_runs(study: Study) -> int:
    return min(MOST_RUNS, MOST_VALUES // study.space.dim)


class Designer:
    """One decision, made when every run of the last plan is in."""

    def __init__(self, study: Study, settings: Settings) -> None:
        self.study, self.settings, self.samples = study, settings, Samples(study, settings)
        self.progress = self.samples.progress
        self.plan = self.progress.plan
        self.costs = np.maximum(self.progress.costs, 1e-15 * study.budget)
        self.target = len(self.costs) - 1
        self.known = tuple(settings.known(study.fidelities))
        self.runs_left = min(study.runs_left, most_runs(study) - self.progress.runs)
        self.limits = (study.budget, self.progress.runs + self.runs_left)
        #: The levels that the method may use.
        self.levels: Levels = (
            (*sorted(self.known), self.target) if settings.method == "mc" else (*range(len(self.costs)),)
        )

    def prices(self, spending: float) -> Array:
        """Costs, raised so that `spending` cannot buy more runs than are allowed."""
        return np.maximum(self.costs, spending / max(self.runs_left, 1))

    @cached_property
    def guides(self) -> list[Analysis]:
        return [Analysis.best(self.samples, column) for column in range(min(len(self.samples.names), GUIDING_OUTPUTS))]

    def judged(self, tolerances: Array) -> Iterator[tuple[Analysis, float]]:
        """Each output that has a tolerance, with it. Only the guides' analyses are kept."""
        for k in np.flatnonzero(np.isfinite(tolerances)).tolist():
            yield self.guides[k] if k < GUIDING_OUTPUTS else Analysis.best(self.samples, k), tolerances[k]

    def decide(self) -> Plan | Stop:
        if self.runs_left < 1:
            return self.spent
        if isinstance(plan := self.next_plan(), Stop):
            return plan
        return replace(plan, limits=self.limits) if self.plan is None or plan.counts != self.plan.counts else self.spent

    def next_plan(self) -> Plan | Stop:
        measured, done = self.study.fidelities.measured, self.plan.counts[PILOT] if self.plan else 0
        if self.plan is None and measured:
            return Plan([self.levels], [1])
        if self.plan is not None and len(self.plan.groups) > 1:
            return self._extended(self.plan)
        if (size := self._pilot_size()) > done:
            # A cost that has been measured only once or twice is not to be staked on.
            return Plan([self.levels], [min(size, 4 * done) if measured else size])
        return self._allocated(done)

    @property
    def spent(self) -> Stop:
        if self.runs_left * self.costs[-1] >= self.study.remaining:
            return BUDGET_SPENT
        limited = self.runs_left == self.study.runs_left
        return Stop("max_runs was reached" if limited else f"the limit of {most_runs(self.study):,} runs was reached")

    def _pilot_size(self) -> int:
        study, count = self.study, len(self.levels)
        affordable = study.budget / self.prices(study.budget)[list(self.levels)].sum()
        if self.settings.pilot is not None:
            return min(self.settings.pilot, int(0.9 * affordable))
        if self.settings.emulator and emulators.learns_from_pilot(study) and affordable >= 12:
            return int(min(affordable / 4, 24 if self.settings.tolerance else emulators.JOINT_ROWS / count))
        if count == 1 or self.settings.method == "mc":
            return 0
        size = max(min(0.1 * affordable, 3 * np.sqrt(affordable), 24 if self.settings.tolerance else 512), count + 3, 6)
        return round(size) if size <= 0.22 * affordable else 0

    def _pilot_covariances(self, spending: float) -> tuple[Array, float, float]:
        """(outputs, levels, levels), their degrees of freedom, and the rate at which an emulator learns the target."""
        pilot = self.samples.pilot
        if pilot is None or pilot.count < 3 or len(pilot.levels) < len(self.costs) or not self.guides:
            # With nothing to go by, each level is taken to differ from the next by a tenth of the variance or less.
            steps = 0.1 * (self.costs.min() / self.costs[:-1]) ** 0.3
            apart = np.append(np.cumsum(steps[::-1])[::-1], 0)
            return 1 + np.minimum.outer(apart, apart)[None], np.inf, 0.0
        covariances, rates = [], []
        for analysis in self.guides:
            table = left = analysis.tables[PILOT]
            if self.settings.method == "auto" and analysis.can_emulate(int(spending / self.costs[-1])):
                left = _unemulated(analysis, pilot, table)
            covariances.append(np.atleast_2d(np.cov((left - left[0]).T)))
            if covariances[-1][-1, -1] > 0:
                rates.append(np.log(table[:, -1].var(ddof=1) / covariances[-1][-1, -1]) / np.log(pilot.count))
        varying = [covariance / covariance[-1, -1] for covariance in covariances if covariance[-1, -1] > 0]
        return np.array(varying or [np.eye(len(self.costs))]), pilot.count - 1, float(np.clip(min(rates or [0]), 0, 2))

    def _allocated(self, pilot: int) -> Plan:
        settings, spending = self.settings, self.study.remaining
        if self.study.fidelities.measured:
            spending = max(spending / 2, min(spending, 16 * self.costs[-1]))
        if settings.tolerance:
            spending = min(spending, 48 * self.costs[list(self.levels)].sum())
        costs, rate = self.prices(spending), SOBOL_RATE if settings.sobol else 1.0
        affordable = spending / costs[-1] * (1 + 1e-12)
        fewest, floor = int(np.clip(affordable / 6, 2, 8)), 0.0
        groups: list[Levels]
        if affordable < 4 or len(self.levels) == 1:
            groups, variances = [(self.target,)], np.ones(1)
        elif settings.method == "mc":
            controlled = spending >= 6 * costs[list(self.levels)].sum()
            groups, variances = [self.levels if controlled else (self.target,)], np.ones(1)
        elif settings.method == "auto":
            covariances, freedom, learning = self._pilot_covariances(spending)
            rate += learning * min(1, emulators.TRAINING_ROWS / affordable)
            most = int(min(affordable // 8, freedom - 2)) or 1
            groups, variances = best_chain(covariances, freedom, costs, rate, most, self.known)
            # A small pilot can flatter the cheap levels, and only the target's own runs check the error bar.
            floor = 0.6 if np.isinf(freedom) else float(np.clip(2 / np.sqrt(freedom), 0.1, 0.6))
        else:
            covariances, freedom, _ = self._pilot_covariances(spending)
            kept = self.levels
            if settings.method == "mlblue" and self.target > MOST_HELPERS:
                # Among so many levels a pilot would show combinations that are perfect only by chance.
                kept = best_chain(covariances, freedom, costs, 1.0, int(min(MOST_HELPERS, freedom / 3)), self.known)[0][
                    0
                ]
            covariance = _hedged(covariances.mean(axis=0)[np.ix_(kept, kept)], freedom)
            allocation = allocate(covariance, costs[list(kept)], spending, settings.method, fewest)
            groups = [tuple(kept[j] for j in levels) for levels in allocation.groups]
            variances = allocation.counts**2.0 * group_costs(groups, costs)
        prices = group_costs(groups, costs)
        least = np.full(len(groups), float(fewest if len(groups) > 1 else 1))
        # The target's group also has to teach a weight for each of its cheap levels.
        first = max(range(len(groups)), key=lambda k: (groups[k][-1], len(groups[k])))
        floor = max(floor, min(5 * (len(groups[first]) - 1) * prices[first] / spending, 0.3))
        least[first] = max(least[first], np.floor(floor * spending / prices[first]))
        if least @ prices > spending * (1 + 1e-12) and len(groups) > 1:
            groups, variances, prices, least = [(self.target,)], np.ones(1), costs[-1:], np.ones(1)
        counts = whole_counts(share_budget(variances, prices, least, spending, rate), variances, prices, spending)
        replicates = None
        if settings.sobol and counts.min() >= 4:
            choices = [16] if settings.tolerance and counts.min() >= 16 else [n for n in FOLDS if n <= counts.min()]
            replicates, counts = replicated_counts(variances, prices, least, spending, rate, choices or [counts.min()])
        return Plan(
            [self.levels, *groups],
            [pilot, *counts.tolist()],
            replicates and int(replicates),
            (*variances.tolist(),),
            rate,
        )

    def _extended(self, plan: Plan) -> Plan | Stop:
        study, spending, variances = self.study, self.study.remaining, np.array(plan.variances)
        counts = np.array(plan.counts[1:], dtype=float)
        raised = any(now > before for now, before in zip(self.limits, plan.limits, strict=True))
        if self.settings.tolerance:
            if (excess := self._excess()) <= 1:
                return TOLERANCE_MET
            # Sobol points double. For independent ones the error says how many are needed, if not too far ahead.
            growth = 2 if plan.replicates else np.clip(1.1 * excess**2, 1.2, MOST_GROWTH)
            so_far = counts @ group_costs(plan.groups[1:], self.costs)
            spending = min(spending, max((growth - 1) * so_far, 2 * self.costs.sum()))
        elif not raised and not (study.fidelities.measured and spending > 0.02 * study.budget):
            return self.spent
        if (raised or self.settings.tolerance) and (shares := self.variance_shares(len(counts))) is not None:
            variances = shares * counts**plan.rate
        return self.grown(plan, variances, 0.8 * spending if study.fidelities.measured else spending)

    def grown(self, plan: Plan, variances: Array, spending: float) -> Plan:
        """`plan` with `spending` more, for groups whose variances go as `variances` / count^rate."""
        prices, least = group_costs(plan.groups[1:], self.prices(spending)), np.array(plan.counts[1:], dtype=float)
        total = least @ prices + spending
        if plan.replicates:
            counts = replicated_counts(variances, prices, least, total, plan.rate, [plan.replicates])[1]
        else:
            counts = np.floor(share_budget(variances, prices, least, total, plan.rate) + 1e-9).astype(np.int64)
        return replace(plan, counts=[plan.counts[PILOT], *counts.tolist()], variances=(*variances.tolist(),))

    def _excess(self) -> float:
        """The largest sampling error over its tolerance, with a margin so that a lucky error bar stops nothing."""
        excess = 0.0
        for analysis, limit in self.judged(self.settings.tolerances(self.samples.names)):
            own = analysis.mean.error * (1 + 1 / np.sqrt(analysis.mean.freedom)) / limit
            excess = max(excess, own if can_meet_tolerance(analysis.finest_values) else np.inf)
            # One output that calls for the most growth spares the analysis of thousands.
            if excess > (1 if self.plan and self.plan.replicates else np.sqrt(MOST_GROWTH)):
                break
        return excess

    def variance_shares(self, count: int) -> Array | None:
        """How the variance of the estimates so far falls among the plan's groups."""
        found = [a.combination.variances for a in self.guides if a.usable and not a.cut_short]
        shares = [variances / variances.sum() for variances in found if len(variances) == count and variances.sum() > 0]
        return np.mean(shares, axis=0) if shares else None


def _unemulated(analysis: Analysis, pilot: Runs, table: Array) -> Array:
    """The part of the pilot's outputs that an emulator cannot predict."""
    x, everything = analysis.features(pilot), np.ones(len(table), bool)
    smoother = emulators.learn_smoother(
        analysis.study, analysis.measure, x, table[:, -1:], np.ones(1), np.arange(len(x)), None
    )
    predicted = Smoothed(smoother, everything, table).left_out
    return table - control_share(table[None, :, -1], predicted[None, :, -1], everything[None]) * predicted


def _hedged(covariance: Array, freedom: float) -> Array:
    """A small pilot understates what the cheap levels leave of the target, so more of that is added."""
    cheap = len(covariance) - 1
    explained = (
        covariance[-1, :-1] @ np.linalg.pinv(covariance[:-1, :-1], rtol=1e-10, hermitian=True) @ covariance[:-1, -1]
    )
    hedged = covariance.copy()
    hedged[-1, -1] += max(covariance[-1, -1] - explained, 1e-10) * 2 * cheap / max(freedom - cheap - 1, 0.5)
    return hedged
