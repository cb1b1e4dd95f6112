"""Accuracy, calibration and speed of the emulators.

    python -m benchmarks.emulation accuracy Automatic CoKriging smt --cases held-out --seeds 3
    python -m benchmarks.emulation speed

A contestant is a model of `mfbo.models`, or a peer: emukit_linear, emukit_nargp, smt or botorch.
"""

import argparse
import contextlib
import io
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.emulation_cases import DEVELOPMENT, HELD_OUT, Case, friedman
from benchmarks.emulation_peers import PEERS

CASES = {"development": DEVELOPMENT, "held-out": HELD_OUT}


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return action(), time.process_time() - start


def predict(contestant: str, case: Case, xs: list, ys: list, test: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean and the ends of the 95% interval."""
    if contestant not in PEERS:
        import mfbo

        prediction = mfbo.fit(mfbo.Data.from_arrays(xs, ys), getattr(mfbo.models, contestant)()).predict(test)
        return prediction.mean, *prediction.interval(0.95)
    # Some peers need standardised outputs.
    offset, scale = np.concatenate(ys).mean(), np.concatenate(ys).std()
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        mean, variance = map(np.ravel, PEERS[contestant](xs, [(y - offset) / scale for y in ys], test, any(case.noise)))
    return tuple(
        offset + scale * (mean + side * np.sqrt(np.abs(variance))) for side in stats.norm.ppf([0.5, 0.025, 0.975])
    )


def trial(contestant: str, case: Case, seed: int) -> dict[str, Any]:
    """Errors are in the truth's standard deviations. The interval score is the width plus 2 / 0.05 times any miss."""
    xs, ys, test, truth = case.draw(seed)
    np.random.seed(seed)  # noqa: NPY002  (the peers restart from it)
    (mean, low, high), seconds = timed(partial(predict, contestant, case, xs, ys, test))
    miss = np.abs(truth - np.clip(truth, low, high))
    return {
        "case": case.name,
        "contestant": contestant,
        "error": np.linalg.norm(mean - truth) / np.linalg.norm(truth - truth.mean()),
        "coverage": (miss == 0).mean(),
        "interval": (high - low + 2 / 0.05 * miss).mean() / truth.std(),
        "seconds": seconds,
    }


def accuracy(contestants: list[str], cases: list[Case], seeds: int) -> None:
    trials = pd.DataFrame([trial(name, case, seed) for name in contestants for case in cases for seed in range(seeds)])
    averages = {"error": stats.gmean, "coverage": "mean", "interval": stats.gmean, "seconds": "median"}
    table = trials.groupby(["case", "contestant"], sort=False).agg(averages)
    print(table.round(4).to_string(), table.groupby("contestant").agg(averages).round(4).to_string(), sep="\n\n")


def kronecker_speed() -> None:
    import mfbo
    from mfbo.gp.exact import LinearPosterior
    from mfbo.gp.problem import LinearProblem
    from mfbo.models.coregionalized import kronecker

    rng = np.random.default_rng(0)
    x, new = rng.random((2, 300, 3))
    y = np.sin(x @ rng.normal(0, 3, (3, 4))) @ rng.normal(size=(4, 8)) + 0.05 * rng.normal(size=(300, 8))
    emulator, seconds = timed(lambda: mfbo.fit(mfbo.Data.from_arrays([x], [y]), mfbo.models.Coregionalized()))
    print(f"8 outputs by 300 points: fitted in {seconds:.2f} s. {emulator.fit.notes[0]}")
    problem, parameters = emulator.fit.outputs[0].whole.problem, np.array(emulator.fit.state["parameters"])
    tasks = {
        "likelihood and gradient": [
            lambda: np.hstack(problem.log_likelihood(parameters)),
            lambda: np.hstack(LinearProblem.log_likelihood(problem, parameters)),
        ],
        "factorise and predict": [
            lambda kind=kind: np.hstack([part.ravel() for part in kind(problem, parameters).joint(new, range(8))])
            for kind in (kronecker.KroneckerPosterior, LinearPosterior)
        ],
    }
    for name, paths in tasks.items():
        (ours, quick), (theirs, dense) = (
            min((timed(path) for _ in range(2)), key=lambda run: run[1]) for path in paths
        )
        print(f"  {name}: {quick:.3f} s against {dense:.3f} s dense; they differ by {np.abs(ours - theirs).max():.1e}")


def speed() -> None:
    import mfbo

    kronecker_speed()
    rng = np.random.default_rng(0)
    test = rng.random((1000, 5))
    for sizes, outputs in [((60, 15), 1), ((400, 100), 1), ((2400, 600), 1), ((60, 15), 200)]:
        xs = [rng.random((size, 5)) for size in sizes]
        phases = np.linspace(0, 0.3, outputs)
        low, high, truth = (
            friedman(x.T[..., None] + phases, error) for x, error in zip([*xs, test], (0.1, 0, 0), strict=True)
        )
        for name in ["Automatic", "RecursiveCoKriging", "NARGP"][: 3 if outputs == 1 else 1]:
            emulator, fitting = timed(
                partial(mfbo.fit, mfbo.Data.from_arrays(xs, [low, high]), getattr(mfbo.models, name)())
            )
            prediction, predicting = timed(partial(emulator.predict, test))
            error = np.std(prediction.mean - truth.squeeze()) / truth.std()
            print(
                f"{name}, runs {sizes}, {outputs} outputs: fit {fitting:.2f} s, "
                f"1,000 predictions {predicting:.2f} s, error {error:.1e}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["accuracy", "speed"], nargs="?", default="accuracy")
    parser.add_argument("contestants", nargs="*", default=["Automatic", "CoKriging"])
    parser.add_argument("--cases", choices=CASES, default="development")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.measure == "speed":
        speed()
    else:
        accuracy(options.contestants, CASES[options.cases], options.seeds)


if __name__ == "__main__":
    main()
