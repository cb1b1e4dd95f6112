"""Fit kernel expansions to a posterior's mean, which is all that is asked of its model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator.export.expansion import Expansion, refinements
from mfbo.emulator.export.region import CheckedRegion
from mfbo.emulator.export.scales import LinearScale, LogScale, Scale, deviations, error_units
from mfbo.gp.training import Training
from mfbo.models.automatic.decades import spans_decades
from mfbo.models.base import Fit

#: Means are computed about this many at a time.
BLOCK = 2**22
#: Spreads and principal components come from this many points, or from fewer if those would hold too many values.
TYPICAL_POINTS, FEWEST_TYPICAL, MOST_VALUES = 1000, 100, 2**23
#: Centres: after so many the cheaper levels are called in; a result that will pass is taken; and the search ends.
FEW, PLENTY, MOST = 300, 500, 2500
#: A vector's mean is slow to compute and tells more, so it is sampled this many times less.
VECTOR_THINNING = 3


@dataclass(frozen=True, eq=False)
class Distilled:
    #: The last gives the scores. Each is a function of the centred features and of the stages before it.
    stages: tuple[Expansion, ...]
    scale: Scale


def blocks_of(values: Array, outputs: int) -> list[Array]:
    return np.array_split(values, min(len(values) * outputs // BLOCK + 1, len(values)))


@dataclass(frozen=True, eq=False)
class Mean:
    """Of some outputs of a fit, at one level."""

    fit: Fit
    training: Training
    columns: range
    level: float

    def blocks(self, values: Array) -> Iterator[Array]:
        first, single = self.columns.start, len(self.columns) == 1
        for block in blocks_of(values, 1 if single else len(self.fit)):
            features = self.training.space.features(block)
            if single:
                means = self.fit.outputs[first].mean(features, self.level)[:, None]
            else:
                means = self.fit.mean(features, self.level)[:, first : self.columns.stop]
            if not np.isfinite(means).all():
                raise ValueError("The emulator's mean is not finite throughout the space, so it cannot be exported.")
            yield means

    def typical(self, region: CheckedRegion) -> Array:
        count = np.clip(MOST_VALUES // len(self.columns), FEWEST_TYPICAL, TYPICAL_POINTS)
        return np.vstack([*self.blocks(region.typical(count))])

    def scale(self, typical: Array, region: CheckedRegion, aim: float) -> Scale:
        # At the region's edges a front may stand, or a sign change, where no typical point has it.
        means, units = np.vstack([typical, *self.blocks(region.sample(len(typical)))]), error_units(typical)
        if len(self.columns) == 1:
            runs, sign = self.training.output(self.columns.start), np.sign(typical[0, 0])
            if spans_decades(runs) and (sign * means > 0).all():
                return LogScale(sign * units[0], np.abs(runs.y[runs.y != 0]).min() / units[0])
        return LinearScale.of(means, units, aim)

    @property
    def cheaper_levels(self) -> Sequence[float]:
        if len(self.columns) > 1 or self.training.fidelities.continuous:
            return []
        levels = self.training.output(self.columns.start).levels
        return np.unique(levels[levels < self.level]).tolist()


@dataclass(frozen=True, eq=False)
class Stage:
    """The `Goal` of one expansion: a mean's scores, as a function of the features and of the `earlier` stages."""

    mean: Mean
    scale: Scale
    region: CheckedRegion
    earlier: tuple[Expansion, ...] = ()

    def _at(self, values: Array) -> tuple[Array, Array]:
        x = self.region.space.features(values) - 0.5
        for expansion in self.earlier:
            x = np.hstack([x, expansion(x)])
        return x, np.vstack([self.scale.scores(means) for means in self.mean.blocks(values)])

    def runs(self) -> tuple[Array, Array]:
        return self._at(self.region.runs)

    def sample(self, count: int) -> tuple[Array, Array]:
        return self._at(self.region.sample(count if len(self.mean.columns) == 1 else count // VECTOR_THINNING))

    def importance(self, y: Array) -> Array:
        return self.scale.importance(y)

    def errors(self, y: Array, approximation: Array) -> Array:
        return self.scale.errors(y, approximation)

    def refined(self, aim: float, enough: float, most: int) -> tuple[float, Expansion]:
        """The first expansion within `aim`, or within `enough` if it has plenty of centres, or else the best."""
        tried = []
        for error, expansion in refinements(self, self.region.rng):
            tried.append((error, expansion))
            if error <= (aim if expansion.centres < PLENTY else enough) or expansion.centres >= most:
                break
            if expansion.centres >= PLENTY and isinstance(self.scale, LogScale):
                # More would only sharpen the smallest values, at a cost that grows with the cube.
                x, y = self.sample(5 * TYPICAL_POINTS)
                if np.abs(np.exp(expansion(x)) - np.exp(y)).max() <= enough / 2:
                    return error, expansion
            # The file's check allows twice the aim.
            elif expansion.centres >= PLENTY and _best_hope(tried, most) > 2 * enough:
                break
        return min(tried, key=lambda found: found[0])


def _best_hope(tried: Sequence[tuple[float, Expansion]], most: int) -> float:
    """The error at the `most` centres, if it fell by a power law half as steep again as over the last doubling."""
    centres, error = tried[-1][1].centres, min(error for error, _ in tried)
    before, smaller = [(own, found.centres) for own, found in tried if 2 * found.centres <= centres][-1]
    rate = np.log(before / error) / np.log(centres / smaller) if smaller else np.inf
    return float(error * (centres / most) ** max(1.5 * rate, 1))


def distil(mean: Mean, typical: Array, region: CheckedRegion, aim: float, sharers: int = 1) -> Distilled:
    """Seek an error of `aim` standard deviations of the `typical` means.

    Where that is hard, so many ranges will do, shared in quadrature among the `sharers` whose errors will be added.
    """
    stage = Stage(mean, mean.scale(typical, region, aim), region)
    enough = aim * max(np.ptp(typical, axis=0).max() / deviations(typical).max() / np.sqrt(sharers), 1)
    # Where there is another way to try, the first gets only a few centres.
    other_ways = mean.cheaper_levels or isinstance(stage.scale, LogScale)
    error, expansion = stage.refined(aim, enough, FEW if other_ways else MOST)
    if error > enough and isinstance(stage.scale, LogScale):
        # The logarithm of a smooth mean that merely touches zero is far from smooth.
        plain = replace(stage, scale=LinearScale.of(typical, deviations(typical), aim))
        if (found := plain.refined(aim, enough, FEW))[0] <= aim:
            stage, (error, expansion) = plain, found
    if error > aim and other_ways:
        # A level is often a simple function of those below it, where it is an intricate one of the inputs alone.
        for level in mean.cheaper_levels:
            stage = replace(stage, earlier=(*stage.earlier, _as_input(replace(mean, level=level), stage, aim)))
        expansion = stage.refined(aim, enough, MOST)[1]
    return Distilled((*stage.earlier, expansion), stage.scale)


def _as_input(mean: Mean, stage: Stage, aim: float) -> Expansion:
    """An expansion of a cheaper level that is centred and spans about 1, as the features do."""
    typical = mean.typical(stage.region)
    scale = mean.scale(typical, stage.region, aim)
    expansion = replace(stage, mean=mean, scale=scale).refined(aim, aim, FEW)[1]
    scores, weights = scale.scores(typical), expansion.weights.copy()
    weights[0] -= scores.mean()
    return replace(expansion, weights=weights / max(np.ptp(scores), 1))
