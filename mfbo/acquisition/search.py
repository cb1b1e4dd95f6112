"""Find the highest score in a region, for several levels at once.

Many candidates are scored in one call; the best are resampled at shrinking radii, then climbed by L-BFGS on
finite differences. So a score needs no gradient, and any model and acquisition will do.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from mfbo.arrays import Array
from mfbo.space.region import Region

#: (n, dim) values -> (n, levels) scores; -inf rules a candidate out.
Score = Callable[[Array], Array]
#: A larger pool is sampled, at random and near the anchors.
MOST_MEMBERS = 8192
STEP = 1e-5
#: A climb is judged by what this many evaluations have gained.
PATIENCE = 3


def explore(
    score: Score,
    region: Region,
    anchors: Array,
    rng: np.random.Generator,
    effort: float = 1.0,
    scale: float = 1.0,
    slight: float = 0.0,
) -> tuple[Array, Array]:
    """Every candidate tried, (n, dim), and its scores. `anchors` are values worth looking near.

    `scale` is the share of the inputs' ranges over which the score varies. The climb ends once its last few
    evaluations have gained less than `slight`.
    """
    space = region.space
    if region.members is not None:
        values = _members(region, anchors, rng)
        return values, score(values)
    count = int(effort * (60 + 20 * min(space.dim, 10)))
    anchors = anchors[region.allows(anchors)]
    values = np.vstack(
        [anchors, region.sample(count, rng), _near(region, anchors, count, (0.01 * scale, 0.3 * scale), rng)]
    )
    scores = score(values)
    climbable = region.smooth.any() and not region.constraints
    rounds = 1 if climbable and region.smooth[space.free].all() else 2 if climbable else 7
    for radius in scale * np.geomspace(0.2, 0.2 / 2.2 ** (rounds - 1), rounds):
        near = _near(region, values[_leaders(scores, 3)[0]], count // 2, (radius / 10, radius), rng)
        if len(near):
            values, scores = np.vstack([values, near]), np.vstack([scores, score(near)])
    if climbable:
        rows, columns = _leaders(scores, 1)
        if len(rows):
            evaluations = int(effort * (8 + space.dim / 2))
            climbed, own = _climb(score, region, values[rows], columns, evaluations, scale, slight)
            values, scores = np.vstack([values, climbed]), np.vstack([scores, own])
    return values, scores


def maximise(
    score: Score, region: Region, anchors: Array, rng: np.random.Generator, scale: float = 1.0
) -> tuple[Array, int, float]:
    """The best values, the position of their level, and their score."""
    values, scores = explore(score, region, anchors, rng, scale=scale)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return values[row], int(column), float(scores[row, column])


def _leaders(scores: Array, each: int) -> tuple[Array, Array]:
    """Rows and columns of each level's best candidates."""
    rows = np.argsort(-scores, axis=0, kind="stable")[:each].ravel()
    columns = np.resize(np.arange(scores.shape[1]), len(rows))
    finite = np.isfinite(scores[rows, columns])
    return rows[finite], columns[finite]


def _members(region: Region, anchors: Array, rng: np.random.Generator) -> Array:
    members = region.members
    assert members is not None
    if len(members) <= MOST_MEMBERS:
        return members
    features, chosen = region.space.features(members), [rng.integers(len(members), size=MOST_MEMBERS // 2)]
    for anchor in region.space.features(anchors[:8]):
        chosen.append(np.argpartition(((features - anchor) ** 2).sum(axis=1), MOST_MEMBERS // 16)[: MOST_MEMBERS // 16])
    return members[np.unique(np.concatenate(chosen))]


def _near(region: Region, centres: Array, count: int, radii: tuple[float, float], rng: np.random.Generator) -> Array:
    if not len(centres):
        return centres
    space = region.space
    origins = space.to_unit(centres)[rng.integers(len(centres), size=count)]
    radius = np.exp(rng.uniform(np.log(radii[0]), np.log(radii[1]), size=(count, 1)))
    # In many dimensions most moves of every coordinate at once are bad, so only some move.
    moving = rng.random(origins.shape) < np.maximum(rng.random((count, 1)), 2 / space.dim)
    unit = origins + radius * moving * rng.standard_normal(origins.shape)
    if len(discrete := np.flatnonzero(~region.smooth & space.free)):
        rows = np.flatnonzero(rng.random(count) < 0.5)
        columns = rng.choice(discrete, len(rows))
        neighbour = origins[rows, columns] + rng.choice([-1, 1], len(rows)) / [space.variables[j].size for j in columns]
        unit[rows, columns] = np.where(rng.random(len(rows)) < 0.5, neighbour, rng.random(len(rows)))
    return region.admit(unit, origins)


def _climb(
    score: Score, region: Region, starts: Array, columns: Array, evaluations: int, scale: float, slight: float
) -> tuple[Array, Array]:
    """Climb from each start at its own level, sharing each call of the score. Returns the ends and their scores."""
    space, smooth = region.space, np.flatnonzero(region.smooth)
    unit, stencil = space.to_unit(starts), np.arange(len(smooth) + 1)
    best, reached = np.full(len(starts), -np.inf), unit.copy()
    found, heights = best[:, None], []
    # L-BFGS's first step has length 1, which in these units is a twentieth of the range.
    stretch = 20.0 / scale

    def objective(flat: Array) -> tuple[float, Array]:
        nonlocal found
        unit[:, smooth] = flat.reshape(len(starts), -1) / stretch
        steps = np.where(unit[:, smooth] > 0.5, -STEP, STEP) * scale
        points = np.repeat(unit[:, None], len(stencil), axis=1)
        points[:, stencil[1:], smooth] += steps
        scores = score(space.from_unit(points.reshape(-1, space.dim))).reshape(len(starts), len(stencil), -1)
        own = scores[np.arange(len(starts)), :, columns]
        better = own[:, 0] > best
        best[better], reached[better] = own[better, 0], unit[better]
        found = np.where(better[:, None], scores[:, 0], found)
        heights.append(best[best > -np.inf].sum())
        if (unusable := ~np.isfinite(own).all(axis=1)).any():
            own[unusable] = np.nan_to_num(best[unusable, None], neginf=0) - 10
        return -own[:, 0].sum(), ((own[:, :1] - own[:, 1:]) / steps / stretch).ravel()

    def end_if_flat(_: Array) -> None:
        if len(heights) > PATIENCE and heights[-1] - heights[-1 - PATIENCE] < slight:
            raise StopIteration

    optimize.minimize(
        objective,
        stretch * unit[:, smooth].ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0, stretch),
        callback=end_if_flat,
        options={"maxfun": evaluations, "maxls": 6, "ftol": 1e-7},
    )
    return space.from_unit(reached), found
