"""A reliability study's surrogate, and the failure probability that it gives."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from mfbo import models
from mfbo.arrays import Array
from mfbo.estimators.rare import RAREST, ImportanceDensity, Tail, subset_simulation
from mfbo.formulas import MissingOutput
from mfbo.models.base import Model
from mfbo.records import output_names
from mfbo.tasks.penalties import without_penalties
from mfbo.tasks.reliability.estimate import REPORTED, STEERING, FailureEstimate
from mfbo.tasks.reliability.event import Event
from mfbo.tasks.reliability.limits import Constraints, Limit
from mfbo.tasks.reliability.region import WidenedRegion
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

#: Choosing runs needs fewer draws of the hyperparameters than intervals do.
STEERING_DRAWS = 4


class ReliabilitySurrogate(Surrogate):
    cheap_runs = 300

    def __init__(self, study: Study, region: WidenedRegion, constraints: Constraints) -> None:
        super().__init__(study, region)
        self.copula, self.constraints = region.copula, constraints
        self.study = without_penalties(study, self.names)

    @cached_property
    def _bound(self) -> tuple[tuple[str, ...], list[Limit]]:
        """There are no limits until every output that they use has been seen, as a cheap level may lack some."""
        seen, space = Surrogate(self.study, self.region).names, self.study.space
        for names in filter(None, [seen, output_names([e for e in self.study.everything if e.ok.any()])]):
            with suppress(MissingOutput):
                return self.constraints.bind(names, space)
        return self.constraints.cheap_needs(seen, space) if seen else (), []

    @property
    def modelled(self) -> bool:
        return bool(self.limits) and super().modelled

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._bound[0]

    @property
    def limits(self) -> list[Limit]:
        return self._bound[1]

    @property
    def usual_model(self) -> Model:
        return models.Automatic(draws=STEERING_DRAWS)

    @cached_property
    def steering_event(self) -> Event:
        return Event(self.fit, self.training, self.limits, self.copula)

    @cached_property
    def reported_event(self) -> Event:
        return Event(self.emulator.fit, self.emulator.training, self.limits, self.copula)

    @cached_property
    def steering(self) -> FailureEstimate:
        """By the model that chooses runs."""
        return FailureEstimate.of(self.steering_event, STEERING, self.study.rng("steering", self.study.next_id))

    @cached_property
    def reported(self) -> FailureEstimate:
        """By the emulator that the user gets."""
        return FailureEstimate.of(self.reported_event, REPORTED, self.study.rng("reported"))

    def _success_margin(self, points: Array) -> Array:
        features = self.study.space.features(self.copula.values(points))
        return self.failures.log_success(features, self.target) - np.log(0.5)

    @cached_property
    def unverified(self) -> float:
        """The probability of inputs that the emulator takes for safe, but where a run would most likely fail."""
        if self.runs.ok.all():
            return 0.0
        rng, failed = self.study.rng("unverified"), self.copula.coordinates(self.runs.values[~self.runs.ok])
        found = subset_simulation(self._success_margin, self.copula.dim, rng)
        density = ImportanceDensity.covering([[found], [Tail(failed, 1.0, True)]], rng)
        points, weights = density.sample(4096, rng)
        if not (rows := self._success_margin(points) < 0).any():
            return 0.0
        safe = [self.reported_event.expected_margin(limit, points[rows]) >= 0 for limit in self.limits]
        return float(weights[rows] @ np.all(safe, axis=0))

    def interval(self, level: float) -> tuple[float, float]:
        """The reported one. Its upper end counts as failure what no run can verify."""
        low, high = self.reported.interval(level)
        return low, float(np.clip(high + self.unverified, RAREST, 1))
