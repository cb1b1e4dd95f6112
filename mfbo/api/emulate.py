"""Learn an emulator by choosing the runs that teach it most."""

from collections.abc import Mapping, Sequence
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
from mfbo.tasks.emulate import Emulate, EmulationResult


@checked_keywords
def emulate(
    simulator: SimulatorLike,
    space: SpaceLike,
    *,
    budget: float,
    outputs: str | Sequence[str] | None = None,
    accuracy: float | Mapping[str, float] | None = None,
    relative_accuracy: float | Mapping[str, float] | None = None,
    input_constraints: InputConstraintsLike = None,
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
) -> EmulationResult:
    """Build an emulator of a simulator's target level by active learning.

    Runs go to the inputs and levels that most reduce the emulator's variance for their cost, until the budget is
    spent or the accuracy is reached.

    Parameters
    ----------
    simulator
        A `Simulator` with its levels and their costs, or a bare function of x, which is one level of cost 1.
    space
        The inputs: a dict by name or a list of `(low, high)`, `Real`, `Integer` or `Categorical`; or a `Pool`. A
        `scipy.stats` distribution weights the error by its density.
    model
        One of `mfbo.models`, or your own. By default, `Automatic`.
    acquisition
        How a run is valued: "variance" (the default), a function from a `LookAhead` to log gains, or one of emukit's.

    Returns
    -------
    EmulationResult
        The `emulator`, with its estimated `error`.

    Raises
    ------
    SimulatorError
        If the simulator seems broken, and not just failing at some inputs. `last_result` has the runs so far.
    StoreError
        If `store` cannot be written, is in use, or holds the runs of another simulator.

    See Also
    --------
    fit : An emulator of runs that you already have.

    Examples
    --------
    >>> result = mfbo.emulate(lambda x: np.sin(x["angle"]), {"angle": (0, 3)}, budget=7, seed=0)
    >>> result.emulator.predict({"angle": [1.57]}).mean.round(1)
    array([1.])
    """
    task = Emulate(outputs, accuracy, relative_accuracy, input_constraints, correlations)
    return run_task(task, locals())
