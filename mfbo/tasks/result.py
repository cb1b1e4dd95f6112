"""What every task's result has."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from mfbo.emulator import Emulator
from mfbo.records import Evaluation, output_names
from mfbo.tasks.history import charged, listed, table
from mfbo.tasks.study import Study


class Result:
    """A study as it stood at one moment. Later runs do not change it."""

    #: Whether `answer` is quick enough to be worked out after every run.
    quick = False

    def __init__(self, study: Study) -> None:
        self.study = study

    @property
    def spent(self) -> float:
        """All that the study has paid, for this question and for any earlier ones in its store."""
        return self.study.spent + self.study.spent_before

    @property
    def budget(self) -> float:
        return self.study.whole_budget or self.study.budget

    @property
    def changes(self) -> list[str]:
        """How the question has changed since its store was begun, oldest first."""
        return [phrase for change in self.study.changes for phrase in change["changed"]]

    @property
    def stop_reason(self) -> str | None:
        """Why the study ended; None while it goes on."""
        return self.study.stop_reason

    @cached_property
    def cost_by_fidelity(self) -> dict[Any, float]:
        return self._by_fidelity(lambda evaluation: evaluation.cost, unused=0.0)

    def _by_fidelity(self, amount: Callable[[Evaluation], Any], unused: Any) -> dict[Any, Any]:
        """Totals, cheapest first."""
        fidelities, runs = self.study.fidelities, charged(self.study)
        totals = dict.fromkeys([] if fidelities.continuous else fidelities.labels, unused)
        for evaluation in sorted(runs, key=lambda evaluation: evaluation.request.level):
            totals[evaluation.request.fidelity] = totals.get(evaluation.request.fidelity, unused) + amount(evaluation)
        return totals

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row per run: inputs, outputs, `run_fidelity`, `run_cost`, `run_status` and why it was run or failed."""
        return table(self.study, listed(self.study))

    @cached_property
    def emulator(self) -> Emulator:
        """Of every output that the target has given, from every run."""
        at_target = [e for e in self.study.everything if e.request.level == self.study.fidelities.target and e.ok.any()]
        if not at_target:
            raise ValueError("There is no emulator yet, as no run at the target level has succeeded.")
        return emulator_of(self.study, output_names(at_target))

    @property
    def aims(self) -> tuple[dict[str, str], dict[str, tuple[float, float]]]:
        """By name: "min" or "max" for each objective, and the limits of each constrained output."""
        return {}, {}

    def plot(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no plot.")

    def headline(self) -> str:
        """The answer so far in a few words, for the progress bar. It must be quick."""
        return ""

    def answer(self) -> dict[str, Any]:
        """The answer as labelled lines, for `repr` and reports."""
        return {}

    def insights(self) -> dict[str, str]:
        """What else there is to know of the answer, as labelled lines. It may take a moment."""
        return {}

    def __repr__(self) -> str:
        runs, fidelities = self._by_fidelity(lambda evaluation: len(evaluation.ok), unused=0), self.study.fidelities
        counted = ", ".join(f"{count} at {label!r}" for label, count in runs.items() if count)
        if fidelities.continuous:
            counted = f"{sum(runs.values())}, of which {runs.get(fidelities.labels[-1], 0)} at the target"
        failed = [evaluation for evaluation in [*self.study.earlier, *self.study.evaluations] if evaluation.failure]
        lines = self.answer() | (self.insights() if self.stop_reason else {})
        lines |= {"spent": f"{self.spent:.6g} of {self.budget:.6g}", "runs": counted or "none"}
        if self.study.changes:
            lines["last changed"] = "; ".join(self.study.changes[-1]["changed"])
        if failed and (first := failed[0].failure):
            lines["failed"] = f"{sum((~evaluation.ok).sum() for evaluation in failed)}, first with {first.reason:.200}"
        lines["stopped"] = self.stop_reason or "not yet"
        return "\n  ".join([type(self).__name__, *(f"{label}: {text}" for label, text in lines.items())])


def emulator_of(study: Study, names: Sequence[str]) -> Emulator:
    """Of the outputs `names`, from every run."""
    return Emulator.fitted(
        study.model,
        study.everything,
        names,
        study.space,
        study.fidelities,
        study.noise,
        study.seed,
        stochastic=study.stochastic,
    )
