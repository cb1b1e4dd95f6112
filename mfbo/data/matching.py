"""Match the inputs and levels of a user's runs to those of a study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.data import cells, columns
from mfbo.fidelities import Fidelities, Labels
from mfbo.space import Categorical, Space


def input_order(inputs: pd.DataFrame, named: bool, space: Space) -> list[int]:
    """The column of each of the space's inputs."""
    own = list(inputs)
    found = [cells.matches(name, own) for name in space.names]
    if not (named and (space.named or all(found))):
        return list(range(len(own)))
    for name, positions in zip(space.names, found, strict=True):
        if len(positions) != 1:
            raise ValueError(f"data does not match the space: it lacks the input {name!r}, and has {own}.")
    order = [positions[0] for positions in found]
    for j, name in enumerate(own):
        if j not in order and inputs[name].nunique() > 1:
            raise ValueError(
                f"data varies the input {name!r}, which the space {list(space.names)} lacks: "
                "add it to the space, or keep only the runs at the value that the simulator uses."
            )
    return order


def spelled_inputs(inputs: pd.DataFrame, space: Space, order: list[int]) -> Any:
    """The inputs in the space's order, with categories spelled as it spells them."""
    table = inputs.iloc[:, order]
    if len(order) != space.dim:
        return table.to_numpy()
    spelled = {}
    for name, variable, (_, column) in zip(space.names, space.variables, table.items(), strict=True):
        spelled[name] = column.to_numpy()
        if isinstance(variable, Categorical):
            found = columns.positions(column, variable.choices)
            spelled[name] = np.where(found < 0, spelled[name].astype(object), variable.show(found))
    return spelled


def levels_in(levels: Labels, named: bool, fidelities: Fidelities) -> Sequence[float]:
    """The study's level for each of the data's."""
    if fidelities.continuous:
        try:
            return [fidelities.level(label) for label in levels]
        except (TypeError, ValueError) as error:
            raise ValueError(f"data's levels must be settings of the simulator's fidelity: {error}") from None
    found = columns.positions(pd.Series(levels, dtype=object), fidelities.labels)
    numbered = tuple(range(len(levels)))
    # Several numbered levels from a table were named by the user; otherwise numbers only give the order.
    if levels == numbered and not (named and len(numbered) > 1 and (found >= 0).all()):
        if len(levels) != fidelities.count:
            raise ValueError(
                f"data has {len(levels)} unnamed levels but the simulator has {list(fidelities.labels)}: "
                "say which they are with levels=."
            )
        return fidelities.levels
    if fidelities.labels == numbered and (found < 0).all():
        return fidelities.levels
    if (found < 0).any():
        label = levels[(found < 0).argmax()]
        raise ValueError(
            f"data has a level {label!r} that the simulator lacks. {checks.choices(label, fidelities.labels)}"
        )
    return found.tolist()
