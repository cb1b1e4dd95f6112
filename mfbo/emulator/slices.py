"""An emulator's pictures: cuts along each input, a whole curve, and the target against each cheap level."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.emulator.fitted import Fitted
from mfbo.gp.training import NUMBER, numbered
from mfbo.plots.agreement import Pairing, level_against_level
from mfbo.plots.curve import curve_with_band
from mfbo.plots.slices import Curve, Slice, slices
from mfbo.space import Categorical

MOST_PANELS = 12


def _column(emulator: Fitted, output: str | None) -> int:
    return 0 if output is None else emulator.outputs.index(checks.one_of("output", output, emulator.outputs))


def plot_levels(emulator: Fitted, output: str | None) -> Any:
    column, fidelities, space = _column(emulator, output), emulator.fidelities, emulator.space
    posterior, training, target = emulator.fit.outputs[column], emulator.training.output(column), fidelities.target
    if not target:
        raise ValueError("plot_levels compares levels, but this emulator has only one.")
    features = space.features(space.sample(1000, np.random.default_rng(0)))
    top, means = training.rows(training.levels == target), posterior.mean(features, target)
    pairings = [
        Pairing(
            fidelities.label(level), posterior.mean(features, level), means, posterior.mean(top.x, level), top.y[:, 0]
        )
        for level in ([0, 0.5] if fidelities.continuous else fidelities.levels[:-1])
    ]
    return level_against_level(pairings, fidelities.label(target), emulator.outputs[column])


def plot_curve(emulator: Fitted, x: Any, output: str | None, along: Any, ax: Any) -> Any:
    vectors = {NUMBER.sub("", emulator.outputs[own.start]).rstrip("[]_ "): own for own in numbered(emulator.outputs)}
    if not vectors:
        raise ValueError("plot_curve needs a vector output, such as volts[0], volts[1], ...; use plot for a number.")
    name, fidelities = checks.one_of("output", output or next(iter(vectors)), vectors), emulator.fidelities
    columns, features = vectors[name], emulator.space.features(emulator.space.parse(x))
    along = np.arange(len(columns)) if along is None else np.asarray(along)
    if len(features) != 1:
        raise ValueError(f"x must be one point, not {len(features)}.")
    if along.shape != (len(columns),):
        raise ValueError(f"along must have a value for each of the {len(columns)} entries, not shape {along.shape}.")
    levels: list[Any] = []
    for level in [0, 1] if fidelities.continuous else fidelities.levels:
        band = emulator.fit.quantiles(features, level, np.array([0.025, 0.975]), emulator.nuggets(level) > 0)
        levels.append((fidelities.label(level), emulator.fit.mean(features, level)[0, columns], *band[:, 0, columns]))
    return curve_with_band(ax, along, name, levels)


def plot_slices(emulator: Fitted, through: Any, output: str | None, inputs: Sequence[str] | None) -> Any:
    space, runs, fidelities = emulator.space, emulator.runs, emulator.fidelities
    column = _column(emulator, output)
    posterior, known = emulator.fit.outputs[column], np.isfinite(runs.outputs[:, column])
    features = space.features(runs.values)
    if through is None:
        at_target = np.flatnonzero(known & (runs.levels == runs.levels[known].max()))
        centre = runs.values[at_target[np.linalg.norm(features[at_target] - 0.5, axis=1).argmin()]]
    else:
        centre = space.parse(through)[0]
    shown = np.array([0, 0.5, 1] if fidelities.continuous else fidelities.levels)
    nearest = shown[np.abs(runs.levels[:, None] - shown).argmin(axis=1)]
    free = [name for name, varies in zip(space.names, space.free, strict=True) if varies]
    panels = []
    for name in free[:MOST_PANELS] if inputs is None else [inputs] if isinstance(inputs, str) else inputs:
        j = space.names.index(checks.one_of("inputs", name, space.names))
        variable = space.variables[j]
        grid = np.unique(variable.from_unit(np.linspace(0.001, 0.999, 300)))
        line = np.tile(centre, (len(grid), 1))
        line[:, j] = grid
        away = np.linalg.norm((features - space.features(centre[None]))[:, space.owners != j], axis=1)
        curves = []
        for level in shown:
            quantiles = posterior.run_quantiles if emulator.nuggets(level)[column] else posterior.quantiles
            low, high = quantiles(space.features(line), level, np.array([0.025, 0.975]))
            rows = known & (nearest == level)
            curves.append(
                Curve(
                    fidelities.label(level),
                    posterior.mean(space.features(line), level),
                    low,
                    high,
                    runs.values[rows, j],
                    runs.outputs[rows, column],
                    np.exp(-4 * away[rows]),
                )
            )
        ticks = [str(choice) for choice in variable.choices] if isinstance(variable, Categorical) else None
        panels.append(Slice(name, grid, curves, getattr(variable, "log", False), ticks))
    return slices(panels, emulator.outputs[column])
