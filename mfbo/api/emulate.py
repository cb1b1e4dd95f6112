"""Learn an emulator by choosing the runs that teach it most."""

from collections.abc import Mapping, Sequence
from os import PathLike

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.api.options import checked_keywords, run_task
from mfbo.data import Data
from mfbo.loop.loop import Callback
from mfbo.loop.workers import ExecutorLike
from mfbo.models.base import Model
from mfbo.simulators import SimulatorLike
from mfbo.space import InputConstraintsLike, SpaceLike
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
    budget
        The most that may be spent, in the units of the simulator's costs. With one that no study could use up, such as
        1e9, the study stops once it has converged.
    outputs
        The names of those to emulate. By default, all.
    accuracy
        Stop once the root mean square error is below this, in the output's units; a dict by name for several outputs.
    relative_accuracy
        The same, as a share of each output's standard deviation over the space.
    input_constraints
        Constraints on the inputs alone: SciPy's constraint objects, or functions of x that return True where it is
        allowed. No run violates them, and the error counts only where they hold.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.
    seed
        The same seed repeats a study that has one worker. By default it is the store's, or else a fresh one.
    data
        Runs already made, or the path of another study's store. They are free. By default they are those that the store
        was last given.
    model
        One of `mfbo.models`, or your own. By default, `Automatic`.
    acquisition
        How a run is valued: "variance" (the default), a function from a `LookAhead` to log gains, or one of emukit's.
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
