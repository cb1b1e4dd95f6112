"""A robust design study's surrogate: a model over the chosen and the uncertain inputs together."""

from functools import cached_property

import numpy as np

from mfbo.arrays import Array
from mfbo.models import Fit
from mfbo.tasks.robust.measure import RiskMeasure
from mfbo.tasks.robust.region import SplitRegion
from mfbo.tasks.robust.requirements import Criterion, Requirements
from mfbo.tasks.robust.search import DesignSearch, scales_of
from mfbo.tasks.study import Study
from mfbo.tasks.uncertain import Scatter, UncertainSurrogate

#: Of each statistic while runs are chosen. With far fewer, the error of a mean over a narrow basin misranks designs.
SCENARIOS = 128
#: Designs drawn afresh at each step: from anywhere, and around the best.
FAR, NEARBY = 24, 14
#: Without `chance`, the share of a design's scenarios in which runs may be expected to fail.
FAILING = 0.05


class RobustSurrogate(UncertainSurrogate[Criterion]):
    region: SplitRegion

    def __init__(self, study: Study, region: SplitRegion, requirements: Requirements) -> None:
        super().__init__(study, region, requirements)
        self.requirements = requirements

    def statistics(self, design: Array, fit: Fit, rng: np.random.Generator, fineness: int = 1) -> list[RiskMeasure]:
        """Of each criterion, with scenarios that suit `design`."""
        scatter, count = Scatter.of(fit, self.training), fineness * SCENARIOS
        return [RiskMeasure.near(design, own, fit, scatter, self.region, self.target, count, rng) for own in self.terms]

    def breaks_down(self, statistics: list[RiskMeasure], designs: Array) -> Array:
        """(m,): where runs are expected to fail too often. Such a run says nothing, so it cannot count as safe."""
        rates, chance = np.zeros(len(designs)), self.requirements.risk.chance
        for statistic in statistics if not self.runs.ok.all() else ():
            success = self.failures.log_success(self.study.space.features(statistic.values(designs)), self.target)
            rates = np.maximum(rates, (success.reshape(len(designs), -1) < np.log(0.5)) @ statistic.weights)
        return rates > (FAILING if chance is None else 1 - chance)

    @cached_property
    def tried(self) -> Array:
        """The allowed designs at which the target has been run with success, oldest first."""
        designs = self.region.designs_of(self.runs.values[self.runs.ok & (self.runs.levels == self.target)])
        return designs[self.region.designs.allows(designs)]

    @cached_property
    def ranking(self) -> tuple[DesignSearch, Array, list[Array]]:
        """By the model that chooses runs: some designs, the best first, and each criterion's losses at them."""
        region, rng = self.region, self.study.rng("designs", len(self.runs.ok))
        kept = np.reshape(self.memory.get("designs", []), (-1, self.study.space.dim))
        designs = np.vstack([kept[region.designs.allows(kept)], self.tried[-2:], region.designs.design(FAR, rng)])
        statistics = self.statistics(designs[0], self.fit, rng)
        losses = [statistic.losses(designs) for statistic in statistics]
        table = np.array([statistic.of(own) for statistic, own in zip(statistics, losses, strict=True)])
        search = DesignSearch(statistics, scales_of(table))

        def order(designs: Array, losses: list[Array]) -> Array:
            table = np.array([statistic.of(own) for statistic, own in zip(statistics, losses, strict=True)])
            return np.lexsort([search.merit(table), self.breaks_down(statistics, designs)])

        best = search.polished(designs[order(designs, losses)[0]])
        steps = np.geomspace(0.01, 0.2, NEARBY)[:, None] * rng.standard_normal((NEARBY, len(best)))
        more = np.vstack([best, region.moved(np.tile(best, (NEARBY, 1)), steps)])
        designs = np.vstack([designs, more])
        losses = [np.vstack([own, statistic.losses(more)]) for statistic, own in zip(statistics, losses, strict=True)]
        rows = order(designs, losses)
        rows = rows[np.sort(np.unique(designs[rows], axis=0, return_index=True)[1])]
        if not (broken := self.breaks_down(statistics, designs[rows])).all():
            rows = rows[~broken]
        return search, designs[rows], [own[rows] for own in losses]
