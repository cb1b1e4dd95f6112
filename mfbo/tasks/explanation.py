"""Why a run was asked for, and what it is likely to show."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mfbo.emulator import Emulator
from mfbo.records import ADDED, Request, output_names
from mfbo.tasks.base import Planner
from mfbo.tasks.chosen_level import CHOSEN, is_sample
from mfbo.tasks.study import Study

#: By a request's origin.
PURPOSES = {
    "start": "This point spreads the runs over the space, before any model is trusted",
    "x0": "This is x0, which is run so that the answer is never worse and can be compared with it",
    "restart": "The best region so far has little left to give, so this point looks for another",
    "refine": "This point refines the best one so far, by a model of its neighbourhood alone",
    "pair": "This repeats a target run's point, to see whether the cheap level holds there",
    "probe": "The cheap level is too hopeful here, so this point tries the target where nothing else would tell",
    "confirm": "This run checks what the model expects, before the answer rests on it",
    "check": "This run tests the emulator where the posterior lies",
    "compare": "This repeats a more expensive level's point, to see how the levels differ there",
    "noise check": "This repeats the best point so far, to see whether the runs are noisy",
    "edge": "This run looks for the edge of the region where runs fail, which cuts the posterior off",
    "pilot": "This is part of the pilot, which runs every level at the same points to share out the budget",
    "sample": "This is a random sample of the inputs, which goes into the estimate",
    "warm-up": "This is a step of the chains' warm-up",
    "chain": "This is a step of the Markov chains",
    ADDED: "You added this run",
}
#: By the kind of task, for a run that its search chose.
SEARCHES = {
    "optimize": "This point promises the most improvement for its cost",
    "emulate": "This point does most to lower the emulator's error for its cost",
    "integrate": "This point does most to narrow the mean's interval for its cost",
    "calibrate": "This point does most to sharpen the posterior for its cost",
}
MOST_SHOWN = 12


class Chances(NamedTuple):
    """What a planner's own `chances(study, request)` may add."""

    feasible: float | None = None
    best: float | None = None
    #: The share of the target's variance there that the run would remove.
    revealed: float | None = None
    constrained: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A request, in the light of the runs before it.

    Attributes
    ----------
    reason : str
        Why this point and this level.
    outputs, at_target : pandas.DataFrame
        A row per output, with its predicted `mean` and the interval from `low` to `high`: at the request's own level,
        and at the target. Each is empty until that level has been run.
    probability_feasible, probability_best : float or None
        In an optimisation with a model, the chance that the point meets every constraint at the target, and that it
        also beats the answer so far, or with several objectives joins the front.

    Examples
    --------
    >>> loop = mfbo.Loop(mfbo.tasks.Minimize(), {"twist": (0, 5)}, [1], budget=10)
    >>> loop.explain(loop.ask()).reason
    'This point spreads the runs over the space, before any model is trusted.'
    """

    reason: str
    outputs: pd.DataFrame
    at_target: pd.DataFrame
    probability_feasible: float | None
    probability_best: float | None

    def __repr__(self) -> str:
        lines = [self.reason]
        for name, row in self.outputs.head(MOST_SHOWN).iterrows():
            cheap = name in self.at_target.index and self.at_target is not self.outputs
            lines.append(
                f"{name}: {_shown(row)}" + (f"; at the target {_shown(self.at_target.loc[name])}" if cheap else "")
            )
        return "\n  ".join(lines)


def explain(kind: str, planner: Planner, study: Study, request: Request, level: float) -> Explanation:
    """For a task of this `kind`, with intervals that hold with probability `level`."""
    single = len(request) == 1
    chances = planner.chances(study, request) if single and hasattr(planner, "chances") else Chances()
    emulator, target = _emulator(planner, study) if single else None, study.fidelities.target
    own = _predicted(emulator, request, request.level, level)
    at_target = own if request.level == target else _predicted(emulator, request, target, level)
    purpose = PURPOSES.get(request.origin, SEARCHES.get(kind, "The task expects to learn most here for the cost"))
    if request.origin != ADDED and chances.best is not None and len(at_target):
        purpose += f": it has a {_percent(chances.best)} chance of being the best so far"
        purpose += f", and {_percent(chances.feasible or 0)} of being feasible" * chances.constrained
    reason = f"{purpose}. {_why_level(study, request, chances)}".strip()
    return Explanation(reason, own, at_target, chances.feasible, chances.best)


def _why_level(study: Study, request: Request, chances: Chances) -> str:
    fidelities, name = (
        study.fidelities,
        f"{request.fidelity:.4g}" if isinstance(request.fidelity, float) else repr(request.fidelity),
    )
    if fidelities.count == 1 or request.origin == ADDED:
        return ""
    if request.tag == CHOSEN:
        return f"It is run at {name} as you asked."
    if is_sample(request):
        return f"It is run at {name} as the method's allocation requires."
    if request.level == fidelities.target:
        cause = (
            "only runs there can be the answer"
            if chances.best is not None
            else "only that shows how far the cheaper levels are off"
        )
        return f"It is run at the target, {name}, since {cause}."
    own, dear = study.cost(request.level), study.cost(fidelities.target)
    price = f"costs {_percent(own / dear)} of a run at the target" if own and dear else "is cheaper than the target"
    gain = f" and should remove {_percent(chances.revealed)} of the target's variance here" if chances.revealed else ""
    return f"It is run at {name}, which {price}{gain}."


def _emulator(planner: Planner, study: Study) -> Emulator | None:
    """The result's; before the target's first run, one of the levels that have had theirs."""
    usable, fidelities = [evaluation for evaluation in study.everything if evaluation.ok.any()], study.fidelities
    if sum(evaluation.ok.sum() for evaluation in usable) < 2:
        return None
    top = max(evaluation.request.level for evaluation in usable)
    if top == fidelities.target or fidelities.continuous:
        try:
            return planner.result(study).emulator
        except ValueError:
            # The target has yet to give one of the outputs.
            return None
    count, names = int(top) + 1, output_names([e for e in usable if e.request.level == top])
    lower = replace(fidelities, labels=fidelities.labels[:count], costs=None)
    noise = {name: stds[:count] for name, stds in study.noise.items()}
    return Emulator.fitted(None, usable, names, study.space, lower, noise, study.seed, stochastic=study.stochastic)


def _predicted(emulator: Emulator | None, request: Request, at: float, level: float) -> pd.DataFrame:
    if emulator is None or at > emulator.fidelities.target:
        return pd.DataFrame(columns=["mean", "low", "high"], dtype=float)
    with warnings.catch_warnings():
        # A sample from a tail lies outside the runs, and its interval is wide accordingly.
        warnings.filterwarnings("ignore", "x lies well outside")
        prediction = emulator.predict(request.space.columns(request.values), emulator.fidelities.label(at))
    columns = zip(("mean", "low", "high"), (prediction.mean, *prediction.interval(level)), strict=True)
    return pd.DataFrame({name: np.ravel(column) for name, column in columns}, index=list(emulator.outputs))


def _shown(row: pd.Series) -> str:
    return f"{row['mean']:.4g} ({row['low']:.4g} to {row['high']:.4g})"


def _percent(share: float) -> str:
    return "<1%" if share < 0.005 else ">99%" if 0.995 < share < 1 else f"{share:.0%}"
