"""The public names of mfbo, their members, and their signatures as the source spells them."""

import ast
import importlib
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from numpydoc.docscrape import NumpyDocString
from sphinx.pycode import ModuleAnalyzer

from mfbo.tasks import Result

#: The modules whose `__all__` is public.
MODULES = (
    "mfbo",
    "mfbo.tasks",
    "mfbo.models",
    "mfbo.models.deep",
    "mfbo.acquisition",
    "mfbo.estimators",
    "mfbo.report",
    "mfbo.bridges.emukit",
    "mfbo.bridges.sklearn",
    "mfbo.bridges.gest",
    "mfbo.bridges.libensemble",
)
#: Classes that a task or a model of one's own receives, and that nobody needs to import.
RECEIVED = ("mfbo.space.Space", "mfbo.fidelities.Fidelities", "mfbo.records.Evaluation")
#: A member whose docstring or `#:` comment has this Sphinx field serves only mfbo's own modules. In a base
#: class's docstring, it stands for all of that class's methods and properties.
PRIVATE = ":meta private:"


@dataclass(frozen=True)
class PublicName:
    """A function, a class, or a method or property of a class."""

    path: str
    target: object
    is_member: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def doc(self) -> str:
        """Its docstring. An overriding method may rely on the one that it overrides, as editors do."""
        if inspect.isclass(self.target):
            return inspect.cleandoc(self.target.__doc__ or "")
        return inspect.getdoc(self.target) or ""

    @property
    def is_property(self) -> bool:
        return isinstance(self.target, property | cached_property)


@cache
def exported() -> tuple[PublicName, ...]:
    """Every public function and class, once, under the first module that exports it."""
    found: dict[int, PublicName] = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            if not inspect.ismodule(target := getattr(module, name)):
                found.setdefault(id(target), PublicName(f"{module.__name__}.{name}", target))
    return (*found.values(), *(PublicName(path, pkgutil.resolve_name(path)) for path in RECEIVED))


def own_classes(cls: type) -> list[type]:
    """The class and those of its bases that are mfbo's."""
    return [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "mfbo"]


def members(owner: PublicName) -> list[PublicName]:
    """A class's public methods and properties: its own in the order written, then those that it inherits."""
    if not inspect.isclass(owner.target):
        return []
    names = dict.fromkeys(name for base in own_classes(owner.target) for name in vars(base))
    found = []
    for name in (name for name in names if name == "__call__" or not name.startswith("_")):
        member = PublicName(f"{owner.path}.{name}", getattr(owner.target, name, None), is_member=True)
        # scikit-learn adds methods of its own to an estimator's class.
        is_method = inspect.isroutine(member.target) and member.target.__module__.startswith("mfbo.")
        if (member.is_property or is_method) and not _is_private(owner.target, name):
            found.append(member)
    return found


def _is_private(cls: type, name: str) -> bool:
    definers = [base for base in own_classes(cls) if name in vars(base)]
    marked = [vars(base)[name] for base in definers] + (definers if name != "__call__" else [])
    return any(PRIVATE in (part.__doc__ or "") for part in marked)


def everything() -> Iterator[PublicName]:
    for name in exported():
        yield name
        yield from members(name)


def parameters(target: object) -> dict[str, inspect.Parameter]:
    """What a user passes to a function, a method or a class."""
    if inspect.isclass(target):
        constructed = any("__init__" in vars(base) for base in own_classes(target))
        # Only a task makes its result.
        is_result = issubclass(target, Result) and target is not Result
        if not constructed or is_result or getattr(target, "_is_protocol", False):
            return {}
    taken = inspect.signature(target).parameters
    return {key: parameter for key, parameter in taken.items() if key != "self" and not key.startswith("_")}


def described(sections: NumpyDocString, *titles: str) -> dict[str, str]:
    """The description of each name in those sections."""
    return {
        name.strip().lstrip("*"): "\n".join(entry.desc)
        for title in titles
        for entry in sections[title]
        for name in entry.name.split(",")
    }


def described_attributes(cls: type) -> dict[str, tuple[str, str]]:
    """The stated type and the description of each attribute that is more than a stored parameter."""
    found = {name: ("", comment) for name, comment in attributes(cls).items() if comment}
    for base in reversed(own_classes(cls)):
        for entry in NumpyDocString(inspect.cleandoc(base.__doc__ or ""))["Attributes"]:
            found |= {name.strip(): (entry.type, "\n".join(entry.desc)) for name in entry.name.split(",")}
    return found


def attributes(cls: type) -> dict[str, str]:
    """The public attributes that a class's body or its `__init__` sets, each with its `#:` comment or ""."""
    found: dict[str, str] = {}
    for base in reversed(own_classes(cls)):
        comments = ModuleAnalyzer.for_module(base.__module__).find_attr_docs()
        for name in _assigned(definition(base)):
            found[name] = " ".join(comments.get((base.__qualname__, name), [])).strip() or found.get(name, "")
    return {
        name: comment
        for name, comment in found.items()
        if not name.startswith("_")
        and PRIVATE not in comment
        and not isinstance(getattr(cls, name, None), property | cached_property)
        and not inspect.isroutine(getattr(cls, name, None))
    }


def _assigned(body: ast.ClassDef) -> Iterator[str]:
    for statement in body.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            yield from (node.id for node in _stores(statement) if isinstance(node, ast.Name))
        elif isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            for node in _stores(statement):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                    yield node.attr


def _stores(statement: ast.AST) -> list[ast.AST]:
    return [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]


@cache
def definition(target: object) -> ast.AST:
    """The syntax tree of a class, a function or a property."""
    function = getattr(target, "fget", None) or (target.func if isinstance(target, cached_property) else target)
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def annotations(target: object) -> dict[str, str]:
    """By parameter, and "return", the types as they are written: aliases keep their names."""
    if inspect.isclass(target):
        return _class_annotations(target)
    node = definition(target)
    written = {argument.arg: argument.annotation for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
    return {name: _text(kind) for name, kind in (written | {"return": node.returns}).items() if kind}


def _class_annotations(cls: type) -> dict[str, str]:
    found = {}
    for base in reversed(own_classes(cls)):
        for statement in definition(base).body:
            if isinstance(statement, ast.AnnAssign):
                found[ast.unparse(statement.target)] = _text(statement.annotation)
            elif isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
                found |= annotations(base.__init__)
    found.pop("return", None)
    return found


def _text(annotation: ast.expr) -> str:
    quoted = isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)
    return annotation.value if quoted else ast.unparse(annotation)
