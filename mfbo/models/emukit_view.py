"""A posterior behind emukit's model interfaces.

As in emukit's own GPy wrapper, `predict` includes observation noise and `predict_noiseless` does not. Gradients are
central differences, so any posterior has them.
"""

from abc import ABC, abstractmethod

import numpy as np
from emukit.bayesian_optimization.interfaces import IEntropySearchModel
from emukit.core.interfaces import IDifferentiable, IJointlyDifferentiable, IModel, IModelWithNoise
from emukit.experimental_design.interfaces import ICalculateVarianceReduction

from mfbo.arrays import Array
from mfbo.gp.posterior import Posterior
from mfbo.models.emukit_layout import EmukitLayout
from mfbo.space import Space

#: Of an input's range.
STEP = 1e-4


class PosteriorView(
    IModel,
    IDifferentiable,
    IJointlyDifferentiable,
    IModelWithNoise,
    IEntropySearchModel,
    ICalculateVarianceReduction,
    ABC,
):
    """Subclasses say what emukit's rows mean. Means and variances are (n, 1), and gradients have the shape of X."""

    posterior: Posterior

    @abstractmethod
    def _locate(self, X: Array) -> tuple[Array, Array]:
        """The features (n, width) and levels (n,) of emukit's rows."""

    @abstractmethod
    def _ranges(self) -> Array:
        """The range of each of emukit's columns; zero for one that has no gradient."""

    def _noise(self, X: Array) -> Array:
        levels, positions = np.unique(self._locate(X)[1], return_inverse=True)
        return np.array([self.posterior.noise_variance(level) for level in levels])[positions, None]

    def predict_noiseless(self, X: Array) -> tuple[Array, Array]:
        """Predict the function itself, without observation noise.

        Parameters
        ----------
        X
            A row for each of n points, in emukit's layout.

        Returns
        -------
        mean, variance : Array
            Each of shape (n, 1).
        """
        features, levels = self._locate(X)
        moments = np.empty((2, len(features)))
        for level in np.unique(levels):
            moments[:, levels == level] = self.posterior.moments(features[levels == level], level)
        # emukit divides by standard deviations.
        return moments[0][:, None], np.maximum(moments[1], 1e-200)[:, None]

    def predict(self, X: Array) -> tuple[Array, Array]:
        """Predict new runs, with their observation noise.

        Parameters
        ----------
        X
            A row for each of n points, in emukit's layout.

        Returns
        -------
        mean, variance : Array
            Each of shape (n, 1).
        """
        mean, variance = self.predict_noiseless(X)
        return mean, variance + self._noise(X)

    def get_covariance_between_points(self, X1: Array, X2: Array) -> Array:
        """Find the posterior covariance of two sets of points, without noise.

        Parameters
        ----------
        X1, X2
            A row for each of n and of m points.

        Returns
        -------
        Array
            Shape (n, m).
        """
        (left, left_levels), (right, right_levels) = self._locate(X1), self._locate(X2)
        covariance = np.empty((len(left), len(right)))
        for a in np.unique(left_levels):
            for b in np.unique(right_levels):
                rows, columns = left_levels == a, right_levels == b
                covariance[np.ix_(rows, columns)] = self.posterior.covariance(left[rows], a, right[columns], b)
        return covariance

    def predict_covariance(self, X: Array, with_noise: bool = True) -> Array:
        """Find the posterior covariance among points.

        Parameters
        ----------
        X
            A row for each of n points, in emukit's layout.
        with_noise
            Whether the diagonal includes observation noise.

        Returns
        -------
        Array
            Shape (n, n).
        """
        covariance = self.get_covariance_between_points(X, X)
        # Rounding must not leave it indefinite, since emukit factorises it.
        variances = np.maximum(covariance.diagonal(), 1e-200) * (1 + 1e-9)
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, variances + (self._noise(X)[:, 0] if with_noise else 0))
        return covariance

    def predict_with_full_covariance(self, X: Array) -> tuple[Array, Array]:
        """Predict new runs jointly, with their observation noise.

        Parameters
        ----------
        X
            A row for each of n points, in emukit's layout.

        Returns
        -------
        mean, covariance : Array
            Of shapes (n, 1) and (n, n).
        """
        return self.predict_noiseless(X)[0], self.predict_covariance(X)

    def calculate_variance_reduction(self, x_train_new: Array, x_test: Array) -> Array:
        """Find how far one more run would lower the variance elsewhere.

        Parameters
        ----------
        x_train_new
            A row for each of n candidate runs, each of which is taken alone.
        x_test
            A row for each of m points.

        Returns
        -------
        Array
            Shape (n, m).
        """
        return self.get_covariance_between_points(x_train_new, x_test) ** 2 / self.predict(x_train_new)[1]

    def _stencil(self, X: Array) -> tuple[Array, Array]:
        """X moved up and down each column, (2 * n * columns, columns), and the weight of each column's difference."""
        steps = STEP * self._ranges()
        moved = np.asarray(X, dtype=float)[None, :, None] + np.array([1, -1])[:, None, None, None] * np.diag(steps)
        return moved.reshape(-1, len(steps)), np.divide(0.5, steps, out=np.zeros(len(steps)), where=steps > 0)

    def get_prediction_gradients(self, X: Array) -> tuple[Array, Array]:
        """Differentiate the mean and the variance, by central differences.

        Parameters
        ----------
        X
            A row for each of n points, in emukit's layout.

        Returns
        -------
        mean, variance : Array
            Their gradients, each of the shape of X.
        """
        moved, weights = self._stencil(X)
        moments = np.reshape(self.predict_noiseless(moved), (2, 2, len(X), -1))
        mean, variance = (moments[:, 0] - moments[:, 1]) * weights
        return mean, variance

    def get_joint_prediction_gradients(self, X: Array) -> tuple[Array, Array]:
        """Differentiate the joint prediction, by central differences.

        Parameters
        ----------
        X
            A row for each of n points, in emukit's layout.

        Returns
        -------
        mean, covariance : Array
            Of shapes (n, n, columns) and (n, n, n, columns). The last two axes are the point and the column that move.
        """
        (moved, weights), identity = self._stencil(X), np.eye(len(X))
        up, down = self.get_covariance_between_points(moved, X).reshape(2, len(X), -1, len(X))
        one_sided = np.einsum("ik,kdj,d->ijkd", identity, up - down, weights)
        return identity[..., None] * self.get_prediction_gradients(X)[0], one_sided + one_sided.transpose(1, 0, 2, 3)


class TargetView(PosteriorView):
    """The target level alone, in the user's units.

    Its `X` is the reference points and its `Y` their posterior mean, so that an acquisition's incumbent is never a
    cheap level's value. It is read-only: the loop that made it owns the runs.
    """

    def __init__(self, posterior: Posterior, target: float, reference_features: Array, space: Space) -> None:
        self.posterior, self.target, self.layout = posterior, target, EmukitLayout(space)
        self._x = self.layout.rows(reference_features)
        self._y = posterior.mean(reference_features, target)[:, None]

    @property
    def X(self) -> Array:
        return self._x.copy()

    @property
    def Y(self) -> Array:
        return self._y.copy()

    def _locate(self, X: Array) -> tuple[Array, Array]:
        features = self.layout.features(X)
        return features, np.full(len(features), self.target)

    def _ranges(self) -> Array:
        return self.layout.ranges

    def set_data(self, X: Array, Y: Array) -> None:
        raise TypeError("An acquisition inside mfbo's loop cannot change the model's data: the loop owns the runs.")

    def optimize(self) -> None:
        """The posterior is fitted already."""
