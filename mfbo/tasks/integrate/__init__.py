"""Integration: the target level's expectation under the inputs' distribution, and what else follows from its runs."""

from mfbo.estimators.distribution import Statistic
from mfbo.tasks.integrate.result import IntegrationResult
from mfbo.tasks.integrate.task import Integrate

__all__ = ["Integrate", "IntegrationResult", "Statistic"]
