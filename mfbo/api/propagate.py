"""Propagate the inputs' uncertainty through an emulator."""

from collections.abc import Mapping, Sequence
from typing import Any

from mfbo import checks
from mfbo.emulator import Emulator
from mfbo.emulator.propagation import OutputDistribution
from mfbo.space.copula import Correlations, CorrelationsLike


def propagate(
    emulator: Emulator,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    *,
    output: str | None = None,
    correlations: CorrelationsLike = None,
    seed: int | None = 0,
) -> OutputDistribution:
    """An output's mean, variance, tails and Sobol indices from an emulator alone, with no simulator.

    Parameters
    ----------
    emulator
        From `fit`, `load` or any result.
    inputs
        Distributions, ranges or fixed values. An input that a dict leaves out keeps the emulator's own definition.
    output
        Its name, if there are several.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.
    seed
        Of the draws.

    Returns
    -------
    OutputDistribution
        With `mean()`, `variance()`, `exceedance(threshold)`, `quantile(probability)` and `sobol_indices()`.
    """
    if not isinstance(emulator, Emulator):
        raise TypeError(f"emulator must be an Emulator, such as result.emulator, not {type(emulator).__name__}.")
    return OutputDistribution(emulator, inputs, output, Correlations.of(correlations), checks.seed_or_fresh(seed))
