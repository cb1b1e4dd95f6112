"""
Use an adjoint solver's gradients
=================================

Place four heaters along a rod so that it follows a wanted temperature, with and without gradients.

The levels are a coarse mesh and a fine one. The gradient with respect to all four positions takes one more solve.
Return it in an `Outcome`, and the model becomes gradient-enhanced co-kriging, which learns more from each run.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import solve_banded

import mfbo

WIDTH = 0.06


def solve(load):
    """-0.01 u'' + u = load, with both ends held at zero."""
    stiffness = 0.01 * (len(load) + 1) ** 2
    return solve_banded((1, 1), np.outer([-stiffness, 2 * stiffness + 1, -stiffness], np.ones(len(load))), load)


def misfit(positions, cells):
    x = np.arange(1, cells) / cells
    gaps = (x[:, None] - positions) / WIDTH
    heat = np.exp(-(gaps**2) / 2)
    residual = solve(heat.sum(axis=1)) - 0.7 * np.sin(np.pi * x**1.5)
    adjoint = solve(2 * residual / cells)
    return mfbo.Outcome(residual @ residual / cells, gradient=adjoint @ (heat * gaps / WIDTH))


def without_gradient(positions, cells):
    return misfit(positions, cells).value


space = [(0.1, 0.5), (0.3, 0.7), (0.5, 0.8), (0.6, 0.95)]
functions = {"Values alone": without_gradient, "With gradients": misfit}
axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")[1]
for ax, (title, function) in zip(axes, functions.items(), strict=True):
    simulator = mfbo.Simulator(function, fidelities=[20, 400], costs=[1, 5])
    best = mfbo.minimize(simulator, space, budget=50, seed=0)
    print(f"{title}: {best.fun:.5f} at {best.x.round(3)}")
    best.plot(ax=ax).set(title=title, ylabel="mean squared misfit")
axes[0].set_yscale("log")
axes[0].autoscale()
plt.show()
