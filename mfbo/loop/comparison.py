"""Notice UM-Bridge levels that answer alike, since a server ignores the entries of `config` that it does not know.

Most tasks never run two levels at one input. So the first input of each dearer level is also run at the cheapest, as
an ordinary run that is charged and stored.
"""

from collections import defaultdict

import numpy as np

from mfbo.arrays import Array
from mfbo.loop.watchdog import SimulatorError
from mfbo.records import Request
from mfbo.simulators.simulator import Simulator
from mfbo.simulators.umbridge import UMBridge
from mfbo.tasks.base import Proposal
from mfbo.tasks.study import Study

#: Levels may meet at one input, such as a bound. They are taken to be the same once they share this many answers.
SHARED_ANSWERS = 2
#: The most inputs at which a level is compared, when its answers are whole numbers or failures, which prove nothing.
MOST_COMPARISONS = 4


class LevelComparison:
    """Compares each UM-Bridge level with the cheapest one, until they have differed."""

    def __init__(self, simulator: Simulator) -> None:
        fidelities = simulator.fidelities
        levels = [0, 1] if fidelities.continuous else list(fidelities.levels)
        models = {level: simulator.function or simulator.functions[fidelities.label(level)] for level in levels}
        served = [level for level, model in models.items() if isinstance(model, UMBridge) and model.compare_levels]
        self._simulator = simulator
        self._cheapest, self._open = min(served, default=0), served[1:]
        #: By level and input: the first request there, and its outputs unless it failed.
        self._runs: dict[float, dict[bytes, tuple[Request, Array | None]]] = defaultdict(dict)
        self._seen = 0

    def propose(self, study: Study) -> Proposal | None:
        """A run that is needed for a comparison, if any. Raises `SimulatorError` for levels that are the same."""
        if not self._open:
            return None
        self._take_in(study)
        self._open = [level for level in self._open if not self._settled(level, study)]
        cheap = self._runs[self._cheapest]
        waiting = {row.tobytes() for r in study.pending if r.level == self._cheapest for row in r.values}
        for level in self._open:
            if waiting & self._runs[level].keys():
                continue
            for key, (request, outputs) in self._runs[level].items():
                # The runs of a block belong to an estimator, which shares inputs between levels by itself.
                wanted = outputs is not None and key not in cheap and not request.block
                if wanted and study.affords(study.cost(self._cheapest) or 0):
                    return Proposal(request.values[0], self._cheapest, origin="compare", seed=request.seed)
        return None

    def _take_in(self, study: Study) -> None:
        for evaluation in study.evaluations[self._seen :]:
            request = evaluation.request
            for row, outputs, ok in zip(request.values, evaluation.outputs, evaluation.ok, strict=True):
                self._runs[request.level].setdefault(row.tobytes(), (request, outputs if ok else None))
        self._seen = len(study.evaluations)

    def _settled(self, level: float, study: Study) -> bool:
        cheap = self._runs[self._cheapest]
        pairs = [(cheap[key][1], outputs) for key, (_, outputs) in self._runs[level].items() if key in cheap]
        answers = [(low, high) for low, high in pairs if low is not None and high is not None]
        if not all(np.array_equal(low, high, equal_nan=True) for low, high in answers):
            return True
        shared = {high.tobytes() for _, high in answers if (np.abs(high - np.round(high)) > 0).any()}
        if len(shared) >= SHARED_ANSWERS:
            raise SimulatorError(self._verdict(level, study))
        return len(pairs) >= MOST_COMPARISONS

    def _verdict(self, level: float, study: Study) -> str:
        low, high = map(study.fidelities.label, (self._cheapest, level))
        model = self._simulator.function
        cause = f"fidelity_key={model.fidelity_key!r}" if isinstance(model, UMBridge) else "an entry of config"
        return (
            f"The fidelities {low!r} and {high!r} gave exactly the same answers at the same inputs, so the study "
            f"stopped. The server seems to ignore {cause}: look up the name that its model reads, and start a new "
            "study. If the levels do agree in places, give UMBridge compare_levels=False."
        )
