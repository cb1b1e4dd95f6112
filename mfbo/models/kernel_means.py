"""Integrals of a posterior over the inputs' distribution.

A squared-exponential kernel is a product over inputs, and each factor has a closed-form mean under a uniform, a normal
or a discrete distribution. A Matérn kernel is a mixture of them, k(r) = E exp(-r² / 2s) with s ~ Gamma(nu, 1 / nu),
so its means are the same closed forms summed over s. Anything else is averaged over Sobol points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from mfbo.arrays import Array
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.kernels import Latent, Stationary
from mfbo.gp.posterior import Linked, Posterior
from mfbo.gp.problem import LinearProblem
from mfbo.space import Pool, Real, Space
from mfbo.space.copula import CorrelatedSpace
from mfbo.space.variables import Distribution, Variable

#: The standard deviation of a normal input's feature, whose 1% and 99% points are 0 and 1.
SPREAD = 0.5 / special.ndtri(0.99)
#: A discrete input with more values than this is not summed exactly.
MOST_ATOMS = 256


class NormalScores(Distribution):
    """A continuous input that models see as if it were normal, which tames its tails and makes kernel means exact."""

    def features(self, values: Array) -> Array:
        return 0.5 + SPREAD * special.ndtri(np.clip(self.frozen.cdf(values), 1e-15, 1 - 1e-15))[:, None]


def _family(variable: Variable) -> str | None:
    if isinstance(variable, Distribution) and hasattr(variable.frozen.dist, "pdf"):
        return "norm" if isinstance(variable, NormalScores) else variable.frozen.dist.name
    return "uniform" if isinstance(variable, Real) and not variable.step else None


def with_normal_scores(space: Space) -> Space:
    """The same space, with each continuous input either uniform or normal in its features."""
    if all(_family(variable) in ("uniform", "norm", None) for variable in space.variables):
        return space
    variables = [
        NormalScores(v.frozen) if isinstance(v, Distribution) and _family(v) not in ("uniform", "norm", None) else v
        for v in space.variables
    ]
    named = dict(zip(space.names, variables, strict=True))
    if isinstance(space, CorrelatedSpace):
        return CorrelatedSpace(named, space.named, space.factor)
    return Space(named, space.named)


class Uniform:
    """Means of exp(-|x - X|² / 2 l²) for several l: `once` (n, lengths) over X, and `twice` (lengths,) over both."""

    def once(self, x: Array, lengths: Array) -> Array:
        scale = np.sqrt(2) * lengths
        return np.sqrt(np.pi) / 2 * scale * (special.erf((1 - x) / scale) + special.erf(x / scale))

    def twice(self, lengths: Array) -> Array:
        scale = np.sqrt(2) * lengths
        return np.sqrt(np.pi) * scale * special.erf(1 / scale) + scale**2 * np.expm1(-1 / scale**2)


class Normal:
    def once(self, x: Array, lengths: Array) -> Array:
        total = lengths**2 + SPREAD**2
        return lengths / np.sqrt(total) * np.exp(-0.5 * (x - 0.5) ** 2 / total)

    def twice(self, lengths: Array) -> Array:
        return lengths / np.sqrt(lengths**2 + 2 * SPREAD**2)


@dataclass(frozen=True, eq=False)
class Atoms:
    features: Array
    masses: Array

    def once(self, x: Array, lengths: Array) -> Array:
        distinct, rows = np.unique(x, axis=0, return_inverse=True)
        squared = cdist(distinct, self.features, "sqeuclidean")
        return np.column_stack([np.exp(-0.5 * squared / length**2) @ self.masses for length in lengths])[rows]

    def twice(self, lengths: Array) -> Array:
        return self.masses @ self.once(self.features, lengths)


#: The distribution of one input's features.
Marginal = Uniform | Normal | Atoms


def _marginal(variable: Variable) -> Marginal | None:
    if (family := _family(variable)) is not None:
        return Uniform() if family == "uniform" else Normal() if family == "norm" else None
    if isinstance(variable, Distribution):
        low, high = variable.from_unit(np.array([0.0, 1.0]))
        if not high - low < MOST_ATOMS:
            return None
        values = np.arange(low, high + 0.5)
        masses = variable.frozen.pmf(values)
        return Atoms(variable.features(values), masses) if abs(masses.sum() - 1) < 1e-12 else None
    if variable.size > MOST_ATOMS:
        return None
    values = variable.from_unit((np.arange(variable.size) + 0.5) / variable.size)
    return Atoms(variable.features(values), np.full(len(values), 1 / len(values)))


@cache
def _mixture(shape: str) -> tuple[Array, Array]:
    """Multiples of the lengthscale, and their weights. The trapezoid rule in log s is exact to about 1e-11."""
    if shape == "rbf":
        return np.ones(1), np.ones(1)
    smoothness = {"matern32": 1.5, "matern52": 2.5}[shape]
    logs = np.arange(-26 / smoothness, 3.3, 0.3)
    weights = np.exp(smoothness * (logs - np.exp(logs)))
    return np.exp(logs / 2), weights / weights.sum()


class Measure:
    """The distribution of a space's features."""

    def __init__(self, space: Space) -> None:
        self.space = space

    @cached_property
    def columns(self) -> list[list[int]]:
        """Each input's features."""
        return [np.flatnonzero(self.space.owners == j).tolist() for j in range(self.space.dim)]

    @cached_property
    def _marginals(self) -> list[Marginal] | None:
        if isinstance(self.space, Pool | CorrelatedSpace):
            return None
        marginals = [_marginal(self.space.variables[j]) for j in np.unique(self.space.owners)]
        return [marginal for marginal in marginals if marginal] if all(marginals) else None

    def is_exact(self, latents: Sequence[Latent]) -> bool:
        """Whether `kernel_means` has closed forms for these kernels."""
        return self._marginals is not None and all(type(latent) is Stationary for latent in latents)

    def is_typical(self, values: Array) -> Array:
        """(n,): whether each point lies in the space, with no input beyond a normal score of 4."""
        if isinstance(self.space, Pool):
            return np.ones(len(values), bool)
        central = np.abs(with_normal_scores(self.space).features(values) - 0.5) <= 4 * SPREAD
        return self.space.contains(values) & central.all(axis=1)

    def nodes(self, count: int, rng: np.random.Generator) -> Array:
        """The features of a scrambled net of `count` points, a power of two."""
        return self.space.features(self.space.from_unit(qmc.Sobol(self.space.dim, rng=rng).random(count)))

    def paired_nodes(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Two independent nets, which also form a net side by side."""
        unit = qmc.Sobol(2 * self.space.dim, bits=52, rng=rng).random(count)
        first, second = (self.space.features(self.space.from_unit(half)) for half in np.hsplit(unit, 2))
        return first, second

    def wide_nodes(self, count: int, reach: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """A net spread so that a normal score of `reach` in one input is typical, and its importance weights."""
        scale = np.sqrt(1 + reach**2 / self.space.dim)
        scores = special.ndtri(qmc.Sobol(self.space.dim, bits=52, rng=rng).random(count))
        weights = special.softmax((1 - scale**2) / 2 * (scores**2).sum(axis=1))
        return self.space.features(self.space.from_unit(special.ndtr(scale * scores))), weights

    def mean(self, posterior: Posterior, level: float, rng: np.random.Generator) -> float:
        """The integral of a posterior's mean: exact, or else an unbiased estimate."""
        if exact := self._exact(posterior, level):
            return exact.mean
        return float(posterior.mean(self.nodes(2048, rng), level).mean())

    def kernel_means(self, latent: Latent, parameters: Array, x: Array | None) -> Array:
        """(n,): a kernel's mean at `x`; or, without `x`, (1,) over both of its arguments."""
        assert isinstance(latent, Stationary) and self._marginals is not None
        multiples, weights = _mixture(latent.shape)
        product = np.ones((1 if x is None else len(x), len(weights)))
        for j, (marginal, length) in enumerate(zip(self._marginals, np.exp(parameters), strict=True)):
            lengths = length * multiples
            product *= marginal.twice(lengths) if x is None else marginal.once(x[:, latent.owners == j], lengths)
        return product @ weights

    def latent_means(self, posterior: LinearPosterior, x: Array | None) -> Array:
        """(n, latents): the `kernel_means` of each of a posterior's kernels."""
        pairs = zip(posterior.problem.covariance.latents, posterior.problem.covariance.slices, strict=True)
        return np.column_stack([self.kernel_means(latent, posterior.kernel[own], x) for latent, own in pairs])

    def _exact(self, posterior: Posterior, level: float) -> "ExactIntegral | None":
        if type(posterior) is not LinearPosterior or type(problem := posterior.problem) is not LinearProblem:
            return None
        closed = problem.slopes is None and self.is_exact(problem.covariance.latents)
        return ExactIntegral(self, posterior, level) if closed else None

    def integral(self, posterior: Posterior, level: float, rng: np.random.Generator) -> "Integral":
        return self._exact(posterior, level) or SampledIntegral(self, posterior, level, rng)


class ExactIntegral:
    """The integral is one more linear functional of the latent functions, so it is predicted as a run would be."""

    numerical_error = 0.0

    def __init__(self, measure: Measure, posterior: LinearPosterior, level: float) -> None:
        self.measure, self.posterior, problem = measure, posterior, posterior.problem
        offset, self.scale = problem.scaling.at(level)
        self.loading = problem.covariance.weights(posterior.kernel, [level])[0]
        at_runs = problem.covariance.weights(posterior.kernel, problem.training.levels)
        cross = (measure.latent_means(posterior, problem.training.x) * at_runs) @ self.loading
        basis = problem.basis(problem.training.x[:1], [level])
        mean, self.explained, self.trend = posterior.kriging.project(cross[:, None], basis.T)
        self.mean = float(offset + self.scale * mean[0])

    @property
    def variance(self) -> float:
        prior = self.measure.latent_means(self.posterior, None)[0] @ self.loading**2
        left = prior - (self.explained**2).sum() + (self.trend**2).sum()
        return float(self.scale**2 * max(left, 1e-13 * prior))

    def covariance(self, x: Array, levels: list[float]) -> Array:
        """(n, levels): with each of `levels` at `x`."""
        means = self.measure.latent_means(self.posterior, x) * self.loading
        columns = [
            means @ points.weights + self.trend[:, 0] @ points.trend - self.explained[:, 0] @ points.explained
            for points in self.posterior.project(x, levels)
        ]
        return np.column_stack(columns) * self.scale * self.posterior.problem.scaling.at(levels)[1]


class SampledIntegral:
    """For any posterior. The mean comes from eight independent nets, so that its own error is known."""

    def __init__(self, measure: Measure, posterior: Posterior, level: float, rng: np.random.Generator) -> None:
        self.measure, self.posterior, self.level = measure, posterior, level
        self.few, self.seed = measure.nodes(256, rng), int(rng.integers(2**32))

    @cached_property
    def _means(self) -> Array:
        rng = np.random.default_rng(self.seed)
        return np.array([self.measure.mean(self.posterior, self.level, rng) for _ in range(8)])

    @property
    def mean(self) -> float:
        return float(self._means.mean())

    @property
    def numerical_error(self) -> float:
        """The standard error of `mean` as a value for the integral of the posterior's mean."""
        return float(self._means.std(ddof=1) / np.sqrt(len(self._means)))

    @property
    def variance(self) -> float:
        nodes = self.measure.nodes(512, np.random.default_rng(self.seed))
        return float(abs(self.posterior.covariance(nodes, self.level, nodes, self.level).mean()))

    @cached_property
    def _linked(self) -> Linked:
        return self.posterior.linked(self.few, self.level)

    def covariance(self, x: Array, levels: list[float]) -> Array:
        return np.column_stack([own.mean(axis=0) for own in self._linked(x, levels)[2]])


#: A posterior's distribution of the expectation of one level.
Integral = ExactIntegral | SampledIntegral
