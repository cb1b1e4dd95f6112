"""
Shape a wing with formulas
==========================

Shape a glider's wing for the least drag, while it carries its own weight and the pilot's.

The simulator returns only what the solver computes. Friction and the wing's weight are formulas of the inputs, written
as text, so the search knows them exactly.

The levels are AeroSandbox's vortex lattice with 2 and with 32 panels a side. The costs of 1 and 20 are assigned. Needs
``pip install aerosandbox``.
"""

import argparse

import aerosandbox
import matplotlib.pyplot as plt

import mfbo

SPACE = {"span": (8, 16), "chord": (0.6, 1.4), "taper": (0.3, 1.0), "angle": (0, 8), "washout": (0, 5)}
AREA = "span * chord * (1 + taper) / 2"
#: In newtons, at 28 m/s: 480 Pa of dynamic pressure, and 180 kg besides the wing, whose spar grows with its span.
DRAG = f"induced_drag + 480 * 0.009 * {AREA}"
SPARE_LIFT = f"lift - 9.81 * (180 + 3 * {AREA} + 0.02 * span**3 / chord)"
SECTION = aerosandbox.Airfoil("naca4412")


def forces(x, panels):
    root = aerosandbox.WingXSec([0, 0, 0], x["chord"], 0, SECTION)
    tip = aerosandbox.WingXSec([0, x["span"] / 2, 0], x["chord"] * x["taper"], -x["washout"], SECTION)
    glider = aerosandbox.Airplane(wings=[aerosandbox.Wing(xsecs=[root, tip], symmetric=True)])
    flight = aerosandbox.OperatingPoint(velocity=28, alpha=x["angle"])
    along_span, along_chord = {2: (2, 1), 32: (8, 4)}[panels]
    solved = aerosandbox.VortexLatticeMethod(
        glider, flight, spanwise_resolution=along_span, chordwise_resolution=along_chord
    ).run()
    return {"lift": solved["L"], "induced_drag": solved["D"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two thirds of the budget")
    budget = 160 if parser.parse_args().quick else 240
    simulator = mfbo.Simulator(forces, fidelities=[2, 32], costs=[1, 20])
    best = mfbo.minimize(simulator, SPACE, objective=DRAG, constraints={SPARE_LIFT: (0, None)}, budget=budget, seed=0)
    print(best)
    best.plot().set_ylabel("drag (N)")
    plt.show()
