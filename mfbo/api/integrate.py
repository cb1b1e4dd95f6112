"""Propagate the inputs' uncertainty through a simulator."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypeGuard

from mfbo import checks
from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.api.options import CALLER, checked_keywords, run_task
from mfbo.data import Data
from mfbo.fidelities import Fidelity
from mfbo.loop.loop import Callback
from mfbo.loop.workers import ExecutorLike
from mfbo.models.base import Model
from mfbo.simulators import SimulatorLike
from mfbo.space import Fixed, Space, SpaceLike
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.integrate import Integrate, IntegrationResult
from mfbo.tasks.integrate.settings import ByOutput


@checked_keywords
def integrate(
    simulator: SimulatorLike,
    space: SpaceLike,
    *,
    budget: float,
    method: str = "auto",
    outputs: str | Sequence[str] | None = None,
    tolerance: ByOutput | None = None,
    sampling: str | None = None,
    emulator: bool | None = None,
    known_means: Mapping[Fidelity, ByOutput] | None = None,
    pilot: int | None = None,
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
) -> IntegrationResult:
    """Estimate the mean of a simulator's outputs under uncertain inputs, with an interval.

    Cheap levels reduce the error: by multi-fidelity Monte Carlo, or by Bayesian quadrature when the budget buys few
    runs of the target level.

    Parameters
    ----------
    simulator
        A `Simulator` with its levels and their costs, or a bare function of x, which is one level of cost 1.
    space
        The inputs, in a dict by name or a list: `scipy.stats` distributions, ranges, which are uniform, or fixed
        numbers. A stochastic simulator's may all be fixed.
    budget
        The most that may be spent, in the units of the simulator's costs. With one that no study could use up, such as
        1e9, the study stops once it has converged.
    method
        "auto"; Bayesian "quadrature"; plain ("mc"), multi-fidelity ("mfmc") or multilevel ("mlmc") Monte Carlo; or the
        multilevel best linear unbiased estimator ("mlblue").
    outputs
        The name, or names, of the outputs to integrate. By default, all.
    tolerance
        Stop once the standard error is below this; a dict gives one for each output. With "mlmc" it bounds the root
        mean squared error, and finer levels are run only as the bias needs them.
    sampling
        "sobol" (scrambled replicates) or "random". "auto" uses the first, and the named methods the second.
    emulator
        Whether emulators serve as control variates, each fitted to other runs than those that correct it. "auto" uses
        them, and the named methods do not.
    known_means
        The exact means of cheap levels, by fidelity, which make them control variates. For "auto" and "mc".
    pilot
        The number of inputs at which every level is run to plan the rest. By default it follows from the budget.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.
    seed
        The same seed repeats a study that has one worker. By default it is the store's, or else a fresh one.
    data
        Runs already made, or the path of another study's store. They are free. By default they are those that the store
        was last given.
    model
        The model behind quadrature and the emulators: one of `mfbo.models`, or your own.
    acquisition
        Only with `method="quadrature"`: a function from a `LookAhead` to log gains, in place of the fall in the
        integral's variance.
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
    IntegrationResult
        The `mean` and its `interval`, with the variance, probabilities, quantiles and Sobol indices on demand.

    Raises
    ------
    SimulatorError
        If the simulator seems broken, and not just failing at some inputs. `last_result` has the runs so far.
    StoreError
        If `store` cannot be written, is in use, or holds the runs of another simulator.

    See Also
    --------
    reliability : For a small probability of failure.
    propagate : The same statistics from an emulator alone.

    Examples
    --------
    >>> levels = [lambda x: x["load"] ** 2 + 0.1 * x["load"], lambda x: x["load"] ** 2]
    >>> simulator = mfbo.Simulator(levels, costs=[0.05, 1], vectorized=True)
    >>> result = mfbo.integrate(simulator, {"load": stats.norm(3, 1)}, budget=200, method="mfmc", seed=0)
    >>> round(result.mean)
    10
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
    if getattr(simulator, "stochastic", False) and _is_all_fixed(space):
        space = Space({name: Fixed(value) for name, value in space.items()}, named=True)
    result: IntegrationResult = run_task(task, locals())
    if failed := sum(len(evaluation.ok) - int(evaluation.ok.sum()) for evaluation in result.study.evaluations):
        share = result.failed_share
        effect = (
            f"The interval is widened for the target's, {share:.1%} of its runs" if share else "None was the target's"
        )
        warnings.warn(
            f"{failed} of {sum(result.allocation.values())} runs failed, and were filled in from their neighbours. "
            f"{effect}. See result.history.",
            RuntimeWarning,
            stacklevel=CALLER,
        )
    return result


def _is_all_fixed(space: SpaceLike) -> TypeGuard[Mapping[str, float]]:
    entries = space.items() if isinstance(space, Mapping) else ()
    return bool(entries) and all(isinstance(name, str) and checks.is_number(value) for name, value in entries)
