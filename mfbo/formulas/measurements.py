"""A user's measurements, and the arguments that are given per measurement."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfbo import checks
from mfbo.arrays import Array
from mfbo.records import SINGLE_OUTPUT, default_output_names

#: A covariance has an entry per pair of measurements, and is factorised.
MOST_CORRELATED = 5000
#: Numbers in the form of a simulator's answer: a number, a vector, a dict of those by output, or a table of repeats.
MeasurementsLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | pd.Series | pd.DataFrame


def numbers(what: str, value: Any) -> Array:
    """At least one number, and all finite."""
    array = checks.real_array(what, value)
    if not array.size:
        raise ValueError(f"{what} is empty: give at least one number.")
    if not np.isfinite(array).all() or np.ma.is_masked(value):
        raise ValueError(f"{what} must be finite, not {value!r:.200}. Leave out whatever was not measured.")
    return array


def vector_of(name: str) -> str:
    """The name of the vector that an output belongs to, or else its own."""
    return re.sub(r"\[\d+\]$", "", name)


@dataclass(frozen=True, eq=False)
class Measurements:
    #: The output that each one measures. Repeated measurements repeat its name.
    names: tuple[str, ...]
    values: Array
    #: The key in `observed` that each came under; None for all of a bare array.
    keys: tuple[str | None, ...]

    @staticmethod
    def of(observed: Any) -> "Measurements":
        if isinstance(observed, pd.Series) and all(isinstance(label, str) for label in observed.index):
            observed = observed.to_frame().T
        if isinstance(observed, pd.DataFrame):
            table, names = numbers("observed", observed), tuple(map(str, observed.columns))
            return Measurements(names * len(table), table.ravel(), names * len(table))
        if not isinstance(observed, Mapping):
            vector = _vector("observed", observed)
            return Measurements(default_output_names(len(vector)), vector, (None,) * len(vector))
        if not observed:
            raise ValueError("observed={} holds no measurement: give them by the name of the output.")
        parts = {str(key): _vector(f"observed[{key!r}]", entry) for key, entry in observed.items()}
        entries = [
            (key if len(part) == 1 else f"{key}[{j}]", key) for key, part in parts.items() for j in range(len(part))
        ]
        names, keys = zip(*entries, strict=True)
        return Measurements(names, np.concatenate(list(parts.values())), keys)

    def __len__(self) -> int:
        return len(self.values)

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        wanted = tuple(dict.fromkeys(self.names))
        if len(names) == len(wanted) == 1 and SINGLE_OUTPUT in (*names, *wanted):
            return names
        if self.keys[0] is None and names != wanted:
            raise ValueError(
                f"observed has {len(self)} unnamed values, but the simulator's {len(names)} outputs are "
                f"{list(names)!r:.200}. Give a value for each, or give observed as a dict by name."
            )
        sizes, given, known = Counter(map(vector_of, names)), Counter(self.keys), set(names)
        for name, key in zip(self.names, self.keys, strict=True):
            if key and name != key and key in sizes and sizes[key] != given[key]:
                raise ValueError(
                    f"observed[{key!r}] has {given[key]} values, but the simulator gives {sizes[key]}. "
                    "For repeated measurements, pass a DataFrame with a row for each."
                )
            if name not in known:
                raise ValueError(f"observed names {name!r}, which is not an output. {checks.choices(name, names)}")
        return wanted

    def split(self, what: str, given: Any) -> Sequence[tuple[str | None, Array, Any]]:
        """(key, rows, entry) for an argument that is given once, or as a dict by the keys of `observed`."""
        if isinstance(given, pd.Series) and all(isinstance(label, str) for label in given.index):
            given = given.to_dict()
        if not isinstance(given, Mapping):
            return [(None, np.arange(len(self)), given)]
        keys = np.array([name if key is None else key for name, key in zip(self.names, self.keys, strict=True)])
        for key in given:
            checks.one_of(f"{what}'s key", key, dict.fromkeys(keys.tolist()))
        return [(key, np.flatnonzero(keys == key), entry) for key, entry in given.items()]


def _vector(what: str, value: Any) -> Array:
    array = numbers(what, value)
    if array.squeeze().ndim > 1:
        raise ValueError(
            f"{what} must be a number or a vector, not of shape {array.shape}: flatten it, and the simulator's answer "
            "likewise. For repeated measurements, pass a DataFrame with a row for each."
        )
    return array.ravel()


def deviations(what: str, value: Any, count: int, zero: bool = False) -> Array:
    """(count,) standard deviations from one for all, or one each."""
    array = numbers(what, value).ravel()
    if len(array) not in (1, count):
        raise ValueError(f"{what}={value!r:.200} needs one number, or one for each of the {count} measurements.")
    if (array < 0).any() or (not zero and (array == 0).any()):
        raise ValueError(f"{what} must be positive, not {value!r:.200}: it is a standard deviation.")
    return np.resize(array, count)


def covariance(what: str, value: Any, count: int, singular: bool = False) -> Array:
    if count > MOST_CORRELATED:
        raise ValueError(f"{what} can correlate at most {MOST_CORRELATED} measurements, not {count}: thin them.")
    matrix = np.atleast_2d(numbers(what, value))
    if matrix.shape != (count, count):
        raise ValueError(f"{what} must have a row and a column per measurement, {(count, count)}, not {matrix.shape}.")
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    scaled = matrix / np.outer(scales, scales)
    if not np.allclose(scaled, scaled.T) or np.linalg.eigvalsh(scaled)[0] < (-1e-8 if singular else 1e-13):
        raise ValueError(f"{what} must be symmetric and positive definite, but it is {matrix!r:.200}.")
    return matrix
