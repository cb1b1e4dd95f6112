"""A fitted chain, in the user's units."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.models.base import State
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import Link, Runs, Sites
from mfbo.models.chain.member import Member
from mfbo.models.chain.sweep import Sweep
from mfbo.models.mixture import Law
from mfbo.models.posterior import Posterior
from mfbo.models.scaling import Scaling
from mfbo.models.training import Training

#: Predictions are made in blocks of about this many covariances, which bounds memory.
BLOCK = 2**21
RECENT = 12


class ChainPosterior(Posterior):
    """Each level's belief rests on its own runs and those below. `record` is kept in the state, for its model."""

    def __init__(self, sweep: Sweep, scaling: Scaling, record: Any = None) -> None:
        self.sweep, self.scaling, self.record = sweep, scaling, record
        self._recent: tuple[Sweep, dict[bytes, Sites]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": None}

    @property
    def state(self) -> State:
        def describe(link: Link, members: Sequence[Member]) -> State:
            return {
                "form": link.form.name,
                "pilot": None if link.pilot is None else link.pilot.tolist(),
                "members": [
                    [member.parameters.tolist(), member.weight, member.caution]
                    for member in members
                    if member.link is link
                ],
            }

        levels = [[describe(link, own) for link in self.sweep.links(a)] for a, own in enumerate(self.sweep.levels)]
        return {"chain": levels, "scaling": self.scaling.describe(), "record": self.record}

    @staticmethod
    def saved(state: State | None, level: int, form: Form) -> list[float] | None:
        """Parameters that `state`, which may be another model's, holds for a form."""
        for links in (state or {}).get("chain", [])[level : level + 1]:
            for link in links:
                if link["form"] == form.name:
                    return link["pilot"] or link["members"][0][0]
        return None

    @classmethod
    def restored(cls, sweep: Sweep, training: Training, state: State, form: Callable[[int, str], Form]) -> Self:
        """From an empty `sweep`, and the `form` of a level that goes by a name."""
        scaling = Scaling.from_description(state["scaling"])
        for level, links in enumerate(state["chain"]):
            runs, members = Runs.of(training, scaling, level), []
            for saved in links:
                link = Link(sweep, runs, form(level, saved["form"])).guided(sweep, np.array(saved["pilot"]))
                members += [Member(link, np.array(parameters), *rest) for parameters, *rest in saved["members"]]
            sweep.levels.append(members)
        return cls(sweep, scaling, state["record"])

    @property
    def gp(self) -> list[Any]:
        """A `GPy.core.GP` per level, of the features and its parents' means: the weightiest, if there are several."""
        return [self._gp(level) for level in range(len(self.sweep.levels))]

    def _gp(self, level: int) -> Any:
        return max(self.sweep.levels[level], key=lambda member: member.weight).posterior.gp

    def _at(self, *xs: Array) -> tuple[Sweep, list[Sites]]:
        """A sweep that remembers the last few sets of points, since acquisitions ask about each many times.

        What it keeps depends on the points alone, so threads that share it can at worst repeat some work.
        """
        keys = [np.asarray(x, float).tobytes() for x in xs]
        sweep, known = self._recent or (self.sweep.branch(), {})
        sizes = {key: len(sites.x) for key, sites in known.copy().items()} | dict(zip(keys, map(len, xs), strict=True))
        if len(sizes) > RECENT or sum(sizes.values()) * sweep.size > BLOCK // 4:
            sweep, known = self.sweep.branch(), {}
        self._recent = (sweep, known) if sum(map(len, xs)) * sweep.size <= BLOCK // 4 else None
        return sweep, [known.setdefault(key, Sites(x.copy())) for key, x in zip(keys, xs, strict=True)]

    def _blocks(self, x: Array) -> Iterator[tuple[Sweep, Sites]]:
        size = max(BLOCK // self.sweep.size, 64)
        for start in range(0, max(len(x), 1), size):
            sweep, (sites,) = self._at(x[start : start + size])
            yield sweep, sites

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        means, covariances, whole = [], [], [int(level) for level in levels]
        for sweep, sites in self._blocks(x):
            means.append(np.array([sweep.mean(sites, a) for a in whole]).T)
            covariances.append(np.array([[sweep.covariance(sites, a, None, b) for a in whole] for b in whole]).T)
        offsets, scales = self.scaling.at(levels)
        return offsets + scales * np.concatenate(means), np.concatenate(covariances) * (scales[:, None] * scales)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        # A large matrix is not worth its memory once it has been handed over.
        small = len(x) * len(other_x) <= BLOCK // 16
        sweep, (sites, other) = self._at(x, other_x) if small else (self.sweep.branch(), [Sites(x), Sites(other_x)])
        covariance = sweep.covariance(sites, int(level), other, int(other_level))
        return covariance * self.scaling.at([level, other_level])[1].prod()

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        offset, scale = self.scaling.at(level)
        blocks = [sweep.quantiles(sites, int(level), probabilities) for sweep, sites in self._blocks(x)]
        return offset + scale * np.hstack(blocks)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        offset, scale = self.scaling.at(level)
        return offset + scale * self.sweep.branch().sample(Sites(x), int(level), count, rng)

    def noise_variance(self, level: float) -> float:
        members = [member for member in self.sweep.levels[int(level)] if not member.link.runs.empty]
        standardised = (
            sum(member.weight * member.posterior.noise_variance(0) for member in members) if members else 1e-8
        )
        return float(standardised * self.scaling.at(level)[1] ** 2)

    def leave_one_out(self, level: float) -> tuple[Array, Array]:
        """Each run's error at `level` when it is predicted from the others, and that error's variance, with noise.

        Hyperparameters, weights and the runs of the levels below are kept.
        """
        members, scale = self.sweep.levels[int(level)], self.scaling.at(level)[1]
        errors, variances = np.array([member.leave_one_out() for member in members]).transpose(1, 0, 2)
        law = Law(np.array([[member.weight] for member in members]), errors, variances)
        rows = slice(0 if members[0].link.runs.empty else None)
        return scale * law.mean[rows], scale**2 * law.variance[rows]
