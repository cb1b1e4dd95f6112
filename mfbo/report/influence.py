"""How much each input matters: Sobol indices, and cuts through the emulator."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.stats import qmc

from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.estimators.sensitivity import partial_variances, swapped
from mfbo.plots.progress import zoom
from mfbo.report import figures
from mfbo.report.blocks import Block, Grid, Paragraph
from mfbo.space import Pool
from mfbo.tasks.calibrate import CalibrationResult
from mfbo.tasks.integrate import IntegrationResult
from mfbo.tasks.optimize import OptimizationResult
from mfbo.tasks.result import Result

#: The most outputs and inputs that are drawn.
MOST_OUTPUTS, MOST_INPUTS = 3, 6
#: The most predictions that go into one output's indices.
PREDICTIONS = 20_000


def influence_blocks(result: Result) -> Iterator[Block]:
    study = result.study
    at_target = sum(e.ok.sum() for e in study.everything if e.request.level == study.fidelities.target)
    if at_target < 2 or not study.space.free.any():
        yield Paragraph("It takes two successful runs at the target, and an input that varies, to say.")
        return
    if isinstance(result, CalibrationResult) and result.method == "mlda":
        yield Paragraph("The chains' runs crowd into the posterior, so they do not show this over the whole prior.")
        return
    emulator, best = result.emulator, result.x if isinstance(result, OptimizationResult) else None
    through = best[len(best) // 2] if isinstance(best, list) else best
    # Runs follow a posterior, and a pool's columns do not vary apart, so neither has shares of variance.
    ranked = (
        not isinstance(study.space, Pool)
        and int(study.space.free.sum()) > 1
        and not isinstance(result, CalibrationResult)
    )
    centre = "a central run" if through is None else "the answer"
    yield Paragraph(
        "The bars give each input's share of an output's variance, if the inputs vary independently. "
        * ranked
        + f"The curves show the emulator along one input at a time, through {centre}, "
        "with 95% intervals. Runs fade with their distance from the cut."
    )
    for name in emulator.outputs[:MOST_OUTPUTS]:
        inputs = [own for own, free in zip(study.space.names, study.space.free, strict=True) if free]
        if ranked:
            indices = _indices(result, emulator, name).loc[inputs].sort_values("total", ascending=False)
            inputs = list(indices.index)
            yield figures.picture(figures.shares_of_variance(indices, name), f"How much each input moves {name}")
            if "total_low" in indices:
                yield Grid(_with_intervals(indices, name))
        axes = np.ravel(np.asarray(emulator.plot(through, name, inputs[:MOST_INPUTS])))
        zoom(axes[0].set_ylim, emulator.runs.outputs[:, emulator.outputs.index(name)])
        yield figures.picture(axes, f"{name} along each input")


def _indices(result: Result, emulator: Emulator, output: str) -> pd.DataFrame:
    """An integration's own; otherwise those of the emulator's mean, for independent inputs."""
    if isinstance(result, IntegrationResult) and np.isfinite(result.mean).all():
        # Correlated inputs have none.
        with suppress(ValueError):
            return result.sobol_indices(output=output)
    space, posterior = emulator.space, emulator.fit.outputs[emulator.outputs.index(output)]
    count = 1 << max(PREDICTIONS // (space.dim + 2), 64).bit_length() - 1
    unit = qmc.Sobol(2 * space.dim, seed=result.study.rng("influence")).random(count)
    first, second = map(space.from_unit, np.hsplit(unit, 2))

    def mean(values: Array) -> Array:
        return posterior.mean(space.features(values), emulator.fidelities.target)

    parts, whole = partial_variances(
        mean(first), mean(second), swapped(mean, first, second, [[j] for j in range(space.dim)])
    )
    return pd.DataFrame(np.clip(parts.T / (whole or 1.0), 0, 1), index=list(space.names), columns=["first", "total"])


def _with_intervals(indices: pd.DataFrame, output: str) -> pd.DataFrame:
    def written(kind: str) -> list[str]:
        rows = indices[[kind, f"{kind}_low", f"{kind}_high"]].to_numpy()
        return ["{:.1%} ({:.1%} to {:.1%})".format(*row) for row in rows]

    return pd.DataFrame(
        {"input": indices.index, f"share of {output} alone": written("first"), "in all": written("total")}
    )
