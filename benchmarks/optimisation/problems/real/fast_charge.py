"""A 20-minute charge of a lithium-ion cell, by PyBaMM's single-particle and porous-electrode models.

The ranges are centred on a usual tapering current. Plating is a penalty, which the cheap model's uniform electrode
overrates.
"""

import os
from functools import cache

import numpy as np

from benchmarks.optimisation.problem import Problem, refined

SECONDS, AMPERE_HOURS = 1200.0, 5.0
BASELINE_RATES = np.array([1.8, 1.5, 1.2, 1.0, 0.8])
KNOTS = np.linspace(0, SECONDS, len(BASELINE_RATES))
MARGIN = "Negative electrode surface potential difference at separator interface [V]"


@cache
def _simulation(model_name: str):
    os.environ["PYBAMM_DISABLE_TELEMETRY"] = "true"
    import pybamm

    def amperes(time):
        hats = [pybamm.maximum(1 - abs(time - knot) / KNOTS[1], 0) for knot in KNOTS]
        return -AMPERE_HOURS * sum(pybamm.InputParameter(f"rate {index}") * hat for index, hat in enumerate(hats))

    values = pybamm.ParameterValues("Chen2020")
    values.set_initial_state(0.1)
    values.update({"Current function [A]": amperes, "Upper voltage cut-off [V]": 5.0})
    return pybamm.Simulation(
        getattr(pybamm.lithium_ion, model_name)(),
        parameter_values=values,
        var_pts={"x_n": 6, "x_s": 3, "x_p": 6, "r_n": 6, "r_p": 6},
        solver=pybamm.IDAKLUSolver(rtol=1e-5, output_variables=[MARGIN]),
    )


def missing_charge(rates: np.ndarray, model_name: str) -> float:
    """Per cent of the capacity not charged, plus 2 for each millivolt of the anode's mean dip below lithium."""
    inputs = {f"rate {index}": rate for index, rate in enumerate(rates)}
    solution = _simulation(model_name).solve(KNOTS, t_interp=np.linspace(0, SECONDS, 61), inputs=inputs)
    plating = np.trapezoid(np.maximum(-1e3 * solution[MARGIN].entries, 0), solution.t) / SECONDS
    return 90 - 100 * np.trapezoid(rates, KNOTS) / 3600 + 2 * plating


BOUNDS = [(0.6 * rate, 1.4 * rate) for rate in BASELINE_RATES]
PROBLEM = Problem(
    "fast_charge", refined(missing_charge, "SPMe", "DFN"), BOUNDS, [0.1, 1], 30, (0.3, 0.1, 0.03, 0.01), samples=2**10
)
