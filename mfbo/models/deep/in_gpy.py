"""A layer as a GPy model: given the layer below, it is an exact Gaussian process."""

from typing import Any

import GPy
import numpy as np

from mfbo.arrays import Array
from mfbo.models.deep.kernels import PosteriorKernel
from mfbo.models.deep.network import DrawnLayer, LayerParameters


class RowNoise(GPy.likelihoods.Gaussian):
    """A new point has the noise `variance`. The model's own rows have a "known" one, and that one where "inferred"."""

    def gaussian_variance(self, Y_metadata: Any = None) -> Any:
        return Y_metadata["known"] + Y_metadata["inferred"] * self.variance.values if Y_metadata else self.variance

    def exact_inference_gradients(self, dL_dKdiag: Array, Y_metadata: Any = None) -> Any:
        return dL_dKdiag @ Y_metadata["inferred"]


def layer_in_gpy(drawn: DrawnLayer, q: LayerParameters) -> GPy.core.GP | None:
    """Of what the layer adds to the one below, from its runs and pseudo-observations. None if it has neither."""
    layer, own = drawn.layer, len(drawn.layer.y)
    if isinstance(layer.kernel, PosteriorKernel):
        return layer.kernel.posterior.gp
    if not len(layer.x):
        return None
    inputs = layer.x if drawn.below is None else np.column_stack([layer.x, drawn.below[0]])
    added = np.concatenate([layer.y, q.pseudo_values]) - layer.kernel.mean(layer.x, drawn.below)[0]
    known = layer.known_noise + np.append(np.zeros(own), np.exp(-q.log_precisions))
    inferred = layer.inferred.any() or not own
    noise = RowNoise(variance=np.exp(2 * q.log_noise[0]) if inferred else known[:own].mean() + 1e-12)
    metadata = {"known": known, "inferred": layer.inferred}
    return GPy.core.GP(
        inputs.copy(), added[:, None], layer.kernel.in_gpy(q.hyperparameters), noise, Y_metadata=metadata
    )
