"""Turn sampling plans into requests, in blocks."""

from dataclasses import asdict

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.allocation import group_costs
from mfbo.estimators.points import PointSequence
from mfbo.tasks.base import BUDGET_SPENT, Proposal, Stop, Wait
from mfbo.tasks.integrate.design import Designer
from mfbo.tasks.integrate.plan import PILOT, Plan, Progress
from mfbo.tasks.integrate.refinement import Refiner, refines
from mfbo.tasks.integrate.settings import Settings
from mfbo.tasks.study import Study

#: A vectorised block holds at most this many runs and input values, and this share of the plan's cost.
BLOCK_RUNS, BLOCK_VALUES, BLOCK_SHARE = 2**15, 2**19, 1 / 16
#: Runs that are made one at a time go singly, until a group has so many that a block is under 1 / PIECES of it.
PIECES = 512
#: Points are drawn at least this many at a time, since SciPy's distributions are slow to call.
DRAWN = 1024


class Sampler:
    """The groups advance in step, so that a study which is cut short still has a balanced estimate."""

    def __init__(self, study: Study, settings: Settings) -> None:
        self.settings, self.progress = settings, Progress(study)
        self._points: dict[int, PointSequence] = {}
        self._drawn: dict[int, tuple[int, Array]] = {}
        self._verdict: tuple[int, Stop] | None = None

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        self.progress.update(study)
        if self.progress.plan and (proposal := self._next(study, self.progress.plan, {})):
            return proposal
        if study.pending:
            return Wait()
        if self._verdict and self._verdict[0] == study.next_id:
            return self._verdict[1]
        designer = Refiner if refines(self.progress, self.settings) else Designer
        if isinstance(plan := designer(study, self.settings).decide(), Plan):
            return self._next(study, plan, {"plan": asdict(plan)}) or BUDGET_SPENT
        self._verdict = (study.next_id, plan)
        return plan

    def _next(self, study: Study, plan: Plan, note: dict) -> Proposal | None:
        asked = [[self.progress.asked[group, level] for level in levels] for group, levels in enumerate(plan.groups)]
        unfinished = [group for group, ends in enumerate(asked) if min(ends) < plan.counts[group]]
        if not unfinished:
            return None
        # A block is finished at all of its levels before another starts, and each group gets a point in every fold.
        group = min(
            unfinished,
            key=lambda k: (min(asked[k]) == max(asked[k]), asked[k][0] / plan.counts[k], -plan.groups[k][-1]),
        )
        start, stop = min(asked[group]), max(asked[group])
        level = plan.groups[group][asked[group].index(start)]
        if stop == start:
            stop = min(start + self._block_size(study, plan, group), plan.counts[group])
        values = self._values(study, plan, group, start, stop)
        return Proposal(
            values if study.vectorized or len(values) > 1 else values[0],
            self.progress.ladder[level],
            "pilot" if group == PILOT else "sample",
            cost=self.progress.cost(level),
            seed=int(study.rng("coupled", group, start).integers(2**32)) if study.stochastic else 0,
            tag={"group": group, "start": start} | note,
        )

    def _block_size(self, study: Study, plan: Plan, group: int) -> int:
        prices = group_costs(plan.groups, self.progress.costs) + 1e-15 * study.budget
        if study.vectorized:
            size = max(BLOCK_SHARE * (prices @ plan.counts) / prices[group], min(8, study.budget / 32 / prices[group]))
        else:
            # Someone who asks and tells by hand expects one point at a time.
            size = min(plan.counts[group] // PIECES, 256) if study.can_wait else 1
        room = min(study.remaining * (1 + 1e-9) / prices[group], study.runs_left / len(plan.groups[group]))
        return max(int(min(np.ceil(size), room, BLOCK_RUNS, BLOCK_VALUES // study.space.dim)), 1)

    def _values(self, study: Study, plan: Plan, group: int, start: int, stop: int) -> Array:
        first, drawn = self._drawn.get(group, (0, np.empty(0)))
        if not first <= start <= stop <= first + len(drawn):
            if group not in self._points:
                # The pilot is one sequence: it needs no error bar, and covers the space better so.
                replicates = plan.replicates if group != PILOT else 1 if self.settings.sobol else None
                self._points[group] = PointSequence(
                    study.space.dim, replicates, lambda r: study.rng("points", group, r)
                )
            unit = self._points[group].take(start, max(stop, min(start + DRAWN, plan.counts[group])))
            first, drawn = self._drawn[group] = start, study.space.from_unit(unit)
        return drawn[start - first : stop - first]
