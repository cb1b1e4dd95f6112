"""Open what mfbo has written."""

import os
from dataclasses import replace
from pathlib import Path

from mfbo.emulator import Emulator, loading
from mfbo.loop.stored import read_store
from mfbo.models.base import Model, check_model
from mfbo.store.database import is_database
from mfbo.tasks.result import Result


def load(path: str | os.PathLike, model: Model | None = None) -> Result | Emulator:
    """Read a study's store, or the emulator that `Emulator.save` wrote.

    If this version's model cannot reproduce an emulator's saved predictions, it is fitted again to the file's runs. A
    warning and the emulator's summary then say so.

    Parameters
    ----------
    path
        The file, which is never changed. A store may be in use.
    model
        A model of your own class must be given again, with its settings. A store is read with the default otherwise.

    Returns
    -------
    Result or Emulator
        For a store, the result of the question that was last put to it.

    Examples
    --------
    >>> best = mfbo.minimize(lambda x: x[0] ** 2, [(-1, 2)], budget=3, seed=0, store="study.db")
    >>> mfbo.load("study.db").fun == best.fun
    True
    """
    if not isinstance(path, str | os.PathLike) or not is_database(Path(path).expanduser()):
        return loading.load(path, model)
    stored = read_store(path)
    check_model(model, stored.start.space, stored.start.fidelities)
    return replace(stored, start=replace(stored.start, model=model)).result()
