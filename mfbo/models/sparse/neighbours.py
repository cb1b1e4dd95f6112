"""Krige what the inducing points miss from the nearest runs.

A thousand inducing points average out noise, but cannot hold the detail in 100,000 deterministic runs. That detail is
left in the residuals, and has a short range, so a point's nearest runs tell most of it. Its size varies from
place to place, so each neighbourhood estimates its own variance.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.gp.kernels import correlation, squared_distances

MOST_NEIGHBOURS, KEPT_POINTS = 96, 10_000
#: Settings are chosen by how well they predict this many runs, each left out in turn, from fewer neighbours.
TRIALS = 512
TRIAL_NEIGHBOURS = 40
#: Lengthscales to try, in distances to a typical point's farthest neighbour.
REACHES = (0.3, 0.6, 1.2, 2.5, 5.0, 10.0)
#: Noise variances to try, as shares of the detail's.
NOISE_RATIOS = (1e-10, 1e-7, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 0.5, 2.0, 8.0, 32.0)
#: The log prior odds against there being any detail, and against any noise.
LOG_ODDS = 3.0
#: So many runs are compared with their neighbours, to find detail that noise hides from the `TRIALS`.
COMPARED_RUNS = 4096
#: At this many times the runs' usual spacing from any of them, their finest detail is unknown again.
BEYOND = 8.0


@dataclass(frozen=True)
class Detail:
    """The residuals as a Matérn 5/2 process with noise."""

    #: A factor for each feature, before distances are taken.
    stretch: list[float]
    lengthscale: float = 1.0
    noise_ratio: float = 0.0
    #: The mean of the neighbourhoods' variances, and the factor by which left-out runs show them to be too small.
    variance: float = 1.0
    calibration: float = 1.0
    #: The distance from a typical run to its nearest neighbour.
    spacing: float = 1.0
    #: Whether the runs are crowded. Away from the crowd, most are then inducing points, which leave no residual.
    crowded: bool = False


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of one level's runs, with the variances of their known noise, or zeros."""

    x: Array
    values: Array
    known_noise: Array


class LocalKriging:
    def __init__(self, residuals: Residuals, detail: Detail) -> None:
        self.residuals, self.detail, known = residuals.values, detail, residuals.known_noise
        self.tree = KDTree(residuals.x * detail.stretch, leafsize=32, balanced_tree=False)
        self.count = min(MOST_NEIGHBOURS, 16 * (residuals.x.shape[1] + 1), len(known) - 2)
        self._known: dict[bytes, list[float]] = {}
        self.noise = known / known.mean() if known.all() else np.ones(len(known))
        #: The share of the residuals' variance that is noise.
        self.noisy = min(detail.noise_ratio * detail.variance / (np.mean(self.residuals**2) + 1e-30), 1.0)

    def around(self, scaled: Array, count: int, leave_out: Array | None = None) -> tuple[Array, Array, Array]:
        """Each point's neighbours (n, k), the squared distances among them and it, last, and to the next nearest."""
        distances, rows = self.tree.query(scaled, count + 1 + (leave_out is not None))
        if leave_out is not None:
            # Among repeats of a point, the run itself need not come first.
            others = np.argsort(rows == leave_out[:, None], axis=1, kind="stable")[:, :-1]
            distances, rows = np.take_along_axis(distances, others, 1), np.take_along_axis(rows, others, 1)
        offsets = self.tree.data[rows] - scaled[:, None]
        offsets[:, -1] = 0
        return rows[:, :-1], squared_distances(offsets, offsets), distances[:, -1:] ** 2 + 1e-30

    def krige(self, rows: Array, squared: Array, edge: Array, detail: Detail) -> Array:
        """(3, n): the detail's mean at each point, its variance thereabouts, and the share of that which is left."""
        matrix, diagonal = correlation("matern52", squared / detail.lengthscale**2)[0], np.arange(rows.shape[1])
        # A neighbour's noise grows without end as it nears the edge, so that the mean is continuous where it leaves.
        outwards = np.minimum(squared[:, -1, :-1] / edge, 1 - 1e-12)
        fading = (outwards**16 / (1 - outwards)) ** 2 * 1e-3 * (1 - matrix[:, -1, -2:-1]) ** 2
        matrix[:, diagonal, diagonal] += 1e-11 + detail.noise_ratio * self.noise[rows] + fading
        sides = np.stack([matrix[:, :-1, -1], self.residuals[rows]], axis=-1)
        (explained, mean), (_, squares) = (sides.mT @ np.linalg.solve(matrix[:, :-1, :-1], sides)).transpose(1, 2, 0)
        return np.array([mean, np.maximum(squares / rows.shape[1], 1e-30), np.maximum(1 - explained, 1e-14)])

    def predict(self, x: Array) -> Array:
        """As `krige`. One step of a study asks about the same points again and again, so the answers are kept."""
        known = self._known = self._known if len(self._known) < KEPT_POINTS else {}
        keys = [row.tobytes() for row in x]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            for rows in _pieces(np.array(new)):
                answers = self.krige(*self.around(x[rows] * self.detail.stretch, self.count), self.detail)
                known.update(zip((keys[row] for row in rows), answers.T.tolist(), strict=True))
        return np.reshape([known[key] for key in keys], (-1, 3)).T

    def remoteness(self, x: Array, inducing_x: Array) -> Array:
        """(2, n): the distance to the nearest run, as a share of that to the nearest inducing point and of `BEYOND`."""
        scaled = x * self.detail.stretch
        to_inducing, to_run = KDTree(inducing_x * self.detail.stretch).query(scaled)[0], self.tree.query(scaled)[0]
        return np.minimum([to_run / (to_inducing + 1e-30), to_run / (BEYOND * self.detail.spacing)], 1.0)

    def error_correlation(self, x: Array, other_x: Array) -> Array:
        """A kriging error passes through zero at each run, so it is correlated about as far as the runs lie apart."""
        stretch = np.divide(self.detail.stretch, self.detail.spacing)
        return correlation("matern52", squared_distances((x - 0.5) * stretch, (other_x - 0.5) * stretch))[0]


class LeftOutRuns:
    """Some runs, each to be predicted from the `most` nearest others."""

    def __init__(self, local: LocalKriging, rows: Array, most: int) -> None:
        self.local, self.rows, count = local, rows, min(most, local.count)
        self.rounds = [local.around(local.tree.data[block], count, block) for block in _pieces(rows)]
        self.typical = float(np.sqrt(np.median(np.concatenate([edge for _, _, edge in self.rounds]))))
        nearest = np.concatenate([squared[:, -1, 0] for _, squared, _ in self.rounds])
        self.spacing = float(np.sqrt(np.median(nearest[nearest > 0]))) if nearest.any() else 1.0

    def scored(self, detail: Detail) -> tuple[float, Detail]:
        """Their log density, and `detail` with the variance that suits their errors."""
        means, variances, shares = np.hstack([self.local.krige(*own, detail) for own in self.rounds])
        errors = self.local.residuals[self.rows] - means
        expected = variances * (shares + detail.noise_ratio * self.local.noise[self.rows])
        calibration = float(np.mean(errors**2 / expected)) + 1e-30
        found = replace(detail, variance=calibration * variances.mean(), calibration=calibration, spacing=self.spacing)
        return _log_density(errors, expected), found


def _pieces(rows: Array) -> list[Array]:
    """Few enough that their neighbourhoods' matrices stay in cache."""
    return np.array_split(rows, 1 + len(rows) // 12)


def _log_density(errors: Array, shares: Array) -> float:
    """Up to a constant, as Laplace errors at their best scale: a few runs on a peak must not decide for all."""
    return float(-np.log(np.sqrt(shares) * np.mean(np.abs(errors) / np.sqrt(shares)) + 1e-30).sum())


def are_correlated(residuals: Residuals, stretch: Array, rng: np.random.Generator) -> bool:
    """Whether residuals follow the mean of their neighbours', by three standard errors."""
    scaled, rows = residuals.x * stretch, rng.permutation(len(residuals.x))[:COMPARED_RUNS]
    near = KDTree(scaled).query(scaled[rows], min(TRIAL_NEIGHBOURS, len(scaled)))[1]
    products = residuals.values[rows] * np.mean(residuals.values[near], axis=1, where=near != rows[:, None])
    # Most pairs are counted from both ends.
    return bool(products.mean() > 3 * products.std() * np.sqrt(2 / len(rows)))


def scatter(residuals: Residuals, stretch: Array, expected: Array, rows: Array) -> Detail | None:
    """Detail too fine for any neighbour to tell, if the noise is known and residuals exceed `expected` variances."""
    squares, known = residuals.values**2, residuals.known_noise
    scores = squares / expected
    if not known.all() or scores.mean() < 1 + 3 * scores.std() / np.sqrt(len(scores)):
        return None
    detail = Detail(stretch.tolist(), noise_ratio=float(1 / (np.mean(squares / known) - 1)))
    trial = LeftOutRuns(LocalKriging(residuals, detail), rows, MOST_NEIGHBOURS)
    return trial.scored(replace(detail, lengthscale=trial.spacing / 10))[1]


def learn_detail(residuals: Residuals, stretch: Array, noisy: bool, rows: Array, sure: bool = False) -> Detail | None:
    """The settings that best predict the runs `rows` from their neighbours, or None if the residuals are only noise.

    `stretch` is the inverse lengthscales of the whole function, which its detail need not share. With `sure`, there is
    known to be some.
    """
    ratios = NOISE_RATIOS if noisy else NOISE_RATIOS[:1]
    powers = (0.5, 1.0, 0.0)
    trials = [
        LeftOutRuns(LocalKriging(residuals, Detail((stretch**power).tolist())), rows, TRIAL_NEIGHBOURS)
        for power in powers
    ]

    @cache
    def scored(trial: LeftOutRuns, reach: float, ratio: float) -> tuple[float, Detail]:
        score, detail = trial.scored(replace(trial.local.detail, lengthscale=reach * trial.typical, noise_ratio=ratio))
        return score + LOG_ODDS * (ratio == ratios[0]), detail

    trial, reach = trials[0], 1.2
    for _ in range(2):
        ratio = ratios[np.argmax([scored(trial, reach, other)[0] for other in ratios])]
        trial = trials[np.argmax([scored(other, reach, ratio)[0] for other in trials])]
        reach = REACHES[np.argmax([scored(trial, other, ratio)[0] for other in REACHES])]
    score, detail = LeftOutRuns(trial.local, rows, MOST_NEIGHBOURS).scored(scored(trial, reach, ratio)[1])
    only_noise = _log_density(residuals.values[rows], trial.local.noise[rows])
    return detail if sure or not noisy or score > only_noise + LOG_ODDS else None
