"""The kinds of input. Each maps a column of values to the unit interval and to a model's features."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.space.grid import StepGrid
from mfbo.space.random_variables import FrozenDistribution, RandomVariable, as_frozen

#: Finer steps than this many to a range would be lost in rounding.
MOST_STEPS = 1e12


class Variable(ABC):
    """One input. Its *values* are floats: the user's own number, or the position of a category.

    :meta private:
    """

    @property
    def grid(self) -> StepGrid | None:
        """Its values, if they are numbers in even steps."""
        return None

    @property
    def size(self) -> float:
        """How many values it can take."""
        return np.inf

    @abstractmethod
    def from_unit(self, unit: Array) -> Array:
        """Values that follow the variable's distribution when `unit` is uniform."""

    @abstractmethod
    def to_unit(self, values: Array) -> Array: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its definition, in JSON's types."""

    def features(self, values: Array) -> Array:
        """(n,) -> (n, width): what a model sees, spanning about 0 to 1."""
        return self.to_unit(values)[:, None]

    def from_features(self, features: Array) -> Array:
        """The inverse of `features`."""
        return self.from_unit(features.sum(axis=1))

    def contains(self, values: Array) -> Array:
        unit = self.to_unit(values)
        return (unit >= 0) & (unit <= 1)

    def spans(self, values: Array) -> Array:
        """As `contains`, but a real number need not be on a step."""
        return self.contains(values)

    def parse(self, column: Array) -> Array:
        """Values from what a user wrote."""
        values = np.asarray(column, dtype=float)
        if not np.isfinite(values).all():
            raise ValueError(f"row {np.argmin(np.isfinite(values))} is missing or infinite")
        return values

    def show(self, values: Array) -> Array:
        """What a user sees; the inverse of `parse`."""
        return values


def _ordered_bounds(low: Any, high: Any) -> tuple[float, float]:
    bounds = checks.finite("low", low), checks.finite("high", high)
    if bounds[0] >= bounds[1]:
        raise ValueError(f"the bounds ({low!r}, {high!r}) are reversed or empty: write (low, high) with low < high.")
    return bounds


def _check_log(low: float, high: float, log: bool) -> None:
    if log and low <= 0:
        raise ValueError(f"log=True needs positive bounds, not ({low!r}, {high!r}).")


def _positive(values: Array) -> Array:
    if (values <= 0).any():
        raise ValueError(f"it is log-scaled, so it must be positive, not {values.min():g}")
    return values


@dataclass(frozen=True)
class Real(Variable):
    """A continuous input, or one on a grid of equal steps. In a space, `(low, high)` is short for it.

    Parameters
    ----------
    low, high
        The bounds, both included.
    log
        Whether the input is searched and modelled by its logarithm, as suits a range of several decades.
    step
        The resolution that equipment can be set to: only `low`, `low + step` and so on are run.

    Examples
    --------
    >>> space = {"rate": mfbo.Real(1e-4, 1, log=True), "gap": mfbo.Real(1, 2, step=0.25)}
    >>> x = mfbo.Loop(mfbo.tasks.Minimize(), space, [1], budget=10, seed=0).ask().x
    >>> x["gap"] in (1, 1.25, 1.5, 1.75, 2)
    True
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None

    def __post_init__(self) -> None:
        _ordered_bounds(self.low, self.high)
        _check_log(self.low, self.high, self.log)
        if self.step is not None:
            steps = (self.high - self.low) / checks.positive("step", self.step)
            if not 1 - 1e-9 <= steps <= MOST_STEPS:
                raise ValueError(
                    f"step={self.step!r} must fit from 1 to {MOST_STEPS:.0e} times into ({self.low!r}, {self.high!r})."
                )

    @cached_property
    def grid(self) -> StepGrid | None:
        if self.step is None:
            return None
        return StepGrid(self.low, self.step, int((self.high - self.low) / self.step * (1 + 1e-13) + 1e-9) + 1, self.log)

    @property
    def size(self) -> float:
        return self.grid.size if self.grid else np.inf

    def from_unit(self, unit: Array) -> Array:
        if self.grid:
            return self.grid.from_unit(unit)
        values = self.low * (self.high / self.low) ** unit if self.log else self.low + (self.high - self.low) * unit
        return np.where(unit >= 1, self.high, np.clip(values, self.low, self.high))

    def to_unit(self, values: Array) -> Array:
        return self.grid.to_unit(values) if self.grid else self.features(values)[:, 0]

    def features(self, values: Array) -> Array:
        if self.log:
            return np.log(values[:, None] / self.low) / np.log(self.high / self.low)
        return (values[:, None] - self.low) / (self.high - self.low)

    def from_features(self, features: Array) -> Array:
        if not self.grid:
            return super().from_features(features)
        return self.grid.at(np.round(self.grid.position(Real(self.low, self.high, self.log).from_features(features))))

    def contains(self, values: Array) -> Array:
        return self.grid.contains(values) if self.grid else super().contains(values)

    def spans(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)

    def parse(self, column: Array) -> Array:
        values = _positive(super().parse(column)) if self.log else super().parse(column)
        return self.grid.snapped(values) if self.grid else values

    def describe(self) -> dict[str, Any]:
        described = {"kind": "real", "low": float(self.low), "high": float(self.high), "log": bool(self.log)}
        return described if self.step is None else described | {"step": float(self.step)}


@dataclass(frozen=True)
class Integer(Variable):
    """An input that takes whole numbers.

    Parameters
    ----------
    low, high
        The bounds, both included.
    log
        Whether the input is searched and modelled by its logarithm.

    Examples
    --------
    >>> space = {"blades": mfbo.Integer(2, 6), "cells": mfbo.Integer(10, 10_000, log=True)}
    >>> x = mfbo.Loop(mfbo.tasks.Minimize(), space, [1], budget=10, seed=0).ask().x
    >>> type(x["blades"])
    <class 'int'>
    """

    low: int
    high: int
    log: bool = False

    def __post_init__(self) -> None:
        if any(bound % 1 for bound in _ordered_bounds(self.low, self.high)):
            raise ValueError(f"Integer needs whole bounds, not ({self.low!r}, {self.high!r}).")
        _check_log(self.low, self.high, self.log)

    @cached_property
    def grid(self) -> StepGrid:
        return StepGrid(self.low, 1, int(self.high - self.low) + 1, self.log)

    @property
    def size(self) -> float:
        return self.grid.size

    def from_unit(self, unit: Array) -> Array:
        return self.grid.from_unit(unit)

    def to_unit(self, values: Array) -> Array:
        return self.grid.to_unit(values)

    def contains(self, values: Array) -> Array:
        return self.grid.contains(values)

    def parse(self, column: Array) -> Array:
        return _positive(super().parse(column)) if self.log else super().parse(column)

    def show(self, values: Array) -> Array:
        return values if (values % 1).any() else values.astype(np.int64)

    def describe(self) -> dict[str, Any]:
        return {"kind": "integer", "low": int(self.low), "high": int(self.high)} | ({"log": True} if self.log else {})


@dataclass(frozen=True, init=False)
class Categorical(Variable):
    """An input that takes one of several choices, which have no order.

    Models see the choices one-hot encoded, so any two are equally far apart.

    Parameters
    ----------
    choices
        Distinct hashable values, which the simulator receives as they are. A space takes up to 1,000 in all.

    Examples
    --------
    >>> space = {"material": mfbo.Categorical(["steel", "wood"]), "depth": (2, 5)}
    >>> x = mfbo.Loop(mfbo.tasks.Minimize(), space, [1], budget=10, seed=0).ask().x
    >>> x["material"] in ("steel", "wood")
    True
    """

    choices: tuple[Hashable, ...]

    def __init__(self, choices: Iterable[Hashable]) -> None:
        if isinstance(choices, str | set | frozenset) or not isinstance(choices, Iterable):
            raise TypeError(f"Categorical takes a list of choices, such as ['steel', 'wood'], not {choices!r}.")
        listed = tuple(choice.item() if isinstance(choice, np.generic) else choice for choice in choices)
        if not listed or len(set(listed)) < len(listed):
            raise ValueError(f"Categorical needs at least one choice and no repeats, not {list(listed)!r}.")
        object.__setattr__(self, "choices", listed)

    @property
    def size(self) -> float:
        return len(self.choices)

    def from_unit(self, unit: Array) -> Array:
        return np.clip(np.floor(unit * self.size), 0, self.size - 1)

    def to_unit(self, values: Array) -> Array:
        return (values + 0.5) / self.size

    def features(self, values: Array) -> Array:
        # Any two choices are a distance of 1 apart, like the ends of a real input.
        if len(self.choices) <= 2:
            return values[:, None][:, : len(self.choices) - 1]
        return (values[:, None] == np.arange(self.size)) * np.sqrt(0.5)

    def from_features(self, features: Array) -> Array:
        return features.argmax(axis=1).astype(float) if self.size > 2 else features.sum(axis=1)

    def parse(self, column: Array) -> Array:
        positions = {choice: position for position, choice in enumerate(self.choices)}
        try:
            return np.array([positions[entry] for entry in column.tolist()], dtype=float)
        except KeyError as unknown:
            raise ValueError(f"{unknown} is not a choice. {checks.choices(unknown.args[0], self.choices)}") from None

    def show(self, values: Array) -> Array:
        return np.fromiter(self.choices, dtype=object)[values.astype(int)]

    def describe(self) -> dict[str, Any]:
        plain = [choice if isinstance(choice, str | int | float | None) else repr(choice) for choice in self.choices]
        return {"kind": "categorical", "choices": plain}


@dataclass(frozen=True)
class Fixed(Variable):
    """An input that the simulator receives but that never varies. In a space, a bare number is short for it.

    Parameters
    ----------
    value
        The number to pass.

    Examples
    --------
    >>> space = {"mach": mfbo.Fixed(0.7), "angle": (0, 8)}
    >>> mfbo.Loop(mfbo.tasks.Minimize(), space, [1], budget=10, seed=0).ask().x["mach"]
    0.7
    """

    value: float

    def __post_init__(self) -> None:
        checks.finite("Fixed's value", self.value)

    @property
    def size(self) -> float:
        return 1

    def from_unit(self, unit: Array) -> Array:
        return np.full(len(unit), float(self.value))

    def to_unit(self, values: Array) -> Array:
        return np.full(len(values), 0.5)

    def features(self, values: Array) -> Array:
        return np.empty((len(values), 0))

    def parse(self, column: Array) -> Array:
        values = super().parse(column)
        if not (same := np.isclose(values, self.value, rtol=1e-12, atol=0)).all():
            raise ValueError(f"it is held at {self.value!r}, but row {same.argmin()} has {values[same.argmin()]:g}")
        return values

    def show(self, values: Array) -> Array:
        return np.full(len(values), self.value)

    def describe(self) -> dict[str, Any]:
        return {"kind": "fixed", "value": np.asarray(self.value).item()}


@dataclass(frozen=True)
class Distribution(Variable):
    """An input that follows a frozen `scipy.stats` distribution."""

    frozen: Any

    def __post_init__(self) -> None:
        if not np.isfinite(self.bulk).all() or self.bulk[0] >= self.bulk[1]:
            raise ValueError(f"the distribution {self.describe()} is invalid: check its parameters.")

    @cached_property
    def bulk(self) -> tuple[float, float]:
        """The range that features span: the support, with an endless side cut at its last 1%."""
        ends = np.array(self.frozen.support(), dtype=float)
        low, high = np.where(np.isfinite(ends), ends, self.frozen.ppf([0.01, 0.99]))
        return float(low), float(high)

    @property
    def size(self) -> float:
        return float(np.ptp(self.frozen.support()) + 1) if hasattr(self.frozen.dist, "pmf") else np.inf

    def from_unit(self, unit: Array) -> Array:
        return self.frozen.ppf(np.clip(unit, 1e-15, 1 - 1e-15))

    def to_unit(self, values: Array) -> Array:
        return self.frozen.cdf(values) - (self.frozen.pmf(values) / 2 if hasattr(self.frozen.dist, "pmf") else 0)

    def features(self, values: Array) -> Array:
        return (values[:, None] - self.bulk[0]) / (self.bulk[1] - self.bulk[0])

    def from_features(self, features: Array) -> Array:
        return self.bulk[0] + (self.bulk[1] - self.bulk[0]) * features[:, 0]

    def contains(self, values: Array) -> Array:
        low, high = self.frozen.support()
        return (values >= low) & (values <= high)

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "distribution",
            "name": self.frozen.dist.name,
            "args": [np.asarray(argument).tolist() for argument in self.frozen.args],
            "keywords": {key: np.asarray(value).tolist() for key, value in self.frozen.kwds.items()},
        }


#: One input: a range `(low, high)`, a `Real`, `Integer`, `Categorical` or `Fixed`, a number, which is held fixed, or a
#: `scipy.stats` distribution such as `stats.norm(10, 1)`.
VariableLike = Variable | tuple[float, float] | list[float] | float | FrozenDistribution | RandomVariable


def as_variable(definition: Any) -> Variable:
    if isinstance(definition, Variable):
        return definition
    if checks.is_number(definition):
        return Fixed(definition)
    if hasattr(definition, "dist") and hasattr(definition, "ppf"):
        return Distribution(definition)
    if hasattr(definition, "icdf") and not isinstance(definition, type):
        return Distribution(as_frozen(definition))
    if isinstance(definition, tuple | list | np.ndarray) and len(definition) == 2:
        low, high = definition
        if checks.is_number(low) and checks.is_number(high):
            return Fixed(low) if low == high else Real(float(low), float(high))
    raise TypeError(
        f"{definition!r} is not a variable. Use (low, high), mfbo.Real, mfbo.Integer, mfbo.Categorical([...]) "
        "or a frozen scipy.stats distribution such as stats.norm(0, 1)."
    )
