"""A fitted model as users hold it."""

from mfbo.emulator.emulator import Emulator
from mfbo.emulator.prediction import Prediction
from mfbo.emulator.validation import Validation

__all__ = ["Emulator", "Prediction", "Validation"]
