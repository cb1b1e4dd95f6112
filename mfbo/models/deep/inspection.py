"""Look inside a fitted deep Gaussian process, in the user's terms."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from mfbo import checks
from mfbo.arrays import Array, stream
from mfbo.fidelities import Fidelity
from mfbo.models.deep.posterior import DeepPosterior
from mfbo.plots import layers as plots
from mfbo.plots.style import level_name
from mfbo.space import PointsLike

if TYPE_CHECKING:
    pass

#: A few hundred paths cannot resolve rarer events, so this share of a density is spread over the level's whole range.
RARE = 1e-3


class Layers:
    """The layers of an emulator that `mfbo.models.DeepGP` fitted.

    Parameters
    ----------
    emulator
        That `Emulator`.
    output
        The output to look at. By default the first.

    Examples
    --------
    >>> cheap, target = np.linspace(0, 1, 12), np.linspace(0.05, 0.95, 6)
    >>> data = mfbo.Data.from_arrays([cheap, target], [np.sin(5 * cheap), np.sin(5 * target) ** 2])
    >>> emulator = mfbo.fit(data, mfbo.models.DeepGP(steps=5))
    >>> mfbo.models.deep.Layers(emulator).sample([0.3, 0.7], count=4, seed=0).shape
    (2, 4, 2)
    """

    def __init__(self, emulator: object, output: str | None = None) -> None:
        # Emulators are built on the models, so their class cannot be named here.
        fitted: Any = emulator
        posteriors = getattr(getattr(fitted, "fit", None), "outputs", [None])
        if not isinstance(posteriors[0], DeepPosterior):
            found = getattr(fitted, "model", fitted)
            raise TypeError(f"emulator must come from mfbo.fit(data, mfbo.models.DeepGP()), not from {found!r}.")
        self.output = fitted.outputs[0] if output is None else checks.one_of("output", output, fitted.outputs)
        self._posterior: DeepPosterior = posteriors[fitted.outputs.index(self.output)]
        self._space, self._fidelities = fitted.space, fitted.fidelities

    @property
    def names(self) -> list[str]:
        """From the first layer to the target."""
        if hidden := self._posterior.problem.hidden:
            return [*(f"hidden layer {k + 1}" for k in range(hidden)), self.output]
        return [f"{self.output}, {level_name(label)}" for label in self._fidelities.labels]

    def _trace(self, values: Array, count: int, seed: int | None) -> Array:
        problem, rng = self._posterior.problem, stream(checks.seed_or_fresh(seed), "layers")
        traces = self._posterior.trace(self._space.features(values), len(problem.layers) - 1, count, rng)
        offsets, scales = problem.scaling.at(self._fidelities.levels)
        traces[problem.hidden :] = offsets[:, None, None] + scales[:, None, None] * traces[problem.hidden :]
        return traces

    def sample(self, x: PointsLike, count: int = 1, seed: int | None = None) -> Array:
        """Draw every layer jointly.

        Parameters
        ----------
        x
            The points, as for `Emulator.predict`.
        count
            How many draws.
        seed
            Makes them repeatable.

        Returns
        -------
        numpy.ndarray
            (layers, count, n). Levels are in the user's units; hidden layers have none.
        """
        return self._trace(self._space.parse(x), checks.whole("count", count), seed)

    def log_density(self, x: PointsLike, y: ArrayLike, fidelity: Fidelity = None) -> Array:
        """The log density of new runs, with their noise, which hidden layers may make skewed and uneven.

        Parameters
        ----------
        x
            The points, as for `Emulator.predict`.
        y
            What each run gave.
        fidelity
            Their level. By default the target.

        Returns
        -------
        numpy.ndarray
            (n,).
        """
        features, observed = self._space.features(self._space.parse(x)), np.ravel(np.asarray(y, dtype=float))
        if len(observed) != len(features):
            raise ValueError(f"y has {len(observed)} values but x has {len(features)} points: give one for each.")
        level, densities = self._fidelities.level(fidelity), []
        anywhere = stats.t.logpdf(observed, 4, *self._posterior.problem.scaling.at(level))
        for marginals in self._posterior.distributions(features, level, noisy=True):
            own, observed = np.split(observed, [marginals.means.shape[1]])
            parts = stats.norm.logpdf(own, marginals.means, np.sqrt(marginals.variances))
            densities.append(special.logsumexp(parts, axis=0, b=marginals.weights))
        return np.logaddexp(np.log1p(-RARE) + np.concatenate(densities), np.log(RARE) + anywhere)

    def run_interval(self, x: PointsLike, level: float = 0.95, fidelity: Fidelity = None) -> tuple[Array, Array]:
        """The central interval for a new run, with its noise.

        Parameters
        ----------
        x
            The points, as for `Emulator.predict`.
        level
            The probability that it holds the run.
        fidelity
            Their level. By default the target.

        Returns
        -------
        low, high
            Each (n,).
        """
        tails = (1 + np.array([-1, 1]) * checks.probability("level", level)) / 2
        features = self._space.features(self._space.parse(x))
        low, high = self._posterior.run_quantiles(features, self._fidelities.level(fidelity), tails)
        return low, high

    def _along(self, along: str | None, points: int) -> tuple[list[str], list[Array]]:
        """Draws as one input crosses its range, with the others in the middle of theirs."""
        name = self._space.names[0] if along is None else checks.one_of("along", along, self._space.names)
        unit, column = np.full((points, self._space.dim), 0.5), self._space.names.index(name)
        unit[:, column] = np.linspace(1e-6, 1 - 1e-6, points)
        values = self._space.from_unit(unit)
        traces = self._trace(values, 200, 0)
        return [name, *self.names], [np.broadcast_to(values[:, column], traces.shape[1:]), *traces]

    def plot(self, along: str | None = None) -> Array:
        """Plot each layer against the one below.

        Parameters
        ----------
        along
            The name of the input that varies. By default the first; the others are in the middle of their ranges.

        Returns
        -------
        numpy.ndarray
            The axes, one for each layer.
        """
        return plots.layers(*self._along(along, 100))

    def plot_pinball(self, along: str | None = None, ax: PointsLike = None) -> Array:
        """Plot how evenly spaced points bunch and spread as they pass through the layers.

        Parameters
        ----------
        along
            The name of the input that varies. By default the first; the others are in the middle of their ranges.
        ax
            Where to draw. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.
        """
        return plots.pinball(*self._along(along, 16), ax)
