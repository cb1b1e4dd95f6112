"""A field f = G g of potentials g, seen through its outputs and through other operators: what such models share.

Its covariance is G k G'. Outputs and inputs are rescaled together with G, so a constraint holds in the user's units.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.fitting import QUICK, warm_start
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.autoregressive import search_modes
from mfbo.models.base import Model, State
from mfbo.models.operators.coordinates import column_of, of_kind, reach, straightened
from mfbo.models.operators.equations import search_with_equations
from mfbo.models.operators.expressions import Expression, applied, as_inputs, factors, order
from mfbo.models.operators.kernel import Operator
from mfbo.models.operators.potentials import Solutions
from mfbo.models.operators.problem import (
    Kinds,
    KindView,
    OperatorProblem,
    as_rows,
    check_kernel,
    operator_problems,
    shortest_credible,
)
from mfbo.models.outputs import JointFit
from mfbo.space import Space

#: The lengthscale, as a share of an input's range, at which derivatives of different orders are compared.
TYPICAL_LENGTH = 0.35


@dataclass(frozen=True, eq=False)
class Reading:
    """Values of one operator on the outputs, at points of one level."""

    row: Sequence[Expression]
    x: Array  # (n, width) features
    level: float
    values: Array  # (n,)
    noise_std: Array  # (n,), NaN where it is inferred


@dataclass(frozen=True, eq=False)
class Physics:
    """What a model knows beyond the runs, on one space."""

    solutions: Solutions
    #: For each symbol, the position of the input that it differentiates along.
    axes: Mapping[str, int]
    readings: Sequence[Reading] = ()

    @property
    def outputs(self) -> int:
        return len(self.solutions.constants)


@dataclass(frozen=True, eq=False)
class Units:
    """An observation of kind k at level a is offsets[a] on the constants, plus scales[a] * sizes[k] * its row."""

    #: (potentials,)
    amplitudes: Array
    #: (levels, constants)
    offsets: Array
    scales: Array
    varies: Array


@dataclass(frozen=True, eq=False)
class Field:
    """Runs and readings as one table, with a column per kind: the outputs, then each reading."""

    training: Training
    physics: Physics

    @cached_property
    def coordinates(self) -> Callable[[Array], Array]:
        return partial(straightened, self.training.space, set(self.physics.axes.values()))

    @cached_property
    def _expressions(self) -> list[list[Expression]]:
        """[kind][potential]"""
        columns = self.physics.solutions.columns
        read = [[applied(reading.row, column) for column in columns] for reading in self.physics.readings]
        return [*map(list, zip(*columns, strict=True)), *read]

    @cached_property
    def derivatives(self) -> int:
        """How often the potentials are differentiated, in the constraint and the readings."""
        orders = [max(map(order, kind)) for kind in self._expressions]
        return max(max(orders[: self.physics.outputs]) + max(self.physics.solutions.order, 1), *orders)

    def _operator(self, expression: Expression, factor: float) -> Operator:
        """`factor` times an expression, along the coordinates."""
        space, terms = self.training.space, []
        for term, coefficient in expression.items():
            along = [self.physics.axes[name] for name in factors(term)]
            length = math.prod(reach(space.variables[position]) for position in along)
            terms.append((tuple(sorted(column_of(space, j) for j in along)), float(factor * coefficient / length)))
        return tuple(terms)

    @cached_property
    def _gains(self) -> Array:
        """(kinds, potentials): the typical size of each kind, per unit of each potential."""
        return np.array(
            [
                [math.hypot(*(c / TYPICAL_LENGTH ** len(axes) for axes, c in self._operator(e, 1))) for e in kind]
                for kind in self._expressions
            ]
        )

    @cached_property
    def _constants(self) -> Array:
        """(kinds, constants), in the user's units."""
        plain = [[entry.get("", 0.0) for entry in reading.row] for reading in self.physics.readings]
        return np.vstack([np.eye(self.physics.outputs), *plain]) @ self.physics.solutions.constants

    def _sizes(self, amplitudes: Array) -> Array:
        sizes = np.hypot.reduce(self._gains * amplitudes, axis=1)
        return np.where(sizes > 0, sizes, 1.0)

    def units(self) -> Units:
        """Each potential is made large enough for every kind that it feeds."""
        training, outputs, count = self.training, self.physics.outputs, len(self.training.groups())
        spreads, means = np.zeros((2, count, len(self._gains)))
        varies = np.zeros(count, bool)
        for k in np.flatnonzero(np.isfinite(training.y).any(axis=0)).tolist():
            own = Scaling.of(training.output(k))
            spreads[:, k], means[:, k], varies = own.scales * own.varies.any(), own.offsets, varies | own.varies
        for k, reading in enumerate(self.physics.readings, outputs):
            level = training.group(reading.level)
            rest = reading.values - reading.values.mean() * self._constants[k].any()
            # A solution may be zero wherever it was run, as on a boundary, and then only its equation gives its size.
            spreads[level if varies.any() else slice(None), k] = np.abs(rest).max() / 2
        needed = np.divide(spreads.max(axis=0)[:, None], self._gains, np.zeros_like(self._gains), where=self._gains > 0)
        # A potential that feeds only constant outputs is sized by those constants.
        floor = np.where(means.any(axis=0), np.abs(means).max(axis=0), np.abs(means).max() or 1.0)[:outputs, None]
        spare = np.divide(
            floor, self._gains[:outputs], np.full(needed[:outputs].shape, np.inf), where=self._gains[:outputs] > 0
        )
        amplitudes = np.where(needed.any(axis=0), needed.max(axis=0), spare.min(axis=0))
        sizes = self._sizes(amplitudes)
        scales = (spreads / sizes).max(axis=1)
        basis = self._constants[:outputs] / sizes[:outputs, None]
        norms = np.hypot.reduce(basis, axis=0)
        offsets = np.linalg.lstsq(basis / norms, (means / sizes).T[:outputs])[0].T / norms
        return Units(amplitudes, offsets, np.where(scales > 0, scales, 1.0), varies)

    def problems(self, units: Units, kernel: str) -> dict[str, OperatorProblem]:
        training, readings, sizes = self.training, self.physics.readings, self._sizes(units.amplitudes)
        x = np.vstack([training.x, *(reading.x for reading in readings)])
        levels = np.concatenate([training.levels, *(np.full(len(reading.x), reading.level) for reading in readings)])
        table, noise_std = np.full((2, len(x), len(sizes)), np.nan)
        start, outputs = training.y.shape
        table[:start, :outputs], noise_std[:start, :outputs] = training.y, training.noise_std
        for k, reading in enumerate(readings, outputs):
            own = slice(start, start + len(reading.x))
            table[own, k], noise_std[own, k], start = reading.values, reading.noise_std, own.stop
        table -= Scaling(units.offsets, units.scales, units.varies).at(levels)[0] @ self._constants.T
        rows = as_rows(training, self.coordinates(x), levels, table / sizes, noise_std / sizes)
        operators = [
            [self._operator(entry, amplitude / size) for entry, amplitude in zip(kind, units.amplitudes, strict=True)]
            for kind, size in zip(self._expressions, sizes, strict=True)
        ]
        constants = self._constants / sizes[:, None]
        kinds = Kinds(operators, constants / np.abs(constants).max(axis=0), np.arange(len(sizes)))
        scaling = Scaling(np.zeros(len(units.scales)), units.scales, units.varies)
        return operator_problems(rows, kinds, scaling, kernel, self.derivatives)

    def fit(self, units: Units, problem: OperatorProblem, state: State) -> JointFit:
        whole = LinearPosterior(problem, np.array(state["parameters"]), state)
        sizes = self._sizes(units.amplitudes)
        views = tuple(
            KindView(whole, units.offsets @ self._constants[k], sizes[k], partial(of_kind, k, self.coordinates))
            for k in range(self.physics.outputs)
        )
        return JointFit(views, whole.state, _misfit(problem, whole.log_noise))


def _misfit(problem: OperatorProblem, log_noise: Array) -> tuple[str, ...]:
    """Data that break the physics can only be explained as noise, which is worth saying."""
    rows, errors = problem.training, problem.noise.variances(log_noise) * np.isnan(problem.noise.known)
    for level, kind in np.unique(np.column_stack([rows.levels, rows.x[:, -1]]), axis=0):
        own = (rows.levels == level) & (rows.x[:, -1] == kind)
        if own.sum() >= 10 and errors[own].mean() > max(0.2 * problem.y[own].var(), 1e-2):
            return (
                f"Much of the data at fidelity {rows.fidelities.label(level)!r} was taken for noise. If it has little, "
                "check that the inputs and outputs are in the operator's order and units.",
            )
    return ()


class FieldModel(Model):
    """A model of outputs that obey differential equations."""

    vector = True

    def __init__(self, inputs: Sequence[str | int] | None = None, kernel: str = "auto", restarts: int = 4) -> None:
        self.inputs, self.kernel = as_inputs(inputs), check_kernel(kernel)
        self.restarts = checks.whole("restarts", restarts)

    @abstractmethod
    def physics(self, space: Space, fidelities: Fidelities) -> Physics:
        """Raises `ValueError` if it does not suit the space.

        :meta private:
        """

    def check(self, space: Space, fidelities: Fidelities) -> None:
        self.physics(space, fidelities)

    def settings(self) -> State:
        return {"inputs": self.inputs, "kernel": self.kernel, "restarts": self.restarts}

    def _arguments(self) -> list[str]:
        """Its subclasses show their operators in a shorter form."""
        return [own for own in super()._arguments() if own.startswith(("inputs=", "kernel=", "restarts="))]

    def _expects(self, outputs: int, space: Space) -> str:
        return f"its operator has {outputs} column{'s' * (outputs > 1)}. Give it one for each output."

    def _field(self, training: Training) -> Field:
        physics = self.physics(training.space, training.fidelities)
        if (found := training.y.shape[1]) != physics.outputs:
            expected = self._expects(physics.outputs, training.space)
            raise ValueError(f"{self!r} was given {found} output{'s' * (found > 1)}, but {expected}")
        if (signs := training.signs) is not None:
            if (signs != signs[0]).any():
                raise ValueError(f"{self!r} models a field as a whole, so one component cannot be maximised.")
            physics = replace(physics, readings=[replace(r, values=signs[0] * r.values) for r in physics.readings])
        return Field(training, physics)

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> JointFit:
        field = self._field(training)
        units = field.units()
        problems, outputs = field.problems(units, self.kernel), field.physics.outputs
        if field.physics.readings:
            modes = search_with_equations(problems, outputs, self.restarts, rng, start)
        else:
            modes = search_modes(problems, rng, self.restarts, start, QUICK)
        problem, parameters = modes[0].problem, modes[0].parameters
        orders = [max(map(order, column)) for column in field.physics.solutions.columns]
        if any(orders):
            parameters = shortest_credible(problem, parameters, min(orders), rng)
        described = {name: array.tolist() for name, array in vars(units).items()}
        return field.fit(units, problem, {"parameters": parameters, "modes": warm_start(modes), "units": described})

    def restore(self, training: Training, state: State) -> JointFit:
        field, units = self._field(training), Units(**{name: np.array(own) for name, own in state["units"].items()})
        return field.fit(units, field.problems(units, self.kernel)[state["modes"][0][0]], state)
