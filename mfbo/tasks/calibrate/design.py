"""The emulator method's next run: after a start at the cheapest level, those that most sharpen the posterior per cost.

Runs are chosen in rounds that grow with what has been spent, so the number of fits grows with its logarithm.
"""

import numpy as np

from mfbo.acquisition.sharpening import Sharpening
from mfbo.arrays import Array
from mfbo.samplers.mixture import GaussianMixture, distinct, fit_mixture, spread_out
from mfbo.space.region import LISTED
from mfbo.tasks.base import BUDGET_SPENT, EXHAUSTED, Proposal, Stop, Wait
from mfbo.tasks.calibrate.surrogate import MOST_RUNS, CalibrationSurrogate
from mfbo.tasks.rounds import Candidates, PlannedRun, begin_round
from mfbo.tasks.start import cheapest_level, farthest_rows, opening

#: The gain is a mean over this many points of the posterior.
REFERENCES = 64
#: Runs are planned as if the emulator were this much less sure, so that they also test what it has ruled out.
INFLATION = 2.0
#: A round ends once it has added this share to the cost or to the number of runs.
GROWTH = 0.3
#: An error below this is lost in the samples' own. Rounds are then three times as long, and only the target is run.
SETTLED = 0.02
#: Once the error is below the first, a missed mode is the greater risk: the second is the share of the target's runs
#: that check what was ruled out.
CHECKING, CHECKED = 0.1, 0.4
#: Cheap runs end after so many, and so many more per input, since each fit takes longer and the target needs room.
CHEAP_RUNS, CHEAP_RUNS_PER_INPUT = 100, 40
#: Cutting a small share off one side of a Gaussian moves its mean by about this many deviations, times that share.
SHIFT = 3.0
PRECISE = Stop("the tolerance was reached")


def next_run(surrogate: CalibrationSurrogate, tolerance: float | None) -> Proposal | Stop | Wait:
    study = surrogate.study
    if surrogate.target not in surrogate.levels:
        return BUDGET_SPENT
    if study.next_id >= MOST_RUNS:
        return Stop(f'the emulator holds at most {MOST_RUNS} runs; method="mlda" can go on')
    sizes = {level: min(size, MOST_RUNS // 3) for level, size in cheapest_level(surrogate, per_input=2).items()}
    start = opening(surrogate, sizes)
    waiting = study.can_wait and any(request.origin == "start" for request in study.pending)
    return start or (Wait() if waiting else _new_round(surrogate, tolerance))


def _new_round(surrogate: CalibrationSurrogate, tolerance: float | None) -> Proposal | Stop:
    study, inputs, target = surrogate.study, surrogate.problem.inputs, surrogate.target
    references, values, mixture = _posterior_points(surrogate)
    error = surrogate.error(references) if surrogate.target_runs >= inputs + 2 else 1.0
    requests = [*(evaluation.request for evaluation in study.evaluations), *study.pending]
    checks, least = sum(request.origin == "check" for request in requests), 2 * (inputs + 2)
    failing = surrogate.failing_share(references)
    if tolerance is not None and max(error, SHIFT * failing) < tolerance and checks >= least:
        return PRECISE
    runs: list[PlannedRun] = []
    owed = max(least, int(CHECKED * surrogate.target_runs)) - checks
    if error < max(CHECKING, tolerance or 0) and owed > 0:
        runs = _second_opinion(surrogate, max(min(owed, checks), 2)) if checks else _spread(surrogate, inputs + 1)
    if SHIFT * failing > error:
        runs = runs or _edge(surrogate, mixture)
    if not runs:
        full = study.next_id > min(CHEAP_RUNS + CHEAP_RUNS_PER_INPUT * inputs, 0.7 * MOST_RUNS)
        levels = [target] if error < SETTLED or full else surrogate.levels
        growth = GROWTH * (3 if error < SETTLED else 1)
        most = max(int(growth * study.next_id), 4 + 2 * inputs)
        runs = _sharpening(surrogate, values, len(references), levels, most, growth * study.spent)
    if not (runs := runs or _spread(surrogate, 1)):
        return EXHAUSTED if study.space.size < np.inf else BUDGET_SPENT
    return begin_round(surrogate, runs[: MOST_RUNS - study.next_id], posterior=mixture.describe())


def _posterior_points(surrogate: CalibrationSurrogate) -> tuple[Array, Array, GaussianMixture]:
    """Reference points from the posterior; the values of those and of some from further out; and a sketch of it."""
    rng = surrogate.study.rng("round", surrogate.study.next_id)
    particles, weights = distinct(surrogate.particles(96 + 16 * surrogate.problem.dim, INFLATION))
    mixture, references = fit_mixture(particles, weights, rng, components=3), rng.permutation(particles)[:REFERENCES]
    further = mixture.widened(1.6).sample(REFERENCES // 2, rng)
    return references, surrogate.problem.values(np.vstack([references, further])), mixture


def _sharpening(
    surrogate: CalibrationSurrogate, values: Array, references: int, levels: list[float], most: int, allowance: float
) -> list[PlannedRun]:
    """Runs among `values` that tell most about the first `references` of them, until `allowance` is spent."""
    study, target, runs = surrogate.study, surrogate.target, []
    if not (candidates := Candidates(surrogate, values, levels)):
        return []
    reference, noise = study.space.features(values[:references]), surrogate.noise_variances
    batch = Sharpening(surrogate.posteriors, candidates.features, candidates.levels, reference, target, noise)
    for run in candidates.greedily(batch):
        runs.append(run)
        if len(runs) >= most or sum(run.cost for run in runs) >= max(allowance, 0.99 * (study.cost(target) or 0)):
            break
    return runs


def _second_opinion(surrogate: CalibrationSurrogate, count: int) -> list[PlannedRun]:
    """The runs that an emulator of the target alone would choose: a cheap level, right so far, may hide a mode."""
    alone = CalibrationSurrogate(surrogate.study, surrogate.problem, target_only=True)
    references, values, _ = _posterior_points(alone)
    runs = _sharpening(alone, values, len(references), [alone.target], count, np.inf)
    return [run._replace(origin="check") for run in runs]


def _edge(surrogate: CalibrationSurrogate, posterior: GaussianMixture) -> list[PlannedRun]:
    """Runs in the `posterior` where the target may or may not fail, which is where it is cut off."""
    target, rng = surrogate.target, surrogate.study.rng("edge", surrogate.study.next_id)
    z = posterior.sample(8 * REFERENCES, rng)
    if not (candidates := Candidates(surrogate, surrogate.problem.values(z), [target])):
        return []
    success = np.exp(surrogate.failures.log_success(candidates.features, target))
    # As in a bisection, each answer moves the next place, so these rounds are short.
    count = max(2, surrogate.target_runs // 6)
    return [
        candidates.run(row, "edge")
        for row in spread_out(candidates.features, count, rng, (success * (1 - success)) ** 4)
    ]


def _spread(surrogate: CalibrationSurrogate, count: int) -> list[PlannedRun]:
    """Runs at the target, across the prior and far from its others."""
    study, target, runs = surrogate.study, surrogate.target, surrogate.runs
    values = surrogate.region.sample(LISTED, study.rng("spread", study.next_id))
    candidates = Candidates(surrogate, values, [target], most=16 * count)
    return [candidates.run(row, "check") for row in farthest_rows(study, runs, candidates.values, target, count)]
