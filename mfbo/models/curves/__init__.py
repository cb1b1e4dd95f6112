"""Curves and fields, each modelled as one thing."""

from mfbo.models.curves.model import ReducedBasis

__all__ = ["ReducedBasis"]
