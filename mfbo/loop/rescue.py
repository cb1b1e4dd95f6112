"""Keep the runs of an interrupted study within reach, since a function that raises returns nothing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mfbo.tasks.result import Result

_interrupted: "Result | None" = None


def last_result() -> "Result | None":
    """Recover the runs of the latest study that Ctrl-C or an error ended.

    Returns
    -------
    Result or None
        The task's result from the runs that had finished, or None if no study was interrupted.

    Examples
    --------
    >>> def impatient(result):
    ...     raise TimeoutError
    >>> try:
    ...     mfbo.minimize(lambda x: x[0] ** 2, [(-1, 1)], budget=10, callback=impatient)
    ... except TimeoutError:
    ...     print(len(mfbo.last_result().history))
    1
    """
    return _interrupted


def rescue(error: BaseException, result: "Result", runs: int) -> None:
    global _interrupted
    vars(error)["result"] = result
    # A second try that fails at once must not displace the runs of the first.
    if runs or _interrupted is None:
        _interrupted = result
    if runs:
        error.add_note(f"mfbo.last_result() holds the {runs} runs so far.")
