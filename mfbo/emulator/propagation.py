"""An output's distribution from an emulator alone, under any distribution of its inputs."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array, stream
from mfbo.emulator.draws import POINTS, PosteriorDraws, sobol_table
from mfbo.emulator.fitted import Fitted
from mfbo.estimators.distribution import Statistic
from mfbo.models.kernel_means import Measure
from mfbo.space import Categorical, Pool, Space, SpaceLike
from mfbo.space.copula import Copula, Correlations
from mfbo.space.definitions import as_space


class _Redrawn(Space):
    """Its points follow the space `drawn`, and have the features that a model of the space `modelled` sees."""

    def __init__(self, drawn: Space, modelled: Space) -> None:
        super().__init__(dict(zip(drawn.names, drawn.variables, strict=True)), drawn.named)
        self._drawn, self._modelled = drawn, modelled
        vars(self)["owners"] = modelled.owners

    def from_unit(self, unit: Array) -> Array:
        return self._drawn.from_unit(unit)

    def features(self, values: Array) -> Array:
        return self._modelled.features(self._modelled.parse(self.columns(values)))


class OutputDistribution:
    """The distribution of one output at the target level, by an emulator. `mfbo.propagate` gives one.

    Each statistic has a `value` and an `interval(level)`, which holds the emulator's uncertainty.

    Parameters
    ----------
    emulator
        The fitted emulator.
    inputs
        Distributions or values in place of the emulator's own inputs: a dict by name, or a list with one for each.
    output
        The output's name, which may be None if there is only one.
    correlations
        Rank correlations between inputs.
    seed
        Of the draws.

    Examples
    --------
    >>> x = np.linspace(0, 1, 8)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x], [2 * x]), mfbo.models.CoKriging())
    >>> round(mfbo.propagate(emulator, [stats.norm(0.5, 0.1)], seed=0).mean().value, 1)
    1.0
    """

    def __init__(
        self, emulator: Fitted, inputs: SpaceLike | None, output: str | None, correlations: Correlations, seed: int
    ):
        if output is None and len(emulator.outputs) > 1:
            raise ValueError(f"There are several outputs, so name one with output=: {list(emulator.outputs)!r:.200}.")
        column = 0 if output is None else emulator.outputs.index(checks.one_of("output", output, emulator.outputs))
        self.output, self._correlations = emulator.outputs[column], correlations
        self._space = _Redrawn(Copula(_space_of(emulator.space, inputs), correlations).joint, emulator.space)
        training, target = emulator.training, emulator.fidelities.target
        seen = training.y[(training.levels == target) | emulator.fidelities.continuous, column]
        seen = seen[np.isfinite(seen)]
        self._draws = PosteriorDraws(
            emulator.fit.outputs[column],
            target,
            Measure(self._space),
            partial(stream, seed),
            seen,
            freedom=len(seen) + 1,
            scatter_variance=emulator.nuggets(target)[column],
            points=POINTS // 2,
        )

    def __repr__(self) -> str:
        return f"OutputDistribution of {self.output}\n  mean: {self.mean()}\n  variance: {self.variance()}"

    def mean(self) -> Statistic:
        """The output's mean over the inputs' distribution.

        Returns
        -------
        Statistic
            Its `value` and `interval(level)`.
        """
        return self._draws.mean()

    def variance(self) -> Statistic:
        """The output's variance over the inputs' distribution.

        Returns
        -------
        Statistic
            Its `value` and `interval(level)`.
        """
        return self._draws.variance()

    def exceedance(self, threshold: float) -> Statistic:
        """The probability that the output is above a threshold.

        Parameters
        ----------
        threshold
            In the output's units.

        Returns
        -------
        Statistic
            Its `value` and `interval(level)`.
        """
        return self._draws.exceedance(checks.finite("threshold", threshold))

    def quantile(self, probability: float) -> Statistic:
        """The value that the output stays below with some probability.

        Parameters
        ----------
        probability
            Between 0 and 1.

        Returns
        -------
        Statistic
            Its `value` and `interval(level)`.
        """
        return self._draws.quantile(checks.probability("probability", probability))

    def sobol_indices(self, level: float = 0.95) -> pd.DataFrame:
        """The share of the output's variance that each input causes.

        Parameters
        ----------
        level
            The probability that each interval holds its index.

        Returns
        -------
        pandas.DataFrame
            A row per input: its share alone (`first`) and with its interactions (`total`), with `_low` and `_high`.
        """
        if self._correlations:
            raise ValueError("Sobol indices need independent inputs. Propagate again without correlations=.")
        return sobol_table(self._draws.sobol_indices(checks.probability("level", level)), self._space)


def _space_of(modelled: Space, inputs: Any) -> Space:
    """The emulator's own, with `inputs` in place of those that they name."""
    if isinstance(modelled, Pool):
        raise ValueError("An emulator over a Pool knows only its rows. Use predict on them.")
    variables: dict[str, Any] = dict(zip(modelled.names, modelled.variables, strict=True))
    if inputs is not None and not isinstance(inputs, Mapping):
        if not isinstance(inputs, list | tuple) or len(inputs) != modelled.dim:
            raise ValueError(f"inputs must be a dict, or a list with an entry for each of {list(modelled.names)}.")
        inputs = dict(zip(modelled.names, inputs, strict=True))
    for name, entry in (inputs or {}).items():
        own = variables[checks.one_of("Each name in inputs", name, modelled.names)]
        variables[name] = Categorical([entry]) if isinstance(own, Categorical) and np.isscalar(entry) else entry
    return as_space(variables)
