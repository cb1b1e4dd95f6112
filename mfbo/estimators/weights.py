"""The weights of the grouped estimator, sum over k of w_k . (the mean of group k's levels).

It is unbiased whenever each level's weights add up to 0 over the groups, and the target's to 1. Plain Monte Carlo,
MLMC, MFMC and MLBLUE are choices of groups and weights. A level whose mean is known to be zero is unconstrained.
Covariances may have leading axes, which the weights then share.
"""

from collections.abc import Collection, Sequence

import numpy as np

from mfbo.arrays import Array

#: The levels that are run on the same inputs, in rising order. The highest level of all is the target.
Levels = tuple[int, ...]
TINY = np.finfo(float).tiny


def telescoping_weights(groups: Sequence[Levels]) -> list[Array]:
    """MLMC (Giles 2008): a level alone, then differences of neighbours."""
    return [np.array([-1.0, 1.0][-len(levels) :]) for levels in groups]


def nested_weights(groups: Sequence[Levels], counts: Sequence[float], covariance: Array) -> list[Array]:
    """MFMC (Peherstorfer, Willcox and Gunzburger 2016): each group is the one before it, less a level.

    `covariance` is among the first group's levels. A level adds alpha times its mean over all of its groups, less its
    mean over all but the last of them, with alpha = cov(level, target) / var(level).
    """
    totals = np.cumsum(counts)
    alphas = covariance[..., -1, :] / np.maximum(np.linalg.diagonal(covariance), TINY)
    alphas[..., -1] = 1.0
    weights = [np.zeros((*alphas.shape[:-1], len(levels))) for levels in groups]
    for level, alpha in zip(groups[0], np.moveaxis(alphas, -1, 0), strict=True):
        last = max(k for k, levels in enumerate(groups) if level in levels)
        for k in range(last + 1):
            share = 1 / totals[last] - (1 / totals[last - 1] if k < last else 0)
            weights[k][..., groups[k].index(level)] = alpha * counts[k] * share
    return weights


def best_weights(
    groups: Sequence[Levels], covariances: Sequence[Array], known: Collection[int] = (), ridges: Sequence[Array] = ()
) -> list[Array]:
    """The unbiased weights of least variance (Schaden and Ullmann 2020), from the covariance of each group's mean.

    It is solved as least squares over the moves that keep the estimator unbiased, so levels may be collinear.
    For estimated covariances, `ridges` are by group and level, relative to the correlations' least eigenvalue.
    """
    owners = np.concatenate(groups)
    ends = np.cumsum([len(levels) for levels in groups])
    roots = np.zeros((*covariances[0].shape[:-2], len(owners), len(owners)))
    for k, covariance in enumerate(covariances):
        deviations = np.sqrt(np.maximum(np.linalg.diagonal(covariance), TINY))[..., None, :]
        correlation, size = covariance / deviations / deviations.mT, len(groups[k])
        if len(ridges) and size > 1:
            least = np.maximum(np.linalg.eigvalsh(correlation)[..., :1], 0)
            correlation += np.eye(size) * (least * ridges[k])[..., None]
        spectrum, directions = np.linalg.eigh(correlation)
        block = slice(ends[k] - size, ends[k])
        roots[..., block, block] = np.sqrt(np.maximum(spectrum, 1e-14))[..., None] * directions.mT * deviations
    # Each level's constraint is absorbed by the group that knows its mean best.
    identity, sizes = np.eye(len(owners)), np.abs(roots).max(axis=-2, keepdims=True)
    anchors = identity[np.where(owners[:, None] == owners, sizes, np.inf).argmin(axis=-1)].mT
    moves = identity - anchors * np.array([level not in known for level in owners])
    moves /= np.maximum(np.abs(roots @ moves).max(axis=-2, keepdims=True), TINY)
    plain = anchors[..., [owners.argmax()]]
    weights = plain - moves @ (np.linalg.pinv(roots @ moves, rtol=1e-9) @ (roots @ plain))
    return np.split(weights[..., 0], ends[:-1], axis=-1)
