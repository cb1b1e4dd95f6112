"""Known formulas of a simulator's outputs and inputs: text, functions, and the misfit to measurements."""

from mfbo.formulas.base import BoundFormula, Formula, MissingOutput
from mfbo.formulas.functions import FunctionFormula
from mfbo.formulas.limits import ConstraintsLike, FormulaLike, ObjectiveLike, limits_of, term_of
from mfbo.formulas.misfit import Misfit
from mfbo.formulas.text import TextFormula, is_expression

__all__ = [
    "BoundFormula",
    "ConstraintsLike",
    "Formula",
    "FormulaLike",
    "FunctionFormula",
    "Misfit",
    "MissingOutput",
    "ObjectiveLike",
    "TextFormula",
    "is_expression",
    "limits_of",
    "term_of",
]
