"""A goal's objectives and constraints as formulas, and their values at the runs."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from mfbo.formulas import Formula, MissingOutput, TextFormula, is_expression
from mfbo.formulas.base import Names, positions_of, variables_of
from mfbo.records import SINGLE_OUTPUT, Evaluation
from mfbo.space import Space
from mfbo.tasks.optimize.goal import Goal


@dataclass(frozen=True, eq=False)
class GoalFormulas:
    """Each formula stands in `goal` as an output, under its label. Objectives come first."""

    goal: Goal
    formulas: dict[str, Formula]
    space: Space
    _valued: WeakKeyDictionary = field(default_factory=WeakKeyDictionary)

    def __reduce__(self) -> tuple:
        return GoalFormulas, (self.goal, self.formulas, self.space)

    @staticmethod
    def of(goal: Goal, names: Names, space: Space) -> "GoalFormulas | None":
        """For a simulator that returns `names`. None if the goal only names outputs."""
        keys = list(dict.fromkeys([*goal.objectives, *goal.limits]))
        if not any(_is_formula(key, names, space) for key in keys):
            return None
        formulas: dict[str, Formula] = {}
        labels, taken = {}, {*variables_of(names), *space.names, *keys}
        for key in keys:
            if isinstance(key, Formula):
                formula, label = key, key.label
                while label in taken or label in formulas:
                    label += "'"
            else:
                label = goal.outputs(names)[0] if key is None else key
                bare = names == (SINGLE_OUTPUT,) and not _is_formula(key, names, space)
                formula = TextFormula(SINGLE_OUTPUT if bare else label)
            labels[key], formulas[label] = label, formula
        objectives = {labels[key]: way for key, way in goal.objectives.items()}
        limits = {labels[key]: ends for key, ends in goal.limits.items()}
        return GoalFormulas(replace(goal, objectives=objectives, limits=limits), formulas, space)

    def needs(self, names: Names, at_target: bool) -> Names:
        """A cheap run is of use whichever outputs it gives."""
        needed: list[str] = []
        for formula in self.formulas.values():
            with suppress(*[MissingOutput] * (not at_target)):
                needed += formula.bind(names, self.space).needs
        return tuple(dict.fromkeys(needed)) if at_target else ()

    def valued(self, evaluation: Evaluation, at_target: bool) -> Evaluation:
        """With the formulas' values for its outputs: NaN where one is undefined, or the run lacks what it reads."""
        if evaluation not in self._valued:
            values = np.full((len(evaluation.ok), len(self.formulas)), np.nan)
            outputs, points = evaluation.outputs[evaluation.ok], evaluation.request.values[evaluation.ok]
            for j, formula in enumerate(self.formulas.values() if len(points) else ()):
                # A cheap level may give a vector of another length, or lack what one branch of a function reads.
                with suppress(*([MissingOutput] if at_target else [ValueError, LookupError])):
                    bound = formula.bind(evaluation.names, self.space, zip(outputs, points, strict=True))
                    at = positions_of(evaluation.names)
                    values[evaluation.ok, j] = bound.evaluate(outputs[:, [at[name] for name in bound.reads]], points)
            values[np.isinf(values)] = np.nan
            names = tuple(self.formulas)
            self._valued[evaluation] = replace(evaluation, names=names, outputs=values, noise_std=None, gradient=None)
        return self._valued[evaluation]


def _is_formula(key: object, names: Names, space: Space) -> bool:
    """Text is an output's name if there is such an output, or if it mentions nothing that is known."""
    if not isinstance(key, str):
        return key is not None
    inputs = space.names if space.named else ()
    if key in names or not is_expression(key):
        return key in inputs and key not in names
    return not {*names, *variables_of(names), *inputs}.isdisjoint(TextFormula(key).symbols(names))
