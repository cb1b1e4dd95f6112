"""Runs at several levels, as one table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfbo.arrays import Array
from mfbo.data import matching
from mfbo.data.arguments import Columns, Files, MissingLike, NestedColumns
from mfbo.data.frames import Roles, frame_fields
from mfbo.data.histories import History
from mfbo.data.matrices import array_fields
from mfbo.data.reading import read_table
from mfbo.data.sources import gather
from mfbo.data.workbooks import read_sheet
from mfbo.fidelities import Fidelities, FidelitiesLike, Fidelity
from mfbo.records import Evaluation, Failure, Request
from mfbo.space import Space

MOST_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Runs already made, at one level or several.

    Build it with `Data.from_arrays`, `Data.from_frame`, `Data.from_csv` or `Data.from_excel`. `fit` makes an emulator
    of it, and a study that gets it as `data` starts from those runs at no cost.

    Examples
    --------
    >>> low, high = np.linspace(0, 1, 9), np.linspace(0, 1, 4)
    >>> data = mfbo.Data.from_arrays([low, high], [np.sin(low), 2 * np.sin(high)], levels=["coarse", "fine"])
    >>> len(data), data.levels
    (13, ('coarse', 'fine'))
    """

    #: A row per run, and a column per input.
    inputs: pd.DataFrame
    #: A row per run, and a column per output. NaN where a run lacks one.
    outputs: pd.DataFrame
    #: Each row's position in `levels`.
    level: Array
    #: The levels' names, cheapest first; the last is the target.
    levels: tuple[Fidelity, ...]
    #: Whether the inputs are matched by name, or else by position.
    named: bool = True
    #: The standard deviations of the noise, (n, outputs). NaN where unknown.
    noise_std: Array | None = None
    #: The derivatives, (n, inputs, outputs). NaN where unknown.
    gradient: Array | None = None
    #: The range that `levels` are settings from, when the fidelity is continuous.
    continuum: Fidelities | None = None

    def __len__(self) -> int:
        return len(self.level)

    def __repr__(self) -> str:
        counts = dict(zip(self.levels, np.bincount(self.level, minlength=len(self.levels)).tolist(), strict=True))
        failed = int(self.outputs.isna().all(axis=1).sum())
        outputs = list(self.outputs) if (width := self.outputs.shape[1]) <= MOST_SHOWN else f"<{width:,} columns>"
        return (
            f"Data(inputs={list(self.inputs)}, outputs={outputs}, "
            f"runs={len(self) if self.continuum else counts}{f', failed={failed}' if failed else ''})"
        )

    @staticmethod
    def from_arrays(
        xs: Sequence[ArrayLike],
        ys: Sequence[ArrayLike],
        *,
        levels: Sequence[Fidelity] | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        noise_std: Sequence[ArrayLike | None] | None = None,
        gradient: Sequence[ArrayLike | None] | None = None,
    ) -> "Data":
        """Take runs from a pair of arrays for each level.

        Parameters
        ----------
        xs
            For each level, cheapest first, its inputs: shape (n, d), or (n,) for one input.
        ys
            For each level, its outputs: shape (n,) or (n, outputs).
        levels, inputs, outputs
            Their names. Without them, levels and inputs are matched to a simulator's by position.
        noise_std
            For each level: None, one standard deviation, or an array shaped like its outputs.
        gradient
            For each level: None, or an (n, d) or (n, d, outputs) array. NaN marks an unknown entry.

        Returns
        -------
        Data
            The runs, for `fit` or for a study's `data`.

        Examples
        --------
        >>> mfbo.Data.from_arrays([[0.1, 0.5, 0.9], [0.5]], [[1, 2, 4], [2.2]], inputs=["mach"], outputs=["lift"])
        Data(inputs=['mach'], outputs=['lift'], runs={0: 3, 1: 1})
        """
        return Data(**array_fields(xs, ys, levels, inputs, outputs, noise_std, gradient))

    @staticmethod
    def from_frame(
        frame: pd.DataFrame,
        inputs: Columns | None = None,
        outputs: NestedColumns | None = None,
        fidelity: Hashable = None,
        levels: FidelitiesLike | None = None,
        *,
        target: float | None = None,
        categorical: Columns = (),
        noise_std: NestedColumns | None = None,
        gradient: NestedColumns | None = None,
        missing: MissingLike | None = None,
    ) -> "Data":
        """Take runs from a table, with a row per run (long) or a column per level (wide).

        Names are matched whatever their letter case and stray spaces.

        Parameters
        ----------
        frame
            The table. A result's `history` needs no other argument.
        inputs
            The columns of the inputs. Those that hold text become categories.
        outputs
            The columns of the outputs. For a wide table, a column per level: `{"lift": ["lift_euler", "lift_rans"]}`;
            an empty cell there means that the level was not run. Leave it out if `levels` are the columns' names.
        fidelity
            For a long table, the column that gives each row's level.
        levels
            Cheapest first; the last is the target. For a continuous fidelity, `mfbo.Real(low, high)`.
        target
            The accurate end of a continuous fidelity.
        categorical
            Inputs that are categories although they hold numbers.
        noise_std
            The column of each run's standard deviation; a dict by output for several outputs.
        gradient
            The columns of derivatives, as a list or a dict by input; a dict of those by output for several outputs.
            In a wide table, each column here and in `noise_std` becomes a list or a dict by level.
        missing
            What stands in an output's cell when the run failed, such as -1 or `[-999, "diverged"]`; or a dict of
            those by output.

        Returns
        -------
        Data
            The runs, for `fit` or for a study's `data`.

        Examples
        --------
        >>> frame = pd.DataFrame({"mach": [0.3, 0.5, 0.7], "coarse": [0.41, 0.47, 0.55], "fine": [0.37, None, 0.5]})
        >>> mfbo.Data.from_frame(frame, inputs=["mach"], outputs="lift", levels=["coarse", "fine"])
        Data(inputs=['mach'], outputs=['lift'], runs={'coarse': 3, 'fine': 2})
        """
        if not isinstance(frame, pd.DataFrame):
            kind = type(frame).__name__
            raise TypeError(f"frame must be a pandas DataFrame, not {kind}. For a file, use Data.from_csv.")
        roles = Roles(inputs, outputs, fidelity, levels, target, categorical, noise_std, gradient, missing)
        return _from_table(frame, roles)

    @staticmethod
    def from_csv(
        path: Files,
        inputs: Columns | None = None,
        outputs: NestedColumns | None = None,
        fidelity: Hashable = None,
        levels: FidelitiesLike | None = None,
        *,
        target: float | None = None,
        categorical: Columns = (),
        noise_std: NestedColumns | None = None,
        gradient: NestedColumns | None = None,
        missing: MissingLike | None = None,
        names: NestedColumns | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8-sig",
    ) -> "Data":
        """Read runs from delimited text, with a row per run (long) or a column per level (wide).

        Names are matched whatever their letter case and stray spaces.

        Parameters
        ----------
        path
            A file, or a dict of files by level, cheapest first. What `mfbo export` wrote needs no other argument to
            start a study from.
        inputs
            The columns of the inputs. Those that hold text become categories.
        outputs
            The columns of the outputs. For a wide table, a column per level: `{"lift": ["lift_euler", "lift_rans"]}`;
            an empty cell there means that the level was not run. Leave it out if `levels` are the columns' names.
        fidelity
            For a long table, the column that gives each row's level.
        levels
            Cheapest first; the last is the target. For a continuous fidelity, `mfbo.Real(low, high)`.
        target
            The accurate end of a continuous fidelity.
        categorical
            Inputs that are categories although they hold numbers.
        noise_std
            The column of each run's standard deviation; a dict by output for several outputs.
        gradient
            The columns of derivatives, as a list or a dict by input; a dict of those by output for several outputs.
            In a wide table, each column here and in `noise_std` becomes a list or a dict by level.
        missing
            What stands in an output's cell when the run failed, such as -1 or `[-999, "diverged"]`; or a dict of
            those by output.
        names
            For a table without a header, the names of all its columns; a dict of such lists by level if they differ.
        delimiter, decimal
            The marks between cells and before a fraction. By default, those that the file shows.
        encoding
            The file's encoding. By default UTF-8, with or without a byte-order mark.

        Returns
        -------
        Data
            The runs, for `fit` or for a study's `data`.

        Examples
        --------
        >>> frame = pd.DataFrame({"mach": [0.3, 0.5, 0.4], "solver": ["euler", "euler", "rans"], "lift": [4, 5, 3]})
        >>> frame.to_csv("runs.csv", index=False)
        >>> mfbo.Data.from_csv("runs.csv", ["mach"], ["lift"], fidelity="solver", levels=["euler", "rans"])
        Data(inputs=['mach'], outputs=['lift'], runs={'euler': 2, 'rans': 1})
        """
        roles = Roles(inputs, outputs, fidelity, levels, target, categorical, noise_std, gradient, missing)
        read = partial(read_table, delimiter=delimiter, decimal=decimal, encoding=encoding)
        return _from_table(*gather(read, roles, path=path, names=names))

    @staticmethod
    def from_excel(
        path: Files,
        inputs: Columns | None = None,
        outputs: NestedColumns | None = None,
        fidelity: Hashable = None,
        levels: FidelitiesLike | None = None,
        *,
        target: float | None = None,
        categorical: Columns = (),
        noise_std: NestedColumns | None = None,
        gradient: NestedColumns | None = None,
        missing: MissingLike | None = None,
        names: NestedColumns | None = None,
        sheet: str | int | Mapping[Fidelity, str | int] | None = None,
        decimal: str | None = None,
    ) -> "Data":
        """Read runs from a workbook, with a row per run (long) or a column per level (wide).

        Names are matched whatever their letter case and stray spaces.

        Parameters
        ----------
        path
            An .xlsx, .xlsm, .xlsb, .xls or .ods file, or a dict of files by level, cheapest first.
        inputs
            The columns of the inputs. Those that hold text become categories.
        outputs
            The columns of the outputs. For a wide table, a column per level: `{"lift": ["lift_euler", "lift_rans"]}`;
            an empty cell there means that the level was not run. Leave it out if `levels` are the columns' names.
        fidelity
            For a long table, the column that gives each row's level.
        levels
            Cheapest first; the last is the target. For a continuous fidelity, `mfbo.Real(low, high)`.
        target
            The accurate end of a continuous fidelity.
        categorical
            Inputs that are categories although they hold numbers.
        noise_std
            The column of each run's standard deviation; a dict by output for several outputs.
        gradient
            The columns of derivatives, as a list or a dict by input; a dict of those by output for several outputs.
            In a wide table, each column here and in `noise_std` becomes a list or a dict by level.
        missing
            What stands in an output's cell when the run failed, such as -1 or `[-999, "diverged"]`; or a dict of
            those by output.
        names
            For a table without a header, the names of all its columns; a dict of such lists by level if they differ.
        sheet
            A name, a position from 0, or a dict of those by level. By default, the one sheet that has the columns.
        decimal
            The mark before a fraction, in numbers that are stored as text.

        Returns
        -------
        Data
            The runs, for `fit` or for a study's `data`.

        Examples
        --------
        >>> with pd.ExcelWriter("runs.xlsx") as book:
        ...     pd.DataFrame({"mach": [0.3, 0.5], "lift": [4, 5]}).to_excel(book, sheet_name="Euler", index=False)
        ...     pd.DataFrame({"mach": [0.4], "lift": [3]}).to_excel(book, sheet_name="RANS", index=False)
        >>> mfbo.Data.from_excel("runs.xlsx", ["mach"], ["lift"], sheet={"coarse": "Euler", "fine": "RANS"})
        Data(inputs=['mach'], outputs=['lift'], runs={'coarse': 2, 'fine': 1})
        """
        roles = Roles(inputs, outputs, fidelity, levels, target, categorical, noise_std, gradient, missing)
        return _from_table(*gather(partial(read_sheet, decimal=decimal), roles, path=path, names=names, sheet=sheet))

    def evaluations(self, space: Space, fidelities: Fidelities) -> list[Evaluation]:
        """Its runs as free evaluations with negative ids, a block per level.

        :meta private:
        """
        order = matching.input_order(self.inputs, self.named, space)
        try:
            values = space.parse(matching.spelled_inputs(self.inputs, space, order))
        except ValueError as error:
            raise ValueError(f"data does not match the space. {error}") from None
        names = tuple(map(str, self.outputs.columns.tolist()))
        outputs, blocks = self.outputs.to_numpy(dtype=float), []
        for position, level in enumerate(matching.levels_in(self.levels, self.named, fidelities)):
            if (rows := self.level == position).any():
                request = Request(
                    position - len(self.levels),
                    space,
                    values[rows],
                    level,
                    fidelities.label(level),
                    cost=0.0,
                    seed=0,
                    origin="data",
                    block=True,
                )
                ok = np.isfinite(outputs[rows]).any(axis=1)
                blocks.append(
                    Evaluation(
                        request,
                        names,
                        outputs[rows],
                        0.0,
                        ok,
                        failure=None if ok.all() else Failure("the data has no output", "nan"),
                        noise_std=None if self.noise_std is None else self.noise_std[rows],
                        gradient=None if self.gradient is None else self.gradient[rows][:, order],
                    )
                )
        return blocks


class ExportedRuns(Data):
    """An export that leaves something to the study that it is given to: its inputs, or the order of its levels."""

    _history: History
    _roles: Roles

    def __init__(self, history: History, roles: Roles) -> None:
        vars(self).update(_history=history, _roles=roles)

    def __len__(self) -> int:
        return len(self._history.frame)

    def __repr__(self) -> str:
        return f"Data(exported runs={len(self)})"

    def __getattr__(self, name: str) -> Any:
        if name not in ("inputs", "outputs", "level", "levels"):
            raise AttributeError(name)
        raise ValueError(self._history.lacking(self._history.completed(self._roles)))

    def evaluations(self, space: Space, fidelities: Fidelities) -> list[Evaluation]:
        roles = self._history.within(self._roles, space, fidelities)
        return Data(**self._history.fields(roles)).evaluations(space, fidelities)


def _from_table(frame: pd.DataFrame, roles: Roles) -> Data:
    if (history := History.of(frame, roles)) is None:
        return Data(**frame_fields(frame, roles))
    completed = history.completed(roles)
    return ExportedRuns(history, roles) if history.lacking(completed) else Data(**history.fields(completed))
