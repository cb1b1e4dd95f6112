"""The answer of an emulation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.space import PointsLike
from mfbo.tasks.emulate.surrogate import EmulationSurrogate
from mfbo.tasks.result import Result
from mfbo.tasks.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class EmulationResult(Result):
    """An `emulator` and its estimated error. Errors are numbers, or for several outputs dicts by name.

    Examples
    --------
    >>> result = mfbo.emulate(lambda x: np.sin(3 * x[0]), [(0, 1)], budget=6, seed=0, progress=False)
    >>> round(float(result.emulator.predict([0.5]).mean[0]), 1)
    1.0
    >>> bool(result.relative_error < 0.5)
    True
    """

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

    def answer(self) -> dict[str, object]:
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
        return self.emulator.plot(through, output, inputs)
