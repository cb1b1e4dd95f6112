"""Estimate a small probability of failure."""

import warnings
from os import PathLike

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.api.options import CALLER, checked_keywords, run_task
from mfbo.data import Data
from mfbo.formulas import ConstraintsLike
from mfbo.loop.loop import Callback
from mfbo.loop.workers import ExecutorLike
from mfbo.models.base import Model
from mfbo.simulators import SimulatorLike
from mfbo.space import SpaceLike
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.reliability import Reliability, ReliabilityResult


@checked_keywords
def reliability(
    simulator: SimulatorLike,
    space: SpaceLike,
    *,
    constraints: ConstraintsLike,
    budget: float,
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
) -> ReliabilityResult:
    """Estimate the probability that a simulator's outputs breach their limits, with an interval.

    Runs refine a Gaussian process near the boundary between safe and unsafe inputs, and the probability is found
    by sampling that model. So a rare failure takes few runs.

    Parameters
    ----------
    simulator
        A `Simulator` with its levels and their costs, or a bare function of x, which is one level of cost 1.
    space
        The inputs, in a dict by name or a list: `scipy.stats` distributions, ranges, which are uniform, or fixed
        numbers.
    constraints
        What is safe: (low, high) for each output or formula, with None for an open end, such as `{"stress": (None,
        250)}`. Failure is the breach of any one.
    budget
        The most that may be spent, in the units of the simulator's costs. With one that no study could use up, such as
        1e9, the study stops once it has converged.
    tolerance
        Stop once the 95% interval's half-width is below this share of the probability, such as 0.1. By default the
        whole budget is spent.
    correlations
        Spearman's rank correlations by pair of inputs, such as `{("load", "span"): 0.6}`, for a Gaussian copula.
    seed
        The same seed repeats a study that has one worker. By default it is the store's, or else a fresh one.
    data
        Runs already made, or the path of another study's store. They are free. By default they are those that the store
        was last given.
    model
        The surrogate: one of `mfbo.models`, or your own.
    acquisition
        None or "variance", which are the same. Other acquisitions are refused.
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
    ReliabilityResult
        The `probability` of failure and its `interval`, with the `design_point`, each input's `importance` and an
        `emulator`.

    Raises
    ------
    SimulatorError
        If the simulator seems broken, and not just failing at some inputs. `last_result` has the runs so far.
    StoreError
        If `store` cannot be written, is in use, or holds the runs of another simulator.

    See Also
    --------
    integrate : For means, variances and quantiles.
    minimize : For a design that is safe with a given probability.

    Examples
    --------
    The load exceeds 13 with probability 0.00135:

    >>> def beam(x):
    ...     return {"stress": 20 * x["load"]}
    >>> risk = mfbo.reliability(beam, {"load": stats.norm(10, 1)}, constraints={"stress": (None, 260)},
    ...                         budget=8, seed=0)
    >>> round(risk.probability, 3)
    0.001
    """
    task = Reliability(constraints, tolerance, correlations)
    result: ReliabilityResult = run_task(task, locals())
    if failed := sum(not evaluation.ok.all() for evaluation in result.study.evaluations):
        warnings.warn(
            f"{failed} of {len(result.study.evaluations)} runs gave no answer, so they count as neither safe nor "
            f"unsafe. Inputs like theirs that seem safe have the probability {result.unverified:.2g}, which is added "
            "to the interval's upper end. If a failed run means a failed design, return a value beyond the limit. "
            "See result.history.",
            RuntimeWarning,
            stacklevel=CALLER,
        )
    return result
