"""Which model serves when the user names none."""

import numpy as np

from mfbo import models
from mfbo.gp.training import Training
from mfbo.models.base import Model

#: Above this many runs of one output, an exact model is slower than the sparse one.
EXACT_RUNS = 3000
#: Above this many, the gradient-enhanced model would have room for too few of their slopes.
GRADIENT_RUNS = 1500


def default_model(training: Training, usual: Model) -> Model:
    """`usual`, unless the runs call for another. The sparse model says what it did in its notes and in the log."""
    runs, automatic = np.isfinite(training.y).sum(axis=0).max(initial=0), isinstance(usual, models.Automatic)
    if runs <= GRADIENT_RUNS and training.gradient is not None and np.isfinite(training.gradient).any():
        return models.GradientEnhanced()
    if (
        automatic
        and (runs <= EXACT_RUNS or not training.fidelities.continuous)
        and models.ReducedBasis.vectors(training)
    ):
        return models.ReducedBasis()
    if runs <= EXACT_RUNS or (automatic and models.Automatic.suits(training)):
        return usual
    own_kernels = isinstance(usual, models.CoKriging) and usual.kernels not in ("matern52", "auto")
    return models.SparseCoKriging(usual.settings()["kernels"]) if own_kernels else models.SparseCoKriging()
