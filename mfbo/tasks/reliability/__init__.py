"""The probability that a simulator's outputs breach their limits."""

from mfbo.tasks.reliability.result import ReliabilityResult
from mfbo.tasks.reliability.task import Reliability

__all__ = ["Reliability", "ReliabilityResult"]
