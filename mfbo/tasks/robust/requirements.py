"""What is asked of a design, as statistics over the uncertain inputs. Each is of a loss, so lower is better.

A constraint holds with a given chance just if that quantile of its excess is at most zero (Tu, Choi and Park, 1999).
Unlike the chance itself, the quantile still has a slope far from the limit.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.formulas import BoundFormula, Formula
from mfbo.space import Space
from mfbo.space.copula import Correlations, CorrelationsLike
from mfbo.tasks.uncertain import bound, served

#: The loss where a formula is undefined.
WORST = 1e30


@dataclass(frozen=True)
class Risk:
    """The settings that only a space with distributions can have."""

    quantile: float | None
    chance: float | None
    correlations: Correlations

    @staticmethod
    def of(quantile: float | None, chance: float | None, correlations: CorrelationsLike) -> "Risk":
        return Risk(
            None if quantile is None else checks.probability("quantile", quantile),
            None if chance is None else checks.probability("chance", chance),
            Correlations.of(correlations),
        )

    def describe(self) -> dict[str, Any]:
        given = {"quantile": self.quantile, "chance": self.chance}
        return {key: value for key, value in given.items() if value is not None} | self.correlations.describe()


@dataclass(frozen=True, eq=False)
class Criterion:
    """The mean, or the quantile at `level`, of the objective or of a constraint's excess."""

    label: str
    formula: BoundFormula
    #: Where the outputs that it reads are, among those that are modelled.
    columns: list[int]
    level: float | None
    #: The loss is the formula's excess over these. To minimise they are (-inf, 0), and to maximise (0, inf).
    ends: tuple[float, float]

    def loss(self, outputs: Array, values: Array) -> Array:
        """(..., n, columns) outputs at (n, dim) values -> (..., n)"""
        own = np.broadcast_to(self.formula.evaluate(outputs, values), outputs.shape[:-1])
        with np.errstate(invalid="ignore"):
            excess = np.maximum(self.ends[0] - own, own - self.ends[1])
        return np.clip(np.nan_to_num(excess, nan=WORST), -WORST, WORST)


@dataclass(frozen=True, eq=False)
class Requirements:
    #: "min" or "max" by text or formula. None is the one output that no constraint reads.
    objectives: dict[Any, str]
    limits: dict[Any, tuple[float, float]]
    risk: Risk

    def __post_init__(self) -> None:
        if len(self.objectives) > 1:
            raise ValueError(
                "Several objectives cannot be combined with uncertain inputs. Keep one, and make the others "
                "constraints with chance=."
            )
        if self.limits and self.risk.chance is None:
            raise ValueError(
                "With uncertain inputs, say how surely each constraint must hold, such as chance=0.99. "
                "For a limit on the chosen inputs alone, use input_constraints."
            )

    @property
    def sign(self) -> float:
        """The factor that turns the objective into its loss."""
        return 1.0 if "min" in self.objectives.values() else -1.0

    @property
    def levels(self) -> list[float | None]:
        """Of each criterion's loss."""
        quantile = self.risk.quantile
        return [quantile if quantile is None or self.sign > 0 else 1 - quantile, *[self.risk.chance] * len(self.limits)]

    def bind(self, names: tuple[str, ...], space: Space) -> tuple[tuple[str, ...], list[Criterion]]:
        """The outputs to model, of a simulator that has returned `names`; and the criteria, the objective first."""
        limited = [bound(key, names, space) for key in self.limits]
        (objective,) = self.objectives
        if objective is None:
            free = [name for name in names if len(names) == 1 or all(name not in own.reads for own in limited)]
            if len(free) != 1:
                raise ValueError(f"It has the outputs {list(names)}: say which to optimise with objective=.")
            objective = free[0]
        formulas = [bound(objective, names, space), *limited]
        if not (reads := tuple(dict.fromkeys(name for formula in formulas for name in formula.reads))):
            raise ValueError(f"The objective and constraints use none of the outputs, {list(names)}.")
        labels = [key.label if isinstance(key, Formula) else key for key in [objective, *self.limits]]
        ends = [(-np.inf, 0.0) if self.sign > 0 else (0.0, np.inf), *self.limits.values()]
        return reads, [
            Criterion(label, formula, [*map(reads.index, formula.reads)], level, pair)
            for label, formula, level, pair in zip(labels, formulas, self.levels, ends, strict=True)
        ]

    def cheap_needs(self, names: tuple[str, ...], space: Space) -> tuple[str, ...]:
        with suppress(ValueError):
            return self.bind(names, space)[0]
        return served(filter(None, [*self.objectives, *self.limits]), names, space) or self.bind(names, space)[0]
