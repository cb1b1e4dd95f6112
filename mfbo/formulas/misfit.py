"""The distance of a simulator's outputs from measurements."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mfbo.arrays import Array
from mfbo.formulas.base import BoundFormula, Formula, MissingOutput, Names, columns_of, positions_of, variables_of
from mfbo.formulas.measurements import Measurements, MeasurementsLike, numbers
from mfbo.space import Space


class Comparison(NamedTuple):
    """Some measurements and the simulator's values for them."""

    positions: Array
    measured: Array
    fitted: Array
    #: Of the positions, unless they are a vector's entries.
    labels: Names


class Misfit(Formula):
    r"""The root mean square of weighted residuals, as an objective or a constraint.

    As the objective of `minimize`, it fits a simulator to measurements :math:`d_i` by least squares:

    .. math:: \sqrt{\frac{1}{n} \sum_{i=1}^n w_i^2 \, (y_i(x) - d_i)^2}

    The outputs :math:`y_i` are modelled, and not the misfit itself, which takes far fewer runs.

    Parameters
    ----------
    observed
        The measurements: a dict of numbers or vectors by output, an array for a simulator that returns one, or a
        DataFrame with a column per output and a row per repeat.
    weights
        What each residual is multiplied by, such as one over its standard deviation: one number, one per measurement,
        or a dict of either by the keys of `observed`. The default is 1.

    Examples
    --------
    >>> times = np.linspace(0, 1, 5)
    >>> def decay(x):
    ...     return {"volts": np.exp(-x["rate"] * times)}
    >>> misfit = mfbo.Misfit({"volts": np.exp(-1.5 * times)})
    >>> best = mfbo.minimize(decay, {"rate": (0.5, 3)}, objective=misfit, budget=7, seed=0)
    >>> round(best.x["rate"], 1)
    1.5
    """

    label = "misfit"

    def __init__(self, observed: MeasurementsLike, weights: MeasurementsLike | None = None) -> None:
        #: :meta private:
        self.measurements = Measurements.of(observed)
        self.weights = np.ones(len(self.measurements))
        for key, rows, entry in self.measurements.split("weights", 1.0 if weights is None else weights):
            what = "weights" if key is None else f"weights[{key!r}]"
            given = numbers(what, entry).ravel()
            if len(given) not in (1, len(rows)) or (given < 0).any():
                raise ValueError(
                    f"{what}={entry!r:.200} needs one number of zero or more, or one for each of the {len(rows)} "
                    "measurements."
                )
            self.weights[rows] = given
        if not self.weights.any():
            raise ValueError("weights are all zero, so every run would fit equally well.")

    def __repr__(self) -> str:
        return f"Misfit({len(self.measurements)} measurements)"

    def compared(self, outputs: Mapping[str, float]) -> dict[str, Comparison]:
        """The measurements beside a run's `outputs`: one for each vector, and one for all the single numbers.

        :meta private:
        """
        names, measured = np.array(self.measurements.names), self.measurements.values
        fitted = np.array([outputs.get(name, next(iter(outputs.values()))) for name in names])
        variables = variables_of(tuple(dict.fromkeys(self.measurements.names)))
        groups = {key: own for key, own in variables.items() if len(own) > 1}
        in_vectors = {name for own in groups.values() for name in own}
        single = tuple(own[0] for own in variables.values() if own[0] not in in_vectors)
        found = {}
        for key, own in (groups | ({"value": single} if single else {})).items():
            rows, at = np.isin(names, own), positions_of(own)
            positions = np.array([at[name] for name in names[rows]])
            found[key] = Comparison(positions, measured[rows], fitted[rows], single if own is single else ())
        return found

    def bind(self, names: Names, space: Space, runs: Iterable[tuple[Array, Array]] = ()) -> BoundFormula:
        measurements = self.measurements
        try:
            reads = measurements.needs(names)
        except ValueError as error:
            raise MissingOutput(*error.args) from None
        columns = columns_of(measurements.names, positions_of(list(dict.fromkeys(measurements.names))))
        squared_weights = self.weights**2 / len(measurements)

        def evaluate(outputs: Array, values: Array) -> Array:
            residuals = outputs[..., columns] - measurements.values
            return np.sqrt(np.square(residuals, out=residuals) @ squared_weights)

        return BoundFormula(reads, reads, np.errstate(all="ignore")(evaluate))
