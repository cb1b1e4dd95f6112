"""An emulation's next round: the runs that lower the integrated variance most per cost.

Only the hyperparameters go stale within a round, and so it ends once it has added a share to some level's runs. The
fall in variance is flat near its peak, so runs are chosen among candidates rather than climbed to.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy import special

from mfbo.acquisition.lookahead import TINY, Acquisition, Outlook, look_ahead
from mfbo.acquisition.variance import VarianceFall
from mfbo.arrays import Array
from mfbo.space import Distribution, Space
from mfbo.tasks.emulate.surrogate import EmulationSurrogate
from mfbo.tasks.rounds import Candidates, PlannedRun, until_grown

#: A level's share of new runs that ends a round, so that fits grow with the logarithm of the runs; and the most in one.
GROWTH, LONGEST = 0.25, 64
#: Per level.
CANDIDATES = 240
#: Runs stay this far from the ends of an unbounded distribution, where the simulator may not be meant to go.
TAIL = 5e-4


def next_round(
    surrogate: EmulationSurrogate,
    levels: Sequence[float],
    subject: float,
    acquisition: Acquisition | None,
    first_level: float | None = None,
) -> list[PlannedRun]:
    """Runs at `levels` that teach most about the level `subject`; none if none can be made.

    An `acquisition` replaces the fall in variance, and chooses one run. The first is at `first_level`, if one can be.
    """
    rng = surrogate.study.rng("plan", surrogate.study.next_id)
    values = _candidate_values(surrogate, rng)
    values = values[_in_bulk(surrogate.study.space, values)]
    if not len(values) or not (candidates := Candidates(surrogate, values, levels, CANDIDATES)):
        return []
    if acquisition:
        row = candidates.best(_log_gains(surrogate, candidates, acquisition, subject, rng), first_level)
        return [_with_forecast(surrogate, candidates.run(row))]
    reference, weights = surrogate.reference, surrogate.latent_log_weights
    latents = surrogate.conditioned(surrogate.fit.latents)
    batch = VarianceFall(latents, candidates.features, candidates.levels, reference, subject, weights)
    runs = until_grown(surrogate, candidates.greedily(batch, first_level), GROWTH, GROWTH)
    return [_with_forecast(surrogate, run) for run in islice(runs, LONGEST)]


def _candidate_values(surrogate: EmulationSurrogate, rng: np.random.Generator) -> Array:
    """In random order: points throughout, towards the faces, where extrapolation is worst, and at other runs."""
    region, runs = surrogate.region, surrogate.runs
    if region.members is not None:
        return rng.permutation(region.members)[: 4 * CANDIDATES + len(runs.ok) + len(surrogate.study.pending)]
    inside = region.sample(CANDIDATES, rng)
    unit = region.space.to_unit(inside[: CANDIDATES // 2])
    outward = region.admit(0.5 + rng.uniform(0.5, 0.55, (len(unit), 1)) * -np.cos(np.pi * unit), unit)
    best_first = runs.values[np.lexsort((rng.random(len(runs.ok)), -runs.levels))][: CANDIDATES // 4]
    together = np.vstack([inside[CANDIDATES // 2 :], outward, best_first[region.allows(best_first)]])
    return rng.permutation(np.unique(together, axis=0))


def _in_bulk(space: Space, values: Array) -> Array:
    inside = np.ones(len(values), bool)
    for j, variable in enumerate(space.variables):
        if isinstance(variable, Distribution):
            ends = np.array(variable.frozen.support())
            low, high = np.where(np.isfinite(ends), ends, variable.frozen.ppf([TAIL, 1 - TAIL]))
            inside &= (values[:, j] >= low) & (values[:, j] <= high)
    return inside


def _log_gains(
    surrogate: EmulationSurrogate,
    candidates: Candidates,
    acquisition: Acquisition,
    subject: float,
    rng: np.random.Generator,
) -> Array:
    """The user's acquisition for each candidate, summed over the outputs."""
    gains = np.empty((len(surrogate.names), len(candidates)))
    for j, posterior in enumerate(surrogate.posteriors):
        training = surrogate.training.output(j)
        gain = acquisition.build(Outlook(posterior, training, training.y.min(), surrogate.reference, rng))
        for level in np.unique(candidates.levels):
            rows = candidates.levels == level
            gains[j, rows] = gain(look_ahead(posterior, candidates.features[rows], [level], subject)[0])
    gains = np.nan_to_num(gains, nan=np.log(TINY), neginf=np.log(TINY))
    return special.logsumexp(gains + surrogate.log_weights[:, None], axis=0)


def _with_forecast(surrogate: EmulationSurrogate, run: PlannedRun) -> PlannedRun:
    """A run at the target carries the model's forecast, so that its answer tests the model."""
    if run.level != surrogate.target:
        return run
    means, variances = surrogate.fit.moments(surrogate.study.space.features(np.array([run.values])), run.level)
    stds = np.sqrt(variances[0] + surrogate.fit.noise_variances(run.level) + TINY)
    return run._replace(tag={"mean": means[0].tolist(), "std": stds.tolist()})
