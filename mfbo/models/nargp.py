"""The non-linear autoregressive Gaussian process: f_a(x) = g_a(x, F_(a-1)(x)), where F_(a-1) is the posterior of the
level below and g_a has the covariance k(x, x') k(f, f') + k(x, x'), with linear terms.

Perdikaris, Raissi, Damianou, Lawrence and Karniadakis (2017), "Nonlinear information fusion algorithms for
data-efficient multi-fidelity modelling". They pass samples up the levels. Here each level's distribution at a point is
put on a grid of fixed size, which is deterministic and costs the same at every level.

Where designs are not nested, the error of F is split in two. The part that its values at this level's runs determine is
linearised, so that those runs inform it; the rest passes through g.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from mfbo.arrays import Array
from mfbo.gp.kernels import Latent
from mfbo.gp.mixture import Marginals
from mfbo.gp.scaling import Scaling
from mfbo.gp.user_kernels import KernelLike
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import Link, Sites
from mfbo.models.chain.member import Forecast
from mfbo.models.chain.model import ChainModel
from mfbo.models.chain.propagation import Propagation, kept

#: In standard deviations of the level below.
GRID = np.linspace(-5.6, 5.6, 33)[:, None]
#: A standardised variance that is no more than rounding.
NEGLIGIBLE = 1e-14


def on_grid(own: Marginals) -> tuple[Array, Array]:
    """Weights and distances from the mean, each (nodes, n), of a discrete distribution with the same moments."""
    deviation = np.sqrt(own.variance + 1e-200)
    standard = Marginals(own.weights, (own.means - own.mean) / deviation, (own.variances + 1e-200) / deviation**2)
    weights = np.diff(standard.below((GRID[1:] + GRID[:-1]) / 2), axis=0, prepend=0, append=1)
    centred = GRID - (weights * GRID).sum(axis=0)
    return weights, centred * deviation / np.sqrt((weights * centred**2).sum(axis=0))


def smoothed(own: Marginals) -> Marginals:
    """With the same mean and variance, and each node spread over its cell, so that quantiles are smooth."""
    spread = Marginals(own.weights, own.means, own.variances + np.gradient(own.means, axis=0) ** 2 / 4)
    share = own.variance / (spread.variance + 1e-300)
    return Marginals(own.weights, own.mean + np.sqrt(share) * (own.means - own.mean), share * spread.variances)


class GridPropagation(Propagation):
    """Each level has one member and at most one parent. Correlations are those of the linearised chain."""

    @property
    def size(self) -> int:
        return super().size * len(GRID)

    @kept
    def _whitener(self, link: Link) -> Array:
        (parent,), runs = link.form.parents, link.runs.sites
        variances, directions = linalg.eigh(self.covariance(runs, parent, runs, parent))
        telling = variances > 1e-10 + 1e-10 * variances[-1]
        return (directions[:, telling] / np.sqrt(variances[telling])).T

    @kept
    def _split(self, sites: Sites, link: Link) -> tuple[Array, Array]:
        """A factor (rank, n) of the covariance of the error's linearised part, and the other part's share of it."""
        (parent,) = link.form.parents
        factor = self._whitener(link) @ self.covariance(link.runs.sites, parent, sites, parent)
        share = (factor**2).sum(axis=0) / (self.covariance(sites, parent, None, parent) + 1e-300)
        return factor / np.sqrt(np.maximum(share, 1)), np.sqrt(np.maximum(1 - share, 0))

    def _given(self, sites: Sites, level: int, errors: Array) -> Forecast:
        """The forecast at each of (k, n) errors of the level below, as k n points."""
        member = self.levels[level][0]
        link, copies = member.link, len(errors)
        (z, slopes), (factor, share) = self.inputs(sites, link), self._split(sites, link)
        z = np.tile(z, (copies, 1))
        z[:, -1] += (member.gain * share * errors).ravel()
        variance = (slopes[0] ** 2 + link.slope_variance[0]) * (factor**2).sum(axis=0)
        to_runs = np.tile(self._carried_to_runs(sites, link), copies)
        return member.forecast(z, *link.shared(z, to_runs, np.tile(variance, copies)))

    @kept
    def _carried_to_runs(self, sites: Sites, link: Link) -> Array:
        return self.carried(link, link.runs.sites, sites)

    @kept
    def marginals(self, sites: Sites, level: int) -> Marginals:
        parents = self.levels[level][0].link.form.parents
        if not parents:
            return super().marginals(sites, level)
        weights, errors = on_grid(self.marginals(sites, parents[0]))
        forecast = self._given(sites, level, errors)
        return smoothed(
            Marginals(weights, forecast.mean.reshape(errors.shape), forecast.variance.reshape(errors.shape))
        )

    @kept
    def _stretch(self, sites: Sites, level: int) -> Array:
        """The distribution's standard deviation over the linearised one."""
        linearised = super().marginals(sites, level).variance
        return np.sqrt((self.marginals(sites, level).variance + NEGLIGIBLE) / (linearised + NEGLIGIBLE))

    def _within(self, sites: Sites, level: int, other: Sites | None) -> Array:
        if other is None:
            return self.marginals(sites, level).variance
        return self._stretch(sites, level)[:, None] * super()._within(sites, level, other) * self._stretch(other, level)

    def _across(self, sites: Sites, level: int, other: Sites | None, lower: int) -> Array:
        return (self._stretch(sites, level) * super()._across(sites, level, other, lower).T).T

    def sample(self, sites: Sites, level: int, count: int, rng: np.random.Generator) -> Array:
        """Each draw of the level below is the input of one draw of this level."""
        member = self.levels[level][0]
        if not member.link.form.parents:
            return super().sample(sites, level, count, rng)
        (parent,), slopes = member.link.form.parents, self.inputs(sites, member.link)[1]
        factor, _ = self._split(sites, member.link)
        carried = (slopes.T @ slopes + member.link.slope_variance[0]) * (factor.T @ factor)
        draws = self.sample(sites, parent, count, rng) - self.mean(sites, parent)
        for draw in draws:
            draw[:] = member.sample(self._given(sites, level, draw[None]), carried, 1, rng)[0]
        return draws


class NARGP(ChainModel):
    """Each level is a non-linear function of the inputs and of the level below.

    Unordered sources are chained in the order in which they are listed.

    Parameters
    ----------
    kernels
        "matern52", "matern32", "rbf" or a GPy kernel; or a list with one for each level. GPy kernels see the inputs
        scaled to about [0, 1]. The level below gets a squared exponential.
    restarts
        How many places the search for each level's hyperparameters starts from.

    Examples
    --------
    >>> low, high = np.linspace(0, 1, 15), np.linspace(0, 1, 9)
    >>> data = mfbo.Data.from_arrays([low, high], [np.sin(9 * low), np.sin(9 * high) ** 2])
    >>> emulator = mfbo.fit(data, mfbo.models.NARGP())
    >>> round(float(emulator.predict([0.6]).mean[0]), 1)
    0.6
    """

    _propagation = GridPropagation

    def __init__(self, kernels: KernelLike | Sequence[KernelLike] = "rbf", restarts: int = 4) -> None:
        super().__init__(kernels, restarts)

    def _form(self, level: int, parents: tuple[int, ...], kernel: str | Latent, scaling: Scaling) -> Form:
        return Form("nonlinear" if parents else "alone", parents, kernel, None if parents else 1)
