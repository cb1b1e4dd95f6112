"""Space mapping: a level follows its parent at p(x) = x + s + t (2 x - 1), for a shift s and a stretch t of each input.

A coarse mesh is too stiff, and so moves a resonance. The evidence for a mapping (s, t) has many modes, so a quick model
searches for the best one. The link is then linearised about it, which integrates it out as Laplace's method does.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.kernels import Regression, Stationary
from mfbo.gp.kriging import cholesky, solve_lower
from mfbo.gp.training import Training
from mfbo.gp.warp import Warp

#: s and then t; empty for no change.
InputMap = tuple[float, ...]
#: Features -> a level's standardised mean.
Mean = Callable[[Array], Array]

#: The search's prior on each shift and stretch is Student's t, whose width is this share of the input's range.
WIDTH, FREEDOM = 0.06, 3
#: Its rounds; the mappings tried in each; the best so far, whose spread the next round has; and the most runs it uses.
ROUNDS, TRIALS, ELITE, MAPPING_RUNS = 5, 96, 12, 40
#: A mapping that gains less log density than this is left to the linear terms.
LEAST_GAIN = 2.0
#: The quick model's warps, and the sizes of its discrepancy.
SKEWS, SIZES = np.array([0, -1.5, 1.5, -3, 3]), np.geomspace(0.003, 2, 12)


def mapped(x: Array, mapping: InputMap | Array) -> Array:
    """p(x): (n, width), or (k, n, width) for k mappings."""
    shift, stretch = np.split(np.asarray(mapping)[..., None, :], 2, axis=-1)
    return x + shift + stretch * (2 * x - 1)


def mapped_mean(mean: Mean, mapping: InputMap, x: Array) -> Array:
    return mean(mapped(x, mapping))


class Tangent:
    """z = (x, m) -> the derivatives of m(p(x)) by s and t, (n, 2 width)."""

    #: Of the central differences: long enough to pass over the wiggles of a fitted mean.
    STEP = 0.02

    def __init__(self, mean: Mean, mapping: InputMap, width: int) -> None:
        self.mean, self.width, self.mapping = mean, width, np.array(mapping or np.zeros(2 * width))
        self._known: dict[bytes, Array] = {}

    def __call__(self, z: Array) -> Array:
        # Every member of a link asks about the same runs and the same points.
        x, known = z[:, : self.width], self._known
        if (derivatives := known.get(key := x.tobytes())) is None:
            at, steps = mapped(x, self.mapping), self.STEP * np.eye(self.width)
            rises = np.column_stack([self.mean(at + step) - self.mean(at - step) for step in steps])
            derivatives = np.hstack([rises, rises * (2 * x - 1)]) / (2 * self.STEP)
            self._known = dict([*known.items()][-3:]) | {key: derivatives}
        return derivatives


class Displacement(Regression):
    """What some `columns` of the mapping add to m, to first order. Its variance on the `runs` is about 1."""

    def __init__(self, tangent: Tangent, columns: slice, runs: Array) -> None:
        self.tangent, self.columns = tangent, columns
        self.size = np.sqrt((tangent(runs)[:, columns] ** 2).sum(axis=1).mean()) + 1e-9

    def features(self, z: Array) -> Array:
        return self.tangent(z)[:, self.columns] / self.size


class Undisplaced(Regression):
    """m(p(x)) taken back to s = t = 0 along its tangent, so that the evidence pays for the whole mapping."""

    def __init__(self, tangent: Tangent) -> None:
        self.tangent = tangent

    def features(self, z: Array) -> Array:
        return z[:, -1:] - self.tangent(z) @ self.tangent.mapping[:, None]


class _QuickLink:
    """warp(y) = rho m + a plane + a discrepancy, averaged over a few fixed warps and sizes. rho is standard normal."""

    def __init__(self, training: Training) -> None:
        x, y, space = training.x, training.y[:, 0], training.space
        rough = Stationary("matern52", space.owners, 0.4 * space.spread)
        plane = Regression(x.shape[1], inputs=True, parents=False).matrix(np.empty(0), x, x)
        # The large constant stands for a free offset.
        rest = rough.matrix(rough.prior.centre, x, x) + 1e4
        self.factors = [cholesky(rest + size**2 * plane, 0.01)[0] for size in (1, 5)]
        warps = [Warp.of(skew, y.min(), y.mean(), y.max())[0] for skew in SKEWS]
        self.warped = np.column_stack([warp.forward(y) for warp in warps])
        jacobians = (1 - 1 / len(y)) * np.array([warp.log_slopes(y)[0].sum() for warp in warps])
        by_skew = jacobians - (SKEWS / 1.5) ** 2 / 2
        by_size = -(len(y) - 1) * np.log(SIZES) - (np.log(SIZES / 0.2) / 2) ** 2 / 2
        #: (skews, sizes, 1): the priors, and what else does not depend on m.
        self.constants = by_skew[:, None, None] + by_size[:, None]

    def log_evidence(self, means: Array) -> Array:
        """(k,), up to a constant, for k versions (k, n) of m at the runs."""
        logs, variances = [], SIZES[:, None] ** 2
        for factor in self.factors:
            v, m = solve_lower(factor, self.warped), solve_lower(factor, means.T)
            precision = (m**2).sum(axis=0) + variances
            misfit = (v**2).sum(axis=0)[:, None, None] - (v.T @ m)[:, None] ** 2 / precision
            log_determinant = np.log(precision / variances) + 2 * np.log(factor.diagonal()).sum()
            logs.append(self.constants - (misfit / variances + log_determinant) / 2)
        return special.logsumexp(logs, axis=(0, 1, 2))


def likeliest_mapping(mean: Mean, training: Training, rng: np.random.Generator) -> InputMap:
    """For a level's standardised runs and its parent's `mean`, by an evolution strategy."""
    x, link, width = training.x, _QuickLink(training), training.x.shape[1]

    def log_density(mappings: Array) -> Array:
        means = mean(mapped(x, mappings).reshape(-1, width)).reshape(len(mappings), -1)
        return link.log_evidence(means) - (FREEDOM + 1) / 2 * np.log1p((mappings / WIDTH) ** 2 / FREEDOM).sum(axis=1)

    best = np.zeros((1, 2 * width))
    (unmapped,) = densities = log_density(best)
    trials = WIDTH * rng.standard_t(FREEDOM, (TRIALS, 2 * width))
    # A shift alone is commoner than a stretch, and far easier to hit upon.
    trials[::2, width:] = 0
    for done in range(ROUNDS):
        best, densities = np.vstack([best, trials]), np.append(densities, log_density(trials))
        order = np.argsort(-densities)[:ELITE]
        best, densities = best[order], densities[order]
        if done and densities[0] <= unmapped:
            break
        trials = rng.normal(best[rng.integers(ELITE // 3, size=TRIALS)], best.std(axis=0) / 2)
    return tuple(best[0].tolist()) if densities[0] > unmapped + LEAST_GAIN else ()
