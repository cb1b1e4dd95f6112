import json
import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.stats import qmc

import mfbo
from mfbo.emulator.export import distilling
from mfbo.emulator.export.expansion import Expansion, KernelTerm, LeastSquares
from mfbo.emulator.export.graph import build
from mfbo.emulator.export.parts import Part
from mfbo.emulator.export.scales import LinearScale
from mfbo.gp.basis import Basis
from mfbo.gp.kernels import SHAPES
from mfbo.space import as_space

onnxruntime = pytest.importorskip("onnxruntime")

LOW, HIGH, NEW = (qmc.LatinHypercube(2, rng=seed).random(size) for seed, size in enumerate((24, 9, 400)))
SQUARE = [(0, 1), (0, 1)]


def wave(x):
    return np.sin(5 * x[:, 0]) + x[:, 1] ** 2


def fitted(function=wave, model=None):
    data = mfbo.Data.from_arrays([LOW, HIGH], [0.7 * function(0.95 * LOW), function(HIGH)], levels=["coarse", "fine"])
    return mfbo.fit(data, model, space=SQUARE)


def run(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": np.asarray(x, dtype=float)})


def assert_agrees(emulator, path, x=NEW, **options):
    assert emulator.export(path, **options) < 0.01
    exported, expected = run(path, x)[0], emulator.predict(x, **options).mean
    assert exported.shape == expected.shape and exported.dtype == np.float64
    assert np.abs(exported - expected).max() < 0.01 * np.std(expected, axis=0).max()
    return exported, expected


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


@pytest.fixture(scope="module")
def kriging():
    return fitted(model=mfbo.models.CoKriging())


@pytest.mark.parametrize(
    "name", ["Automatic", "CoKriging", "Coregionalized", "DeepGP", "NARGP", "RecursiveCoKriging", "SparseCoKriging"]
)
def test_every_model_is_exported(name, path):
    assert_agrees(fitted(model=getattr(mfbo.models, name)()), path)


def test_a_cheap_level_is_exported_with_what_the_file_means(kriging, path):
    assert_agrees(kriging, path, fidelity="coarse")
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    described = {key: json.loads(value) for key, value in metadata.items()}
    assert (described["inputs"], described["outputs"], described["fidelity"]) == (["x0", "x1"], ["y"], "coarse")
    points = [described["low"], described["high"], [0.5, 2], [np.nan, 0.5]]
    assert run(path, points)[1].tolist() == [True, True, False, False]
    assert run(path, np.empty((0, 2)))[0].shape == (0,)


def test_inputs_are_in_the_users_units(path):
    space = {
        "rate": mfbo.Real(1e-6, 1e-2, log=True),
        "held": 3.0,
        "blades": mfbo.Integer(2, 9),
        "cells": mfbo.Integer(1, 1000, log=True),
        "heat": mfbo.Real(300, 400, step=25),
        "load": stats.norm(1e7, 1.0),
        "gauge": mfbo.Categorical([12, 0.5, 1000]),
    }
    parsed, rng = as_space(space), np.random.default_rng(0)
    runs, new = (pd.DataFrame(parsed.columns(parsed.sample(count, rng))).astype(float) for count in (40, 400))
    runs["y"] = np.sin(np.log10(runs.rate)) + 0.2 * runs.blades + 0.3 * (runs.load - 1e7) + (runs.gauge == 12)
    runs["y"] += 0.2 * np.log(runs.cells) + runs.heat / 100
    data = mfbo.Data.from_frame(runs, list(space), ["y"], categorical=["gauge"])
    assert_agrees(mfbo.fit(data, mfbo.models.CoKriging("rbf"), space=space), path, new)
    assert np.isnan(run(path, new.assign(gauge=13))[0]).all()


def test_outputs_of_any_size_each_keep_their_accuracy(path):
    def outputs(x):
        return np.column_stack([1e-9 * wave(x), 1e9 + 1e3 * x[:, 0] ** 2, np.full(len(x), 7.0)])

    exported, expected = assert_agrees(fitted(outputs, mfbo.models.CoKriging()), path)
    assert (np.abs(exported - expected).max(axis=0) <= 0.01 * np.ptp(expected, axis=0) + [0, 0, 1e-8]).all()


def test_an_output_that_spans_decades_keeps_its_small_values(path):
    emulator = mfbo.fit(mfbo.Data.from_arrays([LOW], [-np.exp(5 * wave(LOW))]), space=SQUARE)
    assert emulator.export(path) < 0.01
    exported, expected = run(path, NEW)[0], emulator.predict(NEW).mean
    # The mean's curvature jumps at its knee, so the fit settles for a share of the range.
    assert np.abs(exported - expected).max() < 0.005 * np.ptp(expected)
    np.testing.assert_allclose(exported, expected, rtol=0.05)


def test_an_output_that_only_comes_close_to_zero_is_not_taken_by_its_logarithm(path):
    data = mfbo.Data.from_arrays([LOW], [LOW[:, 0] ** 2 + LOW[:, 0] / 2])
    emulator = mfbo.fit(data, mfbo.models.CoKriging())
    assert_agrees(emulator, path, 1.2 * NEW - 0.1)


def test_a_field_is_exported_with_its_limits(path):
    along = np.linspace(0, 1, 300)
    fields = np.exp(-along * (1 + 12 * LOW[:, :1])) * np.sin(9 * along + LOW[:, 1:]) ** 2
    data = mfbo.Data.from_arrays([LOW], [fields])
    exported, expected = assert_agrees(mfbo.fit(data, mfbo.models.ReducedBasis(False, 1), space=SQUARE), path)
    assert exported.min() == expected.min() == 0


def test_a_front_is_exported_wherever_it_moves(path, monkeypatch):
    monkeypatch.setattr("mfbo.emulator.export.writing.CHECKED_POINTS", 500)
    x = np.linspace(0, 1, 12)[:, None]
    fronts = np.tanh((np.linspace(0, 1, 40) - 0.3 - 0.4 * x) / 0.04)
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [fronts]), mfbo.models.ReducedBasis(draws=1))
    assert "aligning" in repr(emulator)
    assert_agrees(emulator, path, np.linspace(-0.1, 1.1, 100)[:, None])


def test_a_curve_from_any_other_model_is_exported(path):
    def curves(x):
        return np.sin(3 * x[:, :1] + np.linspace(0, 1, 14)) + x[:, 1:]

    assert_agrees(fitted(curves, mfbo.models.CoKriging(restarts=1)), path)


def test_a_level_is_expanded_in_the_one_below(path, monkeypatch):
    monkeypatch.setattr(distilling, "FEW", 1)
    assert_agrees(fitted(lambda x: wave(x) ** 2, mfbo.models.NARGP()), path)


def test_the_runtime_works_in_double_precision():
    rng = np.random.default_rng(0)
    terms = tuple(KernelTerm(shape, rng.random((5, 2)) - 0.5, rng.normal(size=(2, 2))) for shape in SHAPES)
    expansion = Expansion(terms, rng.normal(size=(18, 1)))
    scale = LinearScale(np.array([0.1]), Basis(np.eye(1), np.array([0.3]), np.ones(1)))
    space = as_space([(0.1, 0.8), mfbo.Real(0.3, 7, log=True)])
    graph = build([Part((distilling.Distilled((expansion,), scale),), np.ones(1))], space, np.zeros((2, 2)))
    x = space.from_unit(NEW)
    expected = 0.1 + 0.3 * expansion(NEW - 0.5)[:, 0]
    np.testing.assert_allclose(run(graph.serialised(2, 1, {}), x)[0], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_gradient_by_the_metric_matches_differences(shape):
    rng = np.random.default_rng(1)
    problem = LeastSquares([KernelTerm("rbf", LOW[:4], np.eye(2))], NEW, wave(NEW)[:, None], 1 + NEW[:, :1])
    metric, step = 3 * np.eye(2) + rng.normal(size=(2, 2)), 1e-5 * rng.normal(size=(2, 2))
    up, down = (problem.loss(KernelTerm(shape, HIGH, metric + sign * step))[0] for sign in (1, -1))
    assert np.vdot(problem.loss(KernelTerm(shape, HIGH, metric))[1], step) == pytest.approx((up - down) / 2, rel=1e-3)


def test_a_file_that_disagrees_is_not_kept(kriging, path, monkeypatch):
    kriging.export(path)
    before = path.read_bytes()
    monkeypatch.setattr(distilling.Stage, "refined", lambda *_: (0.0, Expansion((), np.zeros((3, 1)))))
    with pytest.raises(ValueError, match="'y' is too intricate.*out by up to"):
        kriging.export(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_a_hopeless_search_ends_early_and_a_hopeful_one_goes_on(monkeypatch):
    def last_size(rate):
        sizes = []

        def refinements(*_):
            for centres in (0, 260, 520, 780, 1170, 1755, 2555):
                sizes.append(centres)
                yield (260 / max(centres, 1)) ** rate, SimpleNamespace(centres=centres)

        monkeypatch.setattr(distilling, "refinements", refinements)
        distilling.Stage(None, None, SimpleNamespace(rng=None)).refined(0.005, 0.02, distilling.MOST)
        return sizes[-1]

    assert last_size(0.3) == 520 and last_size(2.0) == 2555


def test_text_categories_are_refused(path):
    runs = pd.DataFrame({"x": LOW[:, 0], "wing": ["swept", "delta"] * 12, "y": wave(LOW)})
    with pytest.raises(ValueError, match="'wing' is a category"):
        mfbo.fit(mfbo.Data.from_frame(runs, ["x", "wing"], ["y"]), mfbo.models.CoKriging()).export(path)
    assert not path.exists()


def test_it_replaces_nothing_but_an_onnx_model(kriging, tmp_path):
    mfbo.minimize(lambda x: x[0], [(0, 1)], budget=2, seed=0, store=tmp_path / "store.onnx")
    (tmp_path / "runs.csv").write_text("x,y\n1,2\n")
    kriging.save(tmp_path / "saved")
    for name in ("store.onnx", "store.onnx-journal", "runs.csv", "saved"):
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        with pytest.raises(ValueError, match="left as it is"):
            kriging.export(tmp_path / name)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
