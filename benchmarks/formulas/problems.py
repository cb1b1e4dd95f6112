"""Three least-squares problems with a cheap and a dear solver. No setting of the search was chosen on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import integrate, linalg


@dataclass(frozen=True)
class Fitting:
    """Find the inputs whose outputs at the dear level are nearest to `measured`."""

    name: str
    #: (inputs, whether dear) -> outputs
    solve: Callable[[np.ndarray, bool], np.ndarray]
    bounds: Sequence[tuple[float, float]]
    cheap_cost: float
    #: The measurements are the dear level's outputs here, with this much noise.
    truth: Sequence[float]
    noise: float
    budget: float = 30
    #: Regrets, as shares of the distance from the least misfit to the median one.
    targets: Sequence[float] = (0.1, 0.03, 0.01, 0.003)

    @cached_property
    def measured(self) -> np.ndarray:
        exact = self.solve(np.array(self.truth), True)
        return exact + self.noise * np.random.default_rng(0).standard_normal(len(exact))


def reactor(log_rates: np.ndarray, dear: bool) -> np.ndarray:
    """Three species at 20 times in A <-> B, 2 B -> C, A + C -> D. The cheap level takes linearly implicit steps."""
    forward, back, pairing, capture = np.exp(log_rates)
    times = np.linspace(0, 5, 21)

    def losses_and_gains(c: np.ndarray) -> np.ndarray:
        """The matrix that, times the concentrations, gives their rates of change."""
        return np.array(
            [
                [-forward - capture * c[2], back, 0],
                [forward, -back - 2 * pairing * c[1], 0],
                [0, pairing * c[1], -capture * c[0]],
            ]
        )

    path = [np.array([1.0, 0, 0])]
    if dear:
        return integrate.odeint(lambda c, _: losses_and_gains(c) @ c, path[0], times, rtol=1e-11, atol=1e-13)[
            1:
        ].T.ravel()
    for step in np.diff(times):
        path.append(np.linalg.solve(np.eye(3) - step * losses_and_gains(path[-1]), path[-1]))
    return np.array(path)[1:].T.ravel()


def wall(x: np.ndarray, dear: bool) -> np.ndarray:
    """Both faces' temperatures at 25 times, for a wall of two layers that is heated on one side and then left.

    The inputs are the logs of two conductivities, two heat capacities and the back's loss to the air. The cheap level
    has three cells a layer and one step a reading.
    """
    cells, steps = (40, 20) if dear else (3, 1)
    conductivity, capacity, width = np.repeat(np.exp(x[:2]), cells), np.repeat(np.exp(x[2:4]), cells), 0.5 / cells
    links = 2 / width / (1 / conductivity[1:] + 1 / conductivity[:-1])
    conduction = np.diag(np.r_[links, np.exp(x[4])] + np.r_[0, links]) - np.diag(links, 1) - np.diag(links, -1)
    inertia = capacity * width / (0.08 / steps)
    inverse, temperature, readings = np.linalg.inv(conduction + np.diag(inertia)), np.zeros(2 * cells), []
    for step in range(25 * steps):
        temperature = inverse @ (inertia * temperature) + inverse[:, 0] * 100 * (step < 10 * steps)
        readings.append(temperature[[0, -1]])
    return np.array(readings)[steps - 1 :: steps].T.ravel()


@cache
def _beam_element(length: float) -> tuple[np.ndarray, np.ndarray]:
    lever = np.outer(*[[1, length, 1, length]] * 2)
    stiffness = np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]]) / length**3
    mass = np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]]) * length / 420
    return lever * stiffness, lever * mass


def blade(x: np.ndarray, dear: bool) -> np.ndarray:
    """The logs of a tapered cantilever's five lowest frequencies, of its mass, and of its tip's deflection under load.

    The inputs are its depth at five stations and a mass at the tip. The cheap level has four uniform elements.
    """
    elements = 48 if dear else 4
    depths = np.interp((np.arange(elements) + 0.5) / elements, np.linspace(0, 1, 5), x[:5])
    stiffness, mass = np.zeros((2, 2 * elements + 2, 2 * elements + 2))
    unit_stiffness, unit_mass = _beam_element(1 / elements)
    for j, depth in enumerate(depths):
        stiffness[2 * j : 2 * j + 4, 2 * j : 2 * j + 4] += depth**3 * unit_stiffness
        mass[2 * j : 2 * j + 4, 2 * j : 2 * j + 4] += depth * unit_mass
    mass[-2, -2] += x[5]
    squares = 1 / linalg.eigh(mass[2:, 2:], stiffness[2:, 2:], eigvals_only=True)[:-6:-1]
    return np.log([*np.sqrt(squares), depths.mean() + x[5], np.linalg.inv(stiffness[2:, 2:])[-2, -2]])


PROBLEMS = [
    Fitting("reactor", reactor, [(-1.5, 1.0)] * 4, 0.05, [0.3, -0.8, 0.1, -0.4], 0, 40, (1e-1, 1e-2, 1e-4, 1e-6)),
    Fitting("wall", wall, [(-1.0, 1.0)] * 5, 0.02, [0.4, -0.5, -0.3, 0.5, 0.2], 0.3),
    Fitting("blade", blade, [(0.5, 1.5)] * 5 + [(0.0, 0.3)], 0.05, [1.3, 1.15, 0.8, 0.9, 0.65, 0.08], 0.002),
]
