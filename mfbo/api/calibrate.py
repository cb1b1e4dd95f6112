"""Infer a simulator's inputs from measurements."""

import warnings
from collections.abc import Callable
from typing import Any, Unpack

from mfbo.api.options import Options, run_task
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.calibrate import Calibrate, CalibrationResult, CalibrationWarning


def calibrate(
    simulator: Any,
    prior: Any,
    observed: Any = None,
    *,
    budget: float,
    noise_std: Any = None,
    noise_covariance: Any = None,
    discrepancy: Any = None,
    log_likelihood: Callable[[Any], float] | None = None,
    method: str = "auto",
    emulator: bool | None = None,
    chains: int = 8,
    tolerance: float | None = None,
    correlations: CorrelationsLike = None,
    **options: Unpack[Options],
) -> CalibrationResult:
    """The posterior of x, given measurements of the simulator's target level.

    It issues a `CalibrationWarning` when the answer should not be trusted yet.

    Parameters
    ----------
    simulator
        A `Simulator`, or a function of x that costs 1.
    prior
        A list or a dict of variables: `scipy.stats` distributions, or ranges, which are uniform.
    budget
        The most that may be spent, in the units of the simulator's costs.
    observed, noise_std, noise_covariance, discrepancy, log_likelihood, method, emulator, chains, tolerance
        See `mfbo.tasks.Calibrate`.
    correlations
        The prior's rank correlations, such as {("load", "span"): 0.6}.
    options
        See `Loop` and `Loop.run`.

    Returns
    -------
    CalibrationResult
        The posterior's `samples`, with their `summary`, `interval` and `warnings`.
    """
    task = Calibrate(
        observed,
        noise_std,
        noise_covariance=noise_covariance,
        discrepancy=discrepancy,
        log_likelihood=log_likelihood,
        method=method,
        emulator=emulator,
        chains=chains,
        tolerance=tolerance,
        correlations=correlations,
    )
    result = run_task(calibrate, task, simulator, prior, budget, options)
    try:
        if result.warnings:
            warnings.warn(" ".join(result.warnings), CalibrationWarning, stacklevel=2)
    except BaseException as error:
        vars(error)["result"] = result
        raise
    return result
