"""What the runs leave uncertain about hyperparameters: a model's evidence, and draws from their posterior.

The evidence is Laplace's approximation. Draws come from Hamiltonian Monte Carlo in the coordinates that this
approximation whitens.
"""

import numpy as np
from scipy import special

from mfbo.arrays import Array
from mfbo.gp.fitting import LogLikelihood
from mfbo.gp.priors import Prior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import NOISELESS

#: The step of the differences that give the curvature: long, since nearly singular fits have rough gradients.
STEP = 0.05
#: Leapfrog steps per draw.
LEAPS = 3


def affordable(draws: int, runs: int) -> int:
    """More runs make each draw dearer and the hyperparameters surer."""
    return max(round(draws * min(1.0, 60 / runs)), 1)


class Laplace:
    """The posterior round `mode`. Parameters that are `held`, or lie on a bound, stay where they are."""

    def __init__(self, log_likelihood: LogLikelihood, prior: Prior, mode: Array, held: Array) -> None:
        self.log_likelihood, self.prior, self.mode = log_likelihood, prior, mode
        free = np.flatnonzero(~held & (mode > prior.low) & (mode + STEP < prior.high))
        self._at_mode = density, slope = self._density(mode)
        steps = np.eye(len(mode))[free]
        changes = np.array([slope - self._density(mode + STEP * step)[1] for step in steps]).reshape(steps.shape)
        # In units of the prior's widths, where a flat or upturned direction can be given the prior's own spread.
        widths = prior.width[free]
        curvature = (changes[:, free] + changes[:, free].T) / (2 * STEP) * np.outer(widths, widths)
        values, directions = np.linalg.eigh(np.nan_to_num(curvature))
        values = np.maximum(np.abs(values), 0.7)
        #: (parameters, free): from whitened coordinates to steps in the parameters.
        self.spread = (steps.T * widths) @ directions / np.sqrt(values)
        freedom = prior.freedom[free]
        normalisers = special.gammaln((freedom + 1) / 2) - special.gammaln(freedom / 2) - np.log(freedom / 2) / 2
        self.log_evidence = float(density + normalisers.sum() - np.log(values).sum() / 2)

    @staticmethod
    def of(problem: LinearProblem, mode: Array) -> "Laplace":
        """Noise that the runs show no sign of is held, which keeps a deterministic fit exact."""
        held, split = np.zeros(len(mode), bool), len(problem.covariance.prior)
        noise = slice(split, split + problem.noise.shares.shape[1])
        held[noise] = mode[noise] < np.log(NOISELESS)
        return Laplace(problem.log_likelihood, problem.prior, mode, held)

    def _density(self, parameters: Array) -> tuple[float, Array]:
        # The prior's mass beyond a bound counts as lying on it.
        inside = self.prior.clip(parameters)
        (likelihood, slope), (density, pull) = self.log_likelihood(inside), self.prior.log_density(parameters)
        return likelihood + density, slope * (inside == parameters) + pull

    def draws(self, count: int, rng: np.random.Generator) -> list[Array]:
        """`count` successive states of a chain that starts at the mode."""
        position, (density, slope), step = self.mode, self._at_mode, 0.55
        draws: list[Array] = []
        while len(draws) < count:
            momentum = rng.standard_normal(self.spread.shape[1])
            energy, moved, moved_slope = momentum @ momentum / 2 - density, position, slope
            for _ in range(LEAPS):
                momentum = momentum + step / 2 * moved_slope @ self.spread
                moved = moved + step * self.spread @ momentum
                moved_density, moved_slope = self._density(moved)
                momentum = momentum + step / 2 * moved_slope @ self.spread
                gain = energy - momentum @ momentum / 2 + moved_density
                if not gain > -20:
                    break
            if np.log1p(-rng.random()) < gain:
                position, density, slope, step = moved, moved_density, moved_slope, min(1.1 * step, 0.8)
            else:
                step *= 0.7
            # A chain that has yet to leave the mode has only found that its step is too long.
            if position is not self.mode or step < 0.02:
                draws.append(self.prior.clip(position))
        return draws
