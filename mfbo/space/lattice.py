"""Linear constraints on whole numbers, which neither rejection nor projection can meet.

The allowed points are the z with low <= A z <= high whose discrete entries are whole. Integer programming finds a few.
From those, a walk steps along a short basis of the lattice that keeps the equalities, each time within the range that
keeps the inequalities. Uniform steps make it coordinate hit-and-run, which tends to the uniform distribution.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize

from mfbo.arrays import Array
from mfbo.space.constraints import InputConstraints
from mfbo.space.space import Space
from mfbo.space.variables import Categorical, Real

#: Relative differences below this are rounding.
ROUNDING = 1e-9
STARTS = 8
#: The most nodes of branch and bound for one start. A limit on time would make studies differ between machines.
MOST_NODES = 5000

#: (points, moves), both (n, size), and the least and the greatest allowed steps, both (n,) -> the steps wanted.
Stepper = Callable[[Array, Array, Array, Array], Array]


class Coordinates:
    """z: the free inputs at `positions`, with steps counted, and an entry of 0 or 1 for each choice."""

    def __init__(self, space: Space, positions: Array) -> None:
        self.space, self.positions = space, positions
        widths = [int(v.size) if isinstance(v := space.variables[j], Categorical) else 1 for j in positions]
        #: For each entry: its input, whether it stands for a choice, and for which.
        self.inputs = np.repeat(positions, widths)
        self.is_choice = np.repeat(np.greater(widths, 1), widths)
        self.choices = np.concatenate([np.arange(width) for width in widths])
        self.whole = np.array([_is_discrete(space, j) for j in self.inputs])
        self._grids = {j: v.grid for j in positions if isinstance(v := space.variables[j], Real) and v.grid}
        ends = self._counted(space.from_unit(np.outer([0, 1], np.ones(space.dim))))[:, self.inputs]
        self.low, self.high = np.where(self.is_choice, [[0.0], [1.0]], ends)

    def _counted(self, values: Array) -> Array:
        """With each stepped input as its position on its grid."""
        values = values.copy()
        for j, grid in self._grids.items():
            values[:, j] = np.round(grid.position(values[:, j]))
        return values

    def of(self, values: Array) -> Array:
        values = self._counted(values)
        return np.where(self.is_choice, values[:, self.inputs] == self.choices, values[:, self.inputs])

    def into(self, values: Array, z: Array) -> Array:
        """`values` with these inputs taken from z."""
        z = np.clip(np.where(self.whole, np.round(z), z), self.low, self.high)
        changed = values.copy()
        changed[:, self.positions] = np.where(self.is_choice, z * self.choices, z) @ self._members().T
        for j, grid in self._grids.items():
            changed[:, j] = grid.at(changed[:, j])
        return changed

    def one_choice_each(self) -> Array:
        """Rows whose product with z is 1."""
        members = self._members()
        return members[members.sum(axis=1) > 1]

    def _members(self) -> Array:
        return (self.positions[:, None] == self.inputs).astype(float)


class Lattice:
    """The points that obey low <= matrix z <= high. Its methods take and give values, and change only z's inputs."""

    def __init__(self, coordinates: Coordinates, matrix: Array, low: Array, high: Array) -> None:
        self.coordinates, self.ranges = coordinates, coordinates.high - coordinates.low
        choosing = coordinates.one_choice_each()
        # Rows of one size, so that one tolerance suits them all.
        sizes = np.abs(matrix * np.where(coordinates.whole, 1, self.ranges)).max(axis=1)
        self.matrix = np.vstack([matrix / sizes[:, None], choosing, np.eye(len(self.ranges))])
        self.low = np.concatenate([low / sizes, np.ones(len(choosing)), coordinates.low])
        self.high = np.concatenate([high / sizes, np.ones(len(choosing)), coordinates.high])
        self.whole_moves, self.real_moves = _moves(self.matrix[self.low == self.high], coordinates.whole, self.ranges)

    @staticmethod
    def of(constraints: InputConstraints) -> "Lattice | None":
        """Of those constraints that are linear, however they were written; None if no discrete input is in them."""
        space = constraints.space
        if not constraints.bounded or not any(_is_discrete(space, j) for j in np.flatnonzero(space.free).tolist()):
            return None
        everything = Coordinates(space, np.flatnonzero(space.free))
        matrix, low, high = _linear_rows(constraints, everything)
        used = np.isin(everything.inputs, everything.inputs[matrix.any(axis=0)])
        if not everything.whole[used].any():
            return None
        return Lattice(Coordinates(space, np.unique(everything.inputs[used])), matrix[:, used], low, high)

    def starts(self, rng: np.random.Generator) -> Array:
        """Allowed values near some random ones; none if there are none."""
        values, found = self.coordinates.space.sample(STARTS, rng), []
        size = len(self.ranges)
        # The unknowns are z and then its distances from a target, as shares of the ranges.
        matrix = np.block(
            [
                [self.matrix, np.zeros(self.matrix.shape)],
                [np.eye(size), np.diag(self.ranges)],
                [-np.eye(size), np.diag(self.ranges)],
            ]
        )
        high = np.append(self.high, np.full(2 * size, np.inf))
        for target in self.coordinates.of(values):
            solution = optimize.milp(
                np.repeat([0, 1], size),
                integrality=np.append(self.coordinates.whole, np.zeros(size)),
                bounds=optimize.Bounds(),
                constraints=optimize.LinearConstraint(matrix, np.concatenate([self.low, target, -target]), high),
                options={"mip_rel_gap": 0.9, "node_limit": MOST_NODES},
            )
            if solution.x is None:
                break
            found.append(solution.x[:size])
        return self.coordinates.into(values[: len(found)], np.reshape(found, (-1, size)))

    def scatter(self, origins: Array, rounds: int, rng: np.random.Generator) -> Array:
        """Random values, each by a walk from one of `origins`."""

        def anywhere(z: Array, moves: Array, least: Array, most: Array) -> Array:
            return rng.uniform(least, np.maximum(most, least))

        walked = self._walk(self.coordinates.of(origins), anywhere, rounds, rng)
        return self.coordinates.into(self.coordinates.space.sample(len(origins), rng), walked)

    def approach(self, origins: Array, targets: Array, rng: np.random.Generator) -> Array:
        """Values near `targets`, each by a walk from its origin."""
        wanted = self.coordinates.of(targets)

        def nearer(z: Array, moves: Array, least: Array, most: Array) -> Array:
            weighted = moves / self.ranges**2
            return ((wanted - z) * weighted).sum(axis=1) / (moves * weighted).sum(axis=1)

        return self.coordinates.into(targets, self._walk(self.coordinates.of(origins), nearer, 4, rng))

    def _walk(self, z: Array, step: Stepper, rounds: int, rng: np.random.Generator) -> Array:
        for _ in range(rounds):
            for basis, whole in ((self.whole_moves, True), (self.real_moves, False)):
                for k in rng.permutation(len(basis)):
                    # Sums and differences of two moves slide along a constraint that blocks each alone.
                    partners = rng.integers(len(basis), size=len(z))
                    moves = basis[k] + (rng.integers(-1, 2, len(z)) * (partners != k))[:, None] * basis[partners]
                    least, most = self._allowed_steps(z, moves)
                    if whole:
                        least, most = np.ceil(least - ROUNDING), np.floor(most + ROUNDING)
                        # Rounded at random, since half a step would otherwise never be taken.
                        steps = np.floor(step(z, moves, least - 0.5, most + 0.5) + rng.random(len(z)))
                    else:
                        steps = step(z, moves, least, most)
                    z = z + np.clip(steps, least, most)[:, None] * moves
        return z

    def _allowed_steps(self, z: Array, moves: Array) -> tuple[Array, Array]:
        """The range of t in which z + t moves is allowed. It always holds 0."""
        rows = self.low < self.high
        here, rates = z @ self.matrix[rows].T, moves @ self.matrix[rows].T
        moving = np.abs(rates) > ROUNDING * np.abs(moves) @ np.abs(self.matrix[rows]).T
        room = np.array([np.minimum(self.low[rows] - here, 0), np.maximum(self.high[rows] - here, 0)])
        ends = room / np.where(moving, rates, 1)
        least = ends.min(axis=0).max(axis=1, where=moving, initial=-np.inf)
        most = ends.max(axis=0).min(axis=1, where=moving, initial=np.inf)
        return least, most


def _is_discrete(space: Space, position: int) -> bool:
    return bool(np.isfinite(space.variables[position].size))


def _linear_rows(constraints: InputConstraints, coordinates: Coordinates) -> tuple[Array, Array, Array]:
    """A, low and high, from a change in each entry of z. A row is kept if that predicts it at random points."""
    space, size = constraints.space, len(coordinates.inputs)
    base, other = (space.from_unit(np.full((1, space.dim), place)) for place in (0.1, 0.9))
    probes, entries = np.repeat(base, size, axis=0), np.arange(size)
    probes[entries, coordinates.inputs] = np.where(
        coordinates.is_choice, coordinates.choices, other[0, coordinates.inputs]
    )
    trials = space.sample(32, np.random.default_rng(0))
    with np.errstate(all="ignore"):
        measured, low, high = constraints.measure(np.vstack([base, probes, trials]))
        steps = (coordinates.of(probes) - coordinates.of(base)).diagonal()
        changes, scale = measured[1 : size + 1] - measured[0], np.abs(measured).max(axis=0)
        matrix = (changes * (np.abs(changes) > 1e-14 * scale) / np.where(steps, steps, 1)[:, None]).T
        offsets = measured[0] - matrix @ coordinates.of(base)[0]
        errors = np.abs(coordinates.of(trials) @ matrix.T + offsets - measured[size + 1 :]).max(axis=0)
        linear = (errors <= ROUNDING * scale) & np.isfinite(scale) & matrix.any(axis=1)
        return matrix[linear], (low[0] - offsets)[linear], (high[0] - offsets)[linear]


def _moves(equalities: Array, whole: Array, ranges: Array) -> tuple[Array, Array]:
    """Two bases of the changes that keep the equalities: to be taken in whole steps, and in any."""
    on_whole, on_real = equalities[:, whole], equalities[:, ~whole] * ranges[~whole]
    # The real entries make up for what they can. The combinations of rows that are free of them remain.
    remaining = _eliminated(np.hstack([on_real, on_whole]), on_real.shape[1])
    lattice, free = _integer_null_space(remaining), linalg.null_space(on_real).T
    whole_moves, real_moves = np.zeros((len(lattice), len(whole))), np.zeros((len(free), len(whole)))
    whole_moves[:, whole] = lattice
    whole_moves[:, ~whole] = -lattice @ on_whole.T @ np.linalg.pinv(on_real).T * ranges[~whole]
    real_moves[:, ~whole] = free * ranges[~whole]
    return whole_moves, real_moves


def _eliminated(rows: Array, count: int) -> Array:
    """The rows that Gaussian elimination of the first `count` columns leaves, without those columns."""
    for column in range(count):
        if len(rows) and abs(rows[pivot := np.abs(rows[:, column]).argmax(), column]) > ROUNDING:
            rows = np.delete(rows - np.outer(rows[:, column] / rows[pivot, column], rows[pivot]), pivot, axis=0)
    return rows[:, count:]


def _integer_null_space(rows: Array) -> Array:
    """Short whole vectors that generate all those on which the rows vanish, by Euclid's algorithm on each row."""
    basis = np.eye(rows.shape[1])
    for row in rows:
        while True:
            remainders = basis @ row
            left = np.flatnonzero(np.abs(remainders) > 1e-12 * (1 + np.abs(basis) @ np.abs(row)))
            if len(left) <= 1:
                break
            pivot = left[np.abs(remainders[left]).argmin()]
            others = left[left != pivot]
            basis[others] -= np.outer(np.round(remainders[others] / remainders[pivot]), basis[pivot])
        basis = _shortened(np.delete(basis, left, axis=0))
    return basis


def _shortened(basis: Array) -> Array:
    """The same lattice, after Gauss's reduction of every pair."""
    before = np.inf
    while (length := (basis**2).sum()) < before:
        before = length
        for k in range(len(basis)):
            multiples = np.round(basis @ basis[k] / (basis[k] @ basis[k]))
            multiples[k] = 0
            basis -= np.outer(multiples, basis[k])
    return basis
