"""Searches on formulas, against optima that are known in closed form."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import mfbo

TIMES = np.linspace(0, 3, 40)
TRUTH = {"rate": 1.3, "size": 2.2}
BOX = {"rate": (0.3, 3), "size": (1, 4)}
SQUARE = {"a": (0, 1), "b": (0, 1)}


def decay(x, level):
    return {"v": x["size"] * np.exp(-x["rate"] * TIMES * (0.85 + 0.15 * level)) + 0.05 * (1 - level)}


MEASURED = decay(TRUTH, 1)


def plate(x, level):
    """drag / lift is least at a = 0.5, b = 0.3, where it is 1."""
    rough = 1 - level
    return {"lift": x["a"] + 0.1 + 0.1 * rough, "drag": 0.24 + (x["a"] + 0.1) ** 2 / 1.5 + (x["b"] - 0.3) ** 2 + 0.12}


def two_levels(function, **options):
    return mfbo.Simulator(function, fidelities=[0, 1], costs=[0.2, 1], **options)


def fit(function, budget=8, **options):
    return mfbo.minimize(two_levels(function), BOX, objective=mfbo.Misfit(MEASURED), budget=budget, seed=0, **options)


LEAST_RATIO = 2 * math.sqrt(0.36 / 1.5)


def test_a_fit_converges_to_many_digits_and_is_drawn():
    result = fit(decay, 11)
    assert result.fun < 1e-6
    assert result.x == pytest.approx(TRUTH, abs=1e-4)
    assert result.history.query("run_fidelity == 1").misfit.min() == result.fun == result.outputs["misfit"]
    assert "v[7]" not in repr(result)
    (ax,) = result.plot_fit()
    assert ax.lines[0].get_ydata() == pytest.approx(MEASURED["v"])
    assert ax.lines[1].get_ydata() == pytest.approx(decay(result.x, 1)["v"])
    assert pickle.loads(pickle.dumps(result)).fun == result.fun


@pytest.mark.parametrize(
    "spoil",
    [
        lambda v, x: 1000 * v,
        lambda v, x: 273 - 2 * v,
        lambda v, x: np.sin(5 * x["rate"] * TIMES + 3 * x["size"]),
        lambda v, x: np.where(TIMES < 1, v, np.nan),
        lambda v, x: v[::4],
    ],
    ids=["other units", "reversed", "unrelated", "partly lacking", "coarser"],
)
def test_a_poor_cheap_level_does_not_spoil_a_fit(spoil):
    result = fit(lambda x, level: decay(x, 1) if level else {"v": spoil(decay(x, 0)["v"], x)}, 12)
    assert result.fun < 0.1  # A typical misfit is 0.5.


def test_text_and_functions_make_the_same_search():
    objectives = "drag / lift", lambda y: y["drag"] / y["lift"], lambda y: float(y["drag"]) / float(y["lift"])
    results = [mfbo.minimize(two_levels(plate), SQUARE, objective=own, budget=2.6, seed=0) for own in objectives]
    for result in results[1:]:
        np.testing.assert_allclose(result.history[["a", "b"]], results[0].history[["a", "b"]], atol=1e-3)


@pytest.mark.parametrize(
    "simulator",
    [
        two_levels(plate),
        two_levels(lambda x, level: plate(x, level) if level else {"drag": plate(x, 0)["drag"]}),
        two_levels(lambda x, level: plate(x, level) if x["b"] < 0.6 else np.nan),
        mfbo.Simulator(plate, fidelities=[0, 0.7, 1], costs=[0.1, 0.3, 1]),
        lambda x: plate(x, 1),
    ],
    ids=["plain", "lacking", "failing", "three levels", "one level"],
)
def test_a_ratio(simulator):
    result = mfbo.minimize(simulator, SQUARE, objective="drag / lift", budget=11, seed=0, tolerance=1e-4)
    assert result.fun == pytest.approx(LEAST_RATIO, abs=0.01)


def test_constraints_of_outputs_and_inputs():
    constraints = {"lift - 2 * b": (0.3, None), "a": (None, 0.6)}
    result = mfbo.maximize(two_levels(plate), SQUARE, objective="b", constraints=constraints, budget=6, seed=0)
    assert result.fun == result.x["b"] == pytest.approx(0.2, abs=0.005)
    assert result.outputs["lift - 2 * b"] >= 0.3


def test_a_formula_that_is_undefined_in_part_of_the_space():
    def objective(y):
        return y["drag"] - math.sqrt(y["lift"] - 0.6)

    result = mfbo.minimize(two_levels(plate), SQUARE, objective=objective, budget=6, seed=0)
    lift = np.linspace(0.6, 1.1, 1000)
    assert result.fun == pytest.approx((0.36 + lift**2 / 1.5 - np.sqrt(lift - 0.6)).min(), abs=0.005)


def test_two_objectives_in_a_pool_with_workers():
    pool = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
    objective = {"drag + 0.1 * a": "min", "lift**2": "max"}
    with ThreadPoolExecutor(2) as executor:
        options = {"objective": objective, "budget": 7, "seed": 0, "workers": 2, "executor": executor}
        result = mfbo.minimize(two_levels(plate), mfbo.Pool(pool), **options)
    assert len(result.x) >= 3
    for x, fun in zip(result.x, result.fun, strict=True):
        assert fun == pytest.approx([plate(x, 1)["drag"] + 0.1 * x["a"], plate(x, 1)["lift"] ** 2])


def test_with_noise_the_formula_is_of_the_mean_outputs():
    rng = np.random.default_rng(0)
    result = fit(lambda x, level: {"v": decay(x, level)["v"] + 0.05 * rng.standard_normal(40)}, 14)
    true_misfit = np.sqrt(np.mean((decay(result.x, 1)["v"] - MEASURED["v"]) ** 2))
    assert true_misfit < 0.02
    assert result.fun < 0.04  # A single run's is about 0.05.


def test_a_store_keeps_its_runs_when_the_formula_changes(tmp_path):
    options = {"store": tmp_path / "plate.db", "seed": 0}
    first = mfbo.minimize(two_levels(plate), SQUARE, objective="drag / lift", budget=3, **options)
    second = mfbo.minimize(two_levels(plate), SQUARE, objective=lambda y: y["drag"] - y["lift"], budget=5, **options)
    kept = second.history.iloc[: len(first.history)]
    np.testing.assert_array_equal(kept[["a", "b", "drag"]], first.history[["a", "b", "drag"]])
    np.testing.assert_allclose(kept.objective, kept.drag - kept.lift)
    assert second.fun == pytest.approx(0.36 - 0.375, abs=0.01)


def test_an_output_may_be_named_like_an_expression():
    def simulator(x):
        return {"a/b": (x["a"] - 0.3) ** 2, "other": 1.0}

    result = mfbo.minimize(simulator, SQUARE, objective="a/b", budget=5, seed=0)
    assert result.fun == (result.x["a"] - 0.3) ** 2


def test_a_misspelt_output_stops_the_study():
    with pytest.raises(Exception, match="Did you mean 'lift'"):
        mfbo.minimize(two_levels(plate), SQUARE, objective="drag / lfit", budget=50, seed=0)


def test_the_pole_of_a_ratio_is_not_chased():
    simulator = mfbo.Simulator(plate, fidelities=[0, 0.5, 1], costs=[0.3, 0.3, 1], ordered=False)
    result = mfbo.minimize(simulator, SQUARE, objective="drag / lift", budget=6, seed=0)
    assert result.history.query("run_fidelity == 1")["drag / lift"].median() < 1.3


def test_many_pending_runs_are_chosen_in_rounds_and_lie_apart():
    loop = mfbo.Loop(mfbo.tasks.Minimize("(a - 1)**2 + b**2"), [(0, 1)] * 2, [0.1, 1], budget=200, seed=0)
    for _ in range(12):
        x = (request := loop.ask()).x
        loop.tell(request, {"a": np.sin(5 * x[0]) + 0.1 * request.fidelity, "b": x[1] - x[0]})
    pending = [loop.ask() for _ in range(20)]
    assert len({(*request.x, request.fidelity) for request in pending}) == 20
    assert "told" in loop.study.memory
