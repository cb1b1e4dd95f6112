"""A stored study as it stands, for readers. Its loop may be running meanwhile."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mfbo import records, tasks
from mfbo.fidelities import fidelities_from_description
from mfbo.loop.archive import memory_for
from mfbo.records import Evaluation, Request
from mfbo.simulators.external import inputs_by_name
from mfbo.space import Real, Space
from mfbo.space.described import space_from_description, variable_from_description
from mfbo.store import database, rows
from mfbo.tasks.base import Task
from mfbo.tasks.study import Study


@dataclass(frozen=True)
class Stored:
    study: Study
    notes: dict[str, Any]
    #: In a pool, each request's rows. The study's own space is then a plain one of the pool's columns.
    positions: dict[Request, Any]

    def history(self, evaluations: list[Evaluation], names: tuple[str, ...] | None = None) -> pd.DataFrame:
        """As `Result.history`, for some of its evaluations, with a column for each of the outputs `names`."""
        if names is not None:
            evaluations = [
                e
                if e.names == names
                else replace(e, names=names, outputs=e.select(names), noise_std=None, gradient=None)
                for e in evaluations
            ]
        table = records.history(evaluations, self.study.space)
        if self.positions and "labels" in self.notes:
            positions = np.concatenate([[], *(self.positions[e.request] for e in evaluations)]).astype(int)
            labels = [self.notes["labels"][j] if j >= 0 else None for j in positions]
            table.insert(table.columns.get_loc("run_fidelity"), "run_label", labels)
        return table

    def result(self, task: Task | None = None) -> tasks.Result:
        """The result of `task`, or by default of the stored one, as far as the store alone gives it."""
        task = task or self._task()
        if task is None:
            return LastHeadline(self.study, self.notes.get("headline"))
        return task.planner(self.study).result(self.study)

    def _task(self) -> Task | None:
        problem = self.notes["problem"]
        keywords = dict(problem["task"])
        kind = keywords.pop("task", None)
        if _empirical(problem) or keywords.get("formulas") == "code":
            return None
        if kind == "optimize":
            return tasks.Minimize(dict(keywords["objectives"]), keywords["constraints"], self._input_constraint())
        # The others average over the space, and a store has neither a pool's rows nor a user's function.
        lacking = "pool" in problem["space"] or "log_likelihood" in keywords or self.notes.get("constrained")
        if lacking or kind not in ("emulate", "integrate", "calibrate", "reliability"):
            return None
        return getattr(tasks, kind.title())(**_revived(keywords))

    def _input_constraint(self) -> Callable[[Any], bool] | None:
        """It agrees with the study's own input constraints on every run at the target level."""
        study, listed = self.study, self.notes.get("forbidden", {})
        forbidden = {
            _as_key(study.space.point(evaluation.request.values[row]))
            for evaluation in study.everything
            for row in listed.get(str(evaluation.request.id), ())
        }
        return (lambda x: _as_key(x) not in forbidden) if forbidden else None


class LastHeadline(tasks.Result):
    """The runs of a study whose task cannot be rebuilt, with the answer that its loop last noted."""

    def __init__(self, study: Study, headline: str | None) -> None:
        super().__init__(study)
        self._headline = headline or ""

    def headline(self) -> str:
        return self._headline

    def answer(self) -> dict[str, Any]:
        return {"as last noted": self._headline} if self._headline else {}


def read_store(store: Any, setup: Study | None = None) -> Stored:
    """`setup` is the study before any run. Without it, it is rebuilt from the store, with the default model."""
    with database.reading(path := database.as_path(store)) as connection:
        notes, fetched = database.read_notes(connection), rows.fetch(connection, path)
    problem, positions = notes["problem"], {}
    rebuilt = setup is None
    setup = setup or Study(
        _space(problem),
        fidelities_from_description(problem["levels"]),
        notes["budget"],
        problem["seed"],
        noise={name: tuple(levels) for name, levels in notes["noise"]},
        vectorized=notes["vectorized"],
        stochastic=notes["stochastic"],
    )
    runs = rows.decode(fetched, setup.space)
    if rebuilt and "pool" in problem["space"]:
        for request in [*runs.requests, *(other.request for other in [*runs.given, *runs.controls])]:
            positions[request] = request.values[:, -1]
            vars(request)["values"] = request.values[:, :-1]
    told = {evaluation.request.id for evaluation in runs.evaluations}
    study = replace(
        setup,
        budget=notes["budget"],
        seed=problem["seed"],
        given=runs.given,
        evaluations=runs.evaluations,
        pending=[request for request in runs.requests if request.id not in told],
        controls=runs.controls,
        spent=math.fsum(evaluation.cost for evaluation in [*runs.evaluations, *runs.controls]),
        memory=memory_for(setup, notes),
        stop_reason=notes.get("stop_reason"),
    )
    return Stored(study, notes, positions)


def _as_key(x: Any) -> tuple:
    return tuple(inputs_by_name(x).values())


def _empirical(problem: Mapping[str, Any]) -> dict[str, list[float]]:
    """The inputs whose distributions cannot be rebuilt, each with some of its quantiles."""
    found = {name: sketch["quantiles"] for name, sketch in problem.get("distributions", {}).items()}
    for name, described in problem["space"]["variables"].items():
        try:
            variable_from_description(described)
        except (TypeError, ValueError):
            # Format 1 kept no quantiles.
            found.setdefault(name, [0.0, 1.0])
    return found


def _space(problem: Mapping[str, Any]) -> Space:
    """A range stands in for an empirical distribution, which is enough to show its runs."""
    ranges = {name: Real(quantiles[0], quantiles[-1]).describe() for name, quantiles in _empirical(problem).items()}
    return space_from_description(problem["space"] | {"variables": problem["space"]["variables"] | ranges})


def _revived(described: Any) -> Any:
    """A task's keywords, with their priors and tables as objects again."""
    if isinstance(described, list) and len(described) == 2 and np.array(described[1], object).ndim == 2:
        return _revived(described[0]), described[1]
    if not isinstance(described, dict):
        return described
    if isinstance(described.get("kind"), str):
        variable = variable_from_description(described)
        return getattr(variable, "law", variable)
    if list(described) == ["rows"]:
        return pd.DataFrame(described["rows"])
    return {name: _revived(entry) for name, entry in described.items()}
