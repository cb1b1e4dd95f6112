"""A scale for outputs that keep one sign over decades: logarithmic up to a knee, and straight beyond it.

Whatever the knee, predictions keep that sign. One at the least run leaves the runs as they are, and one beyond the
greatest is a plain logarithm. One between suits an output that falls off exponentially from rounded peaks.
"""

from dataclasses import dataclass, replace

import numpy as np

from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.warp import KneeWarp, Warp

#: In logarithms: how far the middle knee lies below the greatest run, and the highest above it, for an unseen peak.
BELOW, ABOVE = 2.0, 0.5
#: Levels whose typical values differ by less than this factor are taken to share their units.
SAME_UNITS = 3.0


def same_sign(training: Training) -> list[bool]:
    """For each of its `groups`, whether all the runs have the sign of the last run, which is of the highest level."""
    return [bool((training.y[rows, 0] * np.sign(training.y[-1, 0]) > 0).all()) for rows in training.groups()]


def spans_decades(training: Training) -> bool:
    """Whether one output keeps its sign while it comes close to zero, and so often that it is no chance."""
    signed = same_sign(training) if len(training) else [False]
    sizes = [np.sort(np.abs(training.y[rows, 0])) for rows in training.groups()]
    spans = [len(own) >= 8 and own[1] < own[-1] / 30 for own in sizes]
    return (signed[-1] and spans[-1]) or (all(signed) and any(spans))


@dataclass(frozen=True)
class Knees:
    #: For each level, with the output's sign; None for a level that changes sign, which is left as it is.
    values: list[float | None]

    @staticmethod
    def candidates(training: Training) -> list["Knees"]:
        """In rising order, from the least runs to beyond the greatest."""
        signed, groups, sign = same_sign(training), training.groups(), np.sign(training.y[-1, 0])
        logs = training.rows(np.any([rows for rows, own in zip(groups, signed, strict=True) if own], axis=0))
        logs = replace(logs, y=np.log(np.abs(logs.y)))
        # In standard scores, so that a level with few runs is taken to reach as far as the others do.
        scaling = Scaling.of(logs)
        scores = scaling.standardise(logs.y[:, 0], logs.levels)
        least, greatest = scaling.offsets + scaling.scales * [[scores.min()], [scores.max()]]
        # A knee among the runs bends the link between levels, unless it is at the same value of each.
        fullest = np.argmax([rows.sum() for rows in logs.groups()])
        gaps = scaling.offsets - scaling.offsets[fullest]
        # A few runs tell a level's units poorly, and too high a knee inflates it, so larger ones must show in its peak.
        peaks = np.array([logs.y[rows].max(initial=-np.inf) for rows in logs.groups()])
        gaps = np.minimum(gaps, np.maximum(peaks - peaks[fullest], 0))
        middle = max(greatest[fullest] - BELOW, least[fullest]) + gaps * (np.abs(gaps) > np.log(SAME_UNITS))
        heights = [least, middle, greatest + ABOVE]
        return [Knees(own) for own in np.where(signed, sign * np.exp(heights), np.array(None)).tolist()]

    @property
    def warps(self) -> list[Warp]:
        return [Warp(low=0.0, high=0.0) if knee is None else KneeWarp(knee) for knee in self.values]

    def apply(self, training: Training) -> tuple[Training, float]:
        """The runs on this scale, and the log Jacobian of putting them there and then standardising them."""
        y, slopes, groups = training.y.copy(), np.ones(training.y.shape), training.groups()
        for rows, warp in zip(groups, self.warps, strict=True):
            y[rows], slopes[rows] = warp.forward(y[rows]), warp.slope(y[rows])
        # Below a knee, a run that noise has raised also seems more precise. That bias, 1.5 (noise / y)² in the
        # logarithm, is taken off, since many runs would not average it away.
        noise_std = training.noise_std * slopes
        relative = np.divide(training.noise_std, training.y, out=np.zeros(y.shape), where=slopes > 1)
        y -= np.nan_to_num(noise_std * np.clip(1.5 * relative, -1, 1))
        runs = replace(training, y=y, noise_std=noise_std)
        scales = Scaling.of(runs).pooled(runs).scales
        logs = [np.log(slopes[rows] / scale) for rows, scale in zip(groups, scales, strict=True)]
        # Each level's flat prior on its mean uses up one run.
        return runs, sum(own.sum() - own.mean() for own in logs if own.size)
