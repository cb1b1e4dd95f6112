"""Learn an emulator by choosing the runs that teach it most."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from mfbo.api.options import Options, run_task
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.emulate import Emulate, EmulationResult


def emulate(
    simulator: Any,
    space: Any,
    *,
    budget: float,
    outputs: str | Sequence[str] | None = None,
    accuracy: float | Mapping[str, float] | None = None,
    relative_accuracy: float | Mapping[str, float] | None = None,
    input_constraints: Any = None,
    correlations: CorrelationsLike = None,
    **options: Unpack[Options],
) -> EmulationResult:
    """The most accurate emulator of the target level that `budget` can buy, or the cheapest one of a given accuracy.

    Parameters
    ----------
    simulator
        A `Simulator`, or a function of x that costs 1.
    space
        A list or a dict of variables, or a `Pool`.
    budget
        The most that may be spent, in the units of the simulator's costs.
    outputs, accuracy, relative_accuracy, input_constraints, correlations
        See `mfbo.tasks.Emulate`.
    options
        See `Loop` and `Loop.run`.

    Returns
    -------
    EmulationResult
        The `emulator`, with its estimated `error`.
    """
    task = Emulate(outputs, accuracy, relative_accuracy, input_constraints, correlations)
    return run_task(emulate, task, simulator, space, budget, options)
