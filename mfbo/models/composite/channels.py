"""Channels: the few numbers that are modelled in place of many outputs.

A number, or an entry of a short vector, is a channel of its own. A long vector has one for each score in its reduced
basis. The map is linear and the same at every level, so levels in different units stay proportional.
"""

from dataclasses import dataclass, replace

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.basis import Basis
from mfbo.gp.training import Training

#: The most channels of one vector; and of all, beyond which the outputs are reduced together.
MOST_SCORES, MOST_CHANNELS = 10, 30
#: The share of the runs' variation that a basis may leave out, if fewer scores then do.
LEFT_OUT = 1e-7


@dataclass(frozen=True, eq=False)
class Channels:
    #: The runs, with a channel for each output.
    training: Training
    #: (channels, outputs): what one unit of each channel adds to the outputs.
    vectors: Array
    #: (channels,): a label that the scores of one basis share.
    families: Array

    @staticmethod
    def of(training: Training, noisy: bool) -> "Channels":
        known, single = np.isfinite(training.y), np.ones(training.y.shape[1], bool)
        for vector in training.vectors:
            single[vector] = False
        vectors = [*map(np.array, training.vectors), *np.flatnonzero(single)[:, None]]
        # Entries are only reduced together if each level gives them alike: always, sometimes or never.
        by_level = [known[training.levels == level] for level in np.unique(training.levels)]
        given = np.array([how(own, axis=0) for own in by_level for how in (np.any, np.all)])
        patterns = np.unique(np.packbits(given, axis=0), axis=1, return_inverse=True)[1].ravel()
        if sum(min(len(columns), MOST_SCORES) for columns in vectors) > MOST_CHANNELS:
            vectors = [np.arange(known.shape[1])]
        groups = [own[patterns[own] == pattern] for own in vectors for pattern in np.unique(patterns[own])]
        groups = [part for own in groups for part in ([own] if len(own) > MOST_SCORES else own[:, None])]
        bases = [_basis(training.y[:, columns], training.levels, noisy) for columns in groups]
        families = np.repeat(np.arange(len(groups)), [len(basis) for basis in bases])
        loadings, scores, variances = np.zeros((len(families), known.shape[1])), [], []
        for family, (columns, basis) in enumerate(zip(groups, bases, strict=True)):
            loadings[np.ix_(families == family, columns)] = basis.vectors
            scores.append(basis.scores(training.y[:, columns]))
            variances.append(basis.score_variances(training.noise_std[:, columns] ** 2))
        gradient = training.gradient if len(groups) == known.shape[1] else None
        gradient = None if gradient is None else gradient[..., np.concatenate(groups)]
        noise_std = np.sqrt(np.hstack(variances))
        reduced = replace(training, y=np.hstack(scores), noise_std=noise_std, gradient=gradient, vectors=())
        return Channels(reduced, loadings, families)


def _basis(y: Array, levels: Array, noisy: bool) -> Basis:
    """Of the variation within each level. What lies between levels is constant, and is left to the remainder."""
    complete = np.isfinite(y).all(axis=1)
    runs = [y[complete & (levels == level)] for level in np.unique(levels[complete])] if y.shape[1] > 1 else []
    runs = [own for own in runs if np.ptp(own, axis=0).any()]
    if not runs:
        return Basis(np.eye(1, y.shape[1]), np.ones(y.shape[1]), np.ones(1))
    spreads = max(runs, key=len).std(axis=0)
    units = np.maximum(spreads, 0.3 * np.median(spreads[spreads > 0]))
    centred = np.vstack([(own - own.mean(axis=0)) / np.linalg.norm((own - own.mean(axis=0)) / units) for own in runs])
    # Runs crowd round the optimum, where small differences matter most. So each run's difference from the latest
    # counts alike, unless it may be mostly noise; and so does each level.
    rows = centred if noisy else np.vstack([_equalised(own[:-1] - own[-1], units) for own in runs])
    span = Basis.of(rows, units, MOST_SCORES)
    span = span.leading(span.count_for(LEFT_OUT * span.variances.sum()))
    # Channels are modelled apart, so within that span they are made uncorrelated.
    turned = Basis.of(span.scores(centred))
    return Basis(turned.directions @ span.directions, units, turned.variances)


def _equalised(differences: Array, units: Array) -> Array:
    lengths = np.linalg.norm(differences / units, axis=1, keepdims=True)
    return differences / (lengths + 1e-5 * lengths.max()) / np.sqrt(len(lengths))
