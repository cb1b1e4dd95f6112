"""Multilevel Monte Carlo to a tolerance: sample the coarsest levels, and add finer ones while the bias needs them."""

from dataclasses import replace

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.allocation import group_costs
from mfbo.estimators.errors import can_meet_tolerance
from mfbo.tasks.base import Stop
from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.design import REPLICATES, Designer
from mfbo.tasks.integrate.plan import Plan, Progress
from mfbo.tasks.integrate.settings import TOLERANCE_MET, Settings

#: The samples that the first three levels start with, and the fewest of a later one, if the budget allows.
FIRST, LATER = 128, 16


def refines(progress: Progress, settings: Settings) -> bool:
    wanted = settings.method == "mlmc" and settings.tolerance is not None and len(progress.ladder) > 3
    return progress.plan.refining if progress.plan else wanted


class Refiner(Designer):
    def next_plan(self) -> Plan | Stop:
        study, plan = self.study, self.plan
        if plan is None:
            groups = [(0,), (0, 1), (1, 2)]
            affordable = study.budget / 10 / group_costs(groups, self.prices(study.budget / 10)).sum()
            count = REPLICATES if study.fidelities.measured else int(np.clip(affordable, 2, FIRST))
            replicates = min(REPLICATES, count) if self.settings.sobol else None
            return Plan([self.levels, *groups], [0, count, count, count], replicates, refining=True)
        asked = list(self.judged(self.settings.tolerances(self.samples.names)))
        if not self.settings.tolerance:
            # A stored study that is resumed without its tolerance goes on halving its error.
            asked = [(analysis, analysis.mean.standard_error / 2 or np.inf) for analysis in self.guides]
        if not asked or not all(analysis.usable for analysis, _ in asked):
            return Stop("too many runs failed")
        counts, prices = np.array(plan.counts[1:]), group_costs(plan.groups[1:], self.costs)
        wanted = np.max([_wanted(analysis, limit, counts, prices) for analysis, limit in asked], axis=0)
        biased = [analysis for analysis, limit in asked if analysis.bias() > limit / np.sqrt(2)]
        if (wanted <= 1.01 * counts).all():
            return (self._deeper(plan, study.remaining) or self.spent) if biased else TOLERANCE_MET
        # When the budget cannot reach the tolerance, it is shared so that bias and sampling error stay alike.
        reachable = (wanted - counts) @ prices <= study.remaining
        lopsided = not reachable and any(analysis.bias() > analysis.mean.error for analysis in biased)
        if lopsided and (deeper := self._deeper(plan, study.remaining / 8)):
            return deeper
        # Early variances are rough, so counts rise in steps.
        step = np.ceil(np.minimum(wanted, 16 * counts) if reachable else wanted)
        spending = min((step - counts) @ prices, study.remaining, np.inf if reachable else 2 * counts @ prices)
        return self.grown(plan, step**2 * prices, spending)

    def _deeper(self, plan: Plan, spending: float) -> Plan | None:
        """`plan` with the next finer level, if `spending` pays for enough of it."""
        finest, costs = len(plan.groups) - 1, self.costs
        # The cost of a level that has never run is not yet measured.
        cost = costs[finest - 1] ** 2 / costs[finest - 2] if self.study.fidelities.measured else costs[finest]
        count = int(min(LATER, spending / (costs[finest - 1] + cost), self.runs_left / 2))
        if count < (plan.replicates or 2):
            return None
        return replace(plan, groups=[*plan.groups, (finest - 1, finest)], counts=[*plan.counts, count])


def _wanted(analysis: Analysis, limit: float, counts: Array, prices: Array) -> Array:
    """Giles's counts for one output; and twice the present ones where the error is of an event not yet seen."""
    unseen = (analysis.mean.error > limit) & (analysis.combination.variances > limit**2 / len(counts))
    doubled = unseen | (not can_meet_tolerance(analysis.finest_values))
    wanted = np.maximum(analysis.corrections().counts(prices, limit), counts)
    return wanted if (wanted > 1.01 * counts).any() else counts * (1 + doubled)
