import numpy as np
import pytest

import mfbo

SPACE = {"heat": mfbo.Real(900, 1200, step=2.5), "cycles": mfbo.Integer(1, 1000, log=True)}


def bench(store=None, task=None, budget=100):
    return mfbo.Loop(
        task or mfbo.tasks.Minimize("loss"), SPACE, {"coupon": 1, "part": 6}, budget=budget, seed=0, store=store
    )


def measured(x):
    return {"loss": ((x["heat"] - 1100) / 100) ** 2 + np.log10(x["cycles"] / 30) ** 2, "mass": 2.0}


@pytest.mark.parametrize(
    "task",
    [mfbo.tasks.Minimize("loss"), mfbo.tasks.Emulate("loss"), mfbo.tasks.Integrate("quadrature", outputs="loss")],
    ids=repr,
)
def test_batches_come_at_the_chosen_level_on_the_grid_and_without_repeats(task):
    loop = bench(task=task, budget=41)
    for level, count in [("part", 3), ("coupon", 5), ("part", 2), ("coupon", 1)]:
        batch = [loop.ask(fidelity=level) for _ in range(count)]
        assert {request.fidelity for request in batch} == {level}
        for request in batch:
            loop.tell(request, measured(request.x))
    history = loop.result().history
    assert not history.duplicated(["heat", "cycles", "run_fidelity"]).any() and not (history["heat"] % 2.5).any()
    assert loop.ask(fidelity="part") is None and loop.result().stop_reason is None
    with pytest.raises(ValueError, match="not a level"):
        loop.ask(fidelity="prat")


def test_an_estimator_keeps_the_choice_of_its_levels():
    loop = bench(task=mfbo.tasks.Integrate("mc", emulator=False))
    with pytest.raises(ValueError, match="chooses each level itself"):
        loop.ask(fidelity="coupon")
    assert not loop.pending and loop.ask(fidelity="part").fidelity == "part"


def test_an_added_run_is_free_stays_in_its_place_and_may_be_the_answer(store):
    with bench(store) as loop:
        first, second = loop.ask(), loop.ask()
        loop.tell(first, {"loss": 3.0})
        key = loop.add({"heat": 1000, "cycles": 20}, "part", {"loss": 1.0})
        loop.add({"heat": 1300, "cycles": 20}, "part", {"loss": 0.0}, cost=6)
        loop.tell(second, {"loss": 2.0})
        for bad in ({"value": {"lsos": 1.0, "mass": 2.0}}, {}, {"value": {"loss": 1}, "cost": -1}):
            with pytest.raises((ValueError, TypeError)):
                loop.add({"heat": 1000, "cycles": 20}, "part", **bad)
        loop.use_data(None)
    with bench(store) as loop:
        result = loop.result()
        assert result.history["run_id"].tolist() == [0, key, 3, 1] and loop.ask().id == 4
    assert result.x == {"heat": 1000, "cycles": 20} and result.spent == 8
    assert result.pareto["run_id"].tolist() == [key]


def test_an_amended_run_keeps_its_old_values_on_record(store):
    with bench(store) as loop:
        asked = [loop.ask(fidelity="part") for _ in range(3)]
        loop.tell(asked[0], {"loss": 0.031, "mass": 2.0})
        loop.tell(asked[1], {"loss": 1.0, "mass": 2.0})
        before = loop.result()
        loop.amend(0, {"loss": 3.1})
        assert (before.fun, loop.result().fun) == (0.031, 1.0)
        for key, value, message in [(2, 1.0, "tell it"), (9, 1.0, "no run"), (0, {"lsos": 1.0}, "no output 'lsos'")]:
            with pytest.raises(ValueError, match=message):
                loop.amend(key, value)
    with bench(store, mfbo.tasks.Maximize("loss")) as loop:
        loop.amend(asked[1], failure="the gauge was loose")
        loop.amend(0, x=asked[0].x | {"heat": 901.3}, cost=5)
    history = mfbo.load(store).history
    assert history.loc[0, ["heat", "loss", "mass", "run_cost"]].tolist() == [901.3, 3.1, 2.0, 5]
    assert history["run_status"].tolist() == ["ok", "failed"]
    assert history["run_amended"].tolist() == [
        f"was loss=0.031; then heat={asked[0].x['heat']}, cost=6.0",
        "was loss=1.0, mass=2.0",
    ]
