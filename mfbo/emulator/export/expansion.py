"""Approximate a cheap function by kernels: f(x) = [1, x] @ trend + sum over terms of k(|(x - centres) @ metric|) @ w.

A GP's mean is one such term, centred on its runs, so the first terms are centred there. Later ones go where the error
is. The weights are linear least squares, and each term's metric minimises what those leave: the variable projection of
Golub and Pereyra (1973), "The differentiation of pseudo-inverses and nonlinear least squares problems whose variables
separate".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import linalg, optimize

from mfbo.arrays import Array
from mfbo.gp.kernels import SHAPES, correlation, squared_distances
from mfbo.gp.kriging import blocks, solve_lower

MOST_TERMS = 12
#: A term has at most this many centres, and at least that many unless they are the runs.
LARGEST_TERM, SMALLEST_TERM = 800, 100
#: The terms that are centred on the runs hold at most this many centres in all, in at most so many terms.
RUN_CENTRES, RUN_TERMS = 800, 2
#: For each centre, this many points are fitted, and the fit is tried on that many new ones.
FITTED_POINTS, TRIED_POINTS = 6, 12
FEWEST_POINTS = 2000
#: Relative to the Gram matrix's diagonal. It keeps the weights small enough for any runtime's rounding not to matter.
RIDGE = 1e-12
#: The multiplications to spend on one term's metric, and the most steps.
EFFORT, MOST_STEPS = 3e10, 40


@dataclass(frozen=True, eq=False)
class KernelTerm:
    shape: str
    #: (n, width)
    centres: Array
    #: (width, width)
    metric: Array

    def kernel(self, x: Array, with_slope: bool = False) -> tuple[Array, Array]:
        return correlation(self.shape, squared_distances(x @ self.metric, self.centres @ self.metric), with_slope)


@dataclass(frozen=True, eq=False)
class Expansion:
    terms: tuple[KernelTerm, ...]
    #: (1 + width + centres, outputs): of the constant, the inputs, and each term's centres in turn.
    weights: Array

    @property
    def centres(self) -> int:
        return sum(len(term.centres) for term in self.terms)

    def __call__(self, x: Array) -> Array:
        return np.vstack([_design(self.terms, block) @ self.weights for block in blocks(x, len(self.weights))])


def _design(terms: Sequence[KernelTerm], x: Array) -> Array:
    return np.hstack([np.ones((len(x), 1)), x, *(term.kernel(x)[0] for term in terms)])


def _factor(gram: Array, scale: float) -> Array:
    """Of `gram` with a ridge, which it overwrites. `scale` is the size of the entries that it was computed from."""
    gram[np.diag_indices_from(gram)] += RIDGE * scale + 1e-300
    return linalg.cholesky(gram, lower=True, check_finite=False)


class LeastSquares:
    """The best weights for some terms, and how much one more term would add. `importance` is (points, 1)."""

    def __init__(self, terms: Sequence[KernelTerm], x: Array, y: Array, importance: Array) -> None:
        self.x, self.importance, y = x, importance, y * importance
        design = _design(terms, x)
        design *= importance
        gram = design.T @ design
        factor = _factor(gram, np.trace(gram) / np.sqrt(len(gram)))
        #: (columns, points), with nearly orthonormal rows.
        self.span = solve_lower(factor, design.T)
        scores = self.span @ y
        self.expansion = Expansion(tuple(terms), linalg.solve_triangular(factor, scores, lower=True, trans="T"))
        self.residual = y - self.span.T @ scores

    def loss(self, term: KernelTerm) -> tuple[float, Array]:
        """The log of the penalised sum of squares with `term` added, and its gradient by the term's metric."""
        kernel, slope = term.kernel(self.x, with_slope=True)
        kernel = kernel * self.importance
        gram, known = kernel.T @ kernel, self.span @ kernel
        scale = np.trace(gram) / np.sqrt(len(gram))
        weights = linalg.cho_solve((_factor(gram - known.T @ known, scale), True), kernel.T @ self.residual)
        left = self.residual - kernel @ weights + self.span.T @ (known @ weights)
        total = max(np.vdot(left, self.residual), 1e-12 * np.vdot(self.residual, self.residual)) + 1e-300
        pull = slope * (left * self.importance @ weights.T)
        cross = self.x.T @ pull @ term.centres
        scatter = (self.x.T * pull.sum(axis=1)) @ self.x + (term.centres.T * pull.sum(axis=0)) @ term.centres
        return float(np.log(total)), 2 * (scatter - cross - cross.T) @ term.metric / total

    def tuned(self, start: KernelTerm, steps: int, rotate: bool) -> tuple[float, KernelTerm]:
        """The loss and the term, after its metric is stretched along each input and, if `rotate`, across them."""
        width = len(start.metric)
        free = ~np.eye(width, dtype=bool) & rotate

        def term(parameters: Array) -> KernelTerm:
            mixing = np.eye(width)
            mixing[free] = parameters[width:]
            return replace(start, metric=np.exp(parameters[:width, None]) * start.metric @ mixing)

        def objective(parameters: Array) -> tuple[float, Array]:
            loss, by_metric = self.loss(own := term(parameters))
            by_mixing = (np.exp(parameters[:width, None]) * start.metric).T @ by_metric
            return loss, np.concatenate([(by_metric * own.metric).sum(axis=1), by_mixing[free]])

        count, options = width + free.sum(), {"maxfun": steps, "ftol": 1e-3}
        # With bounds on both sides, the first step would be as long as the gradient.
        bounds = [(None, 4)] * count
        found = optimize.minimize(objective, np.zeros(count), jac=True, bounds=bounds, options=options)
        return found.fun, term(found.x)

    def best_term(self, centres: Array, rotate: bool) -> KernelTerm:
        """Screen each shape at a few lengths, and tune the best."""
        terms, width = self.expansion.terms, self.x.shape[1]
        metric = terms[-1].metric if terms else np.eye(width) / np.sqrt(width)
        size = len(self.x) * len(centres) * (len(self.span) + len(centres) + 500)
        steps = int(np.clip(EFFORT / size, 3, MOST_STEPS))
        lengths = [KernelTerm("matern52", centres, metric * factor) for factor in (0.5, 1.5, 5)]
        start = min(lengths, key=lambda term: self.loss(term)[0])
        shaped = [replace(start, shape=shape) for shape in SHAPES]
        if rotate:
            shaped = [min(shaped, key=lambda term: self.loss(term)[0])]
        return min((self.tuned(term, steps, rotate) for term in shaped), key=lambda found: found[0])[1]


class Approximand(Protocol):
    """What is to be approximated. Points are (n, width), and their values (n, outputs)."""

    def runs(self) -> tuple[Array, Array]:
        """Where its own kernels are centred, the most important first, and its values there."""

    def sample(self, count: int) -> tuple[Array, Array]:
        """New points and their values."""

    def importance(self, y: Array) -> Array:
        """(n, 1): the weight of an error at each of these values."""

    def errors(self, y: Array, approximation: Array) -> Array:
        """(n,)"""


def refinements(goal: Approximand, rng: np.random.Generator) -> Iterator[tuple[float, Expansion]]:
    """Expansions with ever more terms, each with its largest error, on new points as well as those it was fitted to."""
    runs, at_runs = goal.runs()
    x, y = map(np.vstack, zip((runs, at_runs), goal.sample(FEWEST_POINTS), strict=True))
    terms: list[KernelTerm] = []
    while True:
        expansion = LeastSquares(terms, x, y, goal.importance(y)).expansion
        used, fitted = expansion.centres, len(x)
        x, y = map(np.vstack, zip((x, y), goal.sample(max(TRIED_POINTS * used, FEWEST_POINTS)), strict=True))
        errors = goal.errors(y, expansion(x))
        yield float(errors.max()), expansion
        if len(terms) == MOST_TERMS:
            return
        on_runs = not terms or (len(terms) < RUN_TERMS and used + len(runs) <= RUN_CENTRES)
        count = min(len(runs) if on_runs else max(used // 2, SMALLEST_TERM), LARGEST_TERM)
        # Drawn in proportion to the squared error: the very worst points would all lie in one place.
        order = np.argsort(rng.exponential(size=len(x)) / (errors**2 + 1e-300))
        centres = runs[:count] if on_runs else x[order[:count]]
        added = order[order >= fitted][: max(FITTED_POINTS * (used + count) - fitted, FEWEST_POINTS // 4)]
        x, y = (np.vstack([array[:fitted], array[added]]) for array in (x, y))
        terms.append(LeastSquares(terms, x, y, goal.importance(y)).best_term(centres, rotate=not on_runs))
