"""The answer of a search under uncertainty."""

from functools import cached_property
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.plots import robust as plots
from mfbo.plots.style import grid
from mfbo.simulators.external import inputs_by_name
from mfbo.tasks.result import Result
from mfbo.tasks.robust.answer import FEWEST_RUNS, Assessment, recommend
from mfbo.tasks.robust.surrogate import RobustSurrogate
from mfbo.tasks.study import Study
from mfbo.threads import threads_for

#: The scenarios that the plot's histograms are of.
PLOTTED = 2048


class RobustResult(Result):
    """The best design under uncertain inputs. `x` and `fun` are None unless it is `feasible`.

    Each figure is worked out from `emulator` when it is first read.
    """

    def __init__(self, study: Study, surrogate: RobustSurrogate) -> None:
        super().__init__(study)
        self._surrogate, self._sign = surrogate, surrogate.requirements.sign

    @cached_property
    def _best(self) -> Assessment | None:
        with threads_for(len(self._surrogate.runs.ok)):
            return recommend(self._surrogate) if self._surrogate.modelled else None

    def _point(self, design: Array) -> Any:
        region = self._surrogate.region
        return region.chosen.point(design[~region.uncertain])

    @property
    def feasible(self) -> bool:
        """Whether there is a design, beside a target run, at which each constraint very probably has its chance."""
        return self._best is not None

    @property
    def x(self) -> Any:
        """The inputs that are not distributions: a dict, or an array if the space was a list."""
        return self._point(self._best.design) if self._best else None

    @property
    def fun(self) -> float | None:
        """The estimate of the objective's mean, or of its quantile, at `x`."""
        return self._sign * float(np.median(self._best.draws[0])) if self._best else None

    def interval(self, level: float = 0.95) -> tuple[float | None, float | None]:
        """The central interval of `fun`, for the emulator's uncertainty and the error of sampling it.

        Parameters
        ----------
        level
            The chance that it holds the truth.

        Returns
        -------
        low, high
            Both None if there is no `x`.
        """
        level = checks.probability("level", level)
        if self._best is None:
            return None, None
        low, high = np.quantile(self._sign * self._best.draws[0], [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    @property
    def chances(self) -> dict[str, float]:
        """The probability that each constraint holds at `x`, by the emulator's mean."""
        labels = [criterion.label for criterion in self._surrogate.criteria[1:]]
        return dict(zip(labels, self._best.chances[1:].tolist(), strict=True)) if self._best else {}

    @property
    def predicted_x(self) -> Any:
        """The model's best design, with no margin and maybe no target run near it; None before there is a model."""
        known = self._surrogate.modelled and self.study.region_known
        return self._point(self._surrogate.ranking[1][0]) if known else None

    @property
    def emulator(self) -> Emulator:
        """Over the chosen and the uncertain inputs. It is accurate near `x`, and may be rough elsewhere."""
        return self._surrogate.emulator

    @property
    def _name(self) -> str:
        quantile, criteria = self._surrogate.requirements.risk.quantile, self._surrogate.criteria
        statistic = "mean" if quantile is None else f"{quantile:g} quantile"
        return f"{statistic} of {criteria[0].label}" if criteria else statistic

    def headline(self) -> str:
        estimate = (self.study.memory or {}).get("estimate")
        return "" if estimate is None else f"best about {estimate:.4g}"

    def answer(self) -> dict[str, Any]:
        if not self.feasible:
            if (tried := len(self._surrogate.tried)) < FEWEST_RUNS:
                return {"x": f"None: it takes {FEWEST_RUNS} runs at the target level to support one, not {tried}"}
            return {"x": f"None: the {tried} target runs support no design as feasible; see predicted_x"}
        low, high = self.interval()
        named = zip(self._surrogate.region.chosen.names, inputs_by_name(self.x).values(), strict=True)
        lines = {
            "x": ", ".join(f"{name}={own:.6g}" if isinstance(own, float) else f"{name}={own!r}" for name, own in named),
            "fun": f"{self.fun:.6g} ({self._name}; 95% interval {low:.6g} to {high:.6g})",
        }
        chances = ", ".join(f"{label} {chance:.6g}" for label, chance in self.chances.items())
        return lines | ({"chances": chances} if chances else {})

    def plot(self) -> Any:
        """The estimate against cost, and how the objective and each constraint scatter at `x`. Returns the axes."""
        surrogate, evaluations = self._surrogate, self.study.evaluations
        costs = self.study.spent_before + np.cumsum([0.0, *(evaluation.cost for evaluation in evaluations)])
        tags = (evaluation.request.tag for evaluation in evaluations)
        rows = [(cost, tag["estimate"]) for cost, tag in zip(costs, tags, strict=False) if tag]
        axes = grid(1 + len(surrogate.criteria) * self.feasible)
        answer = (self.spent, self.fun, *self.interval()) if self.feasible else None
        spent, best = np.reshape(rows, (-1, 2)).T
        plots.estimates(spent, best, answer, self._name, axes[0])
        if self._best:
            region = surrogate.region
            points = self.study.rng("plot").standard_normal((PLOTTED, region.copula.dim))
            values = region.joined(self._best.design, region.copula.values(points))
            outputs = self.emulator.fit.mean(self.study.space.features(values), surrogate.target)
            for position, own in enumerate(surrogate.criteria):
                marks, meaning = (own.ends, "limit") if position else ([self.fun], self._name)
                drawn = own.formula.evaluate(outputs[:, own.columns], values)
                plots.scatter_at_design(drawn, marks, meaning, own.label, axes[1 + position])
        return axes
