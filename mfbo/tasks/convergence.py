"""An endless budget is one that no study could use up. It asks for a converged answer, so each task then stops by a
rule of its own. Any other budget is spent.
"""

from mfbo.tasks.base import Stop
from mfbo.tasks.study import Study

#: About as many runs as an exact Gaussian process can hold.
MODEL_RUNS = 3000
#: A study that has made that many without converging is ended, if its budget would buy this many times more.
OUT_OF_REACH = 30
CONVERGED = Stop("it has converged, and more runs would add little")


def is_endless(study: Study, runs: float = MODEL_RUNS) -> bool:
    """Whether the study's limits allow more than so many `runs` at the target. A time limit is always an end."""
    if study.seconds_left < float("inf") or study.runs_left + study.next_id <= runs:
        return False
    cost = study.cost(study.fidelities.target)
    return cost is not None and study.budget > runs * cost


def overlong(study: Study) -> Stop | None:
    """The end of an endless study that refits a model as it goes, and whose own rule has not stopped it."""
    if study.next_id < MODEL_RUNS or not is_endless(study, OUT_OF_REACH * MODEL_RUNS):
        return None
    return Stop(f"it has not converged in {MODEL_RUNS:,} runs; give max_runs or max_seconds to go on")
