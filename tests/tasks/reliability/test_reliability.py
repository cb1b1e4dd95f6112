import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo import tasks

NORMALS = {"a": stats.norm(), "b": stats.norm()}
QUICK = {"seed": 0, "model": mfbo.models.CoKriging("rbf", restarts=1)}


def assert_finds(result, truth, error=0.1):
    low, high = result.interval(0.999)
    assert result.probability == pytest.approx(truth, rel=error) and low <= truth <= high


@pytest.fixture(scope="module")
def beam():
    """Failure is a load above a strength, both lognormal, which is a half-space of their normal scores."""
    inputs = {"strength": stats.lognorm(0.1, scale=400), "load": stats.lognorm(0.2, scale=150), "span": 2.0}
    levels = [lambda x: {"use": 0.9 * x["load"] / x["strength"] + 0.02}, lambda x: {"use": x["load"] / x["strength"]}]
    simulator = mfbo.Simulator(levels, costs=[0.2, 1])
    return mfbo.reliability(simulator, inputs, constraints={"use": (None, 1)}, budget=14, seed=0)


def test_the_probability_and_the_design_point_are_those_of_the_closed_form(beam):
    index = np.log(400 / 150) / np.hypot(0.1, 0.2)
    assert_finds(beam, stats.norm.sf(index))
    assert beam.reliability_index == pytest.approx(index, abs=0.03)
    meeting = 400 * (150 / 400) ** 0.2
    assert beam.design_point == pytest.approx({"strength": meeting, "load": meeting, "span": 2.0}, rel=0.02)
    assert beam.importance == pytest.approx({"load": 0.8, "strength": 0.2}, abs=0.03)
    assert beam.emulator.predict(beam.design_point).mean == pytest.approx(1, abs=1e-3)


def test_a_result_shows_itself_and_can_be_pickled(beam):
    assert "95% interval" in repr(beam) and "design point" in repr(beam) and "about" in beam.headline()
    assert all(ax.has_data() for ax in beam.plot())
    assert beam.interval(0.5)[1] < beam.interval(0.99)[1]


def test_a_probability_of_one_in_a_hundred_million():
    limit = np.sqrt(2) * stats.norm.isf(1e-8)
    result = mfbo.reliability(np.sum, [stats.norm()] * 2, constraints={"total": (None, limit)}, budget=14, **QUICK)
    assert_finds(result, 1e-8)
    assert pickle.loads(pickle.dumps(result)).probability == result.probability


def test_limits_in_different_units_each_count():
    constraints = {"shift": (-3e-3, 3.2e-3), "stress": (None, 3.1e8)}
    result = mfbo.reliability(
        lambda x: {"shift": 1e-3 * x["a"], "stress": 1e8 * x["b"], "unused": np.nan},
        NORMALS,
        constraints=constraints,
        budget=14,
        **QUICK,
    )
    each = stats.norm.sf([3, 3.2, 3.1])
    assert_finds(result, each.sum())
    assert list(result.by_limit) == ["shift < -0.003", "shift > 0.0032", "stress > 3.1e+08"]
    np.testing.assert_allclose([*result.by_limit.values()], each, rtol=0.3)
    assert result.design_point == pytest.approx({"a": -3, "b": 0}, abs=0.02)


@pytest.mark.parametrize("formula", ["up - down + b", lambda y: y["up"] - y["down"] + y["b"]])
def test_a_constraint_may_be_a_formula_of_outputs_and_inputs(formula):
    def simulator(x):
        return {"up": 2 * x["a"], "down": x["a"]}

    result = mfbo.reliability(simulator, NORMALS, constraints={formula: (None, 5)}, budget=10, **QUICK)
    assert_finds(result, stats.norm.sf(5 / np.sqrt(2)))


def test_a_cheap_level_that_fails_elsewhere_does_not_mislead():
    levels = [lambda x: np.sin(2 * x["b"]) - x["a"], lambda x: x["a"]]
    simulator = mfbo.Simulator(levels, costs=[0.05, 1])
    result = mfbo.reliability(simulator, NORMALS, constraints={"y": (None, 3.5)}, budget=12, seed=0)
    assert_finds(result, stats.norm.sf(3.5))
    assert len(result.history.query("run_fidelity == 0 and run_origin == 'search'")) > 0


def test_a_cheap_level_may_lack_an_output():
    levels = [lambda x: {"p": 0.9 * x["a"]}, lambda x: {"p": x["a"], "q": x["b"]}]
    constraints = dict.fromkeys("pq", (None, 3))
    result = mfbo.reliability(
        mfbo.Simulator(levels, costs=[0.3, 1]), NORMALS, constraints=constraints, budget=16, **QUICK
    )
    assert_finds(result, 2 * stats.norm.sf(3))


def test_correlated_inputs():
    pearson = 2 * np.sin(np.pi * 0.6 / 6)
    result = mfbo.reliability(
        lambda x: x["a"] + x["b"],
        NORMALS,
        constraints={"y": (None, 6)},
        correlations={("b", "a"): 0.6},
        budget=12,
        **QUICK,
    )
    assert_finds(result, stats.norm.sf(6 / np.sqrt(2 + 2 * pearson)))
    assert result.importance == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.02)


def test_a_tolerance_ends_it_and_a_finer_one_resumes_it(tmp_path):
    def run(tolerance):
        return mfbo.reliability(
            lambda x: x["a"] + np.sin(x["b"]),
            NORMALS,
            constraints={"y": (None, 3.5)},
            budget=60,
            tolerance=tolerance,
            store=tmp_path / "study.db",
            **QUICK,
        )

    rough, fine = run(0.5), run(0.05)
    assert rough.stop_reason == fine.stop_reason == "the tolerance was reached"
    assert rough.spent <= fine.spent < 40 and np.ptp(fine.interval()) / 2 <= 0.05 * fine.probability
    assert_finds(fine, stats.norm.expect(lambda b: stats.norm.sf(3.5 - np.sin(b))), 0.06)


def test_what_cannot_fail_has_no_design_point():
    result = mfbo.reliability(np.sum, [(0, 1)] * 2, constraints={"y": (None, 5)}, budget=30, tolerance=0.1, **QUICK)
    assert result.probability == 0 and 0 < result.interval()[1] < 1e-9 and result.spent < 30
    assert result.design_point is None and result.importance == {} and len(result.plot()) == 1


def test_inputs_where_the_simulator_gives_no_answer_are_not_taken_for_safe():
    def simulator(x):
        if x["b"] > 2:
            raise RuntimeError("no convergence")
        return x["a"]

    with pytest.warns(RuntimeWarning, match="neither safe nor unsafe"):
        result = mfbo.reliability(simulator, NORMALS, constraints={"y": (None, 3.5)}, budget=20, **QUICK)
    assert result.probability == pytest.approx(stats.norm.sf(3.5), rel=0.1)
    assert result.unverified == pytest.approx(stats.norm.sf(2), rel=0.5) and "boundary" in {*result.history.run_origin}
    assert result.interval()[1] > result.unverified and "unverified" in repr(result)


def test_a_stochastic_simulator_fails_by_its_own_scatter_too():
    def simulator(x, seed):
        return x["a"] + 0.75 * np.random.default_rng(seed).normal()

    noisy = mfbo.Simulator(simulator, costs=[1], stochastic=True)
    result = mfbo.reliability(noisy, {"a": stats.norm()}, constraints={"y": (None, 3)}, budget=60, **QUICK)
    low, high = result.interval(0.99)
    # Its mean alone would fail with the probability 0.00135.
    assert 0.002 < low < stats.norm.sf(3 / 1.25) < high < 0.05
    assert result.importance == pytest.approx({"a": 0.64, "(scatter)": 0.36}, abs=0.2)


@pytest.mark.parametrize("keyword", ["data", "store"])
def test_a_fixed_design_learns_from_the_runs_of_other_designs(tmp_path, keyword):
    def beam(x):
        return {"stress": x["load"] / x["depth"]}

    path, space, safe = tmp_path / "beam.db", {"depth": (2, 4), "load": stats.norm(10, 1)}, {"stress": (None, 5)}
    mfbo.minimize(beam, space, objective="depth", constraints=safe, chance=0.999, budget=12, store=path, **QUICK)
    budget = 1 if keyword == "data" else 13
    result = mfbo.reliability(beam, space | {"depth": 2.6}, constraints=safe, budget=budget, **{keyword: path}, **QUICK)
    assert_finds(result, stats.norm.sf(3))
    assert result.design_point == pytest.approx({"depth": 2.6, "load": 13}, abs=0.05)
    assert result.history.depth.iloc[-1] == 2.6 and result.importance == {"load": 1}
    if keyword == "store":
        assert_finds(mfbo.load(path), stats.norm.sf(3))


def test_the_description_makes_the_task_again():
    described = tasks.Reliability({"a - b": (0, None)}, 0.1, {("load", "span"): 0.5}).describe()
    keywords = json.loads(json.dumps(described))
    assert keywords.pop("task") == "reliability" and tasks.Reliability(**keywords).describe() == described


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"constraints": {}}, "what is safe"),
        ({"constraints": {"y": 3}}, r"\(low, high\)"),
        ({"tolerance": 10}, "0.1 for 10%"),
        ({"space": mfbo.Pool(pd.DataFrame({"a": [1.0, 2.0]}))}, "not a Pool"),
        ({"correlations": {("a", "c"): 0.5}}, "'c', which is not an input"),
    ],
)
def test_bad_input_is_refused_before_any_run(changes, message):
    arguments = {"simulator": pytest.fail, "space": NORMALS, "constraints": {"y": (0, None)}, "budget": 10}
    with pytest.raises((TypeError, ValueError), match=message):
        mfbo.reliability(**arguments | changes)


def test_a_misspelt_output_is_named():
    with pytest.raises(Exception, match="Did you mean 'stress'"):
        mfbo.reliability(lambda x: {"stress": 1.0}, NORMALS, constraints={"stres": (None, 2)}, budget=10)
