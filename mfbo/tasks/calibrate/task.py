"""The calibration task."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfbo import checks
from mfbo.formulas.measurements import MeasurementsLike
from mfbo.models.base import State
from mfbo.space import VariableLike
from mfbo.space.copula import Correlations, CorrelationsLike
from mfbo.space.variables import as_variable
from mfbo.tasks.calibrate.likelihood import GaussianLikelihood, OwnLikelihood
from mfbo.tasks.calibrate.planner import CalibrationSettings, Calibrator
from mfbo.tasks.study import Study

#: The size of an error: standard deviations, a prior on one, or a dict of either by output.
SizeLike: TypeAlias = ArrayLike | VariableLike | Mapping[str, ArrayLike | VariableLike | None]
METHODS = ("auto", "emulator", "mlda")


class Calibrate:
    """Find the posterior of the inputs, whose prior is the space, given measurements of the target level.

    Parameters
    ----------
    observed
        The measurements, in the form of the simulator's answer: a number, a vector, or a dict with some of its
        outputs. A DataFrame holds repeated measurements, a row for each.
    noise_std
        The standard deviation of their Gaussian noise: one number, one per measurement, or a dict by output. In place
        of a number, a `scipy.stats` distribution infers it under that prior, and None under a vague one.
    noise_covariance
        In place of `noise_std`, a matrix over the measurements, in their order.
    discrepancy
        How far the real world may lie from the simulator: a standard deviation in the forms of `noise_std`, one prior
        for it, a covariance matrix, or a tuple of a standard deviation or prior and a correlation matrix.
    log_likelihood
        In place of all these, a function of one run's outputs. It may return minus infinity. Only MLDA takes it.
    method
        "emulator" for tens of runs at the target level; "mlda" (multilevel delayed acceptance MCMC) for exact samples
        from hundreds or more; or "auto".
    emulator
        Whether an emulator is trained first and serves as MLDA's free coarsest level. By default it is when the budget
        is too small to find the posterior without, or there is `data`.
    chains
        How many chains MLDA runs. That many workers can be kept busy at the target level.
    tolerance
        Stop early once the error of every posterior mean is below this many posterior standard deviations.
    correlations
        The prior's rank correlations by pair of inputs, such as {("load", "span"): 0.6}.

    Examples
    --------
    >>> task = mfbo.tasks.Calibrate(observed=1.0, noise_std=0.1)
    >>> loop = mfbo.Loop(task, {"rate": (0, 2)}, costs=1, budget=8, seed=0)
    >>> loop.ask().origin
    'start'
    """

    def __init__(
        self,
        observed: MeasurementsLike | None = None,
        noise_std: SizeLike | None = None,
        *,
        noise_covariance: ArrayLike | None = None,
        discrepancy: SizeLike | tuple[SizeLike, ArrayLike] | None = None,
        log_likelihood: Callable[..., float] | None = None,
        method: str = "auto",
        emulator: bool | None = None,
        chains: int = 8,
        tolerance: float | None = None,
        correlations: CorrelationsLike = None,
    ) -> None:
        self.correlations = Correlations.of(correlations)
        self.method = checks.one_of("method", method, METHODS)
        if emulator is not None and not isinstance(emulator, bool):
            raise TypeError(f"emulator must be True, False or None, not {emulator!r}. Pass earlier runs as data=.")
        if method == "emulator" and emulator is False:
            raise ValueError('emulator=False contradicts method="emulator": drop one.')
        self.method = "mlda" if emulator is False else self.method
        self.emulator, self.chains = emulator, checks.whole("chains", chains, least=2)
        self.tolerance = None if tolerance is None else checks.positive("tolerance", tolerance)
        if self.tolerance is not None and self.tolerance >= 1:
            raise ValueError(f"tolerance={tolerance!r} is in posterior standard deviations: use less, such as 0.05.")
        self._gaussian = {
            "observed": observed,
            "noise_std": noise_std,
            "noise_covariance": noise_covariance,
            "discrepancy": discrepancy,
        }
        self._likelihood: GaussianLikelihood | OwnLikelihood
        if log_likelihood is None:
            if observed is None:
                raise TypeError("observed must be given: the measurements. Or else give log_likelihood.")
            self._likelihood = GaussianLikelihood(**self._gaussian)
            return
        self._likelihood = OwnLikelihood(log_likelihood)
        for name, value in self._gaussian.items():
            if value is not None:
                raise ValueError(f"{name}={value!r:.80} would be ignored, since log_likelihood is given: drop one.")
        if method == "emulator" or emulator:
            raise ValueError(
                'log_likelihood cannot allow for an emulator\'s error: use method="mlda" without emulator.'
            )

    def __repr__(self) -> str:
        return f"Calibrate(method={self.method!r})"

    def describe(self) -> State:
        """:meta private:"""
        given = {name: _plain(value) for name, value in self._gaussian.items() if value is not None}
        return {"task": "calibrate", **(given or {"log_likelihood": True})} | self.correlations.describe()

    def planner(self, study: Study) -> Calibrator:
        """:meta private:"""
        settings = CalibrationSettings(
            self._likelihood, self.method, self.emulator, self.chains, self.tolerance, self.correlations
        )
        return Calibrator(study, settings)


def _plain(value: Any) -> Any:
    """An argument in JSON's types."""
    if isinstance(value, pd.DataFrame):
        return {"rows": [_plain(row) for _, row in value.iterrows()]}
    if isinstance(value, Mapping) or (isinstance(value, pd.Series) and isinstance(value.index[0], str)):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, tuple):
        return [*map(_plain, value)]
    if hasattr(value, "ppf") or hasattr(value, "from_unit"):
        return as_variable(value).describe()
    return None if value is None else np.asarray(value, dtype=float).tolist()
