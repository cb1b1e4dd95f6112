"""A stored study as it stands, for readers. Its loop may be running meanwhile."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mfbo import tasks
from mfbo.fidelities import fidelities_from_description
from mfbo.loop.archive import memory_for
from mfbo.loop.changes import pose
from mfbo.loop.framing import advanced, begin, frame
from mfbo.loop.ledger import Ledger
from mfbo.loop.questions import Questions
from mfbo.records import Evaluation
from mfbo.simulators.external import inputs_by_name
from mfbo.simulators.simulator import Simulator
from mfbo.space import Distribution
from mfbo.space.described import empirical_inputs, outline_of, variable_from_description
from mfbo.store import database, rows
from mfbo.tasks.base import Task
from mfbo.tasks.history import table
from mfbo.tasks.study import Study

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stored:
    #: Before the task's own runs, which are in `ledger`.
    start: Study
    ledger: Ledger
    notes: dict[str, Any]
    #: In a pool, the labels of each request's rows, by id. The study's own space is then a plain one of its columns.
    labels: dict[int, list[Any]]
    task: Task | None = None

    @cached_property
    def study(self) -> Study:
        return advanced(self.start, self.ledger, stop_reason=self.notes.get("stop_reason"))

    def history(self, evaluations: list[Evaluation], names: tuple[str, ...] | None = None) -> pd.DataFrame:
        """As `Result.history`, for some of its evaluations, with a column for each of the outputs `names`."""
        found = table(self.study, evaluations, names)
        if self.labels:
            known = ((self.labels[e.request.id], len(e.ok)) for e in evaluations)
            labels = [label for own, runs in known for label in (own if len(own) == runs else [None] * runs)]
            found.insert(found.columns.get_loc("run_fidelity"), "run_label", labels)
        return found

    def result(self) -> tasks.Result:
        """The task's, as far as the store alone gives it if no task came with it."""
        if (task := self.task or self._task()) is None:
            return LastAnswer(self.study, self.notes)
        start, planner = begin(task, self.start)
        return planner.result(advanced(start, self.ledger, stop_reason=self.notes.get("stop_reason")))

    def _task(self) -> Task | None:
        problem = self.notes["problem"]
        keywords = dict(problem["task"])
        kind = keywords.pop("task", None)
        if (
            empirical_inputs(problem["space"], problem.get("distributions", {}))
            or keywords.pop("formulas", "") == "code"
        ):
            return None
        if kind == "optimize":
            # Under uncertainty the answer is itself a prediction, which might break the constraints.
            if not self.start.region_known and any(isinstance(v, Distribution) for v in self.start.space.variables):
                return None
            objective, constraints = dict(keywords.pop("objectives")), keywords.pop("constraints")
            return tasks.Minimize(objective, constraints, self._input_constraint(), **keywords)
        # The others average over the space, and a store has neither a pool's rows nor a user's function.
        if not self.start.region_known or "log_likelihood" in keywords or not hasattr(tasks, str(kind).title()):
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


class LastAnswer(tasks.Result):
    """The runs of a study whose task cannot be rebuilt, with the answer that its loop last noted."""

    def __init__(self, study: Study, notes: Mapping[str, Any]) -> None:
        super().__init__(study)
        self._headline, self._answer = notes.get("headline") or "", notes.get("answer")

    def headline(self) -> str:
        return self._headline

    def answer(self) -> dict[str, Any]:
        return self._answer or ({"as last noted": self._headline} if self._headline else {})


def read_store(path: Any, question: tuple[Task, Study, Simulator | None] | None = None) -> Stored:
    """A `question` is a task, its study before any run, and its simulator. By default it is the store's own."""
    store, fetched = rows.read(database.as_path(path))
    notes, task = store.notes, None
    if question:
        task, setup, simulator = question
        setup = replace(setup, budget=notes["budget"], seed=notes["problem"]["seed"], given=())
        if changes := pose(store, task.describe(), setup, simulator):
            log.warning("The study has changed since it was last run: %s.", "; ".join(changes))
    else:
        setup = _setup(notes)
    questions = Questions(notes, setup.space, setup.fidelities)
    runs, labels = rows.decode(fetched, questions.space, questions.fidelity), {}
    if not question and "pool" in notes["problem"]["space"]:
        for request in [*(other.request for other in [*runs.controls, *runs.given]), *runs.requests]:
            labels[request.id] = questions.pool_labels(request)
            vars(request)["values"] = request.values[:, : setup.space.dim]
    ledger = Ledger.of(questions.current, runs.requests, runs.evaluations, runs.controls)
    ledger.memory = memory_for(setup, notes)
    setup = replace(setup, given=runs.given, changes=notes.get("changes", ()), amendments=notes.get("amendments", ()))
    return Stored(frame(setup, ledger, questions), ledger, notes, labels, task)


def _setup(notes: Mapping[str, Any]) -> Study:
    """With the default model."""
    problem = notes["problem"]
    return Study(
        outline_of(problem["space"], problem.get("distributions", {})),
        fidelities_from_description(problem["levels"]),
        notes["budget"],
        problem["seed"],
        noise={name: tuple(levels) for name, levels in notes["noise"]},
        vectorized=notes["vectorized"],
        stochastic=notes["stochastic"],
        # A store from before this note may have had constraints.
        region_known="pool" not in problem["space"]
        and not notes.get("constrained", problem["task"]["task"] == "optimize"),
    )


def _as_key(x: Any) -> tuple:
    return tuple(inputs_by_name(x).values())


def _revived(described: Any) -> Any:
    """A task's keywords, with their priors and tables as objects again."""
    if isinstance(described, list) and len(described) == 2 and np.array(described[1], object).ndim == 2:
        return _revived(described[0]), described[1]
    if not isinstance(described, dict):
        return described
    if isinstance(described.get("kind"), str):
        variable = variable_from_description(described)
        return getattr(variable, "frozen", variable)
    if list(described) == ["rows"]:
        return pd.DataFrame(described["rows"])
    return {name: _revived(entry) for name, entry in described.items()}
