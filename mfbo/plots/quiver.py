"""A field of vectors on a plane, over a map of its uncertainty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.plots.style import COLOURS, axes_or_new, plain

#: About this many arrows are drawn along each side.
ARROWS = 20


def quiver(
    grids: Sequence[Array],
    mean: Array,
    std: Array,
    run_x: Array,
    run_y: Array,
    nearness: Array,
    names: Sequence[str],
    ax: Any = None,
) -> Any:
    """Arrows of `mean`, over the length of `std`, each (len(grids[1]), len(grids[0]), 2), with the runs to scale.

    `run_x` and `run_y` are (n, 2). Runs fade with their `nearness` to the plane, from 1 to 0.
    """
    from matplotlib.colors import LinearSegmentedColormap

    # Dark arrows must show on every shade.
    ax, pale = axes_or_new(ax), LinearSegmentedColormap.from_list("pale", ["white", "#6BAED6"])
    shading = ax.pcolormesh(*grids, np.hypot(std[..., 0], std[..., 1]), cmap=pale, vmin=0, shading="gouraud")
    ax.figure.colorbar(shading, ax=ax, label="standard deviation")
    step, spans = max(len(grids[0]) // ARROWS, 1), np.ptp(grids, axis=1)
    shown = slice(step // 2, None, step)
    arrows = mean[shown, shown]
    # Arrows are drawn in the inputs' units, so that they follow the streamlines whatever the aspect of the axes.
    typical = np.quantile(np.hypot.reduce(arrows / spans, axis=-1), 0.95) or 1.0
    style = {"angles": "xy", "scale_units": "xy", "scale": 0.8 * ARROWS * typical, "pivot": "middle"}
    ax.quiver(grids[0][shown], grids[1][shown], arrows[..., 0], arrows[..., 1], color="#222222", width=0.003, **style)
    if len(run_x):
        alpha = np.clip(nearness, 0.08, 1)
        ax.quiver(*run_x.T, *run_y.T, color=COLOURS[0], width=0.005, alpha=alpha, **style)
        ax.scatter(*run_x.T, s=10, color=COLOURS[0], alpha=alpha, label="runs")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
    ax.set(xlabel=plain(names[0]), ylabel=plain(names[1]), xlim=grids[0][[0, -1]], ylim=grids[1][[0, -1]])
    ax.set_aspect("equal" if 0.25 < spans[0] / spans[1] < 4 else "auto")
    return ax
