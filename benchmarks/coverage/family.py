"""Random two-level problems on the unit cube. A seed fixes the kind, the dimension and every coefficient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

import mfbo

KINDS = ("smooth", "rough", "skewed", "discontinuous")
#: (n, dim) points of the unit cube -> (n,)
Function = Callable[[np.ndarray], np.ndarray]


def _standardised(function: Function, probe: np.ndarray) -> Function:
    values = function(probe)
    centre, spread = values.mean(), values.std()
    return lambda x: (function(x) - centre) / spread


def _smooth(relevance: np.ndarray, rng: np.random.Generator, probe: np.ndarray) -> Function:
    """A plane, a few waves and a bump, in random proportions."""
    dim = len(relevance)
    slope, centre = rng.normal(size=dim) * relevance, rng.random(dim)
    frequencies = rng.normal(size=(dim, 6)) * relevance[:, None] * rng.uniform(2, 7)
    phases, heights = rng.uniform(0, 2 * np.pi, 6), rng.normal(size=6) / 2
    bump, width = rng.normal(), rng.uniform(0.15, 0.4)

    def function(x: np.ndarray) -> np.ndarray:
        distance = (((x - centre) * relevance) ** 2).sum(axis=1)
        return x @ slope + np.cos(x @ frequencies + phases) @ heights + bump * np.exp(-distance / (2 * width**2))

    return _standardised(function, probe)


def _of_kind(kind: str, relevance: np.ndarray, rng: np.random.Generator, probe: np.ndarray) -> Function:
    base, other = _smooth(relevance, rng, probe), _smooth(relevance, rng, probe)
    if kind == "smooth":
        return base
    if kind == "skewed":
        sigma, sign = rng.uniform(0.5, 1.2), rng.choice([1, 1, -1])
        return lambda x: sign * np.exp(sigma * base(x))
    threshold = np.quantile(other(probe), rng.uniform(0.2, 0.8))
    if kind == "discontinuous":
        jump = rng.choice([-1, 1]) * rng.uniform(0.5, 2)
        return lambda x: base(x) + jump * (other(x) > threshold)
    # A kink, and ripples over octaves too fine for any design to resolve, as remeshing leaves.
    octaves = 2.0 ** np.arange(7)
    frequencies = rng.normal(size=(len(relevance), 7)) * relevance[:, None] * 15 * octaves
    heights = rng.uniform(0.02, 0.15) * octaves ** -rng.uniform(0, 1)
    kink, phases = rng.normal() / 2, rng.uniform(0, 2 * np.pi, 7)
    return lambda x: base(x) + kink * np.abs(other(x) - threshold) + np.cos(x @ frequencies + phases) @ heights


@dataclass(frozen=True)
class Problem:
    seed: int
    kind: str
    dim: int
    #: Whether the cheap level follows the target. If not, it is mostly or wholly another function.
    helpful: bool
    cheap: Function
    target: Function
    #: Of a cheap run and of a target run, which is 1.
    costs: tuple[float, float]
    #: The target's standard deviation over the cube.
    spread: float

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * self.dim

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns of the table that it counts in."""
        inputs = "1-3 inputs" if self.dim <= 3 else "4-10 inputs"
        return ("all", self.kind, inputs, "helpful" if self.helpful else "misleading")

    def simulator(self) -> mfbo.Simulator:
        return mfbo.Simulator([self.cheap, self.target], costs=list(self.costs), vectorized=True)

    def rng(self, purpose: int) -> np.random.Generator:
        """For a trial's own choices, such as its budget."""
        return np.random.default_rng([self.seed, purpose + 1])


def draw(seed: int, output: int = 0) -> Problem:
    """Problem number `seed`. Another `output` is another function of the same kind, inputs and costs."""
    kind, helpful = KINDS[seed % len(KINDS)], seed // len(KINDS) % 3 > 0
    shared, rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 0, output + 1])
    dim, cost = int(shared.choice([1, 2, 2, 3, 3, 4, 5, 6, 8, 10])), float(10 ** shared.uniform(-2, -0.7))
    relevance = rng.dirichlet(np.full(dim, 0.7)) ** 0.5
    probe = stats.qmc.Sobol(dim, rng=rng).random(1024)
    target = _of_kind(kind, relevance, rng, probe)
    error = _standardised(_of_kind(kind if not helpful else "smooth", relevance, rng, probe), probe)
    spread = float(target(probe).std())
    gain, offset = rng.uniform(0.6, 1.3), rng.normal() * spread / 2
    kept, wrong = (1.0, rng.uniform(0.02, 0.3)) if helpful else (rng.uniform(-0.3, 0.3), 1.0)
    shift = rng.normal(size=dim) * rng.choice([0, 0.02])

    def cheap(x: np.ndarray) -> np.ndarray:
        return offset + gain * (kept * target(x + shift) + wrong * spread * error(x))

    return Problem(seed, kind, dim, helpful, cheap, target, (cost, 1.0), spread)
