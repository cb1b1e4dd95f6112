"""How levels mix latent functions: f(x, a) = sum over q of W[a, q] g_q(x), for each kind of hierarchy."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.priors import Prior


class Loading(Protocol):
    prior: Prior
    #: The names and sizes of the blocks of its parameter vector.
    blocks: dict[str, int]
    latent_count: int

    def touches(self, levels: Array) -> Array:
        """(n, latents): where a weight can be other than zero."""

    def weights(self, parameters: Array, levels: Array) -> Array:
        """(n, latents)"""

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        """dL/dweights -> dL/dparameters"""


def _linked_prior(least_log_scale: Array, centres: Array, trust: Array) -> Prior:
    """On each level's log scale, then on each link."""
    # Where a link is little trusted, a heavy tail would let a chance fit of two runs claim a perfect one.
    links = Prior.of(len(centres), centres, 1.0, (-8.0, 8.0), freedom=np.where(trust < 1, 100, 2))
    return Prior.join([Prior.of(len(least_log_scale), 0.0, 1.5, (least_log_scale, 9.0)), links])


class Autoregression:
    """Each level is a regression on its parents, plus a part of its own.

    With unit-variance h, h_a is in proportion to g_a + the sum over parents b of sinh(t_ab) h_b, and f_a = s_a h_a.
    The parameters are log s and then the links t. With one parent tanh t is the two levels' correlation, so a prior
    on it says how alike they are, whatever their units. In Kennedy and O'Hagan's terms rho_a = tanh(t) s_a / s_b.

    `ordered` levels have the one below as their parent. Otherwise all those before are, so that sources may share an
    error: were each the target plus an independent one, their agreement would outweigh the target's few runs.
    """

    def __init__(self, least_log_scale: Array, trust: Array, ordered: bool = True) -> None:
        """The prior on a single parent's link is centred on the lesser `trust` of its two levels."""
        count = self.latent_count = len(trust)
        self.children, self.parents = np.nonzero(np.eye(count, k=-1) if ordered else np.tri(count, k=-1))
        self.blocks = {"log_scale": count, "atanh_correlation" if ordered else "asinh_weight": len(self.parents)}
        trusted = np.minimum(trust[self.children], trust[self.parents])
        centres = trusted if ordered else np.arcsinh(np.sinh(trusted) / self.children)
        self.prior = _linked_prior(least_log_scale, centres, trusted)

    def _standardised(self, links: Array) -> tuple[Array, Array]:
        """sinh t (levels, levels), and the weights of h (levels, latents)."""
        slopes, matrix = np.zeros((self.latent_count, self.latent_count)), np.eye(self.latent_count)
        slopes[self.children, self.parents] = np.sinh(links)
        for row, own in zip(matrix[1:], slopes[1:], strict=True):
            row += own @ matrix
            row /= np.sqrt(row @ row)
        return slopes, matrix

    def touches(self, levels: Array) -> Array:
        return levels[:, None] >= np.arange(self.latent_count)

    def weights(self, parameters: Array, levels: Array) -> Array:
        count = self.latent_count
        return (np.exp(parameters[:count, None]) * self._standardised(parameters[count:])[1])[levels.astype(int)]

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        count = self.latent_count
        slopes, matrix = self._standardised(parameters[count:])
        by_row = np.exp(parameters[:count, None]) * ((np.arange(count)[:, None] == levels) @ sensitivity)
        by_scale = (by_row * matrix).sum(axis=1)
        for level in range(count - 1, 0, -1):
            # Back through the row's division by its length, and then to its parents.
            by_row[level] = (by_row[level] - by_row[level] @ matrix[level] * matrix[level]) * matrix[level, level]
            by_row += slopes[level, :, None] * by_row[level]
        return np.append(by_scale, (by_row @ matrix.T)[self.children, self.parents] * np.cosh(parameters[count:]))


class Star(Autoregression):
    """Unordered sources whose errors are independent: the target is put first, and is each one's only parent."""

    def __init__(self, least_log_scale: Array, trust: Array) -> None:
        super().__init__(least_log_scale, trust)
        self.parents, trusted = np.zeros_like(self.children), np.minimum(trust[:-1], trust[-1])
        self.prior = _linked_prior(least_log_scale, trusted, trusted)

    def _places(self, levels: Array) -> Array:
        return (levels + 1) % self.latent_count

    def _rolled(self, parameters: Array, shift: int) -> Array:
        return np.append(np.roll(parameters[: self.latent_count], shift), parameters[self.latent_count :])

    def touches(self, levels: Array) -> Array:
        latents = np.arange(self.latent_count)
        return (latents == 0) | (latents == self._places(levels)[:, None])

    def weights(self, parameters: Array, levels: Array) -> Array:
        return super().weights(self._rolled(parameters, 1), self._places(levels))

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        return self._rolled(super().pullback(self._rolled(parameters, 1), self._places(levels), sensitivity), -1)


class Vanishing:
    """A continuous fidelity, whose error vanishes towards the target as a discretisation error does.

    With e = (1 - level)^p, f = s [(1 + k e) g_0 + a e g_1 + b e² g_2]. Its parameters: log s, k, log a, log b, log p.
    """

    latent_count = 3

    def __init__(self, least_log_scale: float) -> None:
        self.blocks = {"log_scale": 1, "gain": 1, "log_error": 2, "log_order": 1}
        self.prior = Prior.join(
            [
                Prior.of(1, 0.0, 1.5, (least_log_scale, 9.0)),
                Prior.of(1, 0.0, 0.2, (-20.0, 20.0), freedom=1),
                Prior.of(2, [-1.5, -2.5], 1.0, (-9.0, 4.0), freedom=2),
                Prior.of(1, 0.2, 0.5, (-1.5, 3.0), freedom=4),
            ]
        )

    def touches(self, levels: Array) -> Array:
        return np.column_stack([np.ones(len(levels), bool), levels < 1, levels < 1])

    def weights(self, parameters: Array, levels: Array) -> Array:
        scale, _, first, second, order = np.exp(parameters)
        error = (1 - levels) ** order
        return scale * np.column_stack([1 + parameters[1] * error, first * error, second * error**2])

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        scale, _, _, _, order = np.exp(parameters)
        terms, error = sensitivity * Vanishing.weights(self, parameters, levels), (1 - levels) ** order
        gain = scale * sensitivity[:, 0] * error
        log_error = order * np.log(np.maximum(1 - levels, 1e-300))
        by_order = log_error @ (parameters[1] * gain + terms[:, 1] + 2 * terms[:, 2])
        return np.array([terms.sum(), gain.sum(), terms[:, 1].sum(), terms[:, 2].sum(), by_order])


class Scales:
    """The loading of a single level: a log standard deviation for each named term.

    Those of the trend are relative to the first term's, so that a level which follows its parents closely needs one
    small parameter rather than several.
    """

    def __init__(self, names: Sequence[str], prior: Prior) -> None:
        self.prior, self.latent_count = prior, len(names)
        self.blocks = {f"log_{name}_scale": 1 for name in names}
        self.sums = np.eye(len(names))
        self.sums[:, 0] += [name in ("trend", "curvature") for name in names]

    def touches(self, levels: Array) -> Array:
        return np.ones((len(levels), self.latent_count), bool)

    def weights(self, parameters: Array, levels: Array) -> Array:
        return np.exp(self.sums @ parameters)[None].repeat(len(levels), axis=0)

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        return (np.exp(self.sums @ parameters) * sensitivity.sum(axis=0)) @ self.sums
