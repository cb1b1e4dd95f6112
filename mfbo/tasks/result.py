"""What every task's result has."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.fidelities import Fidelity
from mfbo.records import Evaluation, output_names
from mfbo.tasks.history import charged, listed, table
from mfbo.tasks.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Result:
    """What every task's result has: the runs, their cost, and why the study ended.

    It is the study as it stood at one moment, and later runs do not change it. A task of your own subclasses it, and
    overrides `Result.answer`.

    Parameters
    ----------
    study
        The snapshot that it describes.

    Examples
    --------
    >>> result = mfbo.minimize(lambda x: x[0] ** 2, [(-1, 2)], budget=3, seed=0)
    >>> result.spent, result.stop_reason
    (3.0, 'the budget is spent')
    >>> result.history.columns[:4].tolist()
    ['x0', 'y', 'run_fidelity', 'run_cost']
    """

    #: Whether `answer` is quick enough to be worked out after every run.
    #: :meta private:
    quick = False

    def __init__(self, study: Study) -> None:
        self.study = study

    @property
    def spent(self) -> float:
        """All that the study has paid, for this question and for any earlier ones in its store."""
        return self.study.spent + self.study.spent_before

    @property
    def budget(self) -> float:
        """The most that the study may spend."""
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
    def cost_by_fidelity(self) -> dict[Fidelity, float]:
        """What was spent at each level, cheapest first, failed runs included."""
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
        """A table with a row for each run.

        Its columns are the inputs, the outputs, `run_fidelity`, `run_cost`, `run_status` ("ok" or "failed"), `run_id`,
        `run_origin` (why it was run) and `run_reason` (why it failed); for a `Pool`, also `run_label`.
        """
        return table(self.study, listed(self.study))

    @cached_property
    def emulator(self) -> Emulator:
        """An emulator of every output that the target level has given, fitted to every run."""
        at_target = [e for e in self.study.everything if e.request.level == self.study.fidelities.target and e.ok.any()]
        if not at_target:
            raise ValueError("There is no emulator yet, as no run at the target level has succeeded.")
        return emulator_of(self.study, output_names(at_target))

    @property
    def aims(self) -> tuple[dict[str, str], dict[str, tuple[float, float]]]:
        """By name: "min" or "max" for each objective, and the limits of each constrained output.

        :meta private:
        """
        return {}, {}

    def plot(self) -> "Axes | Array":
        """Draw the task's own picture.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on, or an array of them.
        """
        raise NotImplementedError(f"{type(self).__name__} has no plot.")

    def headline(self) -> str:
        """Give the answer so far in a few words, for the progress bar.

        Returns
        -------
        str
            Empty while there is none. It is asked for after every run, so it must be quick.
        """
        return ""

    def answer(self) -> dict[str, object]:
        """Give the answer as it is printed and reported.

        Returns
        -------
        dict
            A line for each label.
        """
        return {}

    def insights(self) -> dict[str, str]:
        """Say what the runs show beyond the answer, which may take a moment.

        Returns
        -------
        dict
            A sentence for each label.
        """
        return {}

    def _title(self) -> str:
        return type(self).__name__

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
        return "\n  ".join([self._title(), *(f"{label}: {text}" for label, text in lines.items())])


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
