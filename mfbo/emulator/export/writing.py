"""Write an emulator's mean as ONNX, once the file itself has been run and found to agree."""

import importlib.util
import json
import os
from typing import Any, BinaryIO

import numpy as np

from mfbo import checks
from mfbo.arrays import Array, stream
from mfbo.emulator.export.distilling import blocks_of
from mfbo.emulator.export.graph import INPUT, MEAN, build
from mfbo.emulator.export.parts import parts_of
from mfbo.emulator.export.region import CheckedRegion
from mfbo.emulator.files import replacing
from mfbo.emulator.fitted import Fitted
from mfbo.space import Categorical, Space

#: The file is checked at the runs and at this many new points; at fewer if those would hold too many values.
CHECKED_POINTS, FEWEST_CHECKED, MOST_VALUES = 5000, 500, 2**26
#: About how many numbers the runtime holds for each point, besides its outputs.
WORKSPACE = 2000


def export(emulator: Fitted, path: str | os.PathLike, fidelity: Any, tolerance: float) -> float:
    """See `Emulator.export`."""
    level, tolerance = emulator.fidelities.level(fidelity), checks.probability("tolerance", tolerance)
    _refuse_text(emulator.space)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise ImportError("Exporting needs onnx and onnxruntime: pip install onnx onnxruntime")
    with replacing(path, "an ONNX model", "wing.onnx", _read) as partial:
        content, error = _checked_model(emulator, level, tolerance)
        partial.write_bytes(content)
    return error


def _checked_model(emulator: Fitted, level: float, tolerance: float) -> tuple[bytes, float]:
    space, region = emulator.space, CheckedRegion(emulator, stream(0, "export"))
    parts = parts_of(emulator, level, region, tolerance / 2)
    ends = np.column_stack([_span(own, ends) for own, ends in zip(space.variables, region.ends.T, strict=True)])
    described = {
        "inputs": space.names,
        "outputs": emulator.outputs,
        "fidelity": emulator.fidelities.label(level),
        "low": ends[0].tolist(),
        "high": ends[1].tolist(),
    }
    metadata = {key: json.dumps(value, default=str) for key, value in described.items()}
    content = build(parts, space, ends).serialised(space.dim, len(emulator.outputs), metadata)
    errors = _errors(content, emulator, level, region) / np.concatenate([part.spreads for part in parts])
    if not errors.max() <= tolerance:
        raise ValueError(
            f"Nothing was written: the mean of {emulator.outputs[errors.argmax()]!r} is too intricate over its "
            f"{space.free.sum()} inputs. The best approximation is out by up to {errors.max():.2%} of its spread, and "
            f"tolerance={tolerance:g} allows {tolerance:.2%}. Pass a larger tolerance, or fit a simpler model, "
            "such as mfbo.models.CoKriging()."
        )
    return content, float(errors.max())


def _refuse_text(space: Space) -> None:
    for name, variable in zip(space.names, space.variables, strict=True):
        if isinstance(variable, Categorical) and not all(isinstance(own, int | float) for own in variable.choices):
            raise ValueError(
                f"The input {name!r} is a category, with choices such as {variable.choices[0]!r:.60}, but an ONNX "
                "file takes only numbers. Number the choices, as in mfbo.Categorical([0, 1, 2]), and fit again."
            )
    if not space.free.any():
        raise ValueError("No input varies, so the emulator is a constant and there is nothing to export.")


def _span(variable: Any, ends: Array) -> Array:
    """The least and greatest number that an input takes, from its least and greatest value."""
    return np.sort(np.array(variable.choices, float))[[0, -1]] if isinstance(variable, Categorical) else ends


def _read(file: BinaryIO) -> None:
    import onnx

    if not onnx.load_model_from_string(file.read()).graph.node:
        raise ValueError("It has no graph.")


def _errors(content: bytes, emulator: Fitted, level: float, region: CheckedRegion) -> Array:
    """(outputs,): the largest differences between onnxruntime's answers and `predict`'s."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    space, outputs = emulator.space, len(emulator.outputs)
    count = min(max(MOST_VALUES // outputs, FEWEST_CHECKED), CHECKED_POINTS)
    largest = np.zeros(outputs)
    for values in blocks_of(np.vstack([region.runs[:count], region.sample(count)]), outputs + WORKSPACE):
        x = np.column_stack([*space.columns(values).values()]).astype(float)
        answers = session.run([MEAN], {INPUT: x})[0].reshape(len(x), outputs)
        means = emulator.fit.mean(space.features(values), level)
        largest = np.maximum(largest, np.abs(answers - means).max(axis=0))
    return largest
