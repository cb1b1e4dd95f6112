"""The Sphinx extension that makes a site of the repository's plain Markdown and of the docstrings."""

from pygments.lexers import TextLexer
from sphinx.application import Sphinx

from tools.site import links, maths, pages, reference


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", pages.write_changelog)
    app.connect("builder-inited", reference.write_pages)
    app.connect("source-read", pages.adapt)
    # Before numpydoc, which reads what this writes.
    app.connect("autodoc-process-docstring", reference.add_types, priority=400)
    app.connect("missing-reference", links.resolve_type)
    app.add_transform(links.LinkPublicNames)
    app.add_lexer("csv", TextLexer)
    app.add_html_math_renderer("mathml", (maths.visit_inline, None), (maths.visit_block, None))
    return {"parallel_read_safe": True, "parallel_write_safe": True}
