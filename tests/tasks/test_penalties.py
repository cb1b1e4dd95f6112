import sys
from itertools import product

import numpy as np
import pytest

import mfbo

X = np.linspace(0.02, 0.98, 12)
BOWL = 1 + (X - 0.3) ** 2


def failed(y, task=None, **outputs):
    """Which of these runs the optimiser takes for failures."""
    data = mfbo.Data.from_arrays([X], [np.column_stack([y, *outputs.values()]) * 1.0], outputs=["y", *outputs])
    loop = mfbo.Loop(task or mfbo.tasks.Minimize(), [(0, 1)], [1], budget=1, data=data, seed=0)
    return (loop.result().history.run_status == "failed").tolist()


@pytest.mark.parametrize("task", [mfbo.tasks.Minimize(), mfbo.tasks.Maximize()], ids=repr)
@pytest.mark.parametrize("code", [1e10, -1e20, -999, 9999, -999.25, 9.99e30, sys.float_info.max, -3.4028235e38])
@pytest.mark.parametrize("start", [0.5, 0.95])
def test_a_code_is_a_failure_on_either_side(task, code, start):
    assert failed(np.where(start < X, code, 300 * BOWL), task) == (start < X).tolist()


@pytest.mark.parametrize("penalty", [50.5, 1e3, 1e8 + BOWL, 1e9 * X], ids=["repeated", "round", "added", "graded"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_penalty_is_a_failure_only_on_the_unwanted_side(penalty, sign):
    y, tasks = sign * np.where(X > 0.7, penalty, BOWL), [mfbo.tasks.Minimize(), mfbo.tasks.Maximize()][::sign]
    assert failed(y, tasks[0]) == (X > 0.7).tolist()
    assert not any(failed(y, tasks[1])[-3:])


@pytest.mark.parametrize("value", [1e4, -999])
def test_a_constraint_may_have_them_too(value):
    task = mfbo.tasks.Minimize("y", {"g": (None, 1.1)})
    assert failed(X, task, g=np.where(X > 0.7, value, BOWL)) == (X > 0.7).tolist()


@pytest.mark.parametrize(
    "y",
    [
        np.exp(30 * X),
        np.maximum(X - 0.5, 0),
        X > 0.5,
        988 + np.arange(12),
        np.append(60 + np.arange(11), 99),
        np.minimum(2e6 * X, 1e6),
        BOWL + 50 * (X > 0.5),
    ],
    ids=["steep", "clipped", "a flag", "counting to 999", "a score of 99", "saturating", "a jump"],
)
def test_honest_values_are_kept(y):
    assert not any(failed(y)) and not any(failed(y, mfbo.tasks.Maximize()))


def test_a_jump_up_to_the_only_feasible_designs_is_kept():
    assert not any(failed(BOWL + 1e7 * (X > 0.7), mfbo.tasks.Minimize("y", {"g": (0.75, None)}), g=X))


def test_a_jump_up_to_the_only_allowed_designs_is_kept():
    assert not any(failed(BOWL + 1e7 * (X > 0.7), mfbo.tasks.Minimize(input_constraints=lambda x: x[0] > 0.75)))


@pytest.mark.parametrize("power", [1, 2, 4])
def test_the_ties_of_a_symmetric_function_on_a_grid_are_kept(power):
    for count, centre in product(range(4, 12), [0.25, 0.3, 0.5]):
        x = np.linspace(0, 1, count)
        data = mfbo.Data.from_arrays([x], [np.round(5 + np.abs(x - centre) ** power, 9)])
        assert (
            "failed"
            not in mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], [1], budget=1, data=data)
            .result()
            .history.run_status.tolist()
        )


@pytest.mark.parametrize("code", [-999, 1e10])
def test_a_search_among_codes_is_the_search_among_failures(bowl, code):
    def search(value, budget):
        levels = [lambda x, f=f: value if x[0] < 0.25 else f(x) for f in bowl.functions.values()]
        return mfbo.minimize(mfbo.Simulator(levels, [0.2, 1]), [(0, 1)] * 2, budget=budget, seed=0)

    # Only outright failures call for control runs, which take some of the budget.
    failing = search(np.nan, 5).history
    control = failing.run_origin == "control"
    coded = search(code, 5 - failing.run_cost[control].sum())
    np.testing.assert_array_equal(coded.history[["x0", "x1"]], failing[["x0", "x1"]][~control])
    assert "taken for a penalty" in repr(coded)
    assert coded.emulator.predict(coded.x).mean == pytest.approx(coded.fun, abs=0.01)
