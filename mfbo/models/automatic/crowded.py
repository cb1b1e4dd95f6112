"""A chain whose crowded cheap levels are sparse models, each by itself. The levels above build on them as on any."""

from typing import Any, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.models.base import State
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import Sites
from mfbo.models.chain.posterior import ChainPosterior
from mfbo.models.chain.sweep import Sweep, kept
from mfbo.models.mixture import Law
from mfbo.models.sparse.posterior import SparsePosterior, View


class CrowdedSweep(Sweep):
    """A level in `crowds` has no members and no parents. Its posterior is of that level alone, standardised."""

    def __init__(self) -> None:
        super().__init__()
        self.crowds: dict[int, SparsePosterior] = {}

    def branch(self) -> Self:
        branch = super().branch()
        branch.crowds = self.crowds
        return branch

    @property
    def size(self) -> int:
        return super().size + sum(2 * len(own.crowd.bound.sites) for own in self.crowds.values())

    def lengthscales(self, form: Form) -> Array | None:
        if not form.parents or (own := self.crowds.get(form.parents[0])) is None:
            return super().lengthscales(form)
        return own.kernel[own.problem.covariance.parts[0]]

    @kept
    def _view(self, sites: Sites, level: int) -> View:
        return self.crowds[level].views(sites.x, [0])[0]

    def law(self, sites: Sites, level: int) -> Law:
        if level not in self.crowds:
            return super().law(sites, level)
        return Law(np.ones((1, 1)), self._view(sites, level).mean[None], self._within(sites, level, None)[None])

    def _within(self, sites: Sites, level: int, other: Sites | None) -> Array:
        if (own := self.crowds.get(level)) is None:
            return super()._within(sites, level, other)
        view = self._view(sites, level)
        if other is None:
            return np.maximum(own.crowd.pairwise(view, view, own.kernel), 0)
        return own.crowd.between(view, self._view(other, level), own.kernel)

    def sample(self, sites: Sites, level: int, count: int, rng: np.random.Generator) -> Array:
        if level in self.crowds:
            return self.crowds[level].sample(sites.x, 0, count, rng)
        return super().sample(sites, level, count, rng)


class CrowdedPosterior(ChainPosterior):
    sweep: CrowdedSweep

    @property
    def state(self) -> State:
        crowds = [[level, own.state] for level, own in self.sweep.crowds.items()]
        return super().state | ({"crowds": crowds} if crowds else {})

    def _gp(self, level: int) -> Any:
        return self.sweep.crowds[level].gp if level in self.sweep.crowds else super()._gp(level)

    def noise_variance(self, level: float) -> float:
        if (own := self.sweep.crowds.get(int(level))) is None:
            return super().noise_variance(level)
        return float(own.noise_variance(0) * self.scaling.at(level)[1] ** 2)
