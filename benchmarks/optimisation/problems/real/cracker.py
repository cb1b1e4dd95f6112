"""The margin of an ethane cracking coil, by Cantera with GRI-Mech's hydrocarbon reactions or a skeleton of them."""

from functools import cache

import numpy as np

from benchmarks.optimisation.problem import Problem, refined

SKELETON = ("H2", "H", "CH3", "CH4", "C2H2", "C2H3", "C2H4", "C2H5", "C2H6")
DETAILED = (*SKELETON, "C", "CH", "CH2", "CH2(S)", "C2H", "C3H7", "C3H8")
#: Dollars a kilogram. Ethane is recycled, and acetylene stands for the coke that comes with it.
PRICES = {"C2H4": 1.0, "C2H6": 0.45, "H2": 1.0, "CH4": 0.15, "C3H8": 0.4, "C2H2": -6.0}


@cache
def _gas(species: tuple[str, ...]):
    import cantera

    full, kept = cantera.Solution("gri30.yaml", transport_model=None), {*species, "H2O"}
    reactions = [reaction for reaction in full.reactions() if {*reaction.reactants, *reaction.products} <= kept]
    members = [member for member in full.species() if member.name in kept]
    return cantera.Solution(thermo="ideal-gas", kinetics="gas", species=members, reactions=reactions)


def lost_margin(x: np.ndarray, model: tuple[tuple[str, ...], int]) -> float:
    """Minus the cents made on a kilogram of feed.

    `x` is the kelvin at the coil's inlet, middle and outlet, the seconds in it, the steam per ethane by mass and the
    outlet's bar. The cheap level holds each half of the coil at one temperature and pressure.
    """
    import cantera

    (*kelvin, seconds, steam, bar), (species, zones) = x, model
    gas = _gas(species)
    gas.Y = {"C2H6": 1, "H2O": steam}
    for place in (np.arange(zones) + 0.5) / zones:
        gas.TP = np.interp(place, [0, 0.5, 1], kelvin), 1e5 * (bar + 0.2 / seconds * (1 - place))
        network = cantera.ReactorNet([cantera.IdealGasConstPressureReactor(gas, energy="off", clone=False)])
        network.rtol, network.atol = 1e-7, 1e-13
        network.advance(seconds / zones)
    products = (1 + steam) * sum(PRICES.get(name, 0) * share for name, share in gas.mass_fraction_dict().items())
    tube_wear = 0.01 * np.exp((np.array(kelvin) - 1150) / 30).mean()
    return -100 * (products - 0.45 - 0.04 * steam - 0.03 * np.log(4 / bar) - 0.03 * seconds - tube_wear)


BOUNDS = [(950, 1150), (1050, 1200), (1050, 1220), (0.1, 0.8), (0.2, 0.8), (1.5, 3.0)]
PROBLEM = Problem("cracker", refined(lost_margin, (SKELETON, 2), (DETAILED, 10)), BOUNDS, [0.02, 1], 30, samples=2**10)
