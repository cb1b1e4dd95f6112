"""Runs that were made for earlier questions, in the terms of the current one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.records import ADDED, Evaluation, Request
from mfbo.space import Categorical, Fixed, Pool, Space
from mfbo.space.described import outline_of
from mfbo.space.variables import Variable
from mfbo.store.notes import name_today

#: The tasks that also learn from runs at other values of a fixed input.
MODELS_FIXED_INPUTS = ("reliability",)


class Questions:
    """`notes` are a store's, or empty. `space`, `fidelities` and the kind of `task` are the current question's."""

    def __init__(self, notes: Mapping[str, Any], space: Space, fidelities: Fidelities, task: str | None = None) -> None:
        self._any_fixed = (task or notes.get("problem", {}).get("task", {}).get("task")) in MODELS_FIXED_INPUTS
        self._earlier: list[dict[str, Any]] = notes.get("earlier", [])
        self._labels, self._space, self._fidelities = notes.get("labels"), space, fidelities
        self._spaces = [*(outline_of(e["space"], e.get("distributions", {})) for e in self._earlier), space]
        self._levels = fidelities.describe()["labels"]
        #: The current question's number.
        self.current = len(self._earlier)

    def space(self, question: int) -> Space:
        return self._spaces[question]

    def fidelity(self, question: int, level: float, stored: Any) -> Any:
        """What a level of that question is called today."""
        if question == self.current:
            return self._fidelities.label(level)
        return name_today(self._earlier, question, level, stored)

    def pool_labels(self, request: Request) -> list[Any]:
        """The labels of its rows, if it was made in a pool; otherwise None for each."""
        labels = self._labels if request.question == self.current else self._earlier[request.question]["labels"]
        if labels is None or request.values.shape[1] == request.space.dim:
            return [None] * len(request)
        return [labels[int(position)] if position >= 0 else None for position in request.values[:, -1]]

    def level(self, request: Request) -> float | None:
        """Its level today, if that is still among them."""
        if request.question == self.current:
            return request.level
        if not self._fidelities.continuous:
            return self._levels.index(request.fidelity) if request.fidelity in self._levels else None
        try:
            return self._fidelities.level(request.fidelity)
        except (TypeError, ValueError):
            return None

    def working_levels(self, evaluations: Iterable[Evaluation]) -> set[float | None]:
        """Those at which the simulator has succeeded. None stands for any that are gone."""
        return {self.level(e.request) for e in evaluations if e.request.origin != ADDED and e.ok.any()}

    def restated(self, request: Request) -> tuple[Request, Array]:
        """It in today's terms, and for which of its runs those will do."""
        if request.question == self.current:
            return request, np.ones(len(request), bool)
        if (level := self.level(request)) is None:
            return request, np.zeros(len(request), bool)
        old, space = request.space, self._space
        values = np.column_stack(
            [
                _carried(request.values[:, j], old.variables[j], variable, self._any_fixed)
                for j, variable in zip(map(old.names.index, space.names), space.variables, strict=True)
            ]
        )
        if isinstance(space, Pool):
            values = np.column_stack([values, self._positions(values, self.pool_labels(request))])
        values.flags.writeable = False
        moved = replace(request, space=space, values=values, level=float(level), fidelity=self._fidelities.label(level))
        return replace(moved, tag=None, question=self.current), np.isfinite(values).all(axis=1)

    def carry(self, evaluations: Iterable[Evaluation]) -> tuple[list[Evaluation], list[Evaluation]]:
        """The runs that today's terms can express, in those; and the others, as they were."""
        usable, aside = [], []
        for evaluation in evaluations:
            old = evaluation.request
            request, fits = self.restated(old)
            if request is old and fits.all():
                usable.append(evaluation)
                continue
            if fits.any():
                order = [old.space.names.index(name) for name in self._space.names]
                gradient = None if evaluation.gradient is None else evaluation.gradient[:, order]
                usable.append(replace(evaluation, request=request, gradient=gradient).rows(fits))
            if not fits.all():
                plain = replace(old, values=old.values[:, : old.space.dim])
                aside.append(replace(evaluation, request=plain).rows(~fits))
        return usable, aside

    @cached_property
    def _rows(self) -> dict[tuple[bytes, Any], int]:
        """A pool's positions by row and label, and by row alone."""
        assert isinstance(self._space, Pool) and self._labels is not None
        keys = [(row[:-1].tobytes(), label) for row, label in zip(self._space.rows, self._labels, strict=True)]
        return {(row, name): j for j, (row, label) in reversed(list(enumerate(keys))) for name in (None, label)}

    def _positions(self, values: Array, labels: list[Any]) -> list[int]:
        keys = zip((row.tobytes() for row in values), labels, strict=True)
        return [self._rows.get((row, label), self._rows.get((row, None), -1)) for row, label in keys]


def _carried(values: Array, old: Variable, new: Variable, any_fixed: bool) -> Array:
    """The `new` variable's values for those of the `old`; NaN where it has none."""
    if isinstance(old, Categorical) or isinstance(new, Categorical):
        distinct, rows = np.unique(values, return_inverse=True)
        meant = old.show(distinct).tolist()
        if isinstance(new, Categorical):
            positions = {choice: j for j, choice in enumerate(new.describe()["choices"])}
            return np.array([positions.get(entry, np.nan) for entry in meant], float)[rows]
        values = np.array([entry if checks.is_number(entry) else np.nan for entry in meant], float)[rows]
    if isinstance(new, Fixed):
        return np.where(np.isclose(values, new.value, rtol=1e-12, atol=0), new.value, values if any_fixed else np.nan)
    return np.where(values > 0, values, np.nan) if getattr(new, "log", False) else values
