"""CPU seconds of the features that are slowest when they are large.

    python -m benchmarks.corners [NAME ...] [--against CHECKOUT]

With `--against`, each is also timed with the mfbo of another checkout, straight afterwards. Each corner has a process
of its own, and the simulators take no time. Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import mfbo
from benchmarks import interfaces, large
from benchmarks.interfaces import python, seconds
from benchmarks.markdown import markdown_table

#: What was timed, and its seconds.
Timings = Iterator[tuple[str, float]]
ROOT, MANY, CUBE = Path(__file__).parents[1], 100_000, [(0, 1)] * 6


def long_search() -> Timings:
    interfaces.by_function("minimize", 2, 8)  # It pays for the imports.
    search = partial(interfaces.by_function, "minimize", 15, 60)
    yield "`minimize` in 15 inputs, with a budget of 60 target runs", seconds(search)


def given(name: str) -> Timings:
    """Only a proposal that fits the model is timed. The others of its round take no time."""
    tasks, uncertain = mfbo.tasks, [stats.uniform()] * 6
    task, space = {
        "minimize": lambda: (tasks.Minimize(), CUBE),
        "formula": lambda: (tasks.Minimize("(y + 4) ** 2"), CUBE),
        "robust": lambda: (tasks.Minimize(), CUBE[:4] + uncertain[:2]),
        "emulate": lambda: (tasks.Emulate(), CUBE),
        "integrate": lambda: (tasks.Integrate(method="quadrature"), CUBE),
        "calibrate": lambda: (tasks.Calibrate(observed=-2.0, noise_std=0.1), CUBE),
        "reliability": lambda: (tasks.Reliability(constraints={"y": (-3.5, None)}), uncertain),
    }[name]()
    loop = mfbo.Loop(task, space, {0: 1, 1: 100}, budget=5000, data=large.runs("hartmann", MANY), seed=0)

    def step() -> None:
        x = (request := loop.ask()).x[None]
        loop.tell(request, (large.target("hartmann", x) if request.fidelity else large.hartmann(x))[0])

    yield f"{name}, 100,000 runs given: first proposal", (first := seconds(step))
    latest = next(own for own in iter(partial(seconds, step), None) if own > first / 30)
    yield f"{name}, 100,000 runs given: next fit and proposal", latest


def predictions() -> Timings:
    x = np.random.default_rng(0).random((1_000_000, 6))
    emulator = mfbo.fit(mfbo.Data.from_arrays([x[:100], x[:20]], [large.waves(x[:100]), large.target("waves", x[:20])]))
    yield "A million predictions with intervals", seconds(lambda: emulator.predict(x).interval())
    yield "Export as ONNX", seconds(lambda: emulator.export("waves.onnx"))


def curves() -> Timings:
    x, times = np.random.default_rng(0).random((60, 4)), np.linspace(0, 1, 2000)
    y = np.exp(-3 * x[:, :1] * times) * np.sin((6 + 4 * x[:, 1:2]) * times + x[:, 2:3]) + x[:, 3:] * times
    data = mfbo.Data.from_arrays([x, x[:12]], [y, 1.1 * y[:12] + 0.1 * times**2])
    yield "`fit` to 72 curves of 2,000 points", seconds(lambda: mfbo.fit(data))


def tables() -> Timings:
    frame = pd.DataFrame(np.random.default_rng(0).random((MANY, 11)), columns=[*"abcdefghij", "y"])
    frame.to_csv("runs.csv", index=False)
    yield "Read 100,000 rows of CSV", seconds(lambda: mfbo.Data.from_csv("runs.csv", [*"abcdefghij"], "y"))
    frame[:10_000].to_excel("runs.xlsx", index=False)
    yield "Read 10,000 rows of Excel", seconds(lambda: mfbo.Data.from_excel("runs.xlsx", [*"abcdefghij"], "y"))


def stored_chains() -> Timings:
    Path("study.toml").write_text(interfaces.study_file("calibrate", 6, 1000))
    pd.DataFrame(np.random.default_rng(0).random((100, 6))).add_prefix("x").to_csv("points.csv", index=False)
    for words in (["run"], ["status"], ["export"], ["report"], ["predict", "--csv", "points.csv"]):
        yield f"`mfbo {words[0]}`, MLDA in 6 inputs with a budget of 1,000", python("-m", "mfbo", *words)
    task, space = mfbo.tasks.Minimize("mean"), interfaces.space_of("minimize", 6)
    yield "Its store as `data=`", seconds(lambda: mfbo.Loop(task, space, interfaces.COSTS, budget=9, data="study.db"))


def by_hand() -> Timings:
    yield "`import mfbo`", python("-c", "import mfbo")
    yield "`from mfbo import minimize`", python("-c", "from mfbo import minimize")
    Path("study.toml").write_text(interfaces.study_file("minimize", 4, 20))
    python("-m", "mfbo", "run", "--budget", 10)
    yield "`mfbo ask`", python("-m", "mfbo", "ask")
    status = subprocess.run([sys.executable, "-m", "mfbo", "status", "--json"], check=True, capture_output=True)
    yield "`mfbo tell`", python("-m", "mfbo", "tell", json.loads(status.stdout)["pending"][0], "mean=1", "tilt=0")


def bridges() -> Timings:
    from gest_api.vocs import VOCS

    from mfbo.bridges.gest import Generator
    from mfbo.bridges.sklearn import MultiFidelityRegressor

    def generate() -> None:
        vocs = VOCS(variables={**{name: [0, 1] for name in "abcd"}, "mesh": {1, 10}}, objectives={"mean": "MINIMIZE"})
        generator = Generator(vocs, budget=200, fidelity="mesh", costs={1: 1, 10: 10}, seed=0)
        while points := generator.suggest():
            answers = [interfaces.ripples({name: x[name] for name in "abcd"}, 0.2 / x["mesh"]) for x in points]
            generator.ingest([x | answer for x, answer in zip(points, answers, strict=True)])

    x = np.column_stack([np.random.default_rng(0).random((330, 6)), np.arange(330) >= 300])
    regressor = MultiFidelityRegressor(fidelity_column=6, levels=[0, 1])
    yield "scikit-learn's `fit` to 330 runs", seconds(lambda: regressor.fit(x, large.waves(x) + x[:, 0] * x[:, 6]))
    yield "A gest-api search with a budget of 20 target runs", seconds(generate)


CORNERS: dict[str, Callable[[], Timings]] = {
    "search": long_search,
    **{
        name: partial(given, name)
        for name in ("minimize", "formula", "robust", "emulate", "integrate", "calibrate", "reliability")
    },
    **{corner.__name__: corner for corner in (predictions, curves, tables, stored_chains, by_hand, bridges)},
}


def timed(name: str, checkout: Path) -> dict[str, float]:
    """What a corner gives with the mfbo of `checkout`. Another one's stops at a feature that it lacks."""
    with tempfile.TemporaryDirectory() as library, tempfile.TemporaryDirectory() as folder:
        Path(library, "mfbo").symlink_to(checkout.resolve() / "mfbo")
        command = [sys.executable, "-m", "benchmarks.corners", name, "--here"]
        paths = os.environ | {"PYTHONPATH": f"{library}{os.pathsep}{ROOT}"}
        errors = None if checkout == ROOT else subprocess.DEVNULL
        ended = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, cwd=folder, env=paths, check=not errors)
    return dict(map(json.loads, ended.stdout.splitlines()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CORNERS), help=", ".join(CORNERS))
    parser.add_argument("--against", type=Path)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options, rows = parser.parse_args(), []
    for name in options.names:
        if options.here:
            for timing in CORNERS[name]():
                print(json.dumps(timing), flush=True)
            continue
        ours, theirs = timed(name, ROOT), timed(name, options.against) if options.against else {}
        for label, own in ours.items():
            other = [f"{theirs[label]:.2f}", f"{theirs[label] / own:.1f}"] if label in theirs else ["", ""]
            rows.append([label, f"{own:.2f}", *(other if options.against else [])])
    if rows:
        print(markdown_table(["", "CPU s", *(["Other checkout", "Times quicker"] if options.against else [])], rows))


if __name__ == "__main__":
    main()
