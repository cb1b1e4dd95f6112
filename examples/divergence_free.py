"""
Learn an incompressible flow
============================

Fit a flow to 50 measurements, with and without knowing that it has no sources.

`DivergenceFree` builds that law into the kernel, so the mean and every sample obey it exactly, and each component of
the velocity informs the other. The field is that of Jidling, Wahlström, Wills and Schön (2017).
"""

import matplotlib.pyplot as plt
import numpy as np

import mfbo


def velocity(x):
    product = x.prod(axis=1, keepdims=True)
    return x * [1, -1] * np.exp(-0.01 * product) * (0.01 * np.sin(product) - np.cos(product))


rng = np.random.default_rng(0)
measured, elsewhere = rng.uniform(0, 4, (50, 2)), rng.uniform(0, 4, (400, 2))
data = mfbo.Data.from_arrays([measured], [velocity(measured)], inputs=["x", "y"], outputs=["u", "v"])

_, axes = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
for ax, model in zip(axes, [mfbo.models.CoKriging(), mfbo.models.DivergenceFree()], strict=True):
    emulator = mfbo.fit(data, model)
    error = np.sqrt(np.mean((emulator.predict(elsewhere).mean - velocity(elsewhere)) ** 2))
    slopes = emulator.predict_gradient(elsewhere).mean
    divergence = np.abs(slopes[:, 0, 0] + slopes[:, 1, 1]).max()
    print(f"{model}: error {error:.2f}, largest divergence {divergence:.1e}")
    emulator.plot_field(ax=ax).set_title(type(model).__name__, loc="left")
plt.show()
