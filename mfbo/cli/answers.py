"""`mfbo predict`, `save` and `stats`. They only read the store, which may be in use."""

import json
import logging
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.api.load import load
from mfbo.cli.files import locate, store_of, target_file
from mfbo.cli.inputs import read_fidelity
from mfbo.cli.study_file import StudyFile
from mfbo.data import cells, columns
from mfbo.data.reading import read_table
from mfbo.emulator import Emulator
from mfbo.loop.stored import read_store
from mfbo.records import output_names
from mfbo.report.spreadsheet import write_table
from mfbo.report.statistics import statistics_of
from mfbo.space import Categorical, Pool, Space
from mfbo.tasks.integrate import IntegrationResult
from mfbo.tasks.optimize import OptimizationResult
from mfbo.tasks.result import Result, emulator_of

log = logging.getLogger(__name__)


def stored_result(path: Path) -> Result:
    """The study's file adds what a store lacks, such as the model and a pool's rows, if it can be read."""
    store = store_of(path)
    if store.exists() and not path.samefile(store):
        try:
            return StudyFile(path).result()
        except (ValueError, TypeError) as error:
            log.warning("This follows the store alone, since: %s", error)
    return read_store(store).result()


def save(options: Namespace) -> None:
    path = locate(options.study)
    target = target_file(options.output or store_of(path).with_suffix(".mfbo"), path)
    emulator = stored_result(path).emulator
    if target.suffix.lower() == ".onnx":
        emulator.export(target)
    else:
        emulator.save(target)
    print(f"Wrote {target}")


def predict(options: Namespace) -> None:
    path, level = locate(options.study), checks.probability("--level", options.level)
    source = load(path) if path.suffix == ".mfbo" else stored_result(path)
    setting = source if isinstance(source, Emulator) else source.study
    table, x = _points(options.csv, setting.space)
    fidelity, predicted = read_fidelity(options.fidelity, setting.fidelities), dict[str, Any]()
    for emulator in _emulators(source):
        prediction = emulator.predict(x, fidelity)
        ends = [part.reshape(len(x), len(emulator.outputs)) for part in (prediction.mean, *prediction.interval(level))]
        for j, output in enumerate(emulator.outputs):
            name = f"{output}_output" if output in setting.space.names else output
            predicted |= {name + suffix: end[:, j] for suffix, end in zip(("", "_low", "_high"), ends, strict=True)}
    kept = table.drop(columns=[name for name in predicted if name in table])
    write_table(pd.concat([kept, pd.DataFrame(predicted, index=table.index)], axis=1), sys.stdout)


def _emulators(source: Result | Emulator) -> list[Emulator]:
    """An optimisation's own emulator leaves out the outputs that its goal does not name."""
    if isinstance(source, Emulator):
        return [source]
    emulator, study = source.emulator, source.study
    if not isinstance(source, OptimizationResult):
        return [emulator]
    at_target = [e for e in study.everything if e.request.level == study.fidelities.target and e.ok.any()]
    given = {e.names[j] for e in at_target for j in np.flatnonzero(np.isfinite(e.outputs).any(axis=0))}
    others = [name for name in output_names(study.told or at_target) if name in given and name not in emulator.outputs]
    return [emulator, emulator_of(study, others)] if others and len(given) > 1 else [emulator]


def _points(file: str, space: Space) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table with any other columns that it has, and the inputs alone."""
    variables, held = dict(zip(space.names, space.variables, strict=True)), space.held
    choices = {name: v.choices for name, v in variables.items() if isinstance(v, Categorical)}
    text = [name for name in choices if any(isinstance(choice, str) for choice in choices[name])]
    table = read_table(file, [name for name in space.names if name not in held], text=text)
    x = pd.DataFrame(held, index=table.index)
    for name in space.names:
        if name in held and not cells.matches(name, list(table.columns)):
            continue
        column = cells.find_column(table, name, "the study")
        if name in choices:
            found = columns.positions(column, choices[name])
            x[name] = np.where(found < 0, column.to_numpy(object), variables[name].show(found))
        else:
            x[name] = columns.quantities(column)
        table = table.rename(columns={column.name: name}).assign(**{name: x[name]})
    return table.loc[:, [bool(name) for name in table.columns]].convert_dtypes(), x


def stats(options: Namespace) -> None:
    result, level = stored_result(locate(options.study)), checks.probability("--level", options.level)
    if not isinstance(result, IntegrationResult):
        raise ValueError('This needs task = "integrate", and its study\'s file if an input is a pool or a histogram.')
    space, found = result.study.space, dict[str, dict[str, pd.DataFrame]]()
    for output in options.output or result.outputs:
        found[output] = {"statistics": statistics_of(result, output, options.quantile, options.above, level)}
        if space.free.any() and not isinstance(space, Pool):
            found[output]["sobol_indices"] = result.sobol_indices(level, output)
    if options.json:
        print(json.dumps({name: {key: _plain(own) for key, own in tables.items()} for name, tables in found.items()}))
        return
    for name, tables in found.items():
        for key, own in tables.items():
            heading = f"{key.replace('_', ' ').capitalize()} of {name}, with {100 * level:g}% intervals"
            print(f"{heading}\n{own.to_string(float_format='{:.6g}'.format)}\n")


def _plain(table: pd.DataFrame) -> Any:
    """JSON has no infinity, so an open end is null."""
    return table.astype(object).where(np.isfinite(table), None).to_dict("index")
