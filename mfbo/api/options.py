"""The keywords that every task's function shares, and the one way they reach the loop."""

from collections.abc import Callable
from inspect import signature
from os import PathLike
from typing import Any, TypedDict

from mfbo import checks
from mfbo.data import Data
from mfbo.loop import Loop
from mfbo.models.base import Model
from mfbo.simulators import as_simulator
from mfbo.tasks import Task


class Options(TypedDict, total=False):
    """See `Loop` and `Loop.run`."""

    seed: int | None
    data: Data | str | PathLike | None
    model: Model | None
    acquisition: Any
    max_runs: int | None
    max_seconds: float | None
    store: str | PathLike | None
    workers: int | None
    executor: Any
    progress: bool | None
    callback: Callable[[Any], Any] | None


def run_task(caller: Callable, task: Task, simulator: Any, space: Any, budget: float, options: Options) -> Any:
    """Run `task` to its end for the public function `caller`."""
    keywords: dict[str, Any] = dict(options)
    for name in keywords.keys() - Options.__annotations__.keys():
        own = [
            parameter.name
            for parameter in signature(caller).parameters.values()
            if parameter.kind == parameter.KEYWORD_ONLY
        ]
        raise TypeError(
            f"{caller.__name__}() has no keyword {name!r}. {checks.choices(name, [*own, *Options.__annotations__])}"
        )
    running = {name: keywords.pop(name) for name in signature(Loop.run).parameters if name in keywords}
    with Loop(task, space, as_simulator(simulator), budget=budget, **keywords) as loop:
        return loop.run(**running)
