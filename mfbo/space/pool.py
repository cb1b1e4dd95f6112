"""A finite table of candidates."""

import hashlib
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mfbo.arrays import Array
from mfbo.space.space import PointsLike, Space, check_choices
from mfbo.space.variables import Categorical

#: A column with more texts than this, most of which are in one row only, names the rows and describes nothing.
MOST_NAMES = 200


class Pool(Space):
    """A finite table of candidates, in place of a space of variables.

    The simulator gets a row as a `pandas.Series`, whose `name` is its index label.

    Parameters
    ----------
    frame
        A row for each candidate and a column for each input, with no gaps. Text columns become categories, so put the
        candidates' names in the index.

    Examples
    --------
    >>> alloys = pd.DataFrame({"carbon": [0.1, 0.3, 0.6], "nickel": [8, 2, 0]}, index=["a", "b", "c"])
    >>> best = mfbo.maximize(lambda row: row["carbon"], mfbo.Pool(alloys), budget=3, seed=0)
    >>> best.x.name
    'c'
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"Pool takes a pandas DataFrame with a row per candidate, not {type(frame).__name__}.")
        if frame.empty:
            raise ValueError(f"Pool needs at least one row and one column, but the table's shape is {frame.shape}.")
        for kind, labels in (("index label", frame.index), ("column", frame.columns)):
            if labels.has_duplicates:
                raise ValueError(f"Pool's table repeats the {kind} {labels[labels.duplicated()][0]!r}: make it unique.")
        gaps = frame.isna() | frame.isin([np.inf, -np.inf])
        if gaps.any(axis=None):
            row, column = np.argwhere(gaps.to_numpy())[0]
            raise ValueError(
                f"Pool's table has no finite value at row {frame.index[row]!r}, column "
                f"{frame.columns[column]!r}: fill it in or drop the row."
            )
        self.frame = frame.copy()
        inputs = Space.covering(frame)
        for name, variable in zip(inputs.names, inputs.variables, strict=True):
            if isinstance(variable, Categorical) and variable.size > max(MOST_NAMES, len(frame) / 2):
                raise ValueError(
                    f"Pool's column {name!r} has {variable.size:,} different entries that are not numbers, such as "
                    f"{variable.choices[0]!r:.60}, so it tells a model nothing. If it names the rows, write "
                    f"table.set_index({name!r}); if it holds quantities, convert it to numbers."
                )
        check_choices(inputs)
        super().__init__(dict(zip(inputs.names, inputs.variables, strict=True)), named=True)
        #: The values of every row: its inputs, then its position. A point outside the pool has -1 there.
        self.rows = np.column_stack([inputs.parse(frame), np.arange(len(frame))])

    def __repr__(self) -> str:
        return f"Pool({len(self.frame)} rows of {list(self.names)})"

    @property
    def size(self) -> float:
        return len(self.rows)

    @cached_property
    def spread(self) -> float:
        return float(np.sqrt(12 * self.features(self.rows).var(axis=0).sum() / self.dim)) or 1.0

    def contains(self, values: Array) -> Array:
        return values[:, -1] >= 0

    spans = contains

    def from_unit(self, unit: Array) -> Array:
        # Rows are chosen uniformly by the first coordinate.
        return self.rows[np.minimum((unit[:, 0] * len(self.rows)).astype(int), len(self.rows) - 1)]

    def labels(self, values: Array) -> list[Any]:
        """The rows' index labels; None for a point outside the pool.

        :meta private:
        """
        return [self.frame.index[int(position)] if position >= 0 else None for position in values[:, -1]]

    def points(self, values: Array) -> pd.DataFrame:
        return self.frame.iloc[values[:, -1].astype(int)].copy()

    def point(self, values: Array) -> pd.Series:
        return self.frame.iloc[int(values[-1])].copy()

    def parse(self, x: PointsLike) -> Array:
        values = super().parse(x)
        positions = {row[:-1].tobytes(): row[-1] for row in self.rows[::-1]}
        return np.column_stack([values, [positions.get(row.tobytes(), -1) for row in values]])

    def describe(self) -> dict[str, Any]:
        content = self.rows.tobytes() + repr(self.frame.index.tolist()).encode()
        return super().describe() | {"pool": {"rows": len(self.rows), "digest": hashlib.sha256(content).hexdigest()}}
