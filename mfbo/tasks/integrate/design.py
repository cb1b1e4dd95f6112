"""Decide a sampling study's next plan: a pilot, then an allocation, then more of the same while it is wanted."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.allocation import group_costs
from mfbo.estimators.chains import FOLDS, SOBOL_RATE, replicated_counts
from mfbo.estimators.counts import share_budget
from mfbo.estimators.errors import can_meet_tolerance, unseen_jump
from mfbo.estimators.grouped import control_share
from mfbo.estimators.pilot import FEWEST_RUNS, Pilot, first_counts, least_counts, pilot_size
from mfbo.estimators.weights import Levels
from mfbo.models.smoother import Smoothed
from mfbo.tasks import thinning
from mfbo.tasks.base import BUDGET_SPENT, Stop
from mfbo.tasks.convergence import CONVERGED, is_endless
from mfbo.tasks.integrate import emulators
from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.plan import PILOT, Plan
from mfbo.tasks.integrate.samples import GroupRuns, Samples
from mfbo.tasks.integrate.settings import TOLERANCE_MET, Settings
from mfbo.tasks.study import ROUNDING, Study

#: Every run is kept in memory, so a study makes at most this many, and this many input values.
MOST_RUNS, MOST_VALUES = 30_000_000, 400_000_000
#: The outputs whose pilot runs shape the allocation.
GUIDING_OUTPUTS = 16
#: An error from few runs is rough, so a study that has a tolerance grows at most this much at a time.
MOST_GROWTH = 8
#: A tolerance may be met early, so its pilot is small, and it starts with three runs in each of 16 replicates.
SHORT_PILOT, FIRST_RUNS, REPLICATES = 24, 48, 16
#: Correlations are known to a few percent by then.
LONGEST_PILOT = 512
#: With an endless budget and no tolerance, the error to stop at, as a share of each output's standard deviation.
ENDLESS_TOLERANCE = 1e-3


def most_runs(study: Study) -> int:
    return min(MOST_RUNS, MOST_VALUES // study.space.dim)


class Designer:
    """One decision, made when every run of the last plan is in."""

    def __init__(self, study: Study, settings: Settings) -> None:
        #: Whether the tolerance is `ENDLESS_TOLERANCE`, and so is relative.
        self.endless = not settings.tolerance and is_endless(study, most_runs(study))
        settings = replace(settings, tolerance=ENDLESS_TOLERANCE) if self.endless else settings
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
            analysis = self.guides[k] if k < GUIDING_OUTPUTS else Analysis.best(self.samples, k)
            yield analysis, tolerances[k] * (_spread(analysis.finest_values) if self.endless else 1)

    def decide(self) -> Plan | Stop:
        if self.runs_left < 1:
            return self.spent
        if isinstance(plan := self.next_plan(), Stop):
            return CONVERGED if self.endless and plan == TOLERANCE_MET else plan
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
        if self.settings.emulator and emulators.learns_from_pilot(study) and affordable >= 2 * FEWEST_RUNS:
            # The pilot is all that the user's model learns from.
            return int(min(affordable / 4, SHORT_PILOT if self.settings.tolerance else thinning.MOST_RUNS / count))
        if count == 1 or self.settings.method == "mc":
            return 0
        return pilot_size(affordable, count, SHORT_PILOT if self.settings.tolerance else LONGEST_PILOT)

    def _pilot(self, emulated: bool) -> Pilot:
        runs = self.samples.pilot
        if runs is None or runs.count < 3 or not self.guides:
            return Pilot.prior(self.costs)
        tables = [guide.tables[PILOT] for guide in self.guides]
        return Pilot.of(tables, [_unemulated(guide, runs) for guide in self.guides] if emulated else tables)

    def _allocated(self, pilot_runs: int) -> Plan:
        settings, spending = self.settings, self.study.remaining
        if self.study.fidelities.measured:
            # Half is kept until the costs are better known, unless that leaves too little for an error bar.
            spending = max(spending / 2, min(spending, REPLICATES * self.costs[-1]))
        if settings.tolerance:
            spending = min(spending, FIRST_RUNS * self.costs[list(self.levels)].sum())
        costs, rate, share = self.prices(spending), SOBOL_RATE if settings.sobol else 1.0, 0.0
        groups: list[Levels] = [(self.target,)]
        variances, several = np.ones(1), len(self.levels) > 1 and spending * (1 + ROUNDING) >= 4 * costs[-1]
        if several and settings.method == "auto":
            pilot = self._pilot(self.samples.can_emulate(int(spending / self.costs[-1])))
            # An emulator goes on learning only until it has all the rows that it is conditioned on.
            rate += pilot.learning_rate * min(1, emulators.TRAINING_ROWS * costs[-1] / spending)
            (groups, variances), share = pilot.chain(costs, spending, rate, self.known), pilot.target_share
        elif several and settings.method != "mc":
            groups, variances = self._pilot(False).allocation(settings.method, costs, spending)
        elif several and spending >= FEWEST_RUNS * costs[list(self.levels)].sum():
            groups = [self.levels]
        prices, least = group_costs(groups, costs), least_counts(groups, costs, spending, share)
        if len(groups) > 1 and least @ prices > spending * (1 + ROUNDING):
            groups, variances, prices, least = [(self.target,)], np.ones(1), costs[-1:], np.ones(1)
        choices = ([REPLICATES] if settings.tolerance else FOLDS) if settings.sobol else []
        replicates, counts = first_counts(variances, prices, least, spending, rate, choices)
        return Plan([self.levels, *groups], [pilot_runs, *counts.tolist()], replicates, (*variances.tolist(),), rate)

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
        # Measured costs may run high, so the budget's end is approached in steps.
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


def _spread(values: Array) -> float:
    """The standard deviation; for an output that has not moved, that of a jump as rare as the tolerance squared."""
    if len(values) < 2:
        return 1.0
    return float(values.std()) if np.ptp(values) else ENDLESS_TOLERANCE * unseen_jump(values)


def _unemulated(analysis: Analysis, pilot: GroupRuns) -> Array:
    """The part of the pilot's outputs that an emulator cannot predict."""
    x, table, rows = analysis.features(pilot), analysis.tables[PILOT], np.ones(pilot.count, bool)
    smoother = emulators.KernelLearner(analysis.study, analysis.measure).smoother(x, table[:, -1:], np.ones(1), rows)
    predicted = Smoothed(smoother, rows, table).left_out
    return table - control_share(table[None, :, -1], predicted[None, :, -1], rows[None]) * predicted
