"""The answer of an optimisation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.plots import progress
from mfbo.space import Point
from mfbo.tasks.history import history_rows
from mfbo.tasks.optimize.baseline import baseline_rows, baseline_values
from mfbo.tasks.optimize.insights import Insights
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study
from mfbo.threads import threads_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: One objective's value; an array for several objectives; None while there is no answer.
Objectives = float | Array | None


class OptimizationResult(Result):
    """What `minimize` and `maximize` return: the best feasible run at the target level.

    `x`, `fun` and `outputs` describe that run, and are None if there is none. With several objectives they hold an
    entry for each point of the Pareto front, which `pareto` gives as a table. Print the result for a summary.

    Examples
    --------
    >>> best = mfbo.minimize(lambda x: (x["twist"] - 1) ** 2, {"twist": (-3, 3)}, x0={"twist": 2}, budget=7, seed=0)
    >>> round(best.x["twist"]), best.baseline, round(best.improvement)
    (1, 1.0, 1)
    >>> ax = best.plot()
    """

    quick = True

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
    def x(self) -> Point | list[Point] | None:
        """The best inputs, in the form that the simulator receives."""
        return self._one_or_all([self.study.space.point(row) for row in self._surrogate.runs.values[self._front[0]]])

    @property
    def fun(self) -> Objectives:
        """The objective at `x`: as observed, or with noise an estimate of its mean, which has an `interval`."""
        return self._objectives(self._front[1])

    def _objectives(self, outputs: Array) -> Any:
        count = self._surrogate.objective_count
        return self._one_or_all(outputs[:, 0].tolist() if count == 1 else outputs[:, :count])

    def interval(self, level: float = 0.95) -> tuple[Objectives, Objectives]:
        """The interval for the objective's true mean at `x`. Without noise both ends are `fun`.

        Parameters
        ----------
        level
            The probability that it holds the mean.

        Returns
        -------
        low, high : float or Array
            Each in the form of `fun`.
        """
        level, surrogate = checks.probability("level", level), self._surrogate
        if not self.feasible:
            return None, None
        low, high = np.sort(np.array(surrogate.estimates.interval(level))[:, surrogate.front] * surrogate.signs, axis=0)
        return self._objectives(low), self._objectives(high)

    def output_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """The intervals for the true means at `x` of one objective and of each constrained output.

        Parameters
        ----------
        level
            The probability that each holds its mean.

        Returns
        -------
        dict
            `(low, high)` by name.
        """
        surrogate = self._surrogate
        ends = np.array(surrogate.estimates.interval(checks.probability("level", level)))[:, surrogate.front[:1]]
        pairs = np.sort(ends * surrogate.signs, axis=0).reshape(2, -1).T.tolist()
        return {name: (low, high) for name, (low, high) in zip(surrogate.names, pairs, strict=False)}

    @property
    def aims(self) -> tuple[dict[str, str], dict[str, tuple[float, float]]]:
        surrogate = self._surrogate
        ends = np.array(surrogate.goal.bounds(surrogate.names)).T.tolist()
        senses = dict(zip(surrogate.names, surrogate.goal.objectives.values(), strict=False))
        return senses, {surrogate.names[j]: (ends[j][0], ends[j][1]) for j in surrogate.limits}

    @property
    def outputs(self) -> dict[str, float] | list[dict[str, float]] | None:
        """Every output of the run, by name. Objectives and constrained outputs are valued as `fun` is."""
        return self._one_or_all(self._front_outputs())

    def _front_outputs(self) -> list[dict[str, float]]:
        sources, everything, found = self._surrogate.runs.sources, self.study.everything, []
        for row, valued in zip(*self._front, strict=True):
            evaluation = everything[sources[row]]
            observed = evaluation.outputs[row - np.searchsorted(sources, sources[row])]
            named = {} if len(observed) == 1 else dict(zip(evaluation.names, observed.tolist(), strict=True))
            found.append(named | dict(zip(self._surrogate.names, valued.tolist(), strict=True)))
        return found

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
    def predicted_x(self) -> Point | None:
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
        """An emulator of the objectives and constrained outputs, fitted to every run."""
        return self._surrogate.emulator

    @cached_property
    def _baseline(self) -> tuple[Array, bool] | None:
        """The signed objectives of the best point of `x0` that has been run, and whether it is feasible."""
        surrogate = self._surrogate
        if surrogate.goal.x0 is None or not len(surrogate.estimates.rows):
            return None
        values = baseline_values(surrogate.goal.x0, surrogate.study, surrogate.region)
        points = np.flatnonzero(baseline_rows(surrogate, values, surrogate.estimates.rows))
        feasible = np.intersect1d(points, surrogate.verified)
        means = surrogate.estimates.mean[feasible if len(feasible) else points, : surrogate.objective_count]
        return (means[means[:, 0].argmin()], len(feasible) > 0) if len(means) else None

    @property
    def baseline(self) -> Objectives:
        """The objective at `x0`, or at the best of several; None without one. Several objectives give an array."""
        if self._baseline is None:
            return None
        values = self._baseline[0] * self._surrogate.goal.signs
        return values.item() if len(values) == 1 else values

    @property
    def improvement(self) -> Objectives:
        """How much better `fun` is than `baseline`, in the same form. It can be negative if `x0` is not feasible."""
        baseline, fun, signs = self.baseline, self.fun, self._surrogate.goal.signs
        if baseline is None or fun is None:
            return None
        return (baseline - fun) * (signs.item() if len(signs) == 1 else signs) + 0.0

    def _against_baseline(self) -> dict[str, str]:
        if self.improvement is None or self._baseline is None:
            return {}
        gain, remark = self.improvement, "" if self._baseline[1] else " but is not feasible"
        if isinstance(gain, np.ndarray):
            beating = np.count_nonzero((gain >= 0).all(axis=1) & (gain > 0).any(axis=1))
            return {"against x0": f"{beating} points beat x0, which gives {_rounded(self.baseline)}{remark}"}
        if remark:
            return {"against x0": f"x0 gives {self.baseline:.6g}{remark}"}
        share = f" ({abs(gain / self.baseline):.1%})" if self.baseline else ""
        verdict = f"{abs(gain):.4g}{share} {'better' if gain > 0 else 'worse'}" if gain else "no better"
        return {"against x0": f"{verdict} than x0, which gives {self.baseline:.6g}"}

    @cached_property
    def _insights(self) -> Insights:
        return Insights(self._surrogate)

    @property
    def limiting(self) -> pd.DataFrame:
        """The bounds and constraints that hold a single objective back, strongest first.

        Each row has its `kind`, `name`, `side` and `limit`, and the model's `gain` per unit that it is eased.
        """
        return self._insights.limiting

    @property
    def cheap_levels_paid(self) -> bool | None:
        """Whether the cheap runs point to the answer, rank the target's runs well, or lower the model's error.

        It is None while too few runs tell.
        """
        return self._insights.cheap_levels_paid

    @property
    def more_budget_pays(self) -> bool | None:
        """Whether the model expects a gain that is worth another run at the target."""
        return self._insights.more_budget_pays

    def insights(self) -> dict[str, str]:
        with threads_for(len(self._surrogate.runs.ok)):
            return self._insights.in_words()

    def headline(self) -> str:
        if (fun := self.fun) is None:
            return ""
        return f"{len(fun)} on the front" if isinstance(fun, np.ndarray) else f"best {fun:.6g}"

    def answer(self) -> dict[str, object]:
        surrogate = self._surrogate
        if not self.feasible:
            tried = np.count_nonzero((surrogate.runs.levels == surrogate.target) & surrogate.runs.ok)
            return {
                "x": f"None: none of the {tried} target runs is {'probably ' * bool(surrogate.noisy)}feasible"
                if tried
                else "None: no run at the target level has succeeded",
                **self._closest(),
            }
        if isinstance(self.fun, np.ndarray):
            ranges = zip(surrogate.names, self.fun.min(axis=0), self.fun.max(axis=0), strict=False)
            return {
                "pareto": f"{len(self.fun)} points",
                **{name: f"{low:.6g} to {high:.6g}" for name, low, high in ranges},
                **self._against_baseline(),
            }
        lines = {"x": _shown_point(self.x), "fun": f"{self.fun:.6g}"}
        if surrogate.noisy:
            lines["fun"] += " (estimated from noisy runs; 95% interval {:.6g} to {:.6g})".format(*self.interval())
        lines |= self._against_baseline()
        return lines | ({"outputs": _rounded(shown)} if len(shown := self._shown_outputs()) > 1 else {})

    def _closest(self) -> dict[str, str]:
        """The target run whose worst breach is least, each constraint being measured in its own spread."""
        surrogate, runs = self._surrogate, self._surrogate.runs
        rows = np.flatnonzero((runs.levels == surrogate.target) & runs.ok)
        if not len(rows):
            return {}
        outputs, (low, high) = runs.outputs[rows], surrogate.goal.bounds(surrogate.names)
        breaches = np.maximum(np.maximum(low - outputs, outputs - high), 0)
        spreads = outputs.std(axis=0)
        best = (breaches / np.where(spreads > 0, spreads, 1)).max(axis=1).argmin()
        phrases = [
            f"{surrogate.names[j]} = {outputs[best, j]:.6g} against "
            + (f"at least {low[j]:.6g}" if outputs[best, j] < low[j] else f"at most {high[j]:.6g}")
            for j in np.flatnonzero(breaches[best])
        ]
        x = _shown_point(self.study.space.point(runs.values[rows[best]]))
        return {"closest": f"{'; '.join(phrases)}, at {x}"} if phrases else {}

    def _title(self) -> str:
        return OptimizationResult.__name__

    def _shown_outputs(self) -> dict[str, float]:
        return self._front_outputs()[0]

    def plot_fit(self, axes: "Sequence[Axes] | Array | None" = None) -> Array:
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

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the runs and the best value against cost; with several objectives, the Pareto front.

        Parameters
        ----------
        ax
            Where to draw. By default a figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        surrogate, fidelities = self._surrogate, self.study.fidelities
        runs, count = surrogate.runs, surrogate.objective_count
        if count > 1:
            at_target = runs.outputs[(runs.levels == surrogate.target) & runs.ok, :count]
            return progress.pareto(at_target, self._front[1][:, :count], surrogate.names, ax)
        low, high = surrogate.goal.bounds(surrogate.names)
        broken, best = (runs.outputs < low) | (runs.outputs > high), np.full(len(runs.ok), np.nan)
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
            broken.sum(axis=1) > 0,
        )


def _shown_point(x: Any) -> str:
    return f"row {np.asarray(x.name).tolist()!r}" if isinstance(x, pd.Series) else _rounded(x)


def _rounded(point: Any) -> str:
    def shown(entry: Any) -> str:
        return f"{entry:.6g}" if isinstance(entry, float) else repr(entry)

    if isinstance(point, dict):
        return ", ".join(f"{name}={shown(entry)}" for name, entry in point.items())
    return f"[{', '.join(map(shown, point))}]"
