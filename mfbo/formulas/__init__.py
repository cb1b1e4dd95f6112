"""Known formulas of a simulator's outputs and inputs: text, functions, and the misfit to measurements."""

from mfbo.formulas.base import BoundFormula, Formula, MissingOutput
from mfbo.formulas.functions import FunctionFormula
from mfbo.formulas.limits import limits_of, term_of
from mfbo.formulas.misfit import Misfit
from mfbo.formulas.text import TextFormula, is_expression

__all__ = [
    "BoundFormula",
    "Formula",
    "FunctionFormula",
    "Misfit",
    "MissingOutput",
    "TextFormula",
    "is_expression",
    "limits_of",
    "term_of",
]
