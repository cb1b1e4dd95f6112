"""Where the guide and the examples use a public name, so that its page in the reference can lead there."""

import re
from pathlib import Path

from tools import ROOT
from tools.public import PublicName

#: Pages that mention many names and teach none of them.
LISTS = ("index", "reference", "methods", "figures", "architecture")
MOST = 3


def _most_often(name: PublicName, files: list[Path]) -> list[Path]:
    module, _, own = name.path.rpartition(".")
    # A lower-case name may be an ordinary word, unless it is qualified or called.
    bare = rf"`{own}\(" if own.islower() else rf"`{own}\b"
    pattern = re.compile(rf"{bare}|\b{module.rpartition('.')[2]}(\.| import ){own}\b")
    counts = {file: len(pattern.findall(file.read_text(encoding="utf-8"))) for file in sorted(files)}
    return sorted(filter(counts.get, counts), key=lambda file: -counts[file])[:MOST]


def guide_pages(name: PublicName) -> list[Path]:
    return _most_often(name, [page for page in ROOT.glob("docs/*.md") if page.stem not in LISTS])


def examples(name: PublicName) -> list[Path]:
    return _most_often(name, list(ROOT.glob("examples/*.py")))
