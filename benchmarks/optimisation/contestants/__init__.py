"""Who competes, and on which problems. A contestant's libraries are imported only when it plays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from benchmarks.optimisation.contestants.starts import STARTS
from benchmarks.optimisation.problem import Problem
from benchmarks.optimisation.trial import Trial

PRODUCT = "mfbo"


@dataclass(frozen=True)
class Contestant:
    """`name` is also that of a function in `module`, which spends a trial's budget from a named start."""

    name: str
    module: str
    libraries: Sequence[str]
    enters: Callable[[Problem], bool]
    starts: Sequence[str] = STARTS

    def load(self) -> Callable[[Trial, str], None]:
        return getattr(import_module(f"{__name__}.{self.module}"), self.name)


def _plain(problem: Problem) -> bool:
    return problem.objectives == 1 and not problem.constraints


def _one_objective_in_levels(problem: Problem) -> bool:
    return problem.objectives == 1 and not problem.continuous


_BOTORCH = ("botorch", "gpytorch", "torch")
CONTESTANTS = {
    contestant.name: contestant
    for contestant in (
        Contestant(PRODUCT, "product", ("mfbo-loop", "GPy"), lambda problem: True, starts=("default",)),
        Contestant("botorch_gibbon", "botorch_peers", _BOTORCH, _plain),
        Contestant("botorch_top_only", "botorch_peers", _BOTORCH, _plain),
        Contestant("botorch_hypervolume", "botorch_peers", _BOTORCH, lambda problem: problem.objectives > 1),
        Contestant("smt_mfsego", "smt_peer", ("smt-optim", "smt"), _one_objective_in_levels),
        Contestant("scipy_recipe", "scipy_peers", (), _plain, starts=("design", "centre")),
        Contestant("cobyqa_top_only", "scipy_peers", (), _plain, starts=("wide", "narrow")),
    )
}
