"""Cross-validation: predict each run at the target level from a model that never saw it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array, stream
from mfbo.emulator.fitted import Fitted
from mfbo.emulator.slices import plot_levels
from mfbo.fidelities import Fidelities
from mfbo.gp.posterior import widened
from mfbo.gp.training import Training, usable_rows
from mfbo.models.base import Fit, Model
from mfbo.plots.agreement import predicted_against_true
from mfbo.plots.style import grid
from mfbo.threads import threads_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A number for one output, and a dict by name for several.
ByOutput = float | dict[str, float]
ENDS = np.array([0.025, 0.975])
MOST_PANELS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """How well held-out runs were predicted. Each figure is a number, or for several outputs a dict by name.

    Parameters
    ----------
    table
        A row per held-out run and output: its inputs, then `run_output`, `run_observed`, `run_predicted`, the ends
        `run_low` and `run_high` of its 95% interval, and `run_alone`, its prediction from the target level alone.
    folds
        How many there were.
    emulator
        The one that was validated.

    Examples
    --------
    >>> x = np.linspace(0, 1, 12)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x], [np.sin(5 * x)]), mfbo.models.CoKriging())
    >>> bool(emulator.cross_validate(folds=4).r2 > 0.8)
    True
    """

    table: pd.DataFrame
    folds: int
    emulator: Fitted

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per output."""
        rows = {}
        for name, own in self.table.groupby("run_output", sort=False):
            observed = own.run_observed.to_numpy()
            error, alone, spread = (
                _root_mean_square(observed - np.asarray(predicted))
                for predicted in (own.run_predicted, own.run_alone, observed.mean())
            )
            rows[name] = {
                "runs": len(own),
                "rmse": error,
                "r2": 1 - (error / spread) ** 2 if spread else np.nan,
                "coverage": own.run_observed.between(own.run_low, own.run_high).mean(),
                "gain": alone / error if error else np.nan,
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def _figure(self, name: str) -> ByOutput:
        figures = self.summary[name].to_dict()
        return next(iter(figures.values())) if len(self.emulator.outputs) == 1 else figures

    @property
    def rmse(self) -> ByOutput:
        """The root mean square error, in the output's units."""
        return self._figure("rmse")

    @property
    def r2(self) -> ByOutput:
        """The share of the runs' variance that was predicted."""
        return self._figure("r2")

    @property
    def coverage(self) -> ByOutput:
        """The share of runs inside their 95% interval, which includes observation noise."""
        return self._figure("coverage")

    @property
    def gain(self) -> ByOutput:
        """The error without the cheap levels over the error with them; above 1 they help. NaN if there are none."""
        return self._figure("gain")

    def __repr__(self) -> str:
        lines = [
            f"{row.Index}: rmse {row.rmse:.3g}, r2 {row.r2:.4g}, {row.coverage:.0%} of {row.runs} runs within 95% "
            "intervals" + (f", gain {row.gain:.3g} over the target level alone" if np.isfinite(row.gain) else "")
            for row in self.summary.itertuples()
        ]
        return "\n  ".join([f"Validation of {self.emulator.model!r} in {self.folds} folds", *lines])

    def plot(self, output: str | None = None) -> "Axes | Array":
        """Draw predicted against observed values.

        Parameters
        ----------
        output
            Its name. By default, the first twelve.

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray
            A panel for each output.
        """
        known = list(self.summary.index)
        names = known[:MOST_PANELS] if output is None else [checks.one_of("output", output, known)]
        axes = grid(len(names))
        for ax, name in zip(axes, names, strict=True):
            own = self.table[self.table.run_output == name]
            columns = own[["run_observed", "run_predicted", "run_low", "run_high", "run_alone"]].to_numpy().T
            predicted_against_true(ax, *columns, title=f"{name}: rmse {self.summary.rmse[name]:.3g}")  # type: ignore[misc]
        return axes[0] if len(axes) == 1 else axes

    def plot_levels(self, output: str | None = None) -> "Axes | Array":
        """Draw the target against each cheap level at the same points, which shows how they are linked.

        Parameters
        ----------
        output
            Its name. By default, the first.

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray
            A panel for each cheap level.
        """
        return plot_levels(self.emulator, output)


def _root_mean_square(errors: Array) -> float:
    return float(np.hypot.reduce(np.abs(errors)) / np.sqrt(len(errors)))


def cross_validate(emulator: Fitted, folds: int | None, seed: int, default: Callable[[Training], Model]) -> Validation:
    """`default` gives the model of the target level alone, when the emulator's own needs several levels."""
    training, space = emulator.training, emulator.space
    judged = training.levels >= _lowest_judged(training)
    # Repeats of one point are held out together, or each would give the others away.
    places = np.unique(training.x[judged], axis=0, return_inverse=True)[1].ravel()
    count = int(places.max()) + 1
    for name, column in zip(emulator.outputs, training.y[judged].T, strict=True):
        if (found := len(np.unique(places[~np.isnan(column)]))) < 2:
            raise ValueError(
                f"cross_validate needs runs of {name!r} at 2 or more points of the target level, not {found}."
            )
    folds = min((count if count <= 10 else 5) if folds is None else checks.whole("folds", folds, 2), count)
    fold = np.full(len(training), -1)
    fold[judged] = _dealt(places, ~np.isnan(training.y[judged]), stream(seed, "folds")) % folds
    forecasts = np.full((4, *training.y.shape), np.nan)
    with threads_for(len(training)):
        for k in range(folds):
            held, rng = fold == k, stream(seed, "fold", k)
            if np.isnan(training.y[judged & ~held]).all(axis=0).any():
                raise ValueError(f"With folds={folds}, one fold holds every run of an output: use more folds.")
            forecasts[:3, held] = _forecast(emulator.model.fit(training.rows(~held), rng), training.rows(held))
            if not judged.all():
                top = training.rows(judged & ~held)
                top = replace(top, levels=np.zeros(len(top)), fidelities=Fidelities((0,)))
                fit = _fit_alone(emulator.model, top, rng, default)
                forecasts[3, held] = fit.moments(training.x[held], 0)[0]
    rows, columns = np.nonzero(judged[:, None] & ~np.isnan(training.y))
    values = emulator.runs.values[usable_rows(emulator.runs, training.stochastic)]
    table = space.columns(values[rows]) | {
        "run_output": np.array(emulator.outputs)[columns],
        "run_observed": training.y[rows, columns],
        **dict(zip(("run_predicted", "run_low", "run_high", "run_alone"), forecasts[:, rows, columns], strict=True)),
    }
    return Validation(pd.DataFrame(table), folds, emulator)


def _lowest_judged(training: Training) -> float:
    """The target; for a continuous fidelity with few runs there, the level above which the best quarter lie."""
    target = training.fidelities.target
    if not training.fidelities.continuous or np.count_nonzero(training.levels == target) >= 5:
        return target
    return float(np.quantile(training.levels, 0.75, method="lower"))


def _dealt(places: Array, known: Array, rng: np.random.Generator) -> Array:
    """A random rank for each row's place. Places with the same outputs are neighbours, so folds share them out."""
    patterns = np.zeros((places.max() + 1, known.shape[1]), bool)
    np.logical_or.at(patterns, places, known)
    return np.argsort(np.lexsort((rng.random(len(patterns)), *patterns.T)))[places]


def _fit_alone(model: Model, top: Training, rng: np.random.Generator, default: Callable[[Training], Model]) -> Fit:
    try:
        model.check(top.space, top.fidelities)
        return model.fit(top, rng)
    except ValueError:
        return default(top).fit(top, rng)


def _forecast(fit: Fit, held: Training) -> Array:
    """(3, n, outputs): means, and the ends of the 95% intervals of new runs."""
    result = np.empty((3, *held.y.shape))
    for level in np.unique(held.levels):
        rows = held.levels == level
        x, known = held.x[rows], held.noise_std[rows]
        result[0, rows] = fit.moments(x, level)[0]
        result[1:, rows] = fit.quantiles(x, level, ENDS, np.ones(len(fit), bool))
        if not np.isnan(known).all():
            own = widened(partial(fit.quantiles, x, level, noisy=np.zeros(len(fit), bool)), ENDS, known)
            result[1:, rows] = np.where(np.isnan(known), result[1:, rows], own)
    return result
