"""The most probable correlation of a family of channels, each of which has an amplitude of its own.

    K = k(x, x') + 1 + linear (x - 1/2)'(x' - 1/2) + nugget I

Sharing it is known as parallel partial emulation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from mfbo.arrays import Array
from mfbo.gp.fitting import AUTO_KERNELS, QUICK, find_modes, warm_start
from mfbo.gp.kernels import Stationary
from mfbo.gp.kriging import cholesky
from mfbo.gp.priors import Prior
from mfbo.space import Space

#: Lengthscales per root of the number of inputs. A solver's outputs are smoother than a score made of them.
TYPICAL, WIDTH = 0.7, 0.9
#: A fit is kept until the runs have grown by this factor.
GROWTH = 1.15


class Correlation(NamedTuple):
    smooth: bool
    #: (width,): one over each feature's lengthscale.
    rates: Array
    linear: float
    nugget: float


@dataclass(frozen=True, eq=False)
class FamilyProblem:
    """Its parameters are the logs of the lengthscales, of `linear` and of `nugget`."""

    kernel: Stationary
    x: Array
    #: (n, channels), centred.
    y: Array
    #: Whether the runs are known to have noise, or a part that is each point's own.
    rough: bool

    @cached_property
    def prior(self) -> Prior:
        nugget = Prior.of(1, -5.0, 2.5, (-18.0, 3.0), 4) if self.rough else Prior.of(1, -16.0, 4.0, (-23.0, 3.0), 1)
        return Prior.join([self.kernel.prior, Prior.of(1, -1.0, 2.0, (-8.0, 6.0)), nugget])

    @cached_property
    def _weights(self) -> Array:
        """Minor scores are rough, and there are as many as the runs allow, so each counts by its size."""
        sizes = self.y.std(axis=0)
        return sizes / sizes.max()

    def __len__(self) -> int:
        return len(self.x)

    def log_likelihood(self, parameters: Array) -> tuple[float, Array]:
        (linear, nugget), weights, offsets = np.exp(parameters[-2:]), self._weights, self.x - 0.5
        stationary, pullback = self.kernel.differentiable(parameters[:-2], self.x)
        products = linear * offsets @ offsets.T
        factor, _ = cholesky(stationary + products + 1, nugget)
        whitening = lapack.dtrtri(factor, lower=1)[0]
        whitened = whitening @ self.y
        squares, alpha = (whitened**2).sum(axis=0), whitening.T @ whitened
        value = -len(self) / 2 * weights @ np.log(squares) - weights.sum() * np.log(factor.diagonal()).sum()
        by = (len(self) * (alpha * weights / squares) @ alpha.T - weights.sum() * whitening.T @ whitening) / 2
        return float(value), np.append(pullback(by), [np.vdot(by, products), nugget * np.trace(by)])

    def subset(self, most: int, rng: np.random.Generator) -> "FamilyProblem":
        rows = rng.permutation(len(self))[:most]
        return replace(self, x=self.x[rows], y=self.y[rows] + 1e-12 * self.y.std(axis=0))

    def restart(self, attempt: int, rng: np.random.Generator) -> Array:
        start = self.prior.draw(rng) if attempt else self.prior.centre
        # The likelihood is flat in a tiny nugget, so noise is found only from above.
        return np.append(start[:-1], -4.0 if attempt % 2 else start[-1])

    def converted(self, parameters: Array, source: "FamilyProblem") -> Array:
        return parameters


def typical_rates(space: Space) -> Array:
    return np.full(len(space.owners), 1 / (space.spread * TYPICAL * np.sqrt(len(set(space.owners)))))


def fit_correlation(
    x: Array, y: Array, space: Space, rough: bool, state: dict[str, Any] | None, rng: np.random.Generator
) -> tuple[Correlation, dict[str, Any] | None]:
    """Of centred runs y (n, channels), and the state for the next fit."""
    y = y[:, y.std(axis=0) > 0] if len(y) > 1 else y[:, :0]
    if not y.size:
        return Correlation(False, typical_rates(space), 0.3, 0.0), None
    kernels = {shape: Stationary(shape, space.owners, space.spread * TYPICAL, WIDTH) for shape in AUTO_KERNELS}
    if not state or not state["runs"] <= len(x) < GROWTH * state["runs"] or state["rough"] != rough:
        problems = {shape: FamilyProblem(kernel, x, y / np.abs(y).max(), rough) for shape, kernel in kernels.items()}
        modes = find_modes(problems, rng, 2, dict(state["modes"]) if state else None, QUICK)
        state = {"modes": warm_start(modes), "runs": len(x), "rough": rough}
    shape, logs = state["modes"][0]
    *lengthscales, linear, nugget = np.exp(logs)
    return Correlation(shape == "rbf", 1 / np.array(lengthscales)[kernels[shape].owners], linear, nugget), state
