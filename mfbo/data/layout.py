"""Which column of a user's table holds what, in long form (a fidelity column) or wide form (a column per level)."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mfbo import checks
from mfbo.data import cells
from mfbo.records import SINGLE_OUTPUT

#: A column's name, or None, for each level of a wide table; a single one for a long table.
Sources = list[Any]


def listed(argument: str, names: Any) -> list[Any]:
    """One name or several, in order."""
    if isinstance(names, str):
        return [names]
    if isinstance(names, set | frozenset) or not hasattr(names, "__len__"):
        raise TypeError(f"{argument} must be a list of names, in order, not {names!r}.")
    found = [name.item() if hasattr(name, "item") else name for name in names]
    if not all(pd.api.types.is_hashable(name) for name in found) or len(set(found)) < len(found):
        raise ValueError(f"{argument} must give each name once, not {found!r}.")
    return found


def mentioned(*arguments: Any) -> Iterator[Any]:
    """Every name inside some arguments, however nested."""
    for argument in arguments:
        if isinstance(argument, str):
            yield argument
        elif isinstance(argument, Mapping):
            yield from mentioned(*argument.values())
        elif pd.api.types.is_list_like(argument):
            yield from mentioned(*argument)
        elif argument is not None:
            yield argument


def in_order(argument: str, given: Any, keys: Sequence[Any]) -> list[Any]:
    """An entry for each of `keys`, from a list of them all or a dict of some."""
    if isinstance(given, Mapping):
        for key in given.keys() - set(keys):
            checks.one_of(f"{argument}'s key", key, keys)
        return [given.get(key) for key in keys]
    entries = [given] if isinstance(given, str) or not hasattr(given, "__len__") else list(given)
    if len(entries) != len(keys):
        raise ValueError(f"{argument} needs a column for each of {list(keys)}, as a list or a dict, not {given!r}.")
    return entries


@dataclass(frozen=True)
class Layout:
    outputs: dict[str, Sources]
    #: The levels that have columns of their own; empty for a long table.
    wide: tuple[Any, ...] = ()

    @staticmethod
    def long(outputs: Any) -> "Layout":
        if outputs is None or not len(names := listed("outputs", outputs)):
            raise ValueError(f"outputs must name at least one column, such as outputs=['lift'], not {outputs!r}.")
        return Layout({str(name): [outputs[name] if isinstance(outputs, Mapping) else name] for name in names})

    @staticmethod
    def by_level(header: Sequence[Any], outputs: Any, levels: Any) -> "Layout":
        labels = tuple(listed("levels", levels))
        if isinstance(outputs, Mapping):
            return Layout({str(name): in_order("outputs", own, labels) for name, own in outputs.items()}, labels)
        names = [SINGLE_OUTPUT] if outputs is None else listed("outputs", outputs)
        if isinstance(levels, Mapping):
            columns = [in_order("levels", own, names) for own in levels.values()]
            return Layout({str(name): [own[j] for own in columns] for j, name in enumerate(names)}, labels)
        spellings = defaultdict(list)
        for name in header:
            spellings[cells.fold(name)].append(name)
        joined = {str(name): [_joined(spellings, name, label) for label in labels] for name in names}
        if names and all(None not in sources for sources in joined.values()):
            return Layout(joined, labels)
        if len(names) == 1 and all(cells.matches(label, header) for label in labels):
            return Layout({str(names[0]): list(labels)}, labels)
        # Two outputs with a forgotten fidelity= must not pass for one output at two levels.
        if len(names) == len(labels) and all(
            cells.fold(label) in cells.fold(name) for label, name in zip(labels, names, strict=True)
        ):
            return Layout({SINGLE_OUTPUT: names}, labels)
        raise ValueError(
            f"levels={list(labels)} needs to know which runs belong to each. Name the column that says so with "
            "fidelity=, or give a column per level, as in outputs={'lift': ['lift_coarse', 'lift_fine']}. "
            f"The columns are {list(header)!r:.600}."
        )

    def _sources(self, argument: str, given: Any) -> Sources:
        if given is None:
            return [None] * max(len(self.wide), 1)
        return in_order(argument, given, self.wide) if self.wide else [given]

    def _per_output(self, argument: str, given: Any) -> list[Any]:
        names = list(self.outputs)
        if len(names) == 1 and not (isinstance(given, Mapping) and list(given) == names):
            return [given]
        return [None] * len(names) if given is None else in_order(argument, given, names)

    def noise(self, given: Any) -> list[Sources]:
        """For each output."""
        each = self._per_output("noise_std", given) if self.wide else in_order("noise_std", given, list(self.outputs))
        return [self._sources("noise_std", own) for own in each]

    def gradient(self, given: Any, inputs: Sequence[Any]) -> list[list[Sources]]:
        """For each output and input."""
        return [
            [self._sources("gradient", source) for source in in_order("gradient", {} if own is None else own, inputs)]
            for own in self._per_output("gradient", given)
        ]


def _joined(spellings: Mapping[str, list[Any]], output: Any, level: Any) -> Any:
    """The one column named after both, such as lift_rans or RANS lift, among columns by their folded names."""
    forms = {cells.fold(f"{a}{gap}{b}") for a, b in ((output, level), (level, output)) for gap in "_ -."}
    found = [name for form in forms for name in spellings.get(form, ())]
    return found[0] if len(found) == 1 else None
