"""The emulators and studies whose files each release leaves here, a folder per format.

`python tests/released/cases.py FOLDER` writes them with the mfbo that is installed. A folder is written once, by the
release that introduced its format, so a case here may use only what that release offers, and may never change.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import GPy
import numpy as np
import pandas as pd
from scipy import stats

import mfbo
from mfbo import models, tasks

CHECKED_AT = stats.qmc.Halton(2, scramble=False).random(60) * 0.8 + 0.1


def ridge(x):
    return np.exp(x[:, 0] / 2) * np.sin(2 * x[:, 0] + 3 * x[:, 1])


def ridge_gradient(x):
    turning = np.exp(x[:, 0] / 2) * np.cos(2 * x[:, 0] + 3 * x[:, 1])
    return np.column_stack([ridge(x) / 2 + 2 * turning, 3 * turning])


def eddy(x):
    return ridge_gradient(x) @ [[0, -1], [1, 0]]


def spectrum(x):
    return np.sin(np.outer(x[:, 0] + 2 * x[:, 1], np.linspace(0.5, 2, 14)))


@dataclass(frozen=True)
class FitCase:
    model: Callable = lambda: None
    truth: Callable = ridge
    counts: tuple = (24, 9)
    gradient: Callable | None = None
    ordered: bool = True

    def emulator(self):
        xs = [stats.qmc.LatinHypercube(2, seed=count).random(count) for count in self.counts]
        gaps = 0.2 * np.arange(len(xs))[::-1]
        ys = [(1 - gap) * self.truth(x) + gap for x, gap in zip(xs, gaps, strict=True)]
        gradient = self.gradient and [(1 - gap) * self.gradient(x) for x, gap in zip(xs, gaps, strict=True)]
        return mfbo.fit(mfbo.Data.from_arrays(xs, ys, gradient=gradient), self.model(), ordered=self.ordered)

    def error(self, emulator):
        return float(np.sqrt(np.mean((emulator.predict(CHECKED_AT).mean - self.truth(CHECKED_AT)) ** 2)))


FITS = {
    "automatic": FitCase(counts=(24, 14, 7)),
    "automatic_crowded": FitCase(counts=(3010, 8)),
    "cokriging": FitCase(models.CoKriging),
    "cokriging_gpy_kernel": FitCase(lambda: models.CoKriging(GPy.kern.RBF(2, ARD=True) + GPy.kern.Linear(2))),
    "recursive": FitCase(models.RecursiveCoKriging),
    "nargp": FitCase(models.NARGP),
    "coregionalized": FitCase(lambda: models.Coregionalized(shared=False), ridge_gradient),
    "coregionalized_shared": FitCase(lambda: models.Coregionalized(shared=True), spectrum),
    "deep": FitCase(lambda: models.DeepGP(steps=60)),
    "sparse": FitCase(lambda: models.SparseCoKriging(inducing=40), counts=(250, 9)),
    "gradient_enhanced": FitCase(counts=(8, 4), gradient=ridge_gradient),
    "divergence_free": FitCase(models.DivergenceFree, eddy, (16, 6)),
    "curl_free": FitCase(models.CurlFree, ridge_gradient, (16, 6)),
    "linearly_constrained": FitCase(lambda: models.LinearlyConstrained([[{"dx": 1}, {"dy": 1}]]), eddy, (16, 6)),
    "operator_observed": FitCase(
        lambda: models.OperatorObserved(
            {"dy": 1}, CHECKED_AT[::4] + 0.02, ridge_gradient(CHECKED_AT[::4] + 0.02)[:, 1]
        ),
        counts=(9,),
    ),
    "sources": FitCase(counts=(24, 20, 7), ordered=False),
    "sources_cokriging": FitCase(models.CoKriging, counts=(24, 20, 7), ordered=False),
    "sources_sparse": FitCase(lambda: models.SparseCoKriging(inducing=40), counts=(250, 20, 7), ordered=False),
    "sources_gradients": FitCase(counts=(8, 7, 4), gradient=ridge_gradient, ordered=False),
}


def beam(x, level):
    bias = 0.15 * (1 - level) * (1 + x["width"])
    return {"sag": (x["width"] - 0.6) ** 2 + (x["depth"] - 0.4) ** 2 + bias, "mass": x["width"] + 2 * x["depth"] - bias}


def meshed(x, cells):
    return (x["width"] - 0.6) ** 2 + 0.05 * x["bolts"] + 0.3 * (x["alloy"] == "tin") + 1 / cells**2


def shaken(x, level, seed):
    return beam(x, level)["sag"] + 0.02 * np.random.default_rng(seed).normal()


SQUARE = {"width": (0, 1), "depth": (0, 1)}
SCATTER = {"width": stats.norm(0.5, 0.1), "depth": stats.uniform(0.2, 0.5)}
SOURCES = mfbo.Simulator(beam, fidelities=[0, 2, 1], costs=[1, 1, 4], ordered=False)
CATALOGUE = pd.DataFrame(stats.qmc.Halton(2, scramble=False).random(30), columns=list(SQUARE))


@dataclass(frozen=True)
class StudyCase:
    task: Callable
    space: object
    budget: float
    #: How many requests were answered before the study was left, with others pending.
    told: int
    simulator: object = field(default_factory=lambda: mfbo.Simulator(beam, fidelities=[0, 1], costs=[1, 4]))
    model: Callable = lambda: None

    def loop(self, store):
        return mfbo.Loop(
            self.task(), self.space, self.simulator, budget=self.budget, seed=3, model=self.model(), store=store
        )

    def leave_unfinished(self, store):
        """Write the store, and return what it holds."""

        def stop_in_time(result):
            if len(result.study.evaluations) >= self.told:
                raise StopIteration

        self.loop(store).run(callback=stop_in_time)
        with self.loop(store) as loop:
            loop.ask()
            loop.ask()
            assert loop.pending, "the study has ended"
            return facts(loop.study.evaluations, loop.pending)


def facts(evaluations, pending):
    """In JSON's types. A block of runs is kept as its size and sums."""

    def of(request):
        return [request.id, request.level, len(request), request.values.sum(axis=0).tolist()]

    return {
        "told": [[*of(each.request), each.cost, each.outputs.sum(axis=0).tolist()] for each in evaluations],
        "pending": [of(request) for request in pending],
    }


def calibration(method):
    return lambda: tasks.Calibrate({"sag": 0.08, "mass": 1.0}, 0.05, method=method)


STUDIES = {
    "minimize": StudyCase(lambda: tasks.Minimize("sag", {"mass": (None, 1.2)}), SQUARE, 70, 14),
    "minimize_cokriging": StudyCase(lambda: tasks.Minimize("sag"), SQUARE, 60, 12, model=models.CoKriging),
    "minimize_noisy": StudyCase(
        tasks.Minimize, SQUARE, 70, 14, mfbo.Simulator(shaken, fidelities=[0, 1], costs=[1, 4], stochastic=True)
    ),
    "minimize_meshes": StudyCase(
        tasks.Minimize,
        {"width": (0, 1), "bolts": mfbo.Integer(2, 6), "alloy": mfbo.Categorical(["iron", "tin"])},
        220,
        16,
        mfbo.Simulator(meshed, fidelities=mfbo.Integer(2, 12), costs=float),
    ),
    "minimize_sources": StudyCase(lambda: tasks.Minimize("sag"), SQUARE, 80, 20, SOURCES),
    "emulate_sources": StudyCase(lambda: tasks.Emulate("sag"), SQUARE, 90, 22, SOURCES, models.CoKriging),
    "maximize_pool": StudyCase(lambda: tasks.Maximize("mass"), mfbo.Pool(CATALOGUE), 50, 11),
    "front": StudyCase(lambda: tasks.Minimize({"sag": "min", "mass": "min"}), SQUARE, 70, 14),
    "emulate": StudyCase(lambda: tasks.Emulate("sag"), SQUARE, 80, 14),
    "integrate": StudyCase(tasks.Integrate, SCATTER, 300, 40),
    "integrate_mlmc": StudyCase(lambda: tasks.Integrate("mlmc", outputs="sag"), SCATTER, 200, 30),
    "quadrature": StudyCase(lambda: tasks.Integrate("quadrature", outputs="sag"), SCATTER, 60, 14),
    "calibrate": StudyCase(calibration("emulator"), SQUARE, 80, 10),
    "calibrate_mlda": StudyCase(calibration("mlda"), SQUARE, 900, 100),
}


def write(folder):
    folder.mkdir()
    record = {name: case.leave_unfinished(folder / f"{name}.db") for name, case in STUDIES.items()}
    for name, case in FITS.items():
        emulator = case.emulator()
        emulator.save(folder / f"{name}.mfbo")
        record[name] = {"error": case.error(emulator)}
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in record.items())
    (folder / "record.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
