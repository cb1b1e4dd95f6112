"""Penalty values and failure codes, such as 1e10 and -999, are failed runs by another name.

They are told from the runs so far, so a value that later runs approach is believed again.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from mfbo.arrays import Array
from mfbo.records import Failure, RunTable
from mfbo.space.region import Region
from mfbo.tasks.study import Study

#: No simulator means a value this large, and its square would overflow.
ENORMOUS = 1e100
#: A penalty lies this many times farther off than the other runs can explain: if it is one value, and if it varies.
DISTANT, REMOTE = 10.0, 1e4
#: What programs write for "no value": nines, a power of ten from a million up, or the end of a machine type.
CODE = re.compile(r"9\.9[9]*0*e\+(?!00)\d+|9\.992500e\+02|1\.0+e\+(?!0[0-5]$)\d+|3\.40282.e\+38|2\.147484e\+09")


def _looks_like_code(y: Array) -> Array:
    # The pattern is slow, so it sees only round values.
    found = (np.abs(y) >= 99) & ((y.round(2) == y) | (np.abs(y) > 1e15))
    values = np.unique(y[found])
    return np.isin(y, [value for value in values.tolist() if CODE.fullmatch(f"{abs(value):e}")])


def _codes(y: Array, groups: Sequence[Array]) -> list[float]:
    """The failure codes among an output's values, whose `groups` are the levels. A code may be high or low."""
    suspect, codes = _looks_like_code(y), []
    ordinary = np.isfinite(y) & ~suspect
    for rows in groups:
        others = y[ordinary & rows] if np.count_nonzero(ordinary & rows) > 1 else y[ordinary]
        for value, count in zip(*np.unique(y[suspect & rows], return_counts=True), strict=True):
            # Among values that are not whole, only a code comes up twice, or a ceiling.
            stuck = value <= -999 and count > 1 and (others % 1).any()
            apart = abs(value) > 2 * np.abs(others).max(initial=0) or (value * others <= 0).all()
            if stuck or (apart and (len(others) or abs(value) >= 999)):
                codes.append(value)
    return codes


def _least_penalty(y: Array, features: Array, acceptable: Array) -> float:
    """Where the penalties begin among one level's values, of which lower is better. Infinite if there are none.

    Some run below them must be `acceptable`: a jump up to the only feasible designs is part of the problem.
    """
    values, counts = np.unique(y, return_counts=True)
    gaps, ranges = np.diff(values), values[:-1] - values[:1]
    for last in np.flatnonzero((gaps > ranges) & (ranges > 0)):
        below, value, repeated = y <= values[last], values[last + 1], counts[last + 1] > 1
        # Runs that crowd round an optimum differ little, but allow a parabola that climbs far outside them.
        distance = gaps[last] / ranges[last] * min(np.ptp(features[below], axis=0).max(), 1) ** 2
        # A symmetric function repeats its values too, and among whole numbers a round one means nothing.
        typed = abs(value) >= 1000 and float(f"{value:.0e}") == value
        constant = (typed and repeated) or ((typed or repeated) and last > 1 and distance > DISTANT)
        penalty = (last > 1 and distance > REMOTE) or (constant and (values[: last + 1] % 1).any())
        if penalty and acceptable[below].any():
            return value
    return np.inf


def _penalties(runs: RunTable, study: Study, signs: Array, limits: tuple[Array, Array], allowed: Array) -> Array:
    """(runs, outputs): which values are failure codes or penalties."""
    found, (low, high) = np.abs(runs.outputs) > ENORMOUS, limits
    outputs = np.where(found, np.nan, runs.outputs)
    levels = np.zeros(len(outputs)) if study.fidelities.continuous else runs.levels
    groups = [levels == level for level in np.unique(levels)]
    for j in np.flatnonzero(_looks_like_code(outputs).any(axis=0)):
        found[:, j] |= np.isin(outputs[:, j], _codes(outputs[:, j], groups))
    feasible = allowed & ~((outputs < low) | (outputs > high)).any(axis=1)
    # Only a value that nobody wants can be a penalty: a bad objective, or one beyond a limit.
    unwanted: list[tuple] = [(j, sign, -np.inf, feasible) for j, sign in enumerate(signs)]
    for sign, ends in (1, high), (-1, -low):
        unwanted += [(j, sign, ends[j], np.ones_like(feasible)) for j in np.flatnonzero(np.isfinite(ends))]
    for (j, sign, limit, acceptable), group in product(unwanted, groups):
        y = sign * outputs[:, j]
        rows = group & np.isfinite(y) & ~found[:, j]
        least = _least_penalty(y[rows], study.space.features(runs.values[rows]), acceptable[rows])
        found[:, j] |= np.isin(y, y[rows & (y >= least) & (y > limit)])
    return found


def without_penalties(
    study: Study,
    names: tuple[str, ...],
    signs: Array | None = None,
    limits: tuple[Array, Array] | None = None,
    region: Region | None = None,
) -> Study:
    """The study in which the runs with a failure code among the outputs `names` have failed.

    So have those with a penalty, if it is known what is wanted: the `signs` that make the first outputs ones to
    minimise, every output's lower and upper `limits`, and the `region` that holds the answer.
    """
    everything, unlimited = study.everything, np.full(len(names), np.inf)
    runs = RunTable.of(everything, names, study.space)
    allowed = region.allows(runs.values) if region and len(runs.ok) else runs.ok
    penalties = _penalties(
        runs, study, np.empty(0) if signs is None else signs, limits or (-unlimited, unlimited), allowed
    )
    if not penalties.any():
        return study
    for source in np.unique(runs.sources[penalties.any(axis=1)]):
        rows, evaluation = slice(*np.searchsorted(runs.sources, [source, source + 1])), everything[source]
        row, column = np.argwhere(penalties[rows])[0]
        reason = f"the output {names[column]!r} was {runs.outputs[rows][row, column]:g}, which is taken for a penalty"
        ok = evaluation.ok & ~penalties[rows].any(axis=1)
        everything[source] = replace(evaluation, ok=ok, failure=evaluation.failure or Failure(reason, "nan"))
    return replace(study, given=everything[: len(study.given)], evaluations=everything[len(study.given) :])
