"""`data=`: a table of runs, or another study's store."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mfbo.data import Data
from mfbo.loop.changes import pose
from mfbo.loop.questions import Questions
from mfbo.loop.recognition import Recognition
from mfbo.records import Evaluation
from mfbo.simulators.simulator import Simulator
from mfbo.store import StoreError, database, rows
from mfbo.tasks.base import Task
from mfbo.tasks.study import Study

log = logging.getLogger("mfbo.loop")


class Borrower:
    """Reads free runs for the study of this `simulator`, whose own store, if any, is at `path`."""

    def __init__(self, simulator: Simulator | None, version: Any, settings: Mapping[str, Any], path: Path | None):
        self._simulator, self._version, self._settings, self._path = simulator, version, settings, path

    def runs(self, data: Data | str | os.PathLike | None, setup: Study, task: Task) -> list[Evaluation]:
        """As blocks with negative ids."""
        if data is None:
            return []
        if isinstance(data, Data):
            return data.evaluations(setup.space, setup.fidelities)
        if not isinstance(data, str | os.PathLike):
            raise TypeError(
                f"data must be mfbo.Data, such as Data.from_frame(...), or a store's path, not {type(data).__name__}."
            )
        path = Path(data).expanduser().resolve()
        if path == self._path:
            return []
        if not database.is_database(path):
            found = "is not a store. Read a table with mfbo.Data.from_csv" if path.exists() else "does not exist"
            raise ValueError(f"data={os.fspath(data)!r} {found}.")
        try:
            return self._from_store(path, setup, task)
        except StoreError as error:
            raise StoreError(f"data cannot be used. {error}") from None

    def _from_store(self, path: Path, setup: Study, task: Task) -> list[Evaluation]:
        store, fetched = rows.read(path)
        pose(store, {"task": None}, setup, self._simulator)
        questions = Questions(store.notes, setup.space, setup.fidelities, task.describe()["task"])
        runs = rows.decode(fetched, questions.space, questions.fidelity)
        working = questions.working_levels(runs.evaluations)
        # A study without a version makes no claim to be another.
        version = self._version
        if version is None and self._simulator is None:
            version = store.notes.get("simulator", store.notes["problem"]).get("version")
        Recognition(store, setup.fidelities, version, self._settings, working).check(self._simulator)
        usable, aside = questions.carry([*runs.given, *runs.evaluations])
        if aside:
            count = sum(len(evaluation.ok) for evaluation in aside)
            log.warning("%d runs in %s are left out: this study lacks their level, choice or fixed value.", count, path)
        return [_free(evaluation, key) for key, evaluation in enumerate(usable, -len(usable))]


def _free(evaluation: Evaluation, key: int) -> Evaluation:
    """As in a table, a run counts if it has any output."""
    request = replace(evaluation.request, id=key, cost=0.0, origin="data", block=True)
    answered = evaluation.failure is None or evaluation.failure.kind in ("nan", "shape")
    ok: Any = np.isfinite(evaluation.outputs).any(axis=1) if answered else evaluation.ok
    return replace(evaluation, request=request, cost=0.0, ok=ok, failure=None if ok.all() else evaluation.failure)
