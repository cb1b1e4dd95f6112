"""What an integration found."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.emulator.draws import sobol_table
from mfbo.estimators.allocation import group_costs
from mfbo.estimators.distribution import Statistic, bounded, written
from mfbo.estimators.errors import NOTHING, Estimate
from mfbo.estimators.multilevel import decay
from mfbo.fidelities import Fidelity
from mfbo.plots import integration as plots
from mfbo.plots.style import grid
from mfbo.records import SINGLE_OUTPUT
from mfbo.space import Pool, Real
from mfbo.space.copula import CorrelatedSpace
from mfbo.space.region import Region
from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.draws import DrawnStatistics
from mfbo.tasks.integrate.explanation import explain
from mfbo.tasks.integrate.quadrature import Quadrature
from mfbo.tasks.integrate.samples import Samples
from mfbo.tasks.integrate.settings import Settings
from mfbo.tasks.integrate.statistics import SampledStatistics
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study
from mfbo.tasks.thinning import thinned_emulator
from mfbo.threads import threads_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: `repr` lists at most this many outputs.
SHOWN = 8
#: A float for one output, and a `Series` by name for several.
Figures: TypeAlias = float | pd.Series


class IntegrationResult(Result):
    """The target level's expectation and its other statistics, which `mfbo.integrate` returns.

    Its figures are floats for one output, and a `pandas.Series` by name for several.

    Examples
    --------
    >>> simulator = mfbo.Simulator([lambda x: x[:, 0], lambda x: np.sin(x[:, 0])], [1, 20], vectorized=True)
    >>> result = mfbo.integrate(simulator, [(0, 1)], budget=1000, seed=0)
    >>> round(result.mean, 2), round(result.quantile(0.5).value, 1)
    (0.46, 0.5)
    """

    def __init__(self, study: Study, settings: Settings, by_quadrature: bool) -> None:
        super().__init__(study)
        self._settings, self._by_quadrature = settings, by_quadrature
        self._estimates: dict[int, Estimate] = {}
        self._latest: dict[int, SampledStatistics | DrawnStatistics] = {}

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs that were integrated."""
        return self._settings.integrated(self.study) or (SINGLE_OUTPUT,)

    @cached_property
    def _source(self) -> Quadrature | Samples:
        if self._by_quadrature:
            return Quadrature(self.study, Region(self.study.space), self._settings)
        return Samples(self.study, self._settings)

    def _column(self, output: str | None) -> int:
        if output is None and len(self.outputs) > 1:
            raise ValueError(f"There are several outputs, so name one with output=: {list(self.outputs)!r:.200}.")
        return 0 if output is None else self.outputs.index(checks.one_of("output", output, self.outputs))

    def _statistics(self, column: int = 0) -> SampledStatistics | DrawnStatistics:
        # Only one output's emulators and tables are kept, since they may be as large as the study.
        if column not in self._latest:
            source = self._source
            self._latest = {
                column: SampledStatistics.best(source, column)
                if isinstance(source, Samples)
                else DrawnStatistics(source, column)
            }
        return self._latest[column]

    def _analysis(self, column: int = 0) -> Analysis | None:
        """An output's, in a sampling study."""
        return statistics if isinstance(statistics := self._statistics(column), Analysis) else None

    def _estimate(self, column: int) -> Estimate:
        if column not in self._estimates:
            self._estimates[column] = self._statistics(column).mean
        return self._estimates[column]

    def _each(self, read: Callable[[Estimate], float]) -> Figures:
        with threads_for(0):
            values = [read(self._estimate(column)) for column in range(len(self.outputs))]
        return values[0] if len(values) == 1 else pd.Series(values, index=self.outputs)

    @property
    def mean(self) -> Figures:
        """The estimate of the target's expectation."""
        return self._each(lambda estimate: estimate.value)

    @property
    def standard_error(self) -> Figures:
        """Of the `mean`, with the allowances for what the runs may have missed."""
        return self._each(lambda estimate: estimate.standard_error)

    def interval(self, level: float = 0.95) -> tuple[Figures, Figures]:
        """An interval for the true mean.

        Parameters
        ----------
        level
            The probability that it holds the truth.

        Returns
        -------
        low, high
            It reaches further on the side of a skewed output's tail.
        """
        level = checks.probability("level", level)
        return self._each(lambda e: e.interval(level)[0]), self._each(lambda e: e.interval(level)[1])

    @property
    def volume(self) -> float:
        """The product of the widths of the inputs that are given as ranges; 1 if there are correlations."""
        variables = () if isinstance(self.study.space, Pool | CorrelatedSpace) else self.study.space.variables
        return math.prod((v.high - v.low for v in variables if isinstance(v, Real) and not v.log), start=1.0)

    @property
    def integral(self) -> Figures:
        """The integral over the inputs that are ranges, still averaged over the others."""
        return self.mean * self.volume

    @property
    def method(self) -> str:
        """The method that was used; "auto" becomes "quadrature", "mlblue" or "mc". `explanation` says more."""
        if not isinstance(source := self._source, Samples):
            return "quadrature"
        if self._settings.method != "auto":
            return self._settings.method
        plan = source.progress.plan
        return "mlblue" if plan and len(plan.groups) > 2 else "mc"

    @property
    def explanation(self) -> str:
        """What was done, and why, in a few sentences."""
        return explain(self._statistics())

    @cached_property
    def allocation(self) -> dict[Fidelity, int]:
        """The number of runs at each fidelity, the pilot's included."""
        fidelities = self.study.fidelities
        runs = Counter(dict.fromkeys([] if fidelities.continuous else fidelities.levels, 0))
        for evaluation in self.study.evaluations:
            runs[evaluation.request.level] += len(evaluation.ok)
        return {fidelities.label(level): runs[level] for level in sorted(runs)}

    @property
    def failed_share(self) -> float:
        """The share of the target's runs that failed. The interval is widened by it, times the outputs' range."""
        return self._statistics().failed_share

    @property
    def groups(self) -> pd.DataFrame:
        """A row for each group of levels that ran on the same inputs, with its part in the first output's estimate."""
        columns = ["fidelities", "samples", "cost", "weights", "mean", "variance", "share_of_error"]
        analysis = self._analysis()
        if analysis is None or not analysis.usable or analysis.cut_short:
            return pd.DataFrame(columns=columns)
        found, label = analysis.combination, self.study.fidelities.label
        rows = [
            (
                tuple(label(analysis.ladder[level]) for level in runs.levels),
                runs.count,
                runs.count * analysis.samples.progress.costs[list(runs.levels)].sum(),
                tuple(found.weights[k].mean(axis=0).round(4).tolist()),
                found.term_means[k],
                found.term_variances[k],
                found.variances[k] / (found.variances.sum() or 1.0),
            )
            for k, runs in enumerate(analysis.runs)
        ]
        return pd.DataFrame(rows, columns=columns)

    @property
    def bias(self) -> float:
        """For the first output, the estimated effect of the finer levels that "mlmc" did not run; otherwise 0."""
        return analysis.bias() if (analysis := self._analysis()) else 0.0

    @property
    def rates(self) -> dict[str, float] | None:
        """For "mlmc": in powers of two per level, how fast corrections' means and variances fall and costs rise."""
        analysis = self._analysis()
        if analysis is None or analysis.rule != "mlmc" or not analysis.usable:
            return None
        corrections = analysis.corrections()
        costs = group_costs([runs.levels for runs in analysis.runs], analysis.samples.progress.costs)
        return {"alpha": decay(corrections.means), "beta": decay(corrections.variances), "gamma": -decay(costs)}

    def variance(self, output: str | None = None) -> Statistic:
        """The variance of the target's output under the inputs' distribution.

        Parameters
        ----------
        output
            Its name, if there are several.

        Returns
        -------
        Statistic
            The estimate, with its interval.
        """
        statistics = self._statistics(self._column(output))
        return statistics.beyond_mean.variance() if statistics.usable else Statistic.of(NOTHING)

    def exceedance(self, threshold: float, output: str | None = None) -> Statistic:
        """The probability that the target's output is above a threshold.

        Parameters
        ----------
        threshold
            In the output's units.
        output
            Its name, if there are several.

        Returns
        -------
        Statistic
            Far beyond the runs, its interval reaches about 3 over the number of the target's: use `reliability`.
        """
        threshold, statistics = checks.finite("threshold", threshold), self._statistics(self._column(output))
        return statistics.beyond_mean.exceedance(threshold) if statistics.usable else bounded(NOTHING, 1.0)

    def quantile(self, probability: float, output: str | None = None) -> Statistic:
        """A quantile of the target's output.

        Parameters
        ----------
        probability
            With which the output stays below it.
        output
            Its name, if there are several.

        Returns
        -------
        Statistic
            If it lies too far beyond the runs, the outer end of its interval is infinite.
        """
        probability, statistics = checks.probability("probability", probability), self._statistics(self._column(output))
        return statistics.beyond_mean.quantile(probability) if statistics.usable else Statistic.of(NOTHING)

    def sobol_indices(self, level: float = 0.95, output: str | None = None) -> pd.DataFrame:
        """The share of the variance that each input causes alone (`first`) and in all (`total`).

        Parameters
        ----------
        level
            The probability that each interval holds the truth.
        output
            Its name, if there are several.

        Returns
        -------
        DataFrame
            A row per input, with each index and its `_low` and `_high`.
        """
        space, level = self.study.space, checks.probability("level", level)
        if isinstance(space, CorrelatedSpace):
            raise ValueError(
                "Sobol indices need independent inputs: with correlations=, the variance does not split into a share "
                "for each. Integrate again without them, with these runs as data=."
            )
        if isinstance(space, Pool) or not space.free.any():
            raise ValueError(f"Sobol indices need inputs that vary independently, which {space!r} does not have.")
        if not (statistics := self._statistics(self._column(output))).usable:
            raise ValueError("Sobol indices need runs of the target level: there are too few so far.")
        return sobol_table(statistics.beyond_mean.sobol_indices(level), space)

    @cached_property
    def emulator(self) -> Emulator:
        """An emulator of every level, fitted on demand to several hundred of the runs at most."""
        return thinned_emulator(self.study, self.outputs)

    def convergence(self, output: str | None = None, steps: int = 7) -> pd.DataFrame:
        """The estimate at several costs on the way.

        Parameters
        ----------
        output
            Its name, if there are several.
        steps
            The most rows.

        Returns
        -------
        DataFrame
            `cost`, `mean`, `standard_error`, and the 95% interval's `low` and `high`.
        """
        name, evaluations = self.outputs[self._column(output)], self.study.evaluations
        costs, rows = np.cumsum([0.0, *(evaluation.cost for evaluation in evaluations)]), []
        shares = np.geomspace(1, 0.15, checks.whole("steps", steps))
        for count in np.unique(np.searchsorted(costs, costs[-1] * shares)).tolist():
            study = replace(self.study, evaluations=evaluations[:count], pending=(), spent=costs[count])
            then = self if count == len(evaluations) else IntegrationResult(study, self._settings, self._by_quadrature)
            estimate = then._estimate(then.outputs.index(name)) if name in then.outputs else NOTHING
            if np.isfinite(estimate.standard_error):
                rows.append((costs[count], estimate.value, estimate.standard_error, *estimate.interval(0.95)))
        return pd.DataFrame(rows, columns=["cost", "mean", "standard_error", "low", "high"])

    def plot_allocation(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the runs and the cost of each fidelity.

        Parameters
        ----------
        ax
            Where to draw. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.
        """
        runs = self.allocation
        return plots.allocation(list(runs), list(runs.values()), [self.cost_by_fidelity[label] for label in runs], ax)

    def plot_error(self, output: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot an output's standard error against the cost so far, beside plain Monte Carlo's.

        Parameters
        ----------
        output
            Its name, if there are several. By default the first.
        ax
            Where to draw. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.
        """
        name = output or self.outputs[0]
        table, analysis = self.convergence(name), self._analysis(self._column(name))
        spread = analysis.finest_values.std(ddof=1) if analysis and analysis.usable else 0.0
        plain = spread * math.sqrt(self.study.cost(self.study.fidelities.target) or 0.0)
        return plots.error(table["cost"].to_numpy(), table["standard_error"].to_numpy(), plain, name, ax)

    def plot(self, output: str | None = None) -> Array:
        """Plot the allocation, and an output's error against cost.

        Parameters
        ----------
        output
            Its name, if there are several. By default the first.

        Returns
        -------
        numpy.ndarray
            The two axes.
        """
        axes = grid(2)
        self.plot_allocation(axes[0])
        self.plot_error(output, axes[1])
        return axes

    def headline(self) -> str:
        # The estimate is too slow to refresh after every run.
        if self.stop_reason is None or len(self.outputs) > 1:
            return ""
        return f"mean {written(self.mean, self.standard_error)} ± {self.standard_error:.2g}"

    def answer(self) -> dict[str, object]:
        lines: dict[str, object] = {}
        for column, name in reversed(list(enumerate(self.outputs[:SHOWN]))):
            estimate, suffix = self._estimate(column), f" of {name}" if len(self.outputs) > 1 else ""
            own: dict[str, object] = {f"mean{suffix}": str(Statistic.of(estimate))}
            if self.volume != 1:
                value, error = self.volume * estimate.value, self.volume * estimate.standard_error
                own[f"integral{suffix}"] = f"{written(value, error)} ± {error:.2g}, over a volume of {self.volume:.6g}"
            lines = own | lines
        if len(self.outputs) > SHOWN:
            lines["other outputs"] = len(self.outputs) - SHOWN
        return lines | {"method": f"{self.method}. {self.explanation}"}
