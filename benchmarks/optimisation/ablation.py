"""What each of the optimiser's heuristics gains: the cost with it alone switched off, over the cost with them all.

    python -m benchmarks.optimisation.ablation [HEURISTIC ...] [--seeds 100 101 ...] [--problems NAME ...]

The problems are the standard set and those of `benchmarks.design`, less those where a heuristic cannot apply. Each
pair of trials shares its seed. A heuristic earns its place if the 95% interval of its ratio lies above 1. The shortlist
needs a table of candidates: `python -m benchmarks.proposals pool FILE --no-shortlist`.
"""

import argparse
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import stats

from benchmarks import design, optimisation
from benchmarks.design.problems import SETS
from benchmarks.optimisation.contestants import CONTESTANTS, PRODUCT
from benchmarks.optimisation.problem import Problem
from benchmarks.optimisation.problems import standard
from benchmarks.optimisation.records import play
from benchmarks.optimisation.references import complete_references
from mfbo.tasks.optimize import heuristics

PROBLEMS = {problem.name: (problem, optimisation) for problem in standard.PROBLEMS} | {
    problem.name: (problem, design) for group in SETS.values() for problem in group
}
#: By name: what stands in for it when it is off, and the problems where it can apply.
SWITCHES: dict[str, tuple[Callable, Callable[[Problem], bool]]] = {
    "discount_bounds": (lambda *_: 0.0, lambda problem: True),
    "discount_distance": (lambda *_: 0.0, lambda problem: problem.objectives == 1 and not problem.constraints),
    "restart": (lambda *_: None, lambda problem: problem.objectives == 1),
    "screen": (lambda step, choice: choice, lambda problem: problem.constraints > 0),
    "refine": (lambda *_: None, lambda problem: problem.objectives == 1),
}


def log_cost(name: str, seed: int) -> float:
    """The mean over the problem's targets of the log advised cost."""
    (problem, package), contestant = PROBLEMS[name], CONTESTANTS[PRODUCT]
    reference = complete_references([problem], Path(str(package.__file__)).with_name("references.json"))[name]
    record = play(contestant, problem, reference, contestant.starts[0], seed)
    if record.error:
        raise RuntimeError(f"{name} with seed {seed}: {record.error}")
    return float(np.log([cost or 2 * problem.budget for cost in record.advised]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("heuristics", nargs="*", default=list(SWITCHES), help=f"of {', '.join(SWITCHES)}")
    parser.add_argument("--problems", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS), metavar="NAME")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 110), help="default: 100 to 109")
    arguments, with_all = parser.parse_args(), cache(log_cost)
    for heuristic in arguments.heuristics:
        off, applies = SWITCHES[heuristic]
        trials = list(product([name for name in arguments.problems if applies(PROBLEMS[name][0])], arguments.seeds))
        if len(trials) < 2:
            continue
        before = [with_all(*trial) for trial in trials]
        with mock.patch.object(heuristics, heuristic, off):
            changes = np.subtract([log_cost(*trial) for trial in trials], before)
        reach = stats.t.ppf(0.975, len(trials) - 1) * stats.sem(changes)
        ratio, low, high = np.exp(changes.mean() + np.array([0, -reach, reach]))
        print(f"{heuristic:22}{ratio:.2f} ({low:.2f} to {high:.2f}), {len(trials)} pairs", flush=True)


if __name__ == "__main__":
    main()
