"""Estimate a small probability of failure."""

import warnings
from collections.abc import Mapping
from typing import Any, Unpack

from mfbo.api.options import Options, run_task
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.reliability import Reliability, ReliabilityResult


def reliability(
    simulator: Any,
    space: Any,
    *,
    constraints: Mapping[Any, tuple[float | None, float | None]],
    budget: float,
    tolerance: float | None = None,
    correlations: CorrelationsLike = None,
    **options: Unpack[Options],
) -> ReliabilityResult:
    """The probability that the simulator's target level breaches any of `constraints`, with an interval.

    Parameters
    ----------
    simulator
        A `Simulator`, or a function of x that costs 1.
    space
        A list or a dict of inputs: `scipy.stats` distributions, variables, which are uniform, or fixed numbers.
    constraints, tolerance, correlations
        See `mfbo.tasks.Reliability`.
    budget
        The most that may be spent, in the units of the simulator's costs.
    options
        See `Loop` and `Loop.run`.

    Returns
    -------
    ReliabilityResult
        With `probability`, `interval(level)`, `design_point`, `importance` and `emulator`.
    """
    task = Reliability(constraints, tolerance, correlations)
    result: ReliabilityResult = run_task(reliability, task, simulator, space, budget, options)
    if failed := sum(not evaluation.ok.all() for evaluation in result.study.evaluations):
        warnings.warn(
            f"{failed} of {len(result.study.evaluations)} runs gave no answer, so they count as neither safe nor "
            f"unsafe. Inputs like theirs that seem safe have the probability {result.unverified:.2g}, which is added "
            "to the interval's upper end. If a failed run means a failed design, return a value beyond the limit. "
            "See result.history.",
            RuntimeWarning,
            stacklevel=2,
        )
    return result
