"""What a loop keeps in its store, and how it resumes from it."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mfbo.loop.ledger import Ledger
from mfbo.records import Evaluation, Request
from mfbo.space import Pool
from mfbo.space.described import sketch_distributions
from mfbo.space.region import Region
from mfbo.store import StoreError
from mfbo.store.database import to_json
from mfbo.store.differences import contradictions
from mfbo.store.writer import Writer
from mfbo.tasks.base import Task
from mfbo.tasks.study import Study


class Archive(Writer):
    def check_problem(self, task: Task, setup: Study, seeded: bool) -> Study:
        """Refuse another problem's store. Returns `setup`, with the stored seed unless it was `seeded`."""
        stored = self.notes.get("problem", {})
        seed = setup.seed if seeded else stored.get("seed", setup.seed)
        problem = problem_of(task, setup) | {"seed": seed}
        stored = with_new_formulas(stored, problem)
        if differing := contradictions(stored, problem):
            remedy = "Undo the change to resume" if self.holds_success() else "It has no successful run: delete it"
            raise StoreError(
                f"The store {self.path} was made for another problem, and is left as it was: {differing}. "
                f"{remedy}, or give this study another store."
            )
        self.note(problem=json.loads(to_json(problem)) | stored)
        return replace(setup, seed=seed)

    def resume(self, setup: Study) -> tuple[Ledger, list[Evaluation]]:
        """The study's own runs, and those that it was last given."""
        runs = self.load(setup.space, setup.fidelities)
        ledger = Ledger.of(runs.requests, runs.evaluations, runs.controls)
        ledger.memory = memory_for(setup, self.notes)
        if isinstance(setup.space, Pool) and "labels" not in self.notes:
            self.note(labels=[_plain(label) for label in setup.space.frame.index.tolist()])
        self.note(
            budget=setup.budget,
            model=_model(setup),
            memory=ledger.memory,
            noise=list(setup.noise.items()),
            stochastic=setup.stochastic,
            vectorized=setup.vectorized,
        )
        return ledger, runs.given

    def note_forbidden(self, task: Any, setup: Study, requests: Iterable[Request]) -> None:
        """A store cannot hold input constraints, so it lists the runs at the target that they rule out, by id."""
        if not hasattr(task, "input_constraints"):
            return
        region, forbidden = Region(setup.space, task.input_constraints), {}
        for request in requests if region.constraints or isinstance(setup.space, Pool) else ():
            if request.level == setup.fidelities.target and not (allowed := region.allows(request.values)).all():
                forbidden[str(request.id)] = np.flatnonzero(~allowed).tolist()
        self.note(forbidden=forbidden, constrained=bool(region.constraints))


def with_new_formulas(stored: dict[str, Any], problem: dict[str, Any]) -> dict[str, Any]:
    """A store's runs hold the outputs, not the formulas of them, so an optimisation may change those."""
    before, now = stored.get("task", {}), json.loads(to_json(problem["task"]))
    changeable = before.get("task") == now["task"] == "optimize" and "formulas" in before | now
    return stored | {"task": now} if changeable else stored


def problem_of(task: Task, setup: Study) -> dict[str, Any]:
    return {
        "task": task.describe(),
        "space": setup.space.describe(),
        "distributions": sketch_distributions(setup.space),
        "levels": setup.fidelities.describe(),
    }


def memory_for(setup: Study, notes: Mapping[str, Any]) -> Any:
    """The stored memory, unless the model has changed: one model's warm start means nothing to another."""
    return notes.get("memory") if notes.get("model") == _model(setup) else None


def _model(setup: Study) -> str:
    return re.sub(r" at 0x\w+", "", repr((setup.model, setup.noise)))


def _plain(label: Any) -> Any:
    return label if isinstance(label, str | int | float | None) else str(label)
