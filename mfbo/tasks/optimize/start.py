"""An optimisation's starting design."""

from mfbo.tasks.base import Proposal
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.start import cheapest_level, next_start

#: Its cost in target runs: this much, and this much for each input.
START_COST = 0.45, 0.06


def starting_run(surrogate: OptimizationSurrogate) -> Proposal | None:
    """A design at the cheapest level only: the first run at the target is chosen."""
    worth = (START_COST[0] + START_COST[1] * surrogate.study.space.free.sum()) * surrogate.start_share
    return next_start(surrogate.study, surrogate.runs, surrogate.region, cheapest_level(surrogate, worth))
