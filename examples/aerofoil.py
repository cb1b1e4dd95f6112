"""
Shape an aerofoil under a constraint
====================================

Maximise an aerofoil's lift over drag, first freely and then with a limit on its pitching moment.

The two levels are NeuralFoil's smallest and largest networks. Both take about a millisecond, so their costs of 1 and
10 are assigned, to stand for a panel code and a flow solver. The limit is on an output, so it is learnt from the runs
too. Needs ``pip install neuralfoil``.
"""

import argparse

import aerosandbox
import matplotlib.pyplot as plt
import neuralfoil
import numpy as np

import mfbo

SPACE = {
    "front_camber": (0, 0.2),
    "middle_camber": (0, 0.25),
    "rear_camber": (-0.1, 0.25),
    "front_thickness": (0.12, 0.25),
    "rear_thickness": (0.08, 0.25),
    "angle": (0, 9),
}


def shape(x):
    """Kulfan's parameters of the aerofoil."""
    chord = np.linspace(0, 1, 8)
    camber = np.interp(chord, [0, 0.5, 1], [x["front_camber"], x["middle_camber"], x["rear_camber"]])
    thickness = np.linspace(x["front_thickness"], x["rear_thickness"], len(chord))
    return {
        "upper_weights": camber + thickness,
        "lower_weights": camber - thickness,
        "leading_edge_weight": 0.0,
        "TE_thickness": 0.0,
    }


def analyse(x, network):
    forces = neuralfoil.get_aero_from_kulfan_parameters(shape(x), alpha=x["angle"], Re=1e6, model_size=network)
    return {"glide": forces["CL"] / forces["CD"], "moment": forces["CM"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="half of the budget")
    budget = 125 if parser.parse_args().quick else 250
    simulator = mfbo.Simulator(analyse, fidelities=["xxsmall", "xxlarge"], costs=[1, 10])
    free = mfbo.maximize(simulator, SPACE, objective="glide", budget=budget, seed=0)
    print(free)
    trimmed = mfbo.maximize(
        simulator, SPACE, objective="glide", constraints={"moment": (-0.1, None)}, budget=budget, seed=0
    )
    print(trimmed)

    ax = plt.subplots(figsize=(8, 3), layout="constrained")[1]
    for name, best in {"free": free, "with a limit on the moment": trimmed}.items():
        if best.feasible:
            outline = aerosandbox.KulfanAirfoil(**shape(best.x)).coordinates
            ax.plot(*outline.T, label=f"{name}: lift over drag {best.fun:.0f}")
    ax.set(aspect="equal", xlabel="chord", ylim=(-0.1, 0.25))
    ax.legend()
    trimmed.plot()
    plt.show()
