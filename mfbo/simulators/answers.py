"""Run a request, and read whatever the simulator returned into arrays."""

import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.arrays import Array
from mfbo.records import Failure, Outcome, Request, default_output_names
from mfbo.simulators.simulator import Simulator

#: Errors that point at the user's code rather than at a hard input.
PROGRAMMING_ERRORS = (TypeError, NameError, AttributeError, ImportError, SyntaxError, LookupError, NotImplementedError)


class ShapeError(ValueError):
    """A simulator's answer has the wrong form."""


@dataclass(frozen=True, eq=False)
class Answer:
    """What came back from a request, before it is judged and charged. It is small enough to cross processes."""

    names: tuple[str, ...]
    outputs: Array  # (runs, names)
    cost: float | None = None
    seconds: float | None = None
    failure: Failure | None = None
    noise_std: Array | None = None  # (runs, names)
    gradient: Array | None = None  # (runs, dim, names)

    @staticmethod
    def failed(runs: int, failure: Failure) -> "Answer":
        return Answer((), np.empty((runs, 0)), failure=failure)


def failure_of(error: BaseException) -> Failure:
    kind = "shape" if isinstance(error, ShapeError) else "bug" if isinstance(error, PROGRAMMING_ERRORS) else "error"
    return Failure(f"{type(error).__name__}: {error}"[:2000], kind, "".join(traceback.format_exception(error))[-20000:])


def seeds_of(request: Request) -> list[int]:
    """They depend on the row and not on the level, so that blocks with one seed stay coupled across levels."""
    if not request.block:
        return [int(request.seed)]
    return np.random.SeedSequence(request.seed).generate_state(len(request)).tolist()


def simulate(simulator: Simulator, request: Request) -> Answer:
    """Make a request's runs. An `Exception` becomes a failure; any other `BaseException` passes through."""
    start = time.perf_counter()
    if simulator.vectorized:
        answer = _call(simulator, request, request.space.points(request.values), request.seed, len(request))
    else:
        answer = _stack(
            [
                _call(simulator, request, request.space.point(row), seed, None)
                for row, seed in zip(request.values, seeds_of(request), strict=True)
            ]
        )
    return replace(answer, seconds=time.perf_counter() - start)


def _call(simulator: Simulator, request: Request, x: Any, seed: int, runs: int | None) -> Answer:
    try:
        return read_answer(simulator(x, request.fidelity, seed), request, runs)
    except Exception as error:
        return Answer.failed(runs or 1, failure_of(error))


def _stack(answers: list[Answer]) -> Answer:
    if len(answers) == 1:
        return answers[0]
    names = next((answer.names for answer in answers if answer.names), ())
    changed = Failure(f"the outputs changed from {list(names)} within one block of runs", "shape")

    def gather(attribute: str) -> Any:
        parts = [getattr(answer, attribute) if answer.names == names else None for answer in answers]
        found = next((part for part in parts if part is not None), None)
        return found if found is None else np.concatenate([found * np.nan if p is None else p for p in parts])

    costs = [answer.cost for answer in answers if answer.cost is not None]
    failures = (answer.failure or (changed if answer.names != names else None) for answer in answers)
    return Answer(
        names,
        gather("outputs"),
        cost=float(np.mean(costs)) * len(answers) if costs else None,
        failure=next(filter(None, failures), None),
        noise_std=gather("noise_std"),
        gradient=gather("gradient"),
    )


def read_answer(returned: Any, request: Request, runs: int | None) -> Answer:
    """Read one run's answer, or, with `runs`, that many stacked ones. Raises `ShapeError` on the wrong form."""
    outcome = returned if isinstance(returned, Outcome) else Outcome(returned)
    names, outputs = _outputs(outcome.value, runs)
    cost = None
    if outcome.cost is not None:
        costs = _numbers("Outcome.cost", outcome.cost)
        if not (np.isfinite(costs) & (costs >= 0)).all():
            raise ShapeError(f"Outcome.cost must be a finite number of zero or more, not {outcome.cost!r}.")
        cost = float(costs.sum())
    noise_std = _beside("noise_std", outcome.noise_std, names, (len(outputs),))
    if noise_std is not None and (noise_std < 0).any():
        raise ShapeError(f"Outcome.noise_std must not be negative, but it is {outcome.noise_std!r}.")
    gradient = _beside("gradient", _by_input(outcome.gradient, request), names, (len(outputs), request.space.dim))
    return Answer(names, outputs, cost, noise_std=noise_std, gradient=gradient)


def _numbers(what: str, value: Any) -> Array:
    return checks.real_array(what, value, booleans=True, error=ShapeError)


def _outputs(value: Any, runs: int | None) -> tuple[tuple[str, ...], Array]:
    if value is None:
        raise ShapeError("The simulator returned None. Return a number or a dict of numbers, or NaN for a failed run.")
    if isinstance(value, Mapping | pd.DataFrame) or (isinstance(value, pd.Series) and runs is None):
        parts = {str(name): _columns(f"The output {name!r}", entry, runs) for name, entry in value.items()}
        if not parts:
            raise ShapeError("The simulator returned an empty dict. Return its outputs by name.")
        names = tuple(
            name if part.shape[1] == 1 else f"{name}[{j}]" for name, part in parts.items() for j in range(part.shape[1])
        )
        return names, np.hstack(list(parts.values()))
    outputs = _columns("The simulator's answer", value, runs)
    return default_output_names(outputs.shape[1]), outputs


def _columns(what: str, value: Any, runs: int | None) -> Array:
    array = _numbers(what, value)
    if runs is None and array.size and array.squeeze().ndim <= 1:
        return array.reshape(1, -1)
    if array.ndim in (1, 2) and len(array) == runs and array.size:
        return array.reshape(len(array), -1)
    expected = "a number" if runs is None else f"an array with a row for each of the {runs} inputs"
    raise ShapeError(f"{what} must be {expected}, but it has the shape {array.shape}.")


def _by_input(gradient: Any, request: Request) -> Any:
    """Turn slopes given by input name into arrays."""
    if not isinstance(gradient, Mapping):
        return gradient
    if gradient and set(gradient) <= set(request.space.names):
        return np.stack(np.broadcast_arrays(*(gradient.get(name, np.nan) for name in request.space.names)), axis=-1)
    return {output: _by_input(entry, request) for output, entry in gradient.items()}


def _beside(what: str, given: Any, names: tuple[str, ...], shape: tuple[int, ...]) -> Array | None:
    """An `Outcome`'s extra as (*shape, names). Given bare beside several outputs, it belongs to each."""
    if given is None:
        return None
    full = np.full((*shape, len(names)), np.nan)
    for name, entry in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if name is not None and name not in names:
            raise ShapeError(f"Outcome.{what} names {name!r}, which is not an output. {checks.choices(name, names)}")
        array, part = _numbers(f"Outcome.{what}", entry), full if name is None else full[..., names.index(name)]
        if array.size != part.size and (array.size != 1 or len(shape) > 1):
            raise ShapeError(f"Outcome.{what} must have the shape {part.squeeze().shape}, not {array.shape}.")
        part[...] = array.reshape(part.shape) if array.size == part.size else array.item()
    return full
