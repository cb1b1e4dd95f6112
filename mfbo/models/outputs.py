"""Several outputs under one joint posterior: each output's view of it, and draws of them all together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.limits import check_sample
from mfbo.gp.posterior import Linked, Posterior, gaussian_draws
from mfbo.gp.training import group_of
from mfbo.models.base import Fit


@dataclass(frozen=True, eq=False)
class OutputView(Posterior):
    """At x and a level, the output is offset + `unit` times `whole`, at `rows(x)` and `first` + that level."""

    whole: Posterior
    #: (levels,), or one for them all.
    offsets: Sequence[float] = (0.0,)
    unit: float = 1.0
    rows: Callable[[Array], Array] = np.asarray
    first: int = 0

    @property
    def state(self) -> dict[str, Any]:
        return self.whole.state

    @property
    def gp(self) -> Any:
        """The one model of every output."""
        return self.whole.gp

    def _offsets(self, levels: Any) -> Array:
        return np.take(self.offsets, group_of(levels, len(self.offsets)))

    def _in_units(self, levels: Sequence[float], mean: Array, covariance: Array) -> tuple[Array, Array]:
        return self._offsets(levels) + self.unit * mean, self.unit**2 * covariance

    def mean(self, x: Array, level: float) -> Array:
        return self._offsets(level) + self.unit * self.whole.mean(self.rows(x), self.first + level)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        return self._in_units(levels, *self.whole.joint(self.rows(x), [self.first + level for level in levels]))

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        left = self.rows(x)
        right = left if other_x is x else self.rows(other_x)
        return self.unit**2 * self.whole.covariance(left, self.first + level, right, self.first + other_level)

    def linked(self, anchors: Array, level: float) -> Linked:
        of_whole = self.whole.linked(self.rows(anchors), self.first + level)

        def evaluate(x: Array, levels: Sequence[float]) -> tuple[Array, Array, list[Array]]:
            mean, covariance, links = of_whole(self.rows(x), [self.first + level for level in levels])
            return *self._in_units(levels, mean, covariance), [self.unit**2 * link for link in links]

        return evaluate

    def noise_variance(self, level: float) -> float:
        return self.unit**2 * self.whole.noise_variance(self.first + level)


@dataclass(frozen=True, eq=False)
class JointFit(Fit):
    """Views of one `LinearPosterior`. They are drawn together, so each draw obeys whatever ties them."""

    outputs: tuple[OutputView, ...]

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        check_sample(len(x) * len(self.outputs), "values")
        whole = self.outputs[0].whole
        assert isinstance(whole, LinearPosterior)
        projections = [whole.project(view.rows(x), [view.first + level])[0] for view in self.outputs]
        covariance = np.block([[whole.between(left, right) for right in projections] for left in projections])
        # It is a difference of terms as large as the prior's, whose rounding would add noise that obeys no constraint.
        rounding = 1e-13 * np.concatenate([(own.explained**2).sum(axis=0) for own in projections])
        draws = gaussian_draws(covariance, count, rng, rounding).reshape(count, len(self.outputs), len(x)).mT
        units = [view.unit * whole.problem.scaling.at(view.first + level)[1] for view in self.outputs]
        return np.column_stack([view.mean(x, level) for view in self.outputs]) + draws * units
