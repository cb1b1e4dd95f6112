"""The versions of a simulator and what they cost.

Users speak of a *fidelity*: a name, a list position or a setting such as a mesh size. Inside, it is a *level*:
0, 1, ... with the target last, or any number from 0 to the target, 1, when the fidelity is continuous.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.space import Integer, Real
from mfbo.space.described import variable_from_description

MEASURED = ("seconds", "returned")
#: Neighbouring rungs of a continuous fidelity's ladder differ in cost by about this factor, in at most so many steps.
RUNG, MOST_STEPS = 4.0, 9
#: The user's name for a version of the simulator: a key, a position in a list, or a setting such as a mesh size.
Fidelity = Hashable
#: A `Fidelity` for each level, of whatever type the user chose.
Labels = tuple[Any, ...]
#: The settings that a simulator takes: a list, cheapest first, or a `Real` or `Integer` range.
FidelitiesLike = Sequence[Fidelity] | Array | Real | Integer
#: The cost of one run: a number for each level, in a list or a dict; a function of the fidelity; "seconds", to measure
#: it; or "returned", to take it from each `Outcome`.
CostsLike = float | Sequence[float] | Array | Mapping[Any, float] | Callable[[Any], float] | str


@dataclass(frozen=True)
class Fidelities:
    """A study's levels, as a task or a model of your own gets them.

    A *fidelity* is the user's name for a version of the simulator. A *level* is its number: 0, 1, ... with the target
    last, or from 0 to 1 when the fidelity is continuous.

    Examples
    --------
    >>> loop = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], {"coarse": 1, "fine": 20}, budget=100)
    >>> fidelities = loop.study.fidelities
    >>> fidelities.target, fidelities.label(0), fidelities.cost(fidelities.level("fine"))
    (1, 'coarse', 20.0)
    """

    #: The users' names for the levels, cheapest first.
    labels: Labels
    #: One per level; None when they are only known after a run, or do not matter.
    costs: tuple[float, ...] | None = None
    #: "seconds" or "returned" when costs are only known after a run.
    measured: str | None = None
    #: Whether each level refines the one before; otherwise each is a separate view of the target.
    ordered: bool = True

    #: Whether the fidelity is a range of settings.
    continuous = False

    @property
    def count(self) -> int:
        """How many levels there are; 2, the ends, when the fidelity is continuous."""
        return len(self.labels)

    @property
    def target(self) -> float:
        """The level whose answer is wanted."""
        return self.count - 1

    @property
    def levels(self) -> Sequence[float]:
        """Every level, cheapest first; six at even steps when the fidelity is continuous."""
        return range(self.count)

    @cached_property
    def ladder(self) -> list[float]:
        """The levels that tasks run. A continuous fidelity's are evenly spaced in log cost, if that is known."""
        return list(self.levels)

    def label(self, level: float) -> Fidelity:
        """Name a level as the user does.

        Parameters
        ----------
        level
            Its number.

        Returns
        -------
        Fidelity
            Its name or setting.
        """
        return self.labels[int(level)]

    def level(self, fidelity: Fidelity) -> float:
        """Number a user's fidelity.

        Parameters
        ----------
        fidelity
            Its name or setting. None is the target, and a position serves for a name.

        Returns
        -------
        float
            Its level.
        """
        if fidelity is None:
            return self.target
        if type(fidelity).__hash__ is None:
            raise TypeError(f"fidelity must be one level, such as {self.labels[-1]!r}, not {fidelity!r:.80}.")
        if fidelity in self.labels:
            return self.labels.index(fidelity)
        if all(isinstance(label, str) for label in self.labels) and fidelity in range(-self.count, self.count):
            return int(cast(int, fidelity)) % self.count
        raise ValueError(f"fidelity={fidelity!r} is not a level. {checks.choices(fidelity, self.labels)}")

    def cost(self, level: float) -> float | None:
        """Look up the cost of one run.

        Parameters
        ----------
        level
            Its number.

        Returns
        -------
        float or None
            None if the cost is only known after a run.
        """
        return None if self.costs is None else self.costs[int(level)]

    def describe(self) -> dict[str, Any]:
        """Its definition, in JSON's types.

        :meta private:
        """
        labels = [label if isinstance(label, str | int | float) else repr(label) for label in self.labels]
        return {"labels": labels, "costs": self.measured or (self.costs and list(self.costs)), "ordered": self.ordered}


@dataclass(frozen=True, kw_only=True)
class ContinuousFidelity(Fidelities):
    """A range of settings. `labels` are its cheapest end and its target end."""

    variable: Real | Integer
    cost_function: Callable[[Any], float] | None = field(default=None, compare=False)

    continuous = True

    @property
    def levels(self) -> Sequence[float]:
        return self.snap(np.linspace(0, 1, 6))

    @cached_property
    def ladder(self) -> list[float]:
        if self.cost_function is None or self.costs is None or self.costs[0] >= self.costs[-1]:
            return list(self.levels)
        ends = np.log([self.costs[0], self.costs[-1]])
        steps = int(np.clip(np.round(np.ptp(ends) / np.log(RUNG)), 1, MOST_STEPS))
        wanted = np.linspace(ends[0], ends[1], steps + 1)[1:-1]
        return self.snap(np.array([0.0, *map(self._first_costing, wanted), 1.0]))

    def _first_costing(self, log_cost: float) -> float:
        """The least level that costs so much. A cost may rise in steps, so it is found by bisection."""
        low, high = 0.0, 1.0
        for _ in range(20):
            middle = (low + high) / 2
            low, high = (middle, high) if np.log(self.cost(middle) or 0) < log_cost - 1e-9 else (low, middle)
        return high

    def snap(self, levels: Array) -> list[float]:
        """The distinct levels nearest to `levels` that the simulator can run."""
        return sorted({self.level(self.label(level)) for level in levels})

    def _position(self, setting: float) -> float:
        return float(self.variable.to_unit(np.array([float(setting)]))[0])

    def label(self, level: float) -> Any:
        if level in (0, 1):
            return self.labels[int(level)]
        cheapest, target = map(self._position, self.labels)
        return self.variable.show(self.variable.from_unit(np.array([cheapest + level * (target - cheapest)]))).item()

    def level(self, fidelity: Any) -> float:
        if fidelity is None:
            return 1.0
        if not self.variable.low <= checks.finite("fidelity", fidelity) <= self.variable.high:
            raise ValueError(f"fidelity={fidelity!r} lies outside {self.variable}.")
        cheapest, target = map(self._position, self.labels)
        return abs((self._position(fidelity) - cheapest) / (target - cheapest))

    def cost(self, level: float) -> float | None:
        if self.cost_function is None:
            return None
        return checks.positive(f"costs({self.label(level)!r})", self.cost_function(self.label(level)))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"range": self.variable.describe()}


def as_fidelities(costs: Any, labels: Any = None, target: Any = None, ordered: bool = True) -> Fidelities:
    """Levels from a user's `costs`, their names or range, and the `target` among them."""
    if isinstance(costs, Fidelities):
        return costs
    if costs is None:
        raise TypeError('costs must be given: a number per level, a function of the fidelity, "seconds" or "returned".')
    measured = checks.one_of("costs", costs, MEASURED) if isinstance(costs, str) else None
    if isinstance(labels, Real | Integer):
        return _continuous(labels, costs, measured, target, ordered)
    costs = [costs] if checks.is_number(costs) else costs
    names = _names(labels, costs)
    prices = None if measured else _prices(costs, names)
    order = list(range(len(names)))
    if target is not None:
        last = int(Fidelities(names).level(target))
        order = [*sorted(set(order) - {last}, key=lambda j: (prices[j] if prices else 0, j)), last]
    elif prices and (prices[-1] < max(prices) or (ordered and any(a > b for a, b in pairwise(prices)))):
        raise ValueError(
            f"costs={list(prices)} fall, but levels go cheapest first and the last is the target. "
            "Reverse the levels and their costs, or name the target level with target=."
        )
    return Fidelities(tuple(names[j] for j in order), prices and tuple(prices[j] for j in order), measured, ordered)


def _names(labels: Any, costs: Any) -> tuple[Any, ...]:
    if labels is None:
        if isinstance(costs, str) or callable(costs):
            raise ValueError(f"costs={costs!r} does not say which levels there are: list them in fidelities=.")
        labels = costs if isinstance(costs, Mapping) else range(len(costs))
    if isinstance(labels, str | set) or not hasattr(labels, "__len__"):
        raise TypeError(f"fidelities must be a list, cheapest first, or mfbo.Real(low, high), not {labels!r}.")
    names = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"There must be at least one level, each named once, not {list(names)}.")
    return names


def _prices(costs: Any, names: tuple[Any, ...]) -> tuple[float, ...]:
    if callable(costs):
        costs = [costs(name) for name in names]
    elif isinstance(costs, Mapping):
        if set(costs) != set(names):
            raise ValueError(f"costs names the levels {list(costs)}, but they are {list(names)}.")
        costs = [costs[name] for name in names]
    if len(costs) != len(names):
        raise ValueError(f"costs={list(costs)} needs one entry for each of the {len(names)} levels {list(names)}.")
    return tuple(checks.positive(f"costs for level {name!r}", cost) for name, cost in zip(names, costs, strict=True))


def _continuous(variable: Real | Integer, costs: Any, measured: str | None, target: Any, ordered: bool) -> Fidelities:
    if not ordered:
        raise ValueError(
            "A continuous fidelity cannot be combined with unordered sources (ordered=False): "
            "a range of settings has an order. Drop ordered=False, or list the fidelities."
        )
    if not measured and not callable(costs):
        raise TypeError(
            f'With a range of fidelities, costs must be a function, "seconds" or "returned", not {costs!r}.'
        )
    ends = (variable.low, variable.high)
    prices = None if measured else _prices(costs, ends)
    if target is None and (prices is None or prices[0] == prices[1]):
        raise ValueError(f"These costs do not say which end of {variable} is the accurate one: name it with target=.")
    flipped = prices[0] > prices[1] if target is None and prices else checks.one_of("target", target, ends) == ends[0]
    step = -1 if flipped else 1
    return ContinuousFidelity(
        ends[::step], prices and prices[::step], measured, variable=variable, cost_function=None if measured else costs
    )


def fidelities_from_description(description: Mapping[str, Any]) -> Fidelities:
    """The inverse of `Fidelities.describe`, without a function of costs."""
    labels, costs = tuple(description["labels"]), description["costs"]
    measured, prices = (costs, None) if isinstance(costs, str) else (None, costs and tuple(costs))
    if "range" not in description:
        return Fidelities(labels, prices, measured, description["ordered"])
    variable: Any = variable_from_description(description["range"])
    return ContinuousFidelity(labels, prices, measured, variable=variable)
