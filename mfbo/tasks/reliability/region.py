"""Where a reliability study starts: not in the bulk of the inputs' distribution, but out towards its tails."""

import numpy as np
from scipy.stats import qmc

from mfbo.arrays import Array
from mfbo.space.copula import Copula
from mfbo.space.region import Region
from mfbo.tasks.uncertain import past_the_tails

#: The distance from the median inputs, in standard deviations, of a failure whose probability is about 1e-3.
REACH = 3.0


class WidenedRegion(Region):
    """Its points are uniform in a cube of the normal coordinates, as far out as a typical failure.

    That is `REACH` in one direction and about 1 in each of the others, so with many inputs none is extreme.
    """

    def __init__(self, copula: Copula) -> None:
        super().__init__(copula.space)
        self.copula, self._half_width = copula, np.sqrt(3 * (1 + REACH**2 / copula.dim))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.copula.values(self._half_width * rng.uniform(-1, 1, (count, self.copula.dim)))

    def design(self, count: int, rng: np.random.Generator) -> Array:
        cubes = [qmc.LatinHypercube(self.copula.dim, seed=rng).random(count) for _ in range(8)]
        points = self._half_width * (2 * min(cubes, key=qmc.discrepancy) - 1)
        return self.copula.values(past_the_tails(points, max(self._half_width, REACH)))
