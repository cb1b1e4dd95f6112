"""An emulator's outputs in the groups that are exported together."""

from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator.export.distilling import Distilled, Mean, distil
from mfbo.emulator.export.region import CheckedRegion
from mfbo.emulator.export.scales import deviations, error_units
from mfbo.emulator.fitted import Fitted
from mfbo.models.curves.posterior import Entry, VectorPosterior
from mfbo.models.curves.reduction import shares_units
from mfbo.models.curves.vectors import reducible

#: Components are cheap to refine, so entries that hardly vary are held to this share of the liveliest one's error.
QUIET = 0.25


@dataclass(frozen=True, eq=False)
class Decoder:
    """y = clip(offset + components @ vectors, *limits)"""

    offset: Array
    vectors: Array
    limits: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Part:
    """One output, or the entries of one vector."""

    #: One, which gives the outputs themselves, or else one for each of the decoder's components.
    pieces: tuple[Distilled, ...]
    #: (outputs,): the range that each one's error is a share of.
    spreads: Array
    decoder: Decoder | None = None


def parts_of(emulator: Fitted, level: float, region: CheckedRegion, aim: float) -> list[Part]:
    """In the order of the outputs: each vector whose entries go together, and each other output alone."""
    vectors = reducible(emulator.training)
    alone = np.setdiff1d(range(len(emulator.outputs)), [column for own in vectors for column in own]).tolist()
    groups = sorted([*vectors, *(range(column, column + 1) for column in alone)], key=lambda own: own.start)
    return [_part(Mean(emulator.fit, emulator.training, own, level), region, aim) for own in groups]


def _part(mean: Mean, region: CheckedRegion, aim: float) -> Part:
    typical, first = mean.typical(region), mean.fit.outputs[mean.columns.start]
    spreads = np.maximum(np.ptp(typical, axis=0), deviations(typical))
    spreads = np.maximum(spreads, spreads.max() * shares_units(typical.std(axis=0)))
    if not isinstance(first, Entry) or first.vector.moving or len(first.vector) != len(mean.columns):
        return Part((distil(mean, typical, region, aim),), spreads)
    # The components are smooth and few, where the entries are many and may have kinks at their limits.
    vector, level = first.vector, mean.level
    decoder = Decoder(vector.reduction.offset(vector.count, level), vector.vectors, vector.reduction.limits(level))
    return Part(_components(vector, level, region, aim * error_units(typical, QUIET)), spreads, decoder)


def _components(vector: VectorPosterior, level: float, region: CheckedRegion, allowed: Array) -> tuple[Distilled, ...]:
    """Each is as accurate as its effect on the entries calls for. `allowed` is their error, (entries,)."""
    pieces = []
    for k, direction in enumerate(vector.vectors):
        mean = Mean(vector.features, vector.reduction.features, range(k, k + 1), level)
        typical = mean.typical(region)
        effect = deviations(typical)[0] * np.abs(direction / allowed).max()
        pieces.append(distil(mean, typical, region, 1 / effect, vector.count))
    return tuple(pieces)
