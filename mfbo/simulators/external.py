"""What the levels that run outside Python share: other programs, and servers."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.fidelities import Fidelity
from mfbo.records import Outcome
from mfbo.simulators.simulator import Simulator
from mfbo.space import PointsLike, Space

#: Bytes of JSON in one answer.
MOST_JSON = 2**26


class Run(NamedTuple):
    """The request that a loop is making in this thread."""

    id: int
    #: Set once the loop no longer wants the answer.
    abandoned: threading.Event | None = None


CURRENT: ContextVar[Run | None] = ContextVar("run", default=None)


class RunError(RuntimeError):
    """A run gave no answer."""


class Outage(BaseException):
    """No run can be made just now. It is no `Exception`, so that it is not charged as a failed run."""


def outage(reason: str) -> NoReturn:
    raise RunError(reason) if CURRENT.get() is None else Outage(reason)


class External(ABC):
    """A level that only waits for its answer, so that a thread serves as its worker.

    `cost` names the output that is the run's cost. `noise_std` maps an output to the one that is its standard error.

    :meta private:
    """

    def __init__(self, cost: str | None, noise_std: Mapping[str, str] | None) -> None:
        if not isinstance(cost, str | None):
            raise TypeError(f"cost must name the output that holds a run's cost, not {cost!r}. Give numbers as costs.")
        self.cost, self.noise_std = cost, text_by_name("noise_std", noise_std, '{"drag": "drag_error"}')

    @abstractmethod
    def __call__(self, x: PointsLike, fidelity: Fidelity = None, seed: int | None = None) -> object:
        """Make one run, as a trial outside any study.

        Parameters
        ----------
        x
            The inputs: a dict by name, an array, or a row of a `Pool`.
        fidelity
            The level's setting, if this serves as every level.
        seed
            For a stochastic simulator.

        Returns
        -------
        float, Array, dict or Outcome
            The outputs that were read.
        """

    @abstractmethod
    def fingerprint(self) -> dict[str, Any]:
        """What decides its answers, in JSON's types. A store keeps digests of it, and refuses a level with another."""

    def named_files(self, fidelities: Sequence[Any]) -> tuple[list[Path], list[Path]]:
        """At any of `fidelities`: the files and folders that it certainly only reads, and others that it names."""
        return [], []

    def given_texts(self) -> dict[str, Any]:
        """What it was set up with that may be secret, and so must be taken out of a failure's text."""
        return {"config": self.fingerprint().get("config")}

    def check(self, space: Space, simulator: Simulator) -> None:
        """Raise what would make every run fail, before anything is spent."""
        if simulator.vectorized:
            raise ValueError(f"{self!r} makes one run at a time: drop vectorized=True, and use workers=.")
        if simulator.fidelities.measured == "returned" and self.cost is None:
            raise ValueError(f'With costs="returned", {self!r} must name the output that holds the cost, with cost=.')

    def _outcome(self, value: Any) -> Any:
        if self.cost is None and not self.noise_std:
            return value
        outputs = dict(value) if isinstance(value, dict) else {}
        for name in filter(None, [self.cost, *self.noise_std, *self.noise_std.values()]):
            if name not in outputs:
                raise RunError(f"There is no output {name!r} in {value!r:.200}.")
        extras = {name: outputs.pop(name) for name in filter(None, {self.cost, *self.noise_std.values()})}
        errors = {name: extras[source] for name, source in self.noise_std.items()}
        return Outcome(outputs, cost=extras.get(self.cost or ""), noise_std=errors or None)


def externals(simulator: Simulator) -> dict[str, External]:
    """Its external levels, by name."""
    levels = simulator.functions.items() or [("every level", simulator.function)]
    return {str(name): level for name, level in levels if isinstance(level, External)}


def inputs_by_name(x: Any) -> dict[str, Any]:
    """A point in Python's own types. The entries of an array are x0, x1, ..."""
    entries = x.items() if isinstance(x, Mapping | pd.Series) else ((f"x{j}", v) for j, v in enumerate(np.ravel(x)))
    return {str(name): value.item() if isinstance(value, np.generic) else value for name, value in entries}


def text_by_name(argument: str, given: Any, example: str) -> dict[str, str]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(part, str) for pair in given.items() for part in pair):
        raise TypeError(f"{argument} must map names to text, such as {example}, not {given!r}.")
    return dict(given)


def seconds_or_none(timeout: Any) -> float | None:
    return None if timeout is None else checks.positive("timeout", timeout)
