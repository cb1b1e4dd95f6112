"""Tuning a servo drive's speed loop with python-control, on a rigid load or with the shaft's resonance.

The rigid model allows gains at which the real loop is unstable, which is a cliff.
"""

import numpy as np

from benchmarks.optimisation.problem import Problem, refined

MOTOR, LOAD = 0.01, 0.006  # kg m^2
SHAFT_STIFFNESS, SHAFT_DAMPING = 4000.0, 0.4
CURRENT_LAG, DELAY = 5e-4, 4e-4  # s
#: What an unstable loop scores, and the most that a stable one can.
WORST = 3.0


def speed_error(decades: np.ndarray, flexible: bool) -> float:
    """Log of the squared error after a step in load, with charges for sensor noise and a sensitivity peak above 1.6.

    `decades` holds the base-10 logarithms of the gain, the integral time and the speed filter's frequency.
    """
    import control

    gain, integral_time, cutoff = 10**decades
    plant = control.tf(1, [MOTOR + LOAD, 0])
    if flexible:
        shaft = [SHAFT_DAMPING, SHAFT_STIFFNESS]
        plant *= control.tf([LOAD, *shaft], [MOTOR * LOAD / (MOTOR + LOAD), *shaft])
        drive = control.tf(1, [CURRENT_LAG, 1]) * control.tf(*control.pade(DELAY, 2))
    else:
        drive = control.tf(1, [CURRENT_LAG + DELAY, 1])
    controller = control.tf([gain * integral_time, gain], [integral_time, 0]) * control.tf(cutoff, [1, cutoff]) * drive
    disturbed = control.feedback(plant, controller)
    if disturbed.poles().real.max() >= 0:
        return WORST
    frequencies = np.geomspace(0.1, 3e4, 2000)
    response, effort = disturbed(1j * frequencies), controller(1j * frequencies)
    sensitivity = np.abs(1 - response * effort)
    error = np.trapezoid(np.abs(response / frequencies) ** 2, frequencies) / np.pi
    noise = np.trapezoid(np.abs(effort * sensitivity) ** 2, frequencies) / np.pi
    return min(np.log(1e3 * error + 2e-5 * noise) + 2 * max(0.0, sensitivity.max() - 1.6), WORST)


PROBLEM = Problem(
    "servo", refined(speed_error, False, True), [(-0.2, 1.0), (-2.4, -1.0), (2.7, 4.0)], [0.1, 1], 20, samples=2**10
)
