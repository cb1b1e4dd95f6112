"""What every task promises, whichever way its loop is driven."""

import json

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo import tasks

SPACE = {"a": (0.0, 2.0)}
COSTS = {"rough": 0.25, "fine": 1.0}
#: Each task, with a budget that takes it beyond its starting design.
TASKS = {
    "minimize": (tasks.Minimize, 5),
    "maximize": (tasks.Maximize, 5),
    "emulate": (tasks.Emulate, 6),
    "quadrature": (lambda: tasks.Integrate("quadrature"), 6),
    "sampling": (lambda: tasks.Integrate("mlblue"), 60),
    "calibrate": (lambda: tasks.Calibrate({"y": 1.0}, 0.3, method="emulator"), 6),
    "reliability": (lambda: tasks.Reliability({"y": (None, 1.5)}), 6),
    "mlda": (lambda: tasks.Calibrate({"y": 1.0}, 0.3, method="mlda", emulator=False, chains=2), 120),
}
pytestmark = pytest.mark.parametrize("name", TASKS)


def answer(x, fidelity):
    return np.sin(3 * x["a"]) + x["a"] + (0.2 * x["a"] ** 2 if fidelity == "rough" else 0)


def simulator(function=answer):
    return mfbo.Simulator(function, fidelities=list(COSTS), costs=COSTS)


def new_loop(name, **options):
    task, budget = TASKS[name]
    quick = {} if name in ("sampling", "mlda") else {"model": mfbo.models.CoKriging(restarts=1)}
    return mfbo.Loop(task(), SPACE, COSTS, **{"budget": budget, "seed": 0} | quick | options)


@pytest.fixture(scope="module")
def finished():
    results = {}
    return lambda name: results.get(name) or results.setdefault(name, new_loop(name).run(simulator()))


def assert_same_runs(first, second):
    pd.testing.assert_frame_equal(first.history, second.history)


def test_the_books_balance(name, finished):
    result, history = finished(name), finished(name).history
    assert 0 < result.spent <= TASKS[name][1] + 1e-9 and result.stop_reason
    assert result.spent == pytest.approx(history.run_cost.sum()) == pytest.approx(sum(result.cost_by_fidelity.values()))
    np.testing.assert_allclose(history.run_cost, history.run_fidelity.map(COSTS))
    np.testing.assert_allclose(history.y, [answer(row, row.run_fidelity) for _, row in history.iterrows()])
    assert history.a.between(0, 2).all() and (history.run_status == "ok").all() and "fine" in set(history.run_fidelity)


def test_the_result_shows_itself(name, finished):
    result = finished(name)
    assert type(result).__name__ in repr(result) and result.stop_reason in repr(result) and result.answer()
    assert any(ax.has_data() for ax in np.ravel(result.plot()))


def test_the_description_is_plain_data(name):
    described = TASKS[name][0]().describe()
    assert json.loads(json.dumps(described)) == described and isinstance(described["task"], str)


def test_ask_and_tell_repeat_run_and_reading_results_changes_nothing(name, finished):
    loop, state = new_loop(name), np.random.get_state()[1:3]  # noqa: NPY002
    before = loop.result()
    while (request := loop.ask()) is not None:
        loop.tell(request, answer(request.x, request.fidelity))
        if request.id in (0, 7):
            assert "not yet" in repr(loop.result())
    assert_same_runs(loop.result(), finished(name))
    assert before.spent == 0 and before.history.empty and "not yet" in repr(before) and loop.ask() is None
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002


def test_another_seed_gives_other_runs(name, finished):
    assert np.ravel(new_loop(name, seed=1).ask().x["a"])[0] != finished(name).history.a[0]


def test_an_interrupted_study_resumes_as_if_it_never_was(name, finished, tmp_path):
    calls = []

    def interrupted(x, fidelity):
        calls.append(x)
        if len(calls) == len(finished(name).history) - 1:
            raise KeyboardInterrupt
        return answer(x, fidelity)

    with new_loop(name, store=tmp_path / "study.db") as loop, pytest.raises(KeyboardInterrupt):
        loop.run(simulator(interrupted))
    with new_loop(name, store=tmp_path / "study.db") as loop:
        assert len(loop.result().history) == len(calls) - 1
        assert_same_runs(loop.run(simulator(interrupted)), finished(name))


def test_pending_runs_are_paid_for_and_can_be_told_in_any_order(name):
    loop, budget = new_loop(name), TASKS[name][1]
    while requests := [request for _ in range(3) if (request := loop.ask()) is not None]:
        assert loop.result().spent + sum(request.cost for request in requests) <= budget + 1e-9
        for request in reversed(requests):
            loop.tell(request, answer(request.x, request.fidelity))
    assert loop.result().stop_reason and loop.result().cost_by_fidelity["fine"] > 0


def test_a_failed_run_is_charged_and_survived(name):
    calls = []

    def flaky(x, fidelity):
        calls.append(x)
        if len(calls) == 3:
            raise RuntimeError("the mesh folded")
        return answer(x, fidelity)

    result = new_loop(name).run(simulator(flaky))
    (failed,) = result.history.query("run_status == 'failed'").itertuples()
    assert "mesh folded" in failed.run_reason and failed.run_cost > 0 and len(calls) > 3
    assert result.spent <= TASKS[name][1] + 1e-9 and "mesh folded" in repr(result)


def test_a_callback_or_a_limit_on_runs_ends_it(name):
    def stop(result):
        raise StopIteration

    assert "callback" in new_loop(name).run(simulator(), callback=stop).stop_reason
    limit = 30 if name in ("sampling", "mlda") else 7
    assert 0 < len(new_loop(name, max_runs=limit).run(simulator()).history) <= limit


def test_runs_already_made_are_free(name):
    frame = pd.DataFrame({"a": [0.3, 1.2, 1.9, 2.5]})
    data = mfbo.Data.from_frame(frame.assign(y=answer(frame, "fine")), "a", "y", levels=["fine"])
    result = new_loop(name, data=data).run(simulator())
    given = result.history.query("run_origin == 'data'")
    assert given.a.tolist() == frame.a.tolist() and given.run_cost.sum() == 0
    assert result.history.query("run_origin != 'data'").a.between(0, 2).all()


def test_a_budget_below_one_target_run_is_refused(name):
    with pytest.raises(ValueError, match="budget=0.5"):
        new_loop(name, budget=0.5)
