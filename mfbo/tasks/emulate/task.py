"""The emulation task."""

from collections.abc import Mapping, Sequence

from mfbo.models.base import State
from mfbo.space import InputConstraintsLike
from mfbo.space.copula import Correlations, CorrelationsLike
from mfbo.tasks.emulate.aim import Aim
from mfbo.tasks.emulate.planner import Learner
from mfbo.tasks.study import Study


class Emulate:
    """Learn the target level everywhere in the space, weighted by the inputs' distributions if they have any.

    Parameters
    ----------
    outputs
        The names of those to emulate. By default, all.
    accuracy
        Stop once the root mean square error is below this, in the output's units; a dict by name for several outputs.
    relative_accuracy
        The same, as a share of each output's standard deviation over the space.
    input_constraints
        Constraints on the inputs alone: SciPy's constraint objects, or functions of x that return True where it is
        allowed. No run violates them, and the error counts only where they hold.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.

    Examples
    --------
    >>> loop = mfbo.Loop(mfbo.tasks.Emulate(relative_accuracy=0.05), [(0, 1)], [1], budget=5, seed=0)
    >>> loop.run(lambda x: x[0] ** 2, progress=False).emulator.predict([0.2, 0.5]).mean.shape
    (2,)
    """

    def __init__(
        self,
        outputs: str | Sequence[str] | None = None,
        accuracy: float | Mapping[str, float] | None = None,
        relative_accuracy: float | Mapping[str, float] | None = None,
        input_constraints: InputConstraintsLike = None,
        correlations: CorrelationsLike = None,
    ) -> None:
        self._aim = Aim.of(outputs, accuracy, relative_accuracy)
        self.input_constraints, self.correlations = input_constraints, Correlations.of(correlations)

    def __repr__(self) -> str:
        return f"Emulate({list(self._aim.outputs) if self._aim.outputs else ''})"

    def describe(self) -> State:
        """:meta private:"""
        # The accuracy is left out, so that a stored study can be resumed towards a finer one.
        return {
            "task": "emulate",
            "outputs": self._aim.outputs and list(self._aim.outputs),
        } | self.correlations.describe()

    def planner(self, study: Study) -> Learner:
        """:meta private:"""
        return Learner(study, self._aim, self.input_constraints, self.correlations)
