"""Spaces and their variables from what `describe` wrote."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from mfbo import checks
from mfbo.space.space import Space
from mfbo.space.variables import Categorical, Distribution, Fixed, Integer, Real, Variable

#: Where a distribution is sketched: evenly, and far into each tail. Stores hold the result, so these stay as they are.
PROBABILITIES = np.concatenate([[1e-6, 1e-4, 1e-3], (np.arange(31) + 0.5) / 31, [1 - 1e-3, 1 - 1e-4, 1 - 1e-6]])


def sketch_distributions(space: Space) -> dict[str, dict[str, list[float]]]:
    """By input, what tells apart the distributions that a name and parameters do not define, such as histograms."""
    sketches = {}
    for name, variable in zip(space.names, space.variables, strict=True):
        if isinstance(variable, Distribution) and not _is_scipys(variable.frozen.dist):
            quantiles = variable.from_unit(PROBABILITIES)
            # A discrete one may have other masses at the same quantiles.
            sketches[name] = {"quantiles": quantiles.tolist(), "below": variable.to_unit(quantiles).tolist()}
    return sketches


def _is_scipys(family: Any) -> bool:
    return type(family) is type(getattr(stats, str(family.name), None))


def _distribution(name: str, args: Any = (), keywords: Any = None) -> Distribution:
    family = getattr(stats, str(name), None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise ValueError(f"{name!r} is not a distribution in scipy.stats.")
    return Distribution(family(*args, **(keywords or {})))


KINDS: dict[str, Any] = {
    "real": Real,
    "integer": Integer,
    "categorical": Categorical,
    "fixed": Fixed,
    "distribution": _distribution,
}


def variable_from_description(description: Mapping[str, Any]) -> Variable:
    """The inverse of `Variable.describe`."""
    keywords = dict(description)
    return KINDS[checks.one_of("kind", keywords.pop("kind", None), KINDS)](**keywords)


def empirical_inputs(space: Mapping[str, Any], sketches: Mapping[str, Any]) -> dict[str, list[float]]:
    """The inputs of a described `space` whose distributions cannot be rebuilt, each with some of its quantiles."""
    found = {name: sketch["quantiles"] for name, sketch in sketches.items()}
    for name, described in space["variables"].items():
        try:
            variable_from_description(described)
        except (TypeError, ValueError):
            # Format 1 kept no quantiles.
            found.setdefault(name, [0.0, 1.0])
    return found


def outline_of(space: Mapping[str, Any], sketches: Mapping[str, Any]) -> Space:
    """A described space in which a range stands in for each empirical distribution, which is enough to show runs."""
    ranges = {name: Real(ends[0], ends[-1]).describe() for name, ends in empirical_inputs(space, sketches).items()}
    return space_from_description({**space, "variables": space["variables"] | ranges})


def space_from_description(description: Mapping[str, Any]) -> Space:
    """The inverse of `Space.describe`. A pool comes back as a plain space of its columns, without its rows."""
    variables = {}
    for name, described in description["variables"].items():
        try:
            variables[name] = variable_from_description(described)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The input {name!r} cannot be rebuilt from {described!r}: {error}") from None
    return Space(variables, bool(description["named"]))
