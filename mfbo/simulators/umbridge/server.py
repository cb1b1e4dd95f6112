"""UM-Bridge's protocol, version 1.0: JSON over HTTP.

No error made here holds the address, or text from the network that might repeat it or `config`.
"""

import json
import re
from collections.abc import Mapping
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from string import punctuation
from typing import Any
from urllib.parse import quote, urlsplit

from mfbo.simulators.external import MOST_JSON, RunError

#: Seconds allowed for connecting.
CONNECTING = 10.0
#: The protocol's kinds of error.
ERROR_TYPES = ("InvalidInput", "InvalidOutput", "ModelNotFound", "UnsupportedFeature")
#: Statuses with which a gateway says that it passed a request on, and got no answer.
LOST = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
#: Statuses with which the model's own server fails a run. Any other says that the model was never reached.
FAILED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.INTERNAL_SERVER_ERROR)


class Unavailable(RunError):
    """The request did not reach the model."""


class ReplyLost(RunError):
    """The request was taken, and no reply came from the model. The input may have crashed it."""


class Server:
    """An address to send requests to."""

    def __init__(self, url: str) -> None:
        try:
            address = urlsplit(url.strip() if isinstance(url, str) else "")
            valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ValueError('url must be an address such as "http://localhost:4242".')
        if address.username is not None:
            raise ValueError("url holds a user name, which UM-Bridge does not use. Leave it out.")
        self.address = address

    def ask(self, endpoint: str, body: Mapping[str, Any] | None = None, timeout: float | None = None) -> dict[str, Any]:
        """The server's reply. Raises `Unavailable`, `ReplyLost`, or a plain `RunError` for the model's own error."""
        status, reply = self._exchange(endpoint, body, timeout)
        answer = _parse(reply)
        if status == HTTPStatus.OK and "error" not in answer:
            return answer
        error = answer["error"] if isinstance(answer.get("error"), dict) else {}
        kind = error.get("type")
        text = f"The UM-Bridge server answered {endpoint} with status {status}"
        text += f" ({kind})." if kind in ERROR_TYPES else "."
        if isinstance(error.get("message"), str) and self._may_quote(error["message"], body):
            text += f" It says: {error['message']!r:.500}."
        if status in LOST:
            raise ReplyLost(text)
        if status not in (HTTPStatus.OK, *FAILED) or kind in ("ModelNotFound", "UnsupportedFeature"):
            raise Unavailable(text)
        raise RunError(text)

    def _may_quote(self, message: str, body: Mapping[str, Any] | None) -> bool:
        """A message may repeat what was sent in any spelling, so it is quoted only if nothing secret was."""
        address = self.address
        sent = address.path.strip("/") or address.query or (body or {}).get("config")
        return not sent and str(address.hostname) not in message.lower()

    def _exchange(self, endpoint: str, body: Mapping[str, Any] | None, timeout: float | None) -> tuple[int, bytes]:
        address = self.address
        target = f"{address.path.rstrip('/')}/{endpoint}" + (f"?{address.query}" if address.query else "")
        try:
            kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
            connection = kind(address.netloc, timeout=CONNECTING)
            connection.connect()
        except (OSError, HTTPException, UnicodeError) as error:
            raise Unavailable(f"The UM-Bridge server cannot be reached ({type(error).__name__}).") from None
        with closing(connection):
            try:
                connection.sock.settimeout(timeout)
                connection.request(
                    "GET" if body is None else "POST",
                    quote(target, safe=punctuation),
                    None if body is None else json.dumps(body, default=plain),
                    {"Content-Type": "application/json"},
                )
                with connection.getresponse() as response:
                    status, reply, missing = response.status, response.read(MOST_JSON + 1), response.length
            except (OSError, HTTPException) as error:
                raise ReplyLost(f"The UM-Bridge server broke off {endpoint} ({type(error).__name__}).") from None
        if len(reply) > MOST_JSON:
            raise RunError(f"The UM-Bridge server answered with more than {MOST_JSON:,} bytes.")
        if missing:
            raise ReplyLost(f"The UM-Bridge server broke off {endpoint} in the middle of its reply.")
        return status, reply


def _parse(reply: bytes) -> dict[str, Any]:
    """Empty, unless the reply is an object in JSON."""
    # The Python server spells these as Python does.
    text = re.sub(rb"(?<=[\[ ,-])(nan|inf)(?= *[,\]])", lambda m: b"NaN" if m[0] == b"nan" else b"Infinity", reply)
    try:
        answer = json.loads(text.replace(b"-NaN", b"NaN"))
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}


def plain(value: Any) -> Any:
    """A NumPy value in JSON's types."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"config must hold numbers, text, lists and dicts, not a {type(value).__name__}.")
    return value.tolist()
