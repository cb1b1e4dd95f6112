"""The report's pictures, each as an image inside the page."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from mfbo.plots.progress import runs_against_cost
from mfbo.plots.style import grid, level_colour, plain
from mfbo.records import RunTable
from mfbo.report.agreement import Agreement, groups
from mfbo.report.blocks import Picture
from mfbo.store.differences import limit_text
from mfbo.tasks.study import Study

MOST_POINTS, MOST_BARS = 3000, 15
DOTS_PER_INCH = 160


def picture(drawn: Any, description: str) -> Picture:
    """Of the figure that holds `drawn`, which is then closed."""
    figure, file = np.ravel(drawn)[0].figure, io.BytesIO()
    with warnings.catch_warnings():
        # The tables show any name that the font cannot.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
    plt.close(figure)
    return Picture(base64.b64encode(file.getvalue()).decode(), description, round(figure.get_figwidth() * 100))


def outputs_against_cost(study: Study, runs: RunTable, names: tuple[str, ...], limits: Mapping[str, Any]) -> Any:
    """With what `limits` rule out in grey."""
    group, labels = groups(study, runs.levels)
    cost, axes = np.cumsum(runs.costs), grid(len(names))
    by_group = (np.flatnonzero((group == position) & runs.ok) for position in range(len(labels)))
    rows = np.concatenate([own[:: len(own) // MOST_POINTS + 1] for own in by_group])
    for y, name, ax in zip(runs.outputs[rows].T, names, axes, strict=True):
        ends = np.array(limits.get(name, (-np.inf, np.inf)))
        runs_against_cost(cost[rows], y, group[rows], labels, name, ax, kept=ends[np.isfinite(ends)])
        for end in ends[np.isfinite(ends)]:
            ax.axhline(end, color="0.3", linewidth=1, linestyle="--")
        ax.set_ylim(edges := ax.get_ylim())
        for end, edge in zip(ends, edges, strict=True):
            if np.isfinite(end):
                ax.axhspan(end, edge, color="0.5", alpha=0.15, linewidth=0)
        if name in limits:
            ax.set_title(plain(f"must be {limit_text(limits[name])}"), fontsize="medium")
    axes[0].legend()
    return axes


def shares_of_variance(indices: pd.DataFrame, output: str) -> Any:
    indices, (ax,) = indices[:MOST_BARS], grid(1)
    ax.figure.set_figheight(1.1 + 0.28 * len(indices))
    positions = -np.arange(len(indices))
    ax.barh(positions, indices["total"], color=level_colour(0, 2), alpha=0.35, label="with interactions")
    ax.barh(positions, np.minimum(indices["first"], indices["total"]), color=level_colour(0, 2), label="alone")
    ax.set_yticks(positions, [*map(plain, indices.index)])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=plain(f"share of the variance of {output}"), xlim=(0, 1))
    ax.legend(loc="lower right")
    return ax


def cheap_against_target(agreements: list[Agreement]) -> Any:
    axes = grid(len(agreements))
    for ax, pairs in zip(axes, agreements, strict=True):
        ax.scatter(pairs.cheap, pairs.target, s=16, color=level_colour(0, 2))
        ax.axline((pairs.target[0], pairs.target[0]), slope=1, color="0.6", linewidth=1, label="equal")
        where = plain(f"{pairs.output} at {pairs.label}")
        ax.set(xlabel=where + " (emulated)" * pairs.emulated, ylabel=plain(f"{pairs.output} at the target"))
    axes[0].legend()
    return axes
