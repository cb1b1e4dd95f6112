"""What a candidate run is worth to an optimiser, with constraints and several objectives.

The gain of a run is the improvement that the target promises at its x, times the chance that x is feasible (Gardner et
al. 2014), times the share of the variance of that product which the run removes. To first order, each objective and
each constraint adds its own squared coefficient of variation to that variance.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mfbo.acquisition.hypervolume import log_hypervolume_improvement, non_dominated, open_boxes
from mfbo.acquisition.improvement import log_complement, log_improvement, log_mean
from mfbo.acquisition.lookahead import Acquisition, Gain, LookAhead, Outlook, look_ahead
from mfbo.arrays import Array
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: No one log variance counts for more than this, so that a hopeless factor does not silence the others.
MOST_LOG_VARIANCE = 3.0
#: The hypervolume is measured from this share of the front's extent past its worst, so that its ends are extended.
MARGIN = 0.1


class ConstrainedAcquisition:
    """Log gains of candidates, (n, levels).

    A run must beat what the model already expects to find. One at the target need only beat what has been verified,
    if it is `confirming`. `cheap_incumbent` is another value for the cheaper levels to beat.
    """

    def __init__(
        self,
        surrogate: OptimizationSurrogate,
        acquisition: Acquisition,
        confirming: bool = False,
        cheap_incumbent: float | None = None,
    ) -> None:
        self.surrogate, self.acquisition, self.study = surrogate, acquisition, surrogate.study
        self.confirming, self.cheap_incumbent = confirming, cheap_incumbent
        self.posteriors = surrogate.posteriors
        pending = [request.values for request in self.study.pending if request.level == surrogate.target]
        self.pending = np.vstack([surrogate.runs.values[:0], *pending])

    def _expected(self, values: Array) -> Array:
        """The objectives at those points that are likely to be feasible. A recommendation is just so, to rounding."""
        likely = self.surrogate.log_feasible(self.study.space.features(values)) > np.log(0.4)
        return self.surrogate.means(values)[likely]

    @cached_property
    def _incumbents(self) -> tuple[Array, Array]:
        """What there is to beat, (n, objectives): for a cheap run, and for a run at the target."""
        surrogate, count = self.surrogate, self.surrogate.objective_count
        verified = surrogate.estimates.mean[surrogate.front, :count]
        if len(verified):
            # Where the model sees noise, the best observed value is partly luck.
            verified = np.maximum(verified, surrogate.means(surrogate.front_values))
        if len(self.pending):
            verified = np.vstack([verified, self._expected(self.pending)])
        promising = [surrogate.recommendations] + [surrogate.anchors] * (count > 1)
        expected = np.vstack([verified, self._expected(np.vstack(promising))])
        expected = expected[non_dominated(expected)]
        # Only runs at the target add to a front, so with several objectives they are always confirming.
        return expected, verified if count > 1 or (self.confirming and len(verified)) else expected

    @cached_property
    def _gains(self) -> list[Gain]:
        """The acquisition of one objective: for a cheap run, and for a run at the target."""
        surrogate, space, rng = self.surrogate, self.study.space, self.study.rng("acquisition", self.study.next_id)
        reference = np.vstack([surrogate.recommendations, surrogate.anchors, surrogate.region.sample(300, rng)])
        pending = space.features(self.pending) if len(self.pending) and not surrogate.limits else None
        cheap, dear = (float(incumbent.min()) for incumbent in self._incumbents)
        outlook = Outlook(
            self.posteriors[0], surrogate.training.output(0), dear, space.features(reference), rng, pending
        )
        cheap = cheap if self.cheap_incumbent is None else self.cheap_incumbent
        gain = self.acquisition.build(outlook)
        return [gain if cheap == dear else self.acquisition.build(replace(outlook, best=cheap)), gain]

    @cached_property
    def _boxes(self) -> list[tuple[Array, Array]]:
        expected, verified = self._incumbents
        reference = expected.max(axis=0) + MARGIN * np.maximum(np.ptp(expected, axis=0), self.surrogate.spreads)
        return [open_boxes(front, reference) for front in (expected[:: len(expected) // 20 + 1], verified)]

    def _acquired(self, looks: Sequence[LookAhead]) -> Array:
        """(levels, n)"""
        return np.array([_checked(self._gains[int(look.level == look.target)](look), look) for look in looks])

    def _look(self, output: int, features: Array, levels: Sequence[float], by_component: bool) -> list[LookAhead]:
        looks = look_ahead(self.posteriors[output], features, levels, self.surrogate.target, by_component)
        if len(self.posteriors) == 1:
            return looks
        gives = self.surrogate.gives
        return [look if gives(output, look.level) else replace(look, correlation=0 * look.std) for look in looks]

    def __call__(self, features: Array, levels: Sequence[float]) -> Array:
        surrogate, count = self.surrogate, self.surrogate.objective_count
        by_component = count == 1 and self.acquisition.by_component
        if count == 1 and not surrogate.limits:
            return self._acquired(self._look(0, features, levels, by_component)).T
        # From here on the target is the last level. Each factor has a log variance (n,) and shares removed (levels, n).
        everything = [*levels] if surrogate.target in levels else [*levels, surrogate.target]
        looks = [self._look(j, features, everything, by_component) for j in range(count)]
        if len(self._incumbents[0]):
            promise, variances, shares = self._improvement(looks[0]) if count == 1 else self._hypervolume(looks)
        else:
            # Until something is feasible, any feasible point is worth a typical difference in the objectives.
            promise, variances, shares = np.log(surrogate.spreads).sum(), [], []
        for j in surrogate.limits:
            own = self._look(j, features, everything, by_component=True)
            chances = surrogate.log_meets(j, own[0].mean, own[0].std)
            unsure, chance = np.maximum(chances, -1e6) + log_complement(chances), log_mean(chances)
            promise = promise + chance
            variances.append(log_complement(chance) - np.maximum(chance, -MOST_LOG_VARIANCE))
            shares.append(np.array([log_mean(unsure + look.log_share) for look in own]) - log_mean(unsure))
        weights = np.array(variances)[:, None]
        return (promise + log_mean(weights + np.array(shares)) - log_mean(weights))[: len(levels)].T

    def _improvement(self, looks: Sequence[LookAhead]) -> tuple[Array, list[Array], list[Array]]:
        acquired, top = self._acquired(looks), looks[-1]
        promise = np.maximum(acquired[-1] - log_mean(np.atleast_2d(top.log_share)), -1e200)
        expected = log_mean(np.atleast_2d(log_improvement(top.mean, top.std, self._incumbents[0].min())))
        variance = np.minimum(2 * (log_mean(np.atleast_2d(np.log(top.std))) - expected), MOST_LOG_VARIANCE)
        return promise, [variance], [acquired - promise]

    def _hypervolume(self, looks: Sequence[Sequence[LookAhead]]) -> tuple[Array, list[Array], list[Array]]:
        means, stds = np.array([(own[0].mean, own[0].std) for own in looks]).transpose(1, 2, 0)
        # A cheap run adds nothing to the front: it is worth only the part of the improvement that is uncertain.
        whole, certain = (log_hypervolume_improvement(means, part * stds, self._boxes[0]) for part in (1, 1e-3))
        promise = np.tile(whole + log_complement(certain - whole), (len(looks[0]), 1))
        promise[-1] = log_hypervolume_improvement(means, stds, self._boxes[1])
        variances = 2 * np.log(stds / (MARGIN * self.surrogate.spreads)).T
        return promise, [*variances], [np.array([look.log_share for look in own]) for own in looks]


def _checked(gain: Any, look: LookAhead) -> Array:
    gain = np.asarray(gain, dtype=float)
    if gain.shape != (len(look.x),) or not (gain < np.inf).all():
        raise ValueError(
            f"The acquisition must return a log gain for each of the {len(look.x)} candidates, with no NaN or +inf, "
            f"but it returned {gain!r:.200}."
        )
    return gain
