"""The answer of an optimisation."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.plots import progress
from mfbo.tasks.history import history_rows
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study
from mfbo.threads import threads_for


class OptimizationResult(Result):
    """`x`, `fun` and `outputs` describe the best feasible run at the target level, and are None if there is none.

    With several objectives they hold an entry for each point of the Pareto front, which `pareto` gives as a table.
    """

    def __init__(self, study: Study, surrogate: OptimizationSurrogate, starting: Callable[[], object]) -> None:
        # The surrogate's runs are the study's, but that those with penalty values have failed.
        super().__init__(replace(study, given=surrogate.study.given, evaluations=surrogate.study.evaluations))
        self._surrogate, self._starting = surrogate, starting

    @cached_property
    def _front(self) -> tuple[Array, Array]:
        """The answer's rows among the runs, and its outputs."""
        surrogate = self._surrogate
        with threads_for(len(surrogate.runs.ok)):
            estimates, front = surrogate.estimates, surrogate.front
        return estimates.rows[front], estimates.mean[front] * surrogate.signs

    def _one_or_all(self, entries: Any) -> Any:
        return None if not len(entries) else entries[0] if self._surrogate.objective_count == 1 else entries

    @property
    def feasible(self) -> bool:
        """Whether a run at the target level met every constraint; with noise, whether its mean very probably does."""
        return len(self._front[0]) > 0

    @property
    def x(self) -> Any:
        """In the form that the simulator receives."""
        return self._one_or_all([self.study.space.point(row) for row in self._surrogate.runs.values[self._front[0]]])

    @property
    def fun(self) -> Any:
        """The observed value; with declared or proven noise, an estimate of its mean, which has an `interval`."""
        return self._objectives(self._front[1])

    def _objectives(self, outputs: Array) -> Any:
        count = self._surrogate.objective_count
        return self._one_or_all(outputs[:, 0].tolist() if count == 1 else outputs[:, :count])

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The interval for the objective's true mean at `x`. Without noise both ends are `fun`.

        Parameters
        ----------
        level
            The probability that it holds the mean.

        Returns
        -------
        low, high
            Each in the form of `fun`.
        """
        level, surrogate = checks.probability("level", level), self._surrogate
        if not self.feasible:
            return None, None
        low, high = np.sort(np.array(surrogate.estimates.interval(level))[:, surrogate.front] * surrogate.signs, axis=0)
        return self._objectives(low), self._objectives(high)

    @property
    def outputs(self) -> Any:
        """Every output of the run, by name. Objectives and constrained outputs are valued as `fun` is."""
        sources, everything, found = self._surrogate.runs.sources, self.study.everything, []
        for row, valued in zip(*self._front, strict=True):
            evaluation = everything[sources[row]]
            observed = evaluation.outputs[row - np.searchsorted(sources, sources[row])]
            named = {} if len(observed) == 1 else dict(zip(evaluation.names, observed.tolist(), strict=True))
            found.append(named | dict(zip(self._surrogate.names, valued.tolist(), strict=True)))
        return self._one_or_all(found)

    @cached_property
    def pareto(self) -> pd.DataFrame:
        """The rows of `history` that no other feasible run at the target level beats, valued as `fun` is."""
        rows, values = self._front
        return self.history.iloc[history_rows(self.study)[rows]].assign(
            **{
                f"{name}_output" if name in self.study.space.names else name: values[:, j]
                for j, name in enumerate(self._surrogate.names)
            }
        )

    @cached_property
    def predicted_x(self) -> Any:
        """The model's recommendation, which may not have been run; None during the starting design.

        It is also None for a store that was loaded without its input constraints or its pool.
        With several objectives it is a compromise: the best sum of them, each divided by its spread.
        """
        if (
            not self.study.region_known
            or not self._surrogate.modelled
            or (self.stop_reason is None and self._starting())
        ):
            return None
        with threads_for(len(self._surrogate.training)):
            return self.study.space.point(self._surrogate.recommendations[0])

    @cached_property
    def emulator(self) -> Emulator:
        """Of the objectives and constrained outputs, from every run."""
        return self._surrogate.emulator

    def headline(self) -> str:
        if not self.feasible:
            return ""
        return f"best {self.fun:.6g}" if self._surrogate.objective_count == 1 else f"{len(self.fun)} on the front"

    def answer(self) -> dict[str, Any]:
        surrogate = self._surrogate
        if not self.feasible:
            tried = np.count_nonzero((surrogate.runs.levels == surrogate.target) & surrogate.runs.ok)
            return {
                "x": f"None: none of the {tried} target runs is {'probably ' * bool(surrogate.noisy)}feasible"
                if tried
                else "None: no run at the target level has succeeded"
            }
        if surrogate.objective_count > 1:
            ranges = zip(surrogate.names, self.fun.min(axis=0), self.fun.max(axis=0), strict=False)
            return {
                "pareto": f"{len(self.fun)} points",
                **{name: f"{low:.6g} to {high:.6g}" for name, low, high in ranges},
            }
        x = self.x
        lines = {
            "x": f"row {np.asarray(x.name).tolist()!r}" if isinstance(x, pd.Series) else _rounded(x),
            "fun": f"{self.fun:.6g}",
        }
        if surrogate.noisy:
            lines["fun"] += " (estimated from noisy runs; 95% interval {:.6g} to {:.6g})".format(*self.interval())
        return lines | ({"outputs": _rounded(shown)} if len(shown := self._shown_outputs()) > 1 else {})

    def _shown_outputs(self) -> dict[str, float]:
        return self.outputs

    def plot_fit(self, axes: Any = None) -> Any:
        """The outputs at `x` against the measurements of a `Misfit`, with their residuals.

        Parameters
        ----------
        axes
            One for each measured vector, and one more for any single numbers. By default a figure is made.

        Returns
        -------
        numpy.ndarray
            The axes. With several objectives they show the middle point of the front.
        """
        raise ValueError("plot_fit needs a Misfit among the objectives or constraints, and a feasible run.")

    def plot(self, ax: Any = None) -> Any:
        """The runs and the best value against cost; with several objectives, the front. Returns the axes."""
        surrogate, fidelities = self._surrogate, self.study.fidelities
        runs, count = surrogate.runs, surrogate.objective_count
        if count > 1:
            at_target = runs.outputs[(runs.levels == surrogate.target) & runs.ok, :count]
            return progress.pareto(at_target, self._front[1][:, :count], surrogate.names, ax)
        best = np.full(len(runs.ok), np.nan)
        best[surrogate.estimates.rows[surrogate.verified]] = surrogate.estimates.mean[surrogate.verified, 0]
        if fidelities.continuous:
            groups, labels = (runs.levels == surrogate.target).astype(int), ["below the target", "target"]
        else:
            groups, labels = runs.levels, list(fidelities.labels)
        return progress.progress(
            np.cumsum(runs.costs),
            runs.outputs[:, 0],
            groups,
            labels,
            np.fmin.accumulate(best) * surrogate.signs[0],
            surrogate.names[0],
            ax,
        )


def _rounded(point: Any) -> str:
    def shown(entry: Any) -> str:
        return f"{entry:.6g}" if isinstance(entry, float) else repr(entry)

    if isinstance(point, dict):
        return ", ".join(f"{name}={shown(entry)}" for name, entry in point.items())
    return f"[{', '.join(map(shown, point))}]"
