"""Our emulators as the model in emukit's own loops."""

from dataclasses import replace
from typing import Any

import numpy as np
from emukit.core import InformationSourceParameter, ParameterSpace
from numpy.typing import ArrayLike

from mfbo import checks
from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.fidelities import Fidelities
from mfbo.gp.training import Training
from mfbo.models.base import Model, check_model
from mfbo.models.emukit_layout import input_ranges
from mfbo.models.emukit_view import PosteriorView
from mfbo.records import SINGLE_OUTPUT, Evaluation, Request, RunTable
from mfbo.simulators.simulator import NoiseLike, as_noise
from mfbo.space import SpaceLike, as_space

__all__ = ["EmukitModel"]


class EmukitModel(PosteriorView):
    """An mfbo model of one output, for use in emukit's own loops.

    With several levels, the last column of X is the level: 0 is the cheapest and the highest is the target.

    Parameters
    ----------
    X, Y
        The runs so far, of shapes (n, columns) and (n, 1).
    space
        emukit's `ParameterSpace`, whose `InformationSourceParameter`, if any, is last; or one of mfbo's spaces.
    levels
        How many there are. By default as many as the space's information sources, or else one.
    model
        One of `mfbo.models`, or your own. By default, `Automatic`.
    noise
        "auto" (inferred), False (none), or a standard deviation for all levels or for each.
    ordered
        False when the cheap levels are separate sources, with no order of accuracy among them.
    seed
        The seed of the fit's random restarts, or None for a fresh one.

    Attributes
    ----------
    emulator : Emulator
        The fit as it now stands.
    posterior : Posterior
        Its posterior, on a model's features.

    Examples
    --------
    >>> from emukit.core import ContinuousParameter, ParameterSpace
    >>> from mfbo.bridges.emukit import EmukitModel
    >>> X = np.linspace(0, 3, 7)[:, None]
    >>> space = ParameterSpace([ContinuousParameter("x", 0, 3)])
    >>> model = EmukitModel(X, np.sin(X), space, model=mfbo.models.CoKriging())
    >>> mean, variance = model.predict(np.array([[1.6]]))
    >>> mean.round(1)
    array([[1.]])
    """

    def __init__(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        space: SpaceLike,
        *,
        levels: int | None = None,
        model: Model | None = None,
        noise: NoiseLike = "auto",
        ordered: bool = True,
        seed: int | None = 0,
    ) -> None:
        self._space, sources = as_space(space), _sources(space)
        count = sources or 1 if levels is None else checks.whole("levels", levels)
        if sources and count != sources:
            raise ValueError(f"levels={levels!r}, but the space has {sources} information sources: leave levels out.")
        self._fidelities, self._has_level = Fidelities(tuple(range(count)), ordered=ordered), bool(sources) or count > 1
        check_model(model, self._space, self._fidelities)
        self._model, self._declared, self._seed = model, as_noise(noise, self._fidelities), checks.seed_or_fresh(seed)
        self._x, self._y, self._evaluations = self._checked(X, Y)
        self.optimize()

    @property
    def X(self) -> Array:
        """A copy of the runs' inputs."""
        return self._x.copy()

    @property
    def Y(self) -> Array:
        """A copy of the runs' outputs."""
        return self._y.copy()

    def _adopt(self, emulator: Emulator) -> None:
        self.emulator, self.posterior = emulator, emulator.fit.outputs[0]

    def optimize(self) -> None:
        """Fit the hyperparameters again, to the runs that it has."""
        self._adopt(
            Emulator.fitted(
                self._model,
                self._evaluations,
                [SINGLE_OUTPUT],
                self._space,
                self._fidelities,
                self._declared,
                self._seed,
            )
        )

    def set_data(self, X: Array, Y: Array) -> None:
        """Replace the runs, and keep the hyperparameters.

        Parameters
        ----------
        X, Y
            All the runs, of shapes (n, columns) and (n, 1).
        """
        x, y, evaluations = self._checked(X, Y)
        runs = RunTable.of(evaluations, [SINGLE_OUTPUT], self._space)
        training = Training.of(runs, [SINGLE_OUTPUT], self._space, self._fidelities, self._declared)
        fit = self.emulator.model.restore(training, self.emulator.fit.state)
        self._x, self._y, self._evaluations = x, y, evaluations
        self._adopt(replace(self.emulator, fit=fit, training=training, runs=runs))

    def _checked(self, X: Any, Y: Any) -> tuple[Array, Array, list[Evaluation]]:
        x, y = np.array(X, dtype=float), np.array(Y, dtype=float)
        values, levels = self._parse(x)
        if y.shape not in ((len(x),), (len(x), 1)) or not np.isfinite(y).all():
            raise ValueError(f"Y must be finite and have the shape ({len(x)}, 1), but its shape is {y.shape}.")
        y, evaluations = y.reshape(-1, 1), []
        for level in np.unique(levels).astype(int).tolist():
            rows = levels == level
            request = Request(-1 - level, self._space, values[rows], level, level, 0.0, 0, "data", block=True)
            evaluations.append(Evaluation(request, (SINGLE_OUTPUT,), y[rows], 0.0, np.ones(rows.sum(), bool)))
        return x, y, evaluations

    def _parse(self, X: Array) -> tuple[Array, Array]:
        X, width = np.asarray(X, dtype=float), len(self._ranges())
        if X.ndim != 2 or X.shape[1] != width:
            layout = (
                "the inputs and then the level" if self._has_level else "the inputs; for several levels, pass levels="
            )
            raise ValueError(f"X must have the shape (n, {width}), not {X.shape}: {layout}.")
        if not self._has_level:
            return self._space.parse(X), np.zeros(len(X))
        # emukit's optimisers take finite differences across this column too.
        levels = np.round(X[:, -1])
        wrong = ~np.isin(levels, self._fidelities.labels) | (np.abs(levels - X[:, -1]) > 1e-4)
        if wrong.any():
            raise ValueError(
                f"The last column of X is the level, one of {list(self._fidelities.labels)}, but row "
                f"{wrong.argmax()} has {X[wrong.argmax(), -1]:g}."
            )
        return self._space.parse(X[:, :-1]), levels

    def _locate(self, X: Array) -> tuple[Array, Array]:
        X = np.array(X, dtype=float)
        if X.shape[1:] == self._x.shape[1:]:
            X[np.isnan(X).any(axis=1)] = self._x[0]
        values, levels = self._parse(X)
        return self._space.features(values), levels

    def predict_noiseless(self, X: Array) -> tuple[Array, Array]:
        mean, variance = super().predict_noiseless(X)
        # emukit's optimisers try NaN where a logarithm was infinite, and expect NaN back rather than an error.
        lost = np.isnan(X).any(axis=1, keepdims=True)
        return np.where(lost, np.nan, mean), np.where(lost, np.nan, variance)

    def _ranges(self) -> Array:
        return np.array([*input_ranges(self._space), *[0.0] * self._has_level])


def _sources(space: Any) -> int:
    """How many information sources an emukit space has; zero if it has no such parameter."""
    parameters = space.parameters if isinstance(space, ParameterSpace) else []
    found = [parameter for parameter in parameters if isinstance(parameter, InformationSourceParameter)]
    if found and found != parameters[-1:]:
        raise ValueError("The InformationSourceParameter must be the last parameter of space: move it there.")
    return len(found[0].domain) if found else 0
