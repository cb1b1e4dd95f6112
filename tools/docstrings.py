"""List what the public names' docstrings and signatures lack.

    python -m tools.docstrings [PART ...]

A PART keeps only the faults whose file or name contains it, such as `mfbo/loop` or `Emulator`.
"""

import inspect
import os
import re
import sys
from collections.abc import Iterator

from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

from tools import public
from tools.public import PublicName, described

#: numpydoc's checks of the layout. Types come from the signature, and a summary may be a noun phrase.
LAYOUT = {"GL03", "GL05", "GL06", "GL07", "SS03", "SS04", "SS06", "PR10"}
#: A description that only points elsewhere, which an editor's hover cannot follow.
REFERRAL = re.compile(r"(See|As for|As in|As) `[\w.]+`( and `[\w.]+`)?\.?")


def faults(name: PublicName) -> Iterator[str]:
    """What is missing or wrong, a sentence for each."""
    if not name.doc:
        yield "has no docstring"
    else:
        try:
            sections = NumpyDocString(name.doc)
        except ValueError as error:
            yield f"does not parse: {error}"
            return
        yield from _layout(name)
        if not name.is_property:
            yield from _parameters(name, sections)
            yield from _returns(name, sections)
        if inspect.isclass(name.target):
            yield from _attributes(name.target, sections)
        if not name.is_member and ">>>" not in "".join(sections["Examples"]):
            yield "has no Examples section"
    if vague := [key for key, kind in public.annotations(name.target).items() if _is_vague(key, kind)]:
        yield f"has Any in the type of {', '.join(vague)}"


def _is_vague(key: str, kind: str) -> bool:
    return not key.startswith("_") and bool(re.search(r"\bAny\b", kind))


def _layout(name: PublicName) -> Iterator[str]:
    if name.target.__doc__:
        yield from (message for code, message in validate(name.path)["errors"] if code in LAYOUT)


def _parameters(name: PublicName, sections: NumpyDocString) -> Iterator[str]:
    taken = public.parameters(name.target)
    texts = described(sections, "Parameters", "Other Parameters")
    # A dataclass that users only read may list its fields as attributes.
    fields = described(sections, "Attributes")
    if inspect.isclass(name.target):
        fields |= {key: comment for key, comment in public.attributes(name.target).items() if comment}
    if missing := [key for key in taken if not texts.get(key) and not fields.get(key)]:
        yield f"does not describe the parameters {', '.join(missing)}"
    if unknown := [key for key in texts if key not in taken]:
        yield f"describes parameters that it does not take: {', '.join(unknown)}"
    if referred := [key for key, text in texts.items() if REFERRAL.fullmatch(text)]:
        yield f"only refers elsewhere for {', '.join(referred)}"


def _returns(name: PublicName, sections: NumpyDocString) -> Iterator[str]:
    if inspect.isclass(name.target) or public.annotations(name.target).get("return") in ("None", "NoReturn"):
        return
    entries = sections["Returns"] + sections["Yields"]
    if not entries or not all(entry.desc for entry in entries):
        yield "has no Returns section with a type and, indented under it, a description"


def _attributes(cls: type, sections: NumpyDocString) -> Iterator[str]:
    texts = described(sections, "Parameters", "Attributes")
    for base in public.own_classes(cls)[1:]:
        texts |= described(NumpyDocString(inspect.cleandoc(base.__doc__ or "")), "Parameters", "Attributes")
    if missing := [key for key, comment in public.attributes(cls).items() if not comment and key not in texts]:
        yield f"does not describe the attributes {', '.join(missing)}"


def _file(name: PublicName) -> str:
    target = getattr(name.target, "fget", None) or getattr(name.target, "func", name.target)
    return os.path.relpath(inspect.getsourcefile(inspect.unwrap(target)))


def main(parts: list[str]) -> int:
    # An inherited member is listed once.
    names = {getattr(name.target, "__func__", name.target): name for name in public.everything()}.values()
    lines = sorted(f"{_file(name)}: {name.path} {fault}" for name in names for fault in faults(name))
    kept = [
        line for line in lines if not parts or any(part in line.partition(" ")[0] + line.split()[1] for part in parts)
    ]
    print(*kept, f"{len(kept)} faults", sep="\n")
    return bool(kept)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
