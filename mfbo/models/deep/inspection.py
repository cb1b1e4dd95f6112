"""Look inside a fitted deep Gaussian process, in the user's terms."""

from typing import Any

import numpy as np
from scipy import special, stats

from mfbo import checks
from mfbo.arrays import Array, stream
from mfbo.models.deep.posterior import DeepPosterior
from mfbo.plots import layers as plots
from mfbo.plots.style import level_name

#: A few hundred paths cannot resolve rarer events, so this share of a density is spread over the level's whole range.
RARE = 1e-3


class Layers:
    """The layers of an emulator that `DeepGP` fitted, for one `output`: by default the first."""

    def __init__(self, emulator: Any, output: str | None = None) -> None:
        posteriors = getattr(getattr(emulator, "fit", None), "outputs", [None])
        if not isinstance(posteriors[0], DeepPosterior):
            found = getattr(emulator, "model", emulator)
            raise TypeError(f"emulator must come from mfbo.fit(data, mfbo.models.DeepGP()), not from {found!r}.")
        self.output = emulator.outputs[0] if output is None else checks.one_of("output", output, emulator.outputs)
        self.posterior: DeepPosterior = posteriors[emulator.outputs.index(self.output)]
        self.space, self.fidelities = emulator.space, emulator.fidelities

    @property
    def names(self) -> list[str]:
        """From the first layer to the target."""
        if hidden := self.posterior.problem.hidden:
            return [*(f"hidden layer {k + 1}" for k in range(hidden)), self.output]
        return [f"{self.output}, {level_name(label)}" for label in self.fidelities.labels]

    def _trace(self, values: Array, count: int, seed: int | None) -> Array:
        problem, rng = self.posterior.problem, stream(checks.seed_or_fresh(seed), "layers")
        traces = self.posterior.trace(self.space.features(values), len(problem.layers) - 1, count, rng)
        offsets, scales = problem.scaling.at(self.fidelities.levels)
        traces[problem.hidden :] = offsets[:, None, None] + scales[:, None, None] * traces[problem.hidden :]
        return traces

    def sample(self, x: Any, count: int = 1, seed: int | None = None) -> Array:
        """(layers, count, n) joint draws of every layer. Levels are in the user's units; hidden layers have none."""
        return self._trace(self.space.parse(x), checks.whole("count", count), seed)

    def log_density(self, x: Any, y: Any, fidelity: Any = None) -> Array:
        """(n,) of runs at `x` giving `y`, with their noise, which hidden layers may make skewed and uneven."""
        features, observed = self.space.features(self.space.parse(x)), np.ravel(np.asarray(y, dtype=float))
        if len(observed) != len(features):
            raise ValueError(f"y has {len(observed)} values but x has {len(features)} points: give one for each.")
        level, densities = self.fidelities.level(fidelity), []
        anywhere = stats.t.logpdf(observed, 4, *self.posterior.problem.scaling.at(level))
        for marginals in self.posterior.distributions(features, level, noisy=True):
            own, observed = np.split(observed, [marginals.means.shape[1]])
            parts = stats.norm.logpdf(own, marginals.means, np.sqrt(marginals.variances))
            densities.append(special.logsumexp(parts, axis=0, b=marginals.weights))
        return np.logaddexp(np.log1p(-RARE) + np.concatenate(densities), np.log(RARE) + anywhere)

    def run_interval(self, x: Any, level: float = 0.95, fidelity: Any = None) -> tuple[Array, Array]:
        """The ends of the central interval that holds a new run at `x`, with its noise, with probability `level`."""
        tails = (1 + np.array([-1, 1]) * checks.probability("level", level)) / 2
        features = self.space.features(self.space.parse(x))
        low, high = self.posterior.run_quantiles(features, self.fidelities.level(fidelity), tails)
        return low, high

    def _along(self, along: str | None, points: int) -> tuple[list[str], list[Array]]:
        """Draws as one input crosses its range, with the others in the middle of theirs."""
        name = self.space.names[0] if along is None else checks.one_of("along", along, self.space.names)
        unit, column = np.full((points, self.space.dim), 0.5), self.space.names.index(name)
        unit[:, column] = np.linspace(1e-6, 1 - 1e-6, points)
        values = self.space.from_unit(unit)
        traces = self._trace(values, 200, 0)
        return [name, *self.names], [np.broadcast_to(values[:, column], traces.shape[1:]), *traces]

    def plot(self, along: str | None = None) -> Any:
        """Each layer against the one below, `along` an input: by default the first. Returns the axes."""
        return plots.layers(*self._along(along, 100))

    def plot_pinball(self, along: str | None = None, ax: Any = None) -> Any:
        """How evenly spaced points `along` an input bunch and spread as they pass through the layers."""
        return plots.pinball(*self._along(along, 16), ax)
