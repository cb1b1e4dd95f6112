import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint

import mfbo

BOX = {"a": (0, 1), "b": (0, 1)}


def bowl(x):
    return {"f": (x["a"] - 1.5) ** 2 + (x["b"] - 0.8) ** 2, "g": 2 * x["b"], "slack": x["a"] + x["b"]}


def test_x0_is_run_first_and_the_result_says_how_much_better_it_is(tmp_path):
    simulator, today = mfbo.Simulator([bowl, bowl], [1, 4]), [{"a": 0.5, "b": 0.8}, {"a": 0.0, "b": 0.0}]
    space, store = BOX | {"mach": 0.3}, tmp_path / "study.db"
    result = mfbo.minimize(simulator, space, objective="f", x0=today, budget=24, seed=0, store=store)
    first = result.history.head(2)
    assert first[["a", "b"]].to_dict("records") == today and set(first["run_fidelity"]) == {1}
    assert result.baseline == 1 and result.improvement == 1 - result.fun > 0.5
    assert f"({result.improvement:.1%}) better than x0" in repr(result)
    assert mfbo.load(store).improvement == result.improvement
    again = mfbo.maximize(simulator, space, objective="f / 2", x0=today[0], budget=24, store=store)
    assert again.baseline == 0.5 and again.improvement == again.fun - 0.5 > 0 and again.spent == result.spent


def test_an_x0_that_nothing_beats_is_the_answer():
    result = mfbo.minimize(lambda x: float(x[0] != 0.123), [(0, 1)], x0=[0.123], budget=5, seed=0)
    assert result.x == [0.123] and result.improvement == 0 and "no better than x0" in repr(result)


def test_x0_may_be_infeasible_or_one_of_two_like_candidates():
    limited = {"objective": "f", "constraints": {"g": (None, 1)}, "budget": 6, "seed": 0}
    result = mfbo.minimize(bowl, BOX, x0={"a": 1, "b": 0.8}, **limited)
    assert result.improvement < 0 and "is not feasible" in repr(result)
    table = pd.DataFrame({"a": [1.0, 1.0, 2.0]}, index=list("pqr"))
    assert mfbo.Loop(mfbo.tasks.Minimize(x0=table.loc["q"]), mfbo.Pool(table), 1, budget=3).ask().x.name == "q"


@pytest.mark.parametrize(
    ("x0", "message"),
    [
        ({"a": 2, "b": 0}, "has a=2"),
        ({"a": 0}, "'b' is missing"),
        ({"a": 0, "b": 0, "c": 0}, "no input 'c'"),
        ({"a": 1, "b": 1}, "breaks input_constraints"),
        ([[0, 0], [0, 1], [1, 0]], "more than budget"),
    ],
)
def test_an_x0_that_cannot_be_the_answer_is_refused_before_any_run(x0, message):
    with pytest.raises(ValueError, match=message):
        mfbo.minimize(lambda x: 1 / 0, BOX, x0=x0, input_constraints=lambda x: x["a"] + x["b"] < 2, budget=2)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"constraints": {"g": (None, 1), "slack": (0.2, None)}}, ("constraint", "g", "upper", 1, 0.3)),
        ({"input_constraints": LinearConstraint([0, -1], -0.5)}, ("input constraint", "1", "lower", -0.5, 0.6)),
    ],
)
def test_the_gain_from_easing_a_limit_is_its_lagrange_multiplier(limits, expected):
    result = mfbo.minimize(bowl, BOX, objective="f", budget=16, seed=0, **limits)
    rows = list(result.limiting.itertuples(index=False, name=None))
    assert [row[:4] for row in rows] == [("bound", "a", "upper", 1), expected[:4]]
    assert [row[4] for row in rows] == pytest.approx([1.0, expected[4]], rel=0.3)
    assert "the upper bound of a" in repr(result) and result.more_budget_pays is False


def test_a_gain_is_in_the_objective_s_own_units_whatever_its_warp():
    def beam(x):
        return {"mass": np.exp(5 * x[0]), "depth": x[0]}

    result = mfbo.minimize(beam, [(0, 1)], objective="mass", constraints={"depth": (0.7, None)}, budget=10, seed=0)
    assert result.limiting["gain"].item() == pytest.approx(5 * np.exp(3.5), rel=0.2)


def test_a_result_tells_a_useful_cheap_level_from_a_useless_one():
    def target(x):
        return (x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2

    def run(cheap, budget=60):
        return mfbo.minimize(mfbo.Simulator([cheap, target], [1, 5]), [(0, 1)] * 2, budget=budget, seed=0)

    useful, useless = run(lambda x: target(x) + 0.05 * x[0]), run(lambda x: np.sin(9 * x[0] - 1) * np.cos(7 * x[1] - 4))
    assert (useful.cheap_levels_paid, useless.cheap_levels_paid) == (True, False)
    assert run(lambda x: -target(x)).cheap_levels_paid
    assert useful.limiting.empty and "no bound or constraint" in repr(useful)
    short = run(target, budget=10)
    assert short.more_budget_pays and short.cheap_levels_paid is None


@pytest.mark.parametrize("objective", ["f", "2 * f", {"f": "min", "slack": "min"}], ids=str)
def test_a_request_is_explained_without_changing_the_study(objective):
    def run(explaining):
        task, found = mfbo.tasks.Minimize(objective, {"g": (None, 1)}), []
        loop = mfbo.Loop(task, BOX, {"rough": 1, "fine": 3}, budget=60, seed=0)
        for step, level in enumerate(["rough"] * 6 + ["fine"] * 4 + [None] * 2):
            request = loop.ask(fidelity=level)
            if explaining and step in (0, 5, 11):
                found.append((loop.explain(request), bowl(request.x)))
            loop.tell(request, bowl(request.x))
        return loop, found

    loop, ((first, _), (cheap, _), (last, truth)) = run(True)
    assert loop.result().history.equals(run(False)[0].result().history)
    assert "spreads the runs" in first.reason and first.outputs.empty and first.probability_best is None
    assert "as you asked" in cheap.reason and len(cheap.outputs) and cheap.at_target.empty
    assert last.at_target.loc["f", "mean"] == pytest.approx(truth["f"], abs=0.1) and "chance" in last.reason
    assert (last.outputs["low"] < last.outputs["high"]).all() and "f: " in repr(last)
    assert 0 <= last.probability_best <= last.probability_feasible <= 1
    assert loop.explain(0).outputs.empty


def test_chances_are_near_certain_where_the_runs_leave_no_doubt():
    loop = mfbo.Loop(mfbo.tasks.Maximize("f", {"g": (None, 0.8)}), [(0, 1)], 1, budget=9, seed=0)
    for x in (0.0, 0.1, 0.3, 0.4, 0.5, 1.0):
        loop.add([x], None, {"f": x, "g": x})
    chances = []
    for x in (0.2, 0.6, 0.9):
        found = loop.explain(loop.add([x], None, {"f": x, "g": x}))
        chances.append((found.probability_feasible, found.probability_best))
    assert np.array(chances) == pytest.approx(np.array([(1, 0), (1, 1), (0, 0)]), abs=0.1)
