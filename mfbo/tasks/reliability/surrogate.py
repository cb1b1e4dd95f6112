"""A reliability study's surrogate, and the failure probability that it gives."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mfbo.estimators.rare import RAREST
from mfbo.records import RunTable
from mfbo.space import Fixed, Real, Space
from mfbo.tasks.reliability.estimate import REPORTED, STEERING, FailureEstimate
from mfbo.tasks.reliability.event import Event
from mfbo.tasks.reliability.limits import Constraints, Limit
from mfbo.tasks.reliability.region import WidenedRegion
from mfbo.tasks.reliability.unverified import UnverifiedRegion
from mfbo.tasks.study import Study
from mfbo.tasks.uncertain import UncertainSurrogate


def spanning(study: Study) -> Space:
    """The space to model: an input that is held now, but that earlier runs varied, is a range over their values."""
    space, values = study.space, RunTable.of(study.given, (), study.space).values
    variables = dict(zip(space.names, space.variables, strict=True))
    for name, column in zip(space.names, values.T, strict=True):
        if isinstance(held := variables[name], Fixed) and (column != held.value).any():
            variables[name] = Real(float(column.min(initial=held.value)), float(column.max(initial=held.value)))
    return Space(variables, space.named)


class ReliabilitySurrogate(UncertainSurrogate[Limit]):
    def __init__(self, study: Study, region: WidenedRegion, constraints: Constraints) -> None:
        super().__init__(replace(study, space=spanning(study)), region, constraints)
        self.copula = region.copula

    @cached_property
    def steering_event(self) -> Event:
        return Event(self.fit, self.training, self.terms, self.copula)

    @cached_property
    def reported_event(self) -> Event:
        return Event(self.emulator.fit, self.emulator.training, self.terms, self.copula)

    @cached_property
    def steering(self) -> FailureEstimate:
        """By the model that chooses runs."""
        return FailureEstimate.of(self.steering_event, STEERING, self.study.rng("steering", self.study.next_id))

    @cached_property
    def reported(self) -> FailureEstimate:
        """By the emulator that the user gets."""
        return FailureEstimate.of(self.reported_event, REPORTED, self.study.rng("reported"))

    @cached_property
    def unverified(self) -> float:
        return UnverifiedRegion.of(self, self.reported_event, 8192).probability

    def interval(self, level: float) -> tuple[float, float]:
        """The reported one. Its upper end counts as failure what no run can verify."""
        low, high = self.reported.interval(level)
        return low, float(np.clip(high + self.unverified, RAREST, 1))
