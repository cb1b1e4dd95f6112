"""Emulators as files: a NumPy archive of the runs, with a JSON header that holds the model and what it learnt.

Nothing in a file is run. It also holds a few predictions. If what was learnt no longer reproduces them, because the
model's code has changed, the model is fitted again to the file's runs, and the user is told.
"""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from mfbo import models
from mfbo.arrays import Array, stream
from mfbo.emulator.files import as_file_path, replacing
from mfbo.emulator.fitted import Fitted
from mfbo.fidelities import fidelities_from_description
from mfbo.gp.training import Training, numbered
from mfbo.models.base import Fit, Model
from mfbo.records import RunTable
from mfbo.space import Distribution, Real, Space
from mfbo.space.described import space_from_description, variable_from_description
from mfbo.threads import threads_for

FORMAT = "mfbo emulator"
VERSION = 1
EXAMPLE = "wing.mfbo"
MOST_BYTES = 2**31
TRAINING_ARRAYS = ("x", "levels", "y", "noise_std", "gradient")
PROBES = 8
#: Loaded predictions may differ by this share of their standard deviation, as rounding differs between machines.
AGREEMENT = 0.02


class SavedSpace(Space):
    """A pool's rows are not kept, but priors depend on how far apart they lay."""

    def __init__(self, space: Space, spread: float) -> None:
        super().__init__(dict(zip(space.names, space.variables, strict=True)), space.named)
        self._spread = float(spread)

    @property
    def spread(self) -> float:
        return self._spread


def save(emulator: Fitted, path: str | os.PathLike) -> None:
    """Write the file whole or not at all, and only if it will load. It replaces nothing but an emulator."""
    with replacing(path, "a saved emulator", EXAMPLE, _read) as partial:
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **_contents(emulator))
        try:
            SavedEmulator(partial, None if _is_ours(emulator.model) else emulator.model).restored()
        except ValueError as error:
            raise ValueError(
                f"{emulator.model!r} cannot be rebuilt from its settings, so nothing was saved: "
                f"{error.__cause__ or error}"
            ) from error


class SavedEmulator:
    """A file's model and runs, checked. They outlast the form of what the model learnt."""

    def __init__(self, path: str | os.PathLike, model: Model | None) -> None:
        with as_file_path(path, EXAMPLE).open("rb") as file:
            try:
                header, arrays = _read(file)
            # The archive's readers raise many kinds of error for damage.
            except Exception as error:
                raise ValueError(f"{str(path)!r} is damaged, or was not written by Emulator.save ({error}).") from error
        if header["version"] > VERSION:
            raise ValueError(
                f"{str(path)!r} has format version {header['version']}, but this mfbo reads up to {VERSION}: "
                "upgrade mfbo."
            )
        try:
            self.model, self.outputs, self.state = model or _model(header), tuple(header["outputs"]), header["state"]
            self.training, self.runs = _runs(header, arrays)
            self.probes, self.predictions = arrays["probes"], arrays["predictions"]
            self.model.check(self.training.space, self.training.fidelities)
        except Exception as error:
            raise ValueError(f"The emulator in {str(path)!r} cannot be rebuilt: {error}") from error

    def restored(self) -> Fitted:
        """Raises `ValueError` unless it predicts what it did."""
        spread = np.nanmax(self.training.y, axis=0) - np.nanmin(self.training.y, axis=0)
        mean, std = self.predictions
        allowed = AGREEMENT * std + 1e-4 * spread[:, None] + 1e-9 * np.abs(mean)
        try:
            with threads_for(len(self.training)):
                emulator = self._emulator(self.model.restore(self.training, self.state))
                agrees = (np.abs(_probed(emulator, self.probes) - self.predictions) <= allowed).all()
        # A state of another form can fail anywhere in a model.
        except Exception as error:
            raise ValueError("its state cannot be restored.") from error
        if not agrees:
            raise ValueError("it no longer predicts what it did.")
        return emulator

    def refitted(self, note: str) -> Fitted:
        with threads_for(len(self.training)):
            fit = self.model.fit(self.training, stream(0, "emulator"))
        return self._emulator(replace(fit, notes=(*fit.notes, note)))

    def _emulator(self, fit: Fit) -> Fitted:
        return Fitted(self.model, fit, self.training, self.runs, self.outputs)


def _is_ours(model: Model) -> bool:
    name = type(model).__name__
    return name in dir(models) and getattr(models, name) is type(model)


def _contents(emulator: Fitted) -> dict[str, Any]:
    training, space = emulator.training, _portable(emulator.space)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "model": type(emulator.model).__name__,
        "built_in": _is_ours(emulator.model),
        "settings": emulator.model.settings() if _is_ours(emulator.model) else {},
        "state": emulator.fit.state,
        "outputs": emulator.outputs,
        "space": space.describe(),
        "stochastic": training.stochastic,
        "spread": emulator.space.spread,
        "fidelities": emulator.fidelities.describe(),
    }
    runs = vars(emulator.runs) | {"values": emulator.runs.values[:, : space.dim]}
    # Halfway between runs, where the hyperparameters matter.
    rows = np.linspace(0, len(training) - 1, PROBES + 1).astype(int)
    probes = (training.x[rows[1:]] + training.x[rows[:-1]]) / 2
    arrays = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        **{f"training_{name}": getattr(training, name) for name in TRAINING_ARRAYS},
        **{f"runs_{name}": array for name, array in runs.items()},
        "probes": probes,
        "predictions": _probed(emulator, probes),
    }
    return {name: array for name, array in arrays.items() if array is not None}


def _portable(space: Space) -> Space:
    """Without a pool's rows. A distribution that SciPy cannot name becomes its range: a model uses no more."""
    variables = dict(zip(space.names, space.variables, strict=True))
    for name, variable in variables.items():
        if isinstance(variable, Distribution):
            try:
                rebuilt = variable_from_description(variable.describe())
            except (TypeError, ValueError):
                rebuilt = None
            if not isinstance(rebuilt, Distribution) or rebuilt.bulk != variable.bulk:
                variables[name] = Real(*variable.bulk)
    return Space(variables, space.named)


def _probed(emulator: Fitted, features: Array) -> Array:
    """(2, outputs, n): the target's means and standard deviations."""
    means, variances = emulator.fit.moments(features, emulator.fidelities.target)
    return np.array([means.T, np.sqrt(variances.T)])


def _read(file: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise ValueError(f"it holds more than {MOST_BYTES:,} bytes")
        if (broken := archive.testzip()) is not None:
            raise ValueError(f"the checksum of {broken} is wrong")
    file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes())
        if header["format"] != FORMAT or not isinstance(header["version"], int):
            raise ValueError("its header is of another format")
        return header, dict(archive) if header["version"] <= VERSION else {}


def _runs(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> tuple[Training, RunTable]:
    given: dict[str, Any] = {name: arrays.get(f"training_{name}") for name in TRAINING_ARRAYS}
    training = Training(
        **given,
        fidelities=fidelities_from_description(header["fidelities"]),
        space=SavedSpace(space_from_description(header["space"]), header["spread"]),
        stochastic=header.get("stochastic", False),
        vectors=numbered(header["outputs"]),
    )
    given = {field.name: arrays.get(f"runs_{field.name}") for field in fields(RunTable)}
    runs = RunTable(**given)
    for learnt, recorded in zip(training.y.T, runs.outputs.T, strict=True):
        if not np.isin(learnt[~np.isnan(learnt)], recorded).all():
            raise ValueError("it is damaged, since its two records of the runs differ.")
    return training, runs


def _model(header: Mapping[str, Any]) -> Model:
    name = header["model"]
    if not header["built_in"]:
        raise ValueError(f"its model is not part of mfbo, so give it again: mfbo.load(path, model={name}(...)).")
    kind = getattr(models, name) if name in dir(models) else None
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise ValueError(f"this mfbo has no model {name!r:.80}: upgrade it.")
    return kind(**header["settings"])
