"""The covariance among series, each of which is one output at one level: series = output * levels + level."""

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.kernels import Latent, Pullback
from mfbo.gp.priors import Prior


class Mixing:
    """W = [A, diag(exp(d))]: free weights on `rank` common latent functions, and one of its own for each series."""

    def __init__(self, outputs: int, levels: int, rank: int, varies: Array, runs: Array) -> None:
        """`varies` and `runs` say of each series whether its runs differ, and how many it has."""
        self.count, self.levels, self.rank = outputs * levels, levels, rank
        self.latent_count = rank + self.count
        self.blocks = {"weights": self.count * rank, "log_own_scale": self.count}
        # A level's weights are those of its output's first level plus a change, which ties in a level with few runs.
        first = np.arange(self.count) % levels == 0
        self.sums = np.eye(self.count) + np.kron(np.eye(outputs), np.outer(np.arange(levels) > 0, first[:levels]))
        # Equal runs show no link to the others, and would drive their own variance, and every interval, to zero.
        self._linked = (varies | (runs < 2))[:, None] * self.sums
        # A few runs are explained by any weights, which is no sign that the series has nothing of its own.
        least_log_scale = np.maximum(np.take([0.5, 0.5, 0, -1, -2, -7], runs, mode="clip"), -7 * varies)
        width, freedom = np.where(first, [[0.7], [10.0]], [[0.4], [2.0]]).repeat(rank, axis=1)
        self.prior = Prior.join(
            [
                Prior.of(self.count * rank, 0.0, width, (-1e3, 1e3), freedom),
                Prior.of(self.count, np.log(0.1), 1.2, (least_log_scale, 7.0), freedom=4),
            ]
        )

    def matrix(self, parameters: Array) -> Array:
        """W, (series, latents)"""
        free, own = np.split(parameters, [self.count * self.rank])
        return np.hstack([self._linked @ free.reshape(self.count, self.rank), np.diag(np.exp(own))])

    def gradient(self, parameters: Array, by_matrix: Array) -> Array:
        """dL/dW -> dL/dparameters"""
        by_own = by_matrix[:, self.rank :].diagonal() * np.exp(parameters[-self.count :])
        return np.concatenate([(self._linked.T @ by_matrix[:, : self.rank]).ravel(), by_own])

    def resembling(self, correlations: Array) -> Array:
        """The free parameters that come nearest to these correlations between the series."""
        variances, directions = np.linalg.eigh(correlations)
        return np.linalg.solve(self.sums, (directions * np.sqrt(np.abs(variances)))[:, ::-1][:, : self.rank]).ravel()

    def members(self, levels: Array) -> Array:
        """(n, series): which series each row belongs to."""
        return levels[:, None] == np.arange(self.count)

    def touches(self, levels: Array) -> Array:
        return np.hstack([np.ones((len(levels), self.rank), bool), self.members(levels)])

    def weights(self, parameters: Array, levels: Array) -> Array:
        return self.matrix(parameters)[levels.astype(int)]

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        return self.gradient(parameters, self.members(levels).T @ sensitivity)


class Intrinsic(LinearCovariance):
    """The intrinsic model, B[a, b] k(x, x') with B = W W': every latent function has the same kernel."""

    loading: Mixing

    def __init__(self, loading: Mixing, latent: Latent) -> None:
        super().__init__(loading, [latent])
        self.latent, (self.shared,) = latent, self.slices
        self.latents, self.slices = [latent] * loading.latent_count, self.slices * loading.latent_count

    def between_series(self, parameters: Array) -> Array:
        """B"""
        weights = self.loading.matrix(parameters[self.mixing])
        return weights @ weights.T

    def gradient(self, parameters: Array, by_series: Array, by_latent: Array) -> Array:
        """From a symmetric dL/dB and the gradient by the kernel's parameters."""
        own = parameters[self.mixing]
        return np.concatenate([self.loading.gradient(own, 2 * by_series @ self.loading.matrix(own)), by_latent])

    def matrix(self, parameters: Array, x: Array, levels: Array, other_x: Array, other_levels: Array) -> Array:
        between = self.between_series(parameters)[np.ix_(levels.astype(int), other_levels.astype(int))]
        return between * self.latent.matrix(parameters[self.shared], x, other_x)

    def differentiable(self, parameters: Array, x: Array, levels: Array, spans: list[slice]) -> tuple[Array, Pullback]:
        between = self.between_series(parameters)[np.ix_(levels.astype(int), levels.astype(int))]
        block, inner = self.latent.differentiable(parameters[self.shared], x)

        def pullback(sensitivity: Array) -> Array:
            members = self.loading.members(levels).astype(float)
            return self.gradient(parameters, members.T @ (sensitivity * block) @ members, inner(sensitivity * between))

        return between * block, pullback
