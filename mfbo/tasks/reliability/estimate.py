"""The distribution of a failure probability, given the runs: the probability in each of many draws of the emulator."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mfbo.acquisition.excursion import LinearMargins
from mfbo.arrays import Array
from mfbo.estimators.rare import ImportanceDensity, thin
from mfbo.tasks.reliability.event import Event

#: The interval that a tolerance refers to.
LEVEL = 0.95
#: An importance sample grows by independent replicates of this size, at least so many, whose scatter gives its error.
REPLICATE, FEWEST = 1024, 4
#: It is large enough once that error is this share of the emulator's, or of the probability.
MINOR, NEGLIGIBLE = 0.3, 0.01


@dataclass(frozen=True)
class Effort:
    #: Points in each search for the event.
    particles: int
    #: Replicates with the margins' variances, and the most in all.
    replicates: tuple[int, int]
    #: How many joint draws, and at how many points.
    draws: int
    points: int


STEERING, REPORTED = Effort(128, (2, 6), 200, 384), Effort(512, (6, 64), 1000, 512)


@dataclass(frozen=True, eq=False)
class Sample:
    """An importance sample, with the margins at its points."""

    points: Array
    weights: Array
    margins: LinearMargins

    @staticmethod
    def of(event: Event, density: ImportanceDensity, rng: np.random.Generator) -> "Sample":
        points, weights = density.sample(REPLICATE, rng)
        return Sample(points, weights, event.margins(points))

    def uncertain(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows that stand for those whose side of the limits is in question, and their weights."""
        scores = np.abs(self.margins.scores)
        # The second term keeps every point within reach, as an average of models has heavier tails than a Gaussian.
        log_spreads = np.logaddexp(special.log_ndtr(-scores) / 2, np.log(0.01) - 4 * np.log1p(scores))
        rows, factors = thin(np.log(self.weights + 1e-300) + log_spreads, count, rng)
        return rows, self.weights[rows] * factors


@dataclass(frozen=True, eq=False)
class FailureEstimate:
    sample: Sample
    #: Equally likely values of the probability, by the emulator's uncertainty; and of the error of sampling.
    draws: Array
    errors: Array
    #: Of each limit being breached, by the emulator's mean.
    by_limit: Array

    @staticmethod
    def of(event: Event, effort: Effort, rng: np.random.Generator) -> "FailureEstimate":
        density, (fewest, most) = event.density(rng, effort.particles), effort.replicates
        replicates = [Sample.of(event, density, rng) for _ in range(fewest)]
        sample = _pooled(replicates)
        rows, weights = sample.uncertain(effort.points, rng)
        # Only the points whose side changes in a draw move it from the count at the emulator's mean.
        changes = event.breaches(sample.points[rows], effort.draws, rng).astype(float) - _fails(sample)[rows]
        departures = changes @ weights
        spread = np.ptp(np.quantile(departures, [0.16, 0.84])) / 2
        counts = [float(own.weights @ _fails(own)) for own in replicates]
        while len(counts) < most and (
            len(counts) < FEWEST or _error(counts) > max(MINOR * spread, NEGLIGIBLE * np.mean(counts))
        ):
            points, weights = density.sample(REPLICATE, rng)
            counts.append(float(weights @ event.fails(points)))
        errors = _error(counts) * rng.standard_t(len(counts) - 1, effort.draws)
        return FailureEstimate(
            sample, np.mean(counts) + departures, errors, (sample.margins.means < 0) @ sample.weights
        )

    @property
    def probability(self) -> float:
        return float(np.clip(np.median(self.draws), 0, 1))

    def interval(self, level: float) -> tuple[float, float]:
        low, high = np.quantile(np.clip(self.draws + self.errors, 0, 1), [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    @property
    def half_width(self) -> float:
        """Of the interval at `LEVEL` that a far larger sample would leave."""
        return float(np.ptp(np.quantile(self.draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])) / 2)


def _fails(sample: Sample) -> Array:
    return sample.margins.means.min(axis=0) < 0


def _error(counts: list[float]) -> float:
    return float(np.std(counts, ddof=1) / np.sqrt(len(counts)))


def _pooled(samples: list[Sample]) -> Sample:
    fields = zip(*(vars(sample.margins).values() for sample in samples), strict=True)
    return Sample(
        np.vstack([sample.points for sample in samples]),
        np.concatenate([sample.weights for sample in samples]) / len(samples),
        LinearMargins(*(np.concatenate(field, axis=-1) for field in fields)),
    )
