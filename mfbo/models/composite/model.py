"""The posterior of many outputs: a model of their channels, and what that leaves out of the runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior
from mfbo.gp.training import Training
from mfbo.models.base import State
from mfbo.models.composite.channels import Channels
from mfbo.models.composite.lengthscales import fit_correlation, typical_rates
from mfbo.models.composite.level import Level
from mfbo.models.composite.links import Runs, foot, linked, straight_line

#: Hypotheses for each channel at the target; and the runs there above which a quarter as many do.
HYPOTHESES, FEW_RUNS = 16, 20
#: Within about this distance of a run, what the model misses of that run is added back.
REACH = 0.05


@dataclass(frozen=True, eq=False)
class OutputMoments:
    """Of q channels at the target, at p points."""

    #: (h, p, q), for each of h equally likely hypotheses.
    mean: Array
    variance: Array
    #: (levels, p, q): the variance that a run at each level would remove.
    removed: Array

    @cached_property
    def centre(self) -> Array:
        """(1, p, q)"""
        return self.mean.mean(axis=0, keepdims=True)


@dataclass(frozen=True, eq=False)
class SeparateModels:
    """A posterior for each channel, from any of the library's models."""

    posteriors: Sequence[Posterior]
    target: float

    def moments(self, x: Array, levels: Sequence[float]) -> OutputMoments:
        means, covariances = zip(*(own.joint(x, [*levels, self.target]) for own in self.posteriors), strict=True)
        covariance = np.stack(covariances, axis=-1)
        noise = np.array([[own.noise_variance(level) for own in self.posteriors] for level in [*levels, self.target]])
        variance = np.abs(np.einsum("paaq->apq", covariance))
        removed = covariance[:, -1].swapaxes(0, 1) ** 2 / (variance + noise[:, None] + 1e-300)
        return OutputMoments(np.stack(means, axis=-1)[None, :, -1], variance[-1:], removed[:-1])

    def first_covariance(self, x: Array, level: float) -> Array:
        return self.posteriors[0].covariance(x, level, x, level)

    def condition(self, x: Array, levels: Array) -> "SeparateModels":
        """With these runs pending."""
        return replace(self, posteriors=[posterior.condition(x, levels) for posterior in self.posteriors])


@dataclass(frozen=True, eq=False)
class Stack:
    """The channels that the same runs have, and the levels that give them, the target first."""

    channels: Array
    levels: list[float]
    top: Level


@dataclass(frozen=True, eq=False)
class LinkedLevels:
    """Ordered levels, each linked to the nearest below it that has the channel."""

    stacks: list[Stack]
    state: State

    @staticmethod
    def fit(
        channels: Channels, rough: Sequence[bool], separate: bool, start: State, rng: np.random.Generator
    ) -> "LinkedLevels":
        """`rough` says of each level whether it is known to be noisy; `separate`, that the candidates are discrete."""
        training, state, stacks = channels.training, {}, []
        masks, owners = np.unique(np.isfinite(training.y), axis=1, return_inverse=True)
        space, target = training.space, training.fidelities.target
        count = HYPOTHESES if np.count_nonzero(training.levels == target) <= FEW_RUNS else HYPOTHESES // 4
        for position, known in enumerate(masks.T):
            own, top, levels = np.flatnonzero(owners.ravel() == position), None, list[float]()
            for level in _levels_with(training, known):
                rows = known & (training.levels == level)
                y, noise = training.y[np.ix_(rows, own)].T, np.nan_to_num(training.noise_std[np.ix_(rows, own)].T ** 2)
                runs = Runs(training.x[rows], y, noise, channels.families[own], rough[int(level)] or separate)
                unexplained, fitted = _unexplained(top, runs.x, y), {}
                for family in np.unique(runs.families):
                    key, part = f"{family} at {level}", unexplained[runs.families == family].T
                    fitted[family], state[key] = fit_correlation(runs.x, part, space, runs.rough, start.get(key), rng)
                correlations = [fitted[family] for family in runs.families]
                if top is None:
                    top = foot(runs, correlations, separate)
                else:
                    top = linked(top, runs, correlations, typical_rates(space), count if level == target else 1)
                levels.insert(0, level)
            assert top is not None
            stacks.append(Stack(own, levels, top))
        return LinkedLevels(stacks, state)

    def moments(self, x: Array, levels: Sequence[float]) -> OutputMoments:
        count = max(stack.top.hypotheses.slope.shape[1] for stack in self.stacks)
        mean, variance = np.empty((2, count, len(x), sum(len(stack.channels) for stack in self.stacks)))
        removed = np.zeros((len(levels), *mean.shape[1:]))
        for stack in self.stacks:
            at = stack.top.project(x)
            mean[..., stack.channels] = at.mean.transpose(1, 2, 0)
            variance[..., stack.channels] = at.variance.transpose(1, 2, 0)
            own = at.variance**2 / (at.variance + stack.top.run_noise[..., None] + 1e-300)
            for level, part in zip(stack.levels, [own, *at.removed], strict=True):
                if level in levels:
                    removed[levels.index(level)][:, stack.channels] = part.mean(axis=1).T
        return OutputMoments(mean, variance, removed)

    def first_covariance(self, x: Array, level: float) -> Array:
        stack = min(self.stacks, key=lambda stack: (level not in stack.levels, stack.channels[0]))
        own = stack.top
        for _ in range(stack.levels.index(level) if level in stack.levels else 0):
            own = own.below or own
        projection = own.project(x)
        return own.covariance(projection, projection)[0].mean(axis=0)

    def condition(self, x: Array, levels: Array) -> "LinkedLevels":
        def with_pending(level: Level, own: Sequence[float]) -> Level:
            below = level.below and with_pending(level.below, own[1:])
            return replace(level, below=below, x=np.vstack([level.x, x[levels == own[0]]]))

        return replace(self, stacks=[replace(own, top=with_pending(own.top, own.levels)) for own in self.stacks])


def _levels_with(training: Training, known: Array) -> list[float]:
    """From the lowest level that has two of the `known` runs, all but those that were run and lacked the channel."""
    counts = {level: int(known[training.levels == level].sum()) for level in training.fidelities.levels}
    lowest = min(level for level, count in counts.items() if count >= min(max(counts.values()), 2))
    untried = {*counts} - {*training.levels} | {training.fidelities.target}
    return [level for level, count in counts.items() if level >= lowest and (count or level in untried)]


def _unexplained(below: Level | None, x: Array, y: Array) -> Array:
    """(q, n): what a level's correlation is fitted to; nothing if a link has too few runs to tell."""
    if below is None:
        return y - y.mean(axis=1, keepdims=True)
    if len(x) < x.shape[1] + 3:
        return 0 * y
    means = below.project(x).mean[:, 0]
    offsets, slopes = straight_line(means, y)
    return y - offsets[:, None] - slopes[:, None] * means


@dataclass(frozen=True, eq=False)
class OutputsPosterior:
    """outputs(x) = channels(x) @ vectors + remainder(x)"""

    training: Training
    channels: Channels
    model: LinkedLevels | SeparateModels
    #: Whether the target's runs are exact, so that the outputs must pass through them.
    exact: bool

    @cached_property
    def _left_out(self) -> tuple[Array, Array, Array]:
        """The target's complete runs' features; (outputs,) what the channels leave out; and each run's excess."""
        runs, target = self.training, self.training.fidelities.target
        missed = runs.y - np.nan_to_num(self.channels.training.y) @ self.channels.vectors
        lacking = np.isnan(self.channels.training.y) @ (self.channels.vectors != 0)
        known = np.isfinite(missed) & ~lacking
        highest = known & (runs.levels[:, None] == np.where(known, runs.levels[:, None], -1).max(axis=0))
        usual = np.where(highest, missed, 0).sum(axis=0) / np.maximum(highest.sum(axis=0), 1)
        rows = (runs.levels == target) & known.all(axis=1) & self.exact
        if not rows.any():
            return runs.x[rows], usual, runs.y[rows]
        modelled = self.model.moments(runs.x[rows], []).centre[0] @ self.channels.vectors
        return runs.x[rows], usual, runs.y[rows] - modelled - usual

    def remainder(self, x: Array) -> Array:
        """(p, outputs), by Shepard's interpolation.

        Near a run the outputs are then that run's, plus the model's slope times the step, however small the step is. So
        a search converges as Newton's method does, far below what the basis and the kernel's jitter resolve.
        """
        runs, usual, excess = self._left_out
        nearness = (cdist(x, runs, "sqeuclidean") / REACH**2 + 1e-60) ** -2
        return usual + nearness / (1 + nearness.sum(axis=1, keepdims=True)) @ excess

    def condition(self, x: Array, levels: Array) -> "OutputsPosterior":
        pending = replace(self, model=self.model.condition(x, levels))
        vars(pending)["_left_out"] = self._left_out
        return pending
