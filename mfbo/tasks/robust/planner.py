"""Choose a robust design study's next run: the design, the uncertain inputs and the level together."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Proposal, Stop, Wait
from mfbo.tasks.convergence import CONVERGED, is_endless
from mfbo.tasks.robust.answer import FEWEST_RUNS, SUPPORT, distances
from mfbo.tasks.robust.region import SplitRegion
from mfbo.tasks.robust.requirements import Requirements
from mfbo.tasks.robust.result import RobustResult
from mfbo.tasks.robust.shortlist import RegretVariance, Shortlist
from mfbo.tasks.robust.surrogate import RobustSurrogate
from mfbo.tasks.rounds import Candidates, PlannedRun, begin_round, queued
from mfbo.tasks.start import CHEAP_SHARE, every_level, opening
from mfbo.tasks.study import Study

#: The cheapest level's starting runs for each input, if its share of the budget buys them.
START_RUNS = 20
#: The target keeps this share of what is spent: only its runs can show that a cheap level misleads.
TARGET_SHARE = 0.5
#: A level's share of new runs that ends a round.
GROWTH = 0.2
#: The designs that are compared, how many of them the next round starts from, and the runs that are considered.
COMPARED, REMEMBERED, CANDIDATES = 24, 4, 128
#: A model can be sure, and wrong, that a design is poor. Every other round takes its errors as this much larger.
INFLATION = 2.5
#: The budget's last runs are all at the target, and at the best design so far.
CLOSING_RUNS = 2
#: With an endless budget, the search ends once its estimate has kept within this share of the objective's spread while
#: the runs doubled, from at least so many for each input.
STEADY, STEADY_RUNS = 0.005, 10


class RobustOptimizer:
    def __init__(
        self, study: Study, requirements: Requirements, input_constraints: Any, tolerance: float | None
    ) -> None:
        _check(study, tolerance)
        reach = max((abs(special.ndtri(level)) for level in requirements.levels if level), default=0.0)
        self.region = SplitRegion(study.space, input_constraints, requirements.risk.correlations, reach)
        self.requirements = requirements
        at_target = any(block.request.level == study.fidelities.target for block in study.given)
        study.check_data(self.needs if at_target else self.cheap_needs)

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.requirements.bind(names, self.region.space)[0]

    def cheap_needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.requirements.cheap_needs(names, self.region.space)

    def result(self, study: Study) -> RobustResult:
        surrogate = RobustSurrogate(study, self.region, self.requirements)
        return RobustResult(replace(study, evaluations=surrogate.study.evaluations), surrogate)

    def propose(self, study: Study) -> Proposal | Stop | Wait:
        surrogate = RobustSurrogate(study, self.region, self.requirements)
        if start := opening(surrogate, _start(surrogate)):
            return start
        # A failure ends a round, since its other runs may lie in the same place.
        failures = int(np.count_nonzero(~surrogate.runs.ok))
        if failures == surrogate.memory.get("failures") and (following := queued(study, self.region)):
            return following
        if surrogate.target not in surrogate.levels:
            return BUDGET_SPENT
        if _closing(surrogate) and study.pending and study.can_wait:
            return Wait()
        sceptical, rng = not surrogate.memory.get("sceptical", False), study.rng("plan", study.next_id)
        shortlist = _shortlist(surrogate, INFLATION if sceptical and not _closing(surrogate) else 1.0, rng)
        steady = is_endless(study) and _is_steady(surrogate)
        if steady and distances(surrogate, shortlist.designs[:1])[0] <= SUPPORT / 4:
            return CONVERGED
        if not (runs := _next_round(surrogate, shortlist, rng, steady or _closing(surrogate))):
            return BUDGET_SPENT if study.fidelities.measured else EXHAUSTED
        estimate = self.requirements.sign * float(shortlist.table[0, 0])
        runs[0] = runs[0]._replace(tag={"estimate": estimate})
        rivals = 1 + np.argsort(-shortlist.stakes[:, 1:].sum(axis=0))[: REMEMBERED - 1]
        designs = shortlist.designs[[0, *rivals]].tolist()
        return begin_round(surrogate, runs, failures=failures, sceptical=sceptical, estimate=estimate, designs=designs)


def _closing(surrogate: RobustSurrogate, spent: float = 0.0, runs: int = 0) -> bool:
    """Whether only the last target runs are left, after so many more `runs` on which so much is `spent`."""
    study = surrogate.study
    cost = study.cost(surrogate.target) or 0.0
    return study.remaining - spent < (CLOSING_RUNS + 0.2) * cost or study.runs_left - runs <= CLOSING_RUNS


def _is_steady(surrogate: RobustSurrogate) -> bool:
    study = surrogate.study
    half = len(study.evaluations) // 2
    estimates = [run.request.tag["estimate"] for run in study.evaluations[half:] if run.request.tag]
    enough = half >= STEADY_RUNS * study.space.free.sum() and len(estimates) > 2
    return bool(enough and np.ptp(estimates) <= STEADY * np.nanstd(surrogate.training.y[:, 0]))


def _shortlist(surrogate: RobustSurrogate, inflation: float, rng: np.random.Generator) -> Shortlist:
    """The best designs, and those among the rest that the model knows least well for how poor they seem."""
    search, designs, losses = surrogate.ranking
    table = np.array([statistic.of(own) for statistic, own in zip(search.statistics, losses, strict=True)])
    deviations = np.sqrt(surrogate.fit.moments(surrogate.study.space.features(designs), surrogate.target)[1])
    spreads = np.nanstd(surrogate.training.y, axis=0) + 1e-100
    merits = search.merit(table)
    rows = np.argsort((merits - merits[0]) / ((deviations / spreads).mean(axis=1) + 1e-12), kind="stable")
    rows = np.append(0, rows[rows > 0])[:COMPARED]
    return Shortlist(search, designs[rows], [own[rows] for own in losses], surrogate.posteriors, inflation, rng)


def _next_round(
    surrogate: RobustSurrogate, shortlist: Shortlist, rng: np.random.Generator, closing: bool
) -> list[PlannedRun]:
    """The runs that settle most of the expected regret per cost; none if none can be made."""
    study, region, target, best = surrogate.study, surrogate.region, surrogate.target, shortlist.designs[:1]
    values = np.vstack([shortlist.candidates(CANDIDATES, rng), region.sample(16, rng)])
    # The answer needs a target run beside it.
    if closing and distances(surrogate, best)[0] > SUPPORT / 4:
        values = region.joined(best, values)
    if not (candidates := Candidates(surrogate, values, [target] if closing else surrogate.levels)):
        return []
    batch = RegretVariance(shortlist, candidates.features, candidates.levels)
    due = surrogate.target_is_due(TARGET_SHARE) or len(surrogate.tried) < FEWEST_RUNS
    runs, width = [], 1 / 3 if study.fidelities.continuous else 1
    for run in candidates.greedily(batch, target if due else None):
        runs.append(run)
        added = sum(other.level // width == run.level // width for other in runs)
        if added >= GROWTH * np.sum(surrogate.training.levels // width == run.level // width) or _closing(
            surrogate, sum(own.cost for own in runs), len(runs)
        ):
            break
    return runs


def _start(surrogate: RobustSurrogate) -> dict[float, int]:
    """A dense design at the cheapest level. A narrow basin that it missed would leave the model too smooth."""
    study, sizes = surrogate.study, every_level(surrogate)
    if len(sizes) > 1 and (cost := study.fidelities.cost(cheapest := min(sizes))):
        most = min(START_RUNS * study.space.free.sum(), surrogate.cheap_runs / 2, (study.runs_left + study.next_id) / 2)
        sizes[cheapest] = max(sizes[cheapest], int(min(CHEAP_SHARE / (len(sizes) - 1) * study.budget / cost, most)))
    return sizes


def _check(study: Study, tolerance: float | None) -> None:
    for name, given in {"tolerance": tolerance, "acquisition": study.acquisition}.items():
        if given is not None:
            raise ValueError(f"{name}= cannot be combined with uncertain inputs. Leave it out.")
    if study.model and study.model.vector:
        raise ValueError(f"model={study.model!r} is for vector fields. Use it with fit or emulate.")
