"""Moment propagation: the means and covariances of a chain's levels, worked out from the bottom up, each once.

A level's posterior is a weighted set of members, and the levels above see its first two moments. Its error is
gain (R(x)' e(x) - w(x)' R(X)' e(X)) plus a part independent of the levels below, for its runs X and their kriging
weights w. That gives the covariance between levels.
"""

from collections import ChainMap
from collections.abc import Callable, MutableMapping
from dataclasses import replace
from functools import partial, reduce, wraps
from itertools import groupby
from typing import Any, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.mixture import Marginals
from mfbo.gp.training import Training
from mfbo.gp.warp import Warp
from mfbo.models.chain import displacement
from mfbo.models.chain.kernels import Ancestor
from mfbo.models.chain.link import Link, Sites
from mfbo.models.chain.member import Forecast, Member

#: (probabilities, whether of a new run with its noise) -> (len(probabilities), n) quantiles.
QuantileFunction = Callable[[Array, bool], Array]
#: Covariances between two lists of sites, pair by pair, are the diagonals of blocks of this size.
PAIRS = 256


def kept(method: Callable) -> Callable:
    """Keep a method's results in its chain, which is dropped with the sites that they describe."""

    @wraps(method)
    def keeping(chain: "Propagation", *arguments: Any) -> Any:
        key = (method.__qualname__, *arguments)
        if key not in chain.memory:
            chain.memory[key] = method(chain, *arguments)
        return chain.memory[key]

    return keeping


class Propagation:
    """A chain in standardised units. A fit appends `levels` one by one; each question is then put to a `branch`."""

    def __init__(self) -> None:
        self.levels: list[list[Member]] = []
        self.memory: MutableMapping[tuple, Any] = {}

    def branch(self) -> Self:
        """A chain that knows what this one does and leaves it unchanged, so threads may share a fit."""
        branch = type(self)()
        branch.levels, branch.memory = self.levels, ChainMap({}, self.memory)
        return branch

    @property
    def size(self) -> int:
        """About how many numbers are kept for each site."""
        return sum(len(member.link.runs) for members in self.levels for member in members)

    def links(self, level: int) -> list[Link]:
        return list(dict.fromkeys(member.link for member in self.levels[level]))

    @kept
    def ancestor(self, level: int) -> Ancestor | None:
        """The level that `level` descends from, by its weightiest form; None if it has a kernel of the user's."""
        members = self.levels[level]
        link = max(self.links(level), key=lambda link: sum(m.weight for m in members if m.link is link))
        if link.form.parents:
            root, mapping = self.ancestor(link.form.parents[0]), link.form.mapping
            if not (root and mapping):
                return root
            return replace(root, mean=partial(displacement.mapped_mean, root.mean, mapping))
        if not isinstance(link.form.kernel, str):
            return None
        typical = Member(link, np.mean([member.parameters for member in members if member.link is link], axis=0))
        own, inputs = typical.parameters[link.covariance.slices[0]], len(set(link.training.space.owners))
        return Ancestor(link.covariance.latents[0], own, inputs, typical.median)

    def noise_variance(self, level: int) -> float:
        members = [member for member in self.levels[level] if not member.link.runs.empty]
        return sum(member.weight * member.posterior.noise_variance(0) for member in members) if members else 1e-8

    def training(self, level: int) -> Training:
        return self.levels[level][0].link.runs.training

    def nugget(self, level: int) -> float:
        """The standard deviation of the level's scatter, if that may belong to the function."""
        return 0.0 if self.training(level).has_noise(0)[0] else self.noise_variance(level) ** 0.5

    @kept
    def mapped(self, sites: Sites, mapping: displacement.InputMap) -> Sites:
        """Where a link reads its parents."""
        return Sites(displacement.mapped(sites.x, mapping)) if mapping else sites

    @kept
    def inputs(self, sites: Sites, link: Link) -> tuple[Array, Array]:
        """z, and the slopes there."""
        z = link.inputs(self, sites)
        return z, link.parent_slopes(z)

    def carried(self, link: Link, sites: Sites, other: Sites | None) -> Any:
        return link.carry(self, sites, self.inputs(sites, link)[1], other, self.inputs(other or sites, link)[1])

    @kept
    def forecasts(self, sites: Sites, level: int) -> list[Forecast]:
        forecasts = []
        for link, members in groupby(self.levels[level], lambda member: member.link):
            z = self.inputs(sites, link)[0]
            shared = link.shared(z, self.carried(link, link.runs.sites, sites), self.carried(link, sites, None))
            forecasts += [member.forecast(z, *shared) for member in members]
        return forecasts

    def marginals(self, sites: Sites, level: int) -> Marginals:
        forecasts = self.forecasts(sites, level)
        return Marginals(
            np.array([[member.weight] for member in self.levels[level]]),
            np.array([forecast.mean for forecast in forecasts]),
            np.array([forecast.variance for forecast in forecasts]),
        )

    @kept
    def mean(self, sites: Sites, level: int) -> Array:
        return self.marginals(sites, level).mean

    @kept
    def covariance(self, sites: Sites, level: int, other: Sites | None, other_level: int) -> Array:
        """(n, m), or (n,) between the two levels at each site when there is no `other`."""
        if level < other_level:
            return self.covariance(other or sites, other_level, other and sites, level).T
        if level > other_level:
            return self._across(sites, level, other, other_level)
        return self._within(sites, level, other)

    def _within(self, sites: Sites, level: int, other: Sites | None) -> Array:
        marginals = Propagation.marginals(self, sites, level)
        if other is None:
            return marginals.variance
        other_marginals = Propagation.marginals(self, other, level)
        total = (marginals.weights * (marginals.means - marginals.mean)).T @ (
            other_marginals.means - other_marginals.mean
        )
        carried = {link: self.carried(link, sites, other) for link in self.links(level)}
        for member, left, right in zip(
            self.levels[level], self.forecasts(sites, level), self.forecasts(other, level), strict=True
        ):
            total += member.weight * member.covariance(left, right, carried[member.link])
        return total

    @kept
    def _passed_on(self, sites: Sites, level: int, link: Link) -> tuple[Array, Array]:
        """The weighted sums, over a link's members, of the gain (n,) and of the gain times the runs' weights."""
        pairs = [
            pair for pair in zip(self.levels[level], self.forecasts(sites, level), strict=True) if pair[0].link is link
        ]
        shares = [member.weight * member.gain * forecast.stretch for member, forecast in pairs]
        weights = (share * member.run_weights(own) for share, (member, own) in zip(shares, pairs, strict=True))
        return np.sum(shares, axis=0), reduce(np.add, weights)

    def _pairwise(self, sites: Sites, level: int, other: Sites, other_level: int) -> Array:
        """(n,): the covariance of each site with the other site of the same number."""
        if other is sites:
            return self.covariance(sites, level, None, other_level)
        pairs = zip(*(np.array_split(own.x, 1 + len(own.x) // PAIRS) for own in (sites, other)), strict=True)
        return np.concatenate(
            [self.branch().covariance(Sites(x), level, Sites(other_x), other_level).diagonal() for x, other_x in pairs]
        )

    def _across(self, sites: Sites, level: int, other: Sites | None, lower: int) -> Array:
        total = np.zeros(len(sites.x) if other is None else (len(sites.x), len(other.x)))
        for link in self.links(level):
            here, runs = (self.mapped(own, link.form.mapping) for own in (sites, link.runs.sites))
            for parent, slope, run_slope in zip(
                link.form.parents, self.inputs(sites, link)[1], link.run_slopes, strict=True
            ):
                share, weights = self._passed_on(sites, level, link)
                at_runs = run_slope[:, None] * self.covariance(runs, parent, other or sites, lower)
                if other is None:
                    direct = self._pairwise(here, parent, sites, lower)
                    total += share * slope * direct - np.einsum("rn,rn->n", weights, at_runs)
                else:
                    direct = self.covariance(here, parent, other, lower)
                    total += (share * slope)[:, None] * direct - weights.T @ at_runs
        return total

    def quantile_function(self, sites: Sites, level: int) -> QuantileFunction:
        """It holds a few numbers for each site and member, and no more."""
        marginals, members = self.marginals(sites, level), self.levels[level]
        noise, warp = (
            np.array([[member.posterior.noise_variance(0)] for member in members] or self.noise_variance(level)),
            None,
        )
        if any(member.warp for member in members):
            gaussians = [(own.gaussian.mean, own.gaussian_variance) for own in self.forecasts(sites, level)]
            marginals = Marginals(marginals.weights, *np.swapaxes(gaussians, 0, 1))
            warp = Warp.stacked([member.warp or Warp() for member in members])

        def quantiles(probabilities: Array, noisy: bool) -> Array:
            return replace(marginals, variances=marginals.variances + noisy * noise).quantiles(probabilities, warp)

        return quantiles

    def sample(self, sites: Sites, level: int, count: int, rng: np.random.Generator) -> Array:
        """(count, n) joint draws, each from one member."""
        members, draws = self.levels[level], np.empty((count, len(sites.x)))
        chosen = rng.choice(len(members), count, p=[member.weight for member in members])
        for index in np.unique(chosen):
            member, forecast = members[index], self.forecasts(sites, level)[index]
            carried = self.carried(member.link, sites, sites)
            draws[chosen == index] = member.sample(forecast, carried, int(np.sum(chosen == index)), rng)
        return draws
