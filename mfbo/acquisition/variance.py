"""The fall in the target's integrated variance: a run lowers the variance at each point by b², whatever it returns.

Cohn, Ghahramani and Jordan (1996), "Active learning with statistical models".
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from mfbo.acquisition.batch import GreedyBatch
from mfbo.acquisition.lookahead import TINY
from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior


class VarianceFall(GreedyBatch):
    """The mean of b² over the reference points, summed over the outputs with these (k,) `log_weights`."""

    def __init__(
        self, outputs: Sequence[Posterior], x: Array, levels: Array, reference: Array, target: float, log_weights: Array
    ) -> None:
        super().__init__(outputs, x, levels, reference, target)
        self.log_weights = log_weights

    def log_gains(self) -> Array:
        falls = np.nan_to_num(self.variance_falls().mean(axis=2))
        return special.logsumexp(np.log(falls + TINY) + self.log_weights[:, None], axis=0)
