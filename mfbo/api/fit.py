"""Fit an emulator to runs already made."""

from os import PathLike

import pandas as pd

from mfbo import checks
from mfbo.data import Data
from mfbo.emulator import Emulator
from mfbo.fidelities import Fidelities
from mfbo.models.base import Model, check_model
from mfbo.simulators.simulator import NoiseLike, as_noise
from mfbo.space import Space, SpaceLike, as_space


def fit(
    data: Data,
    model: Model | None = None,
    *,
    seed: int | None = 0,
    noise: NoiseLike = "auto",
    space: SpaceLike | None = None,
    ordered: bool = True,
) -> Emulator:
    """Fit a multi-fidelity Gaussian process to runs that you already have.

    Parameters
    ----------
    data
        The runs of every level, as `Data`.
    model
        One of `mfbo.models`, or your own. By default, `Automatic`.
    seed
        The seed of the fit's random restarts, or None for a fresh one.
    noise
        "auto" (inferred), False (none), or a standard deviation for all levels or for each.
    space
        The inputs' ranges and kinds, such as log scales. By default, the ranges of the data.
    ordered
        False when the cheap levels are separate sources, with no order of accuracy among them.

    Returns
    -------
    Emulator
        It predicts any level, and can be validated, plotted, saved and exported.

    See Also
    --------
    emulate : Choose the runs too.

    Examples
    --------
    >>> low, high = np.linspace(0, 1, 9), np.linspace(0, 1, 4)
    >>> data = mfbo.Data.from_arrays([low, high], [np.sin(3 * low), 2 * np.sin(3 * high)], inputs=["mach"])
    >>> emulator = mfbo.fit(data)
    >>> emulator.predict({"mach": [0.5]}).mean.round(1)
    array([2.])
    """
    if not isinstance(data, Data):
        raise TypeError(f"data must be mfbo.Data, not {type(data).__name__}. {_way_to_data(data)}")
    space = Space.covering(data.inputs, data.named) if space is None else as_space(space)
    if data.continuum and not ordered:
        raise ValueError("ordered=False cannot apply to a continuous fidelity: a range of settings has an order.")
    fidelities = data.continuum or Fidelities(data.levels, ordered=checks.one_of("ordered", ordered, (True, False)))
    check_model(model, space, fidelities)
    return Emulator.fitted(
        model,
        data.evaluations(space, fidelities),
        tuple(map(str, data.outputs)),
        space,
        fidelities,
        as_noise(noise, fidelities),
        checks.seed_or_fresh(seed),
    )


def _way_to_data(given: object) -> str:
    if isinstance(given, pd.DataFrame):
        return "Use Data.from_frame(frame, inputs, outputs); a result's history needs only the frame."
    if isinstance(given, str | PathLike):
        return "Use Data.from_csv(path, inputs, outputs) or Data.from_excel; for a store, mfbo.load(path).emulator."
    return "Use Data.from_arrays(xs, ys), with an array of each for every level."
