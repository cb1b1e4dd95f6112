"""What an emulation knows at one step: its runs, its models and how wrong they are. All is worked out on demand."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import qmc

from mfbo import models
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.models.base import Fit
from mfbo.models.routing import default_model
from mfbo.models.training import Training
from mfbo.records import RunTable, output_names
from mfbo.space.region import Region
from mfbo.tasks.emulate.aim import Aim
from mfbo.tasks.market import Market
from mfbo.tasks.repeats import shows_noise
from mfbo.tasks.study import Study

#: The integral over the space is a mean over this many points, drawn afresh for each plan; more for a reported error.
REFERENCE, REPORTED = 256, 2048
#: The model's own error is scaled by its record on this many of the latest target runs, and trusted after the fewest.
LATEST_CHECKS, FEWEST_CHECKS = 6, 3
#: Forecasts are made at the least certain points, so they may miss by this many times the accuracy asked for.
LEEWAY = 1.5
REPEATS = 4
#: Choosing runs needs fewer draws of the hyperparameters than intervals do.
STEERING_DRAWS = 6
#: A level's shape is known once its error is below this share of its spread.
RESOLVED = 0.15
#: No run counts as cheaper than the lesser of these shares of the budget and of a target run. Otherwise a level that
#: is nearly free would be run without end.
LEAST_OF_BUDGET, LEAST_OF_TARGET = 1e-3, 0.02


class Knowledge:
    def __init__(self, study: Study, aim: Aim, region: Region) -> None:
        self.study, self.aim, self.region = study, aim, region
        self.target = study.fidelities.target
        self.memory: dict[str, Any] = study.memory or {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Outputs that only `data=` has could never be learnt, so the simulator's own runs decide."""
        own, seen = output_names([e for e in self.study.evaluations if e.ok.any()]), output_names(self.study.given)
        return self.aim.names(seen if not own or len(own) == len(seen) == 1 else own)

    @cached_property
    def runs(self) -> RunTable:
        return RunTable.of(self.study.everything, self.names, self.study.space)

    @cached_property
    def training(self) -> Training:
        return Training.of(self.runs, self.names, self.study.space, self.study.fidelities, self.study.noise)

    @property
    def modelled(self) -> bool:
        """Whether every output has a run at the target level."""
        at_target = self.runs.outputs[self.runs.levels == self.target]
        return bool(self.names and np.isfinite(at_target).any(axis=0).all())

    @property
    def waiting(self) -> bool:
        return any(request.level == self.target for request in self.study.pending)

    @cached_property
    def market(self) -> Market:
        # Cheap runs must leave enough for the one target run without which there is no emulator.
        reserve = 0.0 if self.modelled or self.waiting else self.study.cost(self.target) or 0.0
        return Market(self.study, self.runs, self.memory.get("market"), reserve)

    @cached_property
    def least_cost(self) -> float:
        return min(LEAST_OF_BUDGET * self.study.budget, LEAST_OF_TARGET * (self.study.cost(self.target) or np.inf))

    @cached_property
    def fit(self) -> Fit:
        """The model that chooses runs."""
        study = self.study
        model = study.model or default_model(self.training, models.Automatic(draws=STEERING_DRAWS))
        return model.fit(self.training, study.rng("fit", len(study.evaluations)), self.memory.get("state"))

    @cached_property
    def emulator(self) -> Emulator:
        """The model that the user gets."""
        study = self.study
        if not self.names:
            raise ValueError("There is no emulator yet, as no run has succeeded.")
        return Emulator.fitted(
            study.model, study.everything, self.names, study.space, study.fidelities, study.noise, study.seed
        )

    def spread_out(self, count: int, rng: np.random.Generator) -> Array:
        """Features of up to `count` points that follow the inputs' distributions, where the target is likely to run."""
        region, space = self.region, self.study.space
        if region.members is not None or region.constraints:
            features = space.features(region.sample(count, rng))
        else:
            features = space.features(space.from_unit(qmc.Sobol(space.dim, seed=rng).random(count)))
        likely = self.market.log_success(features, self.target) > np.log(0.5)
        return features[likely] if likely.sum() >= 16 else features

    @cached_property
    def reference(self) -> Array:
        return self.spread_out(REFERENCE, self.study.rng("reference", self.study.next_id))

    @cached_property
    def checks(self) -> Array:
        """(checks, 2, outputs): how far the latest target runs missed their forecasts, and the forecasts' own std."""
        rows = [
            (e.select(self.names)[0] - e.request.tag["mean"], e.request.tag["std"])
            for e in self.study.evaluations
            if e.request.tag and e.ok.all() and len(e.request.tag["mean"]) == len(self.names)
        ]
        return np.nan_to_num(np.reshape(rows[-LATEST_CHECKS:], (-1, 2, len(self.names))))

    def errors(self, fit: Fit, reference: Array) -> tuple[Array, Array]:
        """Each output's root mean square error over the space, and its standard deviation there.

        The error is the model's own, raised if its latest forecasts missed by more than it said they would. It is not
        raised above those misses, which came from fewer runs and at the least certain points.
        """
        means, variances = _moments(fit, reference, self.target)
        own = squared = variances.mean(axis=1)
        if len(self.checks):
            misses, stds = self.checks.transpose(1, 0, 2)
            raised = np.minimum(own * ((misses / stds) ** 2).mean(axis=0), (misses**2).mean(axis=0))
            squared = np.maximum(own, raised)
        return np.sqrt(squared), np.sqrt(means.var(axis=1) + own + 1e-300)

    @cached_property
    def steering_errors(self) -> tuple[Array, Array]:
        return self.errors(self.fit, self.reference)

    @cached_property
    def reported_errors(self) -> tuple[Array, Array]:
        return self.errors(self.emulator.fit, self.spread_out(REPORTED, self.study.rng("reported")))

    @cached_property
    def _settled(self) -> Array:
        """Outputs that have never varied while others have. Models stay unsure of them, which no run will cure."""
        constant = np.nanmax(self.training.y, axis=0) == np.nanmin(self.training.y, axis=0)
        return constant & ~constant.all()

    @cached_property
    def log_weights(self) -> Array:
        """Each output's variance counts against its tolerance, or if no accuracy is asked for, against its spread."""
        spreads = self.steering_errors[1]
        tolerances = self.aim.tolerances(self.names, spreads)
        return np.where(self._settled, -np.inf, -2 * np.log(np.where(np.isfinite(tolerances), tolerances, spreads)))

    def unresolved(self, level: float) -> bool:
        """Whether the model has yet to learn the shape of some output at `level`."""
        means, variances = _moments(self.fit, self.reference, level)
        return bool(((variances.mean(axis=1) > RESOLVED**2 * means.var(axis=1)) & ~self._settled).any())

    def committed(self, level: float | None = None) -> float:
        return self.study.committed(level, self.least_cost)

    def meets(self, errors: Array, spreads: Array) -> bool:
        """Whether an accuracy was asked for and these errors are within it."""
        return self.aim.stops and bool(((errors <= self.aim.tolerances(self.names, spreads)) | self._settled).all())

    @property
    def borne_out(self) -> bool:
        """Whether the latest forecasts, noise aside, came near the accuracy asked for."""
        if len(self.checks) < FEWEST_CHECKS:
            return False
        noise = np.array([own.noise_variance(self.target) for own in self.fit.outputs])
        excess = (self.checks[-FEWEST_CHECKS:, 0] ** 2).mean(axis=0) - noise
        return self.meets(np.sqrt(np.maximum(excess, 0)) / LEEWAY, self.steering_errors[1])

    def repeat(self) -> Array | None:
        """Values to run again at a noisy target, while too few repeats show how noisy. A model could fit it all."""
        study, runs = self.study, self.runs
        known = not np.isnan(self.training.noise_std[self.training.levels == self.target]).any()
        if known or not shows_noise(study, runs, self.target):
            return None
        made = runs.values[(runs.levels == self.target) & runs.ok & self.region.allows(runs.values)]
        taken = np.vstack([made, *(request.values for request in study.pending if request.level == self.target)])
        places, counts = np.unique(taken, axis=0, return_counts=True)
        return places[counts.argmin()] if len(taken) and len(taken) - len(places) < REPEATS else None


def _moments(fit: Fit, features: Array, level: float) -> Array:
    """(2, outputs, n): means and variances."""
    return np.array([own.moments(features, level) for own in fit.outputs]).transpose(1, 0, 2)
