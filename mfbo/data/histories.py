"""mfbo's own table of runs, as `Result.history` and `mfbo export` give it: inputs, outputs, then `run_` columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mfbo.data import cells, columns
from mfbo.data.frames import Roles, frame_fields
from mfbo.data.layout import listed, mentioned
from mfbo.fidelities import Fidelities
from mfbo.space import Categorical, Space

FIDELITY, STATUS, COST = "run_fidelity", "run_status", "run_cost"


def is_history(frame: pd.DataFrame) -> bool:
    names = {_standard(name) for name in frame.columns.tolist() if str(name).lstrip()[:3].lower() == "run"}
    return {FIDELITY, STATUS} <= names


def _standard(name: Any) -> Any:
    """A column's name as mfbo has it, before a spreadsheet or its user."""
    joined = cells.fold(name).replace(" ", "_")
    return joined if joined in (FIDELITY, STATUS, COST) else cells.unprotected(name)


def study_levels(column: pd.Series, fidelities: Fidelities) -> list[Any]:
    """What to pass as `levels`, for a column of a study's own fidelities."""
    if not fidelities.continuous:
        return list(fidelities.labels)
    return sorted(set(cells.numbers(column.dropna()).tolist()), key=fidelities.level)


def study_categories(space: Space) -> list[str]:
    """The inputs whose choices are text, however much like numbers they look."""
    return [
        name
        for name, variable in zip(space.names, space.variables, strict=True)
        if isinstance(variable, Categorical) and any(isinstance(choice, str) for choice in variable.choices)
    ]


@dataclass(frozen=True, eq=False)
class History:
    #: Without the apostrophes that protect an export's text.
    frame: pd.DataFrame
    #: What `Result.history` notes about itself, which a file does not keep.
    notes: dict[Any, Any]

    @staticmethod
    def of(frame: pd.DataFrame, roles: Roles) -> "History | None":
        """None for any other table, or if `roles` takes the levels from elsewhere."""
        if not is_history(frame) or _standard(roles.fidelity) not in (None, FIDELITY):
            return None
        plain = frame.rename(columns=_standard)
        plain = plain[~_has_status(plain, "pending")]
        if plain.empty:
            raise ValueError("The table has no runs.")
        for position in np.flatnonzero([not pd.api.types.is_numeric_dtype(dtype) for dtype in plain.dtypes]):
            plain.isetitem(position, plain.iloc[:, position].map(cells.unprotected))
        return History(plain, frame.attrs)

    def _own_columns(self, inputs: Sequence[Any] = ()) -> list[Any]:
        """The inputs and outputs. A saved index is neither, nor are remarks to the right of mfbo's own order."""
        names, end = self.frame.columns.tolist(), cells.find_columns(self.frame, [FIDELITY], "fidelity")[0]
        if (cells.find_columns(self.frame, inputs, "inputs") < end).all():
            names = names[:end]
        return [name for name in names if name not in ("", "Unnamed: 0") and not cells.fold(name).startswith("run_")]

    def _spelled(self, names: Sequence[Any]) -> list[Any]:
        return self.frame.columns[cells.find_columns(self.frame, names, "inputs")].tolist()

    def completed(self, roles: Roles) -> Roles:
        """With the inputs and levels, where the table itself shows them."""
        inputs = self.notes.get("inputs") if roles.inputs is None else roles.inputs
        return replace(roles, inputs=inputs, levels=self._levels() if roles.levels is None else roles.levels)

    def _levels(self) -> list[Any] | None:
        column = cells.find_column(self.frame, FIDELITY)
        labels = column.dropna().unique().tolist()
        if len(labels) == 1:
            return [int(labels[0])] if labels == [0] else labels
        numbered = set(labels) == set(range(len(labels)))
        # Other numbers may be settings from a range, of which the target need not have been run.
        if not numbered and not all(isinstance(label, str) for label in labels):
            return None
        labels = list(map(int, labels)) if numbered else labels
        if set(labels) <= set(self.notes.get("levels", ())):
            return [label for label in self.notes["levels"] if label in labels]
        costs = pd.to_numeric(self.frame.get(COST, pd.Series(0, column.index)), errors="coerce").to_numpy()
        paid = (costs > 0) & ~_has_status(self.frame, "failed")
        typical = pd.Series(costs[paid]).groupby(columns.positions(column, labels)[paid]).median().sort_values()
        return [labels[k] for k in typical.index] if typical.nunique() == len(labels) == len(typical) else None

    def lacking(self, roles: Roles) -> str:
        """What must be said before it can be used without a study; nothing if `roles` are complete."""
        if roles.inputs is None:
            return (
                f"An export does not say which of {self._own_columns()!r:.600} are inputs: read it with inputs=[...]."
            )
        if roles.levels is None:
            return (
                f"This export does not show the order of its levels, {self.frame[FIDELITY].unique().tolist()!r:.300}: "
                "read it with levels=[...], cheapest first, or for a range, levels=mfbo.Real(low, high) and target=."
            )
        return ""

    def within(self, roles: Roles, space: Space, fidelities: Fidelities) -> Roles:
        """With a study's inputs and levels. Every column up to the last of its inputs was an input too."""
        roles = replace(roles, inputs=self.completed(roles).inputs)
        if roles.inputs is None:
            own, inputs = self._own_columns(space.names), self._spelled(space.names)
            if own == self._own_columns():
                inputs = own[: max(map(own.index, inputs)) + 1]
            outputs = set(map(cells.fold, mentioned(roles.outputs)))
            roles = replace(roles, inputs=[name for name in inputs if cells.fold(name) not in outputs])
        texts = set(map(cells.fold, [*study_categories(space), *mentioned(roles.categorical)]))
        categorical = [name for name in listed("inputs", roles.inputs) if cells.fold(name) in texts]
        levels = study_levels(self.frame[FIDELITY], fidelities) if roles.levels is None else roles.levels
        return replace(roles, categorical=categorical, levels=levels)

    def fields(self, roles: Roles) -> dict[str, Any]:
        """Of `Data`. The outputs are the other columns, unless they are named."""
        frame, failed = self.frame, _has_status(self.frame, "failed")
        inputs = self._spelled(listed("inputs", roles.inputs))
        # An output that shares an input's name has been given a suffix.
        renamed = {name: f"{name}_output" for name in inputs if f"{name}_output" in frame}
        if roles.outputs is None:
            originals = {column: name for name, column in renamed.items()}
            others = [name for name in self._own_columns(inputs) if name not in inputs]
            roles = replace(roles, outputs={originals.get(column, column): column for column in others})
        elif renamed and not isinstance(roles.outputs, dict):
            roles = replace(roles, outputs={name: renamed.get(name, name) for name in listed("outputs", roles.outputs)})
        # A simulator may answer with an infinity, which a study records and takes as no value.
        frame = frame.replace([np.inf, -np.inf], np.nan)
        return frame_fields(frame, replace(roles, fidelity=FIDELITY), failed)


def _has_status(frame: pd.DataFrame, status: str) -> Any:
    return columns.positions(cells.find_column(frame, STATUS), [status]) == 0
