"""Problems of the reliability literature. The cheap levels are ours: simplifications that an engineer might make."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import stats

from mfbo.arrays import Array
from mfbo.estimators.rare import ImportanceDensity, subset_simulation
from mfbo.space import as_space
from mfbo.space.copula import Copula, Correlations

#: (n, inputs) -> (n,), below zero at failure.
Margin = Callable[[Array], Array]
CHEAP_COST = 0.05


@dataclass(frozen=True)
class Problem:
    inputs: list
    target: Margin
    cheap: Margin
    budget: float
    correlations: dict = field(default_factory=dict)

    @cached_property
    def copula(self) -> Copula:
        return Copula(as_space(self.inputs), Correlations.of(self.correlations))

    def margin(self, coordinates: Array) -> Array:
        """The target's, in standard normal coordinates."""
        return self.target(self.copula.values(coordinates))

    @cached_property
    def truth(self) -> float:
        """By importance sampling of the target itself, to about 0.5%."""
        rng = np.random.default_rng(0)
        tail = subset_simulation(self.margin, self.copula.dim, rng, 4096)
        points, weights = ImportanceDensity.covering([[tail]], rng).sample(2**18, rng)
        return float(weights @ (self.margin(points) < 0))

    def misleading(self) -> "Problem":
        """Its cheap level agrees with the target at the median inputs, but every other input acts the wrong way."""
        copula, signs = self.copula, (-1.0) ** np.arange(1, self.copula.dim + 1)
        return replace(self, cheap=lambda x: self.margin(signs * copula.coordinates(x)))


def lognormal(mean: float, variation: float):
    return stats.lognorm(np.sqrt(np.log1p(variation**2)), scale=mean / np.hypot(1, variation))


def gumbel(mean: float, deviation: float):
    scale = deviation * np.sqrt(6) / np.pi
    return stats.gumbel_r(mean - np.euler_gamma * scale, scale)


def column(x: Array, interaction: bool = True) -> Array:
    """Kuschel and Rackwitz's (1997) short column. The cheap level adds the two utilisations in a straight line."""
    force, moment, strength = x.T
    width, depth = 8.668, 25.0
    bending, axial = 4 * moment / (width * depth**2 * strength), force / (width * depth * strength)
    return 1 - bending - (axial**2 if interaction else 0.6 * axial)


def two_masses(x: Array, coupled: bool = True) -> Array:
    """Der Kiureghian and de Stefano's (1991) equipment on a structure. The cheap level leaves out some small terms."""
    primary, secondary, stiff, soft, damping, own_damping, capacity, intensity = x.T
    slow, quick = np.sqrt(stiff / primary), np.sqrt(soft / secondary)
    frequency, mean_damping = (slow + quick) / 2, (damping + own_damping) / 2
    detuning, ratio = (slow - quick) / frequency, secondary / primary
    spread = damping * own_damping * (4 * mean_damping**2 * coupled + detuning**2) + ratio * mean_damping**2
    drive = (damping * slow**3 + own_damping * quick**3) * slow / (4 * mean_damping * frequency**4) if coupled else 0.5
    square = np.pi * intensity / (4 * own_damping * quick**3) * mean_damping * own_damping / spread * drive
    return capacity - 3 * soft * np.sqrt(square)


def tube(x: Array, thick: bool = True) -> Array:
    """Du's (2008) cantilever tube. The cheap level has a thin wall and no torsion."""
    wall, diameter, long, short, first, second, axial, torque, strength = x.T
    area, inertia = np.pi * wall * (diameter - wall), np.pi / 64 * (diameter**4 - (diameter - 2 * wall) ** 4)
    inertia = inertia if thick else np.pi * (diameter - wall / 2) ** 3 * wall / 8
    one, two = np.radians([5, 10])
    moment = first * long * np.cos(one) + second * short * np.cos(two)
    normal = (axial + first * np.sin(one) + second * np.sin(two)) / area + moment * diameter / (2 * inertia)
    return strength - np.sqrt(normal**2 + 3 * thick * (torque * diameter / (4 * inertia)) ** 2)


def truss(x: Array, diagonals: bool = True) -> Array:
    """Lee and Kwak's (2006) 23 bars: the sag at midspan, by virtual work. The cheap level has rigid diagonals."""
    chords, web, loads = x[:, 0] * x[:, 2], x[:, 1] * x[:, 3], x[:, 4:]
    sag = (
        loads @ [36, 100, 140, 140, 100, 36] / chords + diagonals * 2 * np.sqrt(2) * (loads @ [1, 3, 5, 5, 3, 1]) / web
    )
    return 0.12 - sag


def total(x: Array, logarithmic: bool = False) -> Array:
    """Rackwitz's (2001) sum of lognormals. The cheap level takes their geometric mean for their mean."""
    count = x.shape[1]
    return count + 0.6 * np.sqrt(count) - (count * np.exp(np.log(x).mean(axis=1)) if logarithmic else x.sum(axis=1))


def four_branch(x: Array, rough: bool = False) -> Array:
    """Waarts's (2000) series system. The cheap level is displaced, scaled and rippled."""
    first, second = (x + rough * np.array([0.25, -0.1])).T
    along, across = np.abs(first + second) / np.sqrt(2), np.abs(first - second)
    least = np.minimum(3 + across**2 / 10 - along, (6.4 if rough else 6) / np.sqrt(2) - across)
    return 0.9 * least + 0.15 * np.sin(x[:, 0]) if rough else least


FOUR_BRANCH = Problem([stats.norm()] * 2, four_branch, lambda x: four_branch(x, True), 130)
MASSES = [(1.5, 0.1), (0.01, 0.1), (1, 0.2), (0.01, 0.2), (0.05, 0.4), (0.02, 0.5), (15, 0.1), (100, 0.1)]
TUBE = [
    *(stats.norm(5, 0.1), stats.norm(42, 0.5), stats.uniform(119.75, 0.5), stats.uniform(59.75, 0.5)),
    *(stats.norm(3e3, 300), stats.norm(3e3, 300), gumbel(12e3, 1200), stats.norm(9e4, 9e3), stats.norm(220, 22)),
]
TRUSS = [*(lognormal(mean, 0.1) for mean in (2.1e11, 2.1e11, 2e-3, 1e-3)), *[gumbel(5e4, 7.5e3)] * 6]
COLUMN = [stats.norm(500, 100), stats.norm(2000, 400), lognormal(5, 0.1)]
PROBLEMS = {
    # The source gives the correlation as Pearson's 0.5.
    "column": Problem(COLUMN, column, lambda x: column(x, False), 6.5, {("x0", "x1"): 6 / np.pi * np.arcsin(0.25)}),
    "two_masses": Problem([lognormal(*pair) for pair in MASSES], two_masses, lambda x: two_masses(x, False), 40),
    "tube": Problem(TUBE, tube, lambda x: tube(x, False), 8),
    "truss": Problem(TRUSS, truss, lambda x: truss(x, False), 21),
    "total": Problem([lognormal(1, 0.2)] * 20, total, lambda x: total(x, True), 35),
}
