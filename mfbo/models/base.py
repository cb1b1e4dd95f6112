"""What a model is: settings that turn runs into posteriors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.posterior import Posterior
from mfbo.gp.training import Training
from mfbo.space import Space

State = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fit:
    """A posterior per output. A model that couples its outputs overrides `sample`."""

    outputs: tuple[Posterior, ...]
    #: In JSON's types: what `Model.restore` and the next warm start need.
    state: State
    #: Sentences for the user about what the model chose to do.
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(posteriors: Sequence[Posterior]) -> "Fit":
        """Of independent outputs."""
        return Fit(tuple(posteriors), {"outputs": [posterior.state for posterior in posteriors]})

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def latents(self) -> tuple[Posterior, ...]:
        """The posteriors that the outputs are made from: the outputs themselves, unless there is a reduced basis."""
        return self.outputs

    def spread(self, x: Array, level: float, variances: Array) -> Array:
        """(..., n, latents) -> (..., n, outputs): what independent errors of the `latents` at x give the outputs."""
        return variances

    def mean(self, x: Array, level: float) -> Array:
        """(n, outputs)"""
        return np.reshape([posterior.mean(x, level) for posterior in self.outputs], (len(self), len(x))).T

    def moments(self, x: Array, level: float) -> tuple[Array, Array]:
        """Means and variances, each (n, outputs)."""
        each = np.reshape([posterior.moments(x, level) for posterior in self.outputs], (len(self), 2, len(x)))
        return each[:, 0].T, each[:, 1].T

    def noise_variances(self, level: float) -> Array:
        """(outputs,): of a new run."""
        return np.array([posterior.noise_variance(level) for posterior in self.outputs])

    def quantiles(self, x: Array, level: float, probabilities: Array, noisy: Array) -> Array:
        """(len(probabilities), n, outputs). They are a new run's for the outputs that the mask `noisy` marks."""
        methods = [own.run_quantiles if flag else own.quantiles for own, flag in zip(self.outputs, noisy, strict=True)]
        return np.stack([method(x, level, probabilities) for method in methods], axis=-1)

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        """(count, n, outputs) joint draws."""
        draws = [posterior.sample(x, level, count, rng) for posterior in self.outputs]
        return np.reshape(draws, (len(self), count, len(x))).transpose(1, 2, 0)


class Model(ABC):
    """Immutable settings. In a loop, any level may still have no runs, the target included."""

    #: Whether its outputs are the components of one field, so that it needs them all, in order.
    vector = False

    @abstractmethod
    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        """Learn from `training`. `start` is the state of a fit to nearly the same runs, which makes this one quick.

        A `start` of another form, as from another model, is ignored.
        """

    @abstractmethod
    def restore(self, training: Training, state: State) -> Fit:
        """The fit that `state` describes, on these runs, without optimising anything."""

    def check(self, space: Space, fidelities: Fidelities) -> None:  # noqa: B027
        """Raise `ValueError` if it cannot model this space or these levels. Loops ask before they spend anything."""

    def settings(self) -> dict[str, Any]:
        """The constructor's keywords, in JSON's types."""
        return {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.settings().items())})"


class ScalarModel(Model):
    """A model of one output. Several outputs are fitted independently."""

    @abstractmethod
    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> Posterior: ...

    @abstractmethod
    def restore_output(self, training: Training, state: State) -> Posterior: ...

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        count = training.y.shape[1]
        starts = start["outputs"] if start and len(start.get("outputs", ())) == count else [None] * count
        return Fit.of([self.fit_output(training.output(j), rng, starts[j]) for j in range(count)])

    def restore(self, training: Training, state: State) -> Fit:
        return Fit.of([self.restore_output(training.output(j), own) for j, own in enumerate(state["outputs"])])


def check_model(model: Any, space: Space, fidelities: Fidelities) -> None:
    if isinstance(model, Model):
        model.check(space, fidelities)
    elif model is not None:
        hint = f"{model.__name__}(), with brackets" if isinstance(model, type) else "mfbo.models.CoKriging()"
        raise TypeError(f"model must be a model such as {hint}, not {model!r}.")
