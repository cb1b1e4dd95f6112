"""The names that public signatures give to types, such as `SpaceLike`, with the comments that explain them."""

import ast
import inspect
import re
import sys
from functools import cache
from typing import NamedTuple

from sphinx.pycode import ModuleAnalyzer

from tools import public

WORD = re.compile(r"[A-Za-z_][\w.]*")


class Alias(NamedTuple):
    definition: str
    comment: str


def _defined() -> dict[str, Alias]:
    """Every alias in the loaded modules that has a `#:` comment."""
    found = {}
    for module in [module for name, module in sorted(sys.modules.items()) if name.startswith("mfbo.")]:
        source = inspect.getsource(module)
        if not re.search(r"^#:.*\n[A-Z][a-z]", source, re.MULTILINE):
            continue
        comments = ModuleAnalyzer.for_module(module.__name__).find_attr_docs()
        for statement in ast.parse(source).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                name = ast.unparse(statement.targets[0] if isinstance(statement, ast.Assign) else statement.target)
                if not name.isupper() and ("", name) in comments:
                    found[name] = Alias(ast.unparse(statement.value), " ".join(comments["", name]).strip())
    return found


@cache
def used() -> dict[str, Alias]:
    """Those that a reader of the reference meets, by name."""
    written = [kind for name in public.everything() for kind in public.annotations(name.target).values()]
    defined, found = _defined(), {}
    while written:
        for word in set(WORD.findall(written.pop())) & defined.keys() - found.keys():
            found[word] = defined[word]
            written.append(defined[word].definition)
    return dict(sorted(found.items()))
