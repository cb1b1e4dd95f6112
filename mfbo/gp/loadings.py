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


class Tree:
    """Each level but the root is its parent plus an independent discrepancy.

    With unit-variance h, h_a = r_a h_parent + sqrt(1 - r_a²) g_a and f_a = s_a h_a. The parameters are log s and
    atanh r, so a prior on r says how alike two levels are, whatever their units. In Kennedy and O'Hagan's terms
    rho_a = r_a s_a / s_parent.
    """

    def __init__(self, parents: dict[int, int | None], least_log_scale: Array, links: Array) -> None:
        """`links` are the centres of the priors on atanh r, one for each level but the root."""
        #: Latent q belongs to the q-th key, and parents come before their children.
        self.parents = parents
        count = self.latent_count = len(parents)
        self.blocks = {"log_scale": count, "atanh_correlation": count - 1}
        self.prior = _linked_prior(least_log_scale, links, links)
        self.structure = self._standardised(np.ones(count - 1)) != 0

    @staticmethod
    def chain(least_log_scale: Array, trust: Array) -> "Tree":
        """Co-kriging: each level builds on the one below."""
        parents = {level: level - 1 if level else None for level in range(len(trust))}
        return Tree(parents, least_log_scale, np.minimum(trust[1:], trust[:-1]))

    @staticmethod
    def star(least_log_scale: Array, trust: Array) -> "Tree":
        """Unordered sources: each is the target plus an error of its own."""
        target = len(least_log_scale) - 1
        return Tree(
            {target: None} | dict.fromkeys(range(target), target), least_log_scale, np.minimum(trust[:-1], trust[-1])
        )

    def _standardised(self, links: Array) -> Array:
        matrix = np.zeros((self.latent_count, self.latent_count))
        for latent, (level, parent) in enumerate(self.parents.items()):
            if parent is not None:
                matrix[level] = np.tanh(links[latent - 1]) * matrix[parent]
            matrix[level, latent] = 1 if parent is None else 1 / np.cosh(links[latent - 1])
        return matrix

    def touches(self, levels: Array) -> Array:
        return self.structure[levels.astype(int)]

    def weights(self, parameters: Array, levels: Array) -> Array:
        count = self.latent_count
        return (np.exp(parameters[:count, None]) * self._standardised(parameters[count:]))[levels.astype(int)]

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        count = self.latent_count
        links, gradient = parameters[count:], np.empty(len(parameters))
        matrix = self._standardised(links)
        carried = np.exp(parameters[:count, None]) * ((np.arange(count)[:, None] == levels) @ sensitivity)
        gradient[:count] = (carried * matrix).sum(axis=1)
        for latent, (level, parent) in reversed(list(enumerate(self.parents.items()))):
            if parent is not None:
                shared, own = np.tanh(links[latent - 1]), matrix[level, latent]
                gradient[count + latent - 1] = own * (
                    own * carried[level] @ matrix[parent] - shared * carried[level, latent]
                )
                carried[parent] += shared * carried[level]
        return gradient


class Triangular:
    """Unordered sources, then the target: each is a regression on all those before it, plus a part of its own.

    Unlike a star, it lets sources share an error, so that their agreement does not outweigh the target's few runs.
    A level's standardised weights are (sinh t, 1) normalised, which for two levels is `Tree`'s. The parameters are
    log s, then each level's t.
    """

    def __init__(self, least_log_scale: Array, trust: Array) -> None:
        """As `Tree.chain`. What the levels have in common is expected in the first latent function."""
        count = self.latent_count = len(trust)
        self.rows, self.columns = np.tril_indices(count, -1)
        self.blocks = {"log_scale": count, "asinh_weight": len(self.rows)}
        links = np.minimum(trust[self.rows], trust[self.columns])
        self.prior = _linked_prior(least_log_scale, links * (self.columns == 0), links)

    def _standardised(self, links: Array) -> Array:
        matrix = np.eye(self.latent_count)
        matrix[self.rows, self.columns] = np.sinh(links)
        return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)

    def touches(self, levels: Array) -> Array:
        return levels[:, None] >= np.arange(self.latent_count)

    def weights(self, parameters: Array, levels: Array) -> Array:
        count = self.latent_count
        return (np.exp(parameters[:count, None]) * self._standardised(parameters[count:]))[levels.astype(int)]

    def pullback(self, parameters: Array, levels: Array, sensitivity: Array) -> Array:
        count = self.latent_count
        matrix = self._standardised(parameters[count:])
        by_matrix = np.exp(parameters[:count, None]) * ((np.arange(count)[:, None] == levels) @ sensitivity)
        by_scale = (by_matrix * matrix).sum(axis=1)
        by_sinh = (by_matrix - by_scale[:, None] * matrix) * matrix.diagonal()[:, None]
        return np.append(by_scale, by_sinh[self.rows, self.columns] * np.cosh(parameters[count:]))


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
