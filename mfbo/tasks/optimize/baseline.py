"""`x0`: the designs in use today. They are run first, at the target, so the answer is never worse."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mfbo.arrays import Array
from mfbo.space import Pool, Space
from mfbo.space.region import Region
from mfbo.tasks.base import Proposal
from mfbo.tasks.repeats import already_run
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

ORIGIN = "x0"


def baseline_values(x0: Any, study: Study, region: Region) -> Array:
    """(points, dim). Raises `ValueError` for a point that could not be the answer, or a budget too small for all."""
    space = study.space
    if x0 is None:
        return np.empty((0, space.dim))
    try:
        values = _parsed(x0, space)
    except (TypeError, ValueError) as error:
        raise ValueError(f"x0 does not match the space. {error}") from None
    values = values[np.sort(np.unique(values, axis=0, return_index=True)[1])]
    for row in values[~region.allows(values)] if study.region_known else ():
        raise ValueError(f"x0 {_fault(row, space)}, so it cannot be the answer. Mend that, or give its run as data=.")
    cost, budget = study.fidelities.cost(study.fidelities.target) or 0.0, study.whole_budget or study.budget
    if len(values) * cost > budget * (1 + 1e-12):
        raise ValueError(
            f"x0 has {len(values)} points, whose runs at the target would cost more than budget={budget:g}."
        )
    return values


def _parsed(x0: Any, space: Space) -> Array:
    if isinstance(x0, pd.DataFrame) and isinstance(space, Pool):
        x0 = [row for _, row in x0.iterrows()]
    if isinstance(x0, list | tuple) and x0 and isinstance(x0[0], Mapping | pd.Series):
        return np.vstack([_parsed(point, space) for point in x0])
    if isinstance(x0, Mapping):
        for name in x0.keys() - set(space.names):
            raise ValueError(f"There is no input {name!r}. The inputs are {list(space.names)}.")
        x0 = space.held | dict(x0)
    values = space.parse(x0)
    if not len(values):
        raise ValueError("It has no point.")
    if isinstance(space, Pool) and isinstance(x0, pd.Series) and x0.name in space.frame.index:
        # Two candidates may have the same columns.
        own = space.rows[[space.frame.index.get_loc(x0.name)]]
        return own if np.array_equal(own[:, :-1], values[:, :-1]) else values
    return values


def _fault(row: Array, space: Space) -> str:
    if isinstance(space, Pool) and row[-1] < 0:
        return "is not a row of the pool"
    for name, variable, value in zip(space.names, space.variables, row, strict=False):
        if not variable.contains(np.array([value]))[0]:
            return f"has {name}={value:.12g}, which is not a value of {variable}"
    return "breaks input_constraints"


def described(x0: Any) -> Any:
    """In JSON's types."""
    if isinstance(x0, pd.DataFrame):
        x0 = x0.to_dict("records")
    if isinstance(x0, Mapping) or (isinstance(x0, pd.Series) and isinstance(x0.index[0], str)):
        return {str(name): described(entry) for name, entry in x0.items()}
    x0 = x0.tolist() if hasattr(x0, "tolist") else x0
    if isinstance(x0, list | tuple):
        return [*map(described, x0)]
    return x0 if isinstance(x0, str | int | float | None) else repr(x0)


def next_baseline(surrogate: Surrogate, values: Array) -> Proposal | None:
    """The first of `values` that has not been asked for at the target."""
    study = surrogate.study
    if not len(values):
        return None
    # One that was told with rounded inputs is not asked for again.
    asked = {e.request.tag["x0"] for e in study.evaluations if e.request.origin == ORIGIN and e.request.tag}
    for position in np.flatnonzero(~already_run(study, surrogate.runs, values, surrogate.target)).tolist():
        if position not in asked:
            return Proposal(values[position], surrogate.target, ORIGIN, tag={"x0": position})
    return None


def baseline_rows(surrogate: Surrogate, values: Array, rows: Array) -> Array:
    """Which of the surrogate's runs in `rows` are at one of `values`."""
    runs, everything = surrogate.runs, surrogate.study.everything
    same = np.any(np.isclose(runs.values[rows, None], values, rtol=1e-12, atol=0).all(axis=2), axis=1)
    asked = [everything[source].request for source in runs.sources[rows]]
    return same | np.array([request.origin == ORIGIN and bool(request.tag) for request in asked], bool)
