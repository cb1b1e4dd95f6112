"""Show how a study is going, without slowing a quick one."""

import time
from collections.abc import Callable

from tqdm.auto import tqdm

#: The most of a study's time that goes on working out its headline.
SHARE = 0.02


class ProgressBar:
    """`headline` gives the answer so far. It is called now and then, if the bar shows or it is `wanted` anyway."""

    def __init__(
        self, show: bool | None, budget: float, spent: float, headline: Callable[[], str], wanted: bool
    ) -> None:
        self._bar = tqdm(
            total=budget,
            initial=min(spent, budget),
            disable=None if show is None else not show,
            bar_format="{l_bar}{bar}| {n:.4g}/{total:.4g} [{elapsed}<{remaining}{postfix}]",
        )
        self._headline = headline
        self._due = 0.0 if wanted or not self._bar.disable else float("inf")

    def update(self, spent: float) -> None:
        start = time.monotonic()
        if start >= self._due:
            headline = self._headline()
            self._due = start + max((time.monotonic() - start) / SHARE, 0.1)
            if not self._bar.disable:
                self._bar.set_postfix_str(headline, refresh=False)
        if not self._bar.disable:
            self._bar.update(min(spent, self._bar.total) - self._bar.n)

    def finish(self, spent: float, headline: Callable[[], str]) -> None:
        """Show the final `headline`, however lately the last one was."""
        if self._due < float("inf"):
            self._headline, self._due = headline, 0.0
        self.update(spent)

    def close(self) -> None:
        self._bar.close()
