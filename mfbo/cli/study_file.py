"""A study.toml, read into the objects that a Python user would write."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mfbo import checks, models, tasks
from mfbo.cli.data import read_data
from mfbo.cli.files import read_toml, store_of
from mfbo.cli.inputs import read_distribution, read_space
from mfbo.cli.simulator import read_simulator
from mfbo.cli.tables import Table, keywords_of
from mfbo.formulas import Misfit, expressions
from mfbo.loop import Loop
from mfbo.loop.stored import read_store
from mfbo.simulators.simulator import by_hand
from mfbo.space import Pool
from mfbo.store import StoreError
from mfbo.store.database import is_database

TABLES = ("study", "inputs", "pool", "constraints", "observed", "weights", "simulator", "levels", "fidelity", "data")
TASKS = ("minimize", "maximize", "emulate", "integrate", "calibrate", "reliability")
LOOP_KEYS = ("seed", "acquisition", "max_runs", "max_seconds")
STUDY_KEYS = ("task", "budget", "workers", "store", "model", *LOOP_KEYS)
NOT_MODELS = ("Fit", "Model", "Posterior", "ScalarModel", "Training")


class StudyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._document = document = Table(path, "", read_toml(path))
        for key in document.some([*STUDY_KEYS, "objective"]):
            raise document.error("belongs under a line [study].", key)
        self._study = study = document.only(TABLES).table("study")
        self.store = store_of(path, document.entries)
        self.space = read_space(document)
        self.simulator = read_simulator(document, self.store)
        self.task = self._task()
        with study.blamed():
            self.budget = checks.positive("budget", study.need("budget", "100"))
            self.workers = checks.whole("workers", study.get("workers", default=1))

    @property
    def runnable(self) -> bool:
        return by_hand not in (self.simulator.function, *self.simulator.functions.values())

    def _task(self) -> tasks.Task:
        document, study = self._document, self._study
        with study.blamed():
            name = checks.one_of("task", study.need("task", '"minimize"', str), TASKS)
        kind = getattr(tasks, name.title())
        known = keywords_of(kind)
        keywords = study.only([*STUDY_KEYS, *known]).some(known)
        fitting = name == "minimize" and "observed" in document and keywords.get("objective", "misfit") == "misfit"
        if fitting:
            with (observed := document.table("observed")).blamed():
                keywords["objective"] = Misfit(observed.entries, document.table("weights").entries or None)
        elif "weights" in document:
            raise document.table("weights").error("belong to the misfit of task = 'minimize' to [observed].")
        for key in document.some(("constraints",) if fitting else ("constraints", "observed")):
            if key not in known or key in keywords:
                raise document.table(key).error(f"task = {name!r} takes none, or has them in [study]. Remove it.")
            keywords[key] = document.table(key).entries
        if "constraints" in keywords:
            limits = Table(self.path, "constraints", keywords["constraints"])
            keywords["constraints"] = {output: _limits(limits, output) for output in limits.entries}
        if "input_constraints" in keywords:
            with study.blamed("input_constraints"):
                formulas = study.get("input_constraints", list)
                parts = [expressions.input_constraints(text, self.space) for text in formulas]
                keywords["input_constraints"] = [constraint for part in parts for constraint in part]
        if name == "calibrate" and "observed" not in keywords:
            raise document.error("calibrate needs [observed], with a line for each output, such as: depth = 3.1")
        if isinstance(self.space, Pool) and not isinstance(x0 := keywords.get("x0", {}), dict):
            with study.blamed("x0"):
                labels = [checks.one_of("x0", row, self.space.frame.index) for row in np.atleast_1d(x0).tolist()]
                keywords["x0"] = self.space.frame.loc[labels]
        self._task_keywords = keywords
        with study.blamed():
            return kind(**_with_priors(keywords))

    @cached_property
    def _keywords(self) -> dict[str, Any]:
        study, keywords = self._study, self._study.some(LOOP_KEYS)
        if "model" in study:
            model = {"name": study.get("model")} if not isinstance(study.get("model"), dict) else study.get("model")
            with study.blamed("model"):
                known = [name for name in dir(models) if name[0].isupper() and name not in NOT_MODELS]
                kind = getattr(models, checks.one_of("name", model.get("name"), known))
                keywords["model"] = kind(
                    **Table(self.path, "study.model", model).only(["name", *keywords_of(kind)]).some(keywords_of(kind))
                )
        data = self._document.table("data")
        if isinstance(data.get("file"), str) and is_database(data.file()):
            keywords["data"] = data.only(["file"]).file()
        elif data.entries:
            keywords["data"] = read_data(data, self.space, self.simulator.fidelities)
        return keywords

    def loop(self, budget: float | None = None, stored: bool = True) -> Loop:
        budget, store = self.budget if budget is None else budget, self.store if stored else None
        try:
            loop = Loop(self.task, self.space, self.simulator, budget=budget, store=store, **self._keywords)
        except (ValueError, TypeError) as error:
            if isinstance(error, StoreError) or str(error).startswith(str(self.path)):
                raise
            raise self._document.error(str(error)) from None
        # Without [data] a store keeps the runs that it was given, so an empty one is how to drop them.
        if "data" in self._document and "data" not in self._keywords:
            loop.use_data(None)
        return loop

    def result(self) -> tasks.Result:
        """From the store, which is only read."""
        return read_store(self.store, (self.task, self.loop(stored=False).study, self.simulator)).result()

    def named_outputs(self, *keys: str) -> list[str]:
        """The outputs, or expressions of them, that the task's `keys` name."""
        named: list[Any] = []
        for entry in map(self._task_keywords.get, keys):
            if isinstance(entry, Misfit):
                named += entry.measurements.names
            else:
                named += entry if isinstance(entry, list | dict) else [entry]
        return [name for name in named if isinstance(name, str)]


def _with_priors(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    if isinstance(entry.get("distribution"), str):
        return read_distribution(entry).frozen
    return {key: _with_priors(part) for key, part in entry.items()}


def _limits(limits: Table, output: str) -> tuple[Any, Any]:
    entry = limits.get(output)
    if isinstance(entry, list) and len(entry) == 2:
        return entry[0], entry[1]
    if not isinstance(entry, dict) or not entry:
        raise limits.error(f"{entry!r} is not a limit. Write {{ min = 0.6 }}, {{ max = 2 }} or [low, high].", output)
    table = limits.table(output).only(("min", "max"))
    return table.get("min"), table.get("max")
