"""Co-kriging of observations of several kinds: values, slopes, a field's components or an equation's right side.

Each observation is a row of (point, kind), and each kind is a linear operator on some latent potentials. The levels
mix those potentials just as `CoKriging` mixes its latent functions, so whatever they obey, every level obeys.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.fitting import SEARCH_RUNS
from mfbo.gp.kernels import Stationary
from mfbo.gp.laplace import Laplace
from mfbo.gp.limits import check_dense
from mfbo.gp.priors import Prior
from mfbo.gp.problem import LinearProblem, noise_prior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training, thinned
from mfbo.models.autoregressive import CoKriging
from mfbo.models.operators.kernel import Differentiated, Operator, starts_point
from mfbo.models.outputs import OutputView

KERNELS = ("auto", "matern", "rbf")


@dataclass(frozen=True, eq=False)
class Kinds:
    """What can be observed, in units where a typical observation of each kind is about one."""

    #: [kind][potential]
    operators: Sequence[Sequence[Operator]]
    #: (kinds, constants): what each kind reads on each constant field that may be added to a level.
    constants: Array
    #: (kinds,): those with the same number share a noise level.
    noise_groups: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class OperatorProblem(LinearProblem):
    """Its `training` has a row per observation, with the kind as the last column of x."""

    kinds: Kinds
    #: The Matérn order of the potentials.
    smoothness: float
    #: The most noise that may be inferred, for all noise parameters or for each. Slopes and right sides can be many
    #: times the values' spread, and so can their errors.
    most_noise: Any = 1e3
    labels: ClassVar[int] = 1

    @cached_property
    def prior(self) -> Prior:
        noise = noise_prior(self.noise.shares.shape[1])
        noise.high[:] = np.log(self.most_noise)
        prior = Prior.join([self.covariance.prior, noise])
        return prior if np.ptp(self.training.y) else prior.capped(self.lengthscales)

    @cached_property
    def lengthscales(self) -> Array:
        """Which parameters are log lengthscales, by position."""
        pairs: Any = zip(self.covariance.slices, self.covariance.latents, strict=True)
        return np.concatenate([own.start + np.arange(latent.split) for own, latent in pairs])

    @property
    def row_kinds(self) -> Array:
        return self.training.x[:, -1].astype(int)

    def on(self, rows: Array) -> Self:
        return replace(self, training=self.training.rows(rows))

    def noise_shares(self, x: Array, levels: Any) -> Array:
        """(n, noise groups * levels)"""
        groups = self.kinds.noise_groups
        own = groups[x[:, -1].astype(int), None] == np.arange(groups.max() + 1)
        shares = own[:, :, None] * super().noise_shares(x, levels)[:, None, :]
        return shares.reshape(len(x), shares.shape[1] * shares.shape[2])

    @cached_property
    def _constants(self) -> list[tuple[Array, LinearProblem]]:
        """Each constant field, with the rows that it changes: a level has its own only if one of them is there."""
        return [
            (reads, LinearProblem(self.training.rows(reads[self.row_kinds] != 0), self.covariance, self.scaling))
            for reads in self.kinds.constants.T
            if reads[self.row_kinds].any()
        ]

    def basis(self, x: Array, levels: Any) -> Array:
        columns = [reads[x[:, -1].astype(int), None] * own.basis(x, levels) for reads, own in self._constants]
        return np.hstack([np.empty((len(x), 0)), *columns])

    @cached_property
    def trend_precision(self) -> Array:
        return np.concatenate([np.empty(0), *(own.trend_precision for _, own in self._constants)])

    def subset(self, most: int, rng: np.random.Generator) -> Self:
        """About `most` rows, in whole points."""
        rows, seed, first = self.training, rng.integers(2**32), starts_point(self.training.x)
        point, count = np.cumsum(first) - 1, int(first.sum())
        # A few boundary values beside many right sides must survive, as must a few target runs beside many cheap ones.
        strata = rows.levels[first] * (not rows.fidelities.continuous) * len(self.kinds.operators) + rows.x[first, -1]
        while True:
            chosen = np.isin(point, thinned(strata, count, np.random.default_rng(seed)))
            if chosen.sum() <= most or count <= 8:
                return self.on(chosen)
            count = max(count * most // chosen.sum(), 8)

    def restart(self, attempt: int, rng: np.random.Generator) -> Array:
        """As co-kriging's, but a noisy start has short lengthscales and, in turn, distrusts all but the first kind."""
        start = super().restart(attempt, rng)
        if attempt % 4 == 1:
            start[self.lengthscales] -= 1.0
        if attempt % 4 == 3:
            start[len(self.covariance.prior) + self.training.fidelities.count :] = 0.0
        return start

    def converted(self, parameters: Array, source: Self) -> Array:
        """A smoother kernel needs shorter lengthscales to hold the same detail."""
        start = parameters.copy()
        start[self.lengthscales] += 2.5 * (1 / self.smoothness - 1 / source.smoothness)
        return start


def operator_problems(
    rows: Training, kinds: Kinds, scaling: Scaling, kernel: str, derivatives: int
) -> dict[str, OperatorProblem]:
    """The forms that `kernel` allows when the potentials must have so many derivatives. The roughest comes last."""
    rough = derivatives + 1.5
    loading = CoKriging().problem(replace(rows, x=rows.x[:, :-1]), scaling).covariance.loading
    lengths = [Stationary("rbf", rows.space.owners, 0.6 if q else 0.3) for q in range(loading.latent_count)]
    return {
        "rbf" if np.isinf(order) else f"matern{2 * order:g}2": OperatorProblem(
            rows,
            LinearCovariance(loading, [Differentiated(kinds.operators, order, own) for own in lengths]),
            scaling,
            kinds=kinds,
            smoothness=order,
        )
        for order in {"auto": [rough + 2, np.inf, rough], "matern": [rough], "rbf": [np.inf]}[kernel]
    }


def shortest_credible(problem: OperatorProblem, mode: Array, order: int, rng: np.random.Generator) -> Array:
    """`mode` with its lengthscales at the short end of their 95% interval, by Laplace's approximation.

    The mode's intervals are too narrow, and a lengthscale that is too long costs far more than one that is too short.
    Outputs that are derivatives of this `order` keep their variance.
    """
    # All the lengthscales together, and all the levels' scales, which can make up for them.
    directions = np.zeros((2, len(mode)))
    directions[0, problem.lengthscales] = directions[1, : len(problem.scaling.scales)] = 1
    some = problem.subset(SEARCH_RUNS, rng)

    def along(steps: Array) -> tuple[float, Array]:
        value, gradient = some.log_likelihood(mode + steps @ directions)
        return value, directions @ gradient

    spread = Laplace(along, Prior.of(2, 0.0, 1.0, (-np.inf, np.inf)), np.zeros(2), np.zeros(2, bool)).spread
    deviation = np.linalg.norm(spread[0]) * np.sqrt(len(some) / len(problem))
    return mode - 1.96 * deviation * (directions[0] + order * directions[1])


def as_rows(training: Training, x: Array, levels: Array, table: Array, noise_std: Array) -> Training:
    """A row for each known entry of an (n, kinds) `table`, sorted by level, with a point's rows together."""
    order = np.argsort(levels, kind="stable")
    point, kind = np.nonzero(~np.isnan(table[order]))
    point = order[point]
    check_dense(len(point), "A model with operators", remedy="Thin the fullest level.", unit="observations")
    observed, noise = table[point, kind, None], noise_std[point, kind, None]
    return Training(
        np.column_stack([x[point], kind]), levels[point], observed, noise, training.fidelities, training.space
    )


def check_kernel(kernel: Any) -> str:
    return checks.one_of("kernel", kernel, KERNELS)


class KindView(OutputView):
    """One kind of observation. The X of its `gp` is a point, then the kind, then the level."""

    whole: Any

    def noise_variance(self, level: float) -> float:
        problem = self.whole.problem
        return self.unit**2 * problem.noise_variance(
            self.whole.log_noise, level, self.rows(problem.training.x[:1, :-1])
        )
