"""What the optimiser knows after some runs. Each part is computed on demand, from the study alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from mfbo.acquisition.hypervolume import non_dominated
from mfbo.acquisition.improvement import log_complement, log_mean, log_within
from mfbo.acquisition.search import explore
from mfbo.arrays import Array
from mfbo.gp.training import usable_rows
from mfbo.models import Model, Posterior, Training
from mfbo.records import SINGLE_OUTPUT, Request, RunTable, output_names
from mfbo.space.region import Region
from mfbo.tasks.failures import FailureModel, TargetFailures
from mfbo.tasks.optimize.estimates import Estimates
from mfbo.tasks.optimize.goal import Goal
from mfbo.tasks.optimize.plateau import without_plateau
from mfbo.tasks.penalties import without_penalties
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

if TYPE_CHECKING:
    from mfbo.models.search.breakdown import Breakdown

#: With noise, the recommendation is feasible with this probability. It exceeds what an answer needs, so that the
#: confirming runs seldom overturn it.
SAFE = 0.999
MOST_RANKED = 600


class OptimizationSurrogate(Surrogate):
    """Objectives come first among the outputs, and are all minimised: the posteriors are of sign times value."""

    needs_target = False
    refit_growth = 0.1
    #: Of the usual starting design.
    start_share = 1.0
    #: Whether cheap runs come in rounds even when few are pending.
    cheap_rounds = True

    def __init__(self, study: Study, goal: Goal, region: Region) -> None:
        names = _names(study, goal)
        super().__init__(without_penalties(study, names, goal.signs, goal.bounds(names), region), region)
        self.goal, self._names, self.objective_count = goal, names, len(goal.objectives)
        self.signs = np.concatenate([goal.signs, np.ones(len(names) - self.objective_count)])

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._names

    @cached_property
    def limits(self) -> dict[int, tuple[float, float]]:
        """By output position, the limits on its signed value."""
        ends = np.sort(np.array(self.goal.bounds(self.names)) * self.signs, axis=0)
        return {j: (low, high) for j, (low, high) in enumerate(ends.T) if np.isfinite(low) or np.isfinite(high)}

    @property
    def reserve(self) -> float:
        """The cost of one run at the target, to confirm the recommendation."""
        return self.study.cost(self.target) or 0.0

    @property
    def committed_runs(self) -> float:
        """What is spent or held, in runs at the target."""
        return (self.study.spent + self.study.held) / (self.reserve or np.inf)

    @cached_property
    def cheap_streak(self) -> list[Request]:
        """The cheap runs that were asked for since the starting design or the last run at the target."""
        study = self.study
        requests = sorted([*(run.request for run in study.evaluations), *study.pending], key=lambda own: -own.id)
        return list(takewhile(lambda request: request.level < self.target and request.origin != "start", requests))

    @cached_property
    def levels(self) -> list[float]:
        """Those worth running now. A level that costs as much as the target is not, unless the target is noisy."""
        cost = self.study.fidelities.cost
        dearest = np.inf if self.noisy else cost(self.target) or np.inf
        return [level for level in self.cost_model.levels() if level == self.target or (cost(level) or 0) < dearest]

    def gives(self, output: int, level: float) -> bool:
        """Whether a run at `level` returns an output, as far as is known. A cheap level need not."""
        runs = self.runs
        if level == self.target or not (below := runs.ok & (runs.levels <= level)).any():
            return True
        nearest = runs.levels[below].max() if self.study.fidelities.continuous else level
        seen = runs.outputs[runs.ok & (runs.levels == nearest), output]
        return not len(seen) or bool(np.isfinite(seen).any())

    @property
    def plain(self) -> bool:
        """Whether this is the default search for one output's minimum, other than among separate candidates."""
        default = self.study.model is None and self.study.acquisition in (None, "improvement")
        return default and len(self.names) == 1 and self.region.members is None

    @cached_property
    def modelled_runs(self) -> RunTable:
        if not self.plain or self.noisy or self.study.fidelities.continuous:
            return self.runs
        return without_plateau(self.runs, self.signs[0])

    @property
    def usual_model(self) -> Model:
        from mfbo.models.search import SearchModel  # It loads GPy.

        # A warp would bend a limit on the objective, or the front of several.
        warp = self.objective_count == 1 and 0 not in self.limits
        noisy = bool(self.noisy or (self.training.noise_std > 0).any())
        limited = range(self.objective_count, len(self.names))
        # A cheap run is made at the objective's counterpart, which is no use to other outputs or other acquisitions.
        displace = self.plain and not self.region.constraints
        return SearchModel(warp, noisy, self.region.members is not None, limited, displace)

    @cached_property
    def training(self) -> Training:
        training = super().training
        gradient = None if training.gradient is None else training.gradient * self.signs
        return replace(training, y=training.y * self.signs, gradient=gradient, signs=self.signs)

    @cached_property
    def breakdown(self) -> "Breakdown | None":
        """Of the runs in `target_rows`, if the cheap level may hold in only part of the space."""
        compared = self.plain and self.modelled and np.count_nonzero(self.runs.levels == self.target) > 1
        return getattr(self.fit.outputs[0], "breakdown", None) if compared else None

    @property
    def target_rows(self) -> Array:
        """The rows of `runs` that the model has of the target."""
        return usable_rows(self.modelled_runs, self.study.stochastic)[self.training.levels == self.target]

    @property
    def narrowed(self) -> bool:
        """Whether the search keeps to the part of the space where the cheap level holds."""
        return bool(self.breakdown and self.breakdown.held)

    @property
    def shuns(self) -> bool:
        """Whether `failures` keeps the search from some part of the space."""
        return self.narrowed or not self.modelled_runs.ok.all()

    @property
    def followed(self) -> Sequence[Posterior]:
        """The posteriors that the search follows."""
        return [self.breakdown.held] if self.breakdown and self.breakdown.held else self.fit.outputs

    @cached_property
    def failures(self) -> FailureModel:
        """Once `narrowed`, a run where the levels part is as good as failed."""
        if not self.breakdown or not self.narrowed:
            return super().failures
        parted = self.target_rows[self.breakdown.parted].tolist()
        return TargetFailures(self.study, self.modelled_runs, self.memory.get("success"), parted)

    @cached_property
    def posteriors(self) -> Sequence[Posterior]:
        """Nor is anything left to learn of an output where a level that gives it has failed to."""
        runs, posteriors = self.runs, list(self.conditioned(self.followed))
        for j, lacking in enumerate(runs.ok & np.isnan(runs.outputs.T)):
            lacking &= np.isin(runs.levels, [at for at in np.unique(runs.levels[lacking]) if self.gives(j, at)])
            if lacking.any():
                features = self.study.space.features(runs.values[lacking])
                posteriors[j] = posteriors[j].condition(features, runs.levels[lacking])
        return [posterior.aligned() for posterior in posteriors]

    def counterparts(self, values: Array) -> Array:
        """Where a cheap run says most about the target at `values`."""
        space = self.study.space
        features = space.features(values)
        moved = self.followed[0].counterparts(features)
        return values if moved is features else space.from_features(moved)

    def remember(self) -> dict[str, Any]:
        return super().remember() | {"notes": dict(self.notes), "recommendations": self.recommendations.tolist()}

    @cached_property
    def notes(self) -> dict[str, Any]:
        """What the search notes down for later steps, in JSON's types."""
        return dict(self.memory.get("notes", {}))

    def means(self, values: Array) -> Array:
        """(n, objectives) at the target."""
        features = self.study.space.features(values)
        return np.column_stack([p.mean(features, self.target) for p in self.followed[: self.objective_count]])

    def log_feasible(self, features: Array) -> Array:
        total = np.zeros(len(features))
        for j in self.limits:
            mean, covariance = self.fit.outputs[j].components(features, [self.target])
            total += log_mean(self.log_meets(j, mean[..., 0], np.sqrt(np.abs(covariance[..., 0, 0]) + 1e-300)))
        return total

    def log_meets(self, output: int, mean: Array, std: Array) -> Array:
        """(components, n): the log chance that an output with these moments is within its limits."""
        return log_within(mean, std, *self._warped_limits[output])

    @cached_property
    def _warped_limits(self) -> dict[int, list[Array]]:
        return {j: [*map(self.fit.outputs[j].warped, limits)] for j, limits in self.limits.items()}

    @cached_property
    def estimates(self) -> Estimates:
        """Of the signed outputs of the points that were run at the target. Its `rows` are those of `runs`."""
        runs, rows = self.runs, usable_rows(self.runs, self.study.stochastic)
        complete = (runs.levels[rows] == self.target) & np.isfinite(runs.outputs[rows]).all(axis=1)
        rows = rows[complete]
        if not self.noisy or not len(rows):
            return Estimates.exact(rows, runs.outputs[rows] * self.signs)
        posteriors = self.fit.outputs if self.modelled else ()
        return Estimates.noisy(rows, runs.values[rows], self.training.rows(complete), posteriors)

    @cached_property
    def verified(self) -> Array:
        """The positions among `estimates` of the points that may be the answer."""
        allowed = self.region.allows(self.runs.values[self.estimates.rows])
        return np.flatnonzero(allowed & self.estimates.feasible(self.limits))

    @cached_property
    def front(self) -> Array:
        """As `verified`, for the points that no other beats: at most one, with one objective.

        A point is charged the standard error of its own runs, so a confirmed one is preferred to one lucky draw.
        """
        charged = self.estimates.mean + self.estimates.standard_error()
        return self.verified[non_dominated(charged[self.verified, : self.objective_count])]

    @property
    def front_values(self) -> Array:
        return self.runs.values[self.estimates.rows[self.front]]

    @cached_property
    def spreads(self) -> Array:
        """Per objective, a typical difference between points."""
        values = np.vstack([self.region.sample(32, self.study.rng("spread")), self.runs.values[self.runs.ok][-32:]])
        spreads = self.means(values).std(axis=0)
        return np.where(spreads > 0, spreads, 1.0)

    def merits(self, values: Array) -> Array:
        """(n, aims) Higher is better: the expected objective, less a steep penalty where a run would likely not count.

        With several objectives the first aim is their sum, and each of the others is mostly one of them.
        """
        count = self.objective_count
        aims = np.ones((1, 1)) if count == 1 else np.column_stack([np.ones(count), np.eye(count) + 0.02])
        merits = -(self.means(values) / self.spreads) @ aims
        if not self.limits and not self.shuns:
            return merits
        features = self.study.space.features(values)
        log_feasible = self.log_feasible(features)
        shortfall = np.maximum(np.log(0.5) - log_feasible - self.failures.log_success(features, self.target), 0)
        if self.noisy:
            shortfall += np.maximum(log_complement(log_feasible) - np.log1p(-SAFE), 0)
        return merits - 10 * np.log1p(shortfall)[:, None]

    @cached_property
    def ranked(self) -> Array:
        """The values of the allowed runs at any level, best first. Of many, only the latest and the lowest."""
        runs = self.runs
        rows = np.flatnonzero(runs.ok & self.region.allows(runs.values))
        if len(rows) > MOST_RANKED:
            objectives = (runs.outputs * self.signs)[:, : self.objective_count]
            lowest = np.array([_ranks_within(runs.levels[rows], column) for column in objectives[rows].T]).min(axis=0)
            rows = np.union1d(rows[-MOST_RANKED // 2 :], rows[np.argsort(lowest, kind="stable")[: MOST_RANKED // 2]])
        values = np.unique(runs.values[rows], axis=0)
        if not len(values):
            values = self.region.sample(1, self.study.rng("anchor"))
        return values[np.argsort(-self.merits(values)[:, 0], kind="stable")]

    @cached_property
    def anchors(self) -> Array:
        """Values worth searching near."""
        if self.objective_count == 1:
            return self.ranked[:5]
        return np.vstack([self.ranked[:5], self.front_values, self.ranked[non_dominated(self.means(self.ranked))]])

    @cached_property
    def recommendations(self) -> Array:
        """For each aim of `merits`, the values of the point that the model thinks best."""
        rng = self.study.rng("guess", len(self.study.evaluations))
        anchors = np.vstack([self.anchors, *self.memory.get("recommendations", [])])
        values, merits = explore(self.merits, self.region, anchors, rng, effort=0.4)
        return values[merits.argmax(axis=0)]


def _ranks_within(levels: Array, y: Array) -> Array:
    """How many values are lower than each, among those of its level."""
    order, ranks = np.lexsort((y, levels)), np.empty(len(y), int)
    ranks[order] = np.arange(len(y)) - np.searchsorted(levels[order], levels[order])
    return ranks


def _names(study: Study, goal: Goal) -> tuple[str, ...]:
    usable = [evaluation for evaluation in study.everything if evaluation.ok.any()]
    own = [evaluation for evaluation in usable if evaluation.request.id >= 0]
    return goal.outputs(output_names(own if own and own[0].names != (SINGLE_OUTPUT,) else usable))
