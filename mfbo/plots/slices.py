"""Each level's posterior along one input at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.plots.style import grid, level_colour, level_name, plain

#: More of one level's runs than this would bury the curves.
MOST_RUNS = 200
#: Runs that are less near to a slice than this do not widen its axis.
NEAR = 0.25


@dataclass(frozen=True, eq=False)
class Curve:
    """One level along a slice, with its runs and how near each lies to the slice, from 0 to 1."""

    label: Any
    mean: Array
    low: Array
    high: Array
    run_x: Array
    run_y: Array
    nearness: Array


@dataclass(frozen=True, eq=False)
class Slice:
    name: str
    x: Array
    curves: Sequence[Curve]
    log: bool = False
    #: The names of a category's choices.
    ticks: Sequence[str] | None = None


def slices(panels: Sequence[Slice], output: str) -> Any:
    """One axes for one panel, or an array of them. Runs fade with their distance from the slice."""
    axes = grid(len(panels), sharey=True)
    for ax, panel in zip(axes, panels, strict=True):
        ax.set(xlabel=plain(panel.name), xscale="log" if panel.log else "linear")
        for position, curve in enumerate(panel.curves):
            colour, label = (
                level_colour(position, len(panel.curves)),
                level_name(curve.label, target=0 < position == len(panel.curves) - 1),
            )
            if panel.ticks is None:
                ax.plot(panel.x, curve.mean, color=colour, label=label)
                ax.fill_between(panel.x, curve.low, curve.high, color=colour, alpha=0.15, linewidth=0)
            else:
                reach = np.abs([curve.mean - curve.low, curve.high - curve.mean])
                ax.errorbar(panel.x, curve.mean, reach, fmt="_", markersize=16, color=colour, capsize=4, label=label)
                ax.set_xticks(panel.x, [plain(tick) for tick in panel.ticks])
            if len(curve.run_x):
                _draw_runs(ax, curve, colour)
        if ax.get_subplotspec().is_first_col():
            ax.set_ylabel(plain(output))
    _leave_out_far_runs(axes[0], [curve for panel in panels for curve in panel.curves])
    axes[0].legend()
    return axes[0] if len(axes) == 1 else axes


def _draw_runs(ax: Any, curve: Curve, colour: str) -> None:
    # Ties are broken at random, since with one input all runs are equally near, and they may be in order.
    order = np.lexsort((np.random.default_rng(0).random(len(curve.run_x)), -curve.nearness))
    shown, many = np.sort(order[:MOST_RUNS]), len(order) > MOST_RUNS
    alpha = np.clip(curve.nearness[shown], 0.08, 1)
    ax.scatter(curve.run_x[shown], curve.run_y[shown], 6 if many else 18, colour, alpha=alpha, zorder=1 if many else 3)


def _leave_out_far_runs(ax: Any, curves: Sequence[Curve]) -> None:
    values = np.concatenate([[*curve.low, *curve.high, *curve.run_y[curve.nearness >= NEAR]] for curve in curves])
    if len(values := values[np.isfinite(values)]) and (margin := 0.06 * np.ptp(values)) > 1e-9 * np.abs(values).max():
        ax.set_ylim(values.min() - margin, values.max() + margin)
