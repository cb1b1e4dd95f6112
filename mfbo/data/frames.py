"""A user's table as the fields of `Data`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array
from mfbo.data import cells, columns
from mfbo.data.columns import Codes
from mfbo.data.layout import Layout, Sources, in_order, listed, mentioned
from mfbo.fidelities import Fidelities, as_fidelities
from mfbo.space import Integer, Real


@dataclass(frozen=True)
class Roles:
    """What the user says that the columns hold. See `Data.from_frame`."""

    inputs: Any = None
    outputs: Any = None
    fidelity: Any = None
    levels: Any = None
    target: Any = None
    categorical: Any = ()
    noise_std: Any = None
    gradient: Any = None
    missing: Any = None

    @property
    def expected(self) -> list[Any]:
        """Names that tell the header from a title."""
        by_level = self.levels if self.outputs is None and self.fidelity is None else None
        return list(mentioned(self.inputs, self.outputs, self.fidelity, by_level))


def frame_fields(frame: pd.DataFrame, roles: Roles, failed: Array | None = None) -> dict[str, Any]:
    """`failed` marks the rows of a long table that are known to be failed runs."""
    if not (filled := frame.notna().to_numpy().any(axis=1)).all():
        frame = frame[filled]
    fidelity, levels = roles.fidelity, roles.levels
    names = [] if roles.inputs is None else listed("inputs", roles.inputs)
    if not names:
        raise ValueError(f"inputs must name at least one column, of {list(frame.columns)!r:.600}.")
    declared = [checks.one_of("categorical", name, names) for name in listed("categorical", roles.categorical)]
    found = [cells.find_column(frame, name, "inputs") for name in names]
    level, labels, continuum = _levels(frame, fidelity, levels, roles.target)
    wide = fidelity is None and (len(labels) > 1 or isinstance(levels, Mapping))
    layout = Layout.by_level(list(frame.columns), roles.outputs, levels) if wide else Layout.long(roles.outputs)
    _refuse_shared(frame, names, layout, fidelity)
    if frame.empty:
        raise ValueError("The table has a header but no runs.")
    table = pd.DataFrame(
        {str(name): columns.input_values(own, name in declared) for name, own in zip(names, found, strict=True)}
    )

    y, coded = _outputs(frame, layout, roles.missing)
    if failed is not None:
        coded[failed[filled]], y[failed[filled]] = True, np.nan
    # In a wide table an empty cell is a run that was not made, and a code is one that failed.
    made = (~np.isnan(y) | coded).any(axis=1)
    _warn_unanswered(frame.index[~made.reshape(-1, len(frame)).any(axis=0)], wide)
    kept = np.flatnonzero(made | (not wide))
    if not len(kept):
        raise ValueError("The table has no value in any of its output columns.")
    noise_std = None if roles.noise_std is None else _deviations(frame, layout.noise(roles.noise_std), coded)
    gradient = None if roles.gradient is None else _slopes(frame, layout.gradient(roles.gradient, names), coded)
    return {
        "inputs": table.iloc[kept % len(frame)].reset_index(drop=True),
        "outputs": pd.DataFrame(y[kept] if wide else y, columns=list(layout.outputs), copy=False),
        "level": kept // len(frame) if wide else level,
        "levels": labels,
        "noise_std": None if noise_std is None else noise_std[kept],
        "gradient": None if gradient is None else gradient[kept],
        "continuum": continuum,
    }


def _stacked(frame: pd.DataFrame, argument: str, each: Sequence[Sources], codes: Codes) -> tuple[Array, Array]:
    """As `columns.measurements`, with a column for each of `each`. A wide table's rows come once for each level."""
    names = [name for own in zip(*each, strict=True) for name in own]
    named = np.array([name is not None for name in names])
    positions = cells.find_columns(frame, [name for name in names if name is not None], argument)
    values, coded = np.full((len(names), len(frame)), np.nan), np.zeros((len(names), len(frame)), bool)
    values[named], coded[named] = (array.T for array in columns.measurements(frame, positions, codes))
    levels = len(each[0])
    return np.hstack(np.split(values, levels)).T, np.hstack(np.split(coded, levels)).T


def _outputs(frame: pd.DataFrame, layout: Layout, missing: Any) -> tuple[Array, Array]:
    sources = list(layout.outputs.values())
    if not isinstance(missing, Mapping):
        return _stacked(frame, "outputs", sources, Codes.of(missing))
    pairs = zip(sources, in_order("missing", missing, list(layout.outputs)), strict=True)
    values, coded = zip(*(_stacked(frame, "outputs", [own], Codes.of(codes)) for own, codes in pairs), strict=True)
    return np.hstack(values), np.hstack(coded)


def _beside(frame: pd.DataFrame, argument: str, each: Sequence[Sources], coded: Array) -> Array:
    """Numbers that go with outputs. Whatever stands beside a failure's code is passed over."""
    if not coded.any():
        return _stacked(frame, argument, each, Codes())[0]
    found = []
    for own, failed in zip(each, coded.T, strict=True):
        blocks = np.full((len(own), len(frame)), np.nan)
        for block, name, rows in zip(blocks, own, ~failed.reshape(blocks.shape), strict=True):
            if name is not None:
                column = cells.find_column(frame, name, argument)[rows].to_frame()
                block[rows] = columns.measurements(column, np.array([0]), Codes())[0][:, 0]
        found.append(blocks.ravel())
    return np.column_stack(found)


def _deviations(frame: pd.DataFrame, each: Sequence[Sources], coded: Array) -> Array:
    values = _beside(frame, "noise_std", each, coded)
    if (values < 0).any():
        run, output = np.argwhere(values < 0)[0]
        level, row = divmod(run, len(frame))
        place = cells.place(cells.find_column(frame, each[output][level]), row)
        raise ValueError(f"noise_std is {values[run, output]:g} at {place}, but it cannot be negative.")
    return values


def _slopes(frame: pd.DataFrame, each: list[list[Sources]], coded: Array) -> Array:
    """(runs, inputs, outputs)"""
    return np.stack([_beside(frame, "gradient", own, coded) for own in zip(*each, strict=True)], axis=1)


def _levels(frame: pd.DataFrame, fidelity: Any, levels: Any, target: Any) -> tuple[Array, tuple, Fidelities | None]:
    """Each row's position among the levels, their labels, and their range if the fidelity is continuous."""
    column = None if fidelity is None else cells.find_column(frame, fidelity, "fidelity")
    if isinstance(levels, Real | Integer):
        if column is None or target is None:
            raise ValueError(
                f"levels={levels!r} is a range, so it needs fidelity=, the column of settings, and target=, "
                f"the accurate end: {levels.low!r} or {levels.high!r}."
            )
        continuum, settings = as_fidelities("returned", levels, target), columns.quantities(column)
        if (outside := (settings < levels.low) | (settings > levels.high)).any():
            raise ValueError(
                f"The fidelity {settings[outside.argmax()]:g} at {cells.place(column, outside.argmax())} lies outside "
                f"levels={levels!r}: correct it or widen the range."
            )
        sign = 1 if target == levels.high else -1
        distinct, level = np.unique(sign * settings, return_inverse=True)
        return level, tuple(levels.show(sign * distinct).tolist()), continuum
    if target is not None:
        raise ValueError(f"target={target!r} is for a range of levels. In a list of levels the target is the last.")
    if levels is None and column is not None:
        raise ValueError(
            "levels= must list the levels, cheapest first and the target last, as their order is never guessed. "
            f"The column {column.name!r} holds {column.drop_duplicates().tolist()!r:.300}."
        )
    labels = (0,) if levels is None else tuple(listed("levels", levels))
    if not labels:
        raise ValueError("levels must list at least one level.")
    return np.zeros(len(frame), int) if column is None else columns.level_positions(column, labels), labels, None


def _refuse_shared(frame: pd.DataFrame, inputs: list[Any], layout: Layout, fidelity: Any) -> None:
    uses: dict[int, str] = {}
    outputs = [name for own in layout.outputs.values() for name in own if name is not None]
    for argument, names in (("inputs", inputs), ("outputs", outputs), ("fidelity", [*mentioned(fidelity)])):
        for position in cells.find_columns(frame, names, argument).tolist():
            if position in uses:
                column = frame.columns[position]
                raise ValueError(f"The column {column!r} is named in {uses[position]} and in {argument}: name it once.")
            uses[position] = argument


def _warn_unanswered(rows: pd.Index, wide: bool) -> None:
    if len(rows):
        shown = ", ".join(map(str, rows[:10])) + (f" and {len(rows) - 10} more" if len(rows) > 10 else "")
        fate = "left out" if wide else "kept as failed runs, which emulators do not learn from"
        warnings.warn(f"Rows without any output are {fate}: row {shown}.", stacklevel=5)
