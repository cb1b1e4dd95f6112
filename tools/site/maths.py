"""Equations become MathML as the site is built, so a mistake in one is a warning, and reading needs no network."""

import re

from docutils import nodes
from math_core import LatexError, LatexToMathML
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

log = logging.getLogger(__name__)
CONVERTER = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)
#: A prime's glyph is raised already, and Chromium shrinks it to a speck if it is also set as a superscript.
PRIME = re.compile(r"'(?!s\b)")
#: Chromium misplaces an enlarged bracket that carries a power, so all are set at their plain size.
ENLARGED = re.compile(r"\\[Bb]igg?[lr]?(?![A-Za-z])")


def _mathml(latex: str, node: nodes.Element, block: bool) -> str:
    adapted = ENLARGED.sub("", PRIME.sub(r"\\text{′}", latex))
    try:
        return CONVERTER.convert_with_local_state(adapted, displaystyle=block)
    except LatexError as error:
        log.warning("The equation %r cannot be set: %s", latex, error, location=node)
        return ""


def visit_inline(translator: HTML5Translator, node: nodes.math) -> None:
    translator.body.append(_mathml(node.astext(), node, block=False))
    raise nodes.SkipNode


def visit_block(translator: HTML5Translator, node: nodes.math_block) -> None:
    # In reST, a blank line separates equations.
    for latex in filter(str.strip, node.astext().split("\n\n")):
        translator.body.append(f'<div class="equation">{_mathml(latex, node, block=True)}</div>\n')
    raise nodes.SkipNode
