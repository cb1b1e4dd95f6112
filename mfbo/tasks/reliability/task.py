"""The reliability task."""

from collections.abc import Mapping
from typing import Any

from mfbo import checks
from mfbo.space.copula import Correlations, CorrelationsLike
from mfbo.tasks.reliability.limits import Constraints
from mfbo.tasks.reliability.planner import ReliabilityPlanner
from mfbo.tasks.study import Study


class Reliability:
    """Find the probability that the target level breaches any of `constraints`, under the inputs' distribution.

    Parameters
    ----------
    constraints
        What is safe: (low, high) for each output or formula, with None for an open end.
    tolerance
        Stop once the 95% interval's half-width is below this share of the probability, such as 0.1.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.
    """

    def __init__(
        self,
        constraints: Mapping[Any, tuple[float | None, float | None]] | None = None,
        tolerance: float | None = None,
        correlations: CorrelationsLike = None,
    ) -> None:
        self.constraints, self.correlations = Constraints.of(constraints), Correlations.of(correlations)
        self.tolerance = None if tolerance is None else checks.positive("tolerance", tolerance)
        if self.tolerance is not None and self.tolerance > 1:
            raise ValueError(f"tolerance is a share of the probability, such as 0.1 for 10%, not {tolerance!r}.")

    def __repr__(self) -> str:
        return f"Reliability({self.constraints.describe()['constraints']})"

    def describe(self) -> dict[str, Any]:
        # The tolerance is left out, so that a stored study can be resumed towards a finer one.
        return {"task": "reliability"} | self.constraints.describe() | self.correlations.describe()

    def planner(self, study: Study) -> ReliabilityPlanner:
        return ReliabilityPlanner(study, self.constraints, self.correlations, self.tolerance)
