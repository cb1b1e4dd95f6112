"""Keep the descriptions of a keyword equal wherever it is taken.

    python -m tools.keywords

An editor's hover reads the source, so `minimize` must spell out what `Minimize` and `Loop` also say. Those are the
originals: edit them, and this command rewrites the copies. A test fails while any copy differs.
"""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from numpydoc.docscrape import NumpyDocString

from tools.public import described

WIDTH = 120
LOOP = ("mfbo.Loop", "mfbo.Loop.run")
#: What these mean depends on the task.
BY_TASK = ("simulator", "space", "model", "acquisition")


class Copy(NamedTuple):
    #: Where its parameters are described. The first that has one counts.
    originals: tuple[str, ...]
    #: The parameters that it describes in its own words all the same.
    own: tuple[str, ...] = ()


COPIES = {
    "mfbo.minimize": Copy(("mfbo.tasks.Minimize", *LOOP), BY_TASK),
    "mfbo.maximize": Copy(("mfbo.minimize",)),
    "mfbo.tasks.Maximize": Copy(("mfbo.tasks.Minimize",)),
    "mfbo.integrate": Copy(("mfbo.tasks.Integrate", *LOOP), BY_TASK),
    "mfbo.calibrate": Copy(("mfbo.tasks.Calibrate", *LOOP), BY_TASK),
    "mfbo.emulate": Copy(("mfbo.tasks.Emulate", *LOOP), BY_TASK),
    "mfbo.reliability": Copy(("mfbo.tasks.Reliability", *LOOP), BY_TASK),
    "mfbo.Data.from_csv": Copy(("mfbo.Data.from_frame",)),
    "mfbo.Data.from_excel": Copy(("mfbo.Data.from_csv",), ("path", "decimal")),
    "mfbo.bridges.sklearn.MultiFidelityRegressor": Copy(("mfbo.fit",)),
    "mfbo.bridges.emukit.EmukitModel": Copy(("mfbo.fit",), ("space",)),
}


def descriptions(path: str) -> dict[str, str]:
    """Each parameter's description, on one line."""
    sections = NumpyDocString(inspect.getdoc(pkgutil.resolve_name(path)))
    return {
        name: " ".join(text.split()) for name, text in described(sections, "Parameters", "Other Parameters").items()
    }


def wanted(path: str) -> dict[str, str]:
    """What each parameter's description should be, in the order of the signature."""
    texts = descriptions(path)
    if copy := COPIES.get(path):
        for original in reversed(copy.originals):
            texts |= {name: text for name, text in wanted(original).items() if name not in copy.own}
    return {name: texts[name] for name in inspect.signature(pkgutil.resolve_name(path)).parameters if name in texts}


def _section(texts: dict[str, str], indent: str) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for name, text in texts.items():
        names.setdefault(text, []).append(name)
    for text, sharing in names.items():
        yield indent + ", ".join(sharing)
        deeper = indent + "    "
        yield textwrap.fill(text, WIDTH, initial_indent=deeper, subsequent_indent=deeper, break_on_hyphens=False)


def main() -> None:
    edits = []
    for path in COPIES:
        if (texts := wanted(path)) != descriptions(path):
            target = inspect.unwrap(pkgutil.resolve_name(path))
            edits.append((Path(inspect.getsourcefile(target)), inspect.getsource(target), texts))
            print(f"Rewrote the parameters of {path}.")
    for file, source, texts in edits:
        old = re.search(r"^( +)Parameters\n +-+\n(.*?)\n\n", source, re.DOTALL | re.MULTILINE)
        new = source[: old.start(2)] + "\n".join(_section(texts, old[1])) + source[old.end(2) :]
        file.write_text(file.read_text(encoding="utf-8").replace(source, new), encoding="utf-8")


if __name__ == "__main__":
    main()
