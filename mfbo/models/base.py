"""What a model is: settings that turn runs into posteriors."""

from abc import ABC, abstractmethod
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

    def sample(self, x: Array, level: float, count: int, rng: np.random.Generator) -> Array:
        """(count, n, outputs) joint draws."""
        return np.stack([posterior.sample(x, level, count, rng) for posterior in self.outputs], axis=-1)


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
        return _gather([self.fit_output(training.output(j), rng, starts[j]) for j in range(count)])

    def restore(self, training: Training, state: State) -> Fit:
        return _gather([self.restore_output(training.output(j), own) for j, own in enumerate(state["outputs"])])


def _gather(posteriors: list[Posterior]) -> Fit:
    return Fit(tuple(posteriors), {"outputs": [posterior.state for posterior in posteriors]})


def check_model(model: Any, space: Space, fidelities: Fidelities) -> None:
    if isinstance(model, Model):
        model.check(space, fidelities)
    elif model is not None:
        hint = f"{model.__name__}(), with brackets" if isinstance(model, type) else "mfbo.models.CoKriging()"
        raise TypeError(f"model must be a model such as {hint}, not {model!r}.")
