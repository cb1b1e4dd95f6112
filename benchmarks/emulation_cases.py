"""Emulation cases: functions of the unit cube, cheapest level first, with the number of runs of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import qmc

from benchmarks.optimisation.problems import development, held_out, real, standard

Level = Callable[[np.ndarray], float]


@dataclass(frozen=True)
class Case:
    name: str
    dimension: int
    levels: Sequence[Level]
    sizes: Sequence[int]
    #: Whether each level is run on some of the points of the level below.
    nested: bool = False
    #: The noise on each level's runs, as a share of their standard deviation.
    noise: Sequence[float] = (0.0, 0.0, 0.0)

    def draw(self, seed: int) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray, np.ndarray]:
        """Each level's inputs and outputs, then test inputs and the target's true values there."""
        rng = np.random.default_rng(seed)
        xs = [qmc.LatinHypercube(self.dimension, seed=rng).random(size) for size in self.sizes]
        if self.nested:
            xs = [np.vstack(xs[level:][::-1])[:size] for level, size in enumerate(self.sizes)]
        ys = [np.array([level(point) for point in x]) for level, x in zip(self.levels, xs, strict=True)]
        ys = [y + share * y.std() * rng.standard_normal(len(y)) for y, share in zip(ys, self.noise, strict=False)]
        test = rng.random((500, self.dimension))
        return xs, ys, test, np.array([self.levels[-1](point) for point in test])


def currin(x: np.ndarray) -> float:
    ratio = np.polyval([2300, 1900, 2092, 60], x[0]) / np.polyval([100, 500, 4, 20], x[0])
    return -np.expm1(-0.5 / max(x[1], 1e-9)) * ratio


def blurred_currin(x: np.ndarray) -> float:
    return np.mean([currin(x + [across, along]) for across in (-0.05, 0.05) for along in (-0.05, 0.05)])


def park(x: np.ndarray) -> float:
    root = np.sqrt(x[0] ** 2 + (x[1] + x[2] ** 2) * x[3])
    return (root - x[0]) / 2 + (x[0] + 3 * x[3]) * np.exp(1 + np.sin(x[2]))


def rough_park(x: np.ndarray) -> float:
    return (1 + np.sin(x[0]) / 10) * park(x) - 2 * x[0] + x[1] ** 2 + x[2] ** 2 + 0.5


def ripple(x: np.ndarray) -> float:
    return np.sin(5 * x[0] + 2 * x[1]) * np.cos(3 * x[1])


def friedman(x: np.ndarray, error: float = 0.0) -> float:
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5 - error) ** 2 + 10 * x[3] + 5 * (1 - 5 * error) * x[4]


def step(x: np.ndarray) -> float:
    return np.sin(7 * x[0]) + 2.0 * (x[0] > 0.55)


def wing_weight(x: np.ndarray, rough: bool = False) -> float:
    """A light aircraft's wing (Forrester, Sóbester and Keane, 2008). The rough formula has other powers of the area."""
    low, high = [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025], [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08]
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = qmc.scale([x], low, high)[0]
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    weight = 0.036 * fuel**0.0035 * pressure**0.006 * shape * (load * gross) ** 0.49
    return weight * area**0.8 + paint if rough else weight * area**0.758 + area * paint


def circuit(x: np.ndarray, rough: bool = False) -> float:
    """The midpoint voltage of an output transformerless circuit. The rough one has a transistor of endless gain."""
    low, high = [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]
    first, second, feedback, collector, load, gain = qmc.scale([x], low, high)[0]
    base, through = 12 * second / (first + second) + 0.74, (1e9 if rough else gain) * (load + 9)
    return (base * through + 11.35 * feedback + 0.74 * feedback * through / collector) / (through + feedback)


def piston(x: np.ndarray, rough: bool = False) -> float:
    """A piston's cycle time. The rough one leaves out its weight and the difference in temperature."""
    low, high = [30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 1.1e5, 296, 360]
    mass, area, start, spring, pressure, outside, inside = qmc.scale([x], low, high)[0]
    force = pressure * area + (0 if rough else 19.62 * mass) - spring * start / area
    energy = pressure * start * (1 if rough else outside / inside)
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / volume**2))


def beam(x: np.ndarray, rough: bool = False) -> float:
    """The tip's deflection of a short box beam under two loads, by Timoshenko's theory or by Euler's."""
    low, high = [0.8, 0.15, 0.1, 0.004, 60, 1, 0.5], [1.4, 0.25, 0.16, 0.008, 80, 2, 1.5]
    length, height, width, wall, modulus, tip, spread = qmc.scale([x], low, high)[0]
    inertia = (width * height**3 - (width - 2 * wall) * (height - 2 * wall) ** 3) / 12
    bending = (tip * length**3 / 3 + spread * length**4 / 8) / inertia
    shear = 2.6 * (tip * length + spread * length**2 / 2) / (2 * height * wall)
    return (bending + (0 if rough else shear)) / modulus


def resonance(x: np.ndarray, rough: bool = False) -> float:
    """The amplitude of a driven oscillator. A coarse mesh is too stiff, which moves the peak."""
    frequency, stiffness, damping = 0.5 + x[0], (0.8 + 0.5 * x[1]) * (1.15 if rough else 1), 0.25 + 0.25 * x[2]
    return 1 / np.hypot(stiffness - frequency**2, damping * frequency)


def himmelblau(x: np.ndarray, rough: bool = False) -> float:
    """The cheap level is stretched along each input, and has a cubic error (Dong and others, 2015)."""
    first, second = 8 * x - 4
    error = second**3 - (first + 1) ** 2 if rough else 0
    first, second = (0.5 * first, 0.8 * second) if rough else (first, second)
    return (first**2 + second - 11) ** 2 + (second**2 + first - 7) ** 2 + error


def _formula(function: Callable[..., float], dimension: int, *sizes: int) -> Case:
    return Case(function.__name__, dimension, [partial(function, rough=True), function], sizes)


def _solver(name: str, *sizes: int, nested: bool = False) -> Case:
    """On its cheapest levels and its target."""
    known = standard.PROBLEMS + development.PROBLEMS + held_out.PROBLEMS + real.PROBLEMS + real.HELD_OUT
    problem = next(problem for problem in known if problem.name == name)
    chosen = [*range(len(sizes) - 1), problem.top]
    levels = [partial(lambda x, level: problem.simulate(x, level)[0], level=level) for level in chosen]
    return Case(name, problem.dimension, levels, sizes, nested)


#: The priors of `Automatic` were chosen with these three lists in view, mostly on other designs.
STANDARD = [
    _solver("forrester", 12, 5),
    _solver("squared_wave", 50, 14),
    _solver("branin", 60, 12),
    _solver("hartmann3", 80, 40, 20),
    _solver("misleading3", 60, 25),
    _solver("aerofoil", 150, 20),
    _solver("borehole", 60, 5),
]
NEAR_LINEAR = [
    _formula(wing_weight, 10, 80, 10),
    _formula(circuit, 6, 60, 8),
    _formula(piston, 7, 80, 12),
    _formula(beam, 7, 60, 5),
]
DEVELOPMENT = [
    Case("currin", 2, [blurred_currin, currin], (40, 8), nested=True),
    Case("park", 4, [rough_park, park], (50, 10)),
    Case("exponential", 2, [ripple, lambda x: np.exp(1.5 * ripple(x)) + x[1]], (60, 15)),
    Case("noisy_friedman", 7, [partial(friedman, error=0.1), friedman], (120, 20), noise=(0.1, 0.05)),
    Case("step", 1, [step, lambda x: 1.5 * step(x) - x[0] ** 2], (40, 8)),
    Case("useless_middle", 2, [ripple, lambda x: np.cos(9 * x[0] * x[1]), lambda x: x[0] - ripple(x)], (40, 25, 9)),
    Case("sparse_cheap", 2, [blurred_currin, currin], (8, 20)),
    _solver("styblinski_tang", 60, 20),
    _solver("heat_source", 60, 15),
    _solver("decoy", 80, 20),
    _solver("absorbers", 100, 25, nested=True),
    _solver("reactor", 60, 20, 8),
    _solver("wing", 100, 12),
    _formula(resonance, 3, 80, 12),
    _formula(himmelblau, 2, 50, 12),
    _solver("camel", 50, 15),
    _solver("controller", 60, 15),
    _solver("levy", 80, 25),
    _solver("cantilever", 80, 12),
    *(_solver(own.name, 15 * own.dimension, 3 * own.dimension) for own in real.PROBLEMS),
]
#: Report on these; do not tune on them.
HELD_OUT = [_solver(own.name, 15 * own.dimension, 3 * own.dimension) for own in real.HELD_OUT]
