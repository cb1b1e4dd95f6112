"""The answer of a reliability study."""

import math
from functools import cached_property

import numpy as np
from scipy import special

from mfbo import checks
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.plots import reliability as plots
from mfbo.plots.style import grid
from mfbo.space import Point
from mfbo.tasks.reliability.design_point import DesignPoint, find_design_point
from mfbo.tasks.reliability.surrogate import ReliabilitySurrogate
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study

#: The answer names at most this many of the inputs that matter.
NAMED = 5
#: In `importance`, the share of a stochastic simulator's own random numbers.
SCATTER = "(scatter)"


class ReliabilityResult(Result):
    """A probability of failure with its interval, and the most probable way to fail.

    `mfbo.reliability` returns one. Each figure is worked out from `emulator` when it is first read.

    Examples
    --------
    >>> inputs = {"load": stats.norm(10, 1), "area": 0.05}
    >>> bar = lambda x: {"stress": x["load"] / x["area"]}
    >>> risk = mfbo.reliability(bar, inputs, constraints={"stress": (None, 250)}, budget=5, seed=0)
    >>> round(risk.probability, 3)
    0.006
    >>> round(risk.design_point["load"], 1)
    12.5
    """

    def __init__(self, study: Study, surrogate: ReliabilitySurrogate) -> None:
        super().__init__(study)
        self._surrogate = surrogate

    @property
    def emulator(self) -> Emulator:
        """The emulator of the outputs that the constraints use, which may be rough away from the limits."""
        return self._surrogate.emulator

    @property
    def probability(self) -> float:
        """The posterior median of the probability of failure; NaN before any run at the target."""
        return self._surrogate.reported.probability if self._surrogate.modelled else np.nan

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Give the central credible interval of `probability`, for the emulator's uncertainty and the sampling error.

        Parameters
        ----------
        level
            The probability that it contains the truth.

        Returns
        -------
        tuple of float
            Its lower and upper end. The upper includes `unverified`.
        """
        level = checks.probability("level", level)
        return self._surrogate.interval(level) if self._surrogate.modelled else (0.0, 1.0)

    @property
    def unverified(self) -> float:
        """The probability of inputs that seem safe, but at which the simulator is expected to give no answer."""
        return self._surrogate.unverified if self._surrogate.modelled else np.nan

    @property
    def reliability_index(self) -> float:
        """Beta, for which the standard normal tail beyond it has this `probability`."""
        return float(-special.ndtri(self.probability))

    @property
    def by_limit(self) -> dict[str, float]:
        """The probability of each way to fail, such as "stress > 250", by the emulator's mean; they may overlap."""
        if not (surrogate := self._surrogate).modelled:
            return {}
        return dict(zip((own.label for own in surrogate.terms), surrogate.reported.by_limit.tolist(), strict=True))

    @cached_property
    def _design(self) -> DesignPoint | None:
        surrogate = self._surrogate
        return find_design_point(surrogate.reported_event, surrogate.reported.sample) if surrogate.modelled else None

    @property
    def design_point(self) -> Point | None:
        """The most probable inputs that fail, as the simulator takes them; None if the emulator knows of none."""
        if self._design is None:
            return None
        return self.study.space.point(self._design.values)

    @property
    def importance(self) -> dict[str, float]:
        """Each input's share in failure at the design point, the largest first. They add up to 1."""
        if self._design is None:
            return {}
        names = [*self._surrogate.copula.names, *[SCATTER] * self.study.stochastic]
        shares = zip(names, self._design.importance.tolist(), strict=False)
        return dict(sorted(shares, key=lambda pair: -pair[1]))

    @property
    def aims(self) -> tuple[dict[str, str], dict[str, tuple[float, float]]]:
        ends: dict[str, dict[float, float]] = {}
        for limit in self._surrogate.terms:
            ends.setdefault(limit.label, {})[limit.sign] = limit.value
        return {}, {label: (own.get(1, -math.inf), own.get(-1, math.inf)) for label, own in ends.items()}

    def headline(self) -> str:
        figures = (self.study.memory or {}).get("estimate")
        return "" if figures is None else "failure probability about {:.2g} ({:.2g} to {:.2g})".format(*figures)

    def answer(self) -> dict[str, object]:
        if not self._surrogate.modelled:
            return {"probability of failure": "unknown: no run at the target level has succeeded"}
        low, high = self.interval()
        lines: dict[str, object] = {
            "probability of failure": f"{self.probability:.3g} (95% interval {low:.3g} to {high:.3g})"
        }
        if len(self.by_limit) > 1:
            lines["by limit"] = ", ".join(f"{label}: {own:.2g}" for label, own in self.by_limit.items())
        if not self._surrogate.runs.ok.all():
            lines["unverified"] = f"{self.unverified:.2g}, where runs fail; the interval's upper end includes it"
        if (point := self.design_point) is not None:
            named = point if isinstance(point, dict) else dict(zip(self.study.space.names, point, strict=True))
            shown = {name: f"{own:.5g}" if isinstance(own, float) else own for name, own in named.items()}
            lines["design point"] = ", ".join(f"{name} = {own}" for name, own in shown.items())
            lines["importance"] = ", ".join(f"{name} {own:.0%}" for name, own in [*self.importance.items()][:NAMED])
        return lines

    def plot(self) -> Array:
        """Draw the estimate against cost, and the inputs' importance at the design point.

        Returns
        -------
        numpy.ndarray
            The axes drawn on.
        """
        costs = np.cumsum([evaluation.cost for evaluation in self.study.evaluations])
        tags = [evaluation.request.tag for evaluation in self.study.evaluations]
        rows = [[cost, *tag["estimate"]] for cost, tag in zip([0.0, *costs], tags, strict=False) if tag]
        rows += [[self.spent, self.probability, *self.interval()]] if self._surrogate.modelled else []
        axes = grid(2 if self.importance else 1)
        cost, probability, low, high = np.reshape(rows, (-1, 4)).T
        plots.convergence(cost, probability, low, high, axes[0])
        if self.importance:
            plots.importance(self.importance, axes[1])
        return axes
