"""Find the best inputs for a simulator."""

from os import PathLike

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.api.options import checked_keywords, run_task
from mfbo.data import Data
from mfbo.formulas import ConstraintsLike, ObjectiveLike
from mfbo.loop.loop import Callback
from mfbo.loop.workers import ExecutorLike
from mfbo.models.base import Model
from mfbo.simulators import SimulatorLike
from mfbo.space import InputConstraintsLike, PointsLike, SpaceLike
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.optimize import Maximize, Minimize, OptimizationResult
from mfbo.tasks.robust import RobustResult


@checked_keywords
def minimize(
    simulator: SimulatorLike,
    space: SpaceLike,
    *,
    budget: float,
    objective: ObjectiveLike = None,
    constraints: ConstraintsLike = None,
    input_constraints: InputConstraintsLike = None,
    tolerance: float | None = None,
    quantile: float | None = None,
    chance: float | None = None,
    correlations: CorrelationsLike = None,
    x0: PointsLike | None = None,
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
) -> OptimizationResult | RobustResult:
    """Minimise an expensive simulator by multi-fidelity Bayesian optimisation.

    Each step fits a Gaussian process to the runs of all levels, and chooses the input and the level whose run is
    worth most for its cost. The answer is always a run at the target level.

    Parameters
    ----------
    simulator
        A `Simulator` with its levels and their costs, or a bare function of x, which is one level of cost 1.
    space
        The inputs: a dict by name or a list of `(low, high)`, `Real`, `Integer` or `Categorical`; or a `Pool` of
        candidates. The simulator gets a dict, an array or a row to match. A `scipy.stats` distribution is an uncertain
        input, which is not chosen.
    budget
        The most that may be spent, in the units of the simulator's costs. With one that no study could use up, such as
        1e9, the study stops once it has converged.
    objective
        An output's name, when the simulator returns a dict, or a formula of the outputs and the named inputs: text such
        as `"drag / lift"`, a function of a dict of them, or a `Misfit`. `{"drag": "min", "lift": "max"}` asks for the
        Pareto front of two or three.
    constraints
        Limits `(low, high)` on outputs or formulas at the target level, with None for an open end, such as `{"lift -
        9.81 * mass": (0, None)}`.
    input_constraints
        SciPy's constraint objects, or functions of x that return True where it is allowed. No run violates them.
    tolerance
        Stop early once the expected improvement is below this, in the objective's units (or in hypervolume).
    quantile
        Where some inputs are distributions, optimise this quantile of the objective over them, and not its mean.
    chance
        Where some inputs are distributions, the probability with which each constraint must hold, such as 0.999.
    correlations
        Rank correlations between distributions, such as `{("load", "span"): 0.6}`.
    x0
        The design in use today, or a list of them. Each is run first, at the target, so the answer is never worse.
    seed
        The same seed repeats a study that has one worker. By default it is the store's, or else a fresh one.
    data
        Runs already made, or the path of another study's store. They are free. By default they are those that the store
        was last given.
    model
        The surrogate: one of `mfbo.models`, or your own. The default is a Gaussian process made for optimisation.
    acquisition
        How a run is valued: "improvement" (the default), "entropy", "knowledge", one of `mfbo.acquisition`, a function
        from a `LookAhead` to log gains, or one of emukit's.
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
    OptimizationResult or RobustResult
        The best feasible run at the target level, as `x` and `fun`, with the `history` of all runs and an `emulator`.
        With uncertain inputs, a `RobustResult`.

    Raises
    ------
    SimulatorError
        If the simulator seems broken, and not just failing at some inputs. `last_result` has the runs so far.
    StoreError
        If `store` cannot be written, is in use, or holds the runs of another simulator.

    See Also
    --------
    maximize : The same, for the highest value.
    Loop : Ask for runs and tell their answers yourself.

    Examples
    --------
    >>> def fine(x):
    ...     return (x["twist"] - 1) ** 2
    >>> def coarse(x):
    ...     return fine(x) + 0.2 * x["twist"] + 1
    >>> simulator = mfbo.Simulator({"coarse": coarse, "fine": fine}, costs=[1, 5])
    >>> best = mfbo.minimize(simulator, {"twist": (-3, 3)}, budget=35, seed=0)
    >>> round(best.x["twist"], 1), best.spent <= 35
    (1.0, True)
    """
    task = Minimize(objective, constraints, input_constraints, tolerance, quantile, chance, correlations, x0=x0)
    return run_task(task, locals())


@checked_keywords
def maximize(
    simulator: SimulatorLike,
    space: SpaceLike,
    *,
    budget: float,
    objective: ObjectiveLike = None,
    constraints: ConstraintsLike = None,
    input_constraints: InputConstraintsLike = None,
    tolerance: float | None = None,
    quantile: float | None = None,
    chance: float | None = None,
    correlations: CorrelationsLike = None,
    x0: PointsLike | None = None,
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
) -> OptimizationResult | RobustResult:
    """Maximise an expensive simulator by multi-fidelity Bayesian optimisation.

    Each step fits a Gaussian process to the runs of all levels, and chooses the input and the level whose run is
    worth most for its cost. The answer is always a run at the target level.

    Parameters
    ----------
    simulator
        A `Simulator` with its levels and their costs, or a bare function of x, which is one level of cost 1.
    space
        The inputs: a dict by name or a list of `(low, high)`, `Real`, `Integer` or `Categorical`; or a `Pool` of
        candidates. The simulator gets a dict, an array or a row to match. A `scipy.stats` distribution is an uncertain
        input, which is not chosen.
    budget
        The most that may be spent, in the units of the simulator's costs. With one that no study could use up, such as
        1e9, the study stops once it has converged.
    objective
        An output's name, when the simulator returns a dict, or a formula of the outputs and the named inputs: text such
        as `"drag / lift"`, a function of a dict of them, or a `Misfit`. `{"drag": "min", "lift": "max"}` asks for the
        Pareto front of two or three.
    constraints
        Limits `(low, high)` on outputs or formulas at the target level, with None for an open end, such as `{"lift -
        9.81 * mass": (0, None)}`.
    input_constraints
        SciPy's constraint objects, or functions of x that return True where it is allowed. No run violates them.
    tolerance
        Stop early once the expected improvement is below this, in the objective's units (or in hypervolume).
    quantile
        Where some inputs are distributions, optimise this quantile of the objective over them, and not its mean.
    chance
        Where some inputs are distributions, the probability with which each constraint must hold, such as 0.999.
    correlations
        Rank correlations between distributions, such as `{("load", "span"): 0.6}`.
    x0
        The design in use today, or a list of them. Each is run first, at the target, so the answer is never worse.
    seed
        The same seed repeats a study that has one worker. By default it is the store's, or else a fresh one.
    data
        Runs already made, or the path of another study's store. They are free. By default they are those that the store
        was last given.
    model
        The surrogate: one of `mfbo.models`, or your own. The default is a Gaussian process made for optimisation.
    acquisition
        How a run is valued: "improvement" (the default), "entropy", "knowledge", one of `mfbo.acquisition`, a function
        from a `LookAhead` to log gains, or one of emukit's.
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
    OptimizationResult or RobustResult
        The best feasible run at the target level, as `x` and `fun`, with the `history` of all runs and an `emulator`.
        With uncertain inputs, a `RobustResult`.

    Raises
    ------
    SimulatorError
        If the simulator seems broken, and not just failing at some inputs. `last_result` has the runs so far.
    StoreError
        If `store` cannot be written, is in use, or holds the runs of another simulator.

    See Also
    --------
    minimize : The same, for the lowest value.
    Loop : Ask for runs and tell their answers yourself.

    Examples
    --------
    >>> def wing(x):
    ...     return {"lift": 0.1 * x["angle"], "drag": 0.01 * x["angle"] ** 2}
    >>> best = mfbo.maximize(wing, {"angle": (0, 10)}, objective="lift", constraints={"drag": (None, 0.25)},
    ...                      budget=8, seed=0)
    >>> round(best.x["angle"]), best.feasible
    (5, True)
    """
    task = Maximize(objective, constraints, input_constraints, tolerance, quantile, chance, correlations, x0=x0)
    return run_task(task, locals())
