"""What a user tells, adds, amends and asks about. Each is checked in full before the books change."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.loop.books import Books
from mfbo.loop.ledger import id_of
from mfbo.records import ADDED, SINGLE_OUTPUT, Evaluation, Failure, Request
from mfbo.simulators.answers import Answer, ShapeError, failure_of, read_answer
from mfbo.simulators.external import inputs_by_name
from mfbo.tasks.base import Planner
from mfbo.tasks.study import Study


@dataclass(frozen=True)
class RunEntry:
    """The arguments of `Loop.tell`."""

    value: Any
    failure: str | Exception | None
    cost: float | None
    x: Any

    def __post_init__(self) -> None:
        if self.cost:
            checks.positive("cost", self.cost)

    def answer(self, request: Request) -> Answer:
        value, failure = (None, self.value) if isinstance(self.value, Exception) else (self.value, self.failure)
        if failure is None:
            answer = read_answer(value, request, len(request) if request.block else None)
        elif value is not None:
            raise ValueError(f"A run has a value or a failure, but this has both: {value!r} and {failure!r}.")
        else:
            answer = Answer.failed(
                len(request), failure_of(failure) if isinstance(failure, Exception) else Failure(str(failure))
            )
        return answer if self.cost is None else replace(answer, cost=float(self.cost))

    def judged(self, books: Books, request: Request, answer: Answer) -> Evaluation:
        evaluation = books.judge(request, answer)
        valued = self.failure is None and not isinstance(self.value, Exception)
        if valued and evaluation.failure and evaluation.failure.kind == "shape":
            raise ShapeError(evaluation.failure.reason)
        return evaluation

    def moved(self, request: Request) -> Request:
        """`request` at the inputs that were really run."""
        if self.x is None:
            return request
        values = request.space.parse(self.x)
        inside = request.origin == ADDED or request.space.spans(values).all()
        if values.shape != request.values.shape or not inside:
            raise ValueError(f"x={self.x!r:.200} must be in the space, with a point for each run of {request!r}.")
        values.flags.writeable = False
        return replace(request, values=values)


def tell_run(books: Books, request: Request | int, entry: RunEntry) -> None:
    request = entry.moved(books.ledger.find(request))
    books.record(entry.judged(books, request, entry.answer(request)))


def add_run(books: Books, fidelity: Any, entry: RunEntry) -> int:
    space, fidelities, ledger = books.setup.space, books.setup.fidelities, books.ledger
    values, level = space.parse(entry.x), float(fidelities.level(fidelity))
    if len(values) != 1:
        raise ValueError(f"add takes one run, but x has {len(values)} points. Give several to add_data.")
    if entry.value is None and entry.failure is None:
        raise TypeError("add needs the run's value, or its failure=: loop.add(x, fidelity, value).")
    values.flags.writeable = False
    request = Request(
        len(ledger.requests), space, values, level, fidelities.label(level), 0.0, 0, ADDED, question=ledger.question
    )
    evaluation = entry.judged(books, request, entry.answer(request))
    ledger.add_request(request, None)
    books.record(evaluation)
    return request.id


def amend_run(books: Books, request: Request | int, entry: RunEntry) -> None:
    old = _told(books, id_of(request))
    if entry.value is None and entry.failure is None and entry.cost is None and entry.x is None:
        raise TypeError("amend needs what to correct: a value, failure=, cost= or x=.")
    moved = entry.moved(old.request)
    if entry.value is None and entry.failure is None:
        new = replace(old, request=moved, cost=old.cost if entry.cost is None else entry.cost)
    else:
        answer = _completed(entry.answer(moved), old)
        new = entry.judged(books, moved, replace(answer, cost=old.cost if answer.cost is None else answer.cost))
    record = {
        "id": moved.id,
        "time": time.time(),
        "was": _former(old, new),
        "inputs": old.request.values.tolist(),
        "outputs": dict(zip(old.names, old.outputs.T.tolist(), strict=True)),
        "cost": old.cost,
    }
    amendments = (*books.setup.amendments, record)
    books.revise(books.ledger.amended(replace(new, seconds=old.seconds)), replace(books.setup, amendments=amendments))
    if books.archive:
        books.archive.revise([moved.id])
        books.archive.note(amendments=amendments, headline=None, answer=None)
        books.save()


def before(books: Books, request: Request | int) -> tuple[Planner, Study, Request]:
    """A planner of its own for the study without `request` and what came of it, and the request in today's terms."""
    key, ledger = id_of(request), books.ledger
    if key not in range(len(ledger.requests)):
        raise ValueError(f"The request with id {key} was never asked for.")
    request, fits = books.questions.restated(ledger.requests[key])
    if not fits.all():
        raise ValueError(f"Run {key} is at a level, choice or fixed value that the study no longer has.")
    study = books.snapshot()
    if key not in ledger.pending:
        given, evaluations = ([e for e in runs if e.request.id < key] for runs in (study.given, study.evaluations))
        study = replace(study, given=given, evaluations=evaluations, pending=(), memory=None)
    return books.task.planner(study), study, request


def _told(books: Books, key: int) -> Evaluation:
    for evaluation in books.ledger.evaluations:
        if evaluation.request.id == key:
            return evaluation
    if key in books.ledger.pending:
        raise ValueError(f"Run {key} has no answer to amend yet: tell it.")
    remedy = " Runs from data= are corrected in their own table." if key < 0 else ""
    raise ValueError(f"There is no run with id {key} to amend.{remedy}")


def _completed(answer: Answer, old: Evaluation) -> Answer:
    """With the outputs of `old` that it leaves out, and the noise that was declared for them."""
    if not answer.names or not old.names:
        return answer
    if len(answer.names) == len(old.names) == 1 and SINGLE_OUTPUT in (*answer.names, *old.names):
        answer = replace(answer, names=old.names)
    for name in [name for name in answer.names if name not in old.names and not {*old.names} <= {*answer.names}]:
        raise ValueError(
            f"Run {old.request.id} has no output {name!r}. {checks.choices(name, old.names)} "
            "To add one, give all of its outputs."
        )
    names = tuple(dict.fromkeys([*old.names, *answer.names]))
    new = replace(old, names=answer.names, outputs=answer.outputs)

    def merged(before: Any, now: Any) -> Any:
        if now is None:
            return None if before is None else old.select(names, before)
        kept = np.nan if before is None else old.select(names, before)
        return np.where(np.isin(names, answer.names), new.select(names, now), kept)

    arrays = {key: merged(getattr(old, key), getattr(answer, key)) for key in ("outputs", "noise_std", "gradient")}
    return replace(answer, names=names, **arrays)


def _former(old: Evaluation, new: Evaluation) -> str:
    """What `old` had where `new` differs, in words."""
    if len(old.ok) > 1:
        return "another block of answers"
    parts = []
    if not np.array_equal(old.request.values, new.request.values):
        before, now = (inputs_by_name(e.request.x) for e in (old, new))
        parts += [f"{name}={value!r}" for name, value in before.items() if value != now[name]]
    for name, before, now in zip(old.names, old.outputs[0].tolist(), new.select(old.names)[0].tolist(), strict=True):
        parts += [f"{name}={before!r}"] * (repr(before) != repr(now))
    parts += [f"failed: {old.failure.reason}"] if old.failure and not old.names else []
    parts += [f"cost={old.cost!r}"] * (old.cost != new.cost)
    return ", ".join(parts) or "the same"
