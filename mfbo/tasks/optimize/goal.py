"""Which outputs, or formulas of them, to minimise or maximise, and which to keep within limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.formulas import Formula, is_expression, limits_of, term_of
from mfbo.records import SINGLE_OUTPUT, default_output_names

SIGNS = {"min": 1.0, "max": -1.0}
MOST_OBJECTIVES = 3


@dataclass(frozen=True)
class Goal:
    #: "min" or "max" by text or `Formula`. None is the one output that is not constrained.
    objectives: dict[Any, str]
    limits: dict[Any, tuple[float, float]]
    #: The designs to beat, as the user wrote them.
    x0: Any = None

    @staticmethod
    def of(objective: Any, constraints: Any, sense: str, x0: Any = None) -> "Goal":
        if objective is None or isinstance(objective, str | Formula) or callable(objective):
            objective = {objective: sense}
        elif isinstance(objective, list | tuple):
            objective = dict.fromkeys(objective, sense)
        if not isinstance(objective, Mapping):
            raise TypeError(
                'objective must be an output\'s name, a formula, or a dict such as {"drag": "min"}, '
                f"not {objective!r}."
            )
        if not 1 <= len(objective) <= MOST_OBJECTIVES:
            raise ValueError(
                f"objective names {len(objective)} outputs, but takes 1 to {MOST_OBJECTIVES}. "
                "Turn the others into constraints."
            )
        ways = {}
        for position, (key, way) in enumerate(objective.items(), 1):
            label = "objective" if len(objective) == 1 else f"objective_{position}"
            term = None if key is None else term_of(key, "objective", label)
            ways[term] = checks.one_of(f"objective[{key!r}]", way, SIGNS)
        return Goal(ways, limits_of(constraints), x0)

    @property
    def has_formulas(self) -> bool:
        """Whether it has any, or text that reads as one."""
        return any(isinstance(key, Formula) or is_expression(key) for key in [*self.objectives, *self.limits])

    @property
    def signs(self) -> Array:
        """Per objective, the factor that turns it into one to minimise."""
        return np.array([SIGNS[way] for way in self.objectives.values()])

    def outputs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The objectives, then the other constrained outputs, of a simulator that has returned `names`."""
        if len(names) > 1 and names == default_output_names(len(names)) and None in self.objectives:
            raise ValueError(
                f"It has the shape ({len(names)},), but one number is needed. "
                "For several outputs, return a dict and name one with objective=."
            )
        objectives = list(self.objectives)
        if names == (SINGLE_OUTPUT,) and len({*objectives, *self.limits}) == 1:
            return names
        if objectives == [None]:
            objectives = [name for name in names if name not in self.limits or len(names) == 1]
            if len(objectives) > 1 or (names and not objectives):
                raise ValueError(f"It has the outputs {list(names)}: say which to optimise with objective=.")
        return tuple(dict.fromkeys([*(objectives or [SINGLE_OUTPUT]), *self.limits]))

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """What a run at the target must give: all of `outputs`."""
        return _present(self.outputs(names), names)

    def cheap_needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """What a cheap run must give: the objectives that it returns, or failing those, the constrained outputs."""
        outputs = self.outputs(names)
        objectives = tuple(name for name in outputs[: len(self.objectives)] if name in names)
        if not objectives and any(name not in outputs for name in names):
            return _present(outputs, names)  # Likelier a misspelt objective than a level without one.
        return objectives or tuple(name for name in outputs if name in names)

    def bounds(self, needed: tuple[str, ...]) -> tuple[Array, Array]:
        """The lower and upper limit of each of the `needed` outputs."""
        low, high = np.array([self.limits.get(name, (-np.inf, np.inf)) for name in needed]).T
        return low, high

    def describe(self) -> dict[str, Any]:
        """With formulas, it says whether they are all "text", from which the goal can be made again, or "code"."""
        keys = [*self.objectives, *self.limits]
        names = {key: key.label if isinstance(key, Formula) else key for key in keys}
        limits = {names[key]: [None if np.isinf(end) else end for end in pair] for key, pair in self.limits.items()}
        described = {"objectives": [[names[key], way] for key, way in self.objectives.items()], "constraints": limits}
        kind = "code" if any(isinstance(key, Formula) for key in keys) else "text"
        return described | ({"formulas": kind} if self.has_formulas else {})


def _present(needed: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    for name in needed:
        if name not in names:
            raise ValueError(f"It has no output {name!r}. {checks.choices(name, names)}")
    return needed
