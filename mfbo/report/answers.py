"""A result's answer as tables. A task that has none here is shown by the lines of its `answer`."""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any, cast

import numpy as np
import pandas as pd

from mfbo.report.blocks import Block, Definitions, Grid, Paragraph
from mfbo.report.figures import picture
from mfbo.report.statistics import statistics_of
from mfbo.simulators.external import inputs_by_name
from mfbo.space import Pool
from mfbo.store.differences import limit_text, variable_text
from mfbo.tasks.calibrate import CalibrationResult
from mfbo.tasks.emulate import EmulationResult
from mfbo.tasks.integrate import IntegrationResult
from mfbo.tasks.optimize import OptimizationResult
from mfbo.tasks.result import Result

#: The most outputs that get tables of their own, and that one table lists.
MOST_TABLES, MOST_LISTED = 6, 30
#: Beyond this many values, refitting for a cross-validation would take too long.
MOST_VALIDATED = 300
INTERVAL = {"low": "95% from", "high": "to"}


def _lines(lines: dict[str, Any]) -> Iterator[Block]:
    if lines:
        yield Definitions(lines)


@singledispatch
def answer_blocks(result: Result) -> Iterator[Block]:
    lines = result.answer() | result.insights()
    yield Definitions(lines) if lines else Paragraph("There is none yet.")


@answer_blocks.register
def _optimum(result: OptimizationResult) -> Iterator[Block]:
    lines, (senses, limits) = result.answer(), result.aims
    if not result.feasible:
        yield Definitions(lines)
        yield from _lines({f"limit on {name}": limit_text(ends) for name, ends in limits.items()})
    elif len(senses) > 1:
        front = result.pareto.iloc[np.argsort(np.asarray(result.fun)[:, 0])]
        aims = [f"{sense}imise {name}" for name, sense in senses.items()]
        aims += [f"keep {name} {limit_text(ends)}" for name, ends in limits.items()]
        yield Paragraph(
            f"The aim is to {', '.join(aims)}. No feasible run at the target beats any of these {len(front)}."
        )
        yield Grid(front[[name for name in front if not name.startswith("run_") or name in ("run_id", "run_label")]])
    else:
        yield Grid(_outputs_table(result, senses, limits))
        yield Grid(_inputs_table(result))
    shown = ["against x0", *(["x"] if result.feasible and isinstance(result.study.space, Pool) else [])]
    yield from _lines({name: lines[name] for name in shown if name in lines} | result.insights())


def _outputs_table(result: OptimizationResult, senses: dict[str, str], limits: dict[str, Any]) -> pd.DataFrame:
    intervals, holding = result.output_intervals(), set(result.limiting.query("kind == 'constraint'")["name"])
    rows, outputs = [], cast(dict[str, float], result.outputs)
    for name in [*dict.fromkeys([*senses, *limits, *outputs])][:MOST_LISTED]:
        aim = [f"{senses[name]}imise"] if name in senses else []
        aim += [limit_text(limits[name])] if name in limits else []
        low, high = intervals.get(name, (np.nan, np.nan))
        interval = f"{low:.6g} to {high:.6g}" if low < high else ""
        rows.append((name, outputs[name], interval, ", ".join(aim), "holds the answer back" * (name in holding)))
    return _without_empty(pd.DataFrame(rows, columns=["output", "value", "95% interval", "aim or limit", "remark"]))


def _inputs_table(result: OptimizationResult) -> pd.DataFrame:
    space, bounds = result.study.space, result.limiting.query("kind == 'bound'")
    sides, x = dict(zip(bounds["name"], bounds["side"], strict=True)), inputs_by_name(result.x)
    rows = [
        (
            name,
            f"{x[name]:.6g}" if isinstance(x[name], float) else str(x[name]),
            variable_text(variable.describe()),
            f"held at its {sides[name]} bound" if name in sides else "",
        )
        for name, variable in zip(space.names, space.variables, strict=True)
        if name in x
    ]
    return _without_empty(pd.DataFrame(rows, columns=["input", "value", "range", "remark"]))


def _without_empty(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]


@answer_blocks.register
def _integral(result: IntegrationResult) -> Iterator[Block]:
    if np.isfinite(result.mean).all():
        tables = [statistics_of(result, name).assign(output=name) for name in result.outputs[:MOST_TABLES]]
        table = pd.concat(tables).rename_axis("statistic").reset_index().rename(columns=INTERVAL)
        yield Grid(table[["output", *table.columns.drop("output")]])
    yield Definitions(result.answer() | result.insights())
    yield _inputs_as_defined(result, "distribution")


@answer_blocks.register
def _posterior(result: CalibrationResult) -> Iterator[Block]:
    lines = result.answer()
    if not len(result.samples):
        yield Definitions(lines)
        return
    priors = dict(_inputs_as_defined(result, "prior").frame.to_numpy())
    table = result.summary(0.95).dropna(subset="mean")[["mean", "sd", "low", "high"]].rename(columns=INTERVAL)
    table = table.assign(prior=[priors.get(name, "") for name in table.index])
    yield Grid(table.rename_axis("input").reset_index())
    yield Definitions({name: text for name, text in lines.items() if name.removeprefix("- ") not in table.index})
    yield picture(result.plot(), "The posterior")
    if result.has_measurements:
        yield picture(result.plot_predictions(), "The calibrated simulator against the measurements")


@answer_blocks.register
def _accuracy(result: EmulationResult) -> Iterator[Block]:
    if result.error is None:
        yield Definitions(result.answer())
        return
    names = result.emulator.outputs
    errors, shares = (
        own if isinstance(own, dict) else {names[0]: own} for own in (result.error, result.relative_error)
    )
    rows = [(name, errors[name], f"{shares[name]:.2%}") for name in names[:MOST_LISTED]]
    yield Grid(pd.DataFrame(rows, columns=["output", "root mean square error", "as a share of its standard deviation"]))
    yield _inputs_as_defined(result, "range")
    training = result.emulator.training
    if (
        len(training) * len(names) <= MOST_VALIDATED
        and len(np.unique(training.x[training.levels == training.fidelities.target], axis=0)) > 2
    ):
        summary = result.emulator.cross_validate(folds=3).summary
        columns = {
            "rmse": "error when held out",
            "coverage": "share within 95% intervals",
            "gain": "gain from cheap levels",
        }
        yield Paragraph(
            "The target's runs, each held out and predicted. A gain above 1 means that the cheap levels paid."
        )
        yield Grid(summary[list(columns)].dropna(axis=1).rename(columns=columns).rename_axis("output").reset_index())


def _inputs_as_defined(result: Result, heading: str) -> Grid:
    described = result.study.space.describe()["variables"]
    return Grid(
        pd.DataFrame([(name, variable_text(own)) for name, own in described.items()], columns=["input", heading])
    )
