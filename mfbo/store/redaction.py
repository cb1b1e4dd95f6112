"""Take secrets out of a failure's text, before it is stored or shown."""

import re
from collections.abc import Mapping
from urllib.parse import quote

HIDDEN = "<hidden>"
_WORDS = r"token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|private|licen[cs]e)[_-]?key"
#: What the name of a secret has in it.
SECRET_NAME = re.compile(rf"{_WORDS}|(?:^|[\W_])(?:key|auth|pass)(?:$|[\W_])", re.IGNORECASE)

_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # Any part of an address may be what gives access. The second is how requests quotes one.
        r"(\w://)[^\s'\"<>]+",
        r"(with url: )/[^\s'\"<>]+",
        r"(\bBearer |\bAuthorization\W{1,4}Basic )[\w.~+/=-]{8,}",
        rf"((?:{_WORDS})['\"]? ?[=:] ?['\"]?)[^\s'\"<>,;&]+",
        rf"(--[\w-]{{0,40}}(?:{_WORDS})['\", ]{{1,4}})[^\s'\"<>,;&]+",
    )
]


def redact(text: str, secrets: Mapping[str, str] | None = None) -> str:
    """`text` without addresses and whatever is labelled as a secret, and with a name for each of `secrets`."""
    names = {form: name for secret, name in (secrets or {}).items() for form in _spellings(secret)}
    if names:
        longest_first = sorted(names, key=len, reverse=True)
        text = re.sub("|".join(map(re.escape, longest_first)), lambda match: f"<{names[match[0]]}>", text)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def redact_former(text: str) -> str:
    """Format 1 also quoted an UM-Bridge server's replies, which may echo its address or `config`."""
    return redact(re.sub(r"(UMBridge\(.*?(?:with status \d+|broke off)): .*", r"\1.", text))


def _spellings(secret: str) -> set[str]:
    return {secret, repr(secret)[1:-1], quote(secret, safe="", errors="replace")}
