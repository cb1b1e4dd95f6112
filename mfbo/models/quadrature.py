"""The model that steers Bayesian quadrature, and a check of its variance against runs left out."""

import numpy as np

from mfbo.gp.exact import LinearPosterior
from mfbo.gp.posterior import Posterior
from mfbo.gp.problem import LinearProblem
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.autoregressive import CoKriging


class MaternCoKriging(CoKriging):
    """With the likelier Matérn kernel. Under a squared-exponential one, runs are placed as if no kink could hide."""

    averages = False

    def __init__(self) -> None:
        super().__init__("auto")

    def problems(self, training: Training, scaling: Scaling) -> dict[str, LinearProblem]:
        return {kernel: self.problem(training, scaling, kernel) for kernel in ("matern52", "matern32")}


def error_ratio(posterior: Posterior) -> float:
    """By how much a linear model's errors on runs that it has not seen exceed what it expects."""
    if type(posterior) is not LinearPosterior:
        return 1.0
    errors, variances = posterior.kriging.leave_one_out()
    training = posterior.problem.training
    top = training.levels == training.fidelities.target
    # One error far beyond the largest that chance would give marks a kink, which a stationary kernel plays down.
    # The target's few runs may all be far from it, so the cheap ones are asked too.
    ratios = [
        max(squares.mean(), squares.max() / np.log(len(squares) + 2))
        for rows in (top, ~top)
        if len(squares := errors[rows] ** 2 / variances[rows])
    ]
    return float(np.sqrt(max(*ratios, 1.0)))
