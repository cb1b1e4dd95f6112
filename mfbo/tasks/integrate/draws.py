"""Beyond the mean, from quadrature: each statistic is worked out on functions drawn from the posterior."""

from functools import cached_property

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.estimators.distribution import Statistic, drawn, one_sided
from mfbo.estimators.errors import UNSEEN, Estimate
from mfbo.estimators.sensitivity import partial_variances, swapped
from mfbo.models.quadrature import error_ratio
from mfbo.tasks.integrate.quadrature import Quadrature

#: Each batch of draws has its own net of points, so that the intervals include the nets' error.
BATCHES, DRAWS, POINTS = 8, 64, 1024
#: A quantile with fewer of a net's points beyond it gets a wider net.
FEWEST_BEYOND = 8
#: A model is taken to bound quantiles one decade further out than the target's runs can reach.
REACH = 10


class DrawnStatistics:
    def __init__(self, quadrature: Quadrature, column: int) -> None:
        self.quadrature, self.column, self.study = quadrature, column, quadrature.study
        self.usable, self.failed_share = quadrature.modelled, quadrature.failed_share
        # Each model in an average factorises its own covariance, and with so few runs the nets' error is the lesser.
        self.points = POINTS // 4 if self.usable and quadrature.averages else POINTS

    @cached_property
    def mean(self) -> Estimate:
        return self.quadrature.mean(self.column)

    def _draw(self, x: Array, batch: int, noisy: bool = False) -> Array:
        target, freedom = self.quadrature.target, self.mean.freedom
        posterior, rng = self.quadrature.answer.outputs[self.column], self.study.rng("draws", batch)
        centre = posterior.mean(x, target)
        # Each draw has a scale of its own, which gives them Student's tails, as the mean's interval has.
        scales = error_ratio(posterior) / np.sqrt(rng.chisquare(freedom, (DRAWS, 1)) / freedom)
        draws = centre + scales * (posterior.sample(x, target, DRAWS, rng) - centre)
        return draws + noisy * np.sqrt(posterior.noise_variance(target)) * rng.standard_normal(draws.shape)

    def _on_nets(self, reach: float) -> tuple[Array, Array]:
        """(draws, points) outputs of the simulator, with its noise if it is stochastic, and the points' weights."""
        measure = self.quadrature.measure
        nets = [measure.wide_nodes(self.points, reach, self.study.rng("nodes", batch)) for batch in range(BATCHES)]
        outputs = [self._draw(x, batch, self.study.stochastic) for batch, (x, _) in enumerate(nets)]
        return np.vstack(outputs), np.repeat([weights for _, weights in nets], DRAWS, axis=0)

    @cached_property
    def _outputs(self) -> Array:
        return self._on_nets(0.0)[0]

    def variance(self) -> Statistic:
        return drawn(self._outputs.var(axis=1))

    def exceedance(self, threshold: float) -> Statistic:
        seen = self.quadrature.at_target(self.column)
        # Outside the values seen, the model's word is no evidence: the runs alone must rule an event in or out.
        unseen = 0.0 if seen.min() <= threshold < seen.max() else 2 * UNSEEN / len(seen)
        return drawn((self._outputs > threshold).mean(axis=1), 1 / self.points + self.failed_share + unseen, (0.0, 1.0))

    def quantile(self, probability: float) -> Statistic:
        tail, seen = min(probability, 1 - probability), self.quadrature.at_target(self.column)
        if tail * self.points >= FEWEST_BEYOND:
            found = drawn(np.quantile(self._outputs, probability, axis=1))
        else:
            outputs, weights = self._on_nets(-special.ndtri(tail))
            found = drawn(np.quantile(outputs, probability, axis=1, weights=weights, method="inverted_cdf"))
        return found if REACH * tail * len(seen) >= 1 else one_sided(found, seen, upper=probability > 0.5)

    def sobol_indices(self, level: float) -> Array:
        measure = self.quadrature.measure
        inputs, batches = measure.space.dim, []
        count = 1 << max(3 * self.points // 2 // (inputs + 2), 16).bit_length() - 1
        for batch in range(BATCHES):
            first, second = measure.paired_nodes(count, self.study.rng("indices", batch))
            x = np.vstack([first, second, *swapped(lambda rows: rows, first, second, measure.columns)])
            outputs = self._draw(x, batch).reshape(DRAWS, inputs + 2, count).swapaxes(0, 1)
            parts, whole = partial_variances(outputs[0], outputs[1], outputs[2:])
            batches.append(parts / whole)
        draws = np.concatenate(batches, axis=-1)
        return np.clip([draws.mean(axis=-1), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1)], 0, 1)
