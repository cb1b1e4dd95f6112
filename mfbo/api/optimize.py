"""Find the best inputs for a simulator."""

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
        candidates. The simulator gets a dict, an array or a row to match. A `scipy.stats` distribution is an
        uncertain input, which is not chosen.
    model
        The surrogate: one of `mfbo.models`, or your own. The default is a Gaussian process made for optimisation.
    acquisition
        How a run is valued: "improvement" (the default), "entropy", "knowledge", one of `mfbo.acquisition`, a
        function from a `LookAhead` to log gains, or one of emukit's.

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
        candidates. The simulator gets a dict, an array or a row to match. A `scipy.stats` distribution is an
        uncertain input, which is not chosen.
    model
        The surrogate: one of `mfbo.models`, or your own. The default is a Gaussian process made for optimisation.
    acquisition
        How a run is valued: "improvement" (the default), "entropy", "knowledge", one of `mfbo.acquisition`, a
        function from a `LookAhead` to log gains, or one of emukit's.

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
