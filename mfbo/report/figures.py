"""The report's pictures, each as an image inside the page."""

import base64
import io
import warnings
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from mfbo.plots.style import grid, level_colour, plain
from mfbo.records import RunTable
from mfbo.report.agreement import Agreement, groups
from mfbo.report.blocks import Picture
from mfbo.tasks.study import Study

MOST_POINTS = 3000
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


def outputs_against_cost(study: Study, runs: RunTable, names: tuple[str, ...]) -> Any:
    group, labels = groups(study, runs.levels)
    cost, axes = np.cumsum(runs.costs), grid(len(names))
    for column, ax in enumerate(axes):
        for position, label in enumerate(labels):
            rows = np.flatnonzero((group == position) & runs.ok)
            if len(rows := rows[:: len(rows) // MOST_POINTS + 1]):
                colour, size = level_colour(position, len(labels)), 16 if len(runs.ok) < 500 else 4
                ax.scatter(cost[rows], runs.outputs[rows, column], s=size, color=colour, label=plain(label))
        ax.set(xlabel="cost", ylabel=plain(names[column]))
    axes[0].legend()
    return axes


def cheap_against_target(agreements: list[Agreement]) -> Any:
    axes = grid(len(agreements))
    for ax, pairs in zip(axes, agreements, strict=True):
        ax.scatter(pairs.cheap, pairs.target, s=16, color=level_colour(0, 2))
        ax.axline((pairs.target[0], pairs.target[0]), slope=1, color="0.6", linewidth=1, label="equal")
        where = plain(f"{pairs.output} at {pairs.label}")
        ax.set(xlabel=where + " (emulated)" * pairs.emulated, ylabel=plain(f"{pairs.output} at the target"))
    axes[0].legend()
    return axes
