"""The answer of a search under uncertainty."""

from functools import cached_property

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.plots import robust as plots
from mfbo.plots.style import grid
from mfbo.simulators.external import inputs_by_name
from mfbo.space import Point
from mfbo.tasks.result import Result
from mfbo.tasks.robust.answer import FEWEST_RUNS, Assessment, recommend
from mfbo.tasks.robust.surrogate import RobustSurrogate
from mfbo.tasks.study import Study
from mfbo.tasks.uncertain import Scatter
from mfbo.threads import threads_for

#: The scenarios that the plot's histograms are of.
PLOTTED = 2048
#: A relative scatter below this is taken for the emulator's error, and gets no histogram.
STEADY = 1e-4


class RobustResult(Result):
    """The best design under uncertain inputs.

    `mfbo.minimize` and `mfbo.maximize` return one if any input is a distribution. `x` and `fun` are None unless it is
    `feasible`. Each figure is worked out from `emulator` when it is first read.

    Examples
    --------
    >>> space = {"setting": (0, 1), "drift": stats.norm(0, 0.1)}
    >>> best = mfbo.minimize(lambda x: (x["setting"] + x["drift"] - 0.3) ** 2, space, budget=10, seed=0)
    >>> round(best.x["setting"], 1), round(best.fun, 2)
    (0.3, 0.01)
    """

    def __init__(self, study: Study, surrogate: RobustSurrogate) -> None:
        super().__init__(study)
        self._surrogate, self._sign = surrogate, surrogate.requirements.sign

    @cached_property
    def _best(self) -> Assessment | None:
        with threads_for(len(self._surrogate.runs.ok)):
            return recommend(self._surrogate) if self._surrogate.modelled else None

    def _point(self, design: Array) -> Point:
        region = self._surrogate.region
        return region.chosen.point(design[~region.uncertain])

    @property
    def feasible(self) -> bool:
        """Whether there is a design, beside a target run, at which each constraint very probably has its chance."""
        return self._best is not None

    @property
    def x(self) -> Point | None:
        """The inputs that are not distributions: a dict, or an array if the space was a list."""
        return self._point(self._best.design) if self._best else None

    @property
    def fun(self) -> float | None:
        """The estimate of the objective's mean, or of its quantile, at `x`."""
        return self._sign * float(np.median(self._best.draws[0])) if self._best else None

    def interval(self, level: float = 0.95) -> tuple[float | None, float | None]:
        """Give the central credible interval of `fun`, for the emulator's uncertainty and the sampling error.

        Parameters
        ----------
        level
            The probability that it contains the truth.

        Returns
        -------
        tuple of float
            Its lower and upper end; both None if there is no `x`.
        """
        level = checks.probability("level", level)
        if self._best is None:
            return None, None
        low, high = np.quantile(self._sign * self._best.draws[0], [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    @property
    def chances(self) -> dict[str, float]:
        """The probability that each constraint holds at `x`, by the emulator's mean."""
        labels = [criterion.label for criterion in self._surrogate.terms[1:]]
        return dict(zip(labels, self._best.chances[1:].tolist(), strict=True)) if self._best else {}

    @property
    def predicted_x(self) -> Point | None:
        """The model's best design, without a safety margin and not verified; None before there is a model."""
        known = self._surrogate.modelled and self.study.region_known
        return self._point(self._surrogate.ranking[1][0]) if known else None

    @property
    def emulator(self) -> Emulator:
        """The emulator over the chosen and the uncertain inputs, which may be rough away from `x`."""
        return self._surrogate.emulator

    @property
    def _name(self) -> str:
        quantile, criteria = self._surrogate.requirements.risk.quantile, self._surrogate.terms
        statistic = "mean" if quantile is None else f"{quantile:g} quantile"
        return f"{statistic} of {criteria[0].label}" if criteria else statistic

    def headline(self) -> str:
        estimate = (self.study.memory or {}).get("estimate")
        return "" if estimate is None else f"best about {estimate:.4g}"

    def _described(self, design: Array) -> str:
        named = zip(self._surrogate.region.chosen.names, inputs_by_name(self._point(design)).values(), strict=True)
        return ", ".join(f"{name}={own:.6g}" if isinstance(own, float) else f"{name}={own!r}" for name, own in named)

    def _shortfall(self) -> dict[str, object]:
        """Why there is no answer, so that a user can tell what is impossible from what needs more runs."""
        surrogate, tried = self._surrogate, len(self._surrogate.tried)
        if tried < FEWEST_RUNS or not surrogate.modelled:
            return {"x": f"None: it takes {FEWEST_RUNS} runs at the target level to support one, not {tried}"}
        search, designs, losses = surrogate.ranking
        chances = [
            f"; {own.criterion.label} holds with probability {own.chance(loss[0]):.6g}, against {own.criterion.level}"
            for own, loss in zip(search.statistics[1:], losses[1:], strict=True)
        ]
        return {
            "x": f"None: the {tried} target runs support no design as feasible; see predicted_x",
            "closest": self._described(designs[0]) + "".join(chances),
        }

    def answer(self) -> dict[str, object]:
        if self._best is None:
            return self._shortfall()
        low, high = self.interval()
        lines: dict[str, object] = {
            "x": self._described(self._best.design),
            "fun": f"{self.fun:.6g} ({self._name}; 95% interval {low:.6g} to {high:.6g})",
        }
        chances = ", ".join(f"{label} {chance:.6g}" for label, chance in self.chances.items())
        return lines | ({"chances": chances} if chances else {})

    def plot(self) -> Array:
        """Draw the estimate against cost, and how the objective and each constraint scatter at `x`.

        Returns
        -------
        numpy.ndarray
            The axes drawn on.
        """
        surrogate, evaluations = self._surrogate, self.study.evaluations
        costs = self.study.spent_before + np.cumsum([0.0, *(evaluation.cost for evaluation in evaluations)])
        tags = (evaluation.request.tag for evaluation in evaluations)
        rows = [(cost, tag["estimate"]) for cost, tag in zip(costs, tags, strict=False) if tag]
        samples = self._samples(self._best.design) if self._best else []
        scattered = [(j, own) for j, own in enumerate(samples) if np.nanstd(own) > STEADY * np.abs(np.nanmean(own))]
        axes = grid(1 + len(scattered))
        answer = (self.spent, self.fun, *self.interval()) if self.feasible else None
        spent, best = np.reshape(rows, (-1, 2)).T
        plots.estimates(spent, best, answer, self._name, axes[0])
        for ax, (position, drawn) in zip(axes[1:], scattered, strict=False):
            own = surrogate.terms[position]
            marks, meaning = (own.ends, "limit") if position else ([self.fun], self._name)
            plots.scatter_at_design(drawn, marks, meaning, own.label, ax)
        return axes

    def _samples(self, design: Array) -> list[Array]:
        """Of each criterion's formula at `design`."""
        surrogate, fit, dim = self._surrogate, self.emulator.fit, self._surrogate.region.copula.dim
        points = self.study.rng("plot").standard_normal((PLOTTED, dim + len(fit)))
        values = surrogate.region.joined(design, surrogate.region.copula.values(points[:, :dim]))
        outputs = fit.mean(self.study.space.features(values), surrogate.target)
        outputs += Scatter.of(fit, surrogate.training).at(points, len(fit))
        return [own.formula.evaluate(outputs[:, own.columns], values) for own in surrogate.terms]
