"""Turn any task's gain into gain per cost. Only here do cost, repeats and the chance of failure apply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfbo import models
from mfbo.acquisition.search import Score
from mfbo.arrays import Array
from mfbo.models import Fit, Training
from mfbo.models.base import State
from mfbo.models.routing import default_model
from mfbo.records import RunTable
from mfbo.tasks.repeats import repeat_test, shows_noise
from mfbo.tasks.study import Study

#: (n, width) features and k levels -> (n, k) log gains.
LevelGain = Callable[[Array, Sequence[float]], Array]
#: A failure teaches little, and a classifier is optimistic where it has seen none, so its chance is raised to this.
SUCCESS_POWER = 3.0
#: A level is given up when this many of its runs have failed and none has succeeded.
HOPELESS = 12
#: The cost floor shares out the budget, or the cost of this many target runs if that is less.
FLOOR_HORIZON = 20


@dataclass(frozen=True, eq=False)
class CostModel:
    """What runs cost and which can be made, at one step."""

    study: Study
    runs: RunTable
    #: (features, level) -> the log chance that runs succeed.
    log_success: Callable[[Array, float], Array]
    #: Budget that runs below the target must leave.
    reserve: float
    #: About how many cheap runs the task can use; it sets the `floor`.
    cheap_runs: int
    #: The `state` of an earlier step's model.
    start: State | None = None

    @property
    def floor(self) -> float:
        """No run counts as cheaper than this. Otherwise a level that is nearly free would be run without end."""
        target = self.study.cost(self.study.fidelities.target) or np.inf
        return min(self.study.budget, FLOOR_HORIZON * target) / self.cheap_runs

    @cached_property
    def _paid(self) -> Array:
        """Which runs tell of a cost that was not declared."""
        return self.runs.ok & (self.runs.sources >= self.study.free_blocks) & bool(self.study.fidelities.measured)

    @cached_property
    def _fit(self) -> Fit | None:
        """Of the logarithm of measured costs."""
        study, runs = self.study, self.runs
        if not self._paid.any():
            return None
        least = 1e-9 * (runs.costs[self._paid].max() or study.budget)
        logs = np.where(self._paid, np.log(np.maximum(runs.costs, least)), np.nan)[:, None]
        table = replace(runs, outputs=logs, noise_std=np.full_like(logs, np.nan), gradient=None)
        training = Training.of(table, ["cost"], study.space, study.fidelities, {})
        usual = models.CoKriging("matern52", restarts=2)
        # A search asks for costs at every step, and needs them only roughly.
        usual.averages = False
        return default_model(training, usual).fit(training, study.rng("cost", len(study.evaluations)), self.start)

    @property
    def state(self) -> State | None:
        return self._fit.state if self._fit else None

    def costs(self, features: Array, level: float, deviations: float = 0.0) -> Array:
        """(n,): the expected cost of runs, raised by so many standard `deviations` where it is uncertain."""
        if self._fit is None:
            return np.full(len(features), self.study.cost(level) or 0.0)
        posterior = self._fit.outputs[0]
        mean, variance = posterior.moments(features, level)
        return np.exp(mean + deviations * np.sqrt(np.minimum(variance + posterior.noise_variance(level), 0.25)))

    def affords(self, costs: Array | float, levels: Array | float) -> Array:
        return self.study.affords(costs + self.reserve * (levels != self.study.fidelities.target))

    def levels(self) -> list[float]:
        """The levels worth considering now, cheapest first."""
        fidelities = self.study.fidelities
        return [
            level
            for level in (self._rungs() if fidelities.continuous else fidelities.levels)
            if level == fidelities.target or not self._hopeless(level)
            if fidelities.measured or self.affords(self.study.cost(level) or 0.0, level)
        ]

    def _hopeless(self, level: float) -> bool:
        tried = self.runs.ok[self.runs.levels == level]
        return len(tried) >= HOPELESS and not tried.any()

    def _rungs(self) -> list[float]:
        """The ends of the ladder, and two rungs between them, drawn afresh each step.

        With a free choice of setting, a search would rerun one point at settings a hair apart, to extrapolate from
        their difference. Until the target has been run, the dearest rung is not worth a try.
        """
        ladder = self.study.fidelities.ladder
        between = ladder[1 : -1 if (self.runs.levels == 1).any() else -2]
        return sorted({0.0, 1.0, *self.study.rng("rungs", self.study.next_id).permutation(between)[:2].tolist()})

    def score(
        self,
        gain: LevelGain | None,
        levels: Sequence[float],
        floor: float | None = None,
        moved: Callable[[Array], Array] | None = None,
    ) -> Score:
        """The log of expected gain per cost; minus infinity for a repeat, or a run that cannot be afforded.

        Without a `gain`, every run's is 1. A `floor` replaces the usual one. Runs below the target are made at
        `moved` of the values that are scored.
        """
        study, target = self.study, self.study.fidelities.target
        least = max(self.floor if floor is None else floor, 1e-300)
        repeats = [repeat_test(study, self.runs, level, bool(shows_noise(study, self.runs, level))) for level in levels]
        # Near the budget's end a search would seek out wherever the cost model errs low, so that is not believed.
        seen = [min(self.runs.costs[self._paid & (self.runs.levels == level)], default=0.0) for level in levels]

        def scores(values: Array) -> Array:
            features = study.space.features(values)
            result = np.array(gain(features, levels), dtype=float) if gain else np.zeros((len(values), len(levels)))
            # A cheap run is of no use where the target fails.
            at_target = self.log_success(features, target)
            cheap = moved(values) if moved and min(levels) < target else values
            cheap_features = features if cheap is values else study.space.features(cheap)
            for k, level in enumerate(levels):
                made, x = (values, features) if level == target else (cheap, cheap_features)
                costs = self.costs(x, level, deviations=1.0)
                chance = at_target if level == target else self.log_success(x, level)
                result[:, k] += SUCCESS_POWER * np.minimum(chance, at_target) - np.log(np.maximum(costs, least))
                result[repeats[k](made) | ~self.affords(np.maximum(costs, seen[k]), level), k] = -np.inf
            return result

        return scores
