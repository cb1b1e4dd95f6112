"""A criterion as a function of the design: a weighted sum of the model's losses over some fixed scenarios."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from mfbo.arrays import Array
from mfbo.estimators.rare import ImportanceDensity, Tail
from mfbo.models import Fit
from mfbo.tasks.robust.region import SplitRegion
from mfbo.tasks.robust.requirements import Criterion
from mfbo.tasks.uncertain import NO_SCATTER, Scatter

#: A tail that is rarer than this is sampled by importance, in stages that are each at most this much rarer.
RARE, STAGE = 0.05, 0.03
#: The scenarios of each such stage.
STAGE_SCENARIOS = 128


@dataclass(frozen=True, eq=False)
class RiskMeasure:
    criterion: Criterion
    fit: Fit
    scatter: Scatter
    region: SplitRegion
    target: float
    #: The scenarios' standard normal coordinates, the inputs' and then the scatter's, and each one's probability.
    points: Array
    weights: Array

    @staticmethod
    def near(
        design: Array,
        criterion: Criterion,
        fit: Fit,
        scatter: Scatter,
        region: SplitRegion,
        target: float,
        count: int,
        rng: np.random.Generator,
    ) -> "RiskMeasure":
        """With `count` scenarios, which crowd where a rare quantile lies at `design`."""
        # As without uncertain inputs, a mean is of the formula of the outputs' expected values.
        scatter = scatter if criterion.level else NO_SCATTER
        normal = qmc.MultivariateNormalQMC(np.zeros(region.copula.dim + len(scatter)), seed=rng).random(count)
        if criterion.level is None:
            normal = np.stack([normal[: count // 2], -normal[: count // 2]], axis=1).reshape(count, -1)
            normal /= normal.std(axis=0)
        statistic = RiskMeasure(criterion, fit, scatter, region, target, normal, np.full(count, 1 / count))
        if (tail := statistic.tail) >= RARE:
            return statistic
        stages = np.geomspace(0.15, tail, 1 + int(np.ceil(np.log(tail / 0.15) / np.log(STAGE))))
        statistic = statistic.first(STAGE_SCENARIOS)
        for stage in stages:
            order = np.argsort(-statistic.side * statistic.losses(design[None])[0])
            rows = order[: max(np.searchsorted(statistic.weights[order].cumsum(), stage), 8)]
            rows = rng.choice(rows, STAGE_SCENARIOS, p=statistic.weights[rows] / statistic.weights[rows].sum())
            density = ImportanceDensity.covering([[Tail(statistic.points[rows], stage, True)]], rng)
            points, weights = density.sample(count if stage == stages[-1] else STAGE_SCENARIOS, rng)
            statistic = replace(statistic, points=points, weights=weights)
        return statistic

    @property
    def tail(self) -> float:
        """The probability beyond the quantile, on its nearer side; a half for the mean."""
        level = self.criterion.level or 0.5
        return min(level, 1 - level)

    @property
    def side(self) -> float:
        return 1.0 if (self.criterion.level or 0.5) >= 0.5 else -1.0

    @cached_property
    def scenarios(self) -> Array:
        """(n, dim) values."""
        return self.region.copula.values(self.points[:, : self.region.copula.dim])

    def part(self, rows: slice) -> "RiskMeasure":
        """A rougher one, from some of the scenarios."""
        weights = self.weights[rows]
        return replace(self, points=self.points[rows], weights=weights * len(self.weights) / len(weights))

    def first(self, count: int) -> "RiskMeasure":
        return self.part(slice(count))

    def values(self, designs: Array) -> Array:
        """(m n, dim): each of m designs in every scenario."""
        return self.region.joined(designs[:, None], self.scenarios)

    def outputs(self, values: Array, points: Array) -> Array:
        """(n, columns): the model's means of what the criterion reads, with the scatter of the scenarios `points`."""
        features, outputs = self.region.space.features(values), self.scatter.at(points, len(self.fit))
        for j in self.criterion.columns:
            outputs[:, j] += self.fit.outputs[j].mean(features, self.target)
        return outputs[:, self.criterion.columns]

    def losses(self, designs: Array) -> Array:
        """(m, n)"""
        values, points = self.values(designs), np.tile(self.points, (len(designs), 1))
        return self.criterion.loss(self.outputs(values, points), values).reshape(len(designs), -1)

    def shares(self, losses: Array) -> Array:
        """(..., n): each scenario's weight in the statistic, which is also the statistic's slope by its loss.

        A quantile averages the losses of about the right rank (Sheather and Marron, 1990), so it is nearly smooth.
        """
        if self.criterion.level is None:
            return np.broadcast_to(self.weights / self.weights.sum(), losses.shape)
        order = np.argsort(-self.side * losses, axis=-1)
        scores = special.ndtri(np.minimum(self.weights[order].cumsum(axis=-1), 1))
        scores[..., -1] = np.inf
        width = 1.5 / np.sqrt(len(self.weights))
        passed = special.ndtr(np.clip((scores - special.ndtri(self.tail)) / width, -4, 4))
        shares = np.empty(losses.shape)
        np.put_along_axis(shares, order, np.diff(passed, axis=-1, prepend=special.ndtr(-4)), axis=-1)
        return shares / shares.sum(axis=-1, keepdims=True)

    def of(self, losses: Array) -> Array:
        """(..., n) -> (...)"""
        return (self.shares(losses) * losses).sum(axis=-1)

    def chance(self, losses: Array) -> float:
        """That the loss is at most zero, from one design's (n,) `losses`."""
        breaches = losses > 0
        return float(np.clip(1 - self.weights @ breaches, 0, 1)) if not breaches.all() else 0.0

    def __call__(self, designs: Array) -> Array:
        return self.of(self.losses(designs))

    def linearised(self, designs: Array, losses: Array, count: int) -> tuple[Array, Array, Array]:
        """Each design's `count` weightiest scenarios (m, count), their values (m count, dim), and the statistic's
        slopes by the outputs there (m, count, columns).
        """
        shares = self.shares(losses)
        rows = np.argsort(-shares, axis=1, kind="stable")[:, :count]
        shares = np.take_along_axis(shares, rows, axis=1)
        values = self.region.joined(designs[:, None], self.scenarios[rows])
        outputs = self.outputs(values, self.points[rows.ravel()])
        steps = np.diag(1e-4 * outputs.std(axis=0) + 1e-7 * np.abs(outputs).max(axis=0) + 1e-100)[:, None]
        rises = self.criterion.loss(outputs + steps, values) - self.criterion.loss(outputs - steps, values)
        slopes = (rises / (2 * steps.sum(axis=2))).T.reshape(*rows.shape, len(steps))
        return rows, values, slopes * (shares / shares.sum(axis=1, keepdims=True))[..., None]
