"""Design problems on third-party solvers, each with a cheap level that the solver's own users reach for.

The models are small, so that many studies can be run. Costs are therefore assigned, near the ratios that such pairs of
models have at production size. A solver is imported when it is first run.
"""

from benchmarks.optimisation.problems.real import (
    bracket,
    coating,
    cracker,
    fast_charge,
    grating,
    rankine,
    servo,
    solar_farm,
    wind_farm,
)

PROBLEMS = [module.PROBLEM for module in (bracket, coating, fast_charge, grating, rankine, solar_farm)]
#: Set aside before any contestant had run. Report on them; do not tune on them or study their traces.
HELD_OUT = [module.PROBLEM for module in (cracker, servo, wind_farm)]
