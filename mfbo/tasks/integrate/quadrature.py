"""Multi-fidelity Bayesian quadrature: the integral of a model, whose runs are chosen to narrow that integral."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mfbo import models
from mfbo.acquisition.lookahead import look_ahead
from mfbo.acquisition.quadrature import variance_fall
from mfbo.acquisition.search import maximise
from mfbo.arrays import Array
from mfbo.estimators.grouped import Estimate
from mfbo.models.base import Fit, Model, State
from mfbo.models.hyperparameters import caution
from mfbo.models.kernel_means import Measure
from mfbo.models.linear_gp import LinearPosterior
from mfbo.models.posterior import Posterior
from mfbo.models.routing import default_model
from mfbo.models.smoothness import SmoothOrRough
from mfbo.models.training import Training
from mfbo.records import RunTable
from mfbo.space.region import Region
from mfbo.tasks.base import BUDGET_SPENT, Proposal, Stop, Wait
from mfbo.tasks.integrate.emulators import model_space
from mfbo.tasks.integrate.refinement import TOLERANCE_MET
from mfbo.tasks.integrate.samples import target_outputs
from mfbo.tasks.integrate.settings import Settings
from mfbo.tasks.market import Market, with_pending
from mfbo.tasks.start import farthest, next_start
from mfbo.tasks.study import Study

#: Each run costs a search and a factorisation, so no more are chosen. Larger budgets suit the sampling methods.
MOST_RUNS = 300
#: A cheap run is not counted as cheaper than the budget over this, or cheap levels would use up the runs.
RUNS_PER_BUDGET = 100
#: The target keeps this share of what is spent. A few runs fit almost any link, so the model would never ask for more.
TARGET_SHARE = 0.4
#: Up to this many target runs, the most probable link is overconfident, so the answer averages over this many draws.
FEW_RUNS, DRAWS = 30, 12


def doubt(posterior: Posterior) -> float:
    """By how much a linear model's errors on runs that it has not seen exceed what it expects."""
    if type(posterior) is not LinearPosterior:
        return 1.0
    errors, variances = posterior.kriging.leave_one_out()
    training = posterior.problem.training
    top = training.levels == training.fidelities.target
    # One error far beyond the largest that chance would give marks a kink, which a stationary kernel plays down.
    # The target's few runs may all be far from it, so the cheap ones are asked too.
    ratios = [
        max(squares.mean(), squares.max() / np.log(len(squares) + 2))
        for rows in (top, ~top)
        if len(squares := errors[rows] ** 2 / variances[rows])
    ]
    return float(np.sqrt(caution(int(top.sum())) * max(*ratios, 1.0)))


class Quadrature:
    """The model of one study, and its integrals."""

    def __init__(self, study: Study, settings: Settings) -> None:
        self.study, self.settings = replace(study, space=model_space(study)), settings
        self.names, self.target = target_outputs(study, settings), study.fidelities.target
        self.measure = Measure(self.study.space)
        self.memory = study.memory if isinstance(study.memory, dict) else {}

    @cached_property
    def runs(self) -> RunTable:
        return RunTable.of(self.study.everything, self.names, self.study.space)

    @cached_property
    def training(self) -> Training:
        return Training.of(self.runs, self.names, self.study.space, self.study.fidelities, self.study.noise)

    @cached_property
    def at_target(self) -> Array:
        """(n, outputs)"""
        return self.training.y[self.training.levels == self.target]

    @property
    def modelled(self) -> bool:
        return bool(self.names and np.isfinite(self.at_target).any(axis=0).all())

    def _fitted(self, usual: Model, start: State | None) -> Fit:
        # Slopes are in the user's units, which normal scores are not.
        model = self.study.model or default_model(replace(self.training, gradient=None), usual)
        return model.fit(self.training, self.study.rng("fit", len(self.study.evaluations)), start)

    @cached_property
    def steering(self) -> Fit:
        """The model that chooses runs: quick to refit, with exact integrals."""
        return self._fitted(SmoothOrRough("matern52", "matern32", margin=0.0, restarts=4), self.memory.get("fit"))

    @cached_property
    def fit(self) -> Fit:
        """The model that gives the answer."""
        return self._fitted(models.Automatic(DRAWS), None) if self.averages else self.steering

    @property
    def averages(self) -> bool:
        return self.study.model is None and len(self.at_target) <= FEW_RUNS

    @property
    def failed_share(self) -> float:
        ok = self.runs.ok[self.runs.levels == self.target]
        return float(1 - ok.mean()) if len(ok) else 0.0

    def mean(self, column: int) -> Estimate:
        if not self.modelled:
            return Estimate(np.nan, np.inf)
        observed = self.at_target[np.isfinite(self.at_target[:, column]), column]
        # The kernel's scale is itself an estimate from the target's few runs, which an average has partly allowed for.
        freedom = len(observed) + 1 if self.averages else max(len(observed) - 1, 1)
        return Estimate(*self._integral(self.fit.outputs[column]), freedom, self.failed_share * float(np.ptp(observed)))

    def _integral(self, posterior: Posterior) -> tuple[float, float]:
        """Its value and standard error."""
        integral = self.measure.integral(posterior, self.target, self.study.rng("integral"))
        return integral.mean, float(np.hypot(doubt(posterior) * np.sqrt(integral.variance), integral.numerical_error))

    def _meets_tolerance(self, fit: Fit, margin: float) -> bool:
        errors = [margin * self._integral(posterior)[1] for posterior in fit.outputs]
        return bool((errors <= self.settings.tolerances(self.names)).all())

    def propose(self, region: Region) -> Proposal | Stop | Wait:
        study = self.study
        if study.next_id >= MOST_RUNS:
            return Stop(f"quadrature's limit of {MOST_RUNS} runs was reached")
        market = Market(study, self.runs, self.memory.get("market"))
        waiting = any(request.level == self.target for request in study.pending)
        market.reserve = 0.0 if self.modelled or waiting else study.cost(self.target) or 0.0
        if not (levels := market.levels()):
            return BUDGET_SPENT
        if start := next_start(study, self.runs, region, self._start_sizes(levels)):
            return start
        if not self.modelled:
            if study.pending:
                return Wait()
            spread = farthest(study, self.runs, region, self.target)
            return Proposal(spread[0], self.target, "start") if len(spread) else Stop("every candidate has been run")
        judged = self.settings.tolerance and len(self.at_target) >= 3 + 2 * len(study.space.owners)
        # Without a margin, a study would stop at just the step where its model is most overconfident.
        if judged and self._meets_tolerance(self.steering, 2) and self._meets_tolerance(self.fit, 1):
            return TOLERANCE_MET
        least_cost = min(study.budget / RUNS_PER_BUDGET, (study.cost(self.target) or study.budget) / 8)
        if self.target in levels and study.committed(self.target) < TARGET_SHARE * study.committed():
            levels = [self.target]
        score = market.score(_Gain(self), levels, least_cost)
        values, column, best = maximise(score, region, self.runs.values[:0], study.rng("search", study.next_id))
        if best == -np.inf:
            return BUDGET_SPENT if study.fidelities.measured else Stop("every candidate has been run")
        cost = float(market.costs(study.space.features(values[None]), levels[column])[0])
        return Proposal(values, levels[column], cost=cost, memory={"fit": self.steering.state, "market": market.state})

    def _start_sizes(self, levels: Sequence[float]) -> dict[float, int]:
        """Enough of the cheapest level to see the shape, and enough of the others to compare them with it."""
        study, inputs = self.study, int(self.study.space.free.sum())
        sizes = {}
        for level in study.fidelities.levels if not study.fidelities.continuous else (0.0, 1.0):
            share = 0.5 if level == self.target else 0.2 / self.target
            most = 3 * inputs + 3 if level == 0 else inputs + 2
            sizes[level] = int(min(share * study.budget / (study.cost(level) or study.budget / 100), most))
        sizes[self.target] = max(sizes[self.target], 1)
        return {level: size for level, size in sizes.items() if size and level in levels}


class _Gain:
    """The fall in each output's variance, as a share of that variance, summed over outputs."""

    def __init__(self, quadrature: Quadrature) -> None:
        study, self.target = quadrature.study, quadrature.target
        self.own = study.acquisition
        self.posteriors = [with_pending(own, study, quadrature.runs) for own in quadrature.steering.outputs]
        rng = study.rng("integral", study.next_id)
        self.integrals = [quadrature.measure.integral(posterior, self.target, rng) for posterior in self.posteriors]
        self.variances = [integral.variance for integral in self.integrals] if len(self.integrals) > 1 else [1.0]

    def __call__(self, x: Array, levels: Sequence[float]) -> Array:
        if self.own is not None:
            looks = look_ahead(self.posteriors[0], x, levels, self.target)
            return np.column_stack([self.own(look) for look in looks])
        parts = zip(self.posteriors, self.integrals, self.variances, strict=True)
        return np.log(sum(variance_fall(p, integral, x, levels, self.target) / total for p, integral, total in parts))
