"""The variational bound of a chain of Gaussian processes, f_l(x) = g_l(x, f_(l-1)(x)).

A layer's inducing variables h are its values at the runs of the layers above, at inputs that the layers below have
drawn. Given those inputs it is an exact Gaussian process, so its own runs y_l are integrated out, and

    log p(y) >= sum over l of E_q[log p(y_l | h_(l-1)) - KL(q(h_l | h_(l-1)) || p(h_l | y_l, h_(l-1)))].

q(h_l | h_(l-1)) is that prior conditioned on a pseudo-observation of each h, whose value and precision are the
variational parameters. Layers thus stay correlated, and runs without noise are interpolated. With one layer the bound
is the exact likelihood. Upper layers' hyperparameters have an independent Gaussian q as well.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from mfbo.arrays import Array
from mfbo.gp.problem import noise_prior
from mfbo.models.deep.algebra import factors, log_prior, times, transposed
from mfbo.models.deep.kernels import LayerKernel

NOISE_PRIOR = noise_prior(1)


@dataclass(frozen=True, eq=False)
class Layer:
    """`x` is the features of its own runs, then of those above. A hidden layer has no runs, and its noise passes on."""

    kernel: LayerKernel
    x: Array
    y: Array
    #: For each row: the variance of its known noise, and whether the inferred noise applies to it.
    known_noise: Array
    inferred: Array

    @property
    def above(self) -> int:
        return len(self.x) - len(self.y)

    def noise(self, log_noise: Any) -> Any:
        """(rows,) variances."""
        return self.known_noise + self.inferred * anp.exp(2 * log_noise)


class LayerParameters(NamedTuple):
    """One layer's variational parameters."""

    hyperparameters: Any
    log_spreads: Any
    log_noise: Any
    pseudo_values: Any
    log_precisions: Any


class StandardDraws(NamedTuple):
    """Standard normal numbers for one layer, a row per sample."""

    hyperparameters: Array
    values: Array


@dataclass(frozen=True, eq=False)
class DrawnLayer:
    """A layer given each of s samples of its inputs, values and hyperparameters: a stack of exact Gaussian processes.

    An array that all samples share has a first axis of length 1.
    """

    layer: Layer
    hyperparameters: Any
    below: Any
    #: The inverse Cholesky factor of the rows' covariance, and that times their values less the prior mean.
    whitener: Any
    whitened: Any
    #: (s, above)
    values: Any
    #: (s,) its term of the bound.
    term: Any

    def pick(self, samples: Any) -> "DrawnLayer":
        stacks = {name: stack for name, stack in vars(self).items() if isinstance(stack, np.ndarray) and len(stack) > 1}
        return replace(self, **{name: stack[samples] for name, stack in stacks.items()})

    def _project(self, x: Array, f: Any) -> Array:
        return self.whitener @ self.layer.kernel.matrix(self.hyperparameters, self.layer.x, self.below, x, f)

    def moments(self, x: Array, f: Any) -> tuple[Array, Array]:
        """Means and variances, each (..., s, n), where the layer below is f."""
        kernel, projected = self.layer.kernel, self._project(x, f)
        mean = kernel.mean(x, f) + (self.whitened[:, None] @ projected)[..., 0, :]
        variance = kernel.diagonal(self.hyperparameters, x, f) - np.einsum("...rn,...rn->...n", projected, projected)
        return mean, np.broadcast_to(np.maximum(variance, 1e-14), mean.shape)

    def covariance(self, x: Array, f: Any, other_x: Array, other_f: Any) -> Array:
        left = self._project(x, f)
        right = left if other_x is x else self._project(other_x, other_f)
        return self.layer.kernel.matrix(self.hyperparameters, x, f, other_x, other_f) - left.mT @ right


def standard_draws(layers: Sequence[Layer], count: int, rng: np.random.Generator) -> list[StandardDraws]:
    """With exact means and variances, and no correlation where `count` allows. One sample is the centre."""

    def standardised(size: int) -> Array:
        if count == 1:
            return np.zeros((1, size))
        draws = rng.standard_normal((count, size))
        draws -= draws.mean(axis=0)
        groups = [np.linalg.qr(draws[:, start : start + count - 1]) for start in range(0, max(size, 1), count - 1)]
        return np.sqrt(count) * np.hstack([columns * np.sign(triangle.diagonal()) for columns, triangle in groups])

    sizes = [(len(layer.kernel.prior), layer.above) for layer in layers]
    parts = iter(np.split(standardised(int(np.sum(sizes))), np.cumsum(sizes)[:-1], axis=1))
    return [StandardDraws(next(parts), next(parts)) for _ in layers]


def _log_diagonal(matrices: Any, count: int) -> Any:
    return anp.sum(anp.log(matrices[:, np.arange(count), np.arange(count)]), axis=1)


def draw_layers(
    layers: Sequence[Layer], parameters: Sequence[LayerParameters], draws: Sequence[StandardDraws]
) -> Iterator[DrawnLayer]:
    """Draw from q, layer by layer. autograd can differentiate this."""
    below = None
    for layer, q, normal in zip(layers, parameters, draws, strict=True):
        kernel, own, count = layer.kernel, len(layer.y), len(normal.values)
        hyperparameters = q.hyperparameters[None]
        if kernel.uncertain:
            hyperparameters = hyperparameters + anp.exp(q.log_spreads) * normal.hyperparameters
        matrix = kernel.matrix(hyperparameters, layer.x, below, layer.x, below)
        both = factors(matrix + layer.noise(q.log_noise) * np.eye(len(layer.x)))
        factor, whitener, mean = both[0], both[1], kernel.mean(layer.x, below)
        whitened = times(whitener[:, :own, :own], layer.y - mean[:, :own])
        term = -0.5 * (anp.sum(whitened**2, axis=1) + own * np.log(2 * np.pi)) - _log_diagonal(factor, own)
        values = np.empty((count, 0))
        if layer.above:
            # h = expected + root v, where v is standard normal under the prior.
            expected, root = mean[:, own:] + times(factor[:, own:, :own], whitened), factor[:, own:, own:]
            inducing, divergence = _tilted(expected, root, q, normal.values)
            values, term = expected + times(root, inducing), term - divergence
            whitened = anp.concatenate([whitened + np.zeros((count, 1)), inducing], axis=1)
        yield DrawnLayer(layer, hyperparameters, below, whitener, whitened, values, term)
        below = values


def _tilted(expected: Any, root: Any, q: LayerParameters, normal: Array) -> tuple[Any, Any]:
    """Draws of v given the pseudo-observations, and their divergence from the standard normal."""
    size, weights = normal.shape[1], anp.exp(q.log_precisions / 2)
    seen = transposed(root) * weights
    inverse = factors(np.eye(size) + anp.matmul(seen, transposed(seen)))[1]
    spread = transposed(inverse)
    mean = times(spread, times(inverse, times(seen, weights * (q.pseudo_values - expected))))
    divergence = 0.5 * (anp.sum(mean**2, axis=1) + anp.sum(inverse**2, axis=(1, 2)) - size) - _log_diagonal(
        inverse, size
    )
    return mean + times(spread, normal), divergence


def objective(layers: Sequence[Layer], parameters: Sequence[LayerParameters], draws: Sequence[StandardDraws]) -> Any:
    """The bound with the hyperparameters' prior and q's entropy over them, up to a constant."""
    total = 0.0
    for q, drawn in zip(parameters, draw_layers(layers, parameters, draws), strict=True):
        total = total + anp.mean(drawn.term) + log_prior(drawn.layer.kernel.prior, drawn.hyperparameters)
        total = total + log_prior(NOISE_PRIOR, q.log_noise[None])
        if drawn.layer.kernel.uncertain:
            total = total + anp.sum(q.log_spreads)
    return total
