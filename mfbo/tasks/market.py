"""Turn any task's gain into a choice of run. Only here do cost, repeats and the chance of failure apply."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mfbo import models
from mfbo.acquisition.search import Score
from mfbo.arrays import Array
from mfbo.fidelities import ContinuousFidelity, Fidelities
from mfbo.models import Posterior, Training
from mfbo.models.routing import default_model
from mfbo.records import RunTable
from mfbo.space import Real, Space
from mfbo.tasks.costs import HOPELESS
from mfbo.tasks.repeats import repeat_test, shows_noise
from mfbo.tasks.study import Study

#: (n, width) features and k levels -> (n, k) log gains.
LevelGain = Callable[[Array, Sequence[float]], Array]
#: A failure teaches little, and a classifier is optimistic where it has seen none, so its chance counts this often.
CAUTION = 3.0
#: Neighbouring settings of a continuous fidelity that a task may run differ in cost by this factor.
RUNG = 3.2


def hopeless(runs: RunTable, level: float) -> bool:
    tried = runs.ok[runs.levels == level]
    return len(tried) >= HOPELESS and not tried.any()


def with_pending(posterior: Posterior, study: Study, failed: RunTable | None = None) -> Posterior:
    """The posterior with nothing left to learn from the pending runs, nor from the `failed` ones among some runs."""
    values = [request.values for request in study.pending]
    levels = [np.full(len(request), request.level) for request in study.pending]
    if failed is not None and not failed.ok.all():
        values.append(failed.values[~failed.ok])
        levels.append(failed.levels[~failed.ok])
    return posterior.condition(study.space.features(np.vstack(values)), np.concatenate(levels)) if values else posterior


class Market:
    """What runs cost and how likely they are to succeed, at one step.

    `warm` is the `state` of the last step's market. `reserve` is budget that runs below the target must leave.
    """

    def __init__(self, study: Study, runs: RunTable, warm: Any = None, reserve: float = 0.0) -> None:
        self.study, self.runs, self.reserve = study, runs, reserve
        self.warm: dict[str, Any] = warm or {}
        self.state: dict[str, Any] = {}

    def _fit(self, purpose: str, training: Training, kernel: str) -> Posterior:
        rng = self.study.rng(purpose, len(self.study.evaluations))
        fit = default_model(training, models.CoKriging(kernel, restarts=2)).fit(training, rng, self.warm.get(purpose))
        self.state[purpose] = fit.state
        return fit.outputs[0]

    @cached_property
    def _success(self) -> Posterior | None:
        """A regression on +1 and -1, with the level as one more input, since levels tend to fail in the same places."""
        runs, space = self.runs, self.study.space
        if runs.ok.all():
            return None
        widened = Space(dict(zip(space.names, space.variables, strict=True)) | {"": Real(0, 1)}, named=True)
        training = Training(
            self._with_level(space.features(runs.values), runs.levels),
            np.zeros(len(runs.ok)),
            np.where(runs.ok, 1.0, -1.0)[:, None],
            np.full((len(runs.ok), 1), np.nan),
            Fidelities((0,)),
            widened,
        )
        return self._fit("success", training, "matern32")

    def _with_level(self, features: Array, levels: Any) -> Array:
        return np.column_stack(
            [features, np.broadcast_to(0.1 * levels / max(self.study.fidelities.target, 1), len(features))]
        )

    def log_success(self, features: Array, level: float) -> Array:
        if self._success is None:
            return np.zeros(len(features))
        mean, variance = self._success.moments(self._with_level(features, level), 0)
        return special.log_ndtr(mean / np.sqrt(variance + self._success.noise_variance(0)))

    @cached_property
    def _paid(self) -> Array:
        """Which runs tell of a cost that was not declared."""
        return self.runs.ok & (self.runs.sources >= len(self.study.given)) & bool(self.study.fidelities.measured)

    @cached_property
    def _log_cost(self) -> Posterior | None:
        runs, fidelities, paid = self.runs, self.study.fidelities, self._paid
        if not paid.any():
            return None
        costs = np.log(np.maximum(runs.costs, 1e-9 * self.study.budget))[:, None]
        table = replace(runs, outputs=np.where(paid[:, None], costs, np.nan), noise_std=costs * np.nan, gradient=None)
        return self._fit("cost", Training.of(table, ["cost"], self.study.space, fidelities, {}), "matern52")

    def costs(self, features: Array, level: float, caution: float = 0.0) -> Array:
        """The expected cost of runs, raised by `caution` standard deviations where it is uncertain."""
        if self._log_cost is None:
            return np.full(len(features), self.study.cost(level) or 0.0)
        mean, variance = self._log_cost.moments(features, level)
        return np.exp(mean + caution * np.sqrt(np.minimum(variance + self._log_cost.noise_variance(level), 0.25)))

    def levels(self) -> list[float]:
        """The levels worth considering now, cheapest first."""
        study, fidelities = self.study, self.study.fidelities
        levels = list(fidelities.levels)
        if isinstance(fidelities, ContinuousFidelity):
            levels = self._rungs(fidelities)
        return [
            level
            for level in levels
            if level == fidelities.target or not hopeless(self.runs, level)
            if fidelities.measured or self._affordable(study.cost(level), level)
        ]

    def _rungs(self, fidelities: ContinuousFidelity) -> list[float]:
        """A range's two ends, and two rungs of a ladder between them, drawn afresh each step.

        With a free choice of setting, a search would rerun one point at settings a hair apart, to extrapolate from
        their difference. Until the target has been run, the dearest rung is not worth a try.
        """
        grid = np.array(fidelities.snap(np.linspace(0, 1, 33) ** 2))
        anywhere = self.study.space.features(self.runs.values[:1])
        costs = np.array(
            [fidelities.cost(level) or self.costs(anywhere, level).sum() or level + 0.01 for level in grid]
        )
        wanted = costs[-1] / RUNG ** np.arange(1 if (self.runs.levels == 1).any() else 2, 12)
        wanted = self.study.rng("rungs", self.study.next_id).permutation(wanted[wanted > 2 * costs[0]])[:2]
        return sorted({0.0, 1.0, *grid[np.abs(np.log(costs / wanted[:, None])).argmin(axis=1)].tolist()})

    def _affordable(self, cost: Any, level: float) -> Any:
        return self.study.affords(cost + (0 if level == self.study.fidelities.target else self.reserve))

    def score(self, gain: LevelGain, levels: Sequence[float], least_cost: float = 0.0) -> Score:
        """The log of expected gain per cost, with no run counted as cheaper than `least_cost`."""
        study = self.study
        repeats = [repeat_test(study, self.runs, level, bool(shows_noise(study, self.runs, level))) for level in levels]

        # Near the budget's end a search would seek out wherever the cost model errs low, so that is not believed.
        floors = [min(self.runs.costs[self._paid & (self.runs.levels == level)], default=0.0) for level in levels]

        def scores(values: Array) -> Array:
            features = study.space.features(values)
            result = np.array(gain(features, levels), dtype=float)
            # A cheap run is of no use where the target fails.
            at_target = self.log_success(features, study.fidelities.target)
            for k, level in enumerate(levels):
                costs = self.costs(features, level, caution=1.0)
                chance = at_target if level == study.fidelities.target else self.log_success(features, level)
                result[:, k] += CAUTION * np.minimum(chance, at_target) - np.log(
                    np.maximum(costs, least_cost or 1e-300)
                )
                result[repeats[k](values) | ~self._affordable(np.maximum(costs, floors[k]), level), k] = -np.inf
            return result

        return scores
