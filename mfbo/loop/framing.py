"""What a task sees of a ledger.

Only the requests that it made for the current question are its own. Those of earlier questions, and runs that the user
added, reach it as given runs, and it has what is left of the budget. So no old run can pass for a new sample.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mfbo.loop.ledger import Ledger, needs_at
from mfbo.loop.questions import Questions
from mfbo.records import ADDED, Evaluation, Failure, Prefix
from mfbo.tasks.base import Planner, Task
from mfbo.tasks.study import ROUNDING, Study


def frame(setup: Study, ledger: Ledger, questions: Questions) -> Study:
    """The study as it stands before the task's first run. `setup` has the whole budget, and the runs from `data=`."""
    others = [evaluation for evaluation in ledger.evaluations if not ledger.is_own(evaluation.request)]
    others.sort(key=lambda evaluation: evaluation.request.origin != ADDED)
    controls = [control for control in ledger.controls if not ledger.is_own(control.request)]
    given, aside = questions.carry([*setup.given, *others])
    repeats, more_aside = questions.carry(controls)
    before = math.fsum(evaluation.cost for evaluation in [*others, *controls])
    return replace(
        setup,
        question=questions.current,
        given=tuple(given),
        controls=tuple(repeats),
        set_aside=(*aside, *more_aside),
        # Tasks divide by their budget.
        budget=max(setup.budget - before, ROUNDING * setup.budget),
        whole_budget=setup.budget,
        spent_before=before,
        runs_left=setup.runs_left - sum(len(e.ok) for e in [*others, *controls] if e.request.origin != ADDED),
    )


def begin(task: Task, start: Study) -> tuple[Study, Planner]:
    """The task's planner, and `start` with each earlier run judged by what this task needs of it."""
    planner = task.planner(start)
    judged = tuple(_judged(e, planner, start) if e.request.id >= 0 else e for e in start.given)
    if judged == tuple(start.given):
        return start, planner
    start = replace(start, given=judged)
    return start, task.planner(start)


def advanced(start: Study, ledger: Ledger, **fields: object) -> Study:
    """`start`, with the task's own runs so far."""
    controls = tuple(control for control in ledger.controls if ledger.is_own(control.request))
    # Filled in directly: `replace` takes longer than all the rest of a step.
    study = object.__new__(Study)
    vars(study).update(
        vars(start),
        evaluations=Prefix(ledger.own, len(ledger.own)),
        told=Prefix(ledger.evaluations, len(ledger.evaluations)),
        pending=ledger.wanted,
        controls=(*start.controls, *controls),
        spent=ledger.spent - start.spent_before,
        runs_left=start.runs_left - ledger.runs,
        memory=ledger.memory,
        **fields,
    )
    return study


def whole(study: Study) -> Study:
    """A task's `study` as the user sees it, with every run but those from `data=` as its own, and the whole budget."""
    if not study.earlier and not study.spent_before:
        return study
    ranks = {evaluation.request.id: rank for rank, evaluation in enumerate(study.told)}
    return replace(
        study,
        given=[block for block in study.given if block.request.id < 0],
        evaluations=sorted([*study.earlier, *study.evaluations], key=lambda evaluation: ranks[evaluation.request.id]),
        budget=study.whole_budget or study.budget,
        spent=study.spent + study.spent_before,
        spent_before=0.0,
    )


def _judged(evaluation: Evaluation, planner: Planner, study: Study) -> Evaluation:
    if not evaluation.names or (evaluation.failure and evaluation.failure.kind not in ("nan", "shape")):
        return evaluation
    try:
        needed = needs_at(evaluation.request.level, planner, study.fidelities)(evaluation.names)
    except ValueError:
        # It was made before a wanted output was measured, and still tells of the others.
        return evaluation
    ok: Any = np.isfinite(evaluation.select(needed)).all(axis=1)
    if np.array_equal(ok, evaluation.ok):
        return evaluation
    failure = evaluation.failure or Failure(f"it has no finite value for one of {list(needed)}", "nan")
    return replace(evaluation, ok=ok, failure=None if ok.all() else failure)
