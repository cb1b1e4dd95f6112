"""`mfbo tell --csv`: a sheet that `mfbo ask` printed, with the outputs filled in.

The sheet says what was run. So a row is stored as it is written, or refused.
"""

from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from mfbo.arrays import Array
from mfbo.cli.inputs import is_text
from mfbo.cli.study_file import StudyFile
from mfbo.data import cells
from mfbo.data.cells import as_text
from mfbo.data.reading import read_table
from mfbo.formulas import TextFormula
from mfbo.formulas.base import variables_of
from mfbo.loop import Loop
from mfbo.records import Evaluation, Outcome, Request
from mfbo.simulators.answers import seeds_of
from mfbo.space import Categorical, Pool
from mfbo.space.variables import Variable

COLUMNS = ("run_id", "run_fidelity", "run_seed", "run_label", "run_status", "run_cost")
#: What may stand in `run_status`.
UNFINISHED, FINISHED, FAILED = ("", "pending"), ("ok", "done"), ("failed",)
#: Inputs that differ by less than this share of their range are the same, short of the last digits.
SAME = 1e-6
#: A level or a fixed input cannot be stored as it is written, so it may be rounded by no more than this share.
CLOSE = 1e-3


class Sheet:
    def __init__(self, path: str, study: StudyFile) -> None:
        self._study, space = study, study.space
        choices = [n for n, v in zip(space.names, space.variables, strict=True) if _has_text(v)]
        levels = ["run_fidelity"] * any(isinstance(label, str) for label in study.simulator.fidelities.labels)
        table = read_table(path, ["run_id"], text=[*choices, *levels, "run_status"])
        own = {*space.names, *study.named_outputs("objective", "outputs", "observed", "constraints")}
        self._table = table = table.rename(columns=lambda name: name if name in own else _standard(name))
        self._ids = cells.numbers(cells.find_column(table, "run_id", "--csv"))
        if not (whole := self._ids % 1 == 0).all():
            raise ValueError(f"Row {table.index[whole.argmin()]} needs the run_id that mfbo ask gave it.")
        self._outputs, self._needed = _outputs(study, table)
        costs, status = _column(table, "run_cost"), _column(table, "run_status")
        self._costs = np.full(len(table), np.nan) if costs is None else cells.numbers(costs)
        status = pd.Series("", table.index) if status is None else status.fillna("").map(cells.fold)
        for row, word in status[~status.isin([*UNFINISHED, *FINISHED, *FAILED])].items():
            raise ValueError(f"Row {row} has run_status = {word!r}. Write ok or failed, or leave it empty.")
        self._failed = status.isin(FAILED).to_numpy()
        filled = ~np.isnan([self._outputs[name] for name in self._needed])
        self._complete = self._failed | filled.all(axis=0)
        self._finished = status.isin(FINISHED).to_numpy() & filled.any(axis=0)

    def tell(self, loop: Loop) -> int:
        """Tell the new answers, once every row is found in order, and count them.

        Rows that lack an output stay pending, and rows told before are passed over, so a sheet can be told again.
        """
        told, answers = {evaluation.request.id: evaluation for evaluation in loop.study.told}, []
        for key, rows in pd.Series(self._ids).groupby(self._ids.astype(int), sort=False).indices.items():
            request = loop.requests[key] if key in range(len(loop.requests)) else None
            # A cheap level may have no value for an output, if the row says that it is finished.
            cheap = request is not None and request.fidelity != loop.study.fidelities.labels[-1]
            if not (self._complete[rows] | (cheap & self._finished[rows])).all():
                continue
            if request is None:
                raise ValueError(f"Row {self._table.index[rows[0]]} has run_id {key}, which was never asked for.")
            x = self._inputs(request, self._table.iloc[rows])
            if key in told:
                self._check_told(told[key], rows)
            else:
                answers.append(partial(loop.tell, request, x=x, **self._answer(rows)))
        for answer in answers:
            answer()
        return len(answers)

    def _values(self, rows: Array) -> dict[str, Array]:
        return {name: np.where(self._failed[rows], np.nan, column[rows]) for name, column in self._outputs.items()}

    def _answer(self, rows: Array) -> dict[str, Any]:
        cost = None if np.isnan(self._costs[rows]).any() else float(self._costs[rows].sum())
        if self._failed[rows].all():
            return {"failure": "it is marked as failed in the table", "cost": cost}
        if cost is None and self._study.simulator.fidelities.measured:
            raise ValueError(f"This study's costs are measured. Give row {self._table.index[rows[0]]} a run_cost.")
        return {"value": Outcome(self._values(rows), cost=cost)}

    def _check_told(self, told: Evaluation, rows: Array) -> None:
        values = self._values(rows)
        if not np.allclose(told.select(self._needed).T, [values[name] for name in self._needed], 1e-9, 0, True):
            row = self._table.index[rows[0]]
            raise ValueError(
                f"Run {told.request.id} was told before with other outputs than row {row} has: see mfbo amend."
            )

    def _inputs(self, request: Request, rows: pd.DataFrame) -> dict[str, Any] | None:
        """The inputs as they are written, if some were rounded.

        Any other difference is refused: a sheet from another study, or one sorted by a single column, would give a
        run another's outputs.
        """
        if len(rows) != len(request):
            raise ValueError(
                f"The table has {len(rows)} rows with run_id {request.id}, but mfbo ask gave {len(request)}."
            )
        self._check_labels(request, rows)
        space, rounded = request.space, {}
        columns = space.columns(request.values)
        for (name, asked), variable in zip(columns.items(), space.variables, strict=True):
            if (column := _column(rows, name)) is None:
                continue
            if isinstance(variable, Categorical):
                _refuse_others(request, column, asked, _are_choices(column, asked, variable.choices))
                continue
            written = cells.numbers(column)
            written = np.where(np.isnan(written), asked, written)
            # A pool's row is what was run, however it is shown.
            shown = _rounds_to(asked, written) & variable.contains(written) & (variable.size > 1)
            same = _are_same(written, asked, variable) | (shown & isinstance(space, Pool))
            _refuse_others(request, column, asked, same | shown)
            if not same.all():
                rounded[name] = written
        return dict(columns) | rounded if rounded else None

    def _check_labels(self, request: Request, rows: pd.DataFrame) -> None:
        fidelities, space = self._study.simulator.fidelities, request.space
        if (column := _column(rows, "run_fidelity")) is not None:
            asked = [request.fidelity] * len(rows)
            if fidelities.continuous:
                written = cells.numbers(column)
                scale = min(abs(cast(float, request.fidelity)), np.ptp(fidelities.labels))
                same = np.isnan(written) | (np.abs(written - request.fidelity) <= CLOSE * scale)
            else:
                same = _are_choices(column, asked, fidelities.labels)
            _refuse_others(request, column, asked, same)
        if isinstance(space, Pool) and (column := _column(rows, "run_label")) is not None:
            labels = space.labels(request.values)
            _refuse_others(request, column, labels, _are_choices(column, labels, space.frame.index.tolist()))
        if self._study.simulator.stochastic and (column := _column(rows, "run_seed")) is not None:
            written = cells.numbers(column)
            _refuse_others(request, column, seeds_of(request), np.isnan(written) | (written == seeds_of(request)))


def _standard(name: str) -> str:
    """A heading such as "Run Status" must not pass for a column of remarks."""
    joined = cells.fold(name).replace(" ", "_").replace("-", "_")
    return joined if joined in COLUMNS else name


def _column(table: pd.DataFrame, name: str) -> pd.Series | None:
    found = [spelling for spelling in (name, as_text(name)) if cells.matches(spelling, list(table.columns))]
    return cells.find_column(table, found[0]) if found else None


def _has_text(variable: Variable) -> bool:
    return isinstance(variable, Categorical) and any(isinstance(choice, str) for choice in variable.choices)


def _outputs(study: StudyFile, table: pd.DataFrame) -> tuple[dict[str, Array], list[str]]:
    """The columns that are outputs, and the names of those that the task cannot do without."""
    wanted, constrained = (
        [name for text in study.named_outputs(*keys) for name in _columns_for(text, study, table)]
        for keys in (["objective", "outputs", "observed"], ["constraints"])
    )
    named = {name: cells.find_column(table, name, "the study") for name in [*wanted, *constrained]}
    taken = {cells.fold(name) for name in ["", *study.space.names, *map(as_text, study.space.names), *named]}
    for name, column in table.items():
        # A column without any number holds remarks.
        if cells.fold(name) not in taken and not cells.fold(name).startswith("run_") and not is_text(column):
            named[str(name)] = cells.find_column(table, name)
    if not named:
        raise ValueError("The table has no outputs. Add a column of numbers for each.")
    remedy = ", or begin the column's name with run_ if it is no output"
    outputs = {name: cells.numbers(column, remedy) for name, column in named.items()}
    return outputs, [*wanted, *constrained] if wanted else list(outputs)


def _columns_for(text: str, study: StudyFile, table: pd.DataFrame) -> list[str]:
    """The outputs that a name or an expression stands for."""
    if cells.matches(text, list(table.columns)) and text not in study.space.names:
        return [text]
    vectors = variables_of(tuple(map(str, table.columns)))
    symbols = [name for name in TextFormula(text).symbols(()) if name not in (*study.space.names, "pi")]
    return [name for symbol in symbols for name in vectors.get(symbol, [symbol])]


def _refuse_others(request: Request, column: pd.Series, asked: Any, same: Array) -> None:
    if not same.all():
        row = int(same.argmin())
        written, wanted = column.tolist()[row], np.asarray(asked, dtype=object)[row]
        raise ValueError(
            f"Row {column.index[row]} has {column.name} = {written!r}, but run {request.id} is at {wanted!r}. "
            "If the row is right, move it to the study's [data]."
        )


def _are_choices(column: pd.Series, asked: Any, choices: Any) -> Array:
    """Whether each cell is empty or means what was asked, rather than another of `choices`."""

    def means(cell: Any, choice: Any) -> bool:
        if isinstance(cell, str):
            cell = cells.unprotected(cell)
            if found := cells.matches(cell, choices):
                return choice in [choices[j] for j in found]
        # A spreadsheet saves 007 as 7.
        number = cells.to_number(str(cell))
        return number is not None and not np.isnan(number) and number == cells.to_number(str(choice))

    return np.array([pd.isna(cell) or means(cell, choice) for cell, choice in zip(column, asked, strict=True)])


def _are_same(written: Array, asked: Array, variable: Variable) -> Array:
    if variable.size == 1:
        return np.isclose(written, asked, rtol=CLOSE, atol=0)
    with np.errstate(all="ignore"):
        return np.abs(variable.features(written) - variable.features(asked.astype(float)))[:, 0] <= SAME


def _rounds_to(exact: Array, written: Array) -> Array:
    """Whether each written number is the exact one to some decimals, or to three or more significant digits."""
    forms = [*(f".{digits}f" for digits in range(1, 16)), *(f".{digits}e" for digits in range(2, 15))]
    pairs = zip(exact.tolist(), written.tolist(), strict=True)
    return np.array([any(float(format(value, form)) == shown for form in forms) for value, shown in pairs])
