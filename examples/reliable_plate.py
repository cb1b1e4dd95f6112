"""
Design a plate under uncertainty
================================

Size a plate so that it is light and rarely sags too far, then measure how rarely, from the same runs.

The load, where it bears and the steel's stiffness are uncertain. `minimize` finds the lightest design that is safe 999
times in 1,000, `propagate` says which uncertainty matters, and `reliability` adds the tolerances of manufacture.

The solver is scikit-fem's Morley element for a simply supported steel plate with a thicker middle, on a coarse and a
fine mesh. Their costs are assigned by their numbers of elements. Needs ``pip install scikit-fem``.
"""

import argparse
import tempfile
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import skfem
from scipy import stats
from skfem.helpers import dd, ddot, eye, trace

import mfbo

POISSON, DENSITY, LIMIT = 0.3, 7.85, 4.0
#: Millimetres, of a plate that is a metre square.
THICKNESSES = {"rim": (6, 14), "middle": (6, 14)}
#: A load in kN, where it bears along the plate in metres, and the steel's modulus in GPa.
UNCERTAIN = {"load": stats.gumbel_r(8, 0.8), "place": stats.norm(0.5, 0.06), "modulus": stats.norm(205, 8)}


@cache
def basis_of(cells):
    return skfem.Basis(skfem.MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2), skfem.ElementTriMorley())


def plate(x, cells):
    @skfem.BilinearForm
    def bending(u, v, w):
        thickness = np.where(np.abs(w.x - 0.5).max(axis=0) < 0.25, x["middle"], x["rim"])
        rigidity = x["modulus"] * thickness**3 / (12 * (1 - POISSON**2))
        return rigidity * ddot((1 - POISSON) * dd(u) + POISSON * eye(trace(dd(u)), 2), dd(v))

    @skfem.LinearForm
    def pressure(v, w):
        return 1e3 * x["load"] * stats.norm.pdf(w.x[0], x["place"], 0.15) * stats.norm.pdf(w.x[1], 0.5, 0.15) * v

    basis = basis_of(cells)
    held = basis.get_dofs().nodal["u"]
    sag = skfem.solve(*skfem.condense(bending.assemble(basis), pressure.assemble(basis), D=held))
    return {"sag": 1e3 * sag[basis.nodal_dofs[0]].max()}


def main(quick, folder):
    simulator = mfbo.Simulator(plate, fidelities=[4, 16], costs=[1, 16])
    safe, store = {"sag": (None, LIMIT)}, folder / "plate.db"
    best = mfbo.minimize(
        simulator,
        THICKNESSES | UNCERTAIN,
        objective=f"{DENSITY} * (0.75 * rim + 0.25 * middle)",
        constraints=safe,
        chance=0.999,
        budget=130 if quick else 320,
        seed=0,
        store=store,
    )
    print(best)
    design = best.x or best.predicted_x
    # The emulator alone says which uncertainty matters at this design.
    print(mfbo.propagate(best.emulator, design).sobol_indices().loc[list(UNCERTAIN), ["first", "total"]].round(2))
    # As built, each thickness scatters too. That is a new question, for which the earlier runs still count.
    as_built = {name: stats.norm(value, 0.15) for name, value in design.items()} | UNCERTAIN
    risk = mfbo.reliability(simulator, as_built, constraints=safe, data=store, budget=20 if quick else 80, seed=0)
    print(risk)
    best.plot()
    risk.plot()
    plt.show()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller budgets")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().quick, Path(folder))
