"""When the best point is as good as it will get, descend into another basin.

A model that has mapped one deep basin is sure that no other can match it, and would polish it to the end of the
budget. So the best runs that lie behind a ridge are improved in their own right, as in a multi-start search.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from mfbo.acquisition.improvement import log_improvement, log_mean
from mfbo.acquisition.lookahead import TINY, LookAhead, look_ahead
from mfbo.arrays import Array
from mfbo.models import Posterior
from mfbo.space import Pool
from mfbo.tasks.costs import CostModel, LevelGain
from mfbo.tasks.failures import TargetFailures
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

#: The most basins that are followed at once.
RIVALS = 3
#: Points are in the same place within this distance, per root of the number of features.
APART = 0.12
#: A descent reaches this share of the way to the nearest better run.
REACH = 0.5
#: A descent is expected to go on for about this many steps like the next.
STEPS = 2.7
#: A restart's gain is discounted to this share, as most lead nowhere.
HOPE = 0.1
#: How many times its stated error the model may be wrong by, far from the best point.
INFLATION = 3.0


class Restart:
    """A log gain for runs near the rivals of the best point, or failing those, wherever the model may be wrong."""

    def __init__(self, surrogate: OptimizationSurrogate, posterior: Posterior) -> None:
        self.surrogate, self.posterior = surrogate, posterior
        values = surrogate.ranked[:300]
        features = surrogate.study.space.features(values)
        # A rival is a run with a ridge between it and the nearest better run.
        distances = np.where(np.tri(len(values), k=-1, dtype=bool), cdist(features, features), np.inf)
        better, gaps = distances.argmin(axis=1), distances.min(axis=1)
        apart = np.flatnonzero(np.isfinite(gaps) & (gaps > APART * np.sqrt(features.shape[1])))[:20]
        shares = np.array([0.2, 0.4, 0.6])[:, None, None]
        between = features[apart] + shares * (features[better[apart]] - features[apart])
        heights = posterior.mean(np.vstack([features[apart], *between]), surrogate.target).reshape(4, -1)
        rivals = np.flatnonzero(heights[1:].max(axis=0) > heights[0] + 0.002 * surrogate.spreads[0])[:RIVALS]
        self.anchors = values[apart[rivals]]
        self.centres, self.incumbents, self.radii = (
            features[apart[rivals]],
            heights[0, rivals],
            REACH * gaps[apart[rivals]],
        )
        self._best = surrogate.means(surrogate.recommendations)[0, 0]
        self.behind = np.maximum(self.incumbents - posterior.mean(features[:1], surrogate.target), TINY)

    @property
    def costs(self) -> CostModel:
        """The best basin may lie where only a cheap level is clipped."""
        surrogate = self.surrogate
        if surrogate.narrowed or surrogate.modelled_runs is surrogate.runs:
            return surrogate.cost_model
        failures = TargetFailures(surrogate.study, surrogate.modelled_runs, surrogate.memory.get("success"))
        return replace(surrogate.cost_model, log_success=failures.log_success)

    def gains(self, wander: bool) -> list[LevelGain]:
        """What to try, in order: descend towards the rivals, and then, if allowed to `wander`, look further afield."""
        descend = len(self.centres) > 0 and not isinstance(self.surrogate.study.space, Pool)
        promises = [self._descent] * descend + [self._wander] * wander
        return [partial(self._gain, promise=promise) for promise in promises]

    def _descent(self, look: LookAhead) -> Array:
        outside = cdist(look.x, self.centres) / self.radii
        nearest = outside.argmin(axis=1)
        improvement = log_improvement(look.mean, look.std, self.incumbents[nearest])
        # A rival is unlikely to catch up once its steps are small beside the distance that it is behind.
        chance = -np.logaddexp(0, np.log(self.behind[nearest] / STEPS) - improvement)
        return improvement + chance - outside.min(axis=1) ** 4 + self.surrogate.log_feasible(look.x)

    def _wander(self, look: LookAhead) -> Array:
        """The improvement away from the best point, if the model's errors were several times what it claims."""
        home = self.surrogate.study.space.features(self.surrogate.recommendations)
        away = ((look.x - home) ** 2).sum(axis=1) / (APART**2 * look.x.shape[1])
        improvement = log_improvement(look.mean, INFLATION * look.std, self._best)
        return improvement + 2 * np.log(-np.expm1(-away) + TINY) + self.surrogate.log_feasible(look.x) / INFLATION**2

    def _gain(self, features: Array, levels: Sequence[float], promise: Callable[[LookAhead], Array]) -> Array:
        looks = look_ahead(self.posterior, features, levels, self.surrogate.target, by_component=True)
        gains = promise(looks[0]) + np.log(HOPE)
        return np.column_stack([log_mean(gains + look.log_share) for look in looks])
