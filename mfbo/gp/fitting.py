"""The one search for hyperparameters: restarts, subsets of many runs, the choice of kernel and warm starts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from scipy import optimize

from mfbo.arrays import Array
from mfbo.gp.priors import Prior

#: Parameters -> the log likelihood and its gradient.
LogLikelihood = Callable[[Array], tuple[float, Array]]
#: Restarts use at most this many runs: lengthscales are settled long before the data run out.
SEARCH_RUNS = 250
#: The kernels that "auto" chooses between: a smooth solver is learnt from far fewer runs by the first, which is
#: overconfident at a kink.
AUTO_KERNELS = ("rbf", "matern52")
#: One run in n is about this many times 1/n likely to change which mode or kernel is best.
UPSET = 8
#: The `evaluations` and `tolerance` of `most_probable`.
Effort = tuple[int, float]
THOROUGH, QUICK, WARM, POLISH = (200, 1e-3), (80, 1e-2), (40, 1e-2), (15, 0.1)


class Fittable(Protocol):
    """What the search needs of a problem. `LinearProblem` has it all."""

    @property
    def prior(self) -> Prior: ...

    def __len__(self) -> int: ...

    def log_likelihood(self, parameters: Array) -> tuple[float, Array]: ...

    def subset(self, most: int, rng: np.random.Generator) -> Self: ...

    def restart(self, attempt: int, rng: np.random.Generator) -> Array: ...

    def converted(self, parameters: Array, source: Self) -> Array: ...


P = TypeVar("P", bound=Fittable)


@dataclass(frozen=True, eq=False)
class Mode(Generic[P]):
    """The most probable parameters of a problem under one kernel."""

    kernel: str
    problem: P
    parameters: Array
    #: Up to a constant, on the runs that the search used; -inf for a kernel that a warm search left as it was.
    log_density: float


def find_modes(
    problems: Mapping[str, P],
    rng: np.random.Generator,
    restarts: int = 3,
    warm: Mapping[str, Any] | None = None,
    effort: Effort = THOROUGH,
) -> list[Mode[P]]:
    """A mode for each of `problems`, which are the same runs under different kernels, the most probable first.

    The first problem gets the `restarts`, and the others start from its mode. `warm` has the parameters by kernel of
    a fit to nearly the same runs, the best first. It is then only now and again that anything else is tried.
    """
    first, seed = next(iter(problems)), int(rng.integers(2**32))
    runs, size = len(problems[first]), len(problems[first].prior)
    known = {name: np.array(own) for name, own in (warm or {}).items() if name in problems and len(own) == size}

    def search(kernel: str, starts: Sequence[Array], effort: Effort) -> Mode[P]:
        return _on_subset(kernel, problems[kernel], starts, effort, SEARCH_RUNS, seed)

    leader = next(iter(known), first)
    if known:
        fresh = [problems[leader].restart(int(rng.integers(4)), rng)] if rng.random() < UPSET / runs else []
        lead = search(leader, [known[leader], *fresh], WARM)
    else:
        lead = search(leader, [problems[leader].restart(attempt, rng) for attempt in range(restarts)], effort)
    modes = [lead]
    for kernel in (kernel for kernel in problems if kernel != leader):
        if kernel not in known:
            modes.append(search(kernel, [problems[kernel].converted(lead.parameters, lead.problem)], effort))
        elif rng.random() < min(UPSET / runs, 1 / 3):
            modes.append(search(kernel, [known[kernel]], WARM))
        else:
            modes.append(Mode(kernel, problems[kernel], known[kernel], -np.inf))
    modes.sort(key=lambda mode: -mode.log_density)
    return modes if runs <= SEARCH_RUNS or known else polished(modes, rng)


def polished(modes: Sequence[Mode[P]], rng: np.random.Generator) -> list[Mode[P]]:
    """With the first two refined on more runs, and sorted again: a sparse subset hides fine detail."""
    seed = int(rng.integers(2**32))
    finalists = [_on_subset(m.kernel, m.problem, [m.parameters], POLISH, 3 * SEARCH_RUNS, seed) for m in modes[:2]]
    finalists.sort(key=lambda mode: -mode.log_density)
    return finalists + [replace(mode, log_density=-np.inf) for mode in modes[2:]]


def _on_subset(kernel: str, problem: P, starts: Sequence[Array], effort: Effort, most: int, seed: int) -> Mode[P]:
    # The same seed gives every kernel the same runs.
    some = problem if len(problem) <= most else problem.subset(most, np.random.default_rng(seed))
    return Mode(kernel, problem, *most_probable(some.log_likelihood, problem.prior, starts, *effort))


def warm_start(modes: Iterable[Mode]) -> list[list[Any]]:
    """In JSON's types, for a state. `dict` of it is the `warm` of the next search."""
    return [[mode.kernel, mode.parameters.tolist()] for mode in modes]


def most_probable(
    log_likelihood: LogLikelihood,
    prior: Prior,
    starts: Iterable[Array],
    evaluations: int = 200,
    tolerance: float = 1e-3,
) -> tuple[Array, float]:
    """The best posterior mode that L-BFGS finds from the distinct `starts`, and its log density.

    Each search ends after `evaluations`, or once a step gains less than about `tolerance` in log density.
    """
    best = (prior.clip(prior.centre), -np.inf)
    # SciPy's tolerance is relative to the objective; a large constant makes it absolute.
    anchor = 1e5

    def objective(parameters: Array, steepness: list[float]) -> tuple[float, Array]:
        nonlocal best
        (likelihood, slope), (density, pull) = log_likelihood(parameters), prior.log_density(parameters)
        if not np.isfinite(likelihood + slope.sum()):
            return 1e12, -pull
        if likelihood + density > best[1]:
            best = (parameters.copy(), likelihood + density)
        uphill = slope + pull
        if not steepness:
            # When all parameters are bounded, SciPy's first step is the whole gradient. This scales it to length 1.
            free = np.where(uphill > 0, parameters < prior.high, parameters > prior.low)
            steepness.append(min(max(float(np.linalg.norm(uphill[free])), 1.0), anchor))
        return (anchor - likelihood - density) / steepness[0], -uphill / steepness[0]

    options = {"maxfun": evaluations, "ftol": tolerance / anchor, "gtol": tolerance / anchor, "maxcor": 20}
    for start in {own.tobytes(): own for own in map(prior.clip, starts)}.values():
        optimize.minimize(
            objective,
            start,
            args=([],),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(prior.low, prior.high),
            options=options,
        )
    return best
