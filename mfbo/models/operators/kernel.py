"""Covariances between derivatives of Gaussian processes: cov(L g(x), M g(x')) = L M' k(x, x').

For k = phi(s) with s = sum of p_j u_j², u = x - x' and precisions p_j = 1 / lengthscale_j², every derivative is a sum
of terms c u^a p^b psi_n(s), where psi_n = (-2 d/ds)^n phi and n = |b|. One expansion so serves operators of any order.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from mfbo.arrays import Array
from mfbo.gp.kernels import Pullback, Stationary
from mfbo.gp.kriging import blocks
from mfbo.gp.priors import Prior

#: The axes to differentiate along, sorted, with repeats: (0, 0, 1) is d³/dx0² dx1.
Derivative = tuple[int, ...]
#: A differential operator, as pairs of a derivative and its coefficient. Empty, it is zero.
Operator = tuple[tuple[Derivative, float], ...]
IDENTITY: Operator = (((), 1.0),)
#: Matrices are built in blocks of about this many terms, which bounds memory.
BLOCK = 2**20


def profiles(smoothness: float, squared: Array, count: int) -> Array:
    """(count, ...): psi_0, psi_1, ... of a Matérn correlation of half-integer or infinite `smoothness`."""
    if np.isinf(smoothness):
        return np.broadcast_to(np.exp(-0.5 * squared), (count, *squared.shape))
    # The last profiles are singular at zero, where the powers of u beside them vanish faster.
    squared, top = np.maximum(2 * smoothness * squared, 1e-24), int(smoothness)
    radius = np.sqrt(squared)
    # bessel[q] is r^(q + 1/2) K_(q + 1/2)(r), up to a constant; both recurrences add positive terms only.
    bessel = {0: np.exp(-radius)}
    bessel[-1] = bessel[0] / radius
    for q in range(top):
        bessel[q + 1] = (2 * q + 1) * bessel[q] + squared * bessel[q - 1]
    for q in range(-1, top - count + 1, -1):
        bessel[q - 1] = (bessel[q + 1] - (2 * q + 1) * bessel[q]) / squared
    at_zero = math.prod(range(1, 2 * top, 2))
    return np.array([(2 * smoothness) ** n / at_zero * bessel[top - n] for n in range(count)])


def _expanded(derivative: Derivative) -> Iterator[tuple[Derivative, Derivative, int]]:
    """The axes of u and of p in each term of one derivative of phi, and its coefficient, which is Hermite's."""
    counts = sorted(Counter(derivative).items())
    for pairs in product(*(range(count // 2 + 1) for _, count in counts)):
        differences: Derivative = ()
        precisions: Derivative = ()
        ways = 1
        for (axis, count), paired in zip(counts, pairs, strict=True):
            differences += (axis,) * (count - 2 * paired)
            precisions += (axis,) * (count - paired)
            ways *= math.comb(count, 2 * paired) * math.prod(range(1, 2 * paired, 2))
        yield differences, precisions, (-1) ** len(precisions) * ways


@dataclass(frozen=True, eq=False)
class CovarianceTerms:
    """The covariances between two lists of operators, as sums of the same terms."""

    #: (left * right, terms) coefficients.
    mixing: sparse.csr_array
    #: (terms, any): the axes of u and of p in each term, padded with -1, which stands for a factor of one.
    differences: Array
    precisions: Array
    #: (terms,): which profile each takes.
    orders: Array

    def monomials(self, x: Array, other_x: Array, precision: Array) -> Array:
        """(terms, n, m): u^a p^b."""
        weights = np.append(precision, 1.0)[self.precisions].prod(axis=1)[:, None, None]
        if not self.differences.size:
            return weights
        gaps = np.ones((x.shape[1] + 1, len(x), len(other_x)))
        np.subtract(x.T[:, :, None], other_x.T[:, None, :], out=gaps[:-1])
        monomials = gaps[self.differences[:, 0]]
        monomials *= weights
        for axes in self.differences.T[1:]:
            monomials *= gaps[axes]
        return monomials


@lru_cache(maxsize=256)
def terms_between(left: tuple[Operator, ...], right: tuple[Operator, ...]) -> CovarianceTerms:
    # A first term keeps the arrays from being empty when every product is zero.
    columns: dict[tuple[Derivative, Derivative], int] = {} if any(left) and any(right) else {((), ()): 0}
    entries = []
    for row, pair in enumerate(product(left, right)):
        for (first, a), (second, b) in product(*pair):
            for differences, precisions, ways in _expanded(first + second):
                column = columns.setdefault((differences, precisions), len(columns))
                entries.append((row, column, (-1) ** len(second) * ways * a * b))
    rows, places, coefficients = np.reshape(entries, (-1, 3)).T
    shape = (len(left) * len(right), len(columns))
    mixing = sparse.csr_array((coefficients, (rows.astype(int), places.astype(int))), shape)
    of_u, of_p = zip(*columns, strict=True)
    return CovarianceTerms(mixing, _padded(of_u), _padded(of_p), np.array([len(axes) for axes in of_p]))


def _padded(derivatives: Sequence[Derivative]) -> Array:
    longest = max(map(len, derivatives))
    return np.array([axes + (-1,) * (longest - len(axes)) for axes in derivatives], dtype=int)


@dataclass(frozen=True, eq=False)
class PointGroup:
    """Rows that share their points, so that distances are computed once for all the kinds observed there."""

    rows: Array
    points: Array
    kinds: Array
    #: For each row, its position in `points` and in `kinds`.
    point: Array
    kind: Array


def starts_point(rows: Array) -> Array:
    """Which rows of (point, kind) are the first of a point, whose kinds come in rising order."""
    return np.append(True, (rows[1:, -1] <= rows[:-1, -1]) | (rows[1:, :-1] != rows[:-1, :-1]).any(axis=1))


def grouped(rows: Array) -> list[PointGroup]:
    """Split rows of (point, kind). Points with only the first kind stand apart, since they need far fewer terms."""
    if not len(rows):
        return []
    x, kinds = rows[:, :-1], rows[:, -1].astype(int)
    if (kinds == kinds[0]).all():
        everything = np.arange(len(rows))
        return [PointGroup(everything, x, kinds[:1], everything, np.zeros(len(rows), int))]
    first = starts_point(rows)
    plain = first & np.append(first[1:], True) & (kinds == 0)
    groups = []
    for chosen in (np.flatnonzero(plain), np.flatnonzero(~plain)):
        if len(chosen):
            present, kind = np.unique(kinds[chosen], return_inverse=True)
            groups.append(PointGroup(chosen, x[chosen[first[chosen]]], present, np.cumsum(first[chosen]) - 1, kind))
    return groups


def _places(left: PointGroup, right: PointGroup) -> Array:
    """(rows, rows): where each pair lies in a flat array over (left kind, right kind, left point, right point)."""
    pairs = len(left.points) * len(right.points)
    starts = left.kind * len(right.kinds) * pairs + left.point * len(right.points)
    return starts[:, None] + (right.kind * pairs + right.point)


class Differentiated:
    """A `Latent` over rows of (point, kind), where kind k is the sum over p of `operators[k][p]` applied to g_p.

    The potentials g_p are independent. The parameters are the log lengthscales of each, as in `lengths`, and, when
    there are several, the log amplitude of each.
    """

    def __init__(self, operators: Sequence[Sequence[Operator]], smoothness: float, lengths: Stationary) -> None:
        self.potentials = list(zip(*operators, strict=True))
        self.smoothness, self.owners = smoothness, lengths.owners
        count = len(self.potentials)
        amplitudes = Prior.of(count if count > 1 else 0, 0.0, 0.7, (-12.0, 6.0), freedom=2)
        self.prior = Prior.join([*[lengths.prior] * count, amplitudes])
        self.split = count * len(lengths.prior)

    def _each(
        self, parameters: Array, left: PointGroup, right: PointGroup
    ) -> Iterator[tuple[CovarianceTerms, Array, float]]:
        """Each potential's terms, precisions and variance."""
        precisions = np.exp(-2 * parameters[: self.split]).reshape(len(self.potentials), -1)[:, self.owners]
        variances = np.exp(2 * parameters[self.split :]) if len(self.potentials) > 1 else [1.0]
        for operators, precision, variance in zip(self.potentials, precisions, variances, strict=True):
            terms = terms_between(tuple(operators[k] for k in left.kinds), tuple(operators[k] for k in right.kinds))
            yield terms, precision, variance

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        total, lefts = np.empty((len(x), len(other_x))), grouped(x)
        for columns in blocks(np.arange(len(other_x)), len(x), BLOCK):
            for left, right in product(lefts, grouped(other_x[columns])):
                total[np.ix_(left.rows, columns[right.rows])] = self._block(parameters, left, right, False)[0]
        return total

    def diagonal(self, parameters: Array, x: Array) -> Array:
        kinds, kind = np.unique(x[:, -1], return_inverse=True)
        origin = np.column_stack([np.zeros((len(kinds), x.shape[1] - 1)), kinds])
        return self.matrix(parameters, origin, origin).diagonal()[kind]

    def _block(
        self, parameters: Array, left: PointGroup, right: PointGroup, differentiable: bool = True
    ) -> tuple[Array, Pullback]:
        total, kept, places = np.zeros(1), [], _places(left, right)
        for terms, precision, variance in self._each(parameters, left, right):
            squared = cdist(left.points * np.sqrt(precision), right.points * np.sqrt(precision), "sqeuclidean")
            radial = variance * profiles(self.smoothness, squared, terms.orders.max() + 1 + differentiable)
            monomials = terms.monomials(left.points, right.points, precision)
            values = (radial[terms.orders] * monomials).reshape(len(terms.orders), -1)
            total = total + terms.mixing @ values
            if differentiable:
                kept.append((terms, precision, monomials, radial, values))

        def pullback(sensitivity: Array) -> Array:
            spread = np.zeros(total.shape)
            np.put(spread, places, sensitivity)
            by_lengths, by_amplitudes = [], []
            for terms, precision, monomials, radial, values in kept:
                by_value = terms.mixing.T @ spread
                by_term = np.einsum("tr,tr->t", by_value, values)
                # A lengthscale acts through the powers of its precision, and through the distance in each profile.
                powers = np.bincount(
                    terms.precisions.ravel() + 1, np.repeat(by_term, terms.precisions.shape[1]), len(precision) + 1
                )
                weights = np.einsum(
                    "tij,tij,tij->ij", by_value.reshape(-1, *radial.shape[1:]), monomials, radial[terms.orders + 1]
                )
                here, there = left.points - 0.5, right.points - 0.5
                moments = weights.sum(axis=1) @ here**2 + weights.sum(axis=0) @ there**2
                moments -= 2 * np.einsum("ij,ij->j", here, weights @ there)
                by_lengths.append(np.bincount(self.owners, precision * moments - 2 * powers[1:]))
                by_amplitudes.append(2 * by_term.sum())
            return np.concatenate([*by_lengths, by_amplitudes if len(kept) > 1 else []])

        return np.take(total, places), pullback

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        groups = grouped(x)
        if len(groups) == 1:
            return self._block(parameters, groups[0], groups[0])
        total, inner = np.empty((len(x), len(x))), []
        for left, right in ((groups[0], groups[0]), (groups[0], groups[1]), (groups[1], groups[1])):
            block, own = self._block(parameters, left, right)
            where = np.ix_(left.rows, right.rows)
            total[where] = total.T[where] = block
            inner.append((where, 1 if left is right else 2, own))

        def pullback(sensitivity: Array) -> Array:
            return np.sum([times * own(sensitivity[where]) for where, times, own in inner], axis=0)

        return total, pullback
