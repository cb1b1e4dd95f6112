"""Fit the levels below the target by their most probable hyperparameters, and the link to the target by sampling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mfbo.fidelities import Fidelities
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import SEARCH_RUNS
from mfbo.gp.kernels import Latent, Nugget, Stationary
from mfbo.gp.posterior import Posterior
from mfbo.gp.training import Training, thinned
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import Fit, Model, State
from mfbo.models.search.breakdown import Breakdown
from mfbo.models.search.evidence import Evidence, sample
from mfbo.models.search.guide import Guide
from mfbo.models.search.links import SHARED, UNRELATED, Below, LinkFamily
from mfbo.models.search.oblique import Oblique
from mfbo.models.search.posterior import LinkedPosterior
from mfbo.models.search.separable import Separable
from mfbo.models.search.skew import WarpedKriging, groups, likeliest_skews, warped, warps
from mfbo.space import Pool

#: Enough that a few of them are unrelated while that is still credible.
HYPOTHESES = 32
#: Sweeps of the sampler after a new run at the target.
SWEEPS = 30
#: Estimates of the shift after a new run at the target, and the share of the way that each one is followed.
TURNS, DAMPING = 3, 0.7
#: With more runs than this at the target, the most probable link is as good as an average.
FEW_RUNS = 50
#: A first fit takes hundreds of steps, so its early turns use at most this many runs.
SKETCH_RUNS = 100
#: The level below the target is standardised over its first runs, which are the most widely spread.
STANDARD_RUNS = 200
#: The cheapest level's lengthscales per root of the number of inputs are about the typical distance between two points
#: of the cube, and seldom over four times that; a discrepancy's are longer.
TYPICAL, WIDTH, DISCREPANCY = 0.4, 0.65, 0.6
#: Beyond this many features, a search has too few runs to learn how each pair of them mixes.
OBLIQUE_WIDTH = 12


class TightPriors(CoKriging):
    """Co-kriging with a firmer prior on lengthscales: a search that takes an input for irrelevant never finds out."""

    trust = (2.0,)
    averages = False

    def __init__(self, nugget: bool) -> None:
        super().__init__("auto", restarts=2)
        self.nugget = nugget

    def latent(self, kernel: Any, position: int, training: Training) -> Latent:
        space = training.space
        # A table's columns are not chosen inputs, and many of them really are irrelevant.
        width = 1.0 if position or isinstance(space, Pool) else WIDTH
        smooth = Stationary(kernel, space.owners, space.spread * (DISCREPANCY if position else TYPICAL), width)
        if self.nugget:
            return Nugget(smooth)
        if position or len(smooth.prior) == 1:
            return smooth
        return Separable(Oblique(smooth) if len(space.owners) <= OBLIQUE_WIDTH else smooth)


class SearchOptions(NamedTuple):
    """How one output is modelled."""

    warp: bool
    nugget: bool
    comparable: bool
    displace: bool


class SearchModel(Model):
    """Co-kriging for an optimiser.

    With `warp`, the first output is an objective to minimise, and may be warped. `limited` are the outputs that are
    only compared with limits. `noisy` says that there is known to be noise; `nugget`, that the candidates are separate
    things which their features describe only in part. With `displace`, the target may follow the level below at
    other points than its own or in only part of the space, and the caller must allow for both.
    """

    def __init__(
        self,
        warp: bool = False,
        noisy: bool = False,
        nugget: bool = False,
        limited: Sequence[int] = (),
        displace: bool = False,
    ) -> None:
        self.warp, self.noisy, self.nugget = warp and not noisy, noisy, nugget and not noisy
        self.limited, self.displace = list(limited), displace

    def settings(self) -> State:
        return dict(vars(self))

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        count = training.y.shape[1]
        starts = start["searches"] if start and len(start.get("searches", ())) == count else [{}] * count
        return self._gather(training, starts, rng)

    def restore(self, training: Training, state: State) -> Fit:
        return self._gather(training, state["searches"], None)

    def _gather(self, training: Training, states: list[State], rng: np.random.Generator | None) -> Fit:
        pairs = [self._output(training.output(j), j, state, rng) for j, state in enumerate(states)]
        return Fit(tuple(posterior for posterior, _ in pairs), {"searches": [state for _, state in pairs]})

    def _output(
        self, training: Training, position: int, state: State, rng: np.random.Generator | None
    ) -> tuple[Posterior, State]:
        """One output's posterior and state: refitted from `state`, or without `rng`, rebuilt from it."""
        fidelities, limited = training.fidelities, position in self.limited
        at_target = np.count_nonzero(training.levels == fidelities.target)
        chained = fidelities.ordered and not fidelities.continuous and at_target <= FEW_RUNS and not self.noisy
        # Equal runs, as of a flag or a clipped excess, would be explained by a warp that squeezes out the limit.
        ties = np.unique(training.y, return_counts=True)[1].max() >= 3
        warp = (self.warp and position == 0) or (chained and limited and not ties)
        # A limit means the same at every level, so a limited output's levels most likely share their units. In a pool
        # only the best few rows reach the target, and they alone would not show a link.
        comparable = limited or isinstance(training.space, Pool)
        options = SearchOptions(bool(warp), self.nugget, comparable, self.displace)
        if chained and at_target < len(training):
            return _linked(training, options, state, rng)
        posterior, kriging = _kriging(training, options, state.get("all"), rng)
        return posterior, {"all": kriging}


def _linked(
    training: Training, options: SearchOptions, state: State, rng: np.random.Generator | None
) -> tuple[Posterior, State]:
    fidelities, top = training.fidelities, training.levels == training.fidelities.target
    runs, rest = training.rows(top), replace(training.rows(~top), fidelities=Fidelities(fidelities.labels[:-1]))
    lower, kriging = _kriging(rest, options, state.get("lower"), rng)
    guide = Guide.of(lower, rest.x[:STANDARD_RUNS])
    whole = _link(lower, guide, runs, options, state | {"lower": kriging}, rng)
    breakdown = Breakdown.of(lower, guide, runs) if options.displace else None
    if breakdown and breakdown.log_odds > 0 and (rng is not None or "held" in state):
        held = _link(lower, guide, runs.rows(~breakdown.parted), options, state.get("held", {}), rng)
        breakdown, whole = replace(breakdown, held=held), replace(whole, learnt=whole.state | {"held": held.state})
    return replace(whole, breakdown=breakdown), whole.state


def _link(
    lower: WarpedKriging,
    guide: Guide,
    runs: Training,
    options: SearchOptions,
    state: State,
    rng: np.random.Generator | None,
) -> LinkedPosterior:
    """The target's posterior given its `runs`."""
    owners, noisy = np.unique(runs.space.owners, return_inverse=True)[1], bool(np.isnan(runs.noise_std).any())
    form = LinkFamily(owners, runs.space.spread, noisy, options.nugget, options.warp, options.comparable)

    def weigh(state: State) -> tuple[Guide, Evidence]:
        displaced = replace(guide, displacement=np.array(state["displacement"]) if "displacement" in state else None)
        return displaced, Evidence(runs.y[:, 0], _below(lower, displaced, runs, options.comparable), form)

    def build(guide: Guide, evidence: Evidence, state: State) -> LinkedPosterior:
        links = evidence.links(np.array(state["coordinates"]))
        _, scales, values = evidence.explain(links)
        warp = warps(evidence.y, links.skews * (options.warp and evidence.informative)) if len(runs) else lower.warp
        return LinkedPosterior(lower, guide.level + 1, links, guide, scales, runs, runs.x, values, warp, state)

    displaced, evidence = weigh(state)
    if rng is not None:
        # As in an iterated Kalman filter, the link is linearised again about each new estimate of the shift.
        turns = TURNS if options.displace and state.get("runs") != len(runs) else 1
        for _ in range(turns):
            state = state | _hypotheses(evidence, state, rng)
            if options.displace and evidence.informative:
                estimate = build(displaced, evidence, state).displacement() * runs.space.real[runs.space.owners]
                before = np.array(state.get("displacement", 0.0))
                state["displacement"] = (before + DAMPING * (estimate - before)).round(6).tolist()
                displaced, evidence = weigh(state)
    return build(displaced, evidence, state)


def _kriging(
    training: Training, options: SearchOptions, state: State | None, rng: np.random.Generator | None
) -> tuple[WarpedKriging, State]:
    """Co-kriging of warped outputs. The warp and the covariance take turns, one turn each step."""
    model, skews = TightPriors(options.nugget), np.array(state["skews"]) if state else np.zeros(len(groups(training)))
    if rng is not None and not (state and state["runs"] == len(training)):
        skews *= options.warp
        for most in (SEARCH_RUNS,) if state else (*[SKETCH_RUNS] * (3 if options.warp else 1), SEARCH_RUNS):
            rows = thinned(training.levels, most, rng)
            if options.warp and state:
                current = model.restore_output(warped(training, skews).rows(rows), state)
                assert isinstance(current, LinearPosterior)
                skews = likeliest_skews(training.rows(rows), current)
            state = model.fit_output(warped(training, skews).rows(rows), rng, state).state
            state |= {"skews": skews.tolist(), "runs": len(training)}
    assert state is not None
    return WarpedKriging(model, training, state), state


def _below(lower: WarpedKriging, guide: Guide, runs: Training, comparable: bool) -> Below:
    """The highest of the lower levels as the target's `runs` see it."""
    problem, y, sites, moved = lower.problem, runs.y[:, 0], guide.sites(runs.x), guide.counterparts(runs.x)
    mean = guide.offset + guide.spread * sites.heights
    covariance = lower.covariance(moved, guide.level, moved, guide.level)
    covered = np.ptp(mean) / guide.span if len(y) and guide.span else 0.0
    least = lower.warp.centre
    if len(y):
        least = y.min() if comparable else lower.warp.inverse(mean[y.argmin()] - lower.warp.centre).item()
    return Below(
        sites,
        covariance / guide.spread**2,
        lower.kernel[problem.covariance.slices[0]][: len(set(runs.space.owners))],
        lower.skew * min(covered, 1),
        lower.slope(least) / guide.spread,
        (lower.warped(least).item() - guide.offset) / guide.spread,
    )


def _hypotheses(evidence: Evidence, state: State, rng: np.random.Generator) -> State:
    size = SHARED + evidence.form.owners.max() + 1
    if "coordinates" in state and evidence.weighs:
        coordinates, before = np.array(state["coordinates"]), np.array(state["log_likelihoods"])
        sweeps = 4 if state["runs"] == len(evidence.y) else SWEEPS
    else:
        strata = rng.permuted(np.tile(np.arange(HYPOTHESES) + 0.5, (size, 1)), axis=1).T
        coordinates, before, sweeps = special.ndtri(strata / HYPOTHESES), np.zeros(HYPOTHESES), 100
    if evidence.weighs:
        coordinates, before = sample(evidence, coordinates, before, sweeps, rng)
    if len(evidence.y) > 1 and not evidence.informative and not evidence.form.comparable:
        # The target's runs are all equal, as beyond a cliff. No link explains that, so they are made unrelated.
        coordinates[:, 0] = special.ndtri(UNRELATED / 10)
    return {
        "coordinates": coordinates.round(4).tolist(),
        "log_likelihoods": before.round(2).tolist(),
        "runs": len(evidence.y),
    }
