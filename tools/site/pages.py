"""Adapt pages that are written to be read in the repository.

The README becomes the front page, and the lists of links in docs/index.md become the sidebar. An example's name
leads to its page in the gallery.
"""

import os
import re
from pathlib import Path

from sphinx.application import Sphinx

from tools import ROOT
from tools.site import reference

DOCS = ROOT / "docs"
GALLERY = DOCS / "generated/examples"
CHANGELOG = DOCS / "generated/changelog.md"
#: A link or a picture whose target is a relative path.
LINK = re.compile(r"\[(?P<text>[^\]]*)\]\((?!\w+:)(?P<path>[\w./-]+)(?P<anchor>#[^)]*)?\)")
EXAMPLE = re.compile(r"(?<!\[)`(examples/\w+\.py)`")
FENCE = re.compile(r"(^```.*?^```)", re.DOTALL | re.MULTILINE)


def on_site(file: Path) -> Path:
    """The source of the site that stands for a file of the repository."""
    if file.parent == ROOT / "examples" and file.suffix == ".py":
        return GALLERY / f"{file.stem}.rst"
    moved = {
        ROOT / "README.md": DOCS / "index.md",
        ROOT / "CHANGELOG.md": CHANGELOG,
        ROOT / "examples": GALLERY / "index.rst",
    }
    return moved.get(file, file)


def relinked(text: str, written_in: Path, shown_in: Path) -> str:
    """Markdown from the folder `written_in`, with links that work from the folder `shown_in` of the site."""

    def relink(link: re.Match) -> str:
        target = on_site((written_in / link["path"]).resolve())
        if target.is_dir():
            return link["text"]
        return f"[{link['text']}]({Path(os.path.relpath(target, shown_in)).as_posix()}{link['anchor'] or ''})"

    def prose(part: str) -> str:
        root = Path(os.path.relpath(ROOT, written_in)).as_posix()
        return LINK.sub(relink, EXAMPLE.sub(rf"[`\1`]({root}/\1)", part))

    return "".join(part if part.startswith("```") else prose(part) for part in FENCE.split(text))


def sidebar(contents: str) -> str:
    """A hidden table of contents for each section, of the page that each of its items first links to."""
    trees = []
    for section in contents.split("\n## ")[1:]:
        caption, *lines = section.splitlines()
        links = [link for line in lines if line.startswith("- ") and (link := LINK.search(line))]
        entries = "\n".join(f"{link['text']} <{link['path']}>" for link in links if link["path"] != "index.md")
        trees.append(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n")
    return "\n".join(trees)


def adapt(app: Sphinx, name: str, source: list[str]) -> None:
    if name.startswith("generated/"):
        return
    text = relinked(source[0], DOCS, DOCS)
    if name == "index":
        app.env.note_dependency(ROOT / "README.md")
        text = relinked((ROOT / "README.md").read_text(encoding="utf-8"), ROOT, DOCS) + "\n" + sidebar(text)
    elif name == "reference":
        # The lists of names follow the page's first section.
        introduction, first, rest = text.split("\n## ", 2)
        text = f"{introduction}\n## {first}\n{reference.index()}\n## {rest}"
    source[0] = text


def write_changelog(app: Sphinx) -> None:
    text = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    reference.write(CHANGELOG, relinked(text, ROOT, CHANGELOG.parent))
