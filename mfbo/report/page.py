"""One HTML file that needs no network and runs no script."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mfbo import records
from mfbo.loop.stored import read_store
from mfbo.records import Evaluation, RunTable
from mfbo.report import agreement, figures
from mfbo.report.answers import answer_blocks
from mfbo.report.blocks import Block, Grid, Paragraph, Section, render
from mfbo.report.influence import influence_blocks
from mfbo.store.database import refuse_store
from mfbo.tasks.calibrate import CalibrationResult
from mfbo.tasks.emulate import EmulationResult
from mfbo.tasks.history import charged, listed, table
from mfbo.tasks.result import Result

log = logging.getLogger(__name__)

#: The most that a page shows. `mfbo export` has every run.
MOST_RUNS, MOST_OUTPUTS, MOST_REASONS = 2000, 6, 30


def write_report(
    study: Result | str | os.PathLike, path: str | os.PathLike = "report.html", *, title: str | None = None
) -> Path:
    """Write a study as one HTML file.

    Parameters
    ----------
    study
        A result, or the file name of a store.
    path
        The file to write. A store is never written over.
    title
        By default, the file's name.

    Returns
    -------
    Path
        The file. It needs no network and runs no script.

    Examples
    --------
    >>> loop = mfbo.Loop(mfbo.tasks.Minimize(), {"twist": (0, 5)}, [1], budget=10)
    >>> loop.tell(loop.ask(), 0.31)
    >>> from mfbo.report import write_report
    >>> write_report(loop.result(), "wing.html").name
    'wing.html'
    """
    if not isinstance(study, Result | str | os.PathLike):
        raise TypeError(f"study must be a result, or the file name of a store, not {study!r:.200}.")
    path = refuse_store(path)
    result = study if isinstance(study, Result) else read_store(study).result()
    path.write_text(Page(result).html(title or path.stem), encoding="utf-8", errors="backslashreplace")
    return path


class Page:
    def __init__(self, result: Result) -> None:
        self.result, self.study = result, result.study
        self.senses, self.limits = result.aims
        self.listed, aside = listed(self.study), set(self.study.set_aside)
        self.evaluations = [evaluation for evaluation in self.listed if evaluation not in aside]
        returned = records.output_names(self.evaluations)
        named = [*self.senses, *(name for name in self.limits if name in returned), *returned]
        self.names = tuple(dict.fromkeys(named))[:MOST_OUTPUTS]

    @cached_property
    def runs(self) -> RunTable:
        return RunTable.of(self.evaluations, self.names, self.study.space)

    def html(self, title: str) -> str:
        study = self.study
        count = sum(len(evaluation.ok) for evaluation in charged(study))
        state = f"It stopped because {study.stop_reason}." if study.stop_reason else "It has not finished."
        parts: dict[str, tuple[str, Callable[[], Iterator[Block]]]] = {
            "answer": ("Answer", partial(answer_blocks, self.result)),
            "progress": ("Progress", self._progress),
            "inputs": ("How the inputs matter", partial(influence_blocks, self.result)),
            "spending": ("Spending by level", self._spending),
            "agreement": ("How the levels agree", self._agreement),
            "failures": ("Failures", self._failures),
            **({"changes": ("Changes", self._changes)} if study.changes or study.amendments else {}),
            "runs": ("Runs", self._runs),
        }
        subtitle = (
            f"{count:,} runs cost {self.result.spent:.6g} of {self.result.budget:.6g}. {state} Seed {study.seed}."
        )
        sections = [Section(key, heading, list(_guarded(part))) for key, (heading, part) in parts.items()]
        return render(title, subtitle, sections)

    def _changes(self) -> Iterator[Block]:
        rows = [
            (f"after {change['after']:,} runs", text) for change in self.study.changes for text in change["changed"]
        ]
        rows += [
            (f"run {amendment['id']}", f"amended; it was {amendment['was']}") for amendment in self.study.amendments
        ]
        yield Grid(pd.DataFrame(rows, columns=["when", "what"]))

    def _progress(self) -> Iterator[Block]:
        if not self.runs.ok.any():
            yield Paragraph("No run has succeeded.")
            return
        # The plots of these two show no progress, and are in other sections.
        if type(self.result).plot is not Result.plot and not isinstance(
            self.result, CalibrationResult | EmulationResult
        ):
            yield from _guarded(lambda: iter([figures.picture(self.result.plot(), "The result")]))
        # The plot of a single objective is against cost already.
        if names := self.names[len(self.senses) == 1 :]:
            drawn = figures.outputs_against_cost(
                self.study, RunTable.of(self.evaluations, names, self.study.space), names, self.limits
            )
            yield figures.picture(drawn, "Each run's outputs against the cost so far")

    def _spending(self) -> Iterator[Block]:
        runs = self.runs
        own = np.array([evaluation.request.id >= 0 for evaluation in self.evaluations], bool)[runs.sources]
        group, labels = agreement.groups(self.study, runs.levels)
        pending = agreement.groups(self.study, np.array([request.level for request in self.study.pending]))[0]
        rows = []
        for position, label in enumerate(labels):
            here = (group == position) & own
            cost = float(runs.costs[here].sum())
            rows.append(
                {
                    "level": label,
                    "runs": int(here.sum()),
                    "failed": int((here & ~runs.ok).sum()),
                    "pending": sum(len(r) for r, j in zip(self.study.pending, pending, strict=True) if j == position),
                    "from data": int(((group == position) & ~own).sum()),
                    "cost": cost,
                    "share of spending": cost / (self.result.spent or 1),
                }
            )
        frame = pd.DataFrame(rows)
        unused = [name for name in ("pending", "from data") if not frame[name].any()]
        yield Grid(frame.drop(columns=unused), shares=["share of spending"])
        if aside := self.study.set_aside:
            count, cost = sum(len(e.ok) for e in aside), sum(e.cost for e in aside)
            yield Paragraph(f"Another {count:,} runs, which cost {cost:.6g}, do not fit the study as it is now.")

    def _agreement(self) -> Iterator[Block]:
        if self.study.fidelities.count == 1:
            yield Paragraph("The simulator has one level.")
            return
        found = agreement.agreements(self.study, self.runs, self.names)
        if not found:
            yield Paragraph(
                f"It takes {agreement.FEWEST} successful runs at a level, and as many at the target, to say."
            )
            return
        yield Paragraph(
            "Each level beside the target, at the inputs of the target's runs. A level helps when its correlation is "
            "near 1 or -1, whatever its bias. Runs that cluster round an optimum understate the correlation."
        )
        columns = ["output", "level", "points", "correlation", "mean difference", "the level's values"]
        sources = ("runs at the same inputs", "an emulator of that level alone")
        rows = [(a.output, a.label, len(a.cheap), round(a.correlation, 4), a.bias, sources[a.emulated]) for a in found]
        yield Grid(pd.DataFrame(rows, columns=columns))
        yield figures.picture(figures.cheap_against_target(found[:9]), "Each level's outputs against the target's")

    def _failures(self) -> Iterator[Block]:
        alike: dict[Any, list[Evaluation]] = defaultdict(list)
        for evaluation in charged(self.study):
            if evaluation.failure and evaluation.request.origin != records.CONTROL:
                # Messages that differ only in a folder or a decimal number tell of the same trouble.
                alike[re.sub(r" See .*|-?\d+\.\d+(e.\d+)?", "", evaluation.failure.reason)].append(evaluation)
        rows = [
            {
                "runs": sum(int((~evaluation.ok).sum()) for evaluation in group),
                "cost": sum(evaluation.cost * float((~evaluation.ok).mean()) for evaluation in group),
                "ids": ", ".join(str(evaluation.request.id) for evaluation in group[:8]) + ", ..." * (len(group) > 8),
                "the first one's reason": group[0].failure and group[0].failure.reason,
            }
            for group in sorted(alike.values(), key=len, reverse=True)[:MOST_REASONS]
        ]
        yield Grid(pd.DataFrame(rows)) if rows else Paragraph("No run failed.")
        if len(alike) > MOST_REASONS:
            yield Paragraph(f"These are the commonest {MOST_REASONS} of {len(alike):,} reasons.")

    def _runs(self) -> Iterator[Block]:
        latest, room = [], MOST_RUNS
        for evaluation in reversed(self.listed):
            if room <= 0:
                yield Paragraph(
                    f"The last {MOST_RUNS:,} of {sum(len(e.ok) for e in self.listed):,}. mfbo export writes them all."
                )
                break
            latest.append(evaluation if len(evaluation.ok) <= room else evaluation.rows(slice(-room, None)))
            room -= len(evaluation.ok)
        frame = table(self.study, latest[::-1])
        if frame.empty:
            yield Paragraph("There are none yet.")
            return
        failed = frame["run_status"] == "failed"
        frame = frame[["run_id", *frame.columns.drop("run_id")]]
        yield Grid(frame if failed.any() else frame.drop(columns="run_reason"), failed.tolist())


def _guarded(part: Callable[[], Iterator[Block]]) -> Iterator[Block]:
    """A fit that fails must not take the table of runs with it."""
    try:
        yield from part()
    except Exception as error:
        log.warning("Part of the report is missing: %r", error)
        yield Paragraph(f"This could not be worked out: {error}")
