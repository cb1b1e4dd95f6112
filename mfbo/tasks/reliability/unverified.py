"""Inputs that the emulator takes for safe, but at which the simulator is expected to give no answer."""

from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.estimators.rare import ImportanceDensity, Tail, subset_simulation, thin
from mfbo.tasks.reliability.event import Event
from mfbo.tasks.rounds import PlannedRun
from mfbo.tasks.surrogate import Surrogate

#: The `run_origin` of a run that locates the region's edge, and the most of the spending that such runs take.
BOUNDARY, BOUNDARY_SHARE = "boundary", 0.3


@dataclass(frozen=True, eq=False)
class UnverifiedRegion:
    """An importance sample of it: (n, dim) values, with their weights and their chances of giving an answer."""

    values: Array
    weights: Array
    chances: Array

    @staticmethod
    def of(surrogate: Surrogate, event: Event, count: int) -> "UnverifiedRegion":
        runs, copula = surrogate.runs, event.copula
        if runs.ok.all():
            return UnverifiedRegion(runs.values[:0], np.empty(0), np.empty(0))

        def log_odds(points: Array) -> Array:
            return surrogate.failures.log_success(event.features(points), event.target) - np.log(0.5)

        rng = surrogate.study.rng("unverified", len(runs.ok))
        failed = Tail(copula.coordinates(runs.values[~runs.ok]), 1.0, True)
        density = ImportanceDensity.covering([[subset_simulation(log_odds, copula.dim, rng)], [failed]], rng)
        points, weights = density.sample(count, rng)
        safe = ~event.fails(np.hstack([points, rng.standard_normal((count, len(event.scatter)))]))
        return UnverifiedRegion(event.values(points)[safe], weights[safe], np.exp(log_odds(points))[safe] / 2)

    @property
    def probability(self) -> float:
        return float(self.weights @ (self.chances < 0.5))

    def boundary_run(self, surrogate: Surrogate) -> PlannedRun | None:
        """A run at probable inputs that are as likely to give an answer as not, if one is due.

        Other runs avoid the region, which leaves its edge, where nearly all of its probability lies, unknown.
        """
        study, runs, floor = surrogate.study, surrogate.runs, surrogate.cost_model.floor
        made = [run for run in study.evaluations if run.request.origin == BOUNDARY]
        # A cheap level that fails too shows the edge for less, and the target shows whether it is the same edge.
        levels = [at for at in surrogate.levels[::-1] if at == surrogate.target or not runs.ok[runs.levels == at].all()]
        spent = {at: sum(max(run.cost, floor) for run in made if run.request.level == at) for at in levels}
        if study.pending or not levels or sum(spent.values()) > BOUNDARY_SHARE * study.committed(None, floor):
            return None
        sizes = np.log(self.weights + 1e-300) - 50 * (self.chances - 0.5) ** 2
        rows, level = thin(sizes, 8, study.rng(BOUNDARY, study.next_id))[0], min(levels, key=spent.__getitem__)
        for values in self.values[rows][surrogate.cost_model.score(None, [level])(self.values[rows])[:, 0] > -np.inf]:
            cost = surrogate.cost_model.costs(study.space.features(values[None]), level)[0]
            return PlannedRun(values.tolist(), level, BOUNDARY, float(cost))
        return None
