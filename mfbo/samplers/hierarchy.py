"""What the multilevel samplers share: how they ask for runs, and the points that carry the answers.

A sampler is a generator. It yields a `Batch` and is sent an `Answers`, so it never calls a simulator, and the same
answers always lead to the same next batch.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from mfbo.arrays import Array
from mfbo.samplers.correction import Correction, fit_correction


class Batch(NamedTuple):
    level: int
    z: Array  # (n, dim)
    #: "warm-up" or "chain"
    purpose: str


class Answers(NamedTuple):
    #: (n, m), NaN in failed runs.
    outputs: Array
    cost: float


T = TypeVar("T")
Asking = Generator[Batch, Answers, T]


@dataclass(frozen=True, eq=False)
class Particles:
    """Points, with their outputs at whichever levels they have been run."""

    z: Array  # (n, dim)
    outputs: Array  # (n, levels, m)
    known: Array  # (n, levels)

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: Array | slice) -> "Particles":
        return Particles(self.z[rows], self.outputs[rows], self.known[rows])

    @staticmethod
    def join(parts: Sequence["Particles"]) -> "Particles":
        return Particles(
            *(np.concatenate([getattr(part, name) for part in parts]) for name in ("z", "outputs", "known"))
        )

    def replaced(self, taken: Array, other: "Particles") -> "Particles":
        return Particles(
            np.where(taken[:, None], other.z, self.z),
            np.where(taken[:, None, None], other.outputs, self.outputs),
            np.where(taken[:, None], other.known, self.known),
        )

    def worked(self, level: int) -> Array:
        return ~np.isnan(self.outputs[:, level, 0])


@dataclass(eq=False)
class Hierarchy:
    """Levels 0, 1, ... with the target last, and an account of what they have cost."""

    #: (n, m) outputs, (n, dim) points and whether the outputs are the target's own -> (n,), -inf for zero density.
    log_likelihood: Callable[[Array, Array, bool], Array]
    dim: int
    #: The first `inputs` coordinates reach the simulator; the rest belong to the likelihood.
    inputs: int
    width: int
    #: A first guess at the cost of a run at each level.
    guesses: Sequence[float]
    purpose: str = "warm-up"
    spent: Array = field(init=False)
    runs: Array = field(init=False)

    def __post_init__(self) -> None:
        self.spent, self.runs = np.zeros(len(self.guesses)), np.zeros(len(self.guesses))

    @property
    def target(self) -> int:
        return len(self.guesses) - 1

    @property
    def costs(self) -> Array:
        costs = (self.spent + self.guesses) / (self.runs + 1)
        # Even a free level takes some time.
        return np.maximum(costs, 1e-3 * costs[-1] * (costs == 0) + 1e-300)

    def points(self, z: Array) -> Particles:
        shape = len(z), len(self.guesses)
        return Particles(z, np.full((*shape, self.width), np.nan), np.zeros(shape, bool))

    def run(self, points: Particles, level: int, wanted: Array | bool = True) -> Asking[None]:
        """Fill in `level` at those of the `wanted` points that lack it."""
        rows = np.flatnonzero(wanted & ~points.known[:, level])
        if len(rows):
            outputs, cost = yield Batch(level, points.z[rows], self.purpose)
            points.outputs[rows, level], points.known[rows, level] = outputs, True
            self.spent[level] += cost
            self.runs[level] += len(rows)

    def values(self, points: Particles, level: int, correction: Correction | None = None) -> Array:
        """The log likelihood by one level; minus infinity where it failed or has not been run."""
        values, rows = np.full(len(points), -np.inf), points.worked(level)
        if rows.any():
            z, outputs = points.z[rows], points.outputs[rows, level]
            values[rows] = self.log_likelihood(
                correction(z, outputs) if correction else outputs, z, level == self.target
            )
        return values

    def correct(self, points: Particles, level: int, latest: int) -> tuple[Correction, Array]:
        """The error model of `level`, and its leave-one-out log likelihood at the `latest` points, or -inf."""
        rows = points.worked(level) & points.worked(self.target)
        paired, recent = points[rows], rows[-latest:]
        correction, held_out = fit_correction(
            paired.z[:, : self.inputs], paired.outputs[:, level], paired.outputs[:, -1], int(recent.sum())
        )
        values = np.full(len(recent), -np.inf)
        if recent.any():
            values[recent] = self.log_likelihood(held_out, points.z[-latest:][recent], False)
        return correction, values
