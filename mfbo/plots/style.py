"""What all plots share."""

import textwrap
from typing import Any

# Okabe and Ito's colours, which colour-blind readers can tell apart. The target takes the first.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
#: Characters that fit along a panel's side.
LABEL_WIDTH = 36


def level_colour(position: int, count: int) -> str:
    """The colour of the level at `position` among `count`, cheapest first."""
    return COLOURS[(count - 1 - position) % len(COLOURS)]


def plain(text: Any) -> str:
    """A user's text, which matplotlib must not read as mathematics. A long formula is wrapped, and then cut."""
    return textwrap.fill(str(text), LABEL_WIDTH, max_lines=2, placeholder=" ...").replace("$", r"\$")


def level_name(label: Any, target: bool = False) -> str:
    """A name speaks for itself. A number does not say whether it is the `target`."""
    if isinstance(label, str):
        return plain(label)
    setting = f"{label:.4g}" if isinstance(label, float) else plain(label)
    return f"fidelity {setting}{' (target)' if target else ''}"


def grid(count: int, columns: int = 3, **options: Any) -> Any:
    """A flat array of `count` axes on a new figure."""
    import matplotlib.pyplot as plt

    columns = min(count, columns)
    rows = -(-count // columns)
    size = (6.4, 4.2) if count == 1 else (4.0 * columns, 3.2 * rows)
    axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, **options)[1].ravel()
    for unused in axes[count:]:
        unused.remove()
    return axes[:count]


def axes_or_new(ax: Any) -> Any:
    return grid(1)[0] if ax is None else ax
