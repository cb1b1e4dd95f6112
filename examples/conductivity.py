"""
Infer a conductivity field
==========================

Find the posterior of a plate's conductivity from 25 thermometers, with scikit-fem on three meshes.

The plate is heated evenly and held at zero on its left and right edges: -div(k grad u) = 10. The logarithm of k is
a sum of six cosine modes, whose coefficients are the unknowns. With tens of fine solves, `calibrate` samples an
emulator; with thousands, it samples exactly by multilevel delayed acceptance. Needs ``pip install scikit-fem``.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import skfem
from scipy import linalg, stats
from skfem.models.poisson import laplace, unit_load

import mfbo

MESHES = (8, 16, 32)
MODES = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2)])
SENSORS = np.array(np.meshgrid(*[np.linspace(0.1, 0.9, 5)] * 2)).reshape(2, -1)
PRIOR = [stats.norm(0, 0.5 / (1 + 0.5 * mode.sum())) for mode in MODES]
TRUTH = np.array([0.2, -0.4, 0.3, 0.25, -0.2, 0.1])
NOISE = 0.01


def modes(points):
    """(points, modes)"""
    return np.cos(np.pi * points.T[:, None] * MODES).prod(axis=2)


class Plate:
    """Linear triangles on a square mesh. Whatever does not depend on the conductivity is assembled once."""

    def __init__(self, cells):
        mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2)
        basis = skfem.Basis(mesh, skfem.ElementTriP1())
        free = basis.complement_dofs(basis.get_dofs(lambda x: (x[0] == 0) | (x[0] == 1)))
        self.modes = modes(mesh.p[:, mesh.t].mean(axis=1))
        self.load = 10 * unit_load.assemble(basis)[free]
        self.sensors = basis.probes(SENSORS).toarray()[:, free]

        # Each element's stiffness at k = 1, and where it goes in the lower band of the matrix.
        local = laplace.elemental(basis)
        number = np.full(basis.N, -1)
        number[free] = np.arange(len(free))
        rows, columns = number[local.indices]
        kept = np.flatnonzero((columns >= 0) & (rows >= columns))
        self.stiffness, self.elements = local.data[kept], kept % mesh.nelements
        self.places = (rows - columns)[kept] * len(free) + columns[kept]
        self.band = (rows - columns)[kept].max() + 1, len(free)

    def __call__(self, coefficients):
        conductivity = np.exp(self.modes @ coefficients)
        band = np.bincount(self.places, self.stiffness * conductivity[self.elements], self.band[0] * self.band[1])
        return self.sensors @ linalg.solveh_banded(band.reshape(self.band), self.load, lower=True)


def build():
    """The simulator, with costs in proportion to the number of elements, and readings from its finest mesh."""
    plates = {f"{cells}x{cells}": Plate(cells) for cells in MESHES}
    simulator = mfbo.Simulator(plates, costs=[(cells / MESHES[-1]) ** 2 for cells in MESHES])
    return simulator, simulator(TRUTH) + NOISE * np.random.default_rng(0).standard_normal(SENSORS.shape[1])


def main(quick):
    simulator, readings = build()
    # Tens of fine solves call for an emulator; thousands buy exact samples.
    for budget in (12,) if quick else (30, 2000):
        posterior = mfbo.calibrate(simulator, PRIOR, readings, noise_std=NOISE, budget=budget, seed=0)
        print(posterior, end="\n\n")
    print(posterior.summary().assign(truth=TRUTH).round(3))

    grid = modes(np.array(np.meshgrid(*[np.linspace(0, 1, 40)] * 2)).reshape(2, -1))
    fields = np.exp(posterior.samples.to_numpy() @ grid.T)
    panels = {"true field": np.exp(grid @ TRUTH), "posterior mean": fields.mean(0), "posterior sd": fields.std(0)}
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    for ax, (title, field) in zip(axes, panels.items(), strict=True):
        figure.colorbar(ax.imshow(field.reshape(40, 40), origin="lower", extent=(0, 1, 0, 1)))
        ax.plot(*SENSORS, "w.")
        ax.set_title(title)
    posterior.plot(truth=TRUTH)
    posterior.plot_predictions()
    plt.show()


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
