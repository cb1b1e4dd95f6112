"""Multi-fidelity Bayesian quadrature: the integral of a model, whose runs are chosen to narrow that integral."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mfbo import models
from mfbo.acquisition.lookahead import look_ahead
from mfbo.acquisition.quadrature import variance_fall
from mfbo.arrays import Array
from mfbo.estimators.errors import NOTHING, UNSEEN, Estimate, can_meet_tolerance, unseen_jump
from mfbo.gp.posterior import Posterior
from mfbo.models.base import Fit, Model
from mfbo.models.kernel_means import Measure
from mfbo.models.quadrature import MaternCoKriging, error_ratio
from mfbo.models.routing import default_model
from mfbo.space.region import Region
from mfbo.tasks.base import Proposal, Stop, Wait
from mfbo.tasks.costs import LevelGain
from mfbo.tasks.integrate.emulators import model_space
from mfbo.tasks.integrate.settings import TOLERANCE_MET, Settings
from mfbo.tasks.start import every_level, opening
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate
from mfbo.tasks.thinning import some_runs

#: Each run costs a search and a factorisation, so no more are chosen. Larger budgets suit the sampling methods.
MOST_RUNS = 300
#: The target keeps this share of what is spent. A few runs fit almost any link, so the model would never ask for more.
TARGET_SHARE = 0.4
#: Up to this many target runs, the most probable link is overconfident, so the answer averages over this many draws.
FEW_RUNS, DRAWS = 30, 12


class Quadrature(Surrogate):
    """The model of one study, and its integrals."""

    cheap_runs = MOST_RUNS // 3

    def __init__(self, study: Study, region: Region, settings: Settings) -> None:
        self.settings, self.measure = settings, Measure(model_space(study))
        # Runs where the inputs never go tell little of the integral, yet would set the kernel for those that do.
        given = some_runs(study.given, [self.measure.is_typical(e.request.values) for e in study.given])
        self.set_aside = sum(len(e.ok) for e in study.given) - sum(len(e.ok) for e in given)
        super().__init__(replace(study, space=self.measure.space, given=given), region)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.settings.integrated(self.study)

    @cached_property
    def model(self) -> Model:
        # Slopes are in the user's units, which normal scores are not.
        return self.study.model or default_model(replace(self.training, gradient=None), MaternCoKriging())

    def at_target(self, column: int) -> Array:
        values = self.runs.outputs[self.runs.levels == self.target, column]
        return values[np.isfinite(values)]

    @property
    def averages(self) -> bool:
        return isinstance(self.model, MaternCoKriging) and len(self.at_target(0)) <= FEW_RUNS

    @cached_property
    def answer(self) -> Fit:
        """The fit whose integral is reported. The one that chooses runs is quicker, and has exact integrals."""
        rng = self.study.rng("answer", len(self.training))
        return models.Automatic(DRAWS).fit(self.training, rng, None) if self.averages else self.fit

    @property
    def failed_share(self) -> float:
        ok = self.runs.ok[self.runs.levels == self.target]
        return float(1 - ok.mean()) if len(ok) else 0.0

    def _integral(self, posterior: Posterior) -> tuple[float, float]:
        """Its value and standard error."""
        integral = self.measure.integral(posterior, self.target, self.study.rng("integral"))
        return integral.mean, math.hypot(error_ratio(posterior) * np.sqrt(integral.variance), integral.numerical_error)

    def mean(self, column: int) -> Estimate:
        if not self.modelled:
            return NOTHING
        (value, error), seen = self._integral(self.answer.outputs[column]), self.at_target(column)
        # An average is not checked against runs left out, so it may not claim less error than the fit that is.
        error = max(error, self._integral(self.fit.outputs[column])[1]) if self.averages else error
        unseen = UNSEEN * unseen_jump(seen) / len(seen) if len(seen) > 1 else 0.0
        # The kernel's scale is itself an estimate from the target's few runs, which an average has partly allowed for.
        freedom = len(seen) + 1 if self.averages else max(len(seen) - 1, 1)
        return Estimate(value, math.hypot(error, unseen), freedom, self.failed_share * float(np.ptp(seen)))

    def _meets_tolerance(self) -> bool:
        limits = [(k, limit) for k, limit in enumerate(self.settings.tolerances(self.names)) if np.isfinite(limit)]
        # The target's runs must outnumber its hyperparameters. Without a margin on the fit that chose them, a study
        # would stop at just the step where that fit is most overconfident.
        fewest = 3 + 2 * len(self.study.space.owners)
        return (
            all(len(self.at_target(k)) >= fewest and can_meet_tolerance(self.at_target(k)) for k, _ in limits)
            and all(self._integral(self.fit.outputs[k])[1] <= limit / 2 for k, limit in limits)
            and all(self.mean(k).error <= limit for k, limit in limits)
        )

    def propose(self) -> Proposal | Stop | Wait:
        if self.study.next_id >= MOST_RUNS:
            return Stop(f"quadrature's limit of {MOST_RUNS} runs was reached")
        if start := opening(self, every_level(self)):
            return start
        if self.settings.tolerance and self._meets_tolerance():
            return TOLERANCE_MET
        return self.best_run(self._gain(), [self.target] if self.target_is_due(TARGET_SHARE) else self.levels)

    def _gain(self) -> LevelGain:
        """The user's own; or the fall in each output's variance, as a share of that variance, summed over outputs."""
        posteriors, target, rng = self.posteriors, self.target, self.study.rng("integral", self.study.next_id)
        own: Any = self.study.acquisition
        if own is not None:
            return lambda x, levels: np.column_stack([own(at) for at in look_ahead(posteriors[0], x, levels, target)])
        integrals = [self.measure.integral(posterior, target, rng) for posterior in posteriors]
        variances = [integral.variance for integral in integrals] if len(integrals) > 1 else [1.0]

        def gain(x: Array, levels: Sequence[float]) -> Array:
            parts = zip(posteriors, integrals, variances, strict=True)
            return np.log(sum(variance_fall(p, integral, x, levels, target) / total for p, integral, total in parts))

        return gain
