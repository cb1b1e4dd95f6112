"""The forms of the arguments that say where a table's runs are."""

from collections.abc import Hashable, Mapping, Sequence
from os import PathLike
from typing import Any

#: A column's name, or a list of them.
Columns = Hashable | Sequence[Hashable]
#: `Columns`, or a dict of them by output, input or level. Dicts may be nested.
NestedColumns = Columns | Mapping[Any, Any]
#: A file, or a dict of files by level, cheapest first.
Files = str | PathLike | Mapping[Any, str | PathLike]
#: A number, a word, or a list of them.
Markers = float | str | Sequence[float | str]
#: What marks a failed run: `Markers`, or a dict of them by output.
MissingLike = Markers | Mapping[str, Markers]
