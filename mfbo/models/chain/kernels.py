"""A level's covariance, and its terms that bend the inputs or draw on what a cheaper level has shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.kernels import Latent, Pullback, Regression, Stationary
from mfbo.gp.loadings import Scales
from mfbo.gp.priors import Prior
from mfbo.models.projected import Projected


class Terms(LinearCovariance):
    """A weighted sum at one level. Terms without parameters are worked out once, for a whole search or all members."""

    loading: Scales

    def __init__(self, scales: Scales, latents: Sequence[Latent]) -> None:
        super().__init__(scales, latents)
        self.fixed = [q for q, latent in enumerate(latents) if not len(latent.prior)]
        self.free = [q for q, latent in enumerate(latents) if len(latent.prior)]
        self._on_runs = b"", np.empty(0)

    def variances(self, parameters: Array) -> Array:
        return np.exp(2 * self.loading.sums @ parameters[self.mixing])

    def fixed_terms(self, x: Array, other_x: Array) -> list[Array]:
        return [self.latents[q].matrix(np.empty(0), x, other_x) for q in self.fixed]

    def differentiable(self, parameters: Array, x: Array, levels: Array, spans: list[slice]) -> tuple[Array, Pullback]:
        if (on_runs := self._on_runs)[0] != x.tobytes():
            on_runs = self._on_runs = x.tobytes(), np.reshape(self.fixed_terms(x, x), (len(self.fixed), len(x) ** 2))
        variances, fixed = self.variances(parameters), on_runs[1]
        free = {q: self.latents[q].differentiable(parameters[self.slices[q]], x) for q in self.free}
        total = (variances[self.fixed] @ fixed).reshape(len(x), len(x))
        for q, (block, _) in free.items():
            total += variances[q] * block

        def pullback(sensitivity: Array) -> Array:
            gradient, by_variance = np.empty(len(parameters)), np.empty(len(variances))
            by_variance[self.fixed] = fixed @ sensitivity.ravel()
            for q, (block, inner) in free.items():
                gradient[self.slices[q]] = variances[q] * inner(sensitivity)
                by_variance[q] = np.vdot(sensitivity, block)
            gradient[self.mixing] = (2 * variances * by_variance) @ self.loading.sums
            return gradient

        return total, pullback


class Reshaped(Projected):
    """A stationary correlation of the features u(x) / lengthscale and, with a `ridge`, of one more: w' u(x).

    With `bent`, u = (exp(a x) - 1) / a along each input, so that the function may change faster at one end, as powers
    and logarithms do (Snoek and others, 2014). Its parameters are the log lengthscales, then any a, then any w.
    """

    def __init__(self, plain: Stationary, bent: bool, ridge: bool) -> None:
        # A typical bend doubles the rate of change across the range. Most inputs have no part in a ridge.
        bends = Prior.of(bent * len(plain.prior), 0.0, np.log(2), (-5.0, 5.0), freedom=4)
        super().__init__(plain, Prior.join([bends, Prior.of(ridge * len(plain.owners), 0.0, 0.5, (-30.0, 30.0), 2)]))
        self.bent, self.ridge = bent, slice(self.inputs + len(bends), None)

    def _rates(self, parameters: Array) -> Array:
        rates = parameters[self.inputs + self.owners]
        return np.where(np.abs(rates) < 1e-5, 1e-5, rates)

    def features(self, parameters: Array, x: Array) -> Array:
        """u, which goes on straight outside the space."""
        if not self.bent:
            return x - 0.5
        rates, inside = self._rates(parameters), np.clip(x, 0, 1)
        slopes = np.exp(rates * (inside - 0.5))
        return (slopes - 1) / rates + slopes * (x - inside)

    def axes(self, parameters: Array) -> Array:
        ridges = parameters[self.ridge].reshape(-1, len(self.owners))
        return np.hstack([np.diag(np.exp(-parameters[self.owners])), ridges.T])

    def by_others(self, parameters: Array, x: Array, by_features: Array, by_axes: Array) -> Array:
        by_ridge = by_axes[:, len(self.owners) :].ravel()
        if not self.bent:
            return by_ridge
        rates, inside = self._rates(parameters), np.clip(x, 0, 1) - 0.5
        by_rate = inside * self.features(parameters, x) + (inside - np.expm1(rates * inside) / rates) / rates
        return np.append(np.bincount(self.owners, (by_features * by_rate).sum(axis=0)), by_ridge)


@dataclass(frozen=True, eq=False)
class Ancestor:
    """What is known of the level that others descend from.

    As a latent function it is that level's own correlation, and its one parameter stretches every lengthscale alike:
    a few runs can settle that much.
    """

    latent: Latent
    parameters: Array
    #: The first so many parameters are the log lengthscales.
    inputs: int
    #: Features -> the level's standardised mean.
    mean: Callable[[Array], Array]
    prior = Prior.of(1, 0.0, 0.7, (-3.0, 4.0), freedom=4)

    @property
    def log_lengthscales(self) -> Array:
        return self.parameters[: self.inputs]

    def _stretched(self, stretch: Array) -> Array:
        # A smooth level may hardly feel an input, but what it leaves out still varies a little along each.
        precisions = np.exp(-2 * self.log_lengthscales) + 1 / self.inputs
        return np.append(stretch - np.log(precisions) / 2, self.parameters[self.inputs :])

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        return self.latent.matrix(self._stretched(parameters), x, other_x)

    def diagonal(self, parameters: Array, x: Array) -> Array:
        return self.latent.diagonal(self._stretched(parameters), x)

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        values, inner = self.latent.differentiable(self._stretched(parameters), x)
        return values, lambda sensitivity: inner(sensitivity)[: self.inputs].sum(keepdims=True)


class Held:
    """A latent function at the centre of its prior."""

    prior = Regression.prior

    def __init__(self, latent: Latent) -> None:
        self.latent = latent

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        return self.latent.matrix(self.latent.prior.centre, x, other_x)

    def diagonal(self, parameters: Array, x: Array) -> Array:
        return self.latent.diagonal(self.latent.prior.centre, x)

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        return self.matrix(parameters, x, x), lambda sensitivity: parameters


class Modulated:
    """A latent function times exp(k m), for the parent's mean m in one `column`: errors often grow with the value."""

    def __init__(self, latent: Latent, column: int) -> None:
        self.latent, self.column = latent, column
        # A few runs cannot rule out a steeper growth, and one draw of it would swamp every variance in the tail.
        self.prior = Prior.join([latent.prior, Prior.of(1, 0.0, 0.4, (-1.0, 1.0), freedom=5)])

    def _height(self, z: Array) -> Array:
        # It levels off, so that no run or prediction far out in a tail is magnified without end.
        return np.clip(z[:, self.column], -3, 3)

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        left, right = (np.exp(parameters[-1] * self._height(own)) for own in (x, other_x))
        return left[:, None] * self.latent.matrix(parameters[:-1], x, other_x) * right

    def diagonal(self, parameters: Array, x: Array) -> Array:
        return self.latent.diagonal(parameters[:-1], x) * np.exp(2 * parameters[-1] * self._height(x))

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        (values, inner), height = self.latent.differentiable(parameters[:-1], x), self._height(x)
        factors = np.exp(parameters[-1] * height)
        factors = factors[:, None] * factors
        values = values * factors
        return values, lambda by: np.append(inner(by * factors), 2 * (by * values).sum(axis=0) @ height)
