"""A simulator: its levels, their costs, and how to call them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import CostsLike, Fidelities, FidelitiesLike, Fidelity, as_fidelities
from mfbo.space import PointsLike

#: Per output name (None for the task's first output), a standard deviation per level; NaN where it is inferred.
NoiseLevels = dict[str | None, tuple[float, ...]]
#: A function, or a list or a dict by name of functions, cheapest first.
LevelsLike = Callable[..., object] | Sequence[Callable[..., object]] | Mapping[Any, Callable[..., object]]
#: One level's noise: "auto" (inferred), False (none), or a standard deviation.
LevelNoise = bool | float | str | None
#: The noise of the outputs: "auto" (inferred), False (none), or a standard deviation. Give one for all levels, a list
#: or a dict by level, or a dict of those by output.
NoiseLike = LevelNoise | Sequence[LevelNoise] | Array | Mapping[Any, LevelNoise | Sequence[LevelNoise] | Mapping]


class Simulator:
    """An expensive function and its cheaper versions, with what each costs.

    Each version is a *level*, and the one whose answer is wanted is the *target*. A level returns a number, a vector,
    a dict of named outputs, or an `Outcome`. A run that raises an exception or returns NaN has failed, and the study
    goes on.

    Parameters
    ----------
    levels
        A list, or a dict by name, of functions of x: cheapest first, and the last is the target. With `fidelities`,
        one function of (x, fidelity). A `Command` or an `UMBridge` serves as either.
    costs
        The cost of one run, in the units of a study's `budget`: a number per level, a function of the fidelity,
        "seconds" (measured) or "returned" (in an `Outcome`). It must be given.
    fidelities
        The settings that the one function takes: a list, cheapest first, or a `Real` or `Integer` range.
    target
        The level whose answer is wanted, when it is not the last or the most expensive.
        Without it, falling costs are refused.
    ordered
        False when the cheap levels are separate sources, with no order of accuracy among them.
    vectorized
        Whether each level maps (n, d) inputs, or a dict of columns, to n answers.
    stochastic
        Whether each level also takes `seed=`, from which it draws its random numbers.
    noise
        "auto" (inferred), False (none), a standard deviation for all levels or for each, or a dict of these by output.
        With several named outputs, a bare figure is the first objective's.
    version
        A store refuses a simulator whose settings, code or files have changed. While `version` stays the same, the
        code and files are not compared; another version is another simulator.

    Examples
    --------
    A function for each level:

    >>> levels = {"coarse": lambda x: x[0] ** 2 + 0.5, "fine": lambda x: x[0] ** 2}
    >>> mfbo.Simulator(levels, costs=[1, 20])
    Simulator(levels=['coarse', 'fine'], costs=[1.0, 20.0])

    One function with a mesh size:

    >>> def solver(x, cells):
    ...     return {"drag": x["twist"] ** 2 + 1 / cells}
    >>> simulator = mfbo.Simulator(solver, fidelities=mfbo.Integer(4, 64), costs=lambda cells: cells**2)
    >>> simulator({"twist": 2.0}, 4)
    {'drag': 4.25}
    """

    def __init__(
        self,
        levels: LevelsLike,
        costs: CostsLike | None = None,
        *,
        fidelities: FidelitiesLike | None = None,
        target: Fidelity = None,
        ordered: bool = True,
        vectorized: bool = False,
        stochastic: bool = False,
        noise: NoiseLike = "auto",
        version: str | float | None = None,
    ) -> None:
        #: The one function of (x, fidelity), if `fidelities` was given.
        self.function: Callable[..., Any] | None = None
        #: Otherwise, each level's function by its name.
        self.functions: dict[Any, Callable[..., Any]] = {}
        if fidelities is not None:
            if not callable(levels):
                raise TypeError(f"With fidelities=, levels must be one function of (x, fidelity), not {levels!r}.")
            self.function = levels
        else:
            self.functions = _functions(levels)
            fidelities = list(self.functions)
        self.fidelities = as_fidelities(costs, fidelities, target, ordered)
        self.vectorized = vectorized
        self.stochastic = stochastic
        self.noise = as_noise(noise, self.fidelities, fidelities)
        self.version = version

    def __repr__(self) -> str:
        described = self.fidelities.describe()
        return f"Simulator(levels={described['labels']}, costs={described['costs']!r})"

    def __call__(self, x: PointsLike, fidelity: Fidelity = None, seed: int | None = None) -> object:
        """Run one level, outside any study.

        Parameters
        ----------
        x
            The inputs, which are passed on as they are.
        fidelity
            The level's name or setting. By default, the target.
        seed
            Passed on to a stochastic simulator.

        Returns
        -------
        object
            Whatever the level returns.
        """
        keywords = {"seed": seed} if self.stochastic else {}
        if fidelity is None or not self.fidelities.continuous:
            fidelity = self.fidelities.label(self.fidelities.level(fidelity))
        return self.function(x, fidelity, **keywords) if self.function else self.functions[fidelity](x, **keywords)


#: A `Simulator`, or a bare function of x, which serves as one level of cost 1.
SimulatorLike = Simulator | Callable[..., object]


class NamedFunction(partial):
    """A function with its settings, chosen by a `name` that is itself one of them."""

    name: str


def by_hand(*_: Any, **__: Any) -> Any:
    """Stands for a level that has no code, since its runs are asked for and told."""
    raise NotImplementedError("This level's runs are made by hand.")


def _functions(levels: Any) -> dict[Any, Callable[..., Any]]:
    if _is_emukit(levels) and hasattr(levels, "source_index"):
        from emukit.core.loop import UserFunctionWrapper

        levels = [UserFunctionWrapper(function, levels.extra_output_names) for function in levels.f]
    if callable(levels):
        levels = [levels]
    if isinstance(levels, str) or not isinstance(levels, Mapping | Sequence):
        raise TypeError(f"levels must be a list or a dict of functions, cheapest first, not {levels!r}.")
    functions = dict(levels if isinstance(levels, Mapping) else enumerate(levels))
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"Level {name!r} must be a function of x, not {function!r}.")
    return {name: _EmukitLevel(f) if _is_emukit(f) else f for name, f in functions.items()}


def _is_emukit(function: Any) -> bool:
    return any(kind.__name__ == "UserFunction" and "emukit" in kind.__module__ for kind in type(function).__mro__)


class _EmukitLevel:
    """emukit's user functions take a matrix and return a list of results."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, x: Any) -> Any:
        from mfbo.records import SINGLE_OUTPUT, Outcome

        result = self.function.evaluate(np.array([list(x.values()) if isinstance(x, dict) else x], dtype=float))[0]
        extras = {name: np.asarray(value).item() for name, value in result.extra_outputs.items()}
        cost = extras.pop("cost", None)
        return Outcome({SINGLE_OUTPUT: result.Y, **extras} if extras else result.Y, cost=cost)


def as_noise(noise: Any, fidelities: Fidelities, listed: Any = None) -> NoiseLevels:
    """A user's `noise`, whose lists follow the levels as they were `listed`. An empty dict means all is inferred."""
    labels = fidelities.labels
    order = labels if fidelities.continuous or listed is None else tuple(listed)

    def deviation(entry: Any) -> float:
        if entry is False or entry is None or isinstance(entry, str):
            return 0.0 if checks.one_of("noise", entry, ("auto", False, None)) is False else np.nan
        if entry is True:
            raise ValueError('noise=True does not say how much: give a standard deviation, or "auto" to infer it.')
        if checks.finite("noise", entry) < 0:
            raise ValueError(f"noise must be a standard deviation of zero or more, not {entry!r}.")
        return float(entry)

    def per_level(entry: Any) -> tuple[float, ...]:
        if isinstance(entry, list | tuple | np.ndarray):
            if len(entry) != len(labels):
                raise ValueError(f"noise={list(entry)} needs one entry for each of the levels {list(order)}.")
            entry = dict(zip(order, entry, strict=True))
        if isinstance(entry, Mapping):
            for label in entry:
                checks.one_of("noise's level", label, labels)
            return tuple(deviation(entry.get(label)) for label in labels)
        return (deviation(entry),) * len(labels)

    if isinstance(noise, Mapping) and not set(noise) & set(labels):
        return {name: per_level(entry) for name, entry in noise.items()}
    declared = per_level(noise)
    return {} if np.isnan(declared).all() else {None: declared}


def as_simulator(simulator: Any) -> Simulator:
    """A bare function serves as one level of cost 1."""
    if isinstance(simulator, Simulator):
        return simulator
    if not callable(simulator) or len(_functions(simulator)) > 1:
        raise TypeError(f"simulator must be a function or mfbo.Simulator(levels, costs=...), not {simulator!r}.")
    return Simulator(simulator, costs=1)
