"""
Fit a battery model to measurements
===================================

Fit three properties of a lithium-ion cell to the voltage measured in a pulse and the rest after it.

The simulator returns the whole voltage curve, and `Misfit` compares it with the measurements. So mfbo models the curve,
which takes far fewer runs than modelling the sum of squares would.

The levels are PyBaMM's single-particle model with electrolyte and its Doyle-Fuller-Newman model. The costs of 1 and 10
are assigned. The measurements are made up: the expensive model's voltage, with a millivolt of noise. Needs
``pip install pybamm``.
"""

import argparse
import os
from functools import cache

import matplotlib.pyplot as plt
import numpy as np

import mfbo

os.environ.setdefault("PYBAMM_DISABLE_TELEMETRY", "true")

PARAMETERS = {
    "anode_diffusivity": "Negative particle diffusivity [m2.s-1]",
    "cathode_diffusivity": "Positive particle diffusivity [m2.s-1]",
    "resistance": "Contact resistance [Ohm]",
}
SPACE = {
    "anode_diffusivity": mfbo.Real(5e-15, 1e-13, log=True),
    "cathode_diffusivity": mfbo.Real(2e-15, 4e-14, log=True),
    "resistance": (0, 0.02),
}
SECONDS = np.linspace(10, 1500, 60)


@cache
def simulation(model):
    import pybamm

    values = pybamm.ParameterValues("Chen2020")
    values.update(dict.fromkeys(PARAMETERS.values(), "[input]"))
    values["Current function [A]"] = lambda t: 3 * (1 - pybamm.tanh((t - 900) / 5))
    cell = getattr(pybamm.lithium_ion, model)({"contact resistance": "true"})
    return pybamm.Simulation(cell, parameter_values=values)


def pulse(x, model):
    inputs = {PARAMETERS[name]: value for name, value in x.items()}
    solution = simulation(model).solve([0, SECONDS[-1]], t_interp=SECONDS, inputs=inputs)
    return {"millivolts": 1000 * solution["Voltage [V]"](SECONDS)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="half of the budget")
    budget = 40 if parser.parse_args().quick else 80
    truth = {"anode_diffusivity": 1.5e-14, "cathode_diffusivity": 6e-15, "resistance": 0.007}
    measured = pulse(truth, "DFN")["millivolts"] + np.random.default_rng(0).standard_normal(len(SECONDS))
    simulator = mfbo.Simulator(pulse, fidelities=["SPMe", "DFN"], costs=[1, 10])
    fitted = mfbo.minimize(simulator, SPACE, objective=mfbo.Misfit({"millivolts": measured}), budget=budget, seed=0)
    print(fitted)
    print("The measurements were made with", truth)
    fitted.plot_fit()
    plt.show()
