"""Co-kriging for uncertain inputs: each level's own part is a polynomial and a stationary process, in learnt shares.

    k(x, x') = w_0 s((I + B) x, (I + B) x') + w_1 L + w_2 L² + w_3 r(x) r(x')

L is the mean product of the standardised inputs, and r is their squared length, standardised. Over the scatter of its
inputs a simulator is often close to a plane, and with many inputs its mean curvature, r's coefficient, is the main
correction (Breitung, 1984). B lets an uncertain input act as a shift of a chosen one, as a manufacturing error does.
"""

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.fitting import Mode
from mfbo.gp.kernels import Pullback, Stationary
from mfbo.gp.limits import check_dense
from mfbo.gp.priors import Prior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.autoregressive import CoKriging, search_modes
from mfbo.models.base import State
from mfbo.models.projected import Projected
from mfbo.space import Distribution, Real

#: Of a search from the priors. Each later fit goes on from the last, so none need finish.
EFFORT = 40, 1e-2
#: On log(w_i / w_0), for the three polynomial terms.
SHARES = Prior.of(3, [1.0, -1.0, -1.0], 3.0, (-12.0, 16.0), freedom=4)
#: The unit of B's entries: an error's spread is about a tenth of the range of the input that it shifts.
SHIFT = 0.1


class Sheared(Projected):
    """s((I + B) x). After the log lengthscales come B's entries where the mask `shifts` (from, to) is true."""

    def __init__(self, plain: Stationary, shifts: Array) -> None:
        # Most are zero, but the runs can easily say otherwise. They have no bounds, since in a closed box L-BFGS-B's
        # first step is the whole gradient, which can shear the runs apart into white noise.
        super().__init__(plain, Prior.of(shifts.sum(), 0.0, 1.0, (-np.inf, np.inf), freedom=1))
        self.shifts = shifts

    def axes(self, parameters: Array) -> Array:
        shear = np.eye(len(self.owners))
        shear[self.shifts] = SHIFT * parameters[self.inputs :]
        return shear * np.exp(-parameters[self.owners])

    def by_others(self, parameters: Array, x: Array, by_features: Array, by_axes: Array) -> Array:
        return SHIFT * (by_axes * np.exp(-parameters[self.owners]))[self.shifts]


class Trended:
    """k. Its parameters are the `SHARES`, and then those of `stationary`. The features `runs` standardise x."""

    def __init__(self, stationary: Stationary, runs: Array) -> None:
        self.stationary, self.prior = stationary, Prior.join([SHARES, stationary.prior])
        self.centre, self.spread = runs.mean(axis=0), np.where(np.ptp(runs, axis=0) > 0, runs.std(axis=0), 1.0)

    def _forms(self, x: Array) -> tuple[Array, Array, Array]:
        """x with the spread of a unit cube; x with a mean squared length of 1; and r."""
        scores, width = (x - self.centre) / self.spread, x.shape[1]
        return 0.5 + scores / np.sqrt(12), scores / np.sqrt(width), (scores**2 - 1).sum(axis=1) / np.sqrt(2 * width)

    @staticmethod
    def _split(parameters: Array) -> tuple[Array, Array]:
        return special.softmax([0, *parameters[: len(SHARES)]]), parameters[len(SHARES) :]

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        (cube, ball, radial), (other_cube, other_ball, other_radial) = self._forms(x), self._forms(other_x)
        (w, own), products = self._split(parameters), ball @ other_ball.T
        trend = (w[1] + w[2] * products) * products + np.outer(w[3] * radial, other_radial)
        return w[0] * self.stationary.matrix(own, cube, other_cube) + trend

    def diagonal(self, parameters: Array, x: Array) -> Array:
        (w, _), (_, ball, radial) = self._split(parameters), self._forms(x)
        squares = (ball**2).sum(axis=1)
        return w[0] + (w[1] + w[2] * squares) * squares + w[3] * radial**2

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        (w, own), (cube, ball, radial) = self._split(parameters), self._forms(x)
        (stationary, inner), products = self.stationary.differentiable(own, cube), ball @ ball.T
        terms = np.array([stationary, products, products**2, np.outer(radial, radial)])

        def pullback(sensitivity: Array) -> Array:
            by_share = np.tensordot(terms, sensitivity, 2)
            return np.append((w * (by_share - w @ by_share))[1:], w[0] * inner(sensitivity))

        return np.tensordot(w, terms, 1), pullback


class InheritedScales(LinearProblem):
    """With a hierarchical prior: a discrepancy's lengthscales and shifts are near those of the first level.

    Levels differ most at the function's own features, whose size the target's few runs could not show.
    """

    def log_likelihood(self, parameters: Array) -> tuple[float, Array]:
        value, gradient = super().log_likelihood(parameters)
        first, *others = (slice(own.start + len(SHARES), own.stop) for own in self.covariance.slices)
        near = Prior.of(first.stop - first.start, parameters[first], 0.5, (-np.inf, np.inf), freedom=4)
        for own in others:
            density, pull = near.log_density(parameters[own])
            value += density
            gradient[own] += pull
            gradient[first] -= pull
        return value, gradient


class TrendCoKriging(CoKriging):
    """The model that chooses the runs of a study under uncertainty. It is one GP, and so is quick to refit."""

    averages = False

    def __init__(self) -> None:
        super().__init__("auto", restarts=2)

    def __repr__(self) -> str:
        return "TrendCoKriging()"

    def latent(self, kernel: str, position: int, training: Training) -> Trended:
        variables = [training.space.variables[owner] for owner in training.space.owners]
        uncertain, chosen = ([isinstance(own, kind) for own in variables] for kind in (Distribution, Real))
        plain = super().latent(kernel, position, training)
        assert isinstance(plain, Stationary)
        return Trended(Sheared(plain, np.outer(uncertain, chosen)), training.x)

    def problem(self, training: Training, scaling: Scaling, kernel: str | None = None) -> LinearProblem:
        return InheritedScales(training, super().problem(training, scaling, kernel).covariance, scaling)

    def modes(self, training: Training, rng: np.random.Generator, start: State | None) -> list[Mode[LinearProblem]]:
        check_dense(len(training), "CoKriging")
        return search_modes(self.problems(training, Scaling.of(training)), rng, self.restarts, start, EFFORT)
