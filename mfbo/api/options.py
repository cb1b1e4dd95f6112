"""The keywords that every task's function shares, and the one way they reach the loop."""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

from mfbo import checks
from mfbo.loop import Loop
from mfbo.simulators import as_simulator
from mfbo.tasks import Task

LOOP_KEYWORDS = ("budget", "seed", "data", "model", "acquisition", "max_runs", "max_seconds", "store")
RUN_KEYWORDS = ("workers", "executor", "progress", "callback")
#: The `stacklevel` at which a warning from a task's function names the user's line, beyond `checked_keywords`.
CALLER = 3

Function = TypeVar("Function", bound=Callable[..., Any])


def checked_keywords(function: Function) -> Function:
    """Have a misspelt keyword refused with the likeliest meaning, and with the others that there are."""
    parameters = signature(function).parameters
    known = [name for name, parameter in parameters.items() if parameter.kind == parameter.KEYWORD_ONLY]

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() - parameters.keys():
            raise TypeError(f"{function.__name__}() has no keyword {name!r}. {checks.choices(name, known)}")
        return function(*arguments, **keywords)

    return cast(Function, checked)


def run_task(task: Task, arguments: Mapping[str, Any]) -> Any:
    """Run `task` to its end, with the simulator, the space and the shared keywords among a function's `arguments`."""
    simulator, keywords = as_simulator(arguments["simulator"]), {name: arguments[name] for name in LOOP_KEYWORDS}
    with Loop(task, arguments["space"], simulator, **keywords) as loop:
        return loop.run(**{name: arguments[name] for name in RUN_KEYWORDS})
