"""Bayesian quadrature's gain: a run lowers the integral's variance by cov(integral, run)² / var(run).

Gessner, Gonzalez and Mahsereci (2019), "Active multi-information source Bayesian quadrature".
"""

from collections.abc import Sequence

import numpy as np

from mfbo.acquisition.lookahead import TINY, look_ahead
from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior
from mfbo.models.kernel_means import Integral


def variance_fall(posterior: Posterior, integral: Integral, x: Array, levels: Sequence[float], target: float) -> Array:
    """(n, levels): how far a run at each of `x` would lower the variance of `integral`, which is `posterior`'s."""
    run_std = np.column_stack([look.run_std for look in look_ahead(posterior, x, levels, target)])
    return (integral.covariance(x, list(levels)) / run_std) ** 2 + TINY
