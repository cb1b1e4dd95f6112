"""A fit with the runs behind it: what an emulator's pictures, checks and files are made from."""

from dataclasses import dataclass
from functools import cached_property

from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.training import Training
from mfbo.models.base import Fit, Model
from mfbo.records import RunTable
from mfbo.space import Space


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    model: Model
    fit: Fit
    training: Training
    #: The runs behind `training`, in the user's values.
    runs: RunTable
    outputs: tuple[str, ...]

    @property
    def space(self) -> Space:
        """The inputs."""
        return self.training.space

    @property
    def fidelities(self) -> Fidelities:
        """The levels."""
        return self.training.fidelities

    def squeezed(self, array: Array) -> Array:
        """Without its last axis, that of the outputs, if there is only one.

        :meta private:
        """
        return array[..., 0] if len(self.outputs) == 1 else array

    @cached_property
    def _noisy(self) -> dict[float, Array]:
        return {}

    def nuggets(self, level: float) -> Array:
        """(outputs,): the variance of the scatter about each one's smooth part, unless that is known to be noise.

        :meta private:
        """
        key = 0.0 if self.fidelities.continuous else level
        if key not in self._noisy:
            self._noisy[key] = self.training.has_noise(level)
        return ~self._noisy[key] * self.fit.noise_variances(level)
