"""Propagate the inputs' uncertainty through a simulator."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from mfbo import checks
from os import PathLike

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.api.options import CALLER, Callback, ExecutorLike, checked_keywords, run_task
from mfbo.fidelities import Fidelity
from mfbo.data import Data
from mfbo.formulas import ConstraintsLike, ObjectiveLike
from mfbo.formulas.measurements import MeasurementsLike
from mfbo.models.base import Model
from mfbo.simulators import SimulatorLike
from mfbo.space import InputConstraintsLike, PointsLike, SpaceLike
from mfbo.space import Fixed, Space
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
    model
        The model behind quadrature and the emulators: one of `mfbo.models`, or your own.
    acquisition
        Only with `method="quadrature"`: a function from a `LookAhead` to log gains, in place of the fall in the
        integral's variance.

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
    fixed = getattr(simulator, "stochastic", False) and isinstance(space, Mapping) and space
    if fixed and all(isinstance(name, str) and checks.is_number(value) for name, value in space.items()):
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
