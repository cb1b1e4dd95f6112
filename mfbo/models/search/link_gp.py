"""One sampled link as a GPy model. The search works on all the links at once, which GPy cannot."""

from dataclasses import dataclass, replace

import numpy as np

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.kernels import Pullback
from mfbo.gp.loadings import Autoregression
from mfbo.gp.model import ExactGP
from mfbo.gp.posterior import Posterior
from mfbo.gp.priors import Prior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.search.guide import Guide
from mfbo.models.search.links import Links


@dataclass(frozen=True, eq=False)
class LinkKernel:
    """The covariance of r h + c delta under the k-th link. The last feature is h's mean, which it does not read."""

    links: Links
    k: int
    lower: Posterior
    guide: Guide
    #: r, per unit of `lower`.
    gain: float
    prior = Prior.of(0, 0.0, 1.0, (0.0, 0.0))

    def matrix(self, parameters: Array, x: Array, other_x: Array) -> Array:
        x, other_x = x[:, :-1], other_x[:, :-1]
        moved, other_moved = self.guide.counterparts(x), self.guide.counterparts(other_x)
        below = self.lower.covariance(moved, self.guide.level, other_moved, self.guide.level)
        return self.links.matrix(self.guide.sites(x), self.guide.sites(other_x))[self.k] + self.gain**2 * below

    def diagonal(self, parameters: Array, x: Array) -> Array:
        below = self.lower.moments(self.guide.counterparts(x[:, :-1]), self.guide.level)[1]
        return self.links.diagonal(self.guide.sites(x[:, :-1]))[self.k] + self.gain**2 * below

    def differentiable(self, parameters: Array, x: Array) -> tuple[Array, Pullback]:
        return self.matrix(parameters, x, x), lambda sensitivity: np.empty(0)


def link_gp(runs: Training, kernel: LinkKernel, scale: float) -> ExactGP:
    """Of the target's warped `runs` over their `scale`. Its X is the features, the level below's mean, and a 0."""
    below = kernel.guide.offset + kernel.guide.spread * kernel.guide.sites(runs.x).bases
    alone = replace(runs, x=np.column_stack([runs.x, below]), levels=0 * below, fidelities=Fidelities((0,)))
    covariance = LinearCovariance(Autoregression(np.array([-7.0]), np.zeros(1)), [kernel])
    scaling = Scaling(np.zeros(1), np.array([scale]), np.ones(1, bool))
    problem = LinearProblem(alone, covariance, scaling, slopes=np.append(0 * runs.x[0], kernel.gain))
    return ExactGP(problem.assembly, np.array([0, np.log(kernel.links.noise[kernel.k] + 1e-300) / 2]))
