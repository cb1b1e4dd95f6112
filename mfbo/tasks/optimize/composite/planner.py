"""The optimiser, for a goal that may hold formulas. Whether text is one depends on what the simulator returns."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mfbo.formulas.base import Names
from mfbo.tasks.optimize.composite import search
from mfbo.tasks.optimize.composite.result import FormulaResult
from mfbo.tasks.optimize.composite.surrogate import FormulaSurrogate, ValuesSurrogate, returned_names
from mfbo.tasks.optimize.composite.terms import GoalFormulas
from mfbo.tasks.optimize.goal import Goal
from mfbo.tasks.optimize.planner import Optimizer
from mfbo.tasks.optimize.result import OptimizationResult
from mfbo.tasks.optimize.start import starting_run
from mfbo.tasks.optimize.step import Choice
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.study import Study


class FormulaOptimizer(Optimizer):
    def __init__(self, study: Study, goal: Goal, input_constraints: Any, tolerance: float | None) -> None:
        self._space, self._known_terms = study.space, dict[Names, GoalFormulas | None]()
        super().__init__(study, goal, input_constraints, tolerance)

    def _terms(self, names: Names) -> GoalFormulas | None:
        if names not in self._known_terms:
            self._known_terms[names] = GoalFormulas.of(self.goal, names, self._space)
        return self._known_terms[names]

    def needs(self, names: Names) -> Names:
        terms = self._terms(names)
        return terms.needs(names, at_target=True) if terms else super().needs(names)

    def cheap_needs(self, names: Names) -> Names:
        terms = self._terms(names)
        return terms.needs(names, at_target=False) if terms else super().cheap_needs(names)

    def _new_surrogate(self, study: Study) -> OptimizationSurrogate:
        terms = self._terms(returned_names(study))
        if terms is None:
            return super()._new_surrogate(study)
        # A user's acquisition may ask how points covary, which only a model of the formulas' own values can say.
        kind = FormulaSurrogate if self.acquisition is None else ValuesSurrogate
        return kind(study, terms, self.region)

    def result(self, study: Study) -> OptimizationResult:
        surrogate = self._surrogate(study)
        if not isinstance(surrogate, ValuesSurrogate):
            return super().result(study)
        return FormulaResult(study, surrogate, partial(starting_run, surrogate))

    def _choose(self, surrogate: OptimizationSurrogate, levels: Sequence[float]) -> Choice:
        if isinstance(surrogate, FormulaSurrogate):
            return search.choose(surrogate, levels, self.tolerance)
        return super()._choose(surrogate, levels)
