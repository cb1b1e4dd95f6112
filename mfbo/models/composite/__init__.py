"""The model behind a search on formulas: all of a simulator's outputs at once, quick enough to refit at every run."""

from mfbo.models.composite.channels import Channels
from mfbo.models.composite.model import LinkedLevels, OutputMoments, OutputsPosterior, SeparateModels

__all__ = ["Channels", "LinkedLevels", "OutputMoments", "OutputsPosterior", "SeparateModels"]
