"""An emulator as a scikit-learn regressor."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mfbo import checks
from mfbo.api.fit import fit
from mfbo.arrays import Array
from mfbo.data import Data, columns
from mfbo.data.layout import listed
from mfbo.models.base import Model
from mfbo.simulators import NoiseLike

__all__ = ["MultiFidelityRegressor"]


class MultiFidelityRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A multi-fidelity Gaussian process as a scikit-learn regressor.

    It is `mfbo.fit` for pipelines and model selection. Without `fidelity_column`, every run is at one level.

    Parameters
    ----------
    model
        One of `mfbo.models`, or your own. By default, `Automatic`.
    fidelity_column
        The position or name of the column of X that holds each row's level, as a number. Each row is predicted at its
        own level. Keep it unchanged through a pipeline's transformers.
    levels
        That column's values, cheapest first; the last is the target.
    noise
        "auto" (inferred), False (none), or a standard deviation for all levels or for each.
    ordered
        False when the cheap levels are separate sources, with no order of accuracy among them.
    random_state
        The seed of the fit, or None for a fresh one.

    Attributes
    ----------
    emulator_ : Emulator
        The fitted emulator, whose inputs are the other columns in order.

    Examples
    --------
    >>> from mfbo.bridges.sklearn import MultiFidelityRegressor
    >>> X = pd.DataFrame({"x": [*np.linspace(0, 1, 9), 0.1, 0.4, 0.6, 0.9], "cells": [16] * 9 + [256] * 4})
    >>> y = np.sin(3 * X.x) + 4 * X.x / X.cells
    >>> regressor = MultiFidelityRegressor(mfbo.models.CoKriging(), fidelity_column="cells", levels=[16, 256])
    >>> regressor.fit(X, y).predict(pd.DataFrame({"x": [0.5], "cells": [256]})).round(1)
    array([1.])
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        fidelity_column: int | str | None = None,
        levels: Sequence[float] | None = None,
        noise: NoiseLike = "auto",
        ordered: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.fidelity_column = fidelity_column
        self.levels = levels
        self.noise = noise
        self.ordered = ordered
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> "MultiFidelityRegressor":
        """Fit the model to runs.

        Parameters
        ----------
        X
            Shape (n, columns): the inputs, and the level in `fidelity_column`.
        y
            Shape (n,) or (n, outputs).

        Returns
        -------
        MultiFidelityRegressor
            Itself.
        """
        table, outputs = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=float)
        if (self.fidelity_column is None) != (self.levels is None):
            raise ValueError(
                f"fidelity_column={self.fidelity_column!r} and levels={self.levels!r} go together: name the column, "
                "and list its values cheapest first, as their order is never guessed."
            )
        self.levels_ = [0] if self.levels is None else listed("levels", self.levels)
        self.fidelity_column_ = self._column()
        inputs, level = self._split(table)
        each = [level == position for position in range(len(self.levels_))]
        data = Data.from_arrays([inputs[rows] for rows in each], [outputs[rows] for rows in each], levels=self.levels_)
        state = self.random_state
        seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
        self.emulator_ = fit(data, self.model, seed=seed, noise=self.noise, ordered=self.ordered)
        self._output_shape = outputs.shape[1:]
        return self

    def _column(self) -> int | None:
        column, count = self.fidelity_column, self.n_features_in_
        if isinstance(column, str):
            if not hasattr(self, "feature_names_in_"):
                raise ValueError(f"fidelity_column={column!r} is a name, but X is not a DataFrame: give its position.")
            names = list(self.feature_names_in_)
            return names.index(checks.one_of("fidelity_column", column, names))
        return None if column is None else checks.one_of("fidelity_column", column, range(-count, count)) % count

    def _split(self, X: Array) -> tuple[Array, Array]:
        """The inputs, and each row's position among the levels."""
        if self.fidelity_column_ is None:
            return X, np.zeros(len(X), int)
        column = pd.Series(X[:, self.fidelity_column_], name=self.fidelity_column)
        return np.delete(X, self.fidelity_column_, axis=1), columns.level_positions(column, self.levels_)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, ...]:
        """Predict each row at its own level.

        Parameters
        ----------
        X
            Shape (n, columns), as in the fit.
        return_std
            Whether to return standard deviations too. They leave out observation noise.

        Returns
        -------
        Array or tuple of Array
            The posterior means, shaped like y; with `return_std`, those and the standard deviations.
        """
        check_is_fitted(self, "emulator_")
        inputs, level = self._split(validate_data(self, X, reset=False, dtype=float))
        moments = np.empty((2, len(inputs), *self._output_shape))
        for position in np.unique(level):
            prediction = self.emulator_.predict(inputs[level == position], self.levels_[position])
            moments[:, level == position] = np.reshape([prediction.mean, prediction.std], (2, -1, *self._output_shape))
        return tuple(moments) if return_std else moments[0]
