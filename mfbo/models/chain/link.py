"""One level given its parents: f(x) = h(x, m(x)) + gain R(x)' e(x).

m and e are the parents' means and errors, h is a Gaussian process of some `Form`, and R is its slope in m. Where
designs are nested, e vanishes at the runs. Elsewhere it is correlated noise on them, as in McHutchon and Rasmussen
(2011), "Gaussian process training with input noise": R comes from a pilot fit. The gain is near 1, and lets the runs
correct parents that misjudge their own error.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import QUICK, SEARCH_RUNS, Mode, find_modes, most_probable
from mfbo.gp.likelihood import Noise
from mfbo.gp.priors import Prior
from mfbo.gp.problem import LinearProblem, noise_prior
from mfbo.gp.scaling import UNSCALED, Scaling
from mfbo.gp.training import Training
from mfbo.models.chain.displacement import InputMap
from mfbo.models.chain.forms import NUGGET, RIDGE, Form
from mfbo.models.chain.kernels import Ancestor, Terms
from mfbo.models.sparse.crowding import Crowding

#: Slopes are central differences over this distance, in the parents' standard deviations.
STEP = 0.05
#: A slope that changes a hundredfold over the runs' range is three standard deviations out.
SKEW = Prior.of(1, 0.0, 1.5, (-5.0, 5.0))


@dataclass(frozen=True, eq=False)
class Sites:
    """Points that are known by their identity, so that what is worked out about them can be kept."""

    x: Array


class Parents(Protocol):
    """The posterior of the levels below, in standardised units."""

    def mean(self, sites: Sites, level: int) -> Array: ...

    def covariance(self, sites: Sites, level: int, other: Sites | None, other_level: int) -> Array:
        """(n, m), or (n,) between the two levels at each site when there is no `other`."""

    def mapped(self, sites: Sites, mapping: InputMap) -> Sites: ...

    def ancestor(self, level: int) -> Ancestor | None: ...

    def nugget(self, level: int) -> float: ...


@dataclass(frozen=True, eq=False)
class LevelRuns:
    """The standardised runs of one level."""

    sites: Sites
    training: Training
    #: The least, mean and greatest output, which a subset of the runs keeps.
    extent: tuple[float, float, float]
    #: Whether there are none, so that one vague run stands in for the prior on the level's mean.
    empty: bool = False
    #: Whether there are several and all are equal.
    constant: bool = False
    _subsets: dict[int, "LevelRuns"] = field(default_factory=dict)

    @staticmethod
    def of(training: Training, scaling: Scaling, level: int) -> "LevelRuns":
        own, (offset, scale) = training.rows(training.levels == level), scaling.at(level)
        x, y, noise_std = own.x, (own.y - offset) / scale, own.noise_std / scale
        if not len(own):
            x, y, noise_std = training.x[:1], np.zeros((1, 1)), np.full((1, 1), 0.3)
        single = replace(
            own, x=x, levels=np.zeros(len(x)), y=y, noise_std=noise_std, fidelities=Fidelities((level,)), gradient=None
        )
        constant = len(own) > 1 and not scaling.varies[level]
        return LevelRuns(Sites(x), single, (y.min(), y.mean(), y.max()), not len(own), constant)

    def __len__(self) -> int:
        return len(self.training)

    def subset(self, most: int, rng: np.random.Generator) -> "LevelRuns":
        """The same each time, so that forms are compared on the same runs, and the parents predict there once."""
        if len(self) > most and most not in self._subsets:
            crowding, rows = Crowding(self.training), np.arange(len(self))
            chosen = crowding.sample(rows, most, rng) if crowding else rng.choice(rows, most, replace=False)
            training = self.training.rows(chosen)
            self._subsets[most] = replace(self, sites=Sites(training.x), training=training, _subsets={})
        return self._subsets.get(most, self)


@dataclass(frozen=True, eq=False, kw_only=True)
class Link(LinearProblem):
    """A form on some runs, as a problem in z = (x, m). Its noise has a gain if it has parents, and may skew."""

    covariance: Terms
    parents: Parents
    runs: LevelRuns
    form: Form
    #: The fit that gives R. Without one, R is as its prior has it.
    pilot: LinearPosterior | None = None

    @staticmethod
    def of(parents: Parents, runs: LevelRuns, form: Form, pilot: LinearPosterior | None = None) -> "Link":
        space, z = runs.training.space, _inputs(parents, runs.sites, form)
        slopes = np.append(np.zeros(len(space.owners)), form.prior_rho(len(runs)))
        training = replace(runs.training, x=z, y=z @ slopes[:, None] if runs.empty else runs.training.y)
        covariance = form.covariance(runs.training, parents.ancestor(form.parents[0]) if form.parents else None)
        return Link(
            training,
            covariance=covariance,
            scaling=UNSCALED,
            slopes=slopes,
            parents=parents,
            runs=runs,
            form=form,
            pilot=pilot,
        )

    @cached_property
    def rho(self) -> Array:
        return self.form.prior_rho(len(self.runs))

    @cached_property
    def prior(self) -> Prior:
        # A level is about as rough as the one that it follows.
        parts = [self.covariance.prior, noise_prior(1, max(map(self.parents.nugget, self.form.parents), default=0.0))]
        if self.form.parents:
            # Nested runs say nothing of the gain, so its prior must not allow a draw that swamps the variance.
            parts.append(Prior.of(1, 0.0, 0.3, (0.0, 0.0) if self.form.kind == "fixed" else (-3.0, 1.2), freedom=5))
        prior = Prior.join([*parts, SKEW] if self.form.warped else parts)
        # Equal runs would drive the variance, and with it every interval, to zero.
        return prior.held(np.array(self.runs.constant), prior.centre)

    @cached_property
    def noise(self) -> Noise:
        sites, slopes = self.runs.sites, self.run_slopes
        return Noise(
            self.training.noise_std[:, 0] ** 2,
            np.ones((len(self), 1)),
            self.carry(self.parents, sites, slopes, sites, slopes) if self.form.parents else None,
            self.runs.extent if self.form.warped else None,
        )

    def subset(self, most: int, rng: np.random.Generator) -> "Link":
        return Link.of(self.parents, self.runs.subset(most, rng), self.form, self.pilot)

    def restart(self, attempt: int, rng: np.random.Generator) -> Array:
        """The prior's centre; then with noise; then rougher, or smoother with parents; then random."""
        start, split = self.prior.centre.copy() if attempt < 3 else self.prior.draw(rng), len(self.covariance.prior)
        start[split:] = self.prior.centre[split:]
        if attempt % 4 == 1:
            start[split] = np.log(0.1)
        if attempt == 2 and self.form.parents:
            # The runs may vary little only because large, smooth terms cancel there.
            start[self.covariance.mixing] += 2.0
            start[self.covariance.slices[0]] += 2.5
        elif attempt == 2:
            start[self.covariance.slices[0]] -= 1.5
        return start

    def converted(self, parameters: Array, source: Self) -> Array:
        end, added = source.covariance.slices[0].stop, self.prior.centre[: self.covariance.slices[0].stop]
        if self.form.extras[len(source.form.extras) :] == (RIDGE,):
            # No ridge at all is a saddle, so it starts along the runs' overall slope.
            x = self.runs.sites.x
            slope = np.linalg.lstsq(x - x.mean(axis=0), self.y)[0]
            added = np.append(added[:end], slope / (np.linalg.norm(slope) + 1e-300))
        elif self.form.extras[-1:] == (NUGGET,):
            added = np.append(added[:end], -5.0)
        start = np.concatenate([parameters[:end], added[end:], parameters[end:]])
        return np.append(start, self.prior.centre[len(start) :])

    def guided(self, pilot: Array) -> "Link":
        """With R taken from the fit at the parameters `pilot`."""
        return replace(self, pilot=LinearPosterior(replace(self, pilot=None), pilot)) if self.form.parents else self

    def shared(self, z: Array, carried_to_runs: Any, carried_variance: Any) -> tuple[Array, Array]:
        """What its members have in common at z: the fixed terms' and then R' e's covariances with the runs
        (terms + 1, runs, n) and variances (terms + 1, n)."""
        terms = self.covariance
        variances = [terms.latents[q].diagonal(np.empty(0), z) for q in terms.fixed]
        to_runs = [*terms.fixed_terms(self.training.x, z), np.broadcast_to(carried_to_runs, (len(self), len(z)))]
        return np.array(to_runs), np.array([*variances, np.broadcast_to(carried_variance, len(z))])

    def inputs(self, parents: Parents, sites: Sites) -> Array:
        return _inputs(parents, sites, self.form)

    @cached_property
    def _steps(self) -> Array:
        return STEP * np.eye(self.training.x.shape[1])[self.runs.sites.x.shape[1] :]

    def parent_slopes(self, z: Array) -> Array:
        """R, (parents, n)"""
        if (pilot := self.pilot) is None:
            return np.tile(self.rho[:, None], len(z))
        at = z[:1] if self.form.straight else z
        rises = [np.subtract(*np.split(pilot.mean(np.vstack([at + step, at - step]), 0), 2)) for step in self._steps]
        return np.broadcast_to(np.array(rises) / (2 * STEP), (len(rises), len(z)))

    @cached_property
    def run_slopes(self) -> Array:
        return self.parent_slopes(self.training.x)

    @cached_property
    def slope_variance(self) -> Array:
        """(parents,): what is unknown of each slope, on average over the runs."""
        if self.pilot is None:
            # The squared slopes are taken to be those of a level that equals its parents.
            return np.zeros(len(self.rho)) if self.form.rho else 1 / max(len(self.rho), 1) ** 2 - self.rho**2
        z = self.training.x[:: max(len(self) // 50, 1)]
        contrast = np.hstack([np.eye(len(z)), -np.eye(len(z))]) / (2 * STEP)
        pairs = [np.vstack([z + step, z - step]) for step in self._steps]
        variances = [np.diag(contrast @ self.pilot.covariance(pair, 0, pair, 0) @ contrast.T) for pair in pairs]
        return np.maximum(np.mean(variances, axis=1), 0)

    def carry(self, parents: Parents, sites: Sites, slopes: Array, other: Sites | None, other_slopes: Array) -> Any:
        """The covariance of R' e at two sets of sites, or its variance at one."""
        left, numbered = slopes if other is None else slopes[..., None], list(enumerate(self.form.parents))
        sites, other = parents.mapped(sites, self.form.mapping), other and parents.mapped(other, self.form.mapping)
        return sum(
            (left[i] * other_slopes[j] + (i == j) * self.slope_variance[i]) * parents.covariance(sites, p, other, q)
            for i, p in numbered
            for j, q in numbered
        )


def _inputs(parents: Parents, sites: Sites, form: Form) -> Array:
    """z = (x, m)"""
    return np.column_stack(
        [sites.x, *(parents.mean(parents.mapped(sites, form.mapping), parent) for parent in form.parents)]
    )


def fit_link(link: Link, rng: np.random.Generator, restarts: int, warm: Mapping[str, Any] | None) -> Mode[Link]:
    """A pilot fit that gives the link its slopes, and then the mode with those slopes."""
    return _refined(*find_modes({link.form.name: link}, rng, restarts, warm, QUICK))


def continued(link: Link, simpler: Mode[Link]) -> Mode[Link]:
    """As `fit_link`, from the mode of a form that lacks only its warp or last extra, or has another shape."""
    start = link.converted(simpler.parameters, simpler.problem)
    return _climbed(link.guided(start), start)


def _refined(pilot: Mode[Link]) -> Mode[Link]:
    link = pilot.problem.guided(pilot.parameters)
    if link is pilot.problem or len(link) > SEARCH_RUNS:
        return replace(pilot, problem=link)
    return _climbed(link, np.append(pilot.parameters[:-1], 0.0))


def _climbed(link: Link, start: Array) -> Mode[Link]:
    return Mode(link.form.name, link, *most_probable(link.log_likelihood, link.prior, [start], *QUICK))
