"""Gradient-enhanced co-kriging: a run that returns its slopes is 1 + d observations of one Gaussian process.

cov(df/dx_i (x), f(x')) = dk/dx_i and cov(df/dx_i (x), df/dx_j (x')) = d²k/dx_i dx'_j, for the kernel k of `CoKriging`.
Solak, Murray-Smith, Leithead, Leith and Rasmussen (2002), "Derivative observations in Gaussian process models of
dynamic systems".
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import POLISH, QUICK, SEARCH_RUNS, Mode, most_probable, warm_start
from mfbo.gp.posterior import Posterior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.autoregressive import search_modes
from mfbo.models.base import ScalarModel, State
from mfbo.models.operators.coordinates import column_of, is_numeric, of_kind, stretch
from mfbo.models.operators.kernel import IDENTITY, Operator
from mfbo.models.operators.problem import (
    Kinds,
    KindView,
    OperatorProblem,
    as_rows,
    check_kernel,
    operator_problems,
    shortest_credible,
)

#: A slope that would cross this many standard deviations over its input's range is a singularity, not a trend.
STEEPEST = 1e3
#: The log prior odds that a level's slopes are right, which its values must overturn for them to be ignored.
LOG_ODDS = 5.0
#: Beyond this many observations, a loop searches for hyperparameters again only once a level has grown by a tenth.
SETTLED = 150


class GradientEnhanced(ScalarModel):
    """Co-kriging that also learns from gradients, as adjoint solvers return them.

    Any run may give all of its gradient, part or none. The gradients of each level have a noise of their own, which
    is inferred, so that inexact ones count for less.

    Parameters
    ----------
    kernel
        "matern" (of order 5/2), "rbf", or "auto" for the most probable of those and Matérn 9/2.
    restarts
        How many places the search for hyperparameters starts from.
    most_observations
        Gradients are left out, from the cheapest level and the earliest runs first, so that values and slopes
        together number no more than this. Time grows with its cube.

    References
    ----------
    Solak, Murray-Smith, Leithead, Leith and Rasmussen (2002), "Derivative observations in Gaussian process models of
    dynamic systems".

    Examples
    --------
    >>> x = np.array([[0.0], [0.5], [1.0]])
    >>> data = mfbo.Data.from_arrays([x], [np.sin(3 * x[:, 0])], gradient=[3 * np.cos(3 * x)])
    >>> emulator = mfbo.fit(data, mfbo.models.GradientEnhanced())
    >>> round(float(emulator.predict([0.25]).mean[0]), 1)
    0.7
    """

    def __init__(self, kernel: str = "auto", restarts: int = 4, most_observations: int = 2000) -> None:
        self.kernel, self.restarts = check_kernel(kernel), checks.whole("restarts", restarts)
        self.most_observations = checks.whole("most_observations", most_observations)

    def settings(self) -> State:
        return {"kernel": self.kernel, "restarts": self.restarts, "most_observations": self.most_observations}

    def _problems(
        self, training: Training, scaling: Scaling, ignored: Sequence[int] = ()
    ) -> dict[str, OperatorProblem]:
        offsets, scales = scaling.at(training.levels)
        slopes = feature_slopes(training)
        slopes[np.abs(slopes) > STEEPEST * scales[:, None]] = np.nan
        slopes[np.isin(training.group(training.levels), ignored)] = np.nan
        later = np.cumsum(np.isfinite(slopes).sum(axis=1)[::-1])[::-1]
        slopes[len(training) + later > self.most_observations] = np.nan
        rows = as_rows(
            training,
            training.x,
            training.levels,
            np.column_stack([training.y[:, 0] - offsets, slopes]),
            np.column_stack([training.noise_std, np.full(slopes.shape, np.nan)]),
        )
        width = training.x.shape[1]
        is_slope = np.arange(1 + width) > 0
        operators: list[list[Operator]] = [[IDENTITY]]
        operators += [[(((axis,), 1.0),)] for axis in range(width)]
        kinds = Kinds(operators, 1.0 - is_slope[:, None], is_slope.astype(int))
        centred = replace(scaling, offsets=np.zeros_like(scaling.offsets))
        return operator_problems(rows, kinds, centred, self.kernel, derivatives=1)

    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> KindView:
        slopes = np.isfinite(feature_slopes(training)).sum(axis=1)
        counts = np.bincount(training.group(training.levels), 1 + slopes).astype(int).tolist()
        scaling = _scaling(training)
        if start and _settled(start, counts, scaling):
            with suppress(KeyError, ValueError):  # The start has another form.
                return self.restore_output(training, start)

        def search(ignored: Sequence[int], start: State | None) -> list[Mode[OperatorProblem]]:
            problems = self._problems(training, scaling, ignored)
            kernel, roughest = [*problems.items()][-1]
            # Values alone seldom show how smooth a function is, and the roughest kernel is the safest.
            allowed = problems if roughest.row_kinds.any() else {kernel: roughest}
            return search_modes(allowed, rng, self.restarts, start, QUICK)

        modes = search([], start)
        if ignored := _contradicted(modes[0], rng):
            modes = search(ignored, None)
        problem, parameters = modes[0].problem, modes[0].parameters
        if problem.row_kinds.any():
            parameters = shortest_credible(problem, parameters, 0, rng)
        state = {
            "parameters": parameters,
            "modes": warm_start(modes),
            "offsets": scaling.offsets.tolist(),
            # The levels whose slopes were not used, and each level's observations at this search.
            "ignored": ignored,
            "searched": counts,
        }
        return _values(problem, state)

    def restore_output(self, training: Training, state: State) -> KindView:
        scaling = Scaling.from_description(state["scaling"] | {"offsets": state["offsets"]})
        return _values(self._problems(training, scaling, state["ignored"])[state["modes"][0][0]], state)

    def _notes(self, outputs: Sequence[Posterior], training: Training) -> tuple[str, ...]:
        """Say which slopes were left out, and which were found not to match the values."""
        given, used, suspect = 0, 0, set()
        for j, output in enumerate(outputs):
            assert isinstance(output, KindView)
            runs, problem, ignored = training.output(j), output.whole.problem, output.state["ignored"]
            groups, is_slope = training.group(problem.training.levels), problem.row_kinds > 0
            errors = problem.noise.variances(output.whole.log_noise)
            given += int(np.isfinite(feature_slopes(runs)[~np.isin(runs.group(runs.levels), ignored)]).sum())
            used += int(is_slope.sum())
            suspect.update(ignored)
            for group in np.unique(groups[is_slope]):
                own = is_slope & (groups == group)
                if own.sum() >= 5 and errors[own].sum() > 0.25 * (problem.y[own] ** 2).sum() > 0:
                    suspect.add(group)
        notes, fidelities = [], training.fidelities
        if suspect:
            where = "" if fidelities.continuous else f" at fidelity {[fidelities.label(g) for g in sorted(suspect)]}"
            notes.append(
                f"The gradients{where} disagree with the values, which were trusted: check their sign and units."
            )
        elif not given:
            notes.append("No run has a gradient, so only values were used.")
        if used < given:
            notes.append(f"Used {used:,} of {given:,} slopes; the rest exceed most_observations or are singular.")
        return tuple(notes)


def _values(problem: OperatorProblem, state: State) -> KindView:
    whole = LinearPosterior(problem, np.array(state["parameters"]), state)
    return KindView(whole, state["offsets"], rows=partial(of_kind, 0, np.asarray))


def _settled(start: State, counts: list[int], scaling: Scaling) -> bool:
    """Whether `start` was fitted to many of the same observations, with too few new ones to be worth a search."""
    before = np.array(start.get("searched", []))
    if before.shape != (len(counts),) or before.sum() <= SETTLED or len(start["offsets"]) != len(scaling.offsets):
        return False
    moved = np.abs([start["offsets"] - scaling.offsets, start["scaling"]["scales"] - scaling.scales])
    return bool((before <= counts).all() and (counts <= 1.1 * before).all() and (moved < 0.3 * scaling.scales).all())


def _contradicted(mode: Mode[OperatorProblem], rng: np.random.Generator) -> list[int]:
    """The levels whose values are much less probable given the slopes than without them.

    Slopes with the wrong sign or units agree with one another and outnumber the values, so the likelihood alone would
    rather blame the values.
    """
    problem = mode.problem.subset(2 * SEARCH_RUNS, rng)
    rows = problem.training
    is_value, groups = rows.x[:, -1] == 0, rows.group(rows.levels)
    suspects = [int(group) for group in np.unique(groups[~is_value]) if (groups[is_value] == group).sum() >= 4]
    if not suspects:
        return []
    plain = problem.on(is_value)
    alone, _ = most_probable(plain.log_likelihood, plain.prior, [plain.prior.centre], *POLISH)

    def log_density(group: int, given: Array, at: Array) -> float:
        """Of one level's values, given some rows and the values of the levels below."""
        chosen = [given | (is_value & (groups < limit)) for limit in (group + 1, group)]
        after, before = (problem.on(own).solve(at).log_likelihood if own.any() else 0.0 for own in chosen)
        return after - before

    nothing = np.zeros(len(rows), bool)
    gains = {g: log_density(g, ~is_value, mode.parameters) - log_density(g, nothing, alone) for g in suspects}
    # One mistake usually spoils every level, so once it is seen the others must earn their place.
    faulty = min(gains.values()) < -LOG_ODDS
    return [int(g) for g in np.unique(groups[~is_value]) if faulty and gains.get(g, 0) < LOG_ODDS]


def feature_slopes(training: Training) -> Array:
    """(n, width): the first output's slopes along the features, by the chain rule. NaN where unknown."""
    slopes, space = np.full(training.x.shape, np.nan), training.space
    for position, variable in enumerate(space.variables):
        if training.gradient is not None and is_numeric(variable):
            column = column_of(space, position)
            slopes[:, column] = training.gradient[:, position, 0] * stretch(variable, training.x[:, column])
    return np.where(np.isfinite(slopes), slopes, np.nan)


def _scaling(training: Training) -> Scaling:
    """As from the values alone, unless slopes show that a level's few values understate how much it varies."""
    scaling = Scaling.of(training)
    steepest = np.nan_to_num(np.abs(feature_slopes(training))).max(axis=1, initial=0)
    scales, groups = scaling.scales.copy(), training.group(training.levels)
    for group in range(len(scales)):
        own = steepest[(groups == group) & (steepest > 0)]
        if scaling.varies[group] and (groups == group).sum() > 3:
            continue
        if len(own):
            typical = 0.1 * np.quantile(own, 0.5, method="lower")
            scales[group] = max(scales[group], typical) if scaling.varies.any() else 2 * typical
        elif group and not scaling.varies[group]:
            scales[group] = scales[group - 1]
    return replace(scaling, scales=scales)
