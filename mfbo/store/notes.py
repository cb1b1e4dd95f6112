"""What a store says besides its runs."""

from pathlib import Path
from typing import Any


class Notes:
    """By name; only the latest of each is kept. A reader may change its own copy, which is never saved."""

    def __init__(self, path: Path, notes: dict[str, Any]) -> None:
        self.path, self.notes = path, notes
        self._unsaved: dict[str, Any] = {}

    def note(self, **notes: Any) -> None:
        """Keep `notes` with the next commit."""
        self.notes |= notes
        self._unsaved |= notes


def name_today(earlier: list[dict[str, Any]], question: int, level: float, stored: Any) -> Any:
    """What a stored request's fidelity is called now. `earlier` is the note that lists the former questions."""
    if question == len(earlier) or "range" in earlier[question]["levels"]:
        return stored
    name = earlier[question]["names"][int(level)]
    return f"former {stored}" if name is None else name
