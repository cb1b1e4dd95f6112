"""Propagate the inputs' uncertainty through an emulator."""

from collections.abc import Mapping, Sequence

from mfbo import checks
from mfbo.emulator import Emulator
from mfbo.emulator.propagation import OutputDistribution
from mfbo.space import VariableLike
from mfbo.space.copula import Correlations, CorrelationsLike


def propagate(
    emulator: Emulator,
    inputs: Mapping[str, VariableLike] | Sequence[VariableLike] | None = None,
    *,
    output: str | None = None,
    correlations: CorrelationsLike = None,
    seed: int | None = 0,
) -> OutputDistribution:
    """Propagate uncertain inputs through an emulator, with no further runs of the simulator.

    Parameters
    ----------
    emulator
        From `fit`, `load` or any result.
    inputs
        Distributions, ranges or fixed values. An input that a dict leaves out keeps the emulator's own definition.
    output
        The output's name, if there are several.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.
    seed
        The seed of the draws, or None for a fresh one.

    Returns
    -------
    OutputDistribution
        With `mean()`, `variance()`, `exceedance(threshold)`, `quantile(probability)` and `sobol_indices()`.

    Examples
    --------
    >>> loads = np.linspace(5, 15, 6)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([loads], [2 * loads], inputs=["load"]), mfbo.models.CoKriging())
    >>> round(mfbo.propagate(emulator, {"load": stats.norm(10, 1)}).mean().value)
    20
    """
    if not isinstance(emulator, Emulator):
        raise TypeError(f"emulator must be an Emulator, such as result.emulator, not {type(emulator).__name__}.")
    return OutputDistribution(emulator, inputs, output, Correlations.of(correlations), checks.seed_or_fresh(seed))
