"""The starting design: runs spread over the space before any model is trusted."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial.distance import cdist

from mfbo.arrays import Array
from mfbo.records import RunTable
from mfbo.space.region import Region
from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Proposal, Stop, Wait
from mfbo.tasks.convergence import overlong
from mfbo.tasks.repeats import already_run
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

#: The most of the budget that a design may take: on the cheapest level alone; or on all cheap ones, and on the target.
CHEAPEST_SHARE, CHEAP_SHARE, TARGET_SHARE = 0.3, 0.2, 0.4


def cheapest_level(surrogate: Surrogate, worth: float = 1.0, per_input: int = 1) -> dict[float, int]:
    """Sizes for a task that looks for a small part of the space, and so chooses even its first target run.

    The design costs about `worth` target runs, with from `per_input` to ten runs for each input.
    """
    study, levels, inputs = surrogate.study, surrogate.levels, surrogate.study.space.free.sum()
    if not levels or (levels[0] > 0 and surrogate.modelled):
        return {}
    cost = study.cost(levels[0]) or study.budget / 1000
    runs_per_target = (study.cost(surrogate.target) or 10 * cost) / cost
    size = np.clip(worth * runs_per_target, per_input * inputs + 2, 10 * inputs + 5)
    size = np.clip(min(CHEAPEST_SHARE * study.budget / cost, (study.runs_left + study.next_id) / 3), 2, size)
    # Runs that the user brought serve as well, but those at the target say nothing of a cheaper level.
    useful = [block for block in study.given if block.request.level < surrogate.target or len(levels) == 1]
    return {} if sum(block.ok.sum() for block in useful) >= size else {levels[0]: int(size)}


def every_level(surrogate: Surrogate) -> dict[float, int]:
    """Sizes for a task about the whole space: enough cheap runs to show its shape, and others to compare."""
    study, target, inputs = surrogate.study, surrogate.target, int(surrogate.study.space.free.sum())
    ladder = study.fidelities.ladder
    levels = sorted({0.0, ladder[len(ladder) // 2]}) if study.fidelities.continuous else surrogate.levels
    cheap = [level for level in levels if level < target]

    def size(level: float, share: float, most: int) -> int:
        # A measured cost is that of the first run, so that the design does not change as more come in.
        measured = (e.cost for e in study.evaluations if e.request.level == level and e.ok.any())
        cost = study.fidelities.cost(level) or next(measured, None)
        return 1 if cost is None else int(np.clip(share * study.budget / max(cost, 1e-300), 2, most))

    sizes = {at: size(at, CHEAP_SHARE / len(cheap), max((6 if at == cheap[0] else 3) * inputs, 6)) for at in cheap}
    sizes[target] = size(target, TARGET_SHARE, 3 + inputs // 2 if cheap else 2 * inputs + 2)
    return {at: count for at, count in sizes.items() if surrogate.cost_model.affords(study.cost(at) or 0, at)}


def opening(surrogate: Surrogate, sizes: Mapping[float, int]) -> Proposal | Stop | Wait | None:
    """What to do until a design with `sizes` runs per level is complete and there is a model; then None."""
    study, runs, levels = surrogate.study, surrogate.runs, surrogate.levels
    if not levels or study.remaining <= 0:
        return BUDGET_SPENT
    if start := overlong(study) or next_start(study, runs, surrogate.region, sizes):
        return start
    if surrogate.modelled:
        return None
    if surrogate.needs_target:
        if surrogate.awaits_target and study.can_wait:
            return Wait()
        levels = levels[:1] if surrogate.awaits_target else [surrogate.target]
    spread = ((farthest(study, runs, surrogate.region, level), level) for level in levels)
    return next((Proposal(values[0], level, "start") for values, level in spread if len(values)), EXHAUSTED)


def next_start(study: Study, runs: RunTable, region: Region, sizes: Mapping[float, int]) -> Proposal | None:
    """The next run of a design with `sizes` runs per level, or None when it is complete.

    Runs from `data=` and pending runs count towards it. Failed ones are replaced, up to the design's size again.
    """
    for level, size in sizes.items():
        here = runs.levels == level
        pending = sum(request.level == level for request in study.pending)
        failed = int(np.count_nonzero(here & ~runs.ok))
        if np.count_nonzero(here & runs.ok) + pending + max(failed - size, 0) >= size:
            continue
        design = region.design(size, study.rng("start", size))
        fresh = design[~already_run(study, runs, design, level)]
        if not len(fresh) or (here & (runs.sources < len(study.given))).any():
            fresh = farthest(study, runs, region, level)
        if len(fresh):
            return Proposal(fresh[0], level, "start")
    return None


def farthest(study: Study, runs: RunTable, region: Region, level: float) -> Array:
    """(1, dim) values far from every run and pending run at `level`; empty if all have been run."""
    candidates = region.sample(16, study.rng("farthest", study.next_id)) if region.members is None else region.members
    candidates = study.rng("shuffle", study.next_id).permutation(
        candidates[~already_run(study, runs, candidates, level)]
    )[:16]
    return candidates[farthest_rows(study, runs, candidates, level, 1)]


def farthest_rows(study: Study, runs: RunTable, values: Array, level: float, count: int) -> list[int]:
    """Up to `count` rows of `values`, far from what is run or pending at `level` and from one another."""
    taken = np.vstack([runs.values[runs.levels == level], *(r.values for r in study.pending if r.level == level)])
    features, rows = study.space.features(values), []
    gaps = cdist(features, study.space.features(taken)).min(axis=1, initial=np.inf)
    for _ in range(min(count, len(values))):
        rows.append(row := int(gaps.argmax()))
        gaps = np.minimum(gaps, cdist(features, features[[row]])[:, 0])
    return list(dict.fromkeys(rows))
