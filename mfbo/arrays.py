"""The array type, and seeded random streams."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A NumPy array.
Array = NDArray[Any]


def stream(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """A generator that depends on its arguments alone, so that no draw disturbs another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *counters])
