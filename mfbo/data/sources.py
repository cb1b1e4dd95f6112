"""One file, or a file or sheet for each level, as one table."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mfbo.data import cells
from mfbo.data.frames import Roles
from mfbo.data.histories import FIDELITY
from mfbo.data.layout import in_order, listed, mentioned

#: The column that the levels are written into.
LEVEL = "level of the file"

#: (path, expected=, text=, names=, ...) -> a table, as `read_table`.
Reader = Callable[..., pd.DataFrame]


def gather(read: Reader, roles: Roles, **source: Any) -> tuple[pd.DataFrame, Roles]:
    """The table, and the roles of its columns. Each of `read`'s arguments in `source` may be a dict by level."""
    by_level = [source[key] for key in ("path", "sheet") if isinstance(source.get(key), Mapping)]
    if not by_level:
        return _read(read, roles, source), roles
    labels = list(by_level[0])
    if not labels:
        raise ValueError("A dict of files or sheets needs an entry for each level, cheapest first, but it is empty.")
    if roles.fidelity is not None:
        raise ValueError(f"fidelity={roles.fidelity!r} is for one table of all levels. Here the keys give the levels.")
    if roles.inputs is None or roles.outputs is None:
        raise ValueError("With a file or sheet for each level, inputs= and outputs= must name the columns.")
    outputs, tables = _outputs_by_level(roles.outputs, labels), []
    extras = list(dict.fromkeys(mentioned(roles.noise_std, roles.gradient)))
    each = {key: _for_each(key, given, labels) for key, given in source.items()}
    for k, label in enumerate(labels):
        own, named = {key: entries[k] for key, entries in each.items()}, {name: own[k] for name, own in outputs.items()}
        title = _title(own, label)
        try:
            frame = _read(read, replace(roles, outputs=named, levels=None), own)
            table = _selected(frame, listed("inputs", roles.inputs), named, extras, title)
        except ValueError as error:
            raise ValueError(f"In {title}: {error}") from None
        table.index = pd.Index([f"{line} of {title}" for line in table.index])
        tables.append(pd.concat([table, pd.Series([label] * len(table), table.index, object, LEVEL)], axis=1))
    levels = labels if roles.levels is None else roles.levels
    return pd.concat(tables), replace(roles, outputs=list(outputs), fidelity=LEVEL, levels=levels)


def _read(read: Reader, roles: Roles, source: dict[str, Any]) -> pd.DataFrame:
    if source["names"] is not None:
        if isinstance(source["names"], Mapping):
            raise ValueError("names can be a dict by level only if the files or sheets are. Give one list.")
        source = source | {"names": [str(name) for name in listed("names", source["names"])]}
    text = [spelling for name in listed("categorical", roles.categorical) for spelling in (name, cells.as_text(name))]
    return read(expected=[*roles.expected, FIDELITY], text=text, **source)


def _for_each(argument: str, given: Any, labels: list[Any]) -> list[Any]:
    return in_order(argument, given, labels) if isinstance(given, Mapping) else [given] * len(labels)


def _outputs_by_level(outputs: Any, labels: list[Any]) -> dict[Any, list[Any]]:
    """Each output's column in each level's table, or None."""
    if not isinstance(outputs, Mapping):
        return {name: [name] * len(labels) for name in listed("outputs", outputs)}
    return {
        name: in_order("outputs", own, labels) if pd.api.types.is_list_like(own) else [own] * len(labels)
        for name, own in outputs.items()
    }


def _title(source: dict[str, Any], label: Any) -> str:
    path, sheet = source["path"], source.get("sheet")
    file = os.fspath(path) if isinstance(path, str | os.PathLike) else f"the file for {label!r}"
    return file if sheet is None else f"sheet {sheet!r} of {file}"


def _selected(frame: pd.DataFrame, inputs: list, outputs: dict, extras: list, title: str) -> pd.DataFrame:
    """The columns that are used, under the user's names. A level may lack some outputs, its noise or its gradient."""
    if frame.empty:
        raise ValueError("The table has no runs.")
    named = {name: column for name, column in outputs.items() if column is not None}
    absent = cells.locate(frame, list(named.values())) == -1
    if absent.any() and not absent.all():
        lacking = [name for name, own in zip(named, absent, strict=True) if own]
        warnings.warn(f"{title} has no column for {lacking!r:.200}, which its level then lacks.", stacklevel=4)
        named = {name: column for (name, column), own in zip(named.items(), absent, strict=True) if not own}
    present = [name for name, position in zip(extras, cells.locate(frame, extras), strict=True) if position != -1]
    groups = {"inputs": inputs, "outputs": list(named.values()), "noise_std or gradient": present}
    positions = np.concatenate([cells.find_columns(frame, own, argument) for argument, own in groups.items()])
    if len(set(names := [*inputs, *named, *present])) < len(names):
        raise ValueError(f"A column is named twice among the inputs, outputs, noise_std and gradient: {names!r:.300}.")
    return frame.iloc[:, positions].set_axis(names, axis=1)
