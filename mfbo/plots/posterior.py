"""Samples of a posterior, and its predictions against the measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from mfbo.arrays import Array
from mfbo.plots.style import COLOURS, axes_or_new, plain

#: Inches for a corner plot's longest tick labels and two lines of a name.
MARGIN = 1.15


def corner(samples: Array, names: Sequence[str], truth: Array | None = None) -> Any:
    """Each column's histogram, and below it each pair's 50% and 90% regions. Returns the square array of axes."""
    import matplotlib.pyplot as plt

    count = len(names)
    side = max(1.6 * count, 3.0) + MARGIN
    # A layout engine would take longer to measure so many panels than they take to draw.
    near, far = MARGIN / side, 1 - 0.25 / side
    places = {"left": near, "bottom": near, "right": far, "top": far, "wspace": 0.14, "hspace": 0.14}
    axes = plt.subplots(count, count, figsize=(side, side), squeeze=False, sharex="col", gridspec_kw=places)[1]
    edges = [_edges(column) for column in samples.T]
    # A few strays would squeeze the rest into a dot.
    low, high = np.array(edges)[:, [0, -1]].T
    shown = samples[:: len(samples) // 1500 + 1]
    shown = np.where((low <= shown) & (shown <= high), shown, np.nan)
    for (row, column), ax in np.ndenumerate(axes):
        if column > row:
            ax.set_visible(False)
            continue
        if column == row:
            ax.hist(samples[:, row], edges[row], density=True, color=COLOURS[1], alpha=0.7)
            ax.set_yticks([])
        else:
            ax.plot(shown[:, column], shown[:, row], ".", color=COLOURS[1], alpha=0.2, markersize=2, rasterized=True)
            _regions(ax, samples[:, column], samples[:, row], edges[column], edges[row])
            ax.set_ylabel("" if column else plain(names[row]))
            ax.tick_params(labelleft=not column)
            if truth is not None:
                ax.axhline(truth[row], color=COLOURS[0], linewidth=1)
        if truth is not None:
            ax.axvline(truth[column], color=COLOURS[0], linewidth=1)
        ax.set_xlabel(plain(names[column]) if row == count - 1 else "")
        ax.tick_params(axis="x", rotation=45)
        ax.locator_params(axis="both" if column < row else "x", nbins=3)
    return axes


def _edges(column: Array) -> Array:
    return np.histogram_bin_edges(column, 36, tuple(np.quantile(column, [0.002, 0.998])))


def _regions(ax: Any, x: Array, y: Array, x_edges: Array, y_edges: Array) -> None:
    density = ndimage.gaussian_filter(np.histogram2d(x, y, (x_edges, y_edges))[0], 1.3)
    ranked = np.sort(density, axis=None)
    heights = np.unique(ranked[np.searchsorted(np.cumsum(ranked), np.array([0.1, 0.5]) * ranked.sum())])
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)]
    ax.contour(*centres, density.T, heights, colors="black", linewidths=0.8)


def predictions(names: Sequence[str], observed: Array, mean: Array, low: Array, high: Array, ax: Any = None) -> Any:
    """The measurements in order, with the posterior's prediction of each and its 90% interval."""
    ax, places = axes_or_new(ax), np.arange(len(names))
    label, reach = "90% interval for a measurement", (high - low) / 2
    # On an axis that spans all the measurements, intervals this narrow would hide how well any of them is met.
    if reach.min() > 0 and np.ptp([observed, mean]) > 50 * np.median(reach):
        observed, mean, low, high = (np.array([observed, mean, low, high]) - mean) / reach
        ax.set_ylabel("difference from the prediction, in half intervals")
    if len(names) > 40:
        ax.fill_between(places, low, high, color=COLOURS[1], alpha=0.3, linewidth=0, label=label)
        ax.plot(places, mean, color=COLOURS[1], label="predicted")
    else:
        ax.vlines(places, low, high, color=COLOURS[1], alpha=0.4, linewidth=5, label=label)
        ax.plot(places, mean, "_", color=COLOURS[1], markersize=10, label="predicted")
    ax.plot(places, observed, ".", color=COLOURS[0], label="measured")
    ticks = places[:: (len(names) - 1) // 20 + 1]
    ax.set_xticks(ticks, [plain(names[place]) for place in ticks], rotation=90 if len(ticks) > 6 else 0)
    # The intervals may fill the axes.
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
    return ax
