"""mfbo's own time for each task, small and large, through each way that users reach it.

    python -m benchmarks.interfaces [minimize formula robust emulate integrate calibrate reliability]

The simulator takes microseconds, so all the time is mfbo's. Times are CPU seconds for the whole study. The command
line's include starting Python and a store; the other two have neither.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import mfbo
from benchmarks.markdown import markdown_table

COSTS = {"coarse": 0.1, "fine": 1.0}
#: Per kind of study: its task, its options, and the (inputs, budget) of a small one and a large one.
STUDIES: dict[str, tuple[str, dict[str, Any], list[tuple[int, int]]]] = {
    "minimize": ("minimize", {"objective": "mean"}, [(2, 8), (15, 60)]),
    "formula": ("minimize", {"objective": "mean + tilt ** 2"}, [(2, 8), (8, 25)]),
    "robust": ("minimize", {"objective": "mean"}, [(2, 8), (6, 40)]),
    "emulate": ("emulate", {"outputs": "mean"}, [(2, 8), (10, 60)]),
    "integrate": ("integrate", {"outputs": "mean"}, [(2, 30), (15, 1000)]),
    "calibrate": ("calibrate", {"noise_std": 0.02, "observed": {"mean": 0.3, "tilt": 0.1}}, [(2, 10), (6, 1000)]),
    "reliability": ("reliability", {"constraints": {"mean": (0.3, None)}}, [(2, 8), (6, 40)]),
}
UNCERTAIN = {"loc": 0.35, "scale": 0.12}


def ripples(x: Mapping[str, float], error: float) -> dict[str, float]:
    point = np.fromiter(x.values(), float)
    waves = np.sin(3 * point + np.roll(point, 1)) ** 2 + error * point
    return {"mean": waves.mean(), "tilt": waves[0] - waves[-1]}


coarse, fine = partial(ripples, error=0.2), partial(ripples, error=0.0)
SIMULATOR = mfbo.Simulator({"coarse": coarse, "fine": fine}, list(COSTS.values()))


def seconds(work: Callable[[], object]) -> float:
    """Of CPU, in this process and in those that it waits for."""
    start = time.process_time() + sum(os.times()[2:4])
    work()
    return time.process_time() + sum(os.times()[2:4]) - start


def python(*words: object) -> float:
    return seconds(lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True))


def space_of(kind: str, inputs: int, uncertain: Any = None) -> dict[str, Any]:
    """`uncertain` stands for each input that has a distribution."""
    chosen = {"robust": inputs // 2, "reliability": 0}.get(kind, inputs)
    return {f"x{j}": [0, 1] if j < chosen else uncertain or stats.norm(**UNCERTAIN) for j in range(inputs)}


def by_function(kind: str, inputs: int, budget: int) -> int:
    task, options, _ = STUDIES[kind]
    return len(getattr(mfbo, task)(SIMULATOR, space_of(kind, inputs), budget=budget, seed=0, **options).history)


def by_loop(kind: str, inputs: int, budget: int) -> None:
    task, options, _ = STUDIES[kind]
    loop = mfbo.Loop(getattr(mfbo.tasks, task.title())(**options), space_of(kind, inputs), COSTS, budget=budget, seed=0)
    while request := loop.ask():
        loop.tell(request, SIMULATOR(request.x, request.fidelity))
    repr(loop.result())


def study_file(kind: str, inputs: int, budget: int) -> str:
    task, options = STUDIES[kind][0], dict(STUDIES[kind][1])
    tables = {
        "observed": options.pop("observed", {}),
        "constraints": {name: {"min": low} for name, (low, _) in options.pop("constraints", {}).items()},
        "study": {"task": task, "budget": budget, "seed": 0, **options},
        "inputs": space_of(kind, inputs, {"distribution": "norm", **UNCERTAIN}),
    }
    for name, cost in COSTS.items():
        tables[f"levels.{name}"] = {"cost": cost, "function": f"benchmarks.interfaces:{name}"}
    return "".join(f"[{title}]\n" + "\n".join(_entries(table)) + "\n" for title, table in tables.items() if table)


def _entries(table: dict[str, Any]) -> list[str]:
    return [
        f"{key} = {{{', '.join(_entries(value))}}}" if isinstance(value, dict) else f"{key} = {value!r}"
        for key, value in table.items()
    ]


def by_command(kind: str, inputs: int, budget: int) -> list[float]:
    """The times of `run`, `status` and `report`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.toml").write_text(study_file(kind, inputs, budget))
        return [python("-m", "mfbo", command, folder) for command in ("run", "status", "report")]


def main(kinds: list[str]) -> None:
    rows = []
    for kind in kinds:
        by_function(kind, *STUDIES[kind][2][0])  # It pays for the imports.
        for size in STUDIES[kind][2]:
            start = time.process_time()
            runs = by_function(kind, *size)
            times = [time.process_time() - start, seconds(partial(by_loop, kind, *size)), *by_command(kind, *size)]
            rows.append([kind, size[0], f"{runs:,}", *(f"{each:.1f}" for each in times)])
    print(markdown_table(["Study", "Inputs", "Runs", "Function", "`Loop`", "`mfbo run`", "`status`", "`report`"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(STUDIES))
    main(parser.parse_args().kinds)
