"""Let one thread at a time ask or tell."""

import threading


class Turn:
    """Unlike a bare lock, it can be copied with its loop."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple:
        return Turn, ()
