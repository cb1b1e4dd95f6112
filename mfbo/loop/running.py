"""A study from where it stands to its end, however that comes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mfbo.loop.books import Books
from mfbo.loop.driver import Driver
from mfbo.loop.job import OutageError
from mfbo.loop.noting import AnswerNotes
from mfbo.loop.progress import ProgressBar
from mfbo.loop.rescue import rescue
from mfbo.loop.workers import Workers
from mfbo.store import StoreError
from mfbo.tasks.result import Result


def run_to_end(
    books: Books, team: Workers, notes: AnswerNotes, progress: bool | None, callback: Callable[[Any], Any] | None
) -> Any:
    """It closes the `team` and the store."""
    bar = ProgressBar(progress, books.setup.budget, books.ledger.spent, notes.headline, wanted=bool(books.archive))
    driver = Driver(team, books)

    def goes_on() -> bool:
        bar.update(books.ledger.spent)
        try:
            if callback:
                callback(books.result())
        except StopIteration:
            return False
        return True

    books.ledger.interrupt()
    try:
        books.note_ending(None)
        books.stop_reason = driver.drive(goes_on)
        books.note_ending(books.stop_reason)
        result = books.result()
        bar.finish(books.ledger.spent, lambda: notes.note(in_full=True, result=result))
        books.save()
    except BaseException as error:
        driver.salvage()
        _abandon(books, error)
        raise
    finally:
        team.close()
        bar.close()
        if books.archive:
            books.archive.close()
    return result


def _abandon(books: Books, error: BaseException) -> None:
    """Keep what can be kept, without hiding `error` behind another."""
    reason = f"it was interrupted by {type(error).__name__}"
    if isinstance(error, OutageError):
        error.args = (books.secrecy.hide(str(error)),)
        reason = f"there was an outage. {str(error).splitlines()[0]}".removesuffix(".")
    books.ledger.interrupt()
    with suppress(StoreError):
        books.note_ending(reason)
    try:
        result = books.result()
    except Exception:
        result = Result(books.snapshot(stop_reason=books.stop_reason))
    rescue(error, result, sum(len(evaluation.ok) for evaluation in books.ledger.evaluations))
