"""A sampling study's runs as arrays by group, with failed runs filled in rather than dropped."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from mfbo.arrays import Array
from mfbo.estimators.weights import Levels
from mfbo.models.kernel_means import Measure
from mfbo.records import Evaluation
from mfbo.tasks.integrate import emulators
from mfbo.tasks.integrate.plan import PILOT, Progress, is_sampled
from mfbo.tasks.integrate.settings import Settings
from mfbo.tasks.study import Study

#: A failed run takes its value from the nearest of at most this many successes; fewer if very many failed.
DONORS = 1024


@dataclass(frozen=True, eq=False)
class GroupRuns:
    """The first `count` points of a group, which all of its levels have run."""

    position: int
    levels: Levels
    #: For each level, its blocks in order.
    blocks: list[list[Evaluation]]
    count: int
    names: tuple[str, ...]

    def inputs(self, rows: Array) -> Array:
        """The values of `rows`, which rise, without copying the rest."""
        blocks = [block.request for block in self.blocks[0]]
        starts = np.array([request.tag["start"] for request in blocks])
        parts = zip(blocks, starts, np.split(rows, np.searchsorted(rows, starts[1:])), strict=True)
        return np.vstack([request.values[own - start] for request, start, own in parts])

    @cached_property
    def _outputs(self) -> Array:
        """(names, count, levels). It is stacked once, since there may be thousands of blocks and of outputs."""
        table = np.empty((len(self.names), self.count, len(self.levels)))
        for k, blocks in enumerate(self.blocks):
            for block in blocks:
                rows = table[:, block.request.tag["start"] :, k][:, : len(block.ok)]
                rows[:] = np.where(block.ok, block.select(self.names).T, np.nan)[:, : rows.shape[1]]
        return table

    def outputs(self, column: int) -> Array:
        """(count, levels), NaN where a run failed. It is a copy if any did, so that they can be filled in."""
        table = self._outputs[column]
        return table.copy() if np.isnan(table).any() else table


class Samples:
    def __init__(self, study: Study, settings: Settings) -> None:
        self.study, self.settings, self.progress = study, settings, Progress(study)
        self.names, self.measure = settings.integrated(study), Measure(emulators.model_space(study))

    @cached_property
    def runs(self) -> list[GroupRuns]:
        """The groups that have any complete points."""
        told: dict[tuple[int, float], dict[int, Evaluation]] = defaultdict(dict)
        for evaluation in self.study.evaluations:
            if is_sampled(request := evaluation.request):
                told[request.tag["group"], request.level][request.tag["start"]] = evaluation
        found = []
        for position, levels in enumerate(self.progress.plan.groups if self.progress.plan else []):
            blocks, ends = zip(*(_unbroken(told[position, self.progress.ladder[at]]) for at in levels), strict=True)
            if min(ends):
                found.append(GroupRuns(position, levels, list(blocks), min(ends), self.names))
        return found

    @property
    def pilot(self) -> GroupRuns | None:
        return next((runs for runs in self.runs if runs.position == PILOT), None)

    def can_emulate(self, count: int) -> bool:
        return (
            self.settings.emulator
            and count <= emulators.MOST_ROWS
            and 0 < len(self.measure.space.owners) <= emulators.MOST_FEATURES
            and len(self.names) <= emulators.MOST_OUTPUTS
        )

    def filled(self, column: int, finest: int) -> tuple[dict[int, Array], float]:
        """Each group's outputs by its position, and the share of the `finest` level's runs that failed.

        A cheap level's failures are filled by one function of x for all groups, which cancels in the estimate. The
        finest level's cannot cancel; they are predicted from the other levels too, and the caller widens the interval.
        """
        tables = {runs.position: runs.outputs(column) for runs in self.runs}
        lost = [(level, np.isnan(tables[r.position][:, j])) for r in self.runs for j, level in enumerate(r.levels)]
        own = [rows for level, rows in lost if level == finest]
        failed = sum(map(np.count_nonzero, own)) / max(sum(map(len, own)), 1)
        for level in sorted({level for level, rows in lost if rows.any()}):
            parts = [(runs, tables[runs.position]) for runs in self.runs if level in runs.levels]
            shared = set.intersection(*(set(runs.levels) for runs, _ in parts)) if level == finest else set()
            self._fill(parts, level, sorted(other for other in shared if other < level))
        return tables, float(failed)

    def _fill(self, parts: list[tuple[GroupRuns, Array]], level: int, helpers: list[int]) -> None:
        """A regression on `helpers`, plus its error at the nearest success."""

        def gathered(runs: GroupRuns, table: Array, rows: Array) -> tuple[Array, Array, Array]:
            others = table[rows][:, [runs.levels.index(helper) for helper in helpers]]
            return self.study.space.features(runs.inputs(rows)), others, table[rows, runs.levels.index(level)]

        missing = [np.isnan(table[:, runs.levels.index(level)]) for runs, table in parts]
        most = int(np.clip(1e8 / sum(map(np.count_nonzero, missing)), 32, DONORS)) // len(parts) + 1
        donors = [gathered(*part, np.flatnonzero(~lost)[:most]) for part, lost in zip(parts, missing, strict=True)]
        x, others, y = (np.concatenate(arrays) for arrays in zip(*donors, strict=True))
        slopes = np.zeros(len(helpers))
        if len(y) > 3 * len(helpers) > 0:
            slopes = np.linalg.lstsq(others - others.mean(axis=0), y - y.mean(), rcond=1e-3)[0]
        # A zero column lets inputs that are all fixed be searched too.
        tree = KDTree(np.column_stack([x, np.zeros(len(x))])) if len(y) else None
        for (runs, table), lost in zip(parts, missing, strict=True):
            where, beside, _ = gathered(runs, table, np.flatnonzero(lost))
            nearest = (y - others @ slopes)[tree.query(np.c_[where, np.zeros(len(where))])[1]] if tree else 0.0
            table[lost, runs.levels.index(level)] = beside @ slopes + nearest


def _unbroken(blocks: dict[int, Evaluation]) -> tuple[list[Evaluation], int]:
    """The blocks from the start up to the first gap, and where they end. Runs that finish early may be untypical."""
    ordered, end = [], 0
    while end in blocks:
        ordered.append(blocks[end])
        end += len(blocks[end].ok)
    return ordered, end
