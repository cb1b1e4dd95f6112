"""The optimiser's default model: co-kriging whose link to the target is averaged over its posterior."""

from mfbo.models.search.model import SearchModel

__all__ = ["SearchModel"]
