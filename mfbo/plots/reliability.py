"""How a failure probability settled, and which inputs it is due to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.plots.style import axes_or_new, level_colour, plain

MOST_INPUTS = 12
#: The most decades shown below the last upper end, and above it.
DECADES, DECADES_ABOVE = 3, 2


def convergence(cost: Array, probability: Array, low: Array, high: Array, ax: Any = None) -> Any:
    """The estimate and its 95% interval against cost, on a logarithmic axis."""
    ax, colour = axes_or_new(ax), level_colour(0, 1)
    ax.set(xlabel="cost", ylabel="probability of failure")
    if len(cost):
        floor = max(high[-1], 1e-300) / 10**DECADES
        ax.fill_between(cost, np.maximum(low, floor), np.maximum(high, floor), color=colour, alpha=0.2, lw=0)
        ax.plot(cost, np.maximum(probability, floor), "o-", color=colour, ms=3, label="estimate, with 95% interval")
        ax.set_yscale("log")
        ax.set_ylim(top=min(ax.get_ylim()[1], floor * 10 ** (DECADES + DECADES_ABOVE)))
        ax.legend()
    return ax


def importance(shares: Mapping[str, float], ax: Any = None) -> Any:
    """A bar for each of the first inputs."""
    ax, names = axes_or_new(ax), [*shares][:MOST_INPUTS][::-1]
    ax.barh(range(len(names)), [shares[name] for name in names], color=level_colour(0, 2))
    ax.set_yticks(range(len(names)), [plain(name) for name in names])
    ax.set(xlabel="importance at the design point")
    return ax
