"""Beyond the mean, from quadrature: each statistic is worked out on functions drawn from the posterior."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.estimators.grouped import Estimate
from mfbo.estimators.points import sobol_points
from mfbo.estimators.sensitivity import partial_variances, swapped
from mfbo.tasks.integrate.analysis import NOTHING
from mfbo.tasks.integrate.quadrature import Quadrature, doubt
from mfbo.tasks.integrate.statistics import Interval

#: Each batch of draws has its own net of points, so that the intervals include the nets' error.
BATCHES, DRAWS, POINTS = 8, 64, 1024


class DrawnStatistics:
    def __init__(self, quadrature: Quadrature, column: int) -> None:
        self.quadrature, self.column = quadrature, column
        # Each model in an average factorises its own covariance, and with so few runs the nets' error is the lesser.
        self.points = POINTS // 4 if quadrature.averages else POINTS

    @cached_property
    def mean(self) -> Estimate:
        return self.quadrature.mean(self.column)

    def _draw(self, x: Array, batch: int) -> Array:
        quadrature = self.quadrature
        posterior, rng = quadrature.fit.outputs[self.column], quadrature.study.rng("draws", batch)
        centre = posterior.mean(x, quadrature.target)
        # Each draw has a scale of its own, which gives them Student's tails, as the mean's interval has.
        scales = doubt(posterior) / np.sqrt(rng.chisquare(self.mean.freedom, (DRAWS, 1)) / self.mean.freedom)
        return centre + scales * (posterior.sample(x, quadrature.target, DRAWS, rng) - centre)

    @cached_property
    def _outputs(self) -> Array:
        """(draws, points) outputs of the simulator, with its noise if it is stochastic."""
        quadrature, study = self.quadrature, self.quadrature.study
        nets = [quadrature.measure.nodes(self.points, study.rng("nodes", batch)) for batch in range(BATCHES)]
        draws = np.vstack([self._draw(net, batch) for batch, net in enumerate(nets)])
        noise = study.stochastic * np.sqrt(quadrature.fit.outputs[self.column].noise_variance(quadrature.target))
        return draws + noise * study.rng("noise").standard_normal(draws.shape)

    def _of(self, statistic: Callable[[Array], Array], margin: float = 0.0) -> tuple[Estimate, Interval]:
        if not self.quadrature.modelled:
            return NOTHING, NOTHING.interval
        draws = statistic(self._outputs)

        def interval(level: float) -> tuple[float, float]:
            low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
            return (
                (max(float(low) - margin, 0.0), min(float(high) + margin, 1.0)) if margin else (float(low), float(high))
            )

        low, middle, high = np.quantile(draws, special.ndtr([-1, 0, 1]))
        return Estimate(float(middle), float(np.hypot((high - low) / 2, margin / 2))), interval

    def variance(self) -> tuple[Estimate, Interval]:
        return self._of(lambda y: y.var(axis=1))

    def exceedance(self, threshold: float) -> tuple[Estimate, Interval]:
        return self._of(lambda y: (y > threshold).mean(axis=1), 1 / self.points + self.quadrature.failed_share)

    def quantile(self, probability: float) -> tuple[Estimate, Interval]:
        return self._of(lambda y: np.quantile(y, probability, axis=1))

    def sobol_indices(self, level: float) -> Array:
        quadrature, space = self.quadrature, self.quadrature.measure.space
        if not quadrature.modelled:
            raise ValueError("Sobol indices need a run of the target level: there is none yet.")
        columns = [np.flatnonzero(space.owners == j).tolist() for j in range(space.dim)]
        count, batches = 1 << max(3 * self.points // 2 // (space.dim + 2), 16).bit_length() - 1, []
        for batch in range(BATCHES):
            unit = sobol_points(2 * space.dim, count, quadrature.study.rng("indices", batch))
            first, second = (space.features(space.from_unit(half)) for half in np.hsplit(unit, 2))
            x = np.vstack([first, second, *swapped(lambda rows: rows, first, second, columns)])
            outputs = self._draw(x, batch).reshape(DRAWS, space.dim + 2, count).swapaxes(0, 1)
            parts, whole = partial_variances(outputs[0], outputs[1], outputs[2:])
            batches.append(parts / whole)
        draws = np.concatenate(batches, axis=-1)
        return np.clip([draws.mean(axis=-1), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1)], 0, 1)
