"""How a design under uncertainty settled, and how its outputs scatter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.plots.style import axes_or_new, level_colour, plain


def estimates(cost: Array, best: Array, answer: Sequence[Any] | None, name: str, ax: Any = None) -> Any:
    """The model's best value against cost. `answer` has the last cost, the estimate and its interval's ends."""
    ax = axes_or_new(ax)
    ax.plot(cost, best, "o-", color=level_colour(0, 2), ms=3, label="the model's best")
    if answer:
        spent, value, low, high = answer
        ax.errorbar([spent], [value], [[value - low], [high - value]], fmt="ko", label="answer, with 95% interval")
    ax.set(xlabel="cost", ylabel=plain(name))
    ax.legend()
    return ax


def scatter_at_design(values: Array, marks: Sequence[Any], meaning: str, name: str, ax: Any = None) -> Any:
    """A histogram of one output over the uncertain inputs, with a line at each finite one of `marks`."""
    ax, values = axes_or_new(ax), values[np.isfinite(values)]
    # Single precision merges values that differ by rounding alone, between which no bins would fit.
    ax.hist(values.astype(np.float32).astype(float), bins=40, color=level_colour(0, 1), alpha=0.7)
    for position, mark in enumerate(filter(np.isfinite, marks)):
        ax.axvline(mark, color="black", linewidth=1.2, label=None if position else plain(meaning))
    ax.set(xlabel=f"{plain(name)} at the design", yticks=[])
    ax.legend()
    return ax
