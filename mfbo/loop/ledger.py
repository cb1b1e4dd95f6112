"""The loop's books: which runs are pending, which are done, and what they cost."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mfbo.arrays import stream
from mfbo.fidelities import Fidelities
from mfbo.records import ADDED, Evaluation, Failure, Request
from mfbo.simulators.answers import Answer
from mfbo.tasks.base import Planner, Proposal
from mfbo.tasks.study import ROUNDING, Study

log = logging.getLogger(__name__)

#: Runs' seeds are drawn this many at a time, since making a generator is slow.
SEED_BATCH = 256


class Ledger:
    """Entries are only ever added, so that a snapshot needs no copy. Each is in the terms of its own question."""

    def __init__(self, question: int = 0) -> None:
        self.question = question
        self.requests: list[Request] = []
        self.pending: dict[int, Request] = {}
        self.evaluations: list[Evaluation] = []
        #: Those that the task asked for, for the current question.
        self.own: list[Evaluation] = []
        self.controls: tuple[Evaluation, ...] = ()
        #: The ids of pending requests that nobody is working on.
        self.interrupted: list[int] = []
        self.memory: Any = None
        #: Runs asked for the current question, pending ones included.
        self.runs = 0
        self._total, self._rounding = 0.0, 0.0
        #: By id, the memory from which a request was chosen, while that may yet be taken back.
        self._memories: dict[int, Any] = {}

    @staticmethod
    def of(
        question: int, requests: Sequence[Request], evaluations: Sequence[Evaluation], controls: Sequence[Evaluation]
    ) -> "Ledger":
        ledger = Ledger(question)
        for request in requests:
            ledger.add_request(request, None)
        for evaluation in evaluations:
            ledger.add_evaluation(evaluation)
        for control in controls:
            ledger.add_control(control)
        return ledger

    def without(self, ids: Collection[int]) -> "Ledger":
        """As if the requests `ids` had not been answered.

        Those at the end go altogether, since each was chosen in the light of the others' answers. Ids have no gaps,
        so the rest are pending again.
        """
        end = len(self.requests)
        while end - 1 in ids and self.is_own(self.requests[end - 1]):
            end -= 1
        kept = [evaluation for evaluation in self.evaluations if evaluation.request.id not in ids]
        ledger = Ledger.of(self.question, self.requests[:end], kept, self.controls)
        ledger.memory = self._memories.get(end, self.memory)
        ledger.interrupt()
        return ledger

    def amended(self, evaluation: Evaluation) -> "Ledger":
        """With `evaluation` in place of the one that has its id."""
        told = [evaluation if other.request.id == evaluation.request.id else other for other in self.evaluations]
        requests = [evaluation.request if other.id == evaluation.request.id else other for other in self.requests]
        ledger = Ledger.of(self.question, requests, told, self.controls)
        ledger.memory, ledger.interrupted = self.memory, self.interrupted
        return ledger

    def is_own(self, request: Request) -> bool:
        return request.question == self.question and request.origin != ADDED

    @property
    def wanted(self) -> list[Request]:
        """The pending requests, less those that a change of question has left behind. These can still be told."""
        return [request for request in self.pending.values() if request.question == self.question]

    def adopt(self, request: Request) -> None:
        """Take over an earlier question's pending request, as `request` restates it."""
        self.requests[request.id] = self.pending[request.id] = request
        self.runs += len(request)

    @property
    def spent(self) -> float:
        return self._total + self._rounding

    def add_request(self, request: Request, memory: Any) -> None:
        self.requests.append(request)
        self.pending[request.id] = request
        self.runs += len(request) * self.is_own(request)
        self._memories[request.id] = self.memory
        if memory is not None:
            self.memory = memory

    def add_evaluation(self, evaluation: Evaluation) -> None:
        request = evaluation.request
        self.evaluations.append(evaluation)
        if self.is_own(request):
            self.own.append(evaluation)
        del self.pending[request.id]
        self.requests[request.id] = request
        if evaluation.failure is None:
            del self._memories[request.id]
        self._charge(evaluation.cost)

    def add_control(self, control: Evaluation) -> None:
        self.controls += (control,)
        self.runs += self.is_own(control.request)
        self._charge(control.cost)

    def _charge(self, cost: float) -> None:
        # Compensated, so that a million costs of 0.1 still add up to the budget.
        total = self._total + cost
        self._rounding += (max(self._total, cost) - total) + min(self._total, cost)
        self._total = total

    def interrupt(self) -> None:
        self.interrupted = [request.id for request in self.wanted]

    def reissue(self, budget: float, level: float | None = None) -> Request | None:
        """An interrupted request, if the budget, which may have been lowered since, still allows it."""
        self.interrupted = [key for key in self.interrupted if key in self.pending]
        idle = set(self.interrupted)
        held = sum(request.cost for request in self.wanted if request.id not in idle)
        for key in [key for key in self.interrupted if level in (None, self.pending[key].level)]:
            if self.spent + held + self.pending[key].cost <= budget * (1 + 2 * ROUNDING):
                self.interrupted.remove(key)
                log.info("Reissuing %r, which was interrupted", self.pending[key])
                return self.pending[key]
        return None

    def find(self, request: Any) -> Request:
        """The pending request that a user means by a request or an id."""
        key = id_of(request)
        if key not in self.pending:
            state = "was already told (amend corrects it)" if 0 <= key < len(self.requests) else "was never asked for"
            raise ValueError(f"The request with id {key} {state}. Pending ids: {[other.id for other in self.wanted]}.")
        own = self.pending[key]
        # An earlier question's request may have been restated since it was handed out.
        if (
            isinstance(request, Request)
            and request.question == own.question
            and (request.level != own.level or not np.array_equal(request.values, own.values))
        ):
            raise ValueError(f"{request!r} belongs to another loop: here that id is {own!r}.")
        return own


def id_of(request: Any) -> int:
    key = request.id if isinstance(request, Request) else request
    if not isinstance(key, int | np.integer) or isinstance(key, bool):
        raise TypeError(f"This needs the request that ask returned, or its id, not {request!r}.")
    return int(key)


def needs_at(level: float, planner: Planner, fidelities: Fidelities) -> Callable[[tuple[str, ...]], tuple[str, ...]]:
    return planner.needs if level == fidelities.target else getattr(planner, "cheap_needs", planner.needs)


def judge(request: Request, answer: Answer, planner: Planner | None, fidelities: Fidelities) -> Evaluation:
    """Decide which of an answer's runs succeeded, and charge for all of them."""
    ok: Any = np.zeros(len(request), bool)
    failure = answer.failure
    if answer.names and planner is None:
        ok = np.isfinite(answer.outputs).any(axis=1)
        failure = failure or (None if ok.all() else Failure("it has no output", "nan"))
    elif answer.names and planner is not None:
        try:
            needs = needs_at(request.level, planner, fidelities)
            # NaN for a failed run need not have the form of an answer.
            needed = needs(answer.names) if np.isfinite(answer.outputs).any() else answer.names
            columns = slice(None) if needed == answer.names else [answer.names.index(name) for name in needed]
            finite = np.isfinite(answer.outputs[:, columns])
            ok = finite.all(axis=1)
            if failure is None and np.count_nonzero(ok) < len(ok):
                row, column = np.argwhere(~finite)[0]
                value = answer.outputs[row, answer.names.index(needed[column])]
                failure = Failure(f"the output {needed[column]!r} was {value}", "nan")
        except ValueError as error:
            failure = Failure(str(error), "shape")
    cost = answer.cost
    if cost is None and fidelities.measured == "seconds":
        cost = answer.seconds
    if cost is None and fidelities.measured and ok.any():
        reason = f"With costs={fidelities.measured!r}, each run must give its cost: use mfbo.Outcome(value, cost=...)."
        ok, failure = np.zeros(len(request), bool), Failure(reason, "shape")
    return Evaluation(
        request,
        answer.names,
        answer.outputs,
        request.cost if cost is None else cost,
        ok,
        failure,
        answer.seconds,
        answer.noise_std,
        answer.gradient,
    )


@lru_cache(maxsize=8)
def _seeds(seed: int, batch: int) -> list[int]:
    return stream(seed, "run", batch).integers(2**32, size=SEED_BATCH).tolist()


def request_for(proposal: Proposal, study: Study, key: int) -> Request:
    values = np.array(proposal.values, dtype=float, ndmin=2)
    values.flags.writeable = False
    level, fidelities = float(proposal.level), study.fidelities
    cost = fidelities.cost(level) or proposal.cost or study.cost(level) or 0.0
    seed = _seeds(study.seed, key // SEED_BATCH)[key % SEED_BATCH] if proposal.seed is None else proposal.seed
    return Request(
        key,
        study.space,
        values,
        level,
        fidelities.label(level),
        float(cost) * len(values),
        seed,
        proposal.origin,
        block=np.ndim(proposal.values) == 2,
        tag=proposal.tag,
        question=study.question,
    )
