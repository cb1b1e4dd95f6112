"""The answer of an emulation."""

from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.tasks.emulate.surrogate import EmulationSurrogate
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study


class EmulationResult(Result):
    """An `emulator` and its estimated error. Errors are numbers, or for several outputs dicts by name."""

    def __init__(self, study: Study, surrogate: EmulationSurrogate) -> None:
        super().__init__(study)
        self._surrogate = surrogate

    @property
    def emulator(self) -> Emulator:
        """Fitted to every run when it is first read."""
        return self._surrogate.emulator

    def _by_name(self, figures: Array) -> float | dict[str, float]:
        return figures.item() if len(figures) == 1 else dict(zip(self._surrogate.names, figures.tolist(), strict=True))

    @property
    def error(self) -> float | dict[str, float] | None:
        """The root mean square error over the space, in the output's units; None before any run at the target.

        It is the emulator's own estimate, raised if the latest runs missed their forecasts by more than was expected.
        """
        return self._by_name(self._surrogate.reported_errors[0]) if self._surrogate.modelled else None

    @property
    def relative_error(self) -> float | dict[str, float] | None:
        """`error` as a share of the output's standard deviation over the space, which a curve's entries share."""
        if not self._surrogate.modelled:
            return None
        errors, spreads = self._surrogate.reported_errors
        return self._by_name(errors / spreads)

    def headline(self) -> str:
        share = (self.study.memory or {}).get("relative_error")
        return "" if share is None else f"error about {100 * share:.3g}%"

    def answer(self) -> dict[str, Any]:
        if not self._surrogate.modelled:
            return {"emulator": "none: no run at the target level has succeeded"}
        surrogate, (errors, spreads) = self._surrogate, self._surrogate.reported_errors
        errors, labels = np.sqrt(surrogate.pooled(errors**2)), dict(enumerate(surrogate.names))
        for columns in surrogate.vectors:
            labels[columns[0]] = f"{labels[columns[0]]} to {labels[columns[-1]]}"
            labels = {j: label for j, label in labels.items() if j not in columns[1:]}
        shares = 100 * errors / spreads
        return {
            f"error in {label}": f"about {errors[j]:.3g} ({shares[j]:.3g}% of its standard deviation)"
            for j, label in labels.items()
        }

    def plot(self, through: Any = None, output: str | None = None, inputs: Any = None) -> Any:
        """As `Emulator.plot`: each level with its interval and its runs. Returns the axes."""
        return self.emulator.plot(through, output, inputs)
