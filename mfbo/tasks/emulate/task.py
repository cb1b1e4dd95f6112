"""The emulation task."""

from collections.abc import Mapping, Sequence
from typing import Any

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
        As for `Minimize`. No run violates them, and the error counts only where they hold.
    correlations
        Rank correlations by pair of inputs, such as {("load", "span"): 0.6}.
    """

    def __init__(
        self,
        outputs: str | Sequence[str] | None = None,
        accuracy: float | Mapping[str, float] | None = None,
        relative_accuracy: float | Mapping[str, float] | None = None,
        input_constraints: Any = None,
        correlations: CorrelationsLike = None,
    ) -> None:
        self.aim = Aim.of(outputs, accuracy, relative_accuracy)
        self.input_constraints, self.correlations = input_constraints, Correlations.of(correlations)

    def __repr__(self) -> str:
        return f"Emulate({list(self.aim.outputs) if self.aim.outputs else ''})"

    def describe(self) -> dict[str, Any]:
        # The accuracy is left out, so that a stored study can be resumed towards a finer one.
        return {
            "task": "emulate",
            "outputs": self.aim.outputs and list(self.aim.outputs),
        } | self.correlations.describe()

    def planner(self, study: Study) -> Learner:
        return Learner(study, self.aim, self.input_constraints, self.correlations)
