"""
Solve Poisson's equation from data
==================================

Find the temperature of a heated plate from its edges and the equation alone.

No run lies inside the plate. `OperatorObserved` is told the heat source at 64 points, which are observations of the
temperature's Laplacian, and the posterior is a solution with error bars.
"""

import matplotlib.pyplot as plt
import numpy as np
import sympy
from scipy.stats import qmc

import mfbo


def source(x):
    return 5 * np.pi**2 * np.sin(np.pi * x[:, 0]) * np.sin(2 * np.pi * x[:, 1])


def temperature(x):
    """The exact solution, of which the model sees only the edges."""
    return source(x) / (5 * np.pi**2) + x[:, 0] * x[:, 1]


grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * 2), axis=-1)
coarse = grid[::8, ::8].reshape(-1, 2)
edges, inside = coarse[np.isin(coarse, [0, 1]).any(axis=1)], qmc.Sobol(2, rng=0).random(64)

dx, dy = sympy.symbols("dx dy")
model = mfbo.models.OperatorObserved(-(dx**2) - dy**2, points=inside, values=source(inside))
emulator = mfbo.fit(mfbo.Data.from_arrays([edges], [temperature(edges)]), model)

prediction = emulator.predict(grid.reshape(-1, 2))
error = np.abs(prediction.mean - temperature(grid.reshape(-1, 2)))
print(emulator)
print(f"Largest error {error.max():.1e}; {np.mean(error < 1.96 * prediction.std):.0%} inside their 95% intervals")

figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
panels = {"temperature": prediction.mean, "standard deviation": prediction.std, "error": error}
for ax, (title, values) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.contourf(grid[..., 0], grid[..., 1], values.reshape(41, 41), 20), ax=ax)
    ax.scatter(*edges.T, color="#D55E00", s=20, clip_on=False, label="temperature known")
    ax.scatter(*inside.T, color="black", marker="+", label="source known")
    ax.set(title=title, aspect="equal")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
plt.show()
