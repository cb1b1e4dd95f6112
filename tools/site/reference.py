"""The reference: a page for each public name, from its docstring and its signature."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from numpydoc.docscrape import NumpyDocString, Parameter
from sphinx.application import Sphinx

from tools import public
from tools.public import PublicName
from tools.site import aliases, links, mentions

FOLDER = "generated/api"
#: Each name goes under the first heading whose pattern matches "<its path> <the module that defines it>".
GROUPS = {
    "Functions": r" mfbo\.api\.|last_result|write_report",
    "Simulators": r" mfbo\.simulators\.|\.Outcome ",
    "Inputs, data and formulas": r"^mfbo\.\w+ mfbo\.(space|data|formulas)\.",
    "Results": r"^mfbo\.(\w+Result|OutputDistribution) ",
    "Emulators": r" mfbo\.emulator\.",
    "Ask and tell": r"^mfbo\.(Loop|Request|Explanation) | mfbo\.tasks\.\w+\.task$",
    "Models": r"^mfbo\.models\.\S+ mfbo\.models\.(?!base$)",
    "Acquisitions": r"^mfbo\.acquisition\.",
    "Monte Carlo allocations": r"^mfbo\.estimators\.",
    "Bridges": r"^mfbo\.bridges\.",
    "Errors and warnings": r"(Error|Warning) ",
    "For a model or a task of your own": r"",
}


def grouped() -> dict[str, list[PublicName]]:
    groups: dict[str, list[PublicName]] = {heading: [] for heading in GROUPS}
    for name in public.exported():
        key = f"{name.path} {name.target.__module__}"
        groups[next(heading for heading, pattern in GROUPS.items() if re.search(pattern, key))].append(name)
    return groups


def index() -> str:
    """The Markdown that lists every name with its summary."""
    sections = []
    for heading, names in grouped().items():
        listed = "".join(f"   ~{name.path}\n" for name in names)
        table = f".. autosummary::\n   :signatures: none\n\n{listed}"
        sections.append(f"## {heading}\n\n```{{eval-rst}}\n{table}```\n")
    pages = [name.path for name in public.exported()]
    entries = "\n".join(f"{FOLDER}/{page}" for page in [*sorted(pages, key=_sidebar_order), "types"])
    return "\n".join([*sections, f"```{{toctree}}\n:hidden:\n\n{entries}\n```\n"])


def _sidebar_order(path: str) -> tuple[str, bool, str]:
    module, _, name = path.rpartition(".")
    return module, not name.islower(), name


def write(file: Path, text: str) -> None:
    """Leave an unchanged file alone, so that Sphinx does not read it again."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists() or file.read_text(encoding="utf-8") != text:
        file.write_text(text, encoding="utf-8")


def write_pages(app: Sphinx) -> None:
    pages = {name.path: _page(name) for name in public.exported()} | {"types": _types()}
    folder = app.srcdir / FOLDER
    for stale in [file for file in folder.glob("*.rst") if file.stem not in pages]:
        stale.unlink()
    for page, lines in pages.items():
        write(folder / f"{page}.rst", "\n".join(lines) + "\n")


def _title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}\n"


def _page(name: PublicName) -> Iterator[str]:
    module, _, own = name.path.rpartition(".")
    yield _title(name.path.removeprefix("mfbo."))
    yield f".. currentmodule:: {module}\n"
    if pages := mentions.guide_pages(name):
        yield f"In the guide: {', '.join(f':doc:`/{page.stem}`' for page in pages)}.\n"
    if inspect.isclass(name.target):
        yield f".. autoclass:: {own}{'' if public.parameters(name.target) else '()'}\n"
        yield from _members(name)
    else:
        yield f".. autofunction:: {own}\n"
    if examples := mentions.examples(name):
        yield f".. minigallery:: {' '.join(f'../examples/{example.name}' for example in examples)}"
        yield "   :add-heading: Examples that use it\n   :heading-level: -"


def _members(name: PublicName) -> Iterator[str]:
    kinds, attributes, methods = public.annotations(name.target), {}, {}
    for key, (stated, text) in public.described_attributes(name.target).items():
        attributes[key] = _attribute(key, kinds.get(key) or stated, text)
    for member in public.members(name):
        if member.is_property:
            kind = public.annotations(member.target).get("return", "")
            attributes[member.name] = _attribute(member.name, kind, member.doc)
        else:
            methods[member.name] = f"   .. automethod:: {member.name}\n"
    listed = links.listed_members(name)
    for heading, entries in {"Attributes": attributes, "Methods": methods}.items():
        if shown := [entry for key, entry in entries.items() if key in listed]:
            yield from [f"   .. rubric:: {heading}\n", *shown]
    if base := links.interface(name.target):
        yield f"   It has the members of `{base.__name__}`.\n"


def _attribute(name: str, kind: str, text: str) -> str:
    options = f":type: {kind}\n" if kind else ""
    return f"   .. attribute:: {name}\n" + textwrap.indent(f"{options}\n{text}\n", " " * 6)


def _types() -> Iterator[str]:
    yield _title("Types")
    yield "The names that signatures give to the forms of an argument. `mfbo.typing` has the common ones.\n"
    for name, alias in aliases.used().items():
        yield f".. py:type:: {name}\n   :canonical: {alias.definition}\n\n   {alias.comment}\n"


def linked(kind: str) -> str:
    """A type in reST, with our own names in backticks, which makes them links."""
    kind = re.sub(r"_\b", r"\\_", kind.replace("'", "").replace(" | ", " or "))
    return aliases.WORD.sub(lambda word: f"`{word[0]}`" if word[0] in links.spellings() else word[0], kind)


def add_types(app: Sphinx, what: str, path: str, target: object, options: object, lines: list[str]) -> None:
    """Give each parameter the type and the default that the signature has. Attributes get entries of their own."""
    sections, kinds = NumpyDocString("\n".join(lines)), public.annotations(target)
    taken = public.parameters(target)
    for title in ("Parameters", "Other Parameters"):
        sections[title] = [_typed(entry, kinds, taken) for entry in sections[title]]
    for title in ("Returns", "Yields", "Raises", "Warns"):
        sections[title] = [entry._replace(type=linked(entry.type)) for entry in sections[title]]
    sections["Attributes"] = []
    # numpydoc would look for a name in See Also only beside the one that it documents.
    sections["See Also"] = [([_in_full(name) for name, _ in names], text) for names, text in sections["See Also"]]
    lines[:] = str(sections).splitlines()


def _in_full(name: str) -> tuple[str, str]:
    return links.spellings().get(name, name), "obj"


def _typed(entry: Parameter, kinds: dict[str, str], taken: dict[str, inspect.Parameter]) -> Parameter:
    names = [name.strip() for name in entry.name.split(",")]
    stated = [_type_and_default(kinds.get(name.lstrip("*"), ""), taken.get(name)) for name in names]
    return entry if entry.type else entry._replace(type=stated[0] if len(set(stated)) == 1 else "; ".join(stated))


def _type_and_default(kind: str, parameter: inspect.Parameter | None) -> str:
    if parameter is None or parameter.default is parameter.empty:
        return linked(kind)
    if parameter.default is None:
        return f"{linked(kind.removesuffix(' | None'))}, optional"
    return f"{linked(kind)}, default {parameter.default!r}"
