"""The next run at a level that the user has chosen."""

from dataclasses import replace

from mfbo.records import Request, RunTable
from mfbo.space.region import Region
from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Planner, Proposal, Stop, Wait
from mfbo.tasks.repeats import already_run
from mfbo.tasks.start import farthest
from mfbo.tasks.study import Study

#: The origins of runs that an estimator or a chain counts on, at just that point and level.
SAMPLED = ("pilot", "sample", "warm-up", "chain")
#: The tag of a request whose level the user chose, where a task has no other use for tags.
CHOSEN = {"level": "chosen"}


def is_sample(run: Request | Proposal) -> bool:
    return run.origin in SAMPLED


def propose_at(planner: Planner, study: Study, region: Region, level: float) -> Proposal | Stop | Wait:
    """By the planner's own `propose_at`; or else at the point that it would run next, or failing that a new one."""
    if not study.affords(study.cost(level) or 0.0):
        return BUDGET_SPENT
    if hasattr(planner, "propose_at"):
        return planner.propose_at(study, level)
    proposal = planner.propose(study)
    if not isinstance(proposal, Proposal) or proposal.level == level:
        return proposal
    if is_sample(proposal) or proposal.values.ndim > 1:
        raise ValueError(
            f"This method's estimate holds only if it chooses each level itself, and its next run is at "
            f"{study.fidelities.label(proposal.level)!r}. Ask without a fidelity, or record a run of your own with add."
        )
    runs = RunTable.of(study.everything, (), study.space)
    if not already_run(study, runs, proposal.values[None], level)[0]:
        return replace(proposal, level=level, cost=None, tag=None)
    return spread_at(study, runs, region, level)


def spread_at(study: Study, runs: RunTable, region: Region, level: float) -> Proposal | Stop:
    values = farthest(study, runs, region, level)
    return Proposal(values[0], level, "start") if len(values) else EXHAUSTED
