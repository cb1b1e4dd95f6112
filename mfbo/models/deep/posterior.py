"""The posterior of a deep Gaussian process: an equal mixture, over draws from q, of chains of exact Gaussian processes.

Within a chain, a layer's uncertainty passes through the next by Gauss-Hermite quadrature. Between different points, the
chains' covariance has the correlations of the chain at the centre of q, scaled to those variances.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.kriging import BLOCK, joined
from mfbo.gp.limits import check_sample
from mfbo.gp.mixture import Marginals
from mfbo.gp.posterior import Posterior, mixture_moments
from mfbo.models.deep.algebra import posterior_root
from mfbo.models.deep.in_gpy import layer_in_gpy
from mfbo.models.deep.jumps import Jumps
from mfbo.models.deep.network import LayerParameters, draw_layers, standard_draws
from mfbo.models.deep.problem import DeepProblem

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
WEIGHTS /= WEIGHTS.sum()
#: A distribution has this many paths through each chain, and this share of their variance smooths them.
PATHS = 8
SMOOTHING = 0.1


class DeepPosterior(Posterior):
    """`origin` holds the seed of its draws, and how many upper runs there were at the last search from scratch."""

    def __init__(self, problem: DeepProblem, parameters: list[LayerParameters], origin: dict[str, int]) -> None:
        self.problem, self.parameters, self.origin = problem, parameters, origin
        layers, rng = problem.layers, np.random.default_rng(origin["seed"])
        self.count = int(np.clip(6000 // max(len(problem.upper), 1), 8, 48))
        self.chains = [*draw_layers(layers, parameters, standard_draws(layers, self.count, rng))]
        self.centre = [*draw_layers(layers, parameters, standard_draws(layers, 1, rng))]
        lengthscales = parameters[0].hyperparameters[1:]
        owners = np.unique(problem.training.space.owners, return_inverse=True)[1]
        self.jumps = Jumps(self.centre, np.exp(lengthscales)[owners]) if problem.hidden else None
        # Each chain has a path in each of PATHS equally likely strata, and together they cover every stratum finely.
        strata = np.arange(PATHS * self.count).reshape(PATHS, self.count)
        paths = (rng.permuted(rng.permuted(strata, axis=1), axis=0) for _ in layers)
        self._paths = [special.ndtri((path[..., None] + 0.5) / strata.size) for path in paths]
        self._paths = [path / path.std() for path in self._paths]

    @property
    def state(self) -> dict[str, Any]:
        return self.problem.describe(self.parameters) | {"origin": self.origin}

    @property
    def lower_bound(self) -> float:
        """On the log likelihood of the standardised runs, averaged over the hyperparameters' q."""
        return float(sum(drawn.term.mean() for drawn in self.chains))

    @property
    def gp(self) -> list[Any]:
        """A GPy model per layer at the centre of q, of what it adds to the one below; None if it has no rows."""
        return [layer_in_gpy(drawn, q) for drawn, q in zip(self.centre, self.parameters, strict=True)]

    def _layer(self, level: float) -> int:
        return int(level) + self.problem.hidden

    def _blocks(self, x: Array, copies: int) -> Iterator[Array]:
        size = max(BLOCK // (copies * self.count * max(len(self.problem.upper), 4)), 32)
        return (x[start : start + size] for start in range(0, max(len(x), 1), size))

    def _passed_noise(self, k: int, noisy: bool) -> float:
        hidden = noisy and k < self.problem.hidden and self.problem.layers[k].inferred.any()
        return float(np.exp(2 * self.parameters[k].log_noise[0])) if hidden else 0.0

    def _first(self, x: Array) -> tuple[Array, Array]:
        mean, variance = self.chains[0].moments(x, None)
        return mean, variance if self.jumps is None else variance + self.jumps.variance(x)

    def _through(self, x: Array, last: int, noisy: bool = False) -> tuple[Array, Array]:
        """Up to layer `last`: each chain's means (s, n, layers), and their covariances (s, n, layers, layers)."""
        means, roots = np.empty((self.count, len(x), last + 1)), np.zeros((self.count, len(x), last + 1, last + 1))
        mean, variance = self._first(x)
        means[..., 0], roots[..., 0, 0] = mean, np.sqrt(variance + self._passed_noise(0, noisy))
        for k in range(1, last + 1):
            deviation = np.linalg.norm(roots[..., k - 1, :], axis=-1)
            at_nodes, variance = self.chains[k].moments(x, means[..., k - 1] + deviation * NODES[:, None, None])
            means[..., k] = np.tensordot(WEIGHTS, at_nodes, 1)
            at_nodes -= means[..., k]
            linear = np.tensordot(WEIGHTS * NODES, at_nodes, 1)
            rest = np.tensordot(WEIGHTS, variance + (at_nodes - linear * NODES[:, None, None]) ** 2, 1)
            roots[..., k, :] = (linear / deviation)[..., None] * roots[..., k - 1, :]
            roots[..., k, k] = np.sqrt(rest + self._passed_noise(k, noisy))
        return means, roots @ roots.mT

    def _mixed(self, x: Array, last: int, noisy: bool = False) -> tuple[Array, Array]:
        """As `_through`, for any number of points, with the chains' covariances averaged."""
        pieces = (self._through(block, last, noisy) for block in self._blocks(x, len(NODES)))
        means, within = zip(*((means, covariances.mean(axis=0)) for means, covariances in pieces), strict=True)
        return np.concatenate(means, axis=1), np.concatenate(within)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        chosen, (offsets, scales) = [*map(self._layer, levels)], self.problem.scaling.at(levels)
        pieces = (mixture_moments(*self._through(block, max(chosen))) for block in self._blocks(x, len(NODES)))
        mean, covariance = joined(pieces)
        return offsets + scales * mean[:, chosen], covariance[:, chosen][:, :, chosen] * np.outer(scales, scales)

    def _side(self, x: Array, last: int) -> tuple[Array, Array, list[Any]]:
        """Layer `last`'s factors: of the chains' differences, and by layer; then the central chain's inputs."""
        means, within = self._mixed(x, last)
        diagonal = np.arange(last + 1)
        within[:, diagonal, diagonal] *= 1 + 1e-12
        loadings = np.linalg.cholesky(within)[:, last]
        inputs: list[Any] = [None]
        for k in diagonal:
            mean, variance = self.centre[k].moments(x, inputs[-1])
            loadings[:, k] /= np.sqrt(variance[0])
            inputs.append(mean)
        return (means[..., last] - means[..., last].mean(axis=0)) / np.sqrt(self.count), loadings, inputs

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        left = self._side(x, self._layer(level))
        right = left if other_x is x and other_level == level else self._side(other_x, self._layer(other_level))
        total = left[0].T @ right[0]
        for k in range(self._layer(min(level, other_level)) + 1):
            central = self.centre[k].covariance(x, left[2][k], other_x, right[2][k])[0]
            total += left[1][:, k, None] * central * right[1][:, k]
        return total * self.problem.scaling.at([level, other_level])[1].prod()

    @cached_property
    def _hidden_noise(self) -> float:
        """What the hidden layers' noise adds to a typical run's variance, standardised."""
        x, last = self.problem.training.x[:200], self.problem.hidden
        noisy, clean = (self._mixed(x, last, noisy)[1][:, last, last].mean() for noisy in (True, False))
        return max(float(noisy - clean), 0.0)

    def _last_noise(self, level: float) -> float:
        if level == 0 and self.problem.settled is not None:
            return self.problem.settled.noise_variance(0) * float(self.problem.scaling.scales[0]) ** 2
        log_noise = np.concatenate([q.log_noise for q in self.parameters[self.problem.hidden :]])
        return self.problem.linear.noise_variance(log_noise, level)

    def noise_variance(self, level: float) -> float:
        hidden = self._hidden_noise * float(self.problem.scaling.scales[0]) ** 2 if self.problem.hidden else 0.0
        return self._last_noise(level) + hidden

    def distributions(self, x: Array, level: float, noisy: bool = False) -> Iterator[Marginals]:
        """The distribution of `level`, or of a `noisy` run of it, at successive blocks of `x`."""
        offset, scale = self.problem.scaling.at(level)
        for block in self._blocks(x, PATHS):
            mean, variance = (part[None] for part in self._first(block))
            for k in range(self._layer(level)):
                below = mean + np.sqrt(variance + self._passed_noise(k, noisy)) * self._paths[k]
                mean, variance = self.chains[k + 1].moments(block, below)
            variance = scale**2 * (variance + SMOOTHING * mean.var(axis=0)) + noisy * self._last_noise(level)
            mean = offset + scale * (mean.mean(axis=0) + np.sqrt(1 - SMOOTHING) * (mean - mean.mean(axis=0)))
            yield Marginals(np.array(1 / len(mean) / self.count), np.concatenate(mean), np.concatenate(variance))

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return np.hstack([marginals.quantiles(probabilities) for marginals in self.distributions(x, level)])

    def run_quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        return np.hstack([marginals.quantiles(probabilities) for marginals in self.distributions(x, level, noisy=True)])

    def trace(self, x: Array, last: int, count: int, rng: np.random.Generator) -> Array:
        """(layers, count, n) joint draws of every layer up to `last`, standardised."""
        check_sample(len(x))
        traces = np.empty((last + 1, count, len(x)))
        size = max(8 * BLOCK // (len(x) + len(self.problem.upper) + 1) ** 2, 1)
        samples = rng.integers(self.count, size=count)
        mean, variance = self._first(x)
        traces[0] = np.broadcast_to(mean, (self.count, len(x)))[samples]
        shared = not self.chains[0].layer.kernel.uncertain
        for chain in [0] if shared else np.unique(samples):
            own = shared | (samples == chain)
            (root,) = _roots(self.chains[0].pick([chain]).covariance(x, None, x, None))
            root *= np.sqrt(variance[chain] / (root**2).sum(axis=1))[:, None]
            traces[0, own] += rng.standard_normal((own.sum(), len(x))) @ root.T
        for k in range(1, last + 1):
            for start in range(0, count, size):
                some = slice(start, start + size)
                drawn, below = self.chains[k].pick(samples[some]), traces[k - 1, some]
                scatter = _roots(drawn.covariance(x, below, x, below)) @ rng.standard_normal((*below.shape, 1))
                traces[k, some] = drawn.moments(x, below)[0] + scatter[..., 0]
        return traces

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        offset, scale = self.problem.scaling.at(level)
        return offset + scale * self.trace(x, self._layer(level), count, rng)[-1]


def _roots(covariances: Array) -> Array:
    return np.array([posterior_root(covariance) for covariance in covariances]) if covariances.size else covariances
