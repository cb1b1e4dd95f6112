"""A fitted simulator against its measurements."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mfbo.formulas.misfit import Comparison
from mfbo.plots.style import COLOURS, grid, plain

MOST_PANELS = 12


def against_measurements(comparisons: Mapping[str, Comparison], axes: Any = None) -> Any:
    """A panel for each comparison, with the residuals in a strip below it. Returns the array of axes."""
    shown = list(comparisons.items())[:MOST_PANELS]
    axes = grid(len(shown)) if axes is None else np.ravel(axes)
    if len(axes) < len(shown):
        raise ValueError(f"axes needs one for each of {[name for name, _ in shown]}, but it has {len(axes)}.")
    for ax, (name, (positions, measured, fitted, labels)) in zip(axes, shown, strict=False):
        order = np.argsort(positions, kind="stable")
        ax.plot(positions, measured, "o", markersize=3.5, color="black", label="measured")
        ax.plot(
            positions[order], fitted[order], "_" if labels else "-", markersize=18, color=COLOURS[0], label="fitted"
        )
        # The strip takes the lowest quarter of the panel.
        low, high = ax.get_ylim()
        ax.set(ylim=(low - 0.4 * (high - low), high), ylabel=plain(name), xlabel="" if labels else "entry")
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        strip = ax.inset_axes([0, 0, 1, 0.25], sharex=ax)
        strip.axhline(0, color=COLOURS[0], linewidth=1)
        strip.plot(positions, measured - fitted, ".", color="black")
        strip.tick_params(bottom=False, labelbottom=False, left=False, labelleft=False, right=True, labelright=True)
        strip.yaxis.set_label_position("right")
        strip.set_ylabel("residual")
        if labels:
            ax.set_xticks(range(len(labels)), map(plain, labels))
    axes[0].legend(loc="best", bbox_to_anchor=(0, 0.25, 1, 0.75))
    return axes
