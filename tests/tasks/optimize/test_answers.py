"""Answers that are easy to get wrong: with noise, missing outputs, wide ranges and uncertain inputs."""

import numpy as np
import pytest
from scipy import stats

import mfbo


def told(x, outputs, task=None, noise=None):
    """The result of a study that has these runs of one input, and no others."""
    data = mfbo.Data.from_arrays([np.array(x)], [np.column_stack([*outputs.values()])], outputs=[*outputs])
    simulator = mfbo.Simulator([lambda x, seed: 0.0], [1], noise=noise, stochastic=True)
    return mfbo.Loop(task or mfbo.tasks.Minimize(), [(0, 1)], simulator, budget=1, data=data, seed=0).result()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_holds_students_for_the_answers_own_runs(sign):
    y = sign * np.array([1.0, 1.3, 0.9, 1.1, 5, 7])
    best = told([0.4] * 4 + [0, 1], {"y": y}, mfbo.tasks.Minimize() if sign > 0 else mfbo.tasks.Maximize())
    (low, high), expected = best.interval(0.9), stats.ttest_1samp(y[:4], 0).confidence_interval(0.9)
    assert low <= expected.low + 1e-9 and expected.high - 1e-9 <= high < low + 2 * (expected.high - expected.low)
    assert low < best.fun < high and "interval" in repr(best)


def test_without_noise_the_interval_is_the_value(bowl):
    best = mfbo.minimize(bowl, [(0, 1)] * 2, budget=2, seed=0)
    assert best.interval() == (best.fun, best.fun)


def test_a_lucky_draw_within_a_limit_is_not_called_feasible():
    x = np.linspace(0, 1, 11)
    load = 1.3 - x + 0.1 * (-1) ** np.arange(1, 12)
    best = told(x, {"y": x, "load": load}, mfbo.tasks.Minimize("y", {"load": (None, 1.02)}), {"y": 0, "load": 0.1})
    assert load[2] < 1.02 and best.x[0] > 0.35
    assert best.interval() == (best.x[0], best.x[0])


@pytest.mark.parametrize("declared", [True, False])
def test_a_noisy_answer_is_confirmed_by_repeats(declared):
    rng = np.random.default_rng(0)
    simulator = mfbo.Simulator([lambda x: x @ x + 0.02 * rng.normal()], [1], noise=0.02 if declared else None)
    best = mfbo.minimize(simulator, [(-1, 1)] * 3, budget=20, seed=0)
    low, high = best.interval(0.999)
    assert low < best.x @ best.x < high < low + 0.4
    assert (best.history.x0 == best.x[0]).sum() >= 2


@pytest.mark.parametrize("fidelities", [[0, 0.5, 1], mfbo.Real(0, 1)], ids=["levels", "continuous"])
def test_a_constraint_that_only_the_target_gives(fidelities):
    def run(x, level):
        return {"y": (x[0] - 0.2) ** 2 + 0.1 * (1 - level) * x[0]} | ({"g": x[0]} if level == 1 else {})

    simulator = mfbo.Simulator(run, lambda level: 0.1 + 0.9 * level**2, fidelities=fidelities)
    best = mfbo.minimize(simulator, [(0, 1)], constraints={"g": (0.6, None)}, budget=8, seed=0)
    assert (best.history.run_status == "ok").all() and 0.6 <= best.x[0] < 0.63


@pytest.mark.parametrize(("variable", "within"), [(mfbo.Integer(0, 10**9), 0), (mfbo.Real(0, 1e9), 1)], ids=repr)
def test_a_wide_range_is_searched_to_its_last_digit(variable, within):
    def stop(result):
        if result.feasible and result.fun <= within:
            raise StopIteration

    best = mfbo.minimize(lambda x: (x[0] - 271828183) ** 2, [variable], budget=80, seed=0, callback=stop)
    assert best.fun <= within


def test_a_noisy_answer_is_confirmed_before_a_tolerance_stops_the_search():
    rng = np.random.default_rng(0)
    simulator = mfbo.Simulator([lambda x: x @ x + 0.01 * rng.normal()], [1], noise=0.01)
    best = mfbo.minimize(simulator, [(-1, 1)], budget=500, tolerance=0.02, seed=0)
    assert "tolerance" in best.stop_reason and best.spent < 40
    assert (best.history.x0 == best.x[0]).sum() >= 2


def test_repeats_that_agree_by_chance_do_not_make_an_answer_certain():
    low, high = told([0.4, 0.4, 0.4, 0, 0.7, 1], {"y": np.array([0.0, 0, 0, 1, 1, 1])}).interval()
    assert high - low > 0.5


def test_a_noisy_front_has_an_interval_for_each_value():
    def run(x, seed):
        return {"near": x[0] ** 2 + 0.01 * np.random.default_rng(seed).normal(), "far": x[0]}

    simulator = mfbo.Simulator([run], [1], stochastic=True)
    front = mfbo.minimize(simulator, [(0, 1)], objective={"near": "min", "far": "max"}, budget=12, seed=0)
    (low, high), x = front.interval(0.999), np.ravel(front.x)
    assert ((low[:, 0] < x**2) & (x**2 < high[:, 0])).all()
    np.testing.assert_array_equal([low[:, 1], high[:, 1]], [x, x])


@pytest.mark.parametrize("objective", ["mass", "2 * mass"])
def test_without_a_feasible_run_the_closest_is_shown(objective):
    task = mfbo.tasks.Minimize(objective, {"lift": (5, None), "mass": (None, 9)})
    loop = mfbo.Loop(task, {"span": (0, 1)}, [1], budget=10, seed=0)
    for span, lift in [(0.1, 1.0), (0.5, 4.5), (0.9, 3.0)]:
        loop.add({"span": span}, 0, {"mass": span, "lift": lift})
    printed = repr(loop.result())
    assert printed.startswith("OptimizationResult\n")
    assert "closest: lift = 4.5 against at least 5, at span=0.5\n" in printed
