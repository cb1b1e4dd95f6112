"""mfbo's own table of runs, as `Result.history` and `mfbo export` give it: inputs, outputs, then `run_` columns."""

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
    return FIDELITY in frame and STATUS in frame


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
        if not is_history(frame) or roles.fidelity not in (None, FIDELITY):
            return None
        plain = frame[~_has_status(frame, "pending")].rename(columns=cells.unprotected)
        for position in np.flatnonzero([not pd.api.types.is_numeric_dtype(dtype) for dtype in plain.dtypes]):
            plain.isetitem(position, plain.iloc[:, position].map(cells.unprotected))
        return History(plain, frame.attrs)

    @property
    def _own_columns(self) -> list[Any]:
        """The inputs, then the outputs. Remarks to their right and a saved index to their left are neither."""
        before = self.frame.columns[: cells.find_columns(self.frame, [FIDELITY], "fidelity")[0]]
        return [name for name in before if name not in ("", "Unnamed: 0") and not str(name).startswith("run_")]

    def completed(self, roles: Roles) -> Roles:
        """With the inputs and levels, where the table itself shows them."""
        inputs = self.notes.get("inputs") if roles.inputs is None else roles.inputs
        return replace(roles, inputs=inputs, levels=self._levels() if roles.levels is None else roles.levels)

    def _levels(self) -> list[Any] | None:
        column = cells.find_column(self.frame, FIDELITY)
        labels = column.dropna().unique().tolist()
        if all(cell in range(len(labels) + 9) for cell in labels):
            return sorted(map(int, labels))
        if len(labels) == 1:
            return labels
        # Other numbers may be settings from a range, of which the target need not have been run.
        if not all(isinstance(label, str) for label in labels):
            return None
        if set(labels) <= set(self.notes.get("levels", ())):
            return [label for label in self.notes["levels"] if label in labels]
        costs = cells.numbers(self.frame[COST]) if COST in self.frame else np.zeros(len(column))
        paid = (costs > 0) & ~_has_status(self.frame, "failed")
        typical = pd.Series(costs[paid]).groupby(column.to_numpy()[paid]).median().sort_values()
        return typical.index.tolist() if typical.nunique() == len(labels) else None

    def lacking(self, roles: Roles) -> str:
        """What must be said before it can be used without a study; nothing if `roles` are complete."""
        if roles.inputs is None:
            return f"An export does not say which of {self._own_columns!r:.600} are inputs: read it with inputs=[...]."
        if roles.levels is None:
            return (
                f"This export does not show the order of its levels, {self.frame[FIDELITY].unique().tolist()!r:.300}: "
                "read it with levels=[...], cheapest first, or for a range, levels=mfbo.Real(low, high) and target=."
            )
        return ""

    def within(self, roles: Roles, space: Space, fidelities: Fidelities) -> Roles:
        """With a study's inputs and levels. Every column up to the last of its inputs was an input too."""
        own = self._own_columns
        if roles.inputs is None:
            last = self.frame.columns[cells.find_columns(self.frame, space.names, "The study").max()]
            roles = replace(roles, inputs=own[: own.index(last) + 1])
        texts = set(map(cells.fold, [*study_categories(space), *mentioned(roles.categorical)]))
        categorical = [name for name in listed("inputs", roles.inputs) if cells.fold(name) in texts]
        levels = study_levels(self.frame[FIDELITY], fidelities) if roles.levels is None else roles.levels
        return replace(roles, categorical=categorical, levels=levels)

    def fields(self, roles: Roles) -> dict[str, Any]:
        """Of `Data`. The outputs are the columns after the inputs, unless they are named."""
        frame, failed = self.frame, _has_status(self.frame, "failed")
        inputs = frame.columns[cells.find_columns(frame, listed("inputs", roles.inputs), "inputs")].tolist()
        # An output that shares an input's name has been given a suffix.
        renamed = {name: f"{name}_output" for name in inputs if f"{name}_output" in frame}
        if roles.outputs is None:
            own, originals = self._own_columns, {column: name for name, column in renamed.items()}
            after = own[max((own.index(name) + 1 for name in inputs if name in own), default=0) :]
            roles = replace(roles, outputs={originals.get(column, column): column for column in after})
        elif renamed and not isinstance(roles.outputs, dict):
            roles = replace(roles, outputs={name: renamed.get(name, name) for name in listed("outputs", roles.outputs)})
        # A simulator may answer with an infinity, which a study records and takes as no value.
        frame = frame.replace([np.inf, -np.inf], np.nan)
        return frame_fields(frame, replace(roles, fidelity=FIDELITY), failed)


def _has_status(frame: pd.DataFrame, status: str) -> Any:
    return columns.positions(cells.find_column(frame, STATUS), [status]) == 0
