"""What every task's result has."""

from collections import Counter
from functools import cached_property
from typing import Any

import pandas as pd

from mfbo import records
from mfbo.tasks.study import Study


class Result:
    """A study as it stood at one moment. Later runs do not change it."""

    def __init__(self, study: Study) -> None:
        self.study = study

    @property
    def spent(self) -> float:
        return self.study.spent

    @property
    def stop_reason(self) -> str | None:
        """Why the study ended; None while it goes on."""
        return self.study.stop_reason

    @cached_property
    def cost_by_fidelity(self) -> dict[Any, float]:
        fidelities = self.study.fidelities
        costs = dict.fromkeys([] if fidelities.continuous else fidelities.levels, 0.0)
        for evaluation in [*self.study.evaluations, *self.study.controls]:
            costs[evaluation.request.level] = costs.get(evaluation.request.level, 0.0) + evaluation.cost
        return {fidelities.label(level): costs[level] for level in sorted(costs)}

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row per run: inputs, outputs, `run_fidelity`, `run_cost`, `run_status` and why it was run or failed."""
        return records.history([*self.study.everything, *self.study.controls], self.study.space)

    def plot(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no plot.")

    def headline(self) -> str:
        """The answer so far in a few words, for the progress bar. It must be quick."""
        return ""

    def answer(self) -> dict[str, Any]:
        """The answer as labelled lines, for `repr` and reports."""
        return {}

    def __repr__(self) -> str:
        runs: Counter = Counter()
        for evaluation in [*self.study.evaluations, *self.study.controls]:
            runs[evaluation.request.level] += len(evaluation.ok)
        fidelities = self.study.fidelities
        counted = ", ".join(f"{runs[level]} at {fidelities.label(level)!r}" for level in sorted(runs))
        if fidelities.continuous:
            counted = f"{runs.total()}, of which {runs[fidelities.target]} at the target"
        failed = [evaluation for evaluation in self.study.evaluations if evaluation.failure]
        lines = self.answer() | {"spent": f"{self.spent:.6g} of {self.study.budget:.6g}", "runs": counted or "none"}
        if failed and (first := failed[0].failure):
            lines["failed"] = f"{sum((~evaluation.ok).sum() for evaluation in failed)}, first with {first.reason:.200}"
        lines["stopped"] = self.stop_reason or "not yet"
        return "\n  ".join([type(self).__name__, *(f"{label}: {text}" for label, text in lines.items())])
