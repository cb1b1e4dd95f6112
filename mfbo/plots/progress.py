"""An optimisation's progress against its cost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.plots.style import axes_or_new, level_colour, level_name, plain

#: A run is off the scale when it lies this many widths of the middle half of the runs beyond that half.
FENCE = 6.0


def progress(
    cost: Array,
    y: Array,
    groups: Array,
    labels: Sequence[Any],
    best: Array,
    output: str,
    ax: Any = None,
    broken: Array | None = None,
) -> Any:
    """`runs_against_cost`, with the `best` answer so far."""
    ax = runs_against_cost(cost, y, groups, labels, output, ax, broken, kept=best[np.isfinite(best)][-1:])
    if (failed := np.isnan(y)).any():
        ax.plot(cost[failed], np.full(failed.sum(), 0.98), "kx", transform=ax.get_xaxis_transform(), label="failed")
    ax.step(cost, best, where="post", color="black", linewidth=1.2, label="best at the target")
    ax.legend()
    return ax


def runs_against_cost(
    cost: Array,
    y: Array,
    groups: Array,
    labels: Sequence[Any],
    output: str,
    ax: Any = None,
    broken: Array | None = None,
    kept: Any = (),
) -> Any:
    """Every run against the cost so far, coloured by its position in `labels`, and hollow if it is `broken`.

    Runs far from the rest would flatten them, so they are drawn as arrowheads at the edge. The values `kept` are shown.
    """
    ax, broken = axes_or_new(ax), np.zeros(len(y), bool) if broken is None else broken
    low, high = usual_range(y, kept)
    for position, label in enumerate(labels):
        colour, size = (
            level_colour(position, len(labels)),
            4 if len(y) > 500 else 32 if position == len(labels) - 1 else 14,
        )
        own, inside = groups == position, (y >= low) & (y <= high)
        if (own & np.isfinite(y)).any():
            name = level_name(label, target=0 < position == len(labels) - 1)
            ax.scatter(cost[own & inside & ~broken], y[own & inside & ~broken], size, colour, label=name)
            ax.scatter(cost[own & inside & broken], y[own & inside & broken], size, "none", edgecolors=colour)
        for rows, edge, marker in ((own & (y < low), 0.015, "v"), (own & (y > high), 0.985, "^")):
            if rows.any():
                ax.plot(cost[rows], np.full(rows.sum(), edge), marker, color=colour, transform=ax.get_xaxis_transform())
    if broken.any():
        ax.scatter([], [], 20, "none", edgecolors="0.4", label="breaks a limit")
    if ((y < low) | (y > high)).any():
        ax.plot([], [], "^", color="0.4", label="off the scale")
    zoom(ax.set_ylim, y, kept)
    ax.set(xlabel="cost", ylabel=plain(output))
    return ax


def usual_range(y: Array, kept: Any = ()) -> tuple[float, float]:
    """Of runs in the order they were made, less any far from the rest, and of the values `kept`."""
    if len(finite := y[np.isfinite(y)]) < 4:
        return -np.inf, np.inf
    # A search that has converged has many like runs, so its first half is the better measure of their spread.
    quartiles = np.array([np.quantile(part, [0.25, 0.75]) for part in (finite, finite[: max(len(finite) // 2, 5)])])
    lower, upper = quartiles.min(), quartiles.max()
    reach = FENCE * (upper - lower) or np.inf
    usual = np.append(finite[(finite >= lower - reach) & (finite <= upper + reach)], kept)
    return usual.min(), usual.max()


def zoom(set_limits: Callable[[float, float], Any], y: Array, kept: Any = ()) -> None:
    """Limit an axis to the `usual_range`, if some runs lie beyond it."""
    low, high = usual_range(y, kept)
    if ((y < low) | (y > high)).any():
        set_limits(low - 0.06 * (high - low), high + 0.08 * (high - low))


def pareto(objectives: Array, front: Array, names: Sequence[str], ax: Any = None) -> Any:
    """Runs at the target level (n, 2 or 3), with the rows `front` marked. A third objective is the colour."""
    ax = axes_or_new(ax)
    ax.scatter(objectives[:, 0], objectives[:, 1], s=14, color="0.7", label="runs at the target")
    colours = {"c": front[:, 2]} if front.shape[1] > 2 else {"color": level_colour(0, 1)}
    marks = ax.scatter(front[:, 0], front[:, 1], s=40, label="Pareto front", **colours)
    if front.shape[1] > 2:
        ax.figure.colorbar(marks, ax=ax, label=plain(names[2]))
    zoom(ax.set_xlim, objectives[:, 0], front[:, 0])
    zoom(ax.set_ylim, objectives[:, 1], front[:, 1])
    ax.set(xlabel=plain(names[0]), ylabel=plain(names[1]))
    ax.legend()
    return ax
