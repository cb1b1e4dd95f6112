"""The answer of a search on formulas."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mfbo.formulas import Misfit
from mfbo.formulas.base import variables_of
from mfbo.plots.fits import against_measurements
from mfbo.records import Evaluation
from mfbo.tasks.optimize.composite.surrogate import ValuesSurrogate, with_runs
from mfbo.tasks.optimize.result import OptimizationResult
from mfbo.tasks.study import Study


class FormulaResult(OptimizationResult):
    """`outputs` and `history` have the formulas' values beside the simulator's outputs."""

    def __init__(self, study: Study, surrogate: ValuesSurrogate, starting: Callable[[], object]) -> None:
        super().__init__(study, surrogate, starting)
        self.study = with_runs(study, [*map(_joined, study.everything, surrogate.study.everything)])
        self._misfits = [own for own in surrogate.terms.formulas.values() if isinstance(own, Misfit)]

    def _shown_outputs(self) -> dict[str, float]:
        outputs = self._front_outputs()[0]
        vectors = [own for own in variables_of(tuple(outputs)).values() if len(own) > 10]
        hidden = {name for own in vectors for name in own}
        return dict([entry for entry in outputs.items() if entry[0] not in hidden][-20:])

    def plot_fit(self, axes: Any = None) -> Any:
        if not self._misfits or not self.feasible:
            return super().plot_fit(axes)
        front = self._front_outputs()
        outputs = front[len(front) // 2]
        panels = {key: panel for misfit in self._misfits for key, panel in misfit.compared(outputs).items()}
        return against_measurements(panels, axes)


def _joined(run: Evaluation, valued: Evaluation) -> Evaluation:
    new = [j for j, name in enumerate(valued.names) if run.names and name not in run.names]
    return replace(
        run,
        names=run.names + tuple(valued.names[j] for j in new),
        outputs=np.hstack([run.outputs, valued.outputs[:, new]]),
        ok=valued.ok,
        failure=valued.failure,
        noise_std=None,
        gradient=None,
    )
