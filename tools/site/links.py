"""Link each public name in backticks to its entry in the reference."""

import inspect
import re
from collections import Counter
from functools import cache

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.transforms import SphinxTransform

from mfbo.models import Model, ScalarModel
from mfbo.space import Space
from tools import public
from tools.public import PublicName
from tools.site import aliases

#: A name, alone or as it is called.
MENTION = re.compile(r"([\w.]+)(\(.*\))?", re.DOTALL)
#: Without `mfbo.` or brackets these are more often an input, a method or an attribute.
AMBIGUOUS = ("load", "fit")
INTERFACES = (ScalarModel, Model, Space)


def interface(cls: type) -> type | None:
    """The base class whose page has the members that this one only inherits or implements."""
    return next((base for base in INTERFACES if issubclass(cls, base) and cls not in INTERFACES), None)


def listed_members(name: PublicName) -> list[str]:
    """The attributes, properties and methods that have an entry on a class's page."""
    own = [*public.described_attributes(name.target), *(member.name for member in public.members(name))]
    base = interface(name.target)
    return [member for member in own if not (base and hasattr(base, member))]


@cache
def entries() -> frozenset[str]:
    """The full name of everything in the reference."""
    found = {name.path for name in public.exported()} | aliases.used().keys()
    for name in public.exported():
        if inspect.isclass(name.target):
            found |= {f"{name.path}.{member}" for member in listed_members(name)}
    return frozenset(found)


@cache
def spellings() -> dict[str, str]:
    """Each entry by its full name, and by every shorter form of it that means nothing else."""
    exported = {name.path for name in public.exported()}
    forms = [
        (path.split(".", dropped)[-1], path)
        for path in entries()
        # A member keeps its class.
        for dropped in range(1, path.count(".") + (path in exported))
    ]
    counts = Counter(form for form, _ in forms)
    return {form: path for form, path in forms if counts[form] == 1} | {path: path for path in entries()}


def _may_link(node: nodes.Element) -> bool:
    unlinked = nodes.reference | nodes.title | addnodes.pending_xref | addnodes.desc_signature
    return node is None or (not isinstance(node, unlinked) and _may_link(node.parent))


def resolve_type(
    app: Sphinx, environment: BuildEnvironment, reference: addnodes.pending_xref, text: nodes.Element
) -> nodes.Element | None:
    """Link a name in an attribute's type if it is ours. Another library's stays text."""
    if reference["reftype"] != "class":
        return None
    if not (path := spellings().get(reference["reftarget"])):
        return text
    # Every page of the reference is in one folder, so any of them serves as the origin.
    origin = environment.domains.python_domain.objects[path].docname.rpartition("/")[0] + "/index"
    return environment.domains.python_domain.resolve_xref(
        environment, origin, app.builder, "obj", path, reference, text
    )


class LinkPublicNames(SphinxTransform):
    default_priority = 700

    def apply(self) -> None:
        for node in list(self.document.findall(nodes.literal)):
            mention = MENTION.fullmatch(node.astext())
            if mention and _may_link(node) and (path := self._entry(mention[1], called=bool(mention[2]))):
                link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=path, refdoc=self.env.docname)
                link += node.deepcopy()
                node.replace_self(link)

    def _entry(self, name: str, called: bool) -> str | None:
        # A page of the reference is named after its class.
        page = self.env.docname.rpartition("/")[2]
        if f"{page}.{name}" in entries():
            return f"{page}.{name}"
        path = None if name in AMBIGUOUS and not called else spellings().get(name)
        return None if path == page else path
