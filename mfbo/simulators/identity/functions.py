"""The contents of a Python level: its code, that of the user's functions that it calls, and the values they read.

Nothing of the user's is called to find them. Installed libraries are known by name only.
"""

import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import cached_property, partial
from importlib.util import find_spec
from numbers import Number
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from mfbo.simulators.external import External
from mfbo.simulators.identity.code import Key, Read, read_code
from mfbo.simulators.identity.contents import BYTECODE, Contents, digest, portable
from mfbo.simulators.simulator import NamedFunction

LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[2]) + os.sep, "<frozen ")
#: The modules of libraries whose objects are no more than their attributes. Others hold connections, locks and such.
PLAIN_MODULES = ("types", "argparse", "numpy.poly", "numpy.vectorize", "scipy.interpolate", "scipy.stats", "sklearn")
WRAPPER_MODULES = ("emukit.core.loop", "mfbo.simulators.simulator")
#: How deep values are followed.
DEEPEST = 12
#: The most entries of a dict or an object, and the most steps into one, that are named one by one.
MOST_NAMED, MOST_STEPS = 100, 2
#: The name of a level's own function among its parts.
ROOT = "its function"
ABSENT = object()


class Walk:
    """Fills `contents`. `add_external` takes in a program or a server that the function calls, under a name."""

    def __init__(self, contents: Contents, add_external: Callable[[External, str], None]) -> None:
        self.contents, self._add_external = contents, add_external
        self._home = Path.cwd()
        self._package: str | None = None
        # The objects are kept, so that their ids are not used again.
        self._followed: dict[tuple[int, ...], Any] = {}
        self._described: dict[tuple[int, bool], tuple[Any, str]] = {}
        self._depth = 0

    def level(self, function: Any) -> None:
        inner = function.func if isinstance(function, partial) else function
        self.contents.title = getattr(inner, "__name__", type(inner).__name__)
        module = sys.modules.get(getattr(inner, "__module__", None) or "")
        # A simulator may itself be an installed package.
        if module and isinstance(inner, FunctionType) and not module.__name__.startswith("mfbo."):
            self._package = module.__name__.partition(".")[0]
        if isinstance(function, NamedFunction):
            self.contents.add("settings", "function", function.name)
        self._record(ROOT, function, called=True)

    def _is_users(self, module: Any) -> bool:
        """Whether the module of this name is the user's own code."""
        if not isinstance(module, str) or module == "__main__" or module.partition(".")[0] == self._package:
            return True
        file = getattr(sys.modules.get(module), "__file__", None)
        return module not in sys.modules or (file is not None and not _is_library(file))

    def _record(self, name: str, value: Any, called: bool = False, steps: int = 0) -> None:
        """A dict or an object is recorded entry by entry, so that a counter in it does not hide the rest."""
        entries = None if steps >= MOST_STEPS or (called and callable(value)) else self._entries(value, name)
        if entries is None or len(entries) > MOST_NAMED:
            self.contents.add("values", name, self._describe(value, name, called))
            return
        self.contents.add("values", name, sorted(entries))
        for key, entry in entries.items():
            self._record(f"{name}.{key}", entry, steps=steps + 1)

    def _entries(self, value: Any, name: str) -> dict[str, Any] | None:
        """The entries of a dict by text, or the attributes of a plain object. Its class is followed meanwhile."""
        kind = type(value)
        if issubclass(kind, dict):
            return dict(value) if all(isinstance(key, str) for key in list(value)) else None
        if issubclass(kind, type | Enum | tuple | list | Number | str | External) or not self._is_plain(kind):
            return None
        self._follow_class(kind, name)
        slots = [
            key for base in kind.__mro__ for key, member in vars(base).items() if type(member) is MemberDescriptorType
        ]
        slotted = {key: getattr(value, key, None) for key in slots if not key.startswith("__")}
        return slotted | dict(getattr(value, "__dict__", {}))

    def _is_plain(self, kind: type) -> bool:
        named = f"{kind.__module__}.{kind.__name__}"
        return self._is_users(kind.__module__) or named.startswith((*PLAIN_MODULES, *WRAPPER_MODULES))

    def _describe(self, value: Any, name: str, called: bool = False) -> Any:
        """`value` in JSON's types. Any code in it is followed."""
        # Not `isinstance`, which a proxy may answer for what it wraps.
        kind = type(value)
        if issubclass(kind, str | PurePath):
            self._mention(str(value))
            self.contents.texts.append((name, str(value)))
            return portable(str(value), self._home)
        if issubclass(kind, np.generic):
            return self._describe(value.item() if value.dtype.itemsize <= 8 else str(value), name)
        if value is None or issubclass(kind, Number | bytes | Enum | range | slice | date | timedelta):
            return repr(int(value) if kind is float and value.is_integer() else value)
        key = id(value), called
        if key not in self._described and self._depth <= DEEPEST:
            # An object that leads back to itself finds its type's name meanwhile.
            self._described[key] = value, kind.__name__
            self._depth += 1
            self._described[key] = value, digest(self._describe_compound(value, name, called))
            self._depth -= 1
        return self._described.get(key, (value, kind.__name__))[1]

    def _describe_compound(self, value: Any, name: str, called: bool) -> Any:
        kind = type(value)
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, digest(value.tobytes())]
        if issubclass(kind, np.ndarray):
            return self._describe(value.tolist(), name)
        if issubclass(kind, pd.DataFrame | pd.Series):
            columns = {str(label): column.to_numpy() for label, column in pd.DataFrame(value).items()}
            return self._describe([value.index.to_numpy(), columns], name)
        if issubclass(kind, list | tuple):
            if len(value) > MOST_NAMED and {int, float}.issuperset(map(type, value)):
                return repr(list(value))
            return [self._describe(entry, f"{name}.{j}") for j, entry in enumerate(value)]
        if issubclass(kind, set | frozenset):
            return sorted(digest(self._describe(entry, name)) for entry in list(value))
        if issubclass(kind, dict):
            # A copy, since a run in another thread may add to it.
            labelled = {
                key if isinstance(key, str) else repr(self._describe(key, name)): entry
                for key, entry in list(dict.items(value))
            }
            return {key: self._describe(entry, f"{name}.{key}") for key, entry in labelled.items()}
        if issubclass(kind, External):
            self._add_external(value, f"{name}.")
            return kind.__name__
        if issubclass(kind, ModuleType):
            self._add_file_of(value)
            return value.__name__
        if (called or not self._is_plain(kind)) and self._follow_callable(value, name, (), {}):
            return "code"
        if (entries := self._entries(value, name)) is not None:
            return self._describe(entries, name)
        if kind is MethodType:
            return [value.__name__, self._describe(value.__self__, name)]
        if kind is BuiltinFunctionType:
            self._add_file_of(sys.modules.get(value.__module__))
        named = issubclass(kind, type | np.ufunc) or inspect.isroutine(value)
        return getattr(value, "__name__", kind.__name__) if named else kind.__name__

    def _follow_callable(self, value: Any, name: str, arguments: tuple, keywords: Mapping[str, Any]) -> bool:
        """Whether `value` leads to the user's code, which is then followed with these arguments bound."""
        kind = type(value)
        if issubclass(kind, partial):
            arguments, keywords = (*value.args, *arguments), {**value.keywords, **keywords}
            if not self._follow_callable(value.func, name, arguments, keywords):
                self._record(f"{name}.func", value.func, called=True)
                self.bind(name, {str(j): entry for j, entry in enumerate(arguments)} | keywords)
            return True
        if kind is MethodType:
            return self._follow_callable(value.__func__, name, (value.__self__, *arguments), keywords)
        if kind is FunctionType and self._is_users(value.__globals__.get("__name__")):
            self._follow_function(value, name, arguments, keywords)
            return True
        if issubclass(kind, type):
            self._follow_class(value, name)
            return self._is_users(value.__module__)
        if self._is_users(kind.__module__) and (call := inspect.getattr_static(kind, "__call__", None)):
            return self._follow_callable(call, name, (value, *arguments), keywords)
        # Decorators from libraries, such as caches and compilers.
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        return wrapped is not None and self._follow_callable(wrapped, name, arguments, keywords)

    def _follow_class(self, kind: type, name: str) -> None:
        for base in kind.__mro__:
            if self._is_users(base.__module__) and self._is_new(base):
                for key, member in list(vars(base).items()):
                    member = _unwrapped(member)
                    generated = not isinstance(member, FunctionType) or member.__code__.co_filename == "<string>"
                    if not (key.startswith(("__", "_abc")) and generated):
                        self._record(f"{base.__name__}.{key}", member)

    def _is_new(self, *objects: Any) -> bool:
        key = tuple(map(id, objects))
        return key not in self._followed and self._followed.setdefault(key, objects) is objects

    def _follow_function(self, function: FunctionType, name: str, arguments: tuple, keywords: Mapping) -> None:
        if not self._is_new(function, *arguments, *keywords.values()):
            return
        raw = function.__code__
        code = read_code(raw, raw.co_filename)
        self.contents.add(BYTECODE, name, code.instructions)
        if code.source is not None:
            self.contents.add("source", name, code.source)
        outer = self._home, self._depth
        if file := function.__globals__.get("__file__"):
            self._home = Path(os.path.abspath(file)).parent
        self._depth = 0
        for text in code.texts:
            self._mention(text)
        for module in code.imports:
            self._add_module(module)
        positional = raw.co_varnames[: raw.co_argcount]
        bound = dict(zip(positional, arguments, strict=False)) | dict(keywords)
        bound |= {str(j): entry for j, entry in enumerate(arguments) if j >= len(positional)}
        scope = _scope(function, code.global_names) | bound
        # What has no parameter of its own goes to *args or **kwargs.
        parameters = raw.co_varnames[: raw.co_argcount + raw.co_kwonlyargcount]
        reads = [*code.reads, *(Read(key) for key in bound if key not in parameters)]
        if any(read.name == "super" for read in reads):
            reads += map(Read, positional[:1])
        prefix = "" if name == ROOT else f"{name}."
        for read in reads:
            # The rest of the function's own file, such as the budget, may change.
            if read.name in scope and read.name != "__file__":
                path, value, whole = self._resolve(scope[read.name], read)
                self._record(prefix + path, value, called=read.called and whole)
        used = {read.name for read in reads}
        self.bind(name, {key: entry for key, entry in bound.items() if key in used and _is_data(entry)})
        self._home, self._depth = outer

    def bind(self, name: str, arguments: Mapping[str, Any]) -> None:
        """What is bound to a level's own function are its settings."""
        for key, entry in arguments.items():
            if name == ROOT:
                self.contents.add("settings", key, self._describe(entry, key))
                self.contents.texts.append((f"settings.{key}", entry if isinstance(entry, str) else ""))
            else:
                self._record(f"{name}.{key}", entry)

    def _resolve(self, value: Any, read: Read) -> tuple[str, Any, bool]:
        """The name and value of as much of `read` as can be looked up, and whether that is all of it."""
        path = read.name
        for step in read.steps:
            if (found := self._look_up(value, step)) is ABSENT:
                return path, value, False
            path, value = f"{path}.{step.key if isinstance(step, Key) else step}", found
        return path, value, True

    def _look_up(self, owner: Any, step: str | Key) -> Any:
        kind = type(owner)
        if isinstance(step, Key):
            return dict.get(owner, step.key, ABSENT) if issubclass(kind, dict) else ABSENT
        if issubclass(kind, ModuleType):
            found = vars(owner).get(step, ABSENT)
            # A compiled module is known by its file.
            compiled = not str(vars(owner).get("__file__") or ".py").endswith(".py")
            known = self._is_users(owner.__name__) or callable(found) or isinstance(found, ModuleType)
            return found if known and not (compiled and self._is_users(owner.__name__)) else ABSENT
        if not self._is_users((owner if issubclass(kind, type) else kind).__module__):
            return ABSENT
        found = inspect.getattr_static(owner, step, ABSENT)
        if inspect.ismemberdescriptor(found):
            return getattr(owner, step, ABSENT)
        function = _unwrapped(found)
        if not isinstance(function, FunctionType):
            return ABSENT if hasattr(type(found), "__get__") else found
        unbound = isinstance(found, staticmethod) or step in getattr(owner, "__dict__", ())
        return function if unbound else MethodType(function, owner)

    def _mention(self, text: str) -> None:
        if len(text) < 1000:
            for word in dict.fromkeys([text, *re.split(r"[\s=]+", text)]):
                for path in (self._home / word, os.path.abspath(word)):
                    if os.path.isfile(path) and word != sys.executable:
                        self.contents.named_files.append(Path(path))
                        break

    def _add_file_of(self, module: ModuleType | None) -> None:
        if module and self._is_users(module.__name__) and (file := vars(module).get("__file__")):
            self.contents.files.append(Path(file))

    def _add_module(self, name: str) -> None:
        with suppress(ImportError, ValueError):
            spec = find_spec(name)
            if spec and spec.origin and spec.has_location and not _is_library(spec.origin):
                self.contents.files.append(Path(spec.origin))


def _is_library(file: str) -> bool:
    return file.startswith(LIBRARIES) or "site-packages" in file or "dist-packages" in file


def _is_data(value: Any) -> bool:
    return value is None or isinstance(value, str | Number | PurePath | list | tuple | dict | np.ndarray | date)


def _unwrapped(member: Any) -> Any:
    """The function in a class's property, static method or class method."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else member.func if type(member) is cached_property else member


def _scope(function: FunctionType, global_names: frozenset[str]) -> dict[str, Any]:
    """The values of the globals, the closure and the defaults of `function`."""
    code = function.__code__
    scope = {name: function.__globals__[name] for name in global_names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            scope[name] = cell.cell_contents
    defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    return scope | dict(defaults) | (function.__kwdefaults__ or {})
