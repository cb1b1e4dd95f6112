"""Many cheap runs and 100 expensive ones in 6-D: python -m benchmarks.large {accuracy,growth,loop}

`accuracy` sets the default model on all the runs beside exact co-kriging on a subsample that takes at least as long.
`growth` is time and memory against the number of runs. Each fit has a process of its own, whose peak memory is given.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import mfbo
from benchmarks.markdown import markdown_table
from mfbo.arrays import Array
from mfbo.models import CoKriging, Model, SparseCoKriging

WIDTHS = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x: Array) -> Array:
    return -np.exp(-(WIDTHS * (x[:, None] - CENTRES) ** 2).sum(axis=2)) @ [1, 1.2, 3, 3.2]


def waves(x: Array) -> Array:
    return np.sin(5 * x[:, 0] + 3 * x[:, 1] * x[:, 2]) + np.cos(4 * x[:, 3] * x[:, 4]) * x[:, 5] + x[:, 1] ** 2


#: The cheap level, and the standard deviation of its noise.
CASES = {"hartmann": (hartmann, 0.0), "waves": (waves, 0.0), "noisy waves": (waves, 0.1)}


def target(case: str, x: Array) -> Array:
    return 1.3 * CASES[case][0](x) + 0.3 * x[:, 0] * x[:, 1]


def runs(case: str, count: int) -> mfbo.Data:
    (cheap, noise), rng = CASES[case], np.random.default_rng(0)
    dear, x = rng.random((100, 6)), rng.random((count, 6))
    return mfbo.Data.from_arrays([x, dear], [cheap(x) + noise * rng.standard_normal(count), target(case, dear)])


def measure(case: str, count: int, model: Model | None) -> list[str]:
    data, test = runs(case, count), np.random.default_rng(1).random((2000, 6))
    mfbo.models.Automatic(), mfbo.models.SparseCoKriging()  # Imports are not timed.
    began = time.process_time()
    emulator = mfbo.fit(data, model)
    seconds, prediction, truth = time.process_time() - began, emulator.predict(test), target(case, test)
    errors, peak = prediction.mean - truth, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    error, held = np.sqrt(np.mean(errors**2)) / truth.std(), np.mean(np.abs(errors) < 1.96 * prediction.std)
    return [case, f"{count:,}", str(model or "default"), f"{seconds:.1f}", f"{peak:.2f}", f"{error:.4f}", f"{held:.0%}"]


def report(fits: list[tuple[str, int, Model | None]]) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as process:
        rows = [process.submit(measure, *fit).result() for fit in fits]
    print(markdown_table(["Cheap level", "Runs", "Model", "CPU s to fit", "GB", "RMSE / sd", "Held"], rows))


def loop(count: int) -> None:
    """What each proposal costs with `count` runs given."""
    costs, data = {0: 1, 1: 100}, runs("hartmann", count)
    study = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)] * 6, costs=costs, budget=1000, data=data, seed=0)
    for _ in range(4):
        began, request = time.process_time(), study.ask()
        x = request.x[None]
        study.tell(request, value := (target("hartmann", x) if request.fidelity else hartmann(x))[0])
        print(f"{time.process_time() - began:.1f} s: level {request.fidelity}, {value:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "growth", "loop"])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--subsample", type=int, default=10_000, help="for the exact models; 0 leaves them out")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    if arguments.part == "loop":
        return loop(arguments.runs)
    if arguments.part == "growth":
        fits = [("hartmann", arguments.runs * tenths // 10, None) for tenths in (1, 3, 10)]
        return report([*fits, ("noisy waves", arguments.runs, SparseCoKriging(batch=250))])
    exact = [(arguments.subsample, CoKriging(kernel)) for kernel in ("matern52", "rbf") if arguments.subsample]
    report([(case, *fit) for case in arguments.cases for fit in [(arguments.runs, None), *exact]])


if __name__ == "__main__":
    main()
