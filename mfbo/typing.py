"""The names that mfbo's signatures give to the forms of an argument, for your own annotations."""

from mfbo.acquisition.plugins import AcquisitionLike
from mfbo.arrays import Array
from mfbo.fidelities import CostsLike, FidelitiesLike, Fidelity
from mfbo.formulas import ConstraintsLike, FormulaLike, ObjectiveLike
from mfbo.simulators import NoiseLike, SimulatorLike
from mfbo.space import InputConstraintsLike, Point, PointsLike, SpaceLike, VariableLike
from mfbo.space.copula import CorrelationsLike

__all__ = [
    "AcquisitionLike",
    "Array",
    "ConstraintsLike",
    "CorrelationsLike",
    "CostsLike",
    "FidelitiesLike",
    "Fidelity",
    "FormulaLike",
    "InputConstraintsLike",
    "NoiseLike",
    "ObjectiveLike",
    "Point",
    "PointsLike",
    "SimulatorLike",
    "SpaceLike",
    "VariableLike",
]
