"""The surrogate of a study: its runs at one step, and the models of their outputs, costs and failures."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mfbo import models
from mfbo.acquisition.search import maximise
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.models import Fit, Model, Posterior, Training
from mfbo.models.base import State
from mfbo.models.routing import default_model
from mfbo.records import RunTable, output_names
from mfbo.space.region import Region
from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Proposal, Stop
from mfbo.tasks.costs import CostModel, LevelGain
from mfbo.tasks.failures import FailureModel
from mfbo.tasks.repeats import shows_noise
from mfbo.tasks.result import emulator_of
from mfbo.tasks.study import Study

#: Raise it when a model's state changes its meaning: stored studies then refit from the beginning.
WARM_START_FORM = 5
#: A level's first runs find its basins, which rounds and stale hyperparameters would miss. So up to this many, each is
#: chosen singly and calls for a refit.
FEW_RUNS = 100


class Surrogate:
    """Everything is worked out on demand, from the study alone; `study.memory` only warms the fits.

    A task overrides what differs for it: `names`, `training`, `usual_model`, `reserve` and the two attributes.
    """

    #: Whether the model is of no use until the target has been run. If not, any two runs will do.
    needs_target = True
    #: About how many cheap runs the task can use. It sets the cost floor.
    cheap_runs = 1000
    #: The default model keeps its hyperparameters until some level's runs, or their range, grow by this share.
    refit_growth = 0.0

    def __init__(self, study: Study, region: Region) -> None:
        self.study, self.region, self.target = study, region, study.fidelities.target
        self.memory: State = study.memory if isinstance(study.memory, dict) else {}

    def __getstate__(self) -> dict[str, Any]:
        # Results are pickled without what can be computed again.
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The outputs to model. One that only `data=` has could never be learnt, so the simulator's runs decide."""
        own, given = output_names([e for e in self.study.evaluations if e.ok.any()]), output_names(self.study.given)
        return given if not own or len(own) == len(given) == 1 else own

    @cached_property
    def runs(self) -> RunTable:
        return RunTable.of(self.study.everything, self.names, self.study.space)

    @property
    def modelled_runs(self) -> RunTable:
        """The `runs` as the models of outputs and failures see them."""
        return self.runs

    @cached_property
    def training(self) -> Training:
        study = self.study
        return Training.of(self.modelled_runs, self.names, study.space, study.fidelities, study.noise, study.stochastic)

    @cached_property
    def noisy(self) -> bool | None:
        """Whether the target is noisy; None when nothing tells."""
        return shows_noise(self.study, self.runs, self.target)

    @property
    def modelled(self) -> bool:
        """Whether there is enough to fit."""
        known = np.isfinite(self.runs.outputs)
        enough = known[self.runs.levels == self.target].any(axis=0) if self.needs_target else known.sum(axis=0) >= 2
        return bool(self.names and enough.all())

    @property
    def awaits_target(self) -> bool:
        """Whether a run at the target is pending."""
        return any(request.level == self.target for request in self.study.pending)

    @property
    def usual_model(self) -> Model:
        """The task's default, unless the runs are very many or have gradients."""
        return models.Automatic()

    @cached_property
    def model(self) -> Model:
        return self.study.model or default_model(self.training, self.usual_model)

    @cached_property
    def _identity(self) -> State:
        return {"model": f"{WARM_START_FORM} {self.model!r}", "runs": _checksum(self.training)}

    @property
    def warm_start(self) -> State | None:
        """The last step's state, unless it came from another model or release."""
        return self.memory["fit"] if self.memory.get("model") == self._identity["model"] else None

    @cached_property
    def _keeps_hyperparameters(self) -> bool:
        """Whether the runs are those that the warm start was fitted to, and at most a few more."""
        if self.warm_start is None or not (fitted := self.memory.get("fitted")) or self.study.model:
            return False
        training, before = self.training, dict(fitted["counts"])
        kept = np.zeros(len(training), bool)
        for level in np.unique(training.levels):
            rows, old = np.flatnonzero(training.levels == level), int(before.get(level, 0))
            growth = self.refit_growth if old >= FEW_RUNS else 0.0
            if len(rows) > (1 + growth) * old:
                return False
            # A value far outside the others may change their scale, or show a feature of another size.
            if (_ranges(training.y[rows]) > (1 + growth) * _ranges(training.y[rows[:old]])).any():
                return False
            kept[rows[:old]] = True
        return _checksum(training.rows(kept)) == fitted["runs"]

    @property
    def _fitted_to(self) -> State:
        if self._keeps_hyperparameters:
            return self.memory["fitted"]
        counts = np.column_stack(np.unique(self.training.levels, return_counts=True))
        return {"counts": counts.tolist(), "runs": self._identity["runs"]}

    @cached_property
    def fit(self) -> Fit:
        """The model that chooses runs."""
        start = self.warm_start
        if start is not None and (self.memory["runs"] == self._identity["runs"] or self._keeps_hyperparameters):
            return self.model.restore(self.training, start)
        return self.model.fit(self.training, self.study.rng("fit", len(self.training)), start)

    def moments(self, features: Array, level: float) -> tuple[Array, Array]:
        """Means and variances, each (n, outputs)."""
        return self.fit.moments(features, level)

    def conditioned(self, posteriors: Sequence[Posterior]) -> Sequence[Posterior]:
        """With nothing left to learn from the pending runs, nor where runs have failed."""
        failed, pending = ~self.modelled_runs.ok, self.study.pending
        values = np.vstack([*(request.values for request in pending), self.runs.values[failed]])
        levels = np.concatenate([*(np.full(len(r), r.level) for r in pending), self.runs.levels[failed]])
        if not len(values):
            return posteriors
        return [posterior.condition(self.study.space.features(values), levels) for posterior in posteriors]

    @cached_property
    def posteriors(self) -> Sequence[Posterior]:
        """Each output's, `conditioned`."""
        return self.conditioned(self.fit.outputs)

    @cached_property
    def emulator(self) -> Emulator:
        """The model that the user gets."""
        study = self.study
        if not self.names:
            raise ValueError("There is no emulator yet, as no run has succeeded.")
        return emulator_of(study, self.names)

    @property
    def reserve(self) -> float:
        """What cheap runs must leave of the budget: the one target run without which there is no model."""
        return 0.0 if self.modelled or self.awaits_target else self.study.cost(self.target) or 0.0

    @cached_property
    def failures(self) -> FailureModel:
        return FailureModel(self.study, self.modelled_runs, self.memory.get("success"))

    @cached_property
    def cost_model(self) -> CostModel:
        def log_success(features: Array, level: float) -> Array:
            # Only on demand: a task's `failures` may need its fit, and which levels can be afforded does not.
            return self.failures.log_success(features, level)

        return CostModel(self.study, self.runs, log_success, self.reserve, self.cheap_runs, self.memory.get("cost"))

    @cached_property
    def levels(self) -> list[float]:
        """Those worth considering now, cheapest first."""
        return self.cost_model.levels()

    def target_is_due(self, share: float) -> bool:
        """Whether the target has had less than `share` of the spending. Only it shows if a cheap level misleads."""
        floor = self.cost_model.floor
        behind = self.study.committed(self.target, floor) < share * self.study.committed(None, floor)
        return behind and self.target in self.levels

    def remember(self) -> State:
        """The next step's warm start."""
        states = {"fit": self.fit.state, "cost": self.cost_model.state, "success": self.failures.state}
        return self._identity | states | ({"fitted": self._fitted_to} if self.refit_growth else {})

    def proposal(self, values: Array, level: float, origin: str = "search") -> Proposal:
        """A run at (dim,) `values`, with its expected cost and the warm start."""
        cost = self.cost_model.costs(self.study.space.features(values[None]), level)[0]
        return Proposal(values, level, origin, float(cost), memory=self.remember())

    def best_run(self, gain: LevelGain, levels: Sequence[float], anchors: Array | None = None) -> Proposal | Stop:
        """The run in the region with most `gain` per cost. `anchors` are values worth looking near."""
        study, anchors = self.study, self.runs.values[:0] if anchors is None else anchors
        score = self.cost_model.score(gain, levels)
        values, column, best = maximise(score, self.region, anchors, study.rng("search", study.next_id))
        if best == -np.inf:
            return BUDGET_SPENT if study.fidelities.measured else EXHAUSTED
        return self.proposal(values, levels[column])


def _checksum(training: Training) -> int:
    return zlib.crc32(training.x.tobytes() + training.y.tobytes())


def _ranges(y: Array) -> Array:
    return np.nan_to_num(np.fmax.reduce(y) - np.fmin.reduce(y))
