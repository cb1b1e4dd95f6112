"""Keep a study's latest answer in its store, since `mfbo status` has no time to work it out."""

import logging
import time

from mfbo.loop.books import Books
from mfbo.tasks.result import Result

log = logging.getLogger(__name__)

#: Only after this many seconds does a running study stop now and then for an answer that is slow to work out.
PATIENCE = 10


class AnswerNotes:
    def __init__(self, books: Books) -> None:
        self._books, self._began = books, time.monotonic()
        self._told = len(books.ledger.evaluations)

    def headline(self) -> str:
        return self.note(in_full=time.monotonic() > self._began + PATIENCE)

    def catch_up(self) -> None:
        """Replace an answer that is out of date, if that is quick."""
        archive, told = self._books.archive, len(self._books.ledger.evaluations)
        if archive and archive.locked and told and (told != self._told or archive.notes.get("answer") is None):
            self.note(in_full=False)

    def note(self, in_full: bool, result: Result | None = None) -> str:
        """Returns the headline. A result that cannot be worked out must not stop the study."""
        archive, self._told = self._books.archive, len(self._books.ledger.evaluations)
        try:
            result = result or self._books.result()
            headline = result.headline()
            if archive:
                lines = result.answer() if result.quick or in_full else {}
                lines |= result.insights() if result.stop_reason and in_full else {}
                archive.note(headline=headline, answer={str(name): str(text) for name, text in lines.items()})
        except Exception:
            log.debug("There is no answer yet", exc_info=True)
            return ""
        return headline
