"""Keep a simulator's secrets out of what is said of its failures."""

import os
from dataclasses import replace
from functools import cached_property

from mfbo.records import Failure
from mfbo.simulators.identity.levels import contents_by_level
from mfbo.simulators.simulator import Simulator
from mfbo.store.redaction import SECRET_NAME, redact

#: Shorter text would be found in ordinary words: under a secret's name, and under any other.
SHORTEST_NAMED, SHORTEST = 6, 8
CONFIGURED = ("settings.", "environment.", "config.")


class Secrecy:
    def __init__(self, simulator: Simulator | None) -> None:
        self._simulator = simulator

    def hide(self, text: str) -> str:
        return redact(text, self._secrets)

    def hide_in(self, failure: Failure) -> Failure:
        return replace(failure, reason=self.hide(failure.reason), traceback=self.hide(failure.traceback))

    @cached_property
    def _secrets(self) -> dict[str, str]:
        """Each secret's name, by its text."""
        levels = contents_by_level(self._simulator) if self._simulator else {}
        texts = [*os.environ.items(), *(pair for contents in levels.values() for pair in contents.texts)]
        return {text: name for name, text in texts if _may_be_secret(name, text) and text not in levels}


def _may_be_secret(name: str, text: str) -> bool:
    named = len(text) >= SHORTEST_NAMED and SECRET_NAME.search(name)
    configured = len(text) >= SHORTEST and name.startswith(CONFIGURED) and " " not in text
    return bool(named or configured) and not os.path.exists(text)
