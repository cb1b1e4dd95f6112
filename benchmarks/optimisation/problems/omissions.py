"""Random problems whose cheap level omits a way to fail, which sets in beyond a curved boundary.

The cheap level's optimum lies on the wrong side. There the target jumps to a plateau, climbs steeply, or is another
function altogether, which may hold the minimum.
"""

from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.stats import qmc

from benchmarks.optimisation.problem import Problem, cube, levels

WAVES = 40


def _field(inputs: int, lengthscale: float, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """A draw of a smooth process with unit variance. The `lengthscale` is per root of the `inputs`."""
    rates = rng.standard_normal((inputs, WAVES)) / lengthscale / np.sqrt(inputs)
    phases, heights = rng.uniform(0, 2 * np.pi, WAVES), rng.standard_normal(WAVES) * np.sqrt(2 / WAVES)
    return lambda x: np.cos(x @ rates + phases) @ heights


def omission(kind: str, inputs: int, cost: float) -> Problem:
    rng = np.random.default_rng([inputs, *kind.encode()])
    centre, axes = rng.uniform(0.15, 0.85, inputs), np.eye(inputs) + rng.normal(0, 0.3, (inputs, inputs))
    ripple, error, bend, other = (_field(inputs, lengthscale, rng) for lengthscale in (0.3, 0.5, 0.5, 0.3))

    def intact(x: np.ndarray) -> np.ndarray:
        return np.sqrt(0.05 + (((x - centre) @ axes) ** 2).mean(axis=-1)) + 0.015 * ripple(x)

    points = qmc.Sobol(inputs, seed=0).random(1024)
    values = intact(points)
    spread, best = values.std(), points[values.argmin()]
    normal = rng.standard_normal(inputs)
    normal *= np.sign(normal @ (best - 0.5)) / np.linalg.norm(normal)

    def target(x: np.ndarray) -> np.ndarray:
        depth = (x - best) @ normal + 0.08 * (bend(x) - bend(best)) + 0.15
        if kind == "ramp":
            return intact(x) + 0.5 * spread * np.logaddexp(0, 30 * depth)
        beyond = values.mean() + spread * (other(x) if kind == "regime" else 2)
        return intact(x) + special.expit(60 * depth) * (beyond - intact(x))

    cheap = levels(lambda x: intact(x) + 0.03 * spread * error(x), target)
    return Problem(f"{kind}{inputs}", cheap, cube(inputs), [cost, 1], 25, samples=2**11)


PROBLEMS = [
    omission(kind, inputs, cost)
    for kind in ("cliff", "ramp", "regime")
    for inputs, cost in ((2, 0.1), (4, 0.03), (6, 0.02))
]
