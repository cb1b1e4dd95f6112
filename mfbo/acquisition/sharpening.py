"""Runs that sharpen a posterior: what they tell about the measurements that each plausible input would give.

A run moves an output's mean at a reference point by b Z. With the emulator's variance v there and the noise's s², it
gives -log(1 - b² / (v + s²)) / 2 nats. The gain is that, summed over outputs and averaged over reference points that
are drawn from the posterior. So nothing is gained where the emulator's error is already lost in the noise.
"""

import numpy as np

from mfbo.acquisition.batch import GreedyBatch
from mfbo.acquisition.lookahead import TINY
from mfbo.arrays import Array


class Sharpening(GreedyBatch):
    """Outputs are in standard deviations of the measurements' noise, so s is 1."""

    def log_gains(self) -> Array:
        explained = self.variance_falls() / (self.reference_variances[:, None] + 1)
        return np.log(-0.5 * np.log1p(-np.minimum(explained, 1 - 1e-12)).sum(axis=0).mean(axis=1) + TINY)
