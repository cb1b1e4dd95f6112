"""Endless sequences of points in the unit cube, from which any stretch can be taken."""

from collections.abc import Callable

import numpy as np
from scipy.stats import qmc

from mfbo.arrays import Array

#: Enough that the grid under the points biases nothing that a float can show.
BITS = 52


class PointSequence:
    """Independent points; or, with `replicates`, that many scrambled Sobol sequences that take turns.

    `randomness(r)` must give the same fresh generator whenever it is called.
    """

    def __init__(self, dim: int, replicates: int | None, randomness: Callable[[int], np.random.Generator]) -> None:
        self.dim, self.replicates, self.randomness = dim, replicates, randomness
        self._engines: dict[int, qmc.Sobol] = {}

    def take(self, start: int, stop: int) -> Array:
        if self.replicates is None:
            rng = self.randomness(0)
            rng.bit_generator.advance(start * self.dim)  # type: ignore[attr-defined]
            return rng.random((stop - start, self.dim))
        points = np.empty((stop - start, self.dim))
        for offset in range(min(self.replicates, stop - start)):
            position, replicate = divmod(start + offset, self.replicates)
            self._fill(points[offset :: self.replicates], replicate, position)
        return points

    def _fill(self, rows: Array, replicate: int, position: int) -> None:
        if replicate not in self._engines:
            self._engines[replicate] = qmc.Sobol(self.dim, bits=BITS, rng=self.randomness(replicate))
        engine = self._engines[replicate]
        if engine.num_generated > position:
            engine.reset()
        # SciPy warns unless its first draw is a power of two, and cannot fast-forward with this many bits.
        while (behind := position - engine.num_generated) > 0:
            engine.random(min(behind, 2**14) if engine.num_generated else 1)
        rows[:1] = engine.random(1)
        rows[1:] = engine.random(len(rows) - 1)
