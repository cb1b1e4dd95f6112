"""
Linear and non-linear links between levels
==========================================

Co-kriging recovers the Forrester pair and fails on the squared sine, which NARGP recovers.

Co-kriging takes the target for a multiple of the cheap level plus a smooth correction. NARGP lets it be any smooth
function of the cheap level and the inputs. The default model is told neither, and finds the right one for each.
"""

import matplotlib.pyplot as plt
import numpy as np

import mfbo


def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def wave(x):
    return np.sin(8 * np.pi * x)


def forrester_cheap(x):
    return forrester(x) / 2 + 10 * (x - 0.5) - 5


def squared_wave(x):
    return (x - np.sqrt(2)) * wave(x) ** 2


few, many, grid = np.linspace(0, 1, 12), np.linspace(0, 1, 50), np.linspace(0, 1, 400)
problems = {
    "Forrester": (forrester_cheap, forrester, few, few[[0, 2, 4, 7, 9, 11]]),
    "Squared sine": (wave, squared_wave, many, many[[1, 4, 8, 11, 14, 18, 21, 26, 29, 33, 37, 41, 44, 48]]),
}
models = {"Co-kriging": mfbo.models.CoKriging("rbf"), "NARGP": mfbo.models.NARGP(), "Default": None}

_, rows = plt.subplots(2, 4, figsize=(14, 6.5), layout="constrained")
for (link, *panels), (problem, (cheap, target, x_cheap, x_target)) in zip(rows, problems.items(), strict=True):
    link.plot(cheap(grid), target(grid), color="black", linewidth=1)
    link.set(title=f"{problem}", xlabel="cheap level", ylabel="target")
    data = mfbo.Data.from_arrays([x_cheap, x_target], [cheap(x_cheap), target(x_target)], levels=["cheap", "target"])
    for axes, (name, model) in zip(panels, models.items(), strict=True):
        emulator = mfbo.fit(data, model)
        prediction = emulator.predict(grid)
        error = np.sqrt(np.mean((prediction.mean - target(grid)) ** 2)) / target(grid).std()
        print(f"{problem}, {name}: error {error:.1%} of the target's spread.", *emulator.fit.notes)
        axes.plot(grid, cheap(grid), color="0.8", linewidth=1, label="cheap level")
        axes.fill_between(grid, *prediction.interval(0.95), alpha=0.25, label="95% interval")
        axes.plot(grid, prediction.mean, label="prediction")
        axes.plot(grid, target(grid), "k--", linewidth=1, label="target")
        axes.plot(x_target, target(x_target), "ko", label="target runs")
        axes.set(title=f"{name}: error {error:.1%}", xlabel="x")
rows[0, 1].legend()
plt.show()
