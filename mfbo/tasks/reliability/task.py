"""The reliability task."""

from typing import Any

from mfbo import checks
from mfbo.formulas import ConstraintsLike
from mfbo.space.copula import Correlations, CorrelationsLike
from mfbo.tasks.reliability.limits import Constraints
from mfbo.tasks.reliability.planner import ReliabilityPlanner
from mfbo.tasks.study import Study


class Reliability:
    """Estimate the probability that the target level breaches any constraint, under the inputs' distribution.

    It is the task of `mfbo.reliability`, for a `Loop`, and its result is a `ReliabilityResult`.

    Parameters
    ----------
    constraints
        What is safe: (low, high) for each output or formula, with None for an open end, such as
        `{"stress": (None, 250)}`. Failure is the breach of any one.
    tolerance
        Stop once the 95% interval's half-width is below this share of the probability, such as 0.1. By default the
        whole budget is spent.
    correlations
        Spearman's rank correlations by pair of inputs, such as `{("load", "span"): 0.6}`, for a Gaussian copula.

    Examples
    --------
    >>> task = mfbo.tasks.Reliability({"stress": (None, 250)})
    >>> loop = mfbo.Loop(task, {"load": stats.norm(10, 1)}, [1], budget=5, seed=0)
    >>> risk = loop.run(lambda x: {"stress": 20 * x["load"]})
    >>> round(risk.reliability_index, 1)
    2.5
    """

    def __init__(
        self,
        constraints: ConstraintsLike | None = None,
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
        """As `Task.describe`.

        :meta private:
        """
        # The tolerance is left out, so that a stored study can be resumed towards a finer one.
        return {"task": "reliability"} | self.constraints.describe() | self.correlations.describe()

    def planner(self, study: Study) -> ReliabilityPlanner:
        """As `Task.planner`.

        :meta private:
        """
        return ReliabilityPlanner(study, self.constraints, self.correlations, self.tolerance)
