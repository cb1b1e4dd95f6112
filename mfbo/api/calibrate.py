"""Infer a simulator's inputs from measurements."""

import warnings
from collections.abc import Callable
from typing import Any, Unpack

from os import PathLike

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.api.options import CALLER, Callback, ExecutorLike, checked_keywords, run_task
from mfbo.data import Data
from mfbo.formulas import ConstraintsLike, ObjectiveLike
from mfbo.formulas.measurements import MeasurementsLike
from mfbo.models.base import Model
from mfbo.simulators import SimulatorLike
from mfbo.space import InputConstraintsLike, PointsLike, SpaceLike
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.calibrate import Calibrate, CalibrationResult, CalibrationWarning


@checked_keywords
def calibrate(
    simulator: SimulatorLike,
    prior: SpaceLike,
    observed: MeasurementsLike | None = None,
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
    seed: int | None = None,
    data: Data | str | PathLike | None = None,
    model: Model | None = None,
    acquisition: AcquisitionLike = None,
    max_runs: int | None = None,
    max_seconds: float | None = None,
    store: str | PathLike | None = None,
    workers: int | None = None,
    executor: ExecutorLike = None,
    progress: bool | None = None,
    callback: Callback = None,
) -> CalibrationResult:
    """Infer a simulator's inputs from measurements, as a Bayesian posterior.

    A small budget trains an emulator where the posterior lies. A large one samples the posterior exactly, by
    multilevel delayed acceptance (MLDA). A `CalibrationWarning` is issued when the answer should not be trusted yet.

    Parameters
    ----------
    simulator
        A `Simulator` with its levels and their costs, or a bare function of x, which is one level of cost 1.
    prior
        The unknown inputs, in a dict by name or a list: `scipy.stats` distributions, or ranges, which are uniform.
    model
        The emulator's model: one of `mfbo.models`, or your own.
    acquisition
        Must be None. Calibration chooses its runs by a rule of its own.

    Returns
    -------
    CalibrationResult
        The posterior's `samples`, with their `summary`, `interval` and `warnings`.

    Raises
    ------
    SimulatorError
        If the simulator seems broken, and not just failing at some inputs. `last_result` has the runs so far.
    StoreError
        If `store` cannot be written, is in use, or holds the runs of another simulator.

    See Also
    --------
    Misfit : For the best fit alone, which takes fewer runs.

    Examples
    --------
    >>> def spring(x):
    ...     return np.array([1.0, 2.0, 3.0]) * x["compliance"]
    >>> posterior = mfbo.calibrate(spring, {"compliance": (0, 1)}, [0.4, 0.8, 1.2], noise_std=0.05, budget=8, seed=0)
    >>> round(float(posterior.samples["compliance"].mean()), 1)
    0.4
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
    result = run_task(task, locals() | {"space": prior})
    try:
        if result.warnings:
            warnings.warn(" ".join(result.warnings), CalibrationWarning, stacklevel=CALLER)
    except BaseException as error:
        vars(error)["result"] = result
        raise
    return result
