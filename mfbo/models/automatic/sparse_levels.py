"""A chain whose fullest levels are sparse models, each by itself. The levels above build on them as on any."""

from collections.abc import Collection
from functools import partial
from typing import Any, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.mixture import Marginals
from mfbo.gp.training import Training
from mfbo.models import routing
from mfbo.models.base import State
from mfbo.models.chain.kernels import Ancestor
from mfbo.models.chain.link import Sites
from mfbo.models.chain.posterior import ChainPosterior
from mfbo.models.chain.propagation import Propagation, kept
from mfbo.models.sparse.posterior import LevelView, SparsePosterior

#: A level with no more runs than this gains nothing from a summary.
SPARSE_RUNS = 1000


def sparse_levels(training: Training) -> list[int]:
    """The levels that `Automatic` summarises until few enough runs are left: the fullest first, the target last."""
    if training.fidelities.continuous:
        return []
    counts, chosen = np.bincount(training.levels.astype(int), minlength=training.fidelities.count), []
    for level in [*np.argsort(-counts[:-1], kind="stable").tolist(), len(counts) - 1]:
        if counts.sum() > routing.EXACT_RUNS and counts[level] > SPARSE_RUNS:
            chosen.append(level)
            counts[level] = 0
    return chosen


def exact_runs(training: Training, summarised: Collection[int]) -> int:
    return int(np.isin(training.levels, [*summarised], invert=True).sum())


class SparsePropagation(Propagation):
    """A level in `sparse` has no members and no parents. Its posterior is of that level alone, standardised."""

    def __init__(self) -> None:
        super().__init__()
        self.sparse: dict[int, SparsePosterior] = {}

    def branch(self) -> Self:
        branch = super().branch()
        branch.sparse = self.sparse
        return branch

    @property
    def size(self) -> int:
        return super().size + sum(2 * len(own.summarised.bound.inducing) for own in self.sparse.values())

    def ancestor(self, level: int) -> Ancestor | None:
        if (own := self.sparse.get(level)) is None:
            return super().ancestor(level)
        lengths, mean = own.log_lengthscales, partial(own.summarised.smooth_mean, level=0)
        return Ancestor(own.problem.covariance.latents[0], lengths, len(lengths), mean)

    def noise_variance(self, level: int) -> float:
        return self.sparse[level].noise_variance(0) if level in self.sparse else super().noise_variance(level)

    def training(self, level: int) -> Training:
        return self.sparse[level].problem.training if level in self.sparse else super().training(level)

    @kept
    def _view(self, sites: Sites, level: int) -> LevelView:
        return self.sparse[level].views(sites.x, [0])[0]

    def marginals(self, sites: Sites, level: int) -> Marginals:
        if level not in self.sparse:
            return super().marginals(sites, level)
        return Marginals(np.ones((1, 1)), self._view(sites, level).mean[None], self._within(sites, level, None)[None])

    def _within(self, sites: Sites, level: int, other: Sites | None) -> Array:
        if (own := self.sparse.get(level)) is None:
            return super()._within(sites, level, other)
        view = self._view(sites, level)
        if other is None:
            return np.maximum(own.summarised.pairwise(view, view, own.kernel), 0)
        return own.summarised.between(view, self._view(other, level), own.kernel)

    def sample(self, sites: Sites, level: int, count: int, rng: np.random.Generator) -> Array:
        if level in self.sparse:
            return self.sparse[level].sample(sites.x, 0, count, rng)
        return super().sample(sites, level, count, rng)


class SparseChainPosterior(ChainPosterior):
    chain: SparsePropagation

    @property
    def state(self) -> State:
        sparse = [[level, own.state] for level, own in self.chain.sparse.items()]
        return super().state | ({"sparse": sparse} if sparse else {})

    def _gp(self, level: int) -> Any:
        return self.chain.sparse[level].gp if level in self.chain.sparse else super()._gp(level)
