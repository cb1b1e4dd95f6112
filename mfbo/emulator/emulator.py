"""A fitted model that speaks in the user's inputs, outputs and fidelities."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mfbo import checks, models
from mfbo.arrays import Array, stream
from mfbo.emulator.fitted import Fitted
from mfbo.emulator.prediction import Prediction, gaussian_prediction, predicted
from mfbo.emulator.quiver import plot_field
from mfbo.emulator.saving import save
from mfbo.emulator.slices import plot_curve, plot_levels, plot_slices
from mfbo.emulator.slopes import slopes
from mfbo.emulator.validation import Validation, cross_validate
from mfbo.fidelities import Fidelities, Fidelity
from mfbo.gp.posterior import GPyModels
from mfbo.gp.scaling import NOISELESS
from mfbo.gp.training import Training
from mfbo.models.base import Model, State
from mfbo.models.routing import default_model
from mfbo.records import Evaluation, RunTable
from mfbo.space import PointsLike, Space
from mfbo.threads import threads_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A joint sample factorises a covariance among all its points, at a cost that grows with their cube.
MOST_SAMPLED_POINTS = 10_000
MOST_SAMPLED_VALUES = 200_000_000
#: A prediction warns when it is this share of an input's range outside both the space and the runs.
FAR = 0.25


def usual_model(training: Training) -> Model:
    """The model of an emulator when the user names none."""
    return default_model(training, models.Automatic())


@dataclass(frozen=True, eq=False, repr=False)
class Emulator(Fitted):
    """A surrogate model of a simulator at every level, which says how sure it is.

    `mfbo.fit`, `mfbo.load` and every task's result give one.

    Parameters
    ----------
    model
        The model that was fitted.
    fit
        What it learnt: a posterior for each output, and `notes` on what it chose.
    training
        The runs as the model saw them.
    runs
        The same runs in the user's values.
    outputs
        The outputs' names.

    Examples
    --------
    >>> low, high = np.linspace(0, 1, 15), np.linspace(0, 1, 5)
    >>> data = mfbo.Data.from_arrays([low, high], [np.sin(9 * low), 2 * np.sin(9 * high) + high])
    >>> emulator = mfbo.fit(data, mfbo.models.CoKriging())
    >>> round(float(emulator.predict([0.6]).mean[0]), 1)
    -0.9
    >>> emulator.sample([0.2, 0.6], count=3, seed=0).shape
    (3, 2)
    >>> emulator.save("wave.mfbo")
    >>> mfbo.load("wave.mfbo").outputs
    ('y',)
    """

    @staticmethod
    def fitted(
        model: Model | None,
        evaluations: Sequence[Evaluation],
        outputs: Sequence[str],
        space: Space,
        fidelities: Fidelities,
        noise: Mapping[str | None, Sequence[float]],
        seed: int,
        start: State | None = None,
        stochastic: bool = False,
    ) -> "Emulator":
        """Fit `model` to the `outputs` of some evaluations.

        :meta private:
        """
        runs = RunTable.of(evaluations, outputs, space)
        training = Training.of(runs, outputs, space, fidelities, noise, stochastic)
        for j, name in enumerate(outputs):
            # A continuous fidelity can be extrapolated to its target.
            if np.isnan(training.y[(training.levels == fidelities.target) | fidelities.continuous, j]).all():
                raise ValueError(
                    f"There is no run of {name!r} at the target level, "
                    f"{fidelities.label(fidelities.target)!r}: an emulator needs at least one."
                )
        model = model or usual_model(training)
        with threads_for(len(training)):
            return Emulator(model, model.fit(training, stream(seed, "emulator"), start), training, runs, tuple(outputs))

    @property
    def gp(self) -> GPyModels:
        """The fitted `GPy.core.GP`, in standardised units; a list for several levels, outputs or components."""
        gps = [posterior.gp for posterior in self.fit.latents]
        return gps[0] if len(gps) == 1 else gps

    def __repr__(self) -> str:
        levels, counts = np.unique(self.training.levels, return_counts=True)
        runs = {self.fidelities.label(level): int(count) for level, count in zip(levels, counts, strict=True)}
        return "\n  ".join(
            [
                f"Emulator of {_listed(self.outputs)} over {', '.join(self.space.names)}",
                f"model: {self.model!r}",
                f"runs: {len(self.training) if self.fidelities.continuous else runs}",
                *self.fit.notes,
            ]
        )

    def predict(self, x: PointsLike, fidelity: Fidelity = None) -> Prediction:
        """Predict the outputs, with their uncertainty.

        Parameters
        ----------
        x
            An (n, d) array, a table or a dict of columns by name, or one point.
        fidelity
            The level, by default the target.

        Returns
        -------
        Prediction
            Its `mean`, `std` and `interval(level)` are (n,), or (n, outputs) for several outputs.
        """
        features, level = self.space.features(self.space.parse(x)), self.fidelities.level(fidelity)
        self._warn_if_extrapolating(features)
        return predicted(self, features, level)

    def _warn_if_extrapolating(self, features: Array) -> None:
        runs = self.training.x
        beyond = np.maximum(runs.min(axis=0, initial=0) - features, features - runs.max(axis=0, initial=1))
        if len(inputs := np.unique(self.space.owners[(beyond > FAR).any(axis=0)])):
            names = ", ".join(repr(self.space.names[j]) for j in inputs)
            warnings.warn(
                f"x lies well outside the runs in {names}. No run can show what the simulator does there, so the "
                "prediction and its interval may both be wrong.",
                stacklevel=3,
            )

    def predict_gradient(self, x: PointsLike, fidelity: Fidelity = None) -> Prediction:
        """Predict the slope along each input, in the user's units.

        Parameters
        ----------
        x
            An (n, d) array, a table or a dict of columns by name, or one point.
        fidelity
            The level, by default the target.

        Returns
        -------
        Prediction
            (n, d), or (n, d, outputs), with Gaussian intervals. It is NaN along a category or a fixed input.
        """
        values, level = self.space.parse(x), self.fidelities.level(fidelity)
        mean, std = map(self.squeezed, slopes(self.fit, self.space, values, level))
        return gaussian_prediction(mean, std)

    def sample(self, x: PointsLike, count: int = 1, fidelity: Fidelity = None, seed: int | None = None) -> Array:
        """Draw functions from the posterior, jointly across the points.

        Parameters
        ----------
        x
            An (n, d) array, a table or a dict of columns by name, or one point. At most 10,000 points.
        count
            How many functions.
        fidelity
            The level, by default the target.
        seed
            The same seed gives the same draws. By default they are fresh.

        Returns
        -------
        numpy.ndarray
            (count, n), or (count, n, outputs).
        """
        features, level = self.space.features(self.space.parse(x)), self.fidelities.level(fidelity)
        if len(features) > MOST_SAMPLED_POINTS:
            raise ValueError(
                f"x has {len(features):,} points, but a joint sample is limited to {MOST_SAMPLED_POINTS:,}. "
                "Draw at fewer points, or use predict."
            )
        if (size := checks.whole("count", count) * len(features) * len(self.outputs)) > MOST_SAMPLED_VALUES:
            raise ValueError(
                f"count={count!r} would give {size:,} numbers, but a sample is limited to {MOST_SAMPLED_VALUES:,}. "
                "Draw it in parts, with different seeds."
            )
        rng = stream(checks.seed_or_fresh(seed), "sample")
        draws = self.fit.sample(features, level, count, rng) if size else np.empty((count, 0, len(self.outputs)))
        # A nugget would break the law that a field's draws obey, and one that is only rounding would roughen a slope.
        if not self.model.vector:
            nuggets = np.sqrt(self.nuggets(level))
            nuggets *= nuggets > NOISELESS * np.nanstd(self.training.y, axis=0)
            draws += nuggets * rng.standard_normal(draws.shape)[:, np.unique(features, axis=0, return_inverse=True)[1]]
        return self.squeezed(draws)

    def cross_validate(self, folds: int | None = None, seed: int | None = 0) -> Validation:
        """Predict each fold of the target's runs from a model that is fitted afresh without it.

        Parameters
        ----------
        folds
            How many. By default each run is its own fold when there are at most 10, and otherwise there are 5.
        seed
            Of the division into folds, and of the fits.

        Returns
        -------
        Validation
            The error, the coverage and the cheap levels' gain.
        """
        return cross_validate(self, folds, checks.seed_or_fresh(seed), usual_model)

    def plot(
        self, through: PointsLike | None = None, output: str | None = None, inputs: Sequence[str] | None = None
    ) -> "Axes | Array":
        """Draw each level's mean and 95% interval along each input, with its runs.

        Parameters
        ----------
        through
            The point that the cuts pass through. By default, the target's run nearest the centre of the space.
        output
            Its name. By default, the first.
        inputs
            The names of those to draw. By default, the first twelve.

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray
            A panel for each input.
        """
        return plot_slices(self, through, output, inputs)

    def plot_curve(
        self, x: PointsLike, output: str | None = None, along: ArrayLike | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Each level's prediction of a vector output at one point, with its 95% band.

        Parameters
        ----------
        x
            The point.
        output
            The vector's name, such as "volts" for `volts[0]`, `volts[1]`, .... By default, the first vector.
        along
            What to draw it against, such as times. By default, the entries' numbers.
        ax
            The matplotlib axes to draw on. By default, new ones.

        Returns
        -------
        matplotlib.axes.Axes
            Those drawn on.
        """
        return plot_curve(self, x, output, along, ax)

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
        return plot_levels(self, output)

    def plot_field(
        self,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        through: PointsLike | None = None,
        fidelity: Fidelity = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw two outputs as arrows on the plane of two inputs, over their uncertainty.

        Parameters
        ----------
        inputs
            The names of the plane's two inputs. By default, the first two coordinates.
        outputs
            The names of the arrows' two components. By default, those along the plane.
        through
            A point that sets the other inputs. By default, the middle of the space.
        fidelity
            The level, by default the target.
        ax
            The matplotlib axes to draw on. By default, new ones.

        Returns
        -------
        matplotlib.axes.Axes
            Those drawn on.
        """
        return plot_field(self, inputs, outputs, through, fidelity, ax)

    def save(self, path: str | os.PathLike) -> None:
        """Write it, with its runs, to one file that `mfbo.load` reads.

        Parameters
        ----------
        path
            The file. It replaces nothing but another emulator.
        """
        save(self, path)

    def export(self, path: str | os.PathLike, *, fidelity: Fidelity = None, tolerance: float = 0.01) -> float:
        """Write its mean as an ONNX model, whose input is (n, d) doubles in the user's units. Needs the `onnx` extra.

        Parameters
        ----------
        path
            The file. It replaces nothing but another ONNX model.
        fidelity
            The level, by default the target.
        tolerance
            Nothing is written if the file differs from `predict` by more than this share of an output's range.

        Returns
        -------
        float
            The largest difference that was found, as such a share.
        """
        # It loads the models, and with them GPy, which is slow to import.
        from mfbo.emulator.export import export

        return export(self, path, fidelity, tolerance)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 12 else f"{len(names):,} outputs, {names[0]} to {names[-1]},"
