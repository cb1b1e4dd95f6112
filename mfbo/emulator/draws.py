"""Statistics of one output under the inputs' distribution, each worked out on functions drawn from its posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from mfbo.arrays import Array
from mfbo.estimators.distribution import Statistic, drawn, one_sided
from mfbo.estimators.errors import UNSEEN
from mfbo.estimators.sensitivity import partial_variances, swapped
from mfbo.gp.posterior import Posterior
from mfbo.models.kernel_means import Measure
from mfbo.models.quadrature import error_ratio
from mfbo.space import Space

#: Each batch of draws has its own net of points, so that the intervals include the nets' error.
BATCHES, DRAWS, POINTS = 8, 64, 1024
#: A tail with fewer of a net's points in it gets a wider net.
FEWEST_BEYOND = 8
#: A model is taken to bound tails one decade further out than the target's runs can reach.
REACH = 10
#: A model is good if its errors, as checked on runs left out, are below this share of the output's spread.
GOOD = 0.3


class BeyondRuns(Statistic):
    """A figure so far out in a tail that only a model's extrapolation speaks for it. Its interval is the runs'."""

    @staticmethod
    def valued(value: float, found: Statistic) -> "BeyondRuns":
        return BeyondRuns(value, found.standard_error, found.interval)

    def __str__(self) -> str:
        return f"{super().__str__()}. The runs do not reach this tail: mfbo.reliability puts runs there"


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    posterior: Posterior
    target: float
    measure: Measure
    #: (purpose, batch) -> the same fresh generator each time.
    rng: Callable[[str, int], np.random.Generator]
    #: The output in the target's runs.
    seen: Array
    #: Of the estimate of the posterior's scale.
    freedom: float
    #: Of scatter that belongs to the output, such as a stochastic simulator's.
    scatter_variance: float = 0.0
    failed_share: float = 0.0
    points: int = POINTS

    def _draw(self, x: Array, batch: int, noisy: bool = False) -> Array:
        posterior, rng = self.posterior, self.rng("draws", batch)
        centre = posterior.mean(x, self.target)
        # Each draw has a scale of its own, which gives them Student's tails, as the mean's interval has.
        scales = error_ratio(posterior) / np.sqrt(rng.chisquare(self.freedom, (DRAWS, 1)) / self.freedom)
        draws = centre + scales * (posterior.sample(x, self.target, DRAWS, rng) - centre)
        return draws + noisy * np.sqrt(self.scatter_variance) * rng.standard_normal(draws.shape)

    def _on_nets(self, reach: float) -> tuple[Array, Array]:
        """(draws, points) outputs of the simulator, with its scatter, and the points' weights."""
        nets = [self.measure.wide_nodes(self.points, reach, self.rng("nodes", batch)) for batch in range(BATCHES)]
        outputs = [self._draw(x, batch, noisy=True) for batch, (x, _) in enumerate(nets)]
        return np.vstack(outputs), np.repeat([weights for _, weights in nets], DRAWS, axis=0)

    @cached_property
    def _outputs(self) -> Array:
        return self._on_nets(0.0)[0]

    @cached_property
    def good(self) -> bool:
        mean, variance = self.posterior.moments(self.measure.nodes(self.points, self.rng("check", 0)), self.target)
        unexplained = error_ratio(self.posterior) ** 2 * variance.mean() + self.posterior.noise_variance(self.target)
        return bool(unexplained < GOOD**2 * mean.var())

    def _reaches(self, value: float, tail: float, good: bool = True) -> bool:
        """Whether the runs bear the model out at a `value` that has the probability `tail` beyond it."""
        return bool(self.seen.min() <= value < self.seen.max() or (good and REACH * tail * len(self.seen) >= 1))

    def mean(self) -> Statistic:
        return drawn(self._outputs.mean(axis=1))

    def variance(self) -> Statistic:
        return drawn(self._outputs.var(axis=1))

    def exceedance(self, threshold: float) -> Statistic:
        shares, step = (self._outputs > threshold).mean(axis=1), 1 / self.points
        if (tail := min(shares.mean(), 1 - shares.mean())) * self.points < FEWEST_BEYOND:
            outputs, weights = self._on_nets(-special.ndtri(max(tail, 0.01 * step)))
            shares = np.minimum((weights * (outputs > threshold)).sum(axis=1), 1)
            # A net resolves no less than the weight of its points next to the threshold.
            step = float(np.median(np.take_along_axis(weights, np.abs(outputs - threshold).argmin(axis=1)[:, None], 1)))
        found = drawn(shares, step + self.failed_share, (0.0, 1.0))
        if self._reaches(threshold, min(found.value, 1 - found.value), self.good):
            return found
        # Further out, the model's word is no evidence: the runs alone must rule an event in or out.
        unseen = 2 * UNSEEN / len(self.seen)
        return BeyondRuns.valued(found.value, drawn(shares, step + self.failed_share + unseen, (0.0, 1.0)))

    def quantile(self, probability: float) -> Statistic:
        if (tail := min(probability, 1 - probability)) * self.points >= FEWEST_BEYOND:
            found = drawn(np.quantile(self._outputs, probability, axis=1))
        else:
            outputs, weights = self._on_nets(-special.ndtri(tail))
            found = drawn(np.quantile(outputs, probability, axis=1, weights=weights, method="inverted_cdf"))
        if self._reaches(found.value, tail):
            return found
        return BeyondRuns.valued(found.value, one_sided(found, self.seen, upper=probability > 0.5))

    def sobol_indices(self, level: float) -> Array:
        """(3, 2, inputs): the estimate and its interval's ends, for the first-order and the total indices."""
        measure = self.measure
        inputs, batches = measure.space.dim, []
        count = 1 << max(3 * self.points // 2 // max(inputs + 2, 6), 16).bit_length() - 1
        for batch in range(BATCHES):
            first, second = measure.paired_nodes(count, self.rng("indices", batch))
            x = np.vstack([first, second, *swapped(lambda rows: rows, first, second, measure.columns)])
            # With few inputs, many of the swapped points are the same.
            distinct, places = np.unique(x, axis=0, return_inverse=True)
            outputs = self._draw(distinct, batch)[:, places].reshape(DRAWS, inputs + 2, count).swapaxes(0, 1)
            parts, whole = partial_variances(outputs[0], outputs[1], outputs[2:])
            batches.append(parts / whole)
        draws = np.concatenate(batches, axis=-1)
        return np.clip([draws.mean(axis=-1), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1)], 0, 1)


def sobol_table(indices: Array, space: Space) -> pd.DataFrame:
    """From (3, 2, inputs): a row per input, with each index and its `_low` and `_high`."""
    columns = [f"{kind}{end}" for kind in ("first", "total") for end in ("", "_low", "_high")]
    return pd.DataFrame((indices * space.free).swapaxes(0, 1).reshape(6, -1).T, index=space.names, columns=columns)
