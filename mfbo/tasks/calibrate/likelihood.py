"""How well outputs explain the measurements: observed = f(x) + discrepancy + noise, or by the user's own likelihood.

The Gaussian case is rotated once so that its errors are independent, whatever the unknown sizes of the noise and of
the discrepancy (Kennedy and O'Hagan, 2001). Those sizes are inferred with x, as its last coordinates.
"""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import linalg

from mfbo import checks
from mfbo.arrays import Array
from mfbo.formulas.measurements import Measurements, covariance, deviations, vector_of
from mfbo.records import default_output_names
from mfbo.space import Real
from mfbo.space.copula import quantiles
from mfbo.space.variables import Distribution, Variable


def _is_prior(entry: Any) -> bool:
    return isinstance(entry, Real) or hasattr(entry, "ppf")


def _size_prior(what: str, entry: Any) -> Variable:
    if not isinstance(entry, Real) and not hasattr(entry, "dist"):
        raise TypeError(f"{what} must be a frozen distribution, such as stats.halfnorm(scale=1), not {entry!r}.")
    variable = entry if isinstance(entry, Real) else Distribution(entry)
    if (variable.low if isinstance(variable, Real) else entry.support()[0]) < 0:
        raise ValueError(f"The prior of {what} allows negative values: use one such as stats.halfnorm(scale=1).")
    return variable


class GaussianLikelihood:
    """residuals = (outputs - observed) T' are independent, with variances noise² + discrepancy² * spectrum."""

    def __init__(self, observed: Any, noise_std: Any, noise_covariance: Any, discrepancy: Any) -> None:
        self.measurements = Measurements.of(observed)
        count = len(self.measurements)
        #: The sizes to infer, by name.
        self.unknowns: dict[str, Variable] = {}
        #: For each residual, the position among `unknowns` of its noise's size; -1 where that is known, and so is 1.
        self._groups = np.full(count, -1)
        self._spectrum: Array | None = None
        #: The inverse of T, or its diagonal.
        self._colouring = np.ones(count)
        if noise_covariance is None:
            self._read_noise(noise_std)
        elif noise_std is not None:
            raise ValueError(f"noise_std={noise_std!r:.80} and noise_covariance were both given: keep one.")
        else:
            self._colouring = np.linalg.cholesky(covariance("noise_covariance", noise_covariance, count))
        self._uncertain_discrepancy = False
        if discrepancy is not None:
            self._read_discrepancy(discrepancy)
        self._whitening = 1 / self._colouring if self._colouring.ndim == 1 else np.linalg.inv(self._colouring)

    def _read_noise(self, noise_std: Any) -> None:
        measurements = self.measurements
        if noise_std is None and len(keys := set(measurements.keys)) > 1 and 2 * len(keys) <= len(measurements):
            noise_std = dict.fromkeys(measurements.keys)
        parts = measurements.split("noise_std", noise_std)
        if sum(len(rows) for _, rows, _ in parts) < len(measurements):
            missing = next(key for key in (*measurements.keys, *measurements.names) if key not in (None, *noise_std))
            raise ValueError(f"noise_std={noise_std!r:.200} lacks {missing!r}: give one for everything observed.")
        for key, rows, entry in parts:
            what = "noise_std" if key is None else f"noise_std[{key!r}]"
            if entry is None:
                if len(rows) < 2:
                    raise ValueError(f"{what} cannot be inferred from one measurement: give it, or a prior for it.")
                size = float(np.abs(measurements.values[rows]).max()) or 1.0
                entry = Real(1e-6 * size, 2 * size, log=True)
            if _is_prior(entry):
                self._groups[rows] = len(self.unknowns)
                self.unknowns[what.replace("'", "")] = _size_prior(what, entry)
            else:
                self._colouring[rows] = deviations(what, entry, len(rows))

    def _read_discrepancy(self, discrepancy: Any) -> None:
        """It is a size, a covariance, or a pair of a size and the matrix that the size's square multiplies."""
        count = len(self.measurements)
        paired = isinstance(discrepancy, tuple) and len(discrepancy) == 2 and np.ndim(discrepancy[1]) == 2
        size, shape = (
            discrepancy if paired else (1.0, discrepancy) if np.ndim(discrepancy) == 2 else (discrepancy, None)
        )
        sizes = np.ones(count)
        if _is_prior(size):
            self.unknowns["discrepancy"], self._uncertain_discrepancy = _size_prior("discrepancy", size), True
        else:
            sizes[:] = 0
            for _, rows, entry in self.measurements.split("discrepancy", size):
                sizes[rows] = deviations("discrepancy", entry, len(rows), zero=True)
        if shape is None and self._colouring.ndim == 1:
            self._spectrum = (sizes / self._colouring) ** 2
            return
        shape = np.eye(count) if shape is None else covariance("discrepancy", shape, count, singular=True)
        colouring = np.diag(self._colouring) if self._colouring.ndim == 1 else self._colouring
        whitened = linalg.solve_triangular(colouring, np.diag(sizes), lower=True)
        whitened = whitened @ shape @ whitened.T
        if whitened[self._groups[:, None] != self._groups].any():
            raise ValueError(
                "discrepancy correlates measurements whose noise_std is inferred separately: "
                "set those entries to zero, or give all of them one noise_std."
            )
        self._spectrum, rotation = np.empty(count), np.zeros((count, count))
        for group in np.unique(self._groups):
            block = np.ix_(rows := self._groups == group, rows)
            self._spectrum[rows], rotation[block] = np.linalg.eigh(whitened[block])
        self._spectrum, self._colouring = np.maximum(self._spectrum, 0), colouring @ rotation

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.measurements.needs(names)

    def names(self, answered: tuple[str, ...]) -> tuple[str, ...]:
        """The outputs that it reads, given those of a successful run."""
        return self.measurements.names

    def residuals(self, outputs: Array) -> Array:
        return _times(outputs - self.measurements.values, self._whitening)

    def outputs(self, residuals: Array) -> Array:
        """The inverse of `residuals`."""
        return self.measurements.values + _times(residuals, self._colouring)

    def whitened_variances(self, variances: Array) -> Array:
        """The residuals' variances, from independent errors on the outputs."""
        return _times(variances, self._whitening**2)

    @cached_property
    def reach(self) -> Array:
        """(m,): how far an output can lie from its measurement and still explain it, under the largest errors."""
        return 10 * np.sqrt(_times(self.variances(np.full((1, len(self.unknowns)), 3.0)), self._colouring**2)[0])

    def variances(self, z: Array) -> Array:
        """(n or 1, m), for points whose last coordinates are the `unknowns`."""
        columns = zip(self.unknowns.values(), z.T[z.shape[1] - len(self.unknowns) :], strict=True)
        sizes = [quantiles(variable, column) for variable, column in columns]
        squares = np.column_stack([*sizes, np.ones(len(z) if sizes else 1)]).clip(1e-100, 1e100) ** 2
        if self._spectrum is None:
            return squares[:, self._groups]
        return squares[:, self._groups] + squares[:, [-2 if self._uncertain_discrepancy else -1]] * self._spectrum

    def log_density(self, residuals: Array, z: Array) -> Array:
        variances = self.variances(z)
        with np.errstate(over="ignore"):
            return -0.5 * np.minimum((residuals**2 / variances).sum(axis=1) + np.log(variances).sum(axis=1), 1e250)

    def function(self, names: tuple[str, ...]) -> Callable[[Array, Array, bool], Array]:
        return lambda outputs, z, _: self.log_density(self.residuals(outputs), z)


def _times(rows: Array, matrix: Array) -> Array:
    return rows * matrix if matrix.ndim == 1 else rows @ matrix.T


class OwnLikelihood:
    """The user's function of one run's outputs, in the form that the simulator returns them."""

    unknowns: Mapping[str, Variable] = {}

    def __init__(self, log_likelihood: Any) -> None:
        if not callable(log_likelihood):
            raise TypeError(f"log_likelihood must be a function of the simulator's outputs, not {log_likelihood!r}.")
        self.log_likelihood = log_likelihood

    def needs(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names

    def names(self, answered: tuple[str, ...]) -> tuple[str, ...]:
        return answered

    def function(self, names: tuple[str, ...]) -> Callable[[Array, Array, bool], Array]:
        def one(row: Array, exact: bool) -> float:
            try:
                value = self.log_likelihood(_as_returned(row, names))
            except (ValueError, ArithmeticError):
                # A cheap level, or its error model, may leave the domain that the target keeps to.
                if exact:
                    raise
                return -np.inf
            value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
            if not checks.is_number(value) or (exact and value == np.inf):
                raise ValueError(f"log_likelihood must return one number below infinity, not {value!r:.200}.")
            return float(value) if np.isfinite(value) else -np.inf

        def many(outputs: Array, _: Array, exact: bool) -> Array:
            with np.errstate(all="ignore"):
                return np.array([one(row, exact) for row in outputs.copy()])

        return many


@cache
def _layout(names: tuple[str, ...]) -> Any:
    """How to index a row of outputs: one index, or a dict of them by name."""
    if names == default_output_names(len(names)):
        return 0 if len(names) == 1 else slice(None)
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(vector_of(name), []).append(place)
    return {key if len(at) > 1 else names[at[0]]: at if len(at) > 1 else at[0] for key, at in places.items()}


def _as_returned(row: Array, names: tuple[str, ...]) -> Any:
    layout = _layout(names)
    return {key: row[index] for key, index in layout.items()} if isinstance(layout, dict) else row[layout]
