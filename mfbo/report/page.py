"""One HTML file that needs no network and runs no script."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mfbo import records
from mfbo.loop.stored import read_store
from mfbo.records import Evaluation, RunTable
from mfbo.report import agreement, figures
from mfbo.report.blocks import Block, Definitions, Grid, Paragraph, Section, render
from mfbo.store.database import refuse_store
from mfbo.tasks.optimize import OptimizationResult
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
        The file.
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
        self.evaluations = [*self.study.everything, *self.study.controls]
        self.names = records.output_names(self.evaluations)[:MOST_OUTPUTS]

    @cached_property
    def runs(self) -> RunTable:
        return RunTable.of(self.evaluations, self.names, self.study.space)

    def html(self, title: str) -> str:
        study = self.study
        count = sum(len(evaluation.ok) for evaluation in study.evaluations) + len(study.controls)
        state = f"It stopped because {study.stop_reason}." if study.stop_reason else "It has not finished."
        parts = {
            "answer": ("Answer", self._answer),
            "progress": ("Progress", self._progress),
            "spending": ("Spending by level", self._spending),
            "agreement": ("How the levels agree", self._agreement),
            "failures": ("Failures", self._failures),
            "runs": ("Runs", self._runs),
        }
        subtitle = f"{count:,} runs cost {study.spent:.6g} of {study.budget:.6g}. {state} Seed {study.seed}."
        sections = [Section(key, heading, list(_guarded(part))) for key, (heading, part) in parts.items()]
        return render(title, subtitle, sections)

    def _answer(self) -> Iterator[Block]:
        lines = self.result.answer()
        yield Definitions(lines) if lines else Paragraph("There is none yet.")
        if "pareto" in lines:
            front = self.result.pareto  # type: ignore[attr-defined]
            yield Grid(front.drop(columns=["run_fidelity", "run_cost", "run_status", "run_origin", "run_reason"]))

    def _progress(self) -> Iterator[Block]:
        if not self.runs.ok.any():
            yield Paragraph("No run has succeeded.")
            return
        if type(self.result).plot is not Result.plot:
            yield from _guarded(lambda: iter([figures.picture(self.result.plot(), "The result")]))
        # The plot of a single objective is against cost already.
        if not isinstance(self.result, OptimizationResult) or len(self.names) > 1:
            drawn = figures.outputs_against_cost(self.study, self.runs, self.names)
            yield figures.picture(drawn, "Each run's outputs against the cost so far")

    def _spending(self) -> Iterator[Block]:
        runs, own = self.runs, self.runs.sources >= len(self.study.given)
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
                    "share of spending": cost / (self.study.spent or 1),
                }
            )
        frame = pd.DataFrame(rows)
        unused = [name for name in ("pending", "from data") if not frame[name].any()]
        yield Grid(frame.drop(columns=unused), shares=["share of spending"])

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
        for evaluation in self.study.evaluations:
            if evaluation.failure:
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
        for evaluation in reversed(self.evaluations):
            if room <= 0:
                yield Paragraph(f"The last {MOST_RUNS:,} of {len(self.runs.ok):,}. mfbo export writes them all.")
                break
            latest.append(evaluation.rows(slice(-room, None)))
            room -= len(evaluation.ok)
        frame = records.history(latest[::-1], self.study.space)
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
