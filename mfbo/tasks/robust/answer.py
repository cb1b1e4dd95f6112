"""The design to recommend, judged by the emulator that the user gets."""

from dataclasses import dataclass, replace

import numpy as np

from mfbo.arrays import Array
from mfbo.tasks.robust.measure import RiskMeasure
from mfbo.tasks.robust.search import DesignSearch
from mfbo.tasks.robust.surrogate import RobustSurrogate

#: A design is supported by a target run whose chosen inputs each differ by at most this share of their range.
SUPPORT = 0.1
#: With fewer runs at the target, its difference from the cheap levels is a guess.
FEWEST_RUNS = 3
#: How sure the emulator must be that each constraint holds with its chance.
SURE = 0.95
#: The answer has this many times the scenarios that choose runs. Their error is judged from this many parts.
FINENESS, PARTS = 16, 8
#: Joint draws of the outputs, and the most scenarios that they are drawn at.
DRAWS, DRAWN_SCENARIOS = 400, 256
#: Attempts to back away from the limits, each with this much more than the margin that the last one needed.
ATTEMPTS, SLACK = 3, 1.15


@dataclass(frozen=True, eq=False)
class Assessment:
    design: Array
    #: (criteria, draws): of each statistic, for the emulator's uncertainty and the error of the scenarios.
    draws: Array
    #: (criteria,): each statistic of the emulator's mean, and the probability that its loss is at most zero.
    plain: Array
    chances: Array

    @property
    def bounds(self) -> Array:
        """(criteria,): what each statistic is `SURE` to be below."""
        return np.quantile(self.draws, SURE, axis=1)

    @property
    def safe(self) -> bool:
        return bool((self.bounds[1:] <= 0).all())


def assess(surrogate: RobustSurrogate, statistics: list[RiskMeasure], design: Array) -> Assessment:
    rng, emulator = surrogate.study.rng("assessment"), surrogate.emulator
    nuggets = emulator.nuggets(surrogate.target)
    draws, plain, chances = [], [], []
    for statistic in statistics:
        losses, few = statistic.losses(design[None])[0], statistic.first(DRAWN_SCENARIOS)
        size, columns, values = len(losses) // PARTS, statistic.criterion.columns, few.values(design[None])
        parts = [slice(start, start + size) for start in range(0, len(losses), size)]
        error = np.std([statistic.part(rows).of(losses[rows]) for rows in parts], ddof=1) / np.sqrt(PARTS)
        outputs, features = np.empty((DRAWS, len(values), len(columns))), surrogate.study.space.features(values)
        for position, j in enumerate(columns):
            outputs[..., position] = emulator.fit.outputs[j].sample(features, surrogate.target, DRAWS, rng)
        outputs += np.sqrt(nuggets[columns]) * rng.standard_normal(outputs.shape)
        outputs += few.scatter.drawn(DRAWS, rng).at(few.points, len(emulator.fit))[..., columns]
        shifts = few.of(statistic.criterion.loss(outputs, values)) - few.of(losses[: len(values)])
        plain.append(statistic.of(losses))
        draws.append(plain[-1] + shifts + error * rng.standard_normal(DRAWS))
        chances.append(statistic.chance(losses))
    return Assessment(design, np.array(draws), np.array(plain), np.array(chances))


def recommend(surrogate: RobustSurrogate) -> Assessment | None:
    """The best design near a target run that surely meets every constraint, if one is found."""
    tried, study = surrogate.tried, surrogate.study
    if len(tried) < FEWEST_RUNS:
        return None
    steering, ranked, _ = surrogate.ranking
    # Without a store's input constraints, only the designs that were run are known to be allowed.
    supported = ranked[(distances(surrogate, ranked) <= SUPPORT / 2) & study.region_known]
    starts = np.vstack([supported[:1], tried])
    starts = starts[~surrogate.breaks_down(list(steering.statistics), starts)]
    if not len(starts):
        return None
    table, margins = steering.table(starts), np.zeros((len(steering.scales), 1))
    for attempt in range(min(3 if study.region_known else 8, len(starts))):
        row = steering.merit(table + margins).argmin()
        start, starts, table = starts[row], np.delete(starts, row, axis=0), np.delete(table, row, axis=1)
        statistics = surrogate.statistics(start, surrogate.emulator.fit, study.rng("answer", attempt), FINENESS)
        if (found := _backed_off(surrogate, statistics, steering.scales, start)).safe:
            return found
        # The next start keeps the margins that this one turned out to need.
        margins = (found.bounds - steering.table(found.design[None])[:, 0])[:, None]
    return None


def distances(surrogate: RobustSurrogate, designs: Array) -> Array:
    """(m,): from each design to the nearest that the target was run at, in the input that differs most."""
    features = surrogate.study.space.features
    return np.abs(features(designs)[:, None] - features(surrogate.tried)).max(axis=2).min(axis=1, initial=np.inf)


def _backed_off(surrogate: RobustSurrogate, statistics: list[RiskMeasure], scales: Array, start: Array) -> Assessment:
    """Polish `start` on a part of the scenarios, keeping from each limit by what the whole shows to be needed."""
    # The model that chose the runs is the sharper guide to the objective, and the emulator the safer judge of a limit.
    guides = [replace(statistics[0], fit=surrogate.fit), *statistics[1:]]
    search = DesignSearch([own.first(len(own.weights) // 4) for own in guides], scales)
    first = latest = assess(surrogate, statistics, start)
    radius = SUPPORT - distances(surrogate, start[None])[0]
    for attempt in range(1, ATTEMPTS + 1 if surrogate.study.region_known else 0):
        needed = SLACK**attempt * np.maximum(latest.bounds - latest.plain, 0) + 1e-4 * attempt * scales
        margins = latest.plain + needed - search.table(latest.design[None])[:, 0]
        design = search.polished(start, margins, radius, steps=8)
        if surrogate.breaks_down(statistics, design[None])[0]:
            break
        if (latest := assess(surrogate, statistics, design)).safe:
            return latest
    return first
