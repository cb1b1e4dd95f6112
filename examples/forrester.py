"""
A first optimisation
====================

Minimise Forrester's function with the help of a version that is ten times cheaper.

The cheap version has its own minimum in the wrong place, so optimising it alone would mislead. mfbo learns how the two
differ. The first picture is its model of both, with 95% intervals, and the second shows each run against the cost.
"""

import matplotlib.pyplot as plt
import numpy as np

import mfbo


def exact(x):
    return (6 * x[0] - 2) ** 2 * np.sin(12 * x[0] - 4)


def rough(x):
    return 0.5 * exact(x) + 10 * (x[0] - 0.5) - 5


if __name__ == "__main__":
    simulator = mfbo.Simulator({"rough": rough, "exact": exact}, costs=[1, 10])
    best = mfbo.minimize(simulator, [(0, 1)], budget=80, seed=0)
    print(best)
    best.emulator.plot()
    best.plot()
    plt.show()
