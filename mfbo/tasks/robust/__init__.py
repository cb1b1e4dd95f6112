"""The best design when some inputs are uncertain: robust and reliability-based optimisation."""

from mfbo.tasks.robust.planner import RobustOptimizer
from mfbo.tasks.robust.requirements import Requirements, Risk
from mfbo.tasks.robust.result import RobustResult

__all__ = ["Requirements", "Risk", "RobustOptimizer", "RobustResult"]
