"""An emulation's surrogate, and how wrong it is."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from mfbo import models
from mfbo.arrays import Array
from mfbo.models.base import Fit, Model
from mfbo.space import Space
from mfbo.space.copula import CorrelatedSpace
from mfbo.space.region import Region
from mfbo.tasks.emulate.aim import Aim
from mfbo.tasks.penalties import without_penalties
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

#: The integral over the space is a mean over this many points, drawn afresh for each round; more for a reported error.
REFERENCE, REPORTED = 256, 2048
#: The model's own error is scaled by its record on this many of the latest target runs, and trusted after the fewest.
LATEST_CHECKS, FEWEST_CHECKS = 6, 3
#: Forecasts are made at the least certain points, so they may miss by this many times the accuracy asked for.
LEEWAY = 1.5
#: Repeated runs that measure a noisy target's noise, before an accuracy is believed.
REPEATS = 4
#: Choosing runs needs fewer draws of the hyperparameters than intervals do.
STEERING_DRAWS = 6
#: A level's shape is known once its error is below this share of its spread.
RESOLVED = 0.15


class EmulationSurrogate(Surrogate):
    def __init__(self, study: Study, region: Region, aim: Aim, joint: Space) -> None:
        """`joint` is the study's space, with any correlations."""
        super().__init__(study, region)
        self.aim, self.joint = aim, joint
        self.study = without_penalties(study, self.names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.aim.names(super().names)

    @property
    def usual_model(self) -> Model:
        return models.Automatic(draws=STEERING_DRAWS)

    def _typical_values(self, count: int, rng: np.random.Generator) -> Array:
        region, joint = self.region, self.joint
        if region.members is None and not region.constraints:
            return joint.from_unit(qmc.Sobol(joint.dim, seed=rng).random(count))
        if isinstance(joint, CorrelatedSpace):
            drawn = joint.sample(16 * count, rng)
            if len(allowed := drawn[region.allows(drawn)]) >= 16:
                return allowed[:count]
        return region.sample(count, rng)

    def spread_out(self, count: int, rng: np.random.Generator) -> Array:
        """Features of up to `count` points that follow the inputs' distributions, where the target is likely to run."""
        features = self.study.space.features(self._typical_values(count, rng))
        likely = self.failures.log_success(features, self.target) > np.log(0.5)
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

    @cached_property
    def vectors(self) -> Sequence[range]:
        """The columns of each curve or field."""
        return models.ReducedBasis.vectors(self.training)

    def pooled(self, variances: Array) -> Array:
        """(outputs,), with each vector's mean for its entries: one that hardly varies is not to be held to that."""
        variances = variances.copy()
        for columns in self.vectors:
            variances[columns] = variances[columns].mean()
        return variances

    def errors(self, fit: Fit, reference: Array) -> tuple[Array, Array]:
        """Each output's root mean square error over the space, and its standard deviation there.

        The error is the model's own, raised if its latest forecasts missed by more than it said they would. It is not
        raised above those misses, which came from fewer runs and at the least certain points.
        """
        means, variances = fit.moments(reference, self.target)
        own = squared = variances.mean(axis=0)
        if len(self.checks):
            misses, stds = self.checks.transpose(1, 0, 2)
            raised = np.minimum(own * ((misses / stds) ** 2).mean(axis=0), (misses**2).mean(axis=0))
            squared = np.maximum(own, raised)
        return np.sqrt(squared), np.sqrt(self.pooled(means.var(axis=0) + own) + 1e-300)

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

    @property
    def latent_log_weights(self) -> Array:
        """Each of the fit's latents counts by the variance that it gives the outputs."""
        x, count = self.reference[:32], len(self.fit.latents)
        shares = self.fit.spread(x, self.target, np.tile(np.eye(count)[:, None], (1, len(x), 1))).mean(axis=1)
        return special.logsumexp(self.log_weights, b=shares, axis=1)

    def unresolved(self, level: float) -> bool:
        """Whether the model has yet to learn the shape of some output at `level`."""
        means, variances = self.fit.moments(self.reference, level)
        errors, spreads = self.pooled(variances.mean(axis=0)), self.pooled(means.var(axis=0))
        return bool(((errors > RESOLVED**2 * spreads) & ~self._settled).any())

    def meets(self, errors: Array, spreads: Array) -> bool:
        """Whether an accuracy was asked for and these errors are within it."""
        return self.aim.stops and bool(((errors <= self.aim.tolerances(self.names, spreads)) | self._settled).all())

    @property
    def borne_out(self) -> bool:
        """Whether the latest forecasts, noise aside, came near the accuracy asked for."""
        if len(self.checks) < FEWEST_CHECKS:
            return False
        excess = (self.checks[-FEWEST_CHECKS:, 0] ** 2).mean(axis=0) - self.fit.noise_variances(self.target)
        return self.meets(np.sqrt(np.maximum(excess, 0)) / LEEWAY, self.steering_errors[1])

    def repeat(self) -> Array | None:
        """Values to run again at a noisy target, while too few repeats show how noisy. A model could fit it all."""
        study, runs = self.study, self.runs
        known = not np.isnan(self.training.noise_std[self.training.levels == self.target]).any()
        if known or not self.noisy:
            return None
        made = runs.values[(runs.levels == self.target) & runs.ok & self.region.allows(runs.values)]
        taken = np.vstack([made, *(request.values for request in study.pending if request.level == self.target)])
        places, counts = np.unique(taken, axis=0, return_counts=True)
        return places[counts.argmin()] if len(taken) and len(taken) - len(places) < REPEATS else None
