"""Propagate the inputs' uncertainty through a simulator."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from mfbo import checks
from mfbo.api.options import Options, run_task
from mfbo.space import Fixed, Space
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.integrate import Integrate, IntegrationResult
from mfbo.tasks.integrate.settings import ByOutput


def integrate(
    simulator: Any,
    space: Any,
    *,
    budget: float,
    method: str = "auto",
    outputs: str | Sequence[str] | None = None,
    tolerance: ByOutput | None = None,
    sampling: str | None = None,
    emulator: bool | None = None,
    known_means: Mapping[Any, ByOutput] | None = None,
    pilot: int | None = None,
    correlations: CorrelationsLike = None,
    **options: Unpack[Options],
) -> IntegrationResult:
    """The expectation of the simulator's target level under the inputs' distribution, with an interval.

    Parameters
    ----------
    simulator
        A `Simulator`, or a function of x that costs 1.
    space
        A list or a dict of inputs: `scipy.stats` distributions, or variables, which are uniform. A
        stochastic simulator's may all be fixed numbers.
    budget
        The most that may be spent, in the units of the simulator's costs.
    method, outputs, tolerance, sampling, emulator, known_means, pilot, correlations
        See `mfbo.tasks.Integrate`.
    options
        See `Loop` and `Loop.run`.

    Returns
    -------
    IntegrationResult
        The `mean` and its `interval`, with the variance, probabilities, quantiles and Sobol indices on demand.
    """
    task = Integrate(
        method,
        outputs=outputs,
        tolerance=tolerance,
        sampling=sampling,
        emulator=emulator,
        known_means=known_means,
        pilot=pilot,
        correlations=correlations,
    )
    fixed = getattr(simulator, "stochastic", False) and isinstance(space, Mapping) and space
    if fixed and all(isinstance(name, str) and checks.is_number(value) for name, value in space.items()):
        space = Space({name: Fixed(value) for name, value in space.items()}, named=True)
    result: IntegrationResult = run_task(integrate, task, simulator, space, budget, options)
    if failed := sum(len(evaluation.ok) - int(evaluation.ok.sum()) for evaluation in result.study.evaluations):
        share = result.failed_share
        effect = (
            f"The interval is widened for the target's, {share:.1%} of its runs" if share else "None was the target's"
        )
        warnings.warn(
            f"{failed} of {sum(result.allocation.values())} runs failed, and were filled in from their neighbours. "
            f"{effect}. See result.history.",
            RuntimeWarning,
            stacklevel=2,
        )
    return result
