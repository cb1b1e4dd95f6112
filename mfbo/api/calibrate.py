"""Infer a simulator's inputs from measurements."""

import warnings
from collections.abc import Callable
from os import PathLike

from numpy.typing import ArrayLike

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.api.options import CALLER, checked_keywords, run_task
from mfbo.data import Data
from mfbo.formulas.measurements import MeasurementsLike
from mfbo.loop.loop import Callback
from mfbo.loop.workers import ExecutorLike
from mfbo.models.base import Model
from mfbo.simulators import SimulatorLike
from mfbo.space import SpaceLike
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.calibrate import Calibrate, CalibrationResult, CalibrationWarning
from mfbo.tasks.calibrate.task import SizeLike


@checked_keywords
def calibrate(
    simulator: SimulatorLike,
    prior: SpaceLike,
    observed: MeasurementsLike | None = None,
    *,
    budget: float,
    noise_std: SizeLike | None = None,
    noise_covariance: ArrayLike | None = None,
    discrepancy: SizeLike | tuple[SizeLike, ArrayLike] | None = None,
    log_likelihood: Callable[..., float] | None = None,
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
    observed
        The measurements, in the form of the simulator's answer: a number, a vector, or a dict with some of its outputs.
        A DataFrame holds repeated measurements, a row for each.
    budget
        The most that may be spent, in the units of the simulator's costs. With one that no study could use up, such as
        1e9, the study stops once it has converged.
    noise_std
        The standard deviation of their Gaussian noise: one number, one per measurement, or a dict by output. In place
        of a number, a `scipy.stats` distribution infers it under that prior, and None under a vague one.
    noise_covariance
        In place of `noise_std`, a matrix over the measurements, in their order.
    discrepancy
        How far the real world may lie from the simulator: a standard deviation in the forms of `noise_std`, one prior
        for it, a covariance matrix, or a tuple of a standard deviation or prior and a correlation matrix.
    log_likelihood
        In place of all these, a function of one run's outputs. It may return minus infinity. Only MLDA takes it.
    method
        "emulator" for tens of runs at the target level; "mlda" (multilevel delayed acceptance MCMC) for exact samples
        from hundreds or more; or "auto".
    emulator
        Whether an emulator is trained first and serves as MLDA's free coarsest level. By default it is when the budget
        is too small to find the posterior without, or there is `data`.
    chains
        How many chains MLDA runs. That many workers can be kept busy at the target level.
    tolerance
        Stop early once the error of every posterior mean is below this many posterior standard deviations.
    correlations
        The prior's rank correlations by pair of inputs, such as {("load", "span"): 0.6}.
    seed
        The same seed repeats a study that has one worker. By default it is the store's, or else a fresh one.
    data
        Runs already made, or the path of another study's store. They are free. By default they are those that the store
        was last given.
    model
        The emulator's model: one of `mfbo.models`, or your own.
    acquisition
        Must be None. Calibration chooses its runs by a rule of its own.
    max_runs
        The most runs that may be made, at all levels together.
    max_seconds
        The wall-clock time after which no run starts.
    store
        A file that keeps every request and result. If it holds runs of this simulator, the study resumes with them,
        whatever was asked before. Only one study at a time may use it.
    workers
        How many runs to make at once: on local processes, or on `executor`. One runs in the calling thread.
    executor
        A `concurrent.futures.Executor` or a Dask `Client`. By default all of its workers are used.
    progress
        Whether to show a progress bar; by default, on terminals and in notebooks.
    callback
        Called with the result so far after each run. Raising `StopIteration` ends the study, once the runs in flight
        are in.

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
