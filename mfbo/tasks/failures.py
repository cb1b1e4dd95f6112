"""Where runs fail: a regression on +1 and -1, whose probit is the chance of success.

It is the least-squares classifier of Rasmussen and Williams (2006), section 6.5.
"""

from functools import cached_property

import numpy as np
from scipy import special

from mfbo import models
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.models import Fit, Training
from mfbo.models.base import State
from mfbo.models.routing import default_model
from mfbo.records import RunTable
from mfbo.space import Real, Space
from mfbo.tasks.study import Study

#: The level is one more input, with this range beside the others' 1: levels tend to fail in the same places.
LEVEL_RANGE = 0.1


class FailureModel:
    """The chance that a run succeeds, given `runs`. `start` is the `state` of an earlier step's model."""

    def __init__(self, study: Study, runs: RunTable, start: State | None = None) -> None:
        self.study, self.runs, self.start = study, runs, start

    def _with_level(self, features: Array, levels: Array | float) -> Array:
        column = LEVEL_RANGE * levels / max(self.study.fidelities.target, 1)
        return np.column_stack([features, np.broadcast_to(column, len(features))])

    @cached_property
    def _fit(self) -> Fit | None:
        runs, space = self.runs, self.study.space
        if runs.ok.all():
            return None
        labels = np.where(runs.ok, 1.0, -1.0)[:, None]
        training = Training(
            self._with_level(space.features(runs.values), runs.levels),
            np.zeros(len(labels)),
            labels,
            np.full_like(labels, np.nan),
            Fidelities((0,)),
            Space(dict(zip(space.names, space.variables, strict=True)) | {"": Real(0, 1)}, named=True),
        )
        model = default_model(training, models.CoKriging("matern32", restarts=2))
        return model.fit(training, self.study.rng("success", len(self.study.evaluations)), self.start)

    @property
    def state(self) -> State | None:
        return self._fit.state if self._fit else None

    def log_success(self, features: Array, level: float) -> Array:
        """(n,)"""
        if self._fit is None:
            return np.zeros(len(features))
        posterior = self._fit.outputs[0]
        mean, variance = posterior.moments(self._with_level(features, level), 0)
        return special.log_ndtr(mean / np.sqrt(variance + posterior.noise_variance(0)))
