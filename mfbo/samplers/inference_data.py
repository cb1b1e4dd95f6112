"""Samples in the container of whichever ArviZ is installed."""

import importlib
import os
import tempfile
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any
from unittest import mock

from mfbo.arrays import Array


def to_arviz(posterior: Mapping[str, Array], observed: Array | None = None) -> Any:
    """An `xarray.DataTree` with ArviZ 1, and an `arviz.InferenceData` before it. Variables are (chains, draws)."""
    arviz = import_arviz()
    groups = {"posterior": dict(posterior)}
    if observed is not None:
        groups["observed_data"] = {"observed": observed}
    return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)


def import_arviz() -> ModuleType:
    """ArviZ 0.23 announces its successor as it loads, and fails if it cannot note that in the user's cache folder."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        try:
            return importlib.import_module("arviz")
        except OSError:
            with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
                return importlib.import_module("arviz")
