"""The part of a space that input constraints allow, and ways to draw points from it."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import qmc

from mfbo.arrays import Array
from mfbo.space.constraints import InputConstraints
from mfbo.space.lattice import Lattice
from mfbo.space.pool import Pool
from mfbo.space.space import Space
from mfbo.space.variables import Distribution, Variable

#: A finite space up to this size is listed, and searched exhaustively.
LISTED = 4096
#: How often a walk tries each of its moves: to forget the few points that it starts from, and then to leave another.
FIRST_ROUNDS, LATER_ROUNDS = 40, 4


class Region:
    """Every method that returns values returns allowed ones only."""

    def __init__(self, space: Space, constraints: Any = None) -> None:
        self.space = space
        if not isinstance(constraints, list | tuple):
            constraints = [] if constraints is None else [constraints]
        self.constraints = InputConstraints(space, constraints)
        #: (dim,): which variables are real numbers.
        self.smooth = space.real
        self._lattice = Lattice.of(self.constraints) if self.members is None else None
        if self.constraints and not len(self._inside):
            raise ValueError(
                "No point that satisfies input_constraints was found in the space: check that they can "
                "hold together. Write a narrow region as SciPy constraints rather than as a predicate."
            )

    @cached_property
    def members(self) -> Array | None:
        """All allowed values, if there are few enough to list."""
        if isinstance(self.space, Pool):
            values = self.space.rows
        elif self.space.size <= LISTED and not any(isinstance(v, Distribution) for v in self.space.variables):
            values = np.array(list(itertools.product(*map(_every_value, self.space.variables))))
        else:
            return None
        return values[self.constraints.allow(values)]

    @cached_property
    def _inside(self) -> Array:
        """Some allowed values, from which a narrow region can be explored."""
        if self.members is not None:
            return self.members
        rng = np.random.default_rng(0)
        starts = self._lattice.starts(rng) if self._lattice else ()
        for count in (256, 4096, 65536):
            if self._lattice and len(starts):
                rounds = max(FIRST_ROUNDS * 256 // count, 1)
                starts = self._lattice.scatter(starts[np.arange(count) % len(starts)], rounds, rng)
                found = self._allowed(starts)
            else:
                found = self._allowed(self.space.sample(count, rng))
            if len(found) >= 8:
                break
        return found[:256]

    def _allowed(self, values: Array) -> Array:
        """Those that are allowed once their real inputs have been projected."""
        values = self._projected(self.space.to_unit(values))
        return values[self.constraints.allow(values)]

    def _projected(self, unit: Array) -> Array:
        return self.space.from_unit(self.constraints.project(unit, self.smooth))

    def allows(self, values: Array) -> Array:
        return self.space.contains(values) & self.constraints.allow(values)

    def admit(self, unit: Array, origins: Array | None = None) -> Array:
        """Allowed values at or near points of the unit cube. Others back off to `origins`, or are dropped."""
        unit = np.clip(unit, 0, 1)
        if not self.constraints:
            return self.space.from_unit(unit)
        values = self._projected(unit)
        allowed = self.constraints.allow(values)
        if self._lattice and not allowed.all():
            # Rounding is drawn from a fixed stream, since the points themselves are what varies.
            rng = np.random.default_rng(0)
            starts = self._some_inside(len(unit), rng)
            if origins is not None:
                given = self.space.from_unit(origins)
                starts = np.where(self.constraints.allow(given)[:, None], given, starts)
            walked = self._lattice.approach(starts[~allowed], self.space.from_unit(unit[~allowed]), rng)
            values[~allowed] = self._projected(self.space.to_unit(walked))
            allowed[~allowed] = self.constraints.allow(values[~allowed])
        for _ in range(3):
            if origins is None or not self.constraints.predicates or allowed.all():
                break
            unit = np.where(self.smooth, (unit + origins) / 2, unit)
            values[~allowed] = self._projected(unit[~allowed])
            allowed[~allowed] = self.constraints.allow(values[~allowed])
        return values[allowed]

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """About `count` random values, and at least one."""
        if self.members is not None:
            return self.members[rng.permutation(len(self.members))[:count]]
        values = self.space.sample(count, rng)
        if not self.constraints:
            return values
        values = values[self.constraints.allow(values)]
        origins = self._some_inside(count - len(values), rng)
        if self._lattice:
            others = self._allowed(self._lattice.scatter(origins, LATER_ROUNDS, rng))
        else:
            # Projection alone would crowd the boundary, so the rest are drawn between points known to be inside.
            start, end = self.space.to_unit(origins), self.space.to_unit(self._some_inside(len(origins), rng))
            between = start + rng.uniform(-0.3, 0.7, (len(start), 1)) * (end - start)
            others = self.admit(np.where(self.smooth, between, start), start)
        return np.vstack([values, others, self._some_inside(1, rng)])[:count]

    def _some_inside(self, count: int, rng: np.random.Generator) -> Array:
        return self._inside[rng.integers(len(self._inside), size=count)]

    def design(self, count: int, rng: np.random.Generator) -> Array:
        """Up to `count` values that spread over the region."""
        if self.members is None and not self.constraints:
            cubes = [qmc.LatinHypercube(self.space.dim, seed=rng).random(count) for _ in range(8)]
            return self.space.from_unit(min(cubes, key=qmc.discrepancy))
        # Each next point is drawn in proportion to its squared distance from those chosen, as in k-means++.
        candidates = self.sample(max(20 * count, 1000), rng)
        features, gaps = self.space.features(candidates), np.ones(len(candidates))
        chosen: list[int] = []
        while len(chosen) < count and gaps.sum() > 0:
            chosen.append(rng.choice(len(candidates), p=gaps / gaps.sum()))
            distances = ((features - features[chosen[-1]]) ** 2).sum(axis=1)
            gaps = distances if len(chosen) == 1 else np.minimum(gaps, distances)
        return candidates[chosen]


def _every_value(variable: Variable) -> Array:
    positions = np.arange(variable.size, dtype=float)
    return variable.grid.at(positions) if variable.grid else variable.from_unit((positions + 0.5) / variable.size)
