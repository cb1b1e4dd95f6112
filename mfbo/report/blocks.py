"""What a report is made of. The template has a macro for each kind of block, and escapes every value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import pandas as pd

from mfbo import checks


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Definitions:
    entries: Mapping[str, Any]


@dataclass(frozen=True)
class Grid:
    frame: pd.DataFrame
    #: Which rows are of failed runs.
    failed: Sequence[bool] = ()
    #: The columns whose numbers are shares of 1, and are drawn as bars.
    shares: Sequence[str] = ()


@dataclass(frozen=True)
class Picture:
    #: In base 64.
    png: str
    description: str
    #: In pixels.
    width: int


Block = Paragraph | Definitions | Grid | Picture


@dataclass(frozen=True)
class Section:
    key: str
    heading: str
    blocks: list[Block]


def render(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    return _template().render(title=title, subtitle=subtitle, sections=sections)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": _shown, "kind": lambda block: type(block).__name__}
    environment.tests |= {"figure": checks.is_number, "figures": pd.api.types.is_numeric_dtype}
    return environment.get_template("page.html")


def _shown(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, float) and math.isinf(value):
        return "−∞" if value < 0 else "∞"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
