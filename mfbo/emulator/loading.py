"""Read an emulator from its file."""

import os
import warnings

from mfbo.emulator.emulator import Emulator
from mfbo.emulator.saving import SavedEmulator
from mfbo.models.base import Model


def load(path: str | os.PathLike, model: Model | None = None) -> Emulator:
    """Read the emulator that `Emulator.save` wrote.

    If this version's model cannot reproduce the saved predictions, it is fitted again to the file's runs. A warning
    and the emulator's summary then say so.

    Parameters
    ----------
    path
        The file, which is never changed.
    model
        A model of your own class must be given again, with its settings.

    Returns
    -------
    Emulator
    """
    if model is not None and not isinstance(model, Model):
        raise TypeError(f"model must be the model that the emulator was fitted with, not {model!r}.")
    saved = SavedEmulator(path, model)
    try:
        fitted = saved.restored()
    except ValueError:
        note = (
            f"The emulator in {str(path)!r} was fitted again to its {len(saved.training):,} runs, since this mfbo's "
            f"{type(saved.model).__name__} does not reproduce the saved fit. Save it again to keep the new one."
        )
        fitted = saved.refitted(note)
        warnings.warn(note, stacklevel=3)
    return Emulator(fitted.model, fitted.fit, fitted.training, fitted.runs, fitted.outputs)
