"""The covariance of every linear model: k((x, a), (x', b)) = sum over q of W[a, q] W[b, q] k_q(x, x')."""

from collections.abc import Callable, Sequence
from typing import Any

import GPy
import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kernels import Latent, Pullback
from mfbo.gp.kriging import BLOCK, blocks
from mfbo.gp.loadings import Loading
from mfbo.gp.parts import GPyPart
from mfbo.gp.priors import Prior

#: For slopes along the features, which span about one.
STEP = 1e-4


class LinearCovariance:
    """Pure functions of one parameter vector: the loading's, then each latent function's.

    Each latent kernel is built only on the span of rows that it touches, so rows sorted by level are quickest.
    """

    def __init__(self, loading: Loading, latents: Sequence[Latent]) -> None:
        self.loading, self.latents = loading, latents
        priors = [loading.prior, *(latent.prior for latent in latents)]
        self.prior = Prior.join(priors)
        ends = np.cumsum([len(prior) for prior in priors]).tolist()
        self.mixing, *self.slices = (slice(end - len(prior), end) for end, prior in zip(ends, priors, strict=True))
        self._spans: tuple[bytes, list[slice]] | None = None

    def weights(self, parameters: Array, levels: Any) -> Array:
        return self.loading.weights(parameters[self.mixing], np.asarray(levels, dtype=float))

    def spans(self, levels: Array) -> list[slice]:
        """For each latent function, the rows that it can touch."""
        # A search asks about the same runs hundreds of times.
        if (latest := self._spans) is None or latest[0] != levels.tobytes():
            touched = [np.flatnonzero(column) for column in self.loading.touches(levels).T]
            spans = [slice(rows[0], rows[-1] + 1) if len(rows) else slice(0, 0) for rows in touched]
            latest = self._spans = levels.tobytes(), spans
        return latest[1]

    def matrix(self, parameters: Array, x: Array, levels: Array, other_x: Array, other_levels: Array) -> Array:
        total = np.zeros((len(x), len(other_x)))
        left, right = self.weights(parameters, levels), self.weights(parameters, other_levels)
        for q, (rows, columns) in enumerate(zip(self.spans(levels), self.spans(other_levels), strict=True)):
            if rows.stop and columns.stop:
                # A few rows at a time, since large temporaries are paged in afresh.
                step = max(BLOCK // (columns.stop - columns.start), 256)
                for own in (slice(start, min(start + step, rows.stop)) for start in range(rows.start, rows.stop, step)):
                    block = self.latents[q].matrix(parameters[self.slices[q]], x[own], other_x[columns])
                    block = block * right[columns, q]
                    total[own, columns] += np.multiply(block, left[own, q, None], out=block)
        return total

    def times(self, parameters: Array, x: Array, levels: Array, other_x: Array, level: float, vector: Array) -> Array:
        """`vector` @ `matrix`, for very many `other_x` at one `level`."""
        shares, total = self.weights(parameters, levels) * self.weights(parameters, [level]), np.zeros(len(other_x))
        for latent, part, own in zip(self.latents, self.slices, vector * shares.T, strict=True):
            if own.any():
                pieces = blocks(other_x, len(x), BLOCK // 2)
                total += np.concatenate([latent.matrix(parameters[part], piece, x) @ own for piece in pieces])
        return total

    def latent_variances(self, parameters: Array, x: Array) -> Array:
        """(n, latents)"""
        pairs = zip(self.latents, self.slices, strict=True)
        return np.column_stack([latent.diagonal(parameters[part], x) for latent, part in pairs])

    def diagonal(self, parameters: Array, x: Array, levels: Array) -> Array:
        return (self.weights(parameters, levels) ** 2 * self.latent_variances(parameters, x)).sum(axis=1)

    def differentiable(self, parameters: Array, x: Array, levels: Array, spans: list[slice]) -> tuple[Array, Pullback]:
        """The matrix among the rows, and the map from a symmetric dL/dK to dL/dparameters."""
        weights, total, kept = self.weights(parameters, levels), np.zeros((len(x), len(x))), []
        for q, rows in enumerate(spans):
            if rows.stop:
                block, inner = self.latents[q].differentiable(parameters[self.slices[q]], x[rows])
                products = weights[rows, q, None] * weights[rows, q]
                total[rows, rows] += products * block
                kept.append((q, rows, block, products, inner))

        def pullback(sensitivity: Array) -> Array:
            gradient, by_weight = np.zeros(len(parameters)), np.zeros_like(weights)
            for q, rows, block, products, inner in kept:
                gradient[self.slices[q]] = inner(sensitivity[rows, rows] * products)
                by_weight[rows, q] = 2 * (sensitivity[rows, rows] * block) @ weights[rows, q]
            gradient[self.mixing] = self.loading.pullback(parameters[self.mixing], levels, by_weight)
            return gradient

        return total, pullback


class LinearKernel(GPyPart, GPy.kern.Kern):
    """A `LinearCovariance` as a GPy kernel. X is the features with the level last; its last `labels` have no slope."""

    def __init__(self, covariance: LinearCovariance, input_dim: int, parameters: Array, labels: int = 1) -> None:
        super().__init__(input_dim, None, "levels")
        self.covariance, self.labels = covariance, labels
        #: What `K` worked out that `update_gradients_full` needs: its X, its parameters and its pullback.
        self._kept: list[tuple[Array, bytes, Pullback]] = []
        own = dict(enumerate(dict.fromkeys((part.start, part.stop) for part in covariance.slices)))
        sizes = covariance.loading.blocks | {f"latent_{q}": stop - start for q, (start, stop) in own.items()}
        self.link_blocks(sizes, parameters)

    def _slice_X(self, X: Array) -> Array:
        # GPy caches its slices by identity, so an array that was changed in place would keep its old values.
        return X

    def _differentiable(self, X: Array) -> tuple[Array, Pullback]:
        return self.covariance.differentiable(self.param_array, X[:, :-1], X[:, -1], self.covariance.spans(X[:, -1]))

    def K(self, X: Array, X2: Array | None = None) -> Array:
        if X2 is not None:
            return self.covariance.matrix(self.param_array, X[:, :-1], X[:, -1], X2[:, :-1], X2[:, -1])
        matrix, pullback = self._differentiable(X)
        self._kept[:] = [(X, self.param_array.tobytes(), pullback)]
        return matrix

    def Kdiag(self, X: Array) -> Array:
        return self.covariance.diagonal(self.param_array, X[:, :-1], X[:, -1])

    def update_gradients_full(self, dL_dK: Array, X: Array, X2: Array | None = None) -> None:
        points, parameters, pullback = self._kept.pop() if self._kept else (None, None, None)
        if X2 is not None:
            X, dL_dK = np.vstack([X, X2]), np.pad(dL_dK, [(0, len(X2)), (len(X), 0)])
        if pullback is None or points is not X or parameters != self.param_array.tobytes():
            pullback = self._differentiable(X)[1]
        self.gradient[:] = pullback((dL_dK + dL_dK.T) / 2)

    def update_gradients_diag(self, dL_dKdiag: Array, X: Array) -> None:
        total = np.zeros(self.size)
        for rows in np.array_split(np.arange(len(X)), 1 + len(X) // 64):
            total += self._differentiable(X[rows])[1](np.diag(np.ravel(dL_dKdiag)[rows]))
        self.gradient[:] = total

    def _slopes(self, X: Array, total: Callable[[Array], Array]) -> Array:
        """Of one `total` per row, by central differences, which serve every latent kernel alike."""
        slopes = np.zeros(X.shape)
        for column, step in enumerate(STEP * np.eye(X.shape[1])[: -self.labels]):
            slopes[:, column] = (total(X + step) - total(X - step)) / (2 * STEP)
        return slopes

    def gradients_X(self, dL_dK: Array, X: Array, X2: Array | None = None) -> Array:
        weights, other = (dL_dK + dL_dK.T, X) if X2 is None else (dL_dK, X2)
        return self._slopes(X, lambda moved: (weights * self.K(moved, other)).sum(axis=1))

    def gradients_X_diag(self, dL_dKdiag: Array, X: Array) -> Array:
        return self._slopes(X, lambda moved: dL_dKdiag * self.Kdiag(moved))
