"""Cut an emulator of a vector field along a plane, for plotting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.emulator.fitted import Fitted
from mfbo.plots.quiver import quiver
from mfbo.space import Categorical

SIDE = 60


def plot_field(
    emulator: Fitted,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    through: Any = None,
    fidelity: Any = None,
    ax: Any = None,
) -> Any:
    """Two `outputs` as arrows on the plane of two `inputs` `through` a point, by default the middle. Returns the axes.

    By default the plane is that of the first two coordinates, and the outputs are the components along it.
    """
    space, runs, level = emulator.space, emulator.runs, emulator.fidelities.level(fidelity)
    # A model of a field may say which inputs are its coordinates, by name or position.
    stated = getattr(emulator.model, "inputs", None) or space.names
    coordinates = [name if isinstance(name, str) else space.names[name] for name in stated]
    plane = _two("inputs", coordinates[:2] if inputs is None else inputs, space.names)
    names = [space.names[j] for j in plane]
    if outputs is None:
        along = dict(zip(coordinates, emulator.outputs, strict=False))
        outputs = [along[name] for name in names if name in along]
    columns = _two("outputs", outputs, emulator.outputs)
    if any(isinstance(space.variables[j], Categorical) or not space.free[j] for j in plane):
        raise ValueError(f"inputs={names} must both be numbers that vary. Choose two others.")
    ends = [space.variables[j].from_unit(np.array([1e-3, 1 - 1e-3])) for j in plane]
    grids = [np.linspace(low, high, SIDE) for low, high in ends]
    centre = space.from_unit(np.full((1, space.dim), 0.5)) if through is None else space.parse(through)[:1]
    values = np.repeat(centre, SIDE**2, axis=0)
    values[:, plane] = np.stack(np.meshgrid(*grids), axis=-1).reshape(-1, 2)
    moments = np.array([emulator.fit.outputs[k].moments(space.features(values), level) for k in columns])
    mean, variance = moments.transpose(1, 2, 0).reshape(2, SIDE, SIDE, 2)
    rows = (runs.levels == level) & np.isfinite(runs.outputs[:, columns]).all(axis=1)
    gaps = (space.features(runs.values[rows]) - space.features(centre))[:, ~np.isin(space.owners, plane)]
    nearness = np.exp(-4 * np.linalg.norm(gaps, axis=1))
    return quiver(
        grids, mean, np.sqrt(variance), runs.values[rows][:, plane], runs.outputs[rows][:, columns], nearness, names, ax
    )


def _two(argument: str, given: Any, known: Sequence[str]) -> list[int]:
    if not isinstance(given, list | tuple) or len(given) != 2 or given[0] == given[1]:
        raise ValueError(
            f"A field's plot needs two different {argument} among {list(known)}, not {argument}={given!r}."
        )
    return [known.index(checks.one_of(argument, name, known)) for name in given]
