"""A geothermal organic Rankine cycle on CoolProp's isobutane, with its heat exchangers cut into few or many zones.

Few zones step over the pinch. A design whose temperatures cross earns nothing, so there is a cliff near the optimum.
"""

from functools import cache

import numpy as np

from benchmarks.optimisation.problem import Problem, refined

BRINE_KELVIN, BRINE_WATTS_PER_KELVIN = 433.0, 4300.0
AIR_KELVIN = 288.0
#: What a watt per kelvin of exchanger, and of air flow, takes from the earnings, in watts of electricity.
EXCHANGER_CHARGE, FAN_CHARGE = 0.12, 0.15


@cache
def _fluid():
    import CoolProp

    return CoolProp.AbstractState("HEOS", "IsoButane")


def _state(pair: str, first: float, second: float):
    import CoolProp

    _fluid().update(getattr(CoolProp, f"{pair}_INPUTS"), first, second)
    return _fluid()


def _conductance(pressure: float, enthalpies: np.ndarray, other_kelvin: np.ndarray, flow: float) -> float:
    """Watts per kelvin of a counterflow exchanger, by each zone's log-mean difference; infinite if there is none."""
    kelvin = np.array([_state("HmassP", enthalpy, pressure).T() for enthalpy in enthalpies])
    duties = flow * np.diff(enthalpies)
    gaps = np.sign(duties[0]) * (other_kelvin - kelvin)
    if gaps.min() <= 0:
        return np.inf
    return np.abs(duties) @ (np.diff(np.log(gaps)) / np.diff(gaps))


def lost_earnings(x: np.ndarray, zones: int) -> float:
    """Minus the net kilowatts from a kilogram a second of brine, less charges for exchangers and fans.

    `x` is the boiler's bar, the superheat, the condensing kelvin, the fluid's kg/s and the air's warming.
    """
    bar, superheat, condensing, flow, warming = x
    high = 1e5 * bar
    liquid = _state("QT", 0, condensing)
    low, condensed = liquid.p(), liquid.hmass()
    pumped = condensed + (high - low) / liquid.rhomass() / 0.75
    vapour = _state("PT", high, _state("PQ", high, 1).T() + superheat)
    boiled, entropy = vapour.hmass(), vapour.smass()
    expanded = boiled - 0.85 * (boiled - _state("PSmass", low, entropy).hmass())

    heating, cooling = np.linspace(pumped, boiled, zones + 1), np.linspace(expanded, condensed, zones + 1)
    brine = BRINE_KELVIN - flow * (boiled - heating) / BRINE_WATTS_PER_KELVIN
    air = AIR_KELVIN + np.linspace(warming, 0, zones + 1)
    exchangers = _conductance(high, heating, brine, flow) + _conductance(low, cooling, air, flow)
    air_flow = flow * (expanded - condensed) / warming
    watts = flow * (boiled - expanded - pumped + condensed) - EXCHANGER_CHARGE * exchangers - FAN_CHARGE * air_flow
    return -max(watts, 0.0) / 1e3


BOUNDS = [(12, 30), (1, 20), (300, 325), (0.5, 1.1), (5, 18)]
PROBLEM = Problem("rankine", refined(lost_earnings, 3, 40), BOUNDS, [0.05, 1], 30, samples=2**10)
