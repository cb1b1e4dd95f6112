"""A fitted chain, in the user's units."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kriging import blocks
from mfbo.gp.mixture import REMEMBERED, Marginals
from mfbo.gp.posterior import Posterior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.base import State
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import LevelRuns, Link, Sites
from mfbo.models.chain.member import Member
from mfbo.models.chain.propagation import Propagation, QuantileFunction

#: Predictions are made in blocks of about this many covariances, which bounds memory.
BLOCK = 2**21
RECENT = 12


class ChainPosterior(Posterior):
    """Each level's posterior rests on its own runs and those below. `record` is kept in the state, for its model."""

    def __init__(self, chain: Propagation, scaling: Scaling, record: Any = None) -> None:
        self.chain, self.scaling, self.record = chain, scaling, record
        self._recent: tuple[Propagation, dict[bytes, Sites]] | None = None
        #: The level and the points of the latest moments, whose quantiles are often asked for next.
        self._latest: tuple[tuple[int, bytes], list[QuantileFunction]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": None, "_latest": None}

    @property
    def state(self) -> State:
        def describe(link: Link, members: Sequence[Member]) -> State:
            return {
                "form": link.form.name,
                "mapping": [*link.form.mapping],
                "pilot": link.pilot and link.pilot.parameters.tolist(),
                "members": [[member.parameters.tolist(), member.weight] for member in members if member.link is link],
            }

        levels = [[describe(link, own) for link in self.chain.links(a)] for a, own in enumerate(self.chain.levels)]
        return {"links": levels, "scaling": self.scaling.describe(), "record": self.record}

    @staticmethod
    def saved(state: State | None, level: int) -> dict[str, list[float]]:
        """A warm start for each form that `state`, which may be another model's, holds at `level`."""
        levels = (state or {}).get("links", [])[level : level + 1]
        return {link["form"]: link["pilot"] or link["members"][0][0] for links in levels for link in links}

    @classmethod
    def restored(cls, chain: Propagation, training: Training, state: State, form: Callable[[int, str], Form]) -> Self:
        """From an empty `chain`, and the `form` of a level that goes by a name."""
        scaling = Scaling.from_description(state["scaling"])
        for level, links in enumerate(state["links"]):
            runs, members = LevelRuns.of(training, scaling, level), []
            for saved in links:
                own = replace(form(level, saved["form"]), mapping=tuple(saved.get("mapping", ())))
                link = Link.of(chain, runs, own).guided(np.array(saved["pilot"]))
                members += [Member(link, np.array(parameters), weight) for parameters, weight in saved["members"]]
            chain.levels.append(members)
        return cls(chain, scaling, state["record"])

    @property
    def gp(self) -> list[Any]:
        """A `GPy.core.GP` per level, of the features and its parents' means: the weightiest, if there are several."""
        gps = [self._gp(level) for level in range(len(self.chain.levels))]
        for level, gp in enumerate(gps):
            gp.scaling = gp.scaling.within(*self.scaling.at(level))
        return gps

    def _gp(self, level: int) -> Any:
        return max(self.chain.levels[level], key=lambda member: member.weight).posterior.gp

    def _at(self, *xs: Array) -> tuple[Propagation, list[Sites]]:
        """A chain that remembers the last few sets of points, since acquisitions ask about each many times.

        What it keeps depends on the points alone, so threads that share it can at worst repeat some work.
        """
        keys = [np.asarray(x, float).tobytes() for x in xs]
        chain, known = self._recent or (self.chain.branch(), {})
        sizes = {key: len(sites.x) for key, sites in known.copy().items()} | dict(zip(keys, map(len, xs), strict=True))
        if len(sizes) > RECENT or sum(sizes.values()) * chain.size > BLOCK // 4:
            chain, known = self.chain.branch(), {}
        self._recent = (chain, known) if sum(map(len, xs)) * chain.size <= BLOCK // 4 else None
        return chain, [known.setdefault(key, Sites(x.copy())) for key, x in zip(keys, xs, strict=True)]

    def _blocks(self, x: Array) -> Iterator[tuple[Propagation, Sites]]:
        for block in blocks(x, self.chain.size, BLOCK):
            chain, (sites,) = self._at(block)
            yield chain, sites

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        means, covariances, whole = [], [], [int(level) for level in levels]
        remembered = []
        for chain, sites in self._blocks(x):
            means.append(np.array([chain.mean(sites, a) for a in whole]).T)
            covariances.append(np.array([[chain.covariance(sites, a, None, b) for a in whole] for b in whole]).T)
            if len(whole) == 1 and len(x) <= REMEMBERED:
                remembered.append(chain.quantile_function(sites, whole[0]))
        self._latest = ((whole[0], x.tobytes()), remembered) if remembered else None
        offsets, scales = self.scaling.at(levels)
        return offsets + scales * np.concatenate(means), np.concatenate(covariances) * (scales[:, None] * scales)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        # A large matrix is not worth its memory once it has been handed over.
        small = len(x) * len(other_x) <= BLOCK // 16
        chain, (sites, other) = self._at(x, other_x) if small else (self.chain.branch(), [Sites(x), Sites(other_x)])
        covariance = chain.covariance(sites, int(level), other, int(other_level))
        return covariance * self.scaling.at([level, other_level])[1].prod()

    def _quantiles(self, x: Array, level: float, probabilities: Array, noisy: bool) -> Array:
        (offset, scale), latest = self.scaling.at(level), self._latest
        afresh = (chain.quantile_function(sites, int(level)) for chain, sites in self._blocks(x))
        pieces = latest[1] if latest and latest[0] == (level, x.tobytes()) else afresh
        return offset + scale * np.hstack([quantiles(probabilities, noisy) for quantiles in pieces])

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return self._quantiles(x, level, probabilities, False)

    def run_quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return self._quantiles(x, level, probabilities, True)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        offset, scale = self.scaling.at(level)
        return offset + scale * self.chain.branch().sample(Sites(x), int(level), count, rng)

    def noise_variance(self, level: float) -> float:
        return float(self.chain.noise_variance(int(level)) * self.scaling.at(level)[1] ** 2)

    def leave_one_out(self, level: float) -> tuple[Array, Array]:
        """Each run's error at `level` when it is predicted from the others, and that error's variance, with noise.

        Hyperparameters, weights and the runs of the levels below are kept.
        """
        members, scale = self.chain.levels[int(level)], self.scaling.at(level)[1]
        errors, variances = np.array([member.leave_one_out() for member in members]).transpose(1, 0, 2)
        marginals = Marginals(np.array([[member.weight] for member in members]), errors, variances)
        rows = slice(0 if members[0].link.runs.empty else None)
        return scale * marginals.mean[rows], scale**2 * marginals.variance[rows]
