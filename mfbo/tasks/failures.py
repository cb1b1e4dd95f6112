"""Where runs fail: a classifier of their success, with the level as one more input."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.classifier import Classifier
from mfbo.gp.training import thinned
from mfbo.models.base import State
from mfbo.records import RunTable
from mfbo.tasks.study import Study

#: The evidence chooses one of each. Lengthscales, per root of the inputs: from a flat boundary to scattered islands.
LENGTHSCALES = (1.5, 0.5, 0.15, 0.05)
#: Variances of the noise: from a sharp boundary to runs that fail at random.
NOISES = (1e-8, 1e-2, 1.0)
#: Their prior. A solver mostly fails for a reason that lies in its inputs, and a blurred edge is the rarest case.
NOISE_PRIOR = (0.88, 0.02, 0.1)
#: From the cheapest level to the target, in lengthscales: from levels that fail alike to unrelated ones.
LEVEL_DISTANCES = (0.05, 0.5, 3.0)
MOST_LABELS = 400
#: Positions in those three.
Choice = tuple[int, int, int]


class FailureModel:
    """The chance that a run succeeds, given `runs`, or only those at one `level`. `start` is an earlier `state`."""

    def __init__(self, study: Study, runs: RunTable, start: State | None = None, level: float | None = None) -> None:
        self.study, self.runs, self.start = study, runs, start or {}
        self._rows = np.arange(len(runs.levels)) if level is None else np.flatnonzero(runs.levels == level)

    def _scaled(self, features: Array, levels: Array | float, choice: Choice) -> Array:
        space, target = self.study.space, self.study.fidelities.target
        lengthscale = LENGTHSCALES[choice[0]] * space.spread * np.sqrt(space.free.sum())
        heights = np.broadcast_to(LEVEL_DISTANCES[choice[2]] * levels / max(target, 1), len(features))
        return np.column_stack([(features - 0.5) / lengthscale, heights])

    @cached_property
    def _fit(self) -> tuple[Choice, Classifier] | None:
        """Climb through the choices, from the last step's. That is kept until the runs have grown by a tenth."""
        runs, rows = self.runs, self._rows
        if runs.ok[rows].all():
            return None
        rows = rows[thinned(2 * runs.levels[rows] + runs.ok[rows], MOST_LABELS, self.study.rng("labels"))]
        ok, levels, features = runs.ok[rows], runs.levels[rows], self.study.space.features(runs.values[rows])
        sizes = len(LENGTHSCALES), len(NOISES), len(LEVEL_DISTANCES) if np.ptp(levels) else 1

        @cache
        def classifier(choice: Choice) -> Classifier:
            return Classifier(self._scaled(features, levels, choice), np.where(ok, 1.0, -1.0), NOISES[choice[1]])

        def log_posterior(choice: Choice) -> float:
            return classifier(choice).log_evidence + np.log(NOISE_PRIOR[choice[1]])

        best, before = tuple(self.start.get("choice", (0, 0, 0))), None
        while best != before and self._searches:
            near = [choice for choice in np.ndindex(sizes) if np.count_nonzero(np.subtract(choice, best)) == 1]
            best, before = max([best, *near], key=log_posterior), best
        return best, classifier(best)

    @property
    def _searches(self) -> bool:
        return len(self.runs.ok) >= 1.1 * self.start.get("searched", 0)

    @property
    def state(self) -> State | None:
        if self._fit is None:
            return None
        return {"choice": list(self._fit[0]), "searched": len(self.runs.ok)} if self._searches else self.start

    def log_success(self, features: Array, level: float) -> Array:
        """(n,)"""
        if self._fit is None:
            return np.zeros(len(features))
        choice, classifier = self._fit
        return classifier.log_probability(self._scaled(features, level, choice))


class TargetFailures(FailureModel):
    """Only the target's own runs say where it fails: a cheap level's failures must not rule out what it allows.

    The rows `also` count as failed too.
    """

    def __init__(self, study: Study, runs: RunTable, start: State | None, also: Sequence[int] = ()) -> None:
        super().__init__(study, runs, start)
        ok = runs.ok & ~np.isin(np.arange(len(runs.ok)), also)
        self._target = FailureModel(study, replace(runs, ok=ok), level=study.fidelities.target)

    def log_success(self, features: Array, level: float) -> Array:
        if level == self.study.fidelities.target:
            return self._target.log_success(features, level)
        return super().log_success(features, level)
