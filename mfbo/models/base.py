"""What a model is: settings that turn runs into posteriors."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.posterior import Posterior
from mfbo.gp.posterior import State as State
from mfbo.gp.training import Training
from mfbo.space import Space


@dataclass(frozen=True, eq=False)
class Fit:
    """What a model learns from runs: a posterior for each output.

    A model that couples its outputs overrides `sample`.

    Parameters
    ----------
    outputs
        A posterior for each output, in order.
    state
        What `Model.restore` and the next warm start need, in JSON's types.
    notes
        Sentences for the user about what the model chose to do.

    Examples
    --------
    >>> x = np.linspace(0, 1, 8)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x], [np.sin(5 * x)]), mfbo.models.CoKriging())
    >>> emulator.fit.mean(np.array([[0.3], [0.6]]), level=0).shape
    (2, 1)
    """

    outputs: tuple[Posterior, ...]
    state: State
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(posteriors: Sequence[Posterior]) -> "Fit":
        """The fit of outputs that are independent of one another.

        Parameters
        ----------
        posteriors
            One for each output.

        Returns
        -------
        Fit
            Its state lists theirs, under "outputs".
        """
        return Fit(tuple(posteriors), {"outputs": [posterior.state for posterior in posteriors]})

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def latents(self) -> tuple[Posterior, ...]:
        """The posteriors that the outputs are made from: the outputs themselves, unless there is a reduced basis.

        :meta private:
        """
        return self.outputs

    def spread(self, x: Array, level: float, variances: Array) -> Array:
        """(..., n, latents) -> (..., n, outputs): what independent errors of the `latents` at x give the outputs.

        :meta private:
        """
        return variances

    def mean(self, x: Array, level: float) -> Array:
        """Every output's mean.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.

        Returns
        -------
        numpy.ndarray
            (n, outputs).
        """
        return np.reshape([posterior.mean(x, level) for posterior in self.outputs], (len(self), len(x))).T

    def moments(self, x: Array, level: float) -> tuple[Array, Array]:
        """Every output's mean and variance.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.

        Returns
        -------
        mean, variance
            Each (n, outputs).
        """
        each = np.reshape([posterior.moments(x, level) for posterior in self.outputs], (len(self), 2, len(x)))
        return each[:, 0].T, each[:, 1].T

    def noise_variances(self, level: float) -> Array:
        """The variance of the noise on each output of a new run.

        Parameters
        ----------
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.

        Returns
        -------
        numpy.ndarray
            (outputs,).
        """
        return np.array([posterior.noise_variance(level) for posterior in self.outputs])

    def quantiles(self, x: Array, level: float, probabilities: Array, noisy: Array) -> Array:
        """Every output's quantiles.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.
        probabilities
            (p,), each between 0 and 1.
        noisy
            (outputs,): a mask of those for which they are to be a new run's, with its noise.

        Returns
        -------
        numpy.ndarray
            (p, n, outputs).
        """
        methods = [own.run_quantiles if flag else own.quantiles for own, flag in zip(self.outputs, noisy, strict=True)]
        return np.stack([method(x, level, probabilities) for method in methods], axis=-1)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        """Draws that are joint across the points, and across any outputs that the model couples.

        Parameters
        ----------
        x
            (n, width) features: the inputs as models see them, each spanning about 0 to 1.
        level
            0 for the cheapest level, and so on up to the target; from 0 to 1 for a continuous fidelity.
        count
            How many draws.
        rng
            The only source of random numbers to use.

        Returns
        -------
        numpy.ndarray
            (count, n, outputs).
        """
        draws = [posterior.sample(x, level, count, rng) for posterior in self.outputs]
        return np.reshape(draws, (len(self), count, len(x))).transpose(1, 2, 0)


class Model(ABC):
    """Immutable settings that turn runs into posteriors: the base of every model.

    A subclass gives `fit` and `restore`; most derive from `ScalarModel` instead. In a loop, any level may still have no
    runs, the target included.

    Examples
    --------
    >>> model = mfbo.models.DeepGP(steps=50)
    >>> isinstance(model, mfbo.models.Model), model.settings()["steps"]
    (True, 50)
    """

    #: Whether its outputs are the components of one field, so that it needs them all, in order.
    vector = False

    @abstractmethod
    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        """Learn from runs.

        Parameters
        ----------
        training
            The runs.
        rng
            The only source of random numbers to use.
        start
            The state of a fit to nearly the same runs, which makes this one quick. One of another form, as from
            another model, is ignored.

        Returns
        -------
        Fit
            A posterior for each output.
        """

    @abstractmethod
    def restore(self, training: Training, state: State) -> Fit:
        """Rebuild a fit without optimising anything.

        Parameters
        ----------
        training
            The runs.
        state
            The `Fit.state` of a fit to them.

        Returns
        -------
        Fit
            The same as that one.
        """

    def check(self, space: Space, fidelities: Fidelities) -> None:  # noqa: B027
        """Refuse a problem that it cannot model. Loops ask before they spend anything.

        Parameters
        ----------
        space
            The inputs.
        fidelities
            The levels.

        Raises
        ------
        ValueError
            If it does not suit them.
        """

    def settings(self) -> State:
        """The constructor's keywords, with which a saved emulator rebuilds its model.

        Returns
        -------
        dict
            In JSON's types.
        """
        return {}

    def _arguments(self) -> list[str]:
        """The settings that are not the constructor's defaults, as they would be typed."""
        defaults = {f"{name}={own.default!r}" for name, own in inspect.signature(type(self)).parameters.items()}
        arguments = (f"{name}={value!r}" for name, value in self.settings().items())
        return [argument for argument in arguments if argument not in defaults]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"


class ScalarModel(Model):
    """The base of a model of one output. Several outputs are then fitted independently.

    Examples
    --------
    >>> class TargetOnly(mfbo.models.ScalarModel):
    ...     def fit_output(self, training, rng, start):
    ...         runs = training.rows(training.levels == training.fidelities.target)
    ...         return mfbo.models.CoKriging().fit_output(runs, rng, start)
    ...
    ...     def restore_output(self, training, state):
    ...         runs = training.rows(training.levels == training.fidelities.target)
    ...         return mfbo.models.CoKriging().restore_output(runs, state)
    >>> x = np.linspace(0, 1, 8)
    >>> emulator = mfbo.fit(mfbo.Data.from_arrays([x, x], [x, x**2]), TargetOnly())
    >>> round(float(emulator.predict([0.9]).mean[0]), 1)
    0.8
    """

    @abstractmethod
    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> Posterior:
        """Learn one output.

        Parameters
        ----------
        training
            The runs that have it, with that output alone.
        rng
            The only source of random numbers to use.
        start
            The `Posterior.state` of a fit to nearly the same runs, or None.

        Returns
        -------
        Posterior
            Of the output, at every level.
        """

    @abstractmethod
    def restore_output(self, training: Training, state: State) -> Posterior:
        """Rebuild one output's posterior without optimising anything.

        Parameters
        ----------
        training
            The runs that have it, with that output alone.
        state
            The `Posterior.state` of a fit to them.

        Returns
        -------
        Posterior
            The same as that fit's.
        """

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        count = training.y.shape[1]
        starts = start["outputs"] if start and len(start.get("outputs", ())) == count else [None] * count
        fit = Fit.of([self.fit_output(training.output(j), rng, starts[j]) for j in range(count)])
        return replace(fit, notes=self._notes(fit.outputs, training))

    def restore(self, training: Training, state: State) -> Fit:
        fit = Fit.of([self.restore_output(training.output(j), own) for j, own in enumerate(state["outputs"])])
        return replace(fit, notes=self._notes(fit.outputs, training))

    def _notes(self, outputs: Sequence[Posterior], training: Training) -> tuple[str, ...]:
        return ()


def check_model(model: Any, space: Space, fidelities: Fidelities) -> None:
    if isinstance(model, Model):
        model.check(space, fidelities)
    elif model is not None:
        hint = f"{model.__name__}(), with brackets" if isinstance(model, type) else "mfbo.models.CoKriging()"
        raise TypeError(f"model must be a model such as {hint}, not {model!r}.")
