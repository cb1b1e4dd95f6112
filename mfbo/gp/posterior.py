"""A model's posterior of one output, in the one form that acquisitions and emulators consume."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy import linalg, special

from mfbo.arrays import Array
from mfbo.gp.limits import check_sample

if TYPE_CHECKING:
    import GPy

#: What a fit has learnt, in JSON's types.
State = dict[str, Any]
#: A `GPy.core.GP`, or a list of them. GPy has no type stubs.
GPyModels: TypeAlias = "GPy.core.GP | list[GPy.core.GP]"
#: (x, levels) -> their joint means and covariances, and each level's covariance with some fixed points.
Linked = Callable[[Array, Sequence[float]], tuple[Array, Array, list[Array]]]


class Posterior(ABC):
    """The immutable posterior of one output at every level, without observation noise and in the user's units.

    A subclass gives `joint`, `covariance`, `noise_variance` and `state`, and the rest follows. A model that is not
    Gaussian gives its first two moments there, and overrides `quantiles` and `sample` with its real distribution.

    Examples
    --------
    >>> x = np.linspace(0, 1, 8)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x], [np.sin(5 * x)]), mfbo.models.CoKriging())
    >>> posterior = emulator.fit.outputs[0]
    >>> mean, variance = posterior.moments(np.array([[0.3]]), level=0)
    >>> round(float(mean[0]), 1)
    1.0
    """

    @abstractmethod
    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        """The moments of several levels at each point.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        levels
            The k levels wanted.

        Returns
        -------
        means
            (n, k).
        covariances
            (n, k, k): among the levels, at each point.
        """

    @abstractmethod
    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        """The covariance between two sets of points, each at one level.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.
        other_x
            (m, width) features.
        other_level
            Their level.

        Returns
        -------
        numpy.ndarray
            (n, m).
        """

    @abstractmethod
    def noise_variance(self, level: float) -> float:
        """The variance of the noise on a new run.

        Parameters
        ----------
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.

        Returns
        -------
        float
            Zero, or nearly, for a deterministic level.
        """

    @property
    @abstractmethod
    def state(self) -> State:
        """What was learnt, in JSON's types: enough to rebuild it from its runs, or to start the next fit."""

    @property
    def gp(self) -> GPyModels:
        """The GPy model behind it, or a list of them."""
        raise AttributeError(f"{type(self).__name__} has no GPy model of its own.")

    def components(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        """As `joint`, with a first axis over the equally likely Gaussians that it is a mixture of.

        Parameters
        ----------
        x
            (n, width) features.
        levels
            The k levels wanted.

        Returns
        -------
        means
            (components, n, k).
        covariances
            (components, n, k, k).
        """
        mean, covariance = self.joint(x, levels)
        return mean[None], covariance[None]

    def warped(self, value: float) -> Array:
        """(components or 1, 1): a value of the target on the scale of `components`, which may be warped.

        :meta private:
        """
        return np.full((1, 1), value)

    @property
    def guidance(self) -> float:
        """The chance that a cheaper level is related to the target, for a model that weighs it; otherwise 0.

        :meta private:
        """
        return 0.0

    def counterparts(self, x: Array) -> Array:
        """Where the cheaper levels are most like the target at x: there too, unless they are displaced.

        :meta private:
        """
        return x

    def aligned(self) -> "Posterior":
        """The same, but that `joint` and `components` put the levels beside the target at its `counterparts`.

        :meta private:
        """
        return self

    def linked(self, anchors: Array, level: float) -> Linked:
        """`joint`, together with each level's covariance (m, n) with `level` at the same `anchors` each time.

        :meta private:
        """
        return lambda x, levels: (*self.joint(x, levels), [self.covariance(anchors, level, x, at) for at in levels])

    def moments(self, x: Array, level: float) -> tuple[Array, Array]:
        """The mean and variance at each point.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.

        Returns
        -------
        mean, variance
            Each (n,).
        """
        mean, covariance = self.joint(x, [level])
        return mean[:, 0], np.maximum(covariance[:, 0, 0], 0)

    def mean(self, x: Array, level: float) -> Array:
        """The mean at each point, which may be quicker than `moments`.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.

        Returns
        -------
        numpy.ndarray
            (n,).
        """
        return self.moments(x, level)[0]

    def quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        """Quantiles at each point.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.
        probabilities
            (p,), each between 0 and 1.

        Returns
        -------
        numpy.ndarray
            (p, n).
        """
        mean, variance = self.moments(x, level)
        return mean + special.ndtri(probabilities)[:, None] * np.sqrt(variance)

    def run_quantiles(self, x: Array, level: float, probabilities: Array) -> Array:
        """Quantiles of a new run at each point, with its noise.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.
        probabilities
            (p,), each between 0 and 1.

        Returns
        -------
        numpy.ndarray
            (p, n).
        """
        return widened(partial(self.quantiles, x, level), probabilities, np.sqrt(self.noise_variance(level)))

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        """Draws that are joint across the points.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.
        count
            How many draws.
        rng
            The only source of random numbers to use.

        Returns
        -------
        numpy.ndarray
            (count, n).
        """
        check_sample(len(x))
        return self.mean(x, level) + gaussian_draws(self.covariance(x, level, x, level), count, rng)

    def condition(self, x: Array, levels: Array, y: Array | None = None) -> "Posterior":
        """The posterior after more runs, with nothing refitted.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        levels
            (n,): the level of each run.
        y
            (n,): their outputs. Without them the runs are pending, and only variances change.

        Returns
        -------
        Posterior
            A new one.
        """
        return Conditioned(self, x, levels, y)

    def expected(self, x: Array, levels: Array) -> Array:
        """The mean of each row of `x` at its own level.

        :meta private:
        """
        means = np.empty(len(x))
        for level in np.unique(levels):
            means[levels == level] = self.mean(x[levels == level], level)
        return means


def widened(quantiles: Callable[[Array], Array], probabilities: Array, noise_std: Array | float) -> Array:
    """Quantiles after Gaussian noise is added, in quadrature about the median. It is exact for a Gaussian."""
    own, scores = quantiles(np.append(probabilities, 0.5)), special.ndtri(probabilities)
    scores = scores.reshape(-1, *[1] * (own.ndim - 1))
    return own[-1] + np.sign(scores) * np.hypot(own[:-1] - own[-1], scores * noise_std)


def mixture_moments(means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean and covariance of a mixture, from its `Posterior.components`."""
    if len(means) == 1:
        return means[0], covariances[0]
    apart = means - means.mean(axis=0)
    return means.mean(axis=0), covariances.mean(axis=0) + np.einsum("kna,knb->nab", apart, apart) / len(apart)


def gaussian_draws(covariance: Array, count: int, rng: np.random.Generator, rounding: Array | float = 0.0) -> Array:
    """(count, n) draws with mean zero, from a covariance that may be singular, or in error by `rounding`."""
    deviations = np.sqrt(np.abs(covariance.diagonal()) + rounding / 1e-10 + 1e-300)
    # Pivoted Cholesky stops at the rounding error, which would only add rough noise.
    factor, pivots, rank, _ = linalg.lapack.dpstrf(covariance / np.outer(deviations, deviations), tol=1e-10, lower=1)
    draws = np.empty((count, len(deviations)))
    draws[:, pivots - 1] = rng.standard_normal((count, rank)) @ np.tril(factor[:, :rank]).T
    return draws * deviations


class Conditioned(Posterior):
    """Any posterior after more runs, by the Gaussian update of its moments."""

    def __init__(self, before: Posterior, x: Array, levels: Array, y: Array | None) -> None:
        order = np.argsort(levels, kind="stable")
        self.before, self.x, self.levels = before, x[order], levels[order]
        noise = np.diag([before.noise_variance(level) for level in self.levels])
        gram = np.hstack([self._against(self.x[self.levels == at], at) for at in np.unique(levels)]) + noise
        # Scaled to correlations, so that levels in different units are cut off alike.
        deviations = np.sqrt(np.maximum(np.diag(gram), 1e-300))
        variances, directions = linalg.eigh(gram / np.outer(deviations, deviations))
        kept = variances > 1e-8
        self.whiten = (directions[:, kept] / np.sqrt(variances[kept])).T / deviations
        self.surprise = self.whiten @ (
            np.zeros(len(x)) if y is None else y[order] - before.expected(self.x, self.levels)
        )

    def _against(self, x: Array, level: float) -> Array:
        blocks = [self.before.covariance(self.x[self.levels == at], at, x, level) for at in np.unique(self.levels)]
        return np.vstack(blocks)

    def joint(self, x: Array, levels: Sequence[float]) -> tuple[Array, Array]:
        mean, covariance = self.before.joint(x, levels)
        shifts = np.array([self.whiten @ self._against(x, level) for level in levels])
        return mean + (self.surprise @ shifts).T, covariance - np.einsum("arn,brn->nab", shifts, shifts)

    def covariance(self, x: Array, level: float, other_x: Array, other_level: float) -> Array:
        explained = (self.whiten @ self._against(x, level)).T @ (self.whiten @ self._against(other_x, other_level))
        return self.before.covariance(x, level, other_x, other_level) - explained

    def noise_variance(self, level: float) -> float:
        return self.before.noise_variance(level)

    @property
    def state(self) -> State:
        return self.before.state
