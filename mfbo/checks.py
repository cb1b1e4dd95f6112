"""Checks of users' arguments, with messages that name the argument, its value and the remedy."""

import math
import secrets
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def finite(name: str, value: Any) -> float:
    if not is_number(value):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if finite(name, value) <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}.")
    return int(value)


def probability(name: str, value: Any) -> float:
    if not 0 < finite(name, value) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.95, not {value!r}.")
    return float(value)


def real_array(name: str, value: Any, *, booleans: bool = False, error: type[Exception] = TypeError) -> NDArray:
    """A copy of `value` in floats. Text, complex numbers and ragged lists raise `error`."""
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in ("fiub" if booleans else "fiu"):
        raise error(f"{name} must be a real number or an array of them, not {value!r:.200}.")
    return array.astype(float, copy=False)


def seed_or_fresh(seed: Any) -> int:
    return secrets.randbits(32) if seed is None else whole("seed", seed, least=0)


def choices(value: Any, known: Iterable[Any]) -> str:
    """The end of a message about an unknown name: the likeliest meaning, and what there is."""
    listed = list(known)
    close = get_close_matches(str(value), [str(name) for name in listed], n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return f"{hint}Choose from {', '.join(map(repr, listed[:30]))}{', ...' if len(listed) > 30 else ''}."


def one_of(name: str, value: Any, known: Iterable[Any]) -> Any:
    listed = list(known)
    if value not in listed:
        raise ValueError(f"{name}={value!r} is not known. {choices(value, listed)}")
    return value
