"""Tell a broken simulator from one that merely fails in places, before it eats the budget."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mfbo.fidelities import Fidelities
from mfbo.loop.streaks import code_level
from mfbo.records import Evaluation, Failure

if TYPE_CHECKING:
    from mfbo.tasks.result import Result

#: A level whose first runs all raise a programming error is given up after this many.
BUGS = 2
#: A study with no success is given up after this many failures, or after half its budget.
FAILURES = 20


class SimulatorError(RuntimeError):
    """The simulator does not work, so the study has stopped. A run that merely fails raises nothing.

    Examples
    --------
    >>> try:
    ...     mfbo.minimize(lambda x: x["twsit"], {"twist": (0, 1)}, budget=10)
    ... except mfbo.SimulatorError as error:
    ...     print(set(error.result.history["run_status"]))
    {'failed'}
    """

    #: The task's `Result` from the runs so far.
    result: "Result | None" = None


class AnswerError(SimulatorError, ValueError):
    """The simulator's answers have the wrong form."""


class Watchdog:
    """Watches each level until its first success."""

    def __init__(self, fidelities: Fidelities, budget: float) -> None:
        self.fidelities, self.budget = fidelities, budget
        self.working: set[float] = set()
        self.failed: dict[float, list[Evaluation]] = defaultdict(list)

    def recall(self, evaluations: Sequence[Evaluation]) -> None:
        """Take in a resumed study's successes. Its failures are forgiven, as the simulator may have been mended."""
        for evaluation in evaluations:
            self.note(evaluation)
        self.failed.clear()

    def note(self, evaluation: Evaluation) -> None:
        level = code_level(evaluation.request.level, self.fidelities)
        if level in self.working:
            return
        if evaluation.ok.any():
            self.working.add(level)
            self.failed.pop(level, None)
        else:
            self.failed[level].append(evaluation)

    def check(self, ending: bool = False) -> None:
        """Raise if a level is broken. When the study is `ending`, no later run can clear it."""
        for level, evaluations in self.failed.items():
            failures = [evaluation.failure for evaluation in evaluations if evaluation.failure]
            name = f"fidelity {evaluations[0].request.fidelity!r}"
            runs = sum(len(evaluation.ok) for evaluation in evaluations)
            if failures[-1].kind == "shape":
                raise AnswerError(f"The simulator's answer at {name} cannot be used. {failures[-1].reason}")
            if all(failure.kind == "bug" for failure in failures) and (runs >= BUGS or ending):
                raise SimulatorError(_message(f"Every run at {name} raised a programming error", failures[-1]))
            wasted = runs >= FAILURES or (runs >= 3 and sum(e.cost for e in evaluations) >= self.budget / 2)
            if (ending and not self.working) or (wasted and (not self.working or level == self.fidelities.target)):
                raise SimulatorError(_message(f"None of the {runs} runs at {name} succeeded", failures[-1]))


def _message(verdict: str, failure: Failure) -> str:
    return f"{verdict}, so the study stopped. The last one: {failure.reason}\n\n{failure.traceback}".rstrip()
