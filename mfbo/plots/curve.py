"""A predicted curve with its band."""

from collections.abc import Sequence
from typing import Any

from mfbo.arrays import Array
from mfbo.plots.style import axes_or_new, level_colour, level_name, plain


def curve_with_band(ax: Any, along: Array, name: str, levels: Sequence[tuple[Any, Array, Array, Array]]) -> Any:
    """`levels` has each one's label, mean and the two ends of its band, the target last."""
    ax = axes_or_new(ax)
    for position, (label, mean, low, high) in enumerate(levels):
        colour = level_colour(position, len(levels))
        ax.plot(along, mean, color=colour, label=level_name(label))
        ax.fill_between(along, low, high, color=colour, alpha=0.2, linewidth=0)
    ax.set_ylabel(plain(name))
    ax.legend()
    return ax
