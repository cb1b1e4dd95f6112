"""The answer of a calibration."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from mfbo import checks
from mfbo.arrays import Array
from mfbo.models.base import State
from mfbo.plots import posterior
from mfbo.samplers.diagnostics import ess_bulk, ess_tail, mcse_mean, r_hat
from mfbo.samplers.inference_data import to_arviz
from mfbo.space import Categorical, PointsLike
from mfbo.tasks.calibrate.estimates import ParameterDraws
from mfbo.tasks.calibrate.likelihood import GaussianLikelihood
from mfbo.tasks.calibrate.problem import Problem
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study
from mfbo.threads import threads_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

#: Chains count as converged with an R-hat up to this, and at least so many effective samples.
MOST_R_HAT, LEAST_SAMPLES = 1.05, 100
#: The most inputs that a corner plot shows by default, and that `repr` lists.
MOST_SHOWN = 10


class CalibrationWarning(UserWarning):
    """A calibration's answer should not be trusted yet.

    Examples
    --------
    >>> import warnings
    >>> simulator = mfbo.Simulator(lambda x: 2 * x["rate"], 1, vectorized=True)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     posterior = mfbo.calibrate(simulator, {"rate": (0, 2)}, 1.0, noise_std=0.1, budget=1, seed=0)
    >>> caught[-1].category.__name__, posterior.converged
    ('CalibrationWarning', False)
    """


class CalibrationResult(Result):
    """The posterior of the inputs for the target level, which `mfbo.calibrate` returns. It is sampled when first read.

    Attributes
    ----------
    method
        "emulator" or "mlda".

    Examples
    --------
    >>> simulator = mfbo.Simulator(lambda x: 2 * x["rate"], 1, vectorized=True)
    >>> posterior = mfbo.calibrate(simulator, {"rate": (0, 2)}, 1.0, noise_std=0.1, budget=3000, seed=0)
    >>> round(float(posterior.samples["rate"].mean()), 1), posterior.converged
    (0.5, True)
    """

    def __init__(self, study: Study, problem: Problem, method: str, estimate: Callable[[], ParameterDraws]) -> None:
        super().__init__(study)
        self.method, self._problem, self._compute = method, problem, estimate

    @cached_property
    def _estimate(self) -> ParameterDraws:
        with threads_for(0):
            return self._compute()

    @cached_property
    def _flat(self) -> Array:
        return self._estimate.draws.reshape(-1, self._problem.dim)

    @cached_property
    def _numbers(self) -> pd.DataFrame:
        """The samples, with categories as their positions."""
        values = pd.DataFrame(self._problem.values(self._flat), columns=list(self.study.space.names))
        return values.assign(**self._problem.sizes(self._flat))

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row per draw, chain after chain. A column per input, then one per inferred noise or discrepancy."""
        space = self.study.space
        return pd.DataFrame(space.columns(self._problem.values(self._flat)) | self._problem.sizes(self._flat))

    @cached_property
    def _varying(self) -> list[str]:
        fixed = {name for name, free in zip(self.study.space.names, self.study.space.free, strict=True) if not free}
        return [name for name in self._numbers if name not in fixed]

    @cached_property
    def _checks(self) -> pd.DataFrame:
        draws = self._numbers[self._varying].to_numpy().reshape(self._estimate.draws.shape)
        columns = {statistic.__name__: statistic(draws) for statistic in (mcse_mean, ess_bulk, ess_tail, r_hat)}
        return pd.DataFrame(columns, index=self._varying)

    def interval(self, level: float = 0.9) -> pd.DataFrame:
        """Each input's central credible interval, which allows for the chains' finite length.

        The i-th of n independent draws has a share i / (n + 1) of the distribution below it, on average. So with few
        effective samples, the ends lie further out than the samples' own quantiles.

        Parameters
        ----------
        level
            The probability that an interval holds.

        Returns
        -------
        pandas.DataFrame
            A row per input, with its `low` and `high` ends.
        """
        tail = (1 - checks.probability("level", level)) / 2
        counts = self._checks[["ess_bulk", "ess_tail"]].min(axis=1).reindex(self._numbers.columns).clip(lower=2)
        tails = ((tail * (counts + 1) - 1) / (counts - 1)).clip(lower=0).fillna(tail)
        ends = {name: self._numbers[name].quantile([own, 1 - own]).to_numpy() for name, own in tails.items()}
        return pd.DataFrame(ends, index=["low", "high"]).T

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Describe each input's posterior.

        Parameters
        ----------
        level
            The probability that each interval holds.

        Returns
        -------
        pandas.DataFrame
            A row per input: `mean`, `sd`, `median`, the central interval's `low` and `high`, and ArviZ's
            `mcse_mean`, `ess_bulk`, `ess_tail` and `r_hat`.
        """
        numbers, space = self._numbers, self.study.space
        table = pd.DataFrame({"mean": numbers.mean(), "sd": numbers.std(), "median": numbers.median()})
        table = table.join(self.interval(level))
        # Categories have no mean: count them in `samples`.
        table.loc[[n for n, v in zip(space.names, space.variables, strict=True) if isinstance(v, Categorical)]] = np.nan
        return table.join(self._checks)

    @property
    def diagnostics(self) -> State:
        """The emulator's error and components, or the chains' acceptance, levels, subchains and burn-in."""
        return dict(self._estimate.details)

    @cached_property
    def _convergence_warnings(self) -> list[str]:
        warnings = list(self._estimate.warnings)
        if len(self._flat):
            # The samplers' own coordinates show a stuck chain even where a discrete input takes one value.
            worst = max(r_hat(self._estimate.draws).max(), self._checks["r_hat"].max())
            samples = min(ess_bulk(self._estimate.draws).min(), self._checks["ess_bulk"].min())
            if not (worst <= MOST_R_HAT and samples >= LEAST_SAMPLES):
                warnings.append(
                    f"The chains have not converged: R-hat is {worst:.3g} (it should be at most {MOST_R_HAT}), with "
                    f"{samples:.0f} effective samples (at least {LEAST_SAMPLES}). Raise the budget."
                )
        return warnings

    @property
    def converged(self) -> bool:
        """Whether the chains agree, and any emulator behind the samples is sure enough."""
        return not self._convergence_warnings

    @cached_property
    def warnings(self) -> list[str]:
        """Every reason not to trust the samples, as sentences."""
        likelihood = self._problem.likelihood
        if not len(self._flat) or not isinstance(likelihood, GaussianLikelihood):
            return list(self._convergence_warnings)
        z, outputs = self._predicted
        misfit = (likelihood.residuals(outputs) ** 2 / likelihood.variances(z)).sum(axis=1).min()
        if misfit < stats.chi2.isf(1e-5, outputs.shape[1]):
            return list(self._convergence_warnings)
        return [
            *self._convergence_warnings,
            f"The best sample misses the measurements by {np.sqrt(misfit / outputs.shape[1]):.3g} standard deviations "
            "of the noise: check the prior and noise_std, or allow for a discrepancy.",
        ]

    @cached_property
    def _predicted(self) -> tuple[Array, Array]:
        rows = self.study.rng("predicted").integers(len(self._sampled()), size=1000)
        return self._flat[rows], self._estimate.outputs(rows)

    def _sampled(self) -> Array:
        if not len(self._flat):
            raise ValueError(self._estimate.warnings[0])
        return self._flat

    @property
    def has_measurements(self) -> bool:
        """Whether there are any to predict, which a `log_likelihood` hides."""
        return isinstance(self._problem.likelihood, GaussianLikelihood)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per measurement: `observed`, the simulator's `mean` and `sd`, and 90% limits for a new measurement."""
        likelihood, (z, outputs) = self._problem.gaussian, self._predicted
        errors = np.sqrt(likelihood.variances(z)) * self.study.rng("errors").standard_normal(outputs.shape)
        low, high = np.quantile(likelihood.outputs(likelihood.residuals(outputs) + errors), [0.05, 0.95], axis=0)
        columns = {"mean": outputs.mean(axis=0), "sd": outputs.std(axis=0), "low": low, "high": high}
        measurements = likelihood.measurements
        return pd.DataFrame({"observed": measurements.values, **columns}, index=list(measurements.names))

    def to_arviz(self) -> "DataTree":
        """The samples for ArviZ, by chain. Categories are their positions.

        Returns
        -------
        xarray.DataTree
            Or, before ArviZ 1, an `arviz.InferenceData`.
        """
        shape, likelihood = self._estimate.draws.shape[:2], self._problem.likelihood
        self._sampled()
        posterior = {name: column.to_numpy().reshape(shape) for name, column in self._numbers.items()}
        return to_arviz(
            posterior, likelihood.measurements.values if isinstance(likelihood, GaussianLikelihood) else None
        )

    def plot(self, inputs: Sequence[str] | None = None, truth: PointsLike | None = None) -> Array:
        """Draw a corner plot of the samples.

        Parameters
        ----------
        inputs
            The names of those to show. By default the first ten.
        truth
            A point to mark.

        Returns
        -------
        numpy.ndarray
            The axes, a row and a column for each input.
        """
        self._sampled()
        names = self._varying[:MOST_SHOWN] if inputs is None else [inputs] if isinstance(inputs, str) else list(inputs)
        for name in names:
            checks.one_of("inputs", name, self._numbers.columns)
        if truth is not None:
            known = dict(truth) if isinstance(truth, Mapping) else {}
            known |= zip(self.study.space.names, self.study.space.parse(truth)[0], strict=True)
            truth = np.array([known.get(name, np.nan) for name in names])
        return posterior.corner(self._numbers[names].to_numpy(), names, truth)

    def plot_predictions(self, ax: "Axes | None" = None) -> "Axes":
        """Plot `predictions` against the measurements.

        Parameters
        ----------
        ax
            Where to draw. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.
        """
        table = self.predictions
        observed, mean, low, high = table[["observed", "mean", "low", "high"]].to_numpy().T
        return posterior.predictions(list(table.index), observed, mean, low, high, ax)

    def headline(self) -> str:
        return self.method

    def answer(self) -> dict[str, object]:
        lines: dict[str, object] = {"method": self.method}
        if len(self._flat):
            table = self.summary()
            for name in self._varying[:MOST_SHOWN]:
                mean, sd, low, high = table.loc[name, ["mean", "sd", "low", "high"]]
                if np.isnan(mean):
                    shares = self.samples[name].value_counts(normalize=True).head(5)
                    lines[f"- {name}"] = ", ".join(f"{choice!r} {share:.0%}" for choice, share in shares.items())
                else:
                    digits = int(np.clip(np.log10(abs(mean) / sd + 1) + 3, 3, 12)) if sd else 6
                    lines[f"- {name}"] = f"{mean:.{digits}g} ± {sd:.2g} (90%: {low:.{digits}g} to {high:.{digits}g})"
            lines["samples"] = (
                f"{len(self._flat)}, at least {table['ess_bulk'].min():.0f} effective, "
                f"R-hat at most {table['r_hat'].max():.3f}"
            )
        if impossible := self._estimate.details.get("zero_density"):
            lines["zero density"] = f"{impossible} runs at the target level"
        return lines | ({"warning": " ".join(self.warnings)} if self.warnings else {})
