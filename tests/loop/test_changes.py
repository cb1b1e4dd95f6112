import json
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo.store.summary import summarise

TESTS = Path(__file__).parents[1]
FACTS = ["a", "c", "drag", "mass", "run_fidelity", "run_cost", "run_id"]


def test_one_study_survives_every_change_and_a_kill_at_each(tmp_path):
    told = subprocess.run([sys.executable, TESTS / "loop/story.py", tmp_path], capture_output=True, text=True)
    assert told.returncode == 0, told.stderr
    stages = [json.loads(line) for line in told.stdout.splitlines()]
    histories = [pd.DataFrame(stage["runs"])[FACTS] for stage in stages]
    assert all(stage["killed"] for stage in stages)
    for number, (before, after) in enumerate(zip(histories, histories[1:], strict=False), 2):
        assert len(after) > len(before) and after.head(len(before)).equals(before)
        assert after["run_cost"].sum() <= 12 * number
    runs = Counter(histories[-1][["run_fidelity", "a", "c"]].itertuples(index=False, name=None))
    calls = Counter(tuple(json.loads(line)) for line in (tmp_path / "calls").read_text().splitlines())
    # Only the run that each kill cut short is made again.
    assert calls.keys() == runs.keys() and set(runs.values()) == {1} and (calls - runs).total() == len(stages)
    answers = [stage["answer"] for stage in stages]
    assert answers[1]["drag"] < 0.16 + 0.09 <= answers[0]["drag"] + 1e-12
    assert answers[3]["mass"] <= 1 < answers[4]["mass"] <= 1.3 < answers[2]["mass"]
    assert answers[8:] == pytest.approx([1.2, 9.2], abs=0.25)
    for phrase in (
        "the input a was 0 to 1, and is now 0 to 2",
        "the objective was min drag, and is now max mass",
        "the limit on mass was at most 1, and is now at most 1.3",
        "the cost of level 'rough' was 1, and is now 2",
        "the level 'middle' is new",
        "the input c was fixed at 0.2, and is now 0 to 1",
        "the input a was norm(1, 0.1), and is now norm(9, 0.1)",
    ):
        assert phrase in told.stderr and phrase in mfbo.load(tmp_path / "wing.db").changes


def test_a_store_of_format_1_takes_the_same_path(tmp_path):
    store = shutil.copy(TESTS / "store/format-1.db", tmp_path)
    before = mfbo.load(store).history
    levels = {"rough": lambda x: x["a"] + 1, "middle": lambda x: x["a"] + 0.5, "fine": lambda x: x["a"]}
    space = {"b": mfbo.Categorical(["r", "q", "p"]), "a": (-1, 2)}
    result = mfbo.maximize(mfbo.Simulator(levels, [1, 2, 5], version="1"), space, budget=16, store=store)
    assert result.history[before.columns].head(3).astype(str).equals(before.astype(str))
    assert result.history["run_id"].tolist() == list(range(len(result.history))) and result.x["a"] > 1
    assert result.spent == result.history["run_cost"].sum() == summarise(Path(store)).spent <= 16


@pytest.mark.parametrize("name", ["integrate", "calibrate_mlda", "maximize_pool", "minimize_meshes"])
def test_any_released_store_can_be_asked_for_an_emulator(name, tmp_path):
    case = runpy.run_path(str(TESTS / "released/cases.py"))["STUDIES"][name]
    store = shutil.copy(TESTS / f"released/format-1/{name}.db", tmp_path)
    with case.loop(store) as loop:
        before, space, simulator = loop.result(), loop.study.space, loop.simulator
    with mfbo.Loop(mfbo.tasks.Emulate(), space, simulator, budget=2 * before.budget, store=store) as loop:
        assert loop.result().history.equals(before.history) and loop.result().spent == pytest.approx(before.spent)


def by_hand(store, space, costs=1, task=None, **options):
    return mfbo.Loop(task or mfbo.tasks.Minimize(), space, costs, budget=100, seed=0, store=store, **options)


def test_runs_that_a_question_cannot_express_are_kept_and_come_back(store):
    wide = {"t": (0, 1), "skin": mfbo.Categorical(["wood", "steel"])}
    with by_hand(store, wide, {"lab": 1, "field": 3}) as loop:
        for t, skin, level, value in [(0.5, "steel", "field", 3), (0.2, "wood", "field", 1), (0.5, "steel", "lab", 2)]:
            loop.add({"t": t, "skin": skin}, level, value, cost=1)
        before = loop.result().history
    with by_hand(store, {"skin": mfbo.Categorical(["cork", "steel"]), "t": 0.5}, {"field": 3}) as loop:
        result = loop.result()
    assert result.x == {"skin": "steel", "t": 0.5} and result.spent == 3 and "2 runs" in result.changes[-1]
    for history in (result.history, mfbo.load(store).history):
        assert history["run_used"].tolist() == [True, False, False]
        assert history[before.columns].astype(str).equals(before.astype(str))
    with by_hand(store, wide, {"lab": 1, "field": 3}) as loop:
        assert loop.result().history.equals(before) and loop.result().fun == 1


def low(x):
    return x[0] + 2


def middle(x):
    return x[0] + 1


def high(x):
    return x[0]


def test_a_level_put_into_a_list_does_not_take_over_the_runs_of_its_position(sweep, store):
    def run(levels, costs, budget):
        history = sweep(mfbo.Simulator(levels, costs), budget, store=store).run().history
        return dict(zip(history["run_fidelity"], (history["y"] - history["x0"]).round(), strict=True))

    assert run([low, high], [1, 2], 6) == {0: 2, 1: 0}
    assert run([low, middle, high], [1, 2, 3], 6) == {0: 2, 2: 0}
    assert run({"a": low, "b": middle, "c": high}, [1, 2, 3], 12) == {"a": 2, "b": 1, "c": 0}
    assert [(level.fidelity, level.ok) for level in summarise(store).levels] == [("a", 3), ("b", 1), ("c", 3)]
    with pytest.raises(mfbo.StoreError, match="another simulator"):
        run({"a": low, "c": middle}, [1, 3], 20)


def test_numbered_levels_without_code_are_known_by_their_costs(store):
    with by_hand(store, [(0, 1)], [1, 10]) as loop:
        loop.tell(loop.ask(fidelity=1), 7.0)
    with pytest.raises(mfbo.StoreError, match="could be any"):
        by_hand(store, [(0, 1)], [1, 10, 10])
    with by_hand(store, [(0, 1)], [1, 3, 10]) as loop:
        assert loop.result().history["run_fidelity"].tolist() == [2] and loop.result().fun == 7


def test_a_list_of_meshes_becomes_a_range(sweep, store):
    def drag(x, mesh):
        return x[0] + 1 / mesh

    before = sweep(mfbo.Simulator(drag, [1, 2], fidelities=[8, 16]), store=store).run().history
    meshes = {"costs": lambda mesh: mesh / 8, "fidelities": mfbo.Integer(8, 64, log=True)}
    with sweep(mfbo.Simulator(drag, **meshes), 20, store=store) as loop:
        assert loop.result().history.equals(before)
        assert max(e.request.level for e in loop.study.evaluations) == pytest.approx(1 / 3)
    with pytest.raises(mfbo.StoreError, match="another simulator"):
        sweep(mfbo.Simulator(lambda x, mesh: 0, **meshes), 20, store=store)


def test_pending_requests_go_on_if_they_still_make_sense_and_can_be_told_anyway(store):
    with by_hand(store, [(0, 1)]) as loop:
        asked = sorted((loop.ask() for _ in range(3)), key=lambda request: request.x[0])
    with by_hand(store, [(0, asked[1].x[0])]) as loop:
        assert {request.id for request in loop.pending} == {asked[0].id, asked[1].id}
        loop.tell(asked[2], -5.0)
        loop.tell(asked[0], 1.0)
    with by_hand(store, [(0, asked[1].x[0])]) as loop:
        assert loop.ask().id == asked[1].id and loop.result().fun == 1 and loop.result().spent == 2
        assert loop.ask().id == 3


def test_a_new_distribution_draws_new_points_but_a_new_cost_keeps_the_samples(store):
    def run(law, cost, budget, **options):
        simulator = mfbo.Simulator(lambda x: {"u": x[0], "v": 2 * x[0]}, cost)
        options = {"outputs": "u", "method": "mc", "emulator": False} | options
        return mfbo.integrate(simulator, [law], budget=budget, seed=0, store=store, **options)

    first = run(stats.uniform(0, 1), 1, 40)
    assert run(stats.uniform(0, 1), 2, 40).mean == first.mean
    assert run(stats.uniform(0, 1), 2, 40, outputs="v").mean == pytest.approx(2 * first.mean)
    second = run(stats.uniform(0, 0.999), 1, 80)
    old, new = np.split(second.history["x0"].to_numpy(), 2)
    assert second.mean == pytest.approx(new.mean()) and not np.isclose(new / 0.999, old[:, None]).any()


def test_old_runs_are_judged_by_what_the_new_task_needs(store):
    with by_hand(store, [(0, 1)], task=mfbo.tasks.Minimize("u")) as loop:
        loop.tell(loop.ask(), {"u": np.nan, "v": 1.0})
        loop.tell(loop.ask(), {"u": 1.0, "v": np.nan})
    with by_hand(store, [(0, 1)], task=mfbo.tasks.Minimize("v")) as loop:
        assert loop.result().history["run_status"].tolist() == ["ok", "failed"] and loop.result().fun == 1


def test_a_misspelt_objective_leaves_the_store_as_it_was(store):
    def run(objective):
        return mfbo.minimize(lambda x: {"drag": x[0], "lift": 1}, [(0, 1)], objective=objective, budget=2, store=store)

    run("drag")
    before = store.read_bytes()
    with pytest.raises(ValueError, match="no output 'drgg'"):
        run("drgg")
    assert store.read_bytes() == before


def test_a_pool_may_grow_and_be_sorted(store):
    table = pd.DataFrame({"a": [1.0, 2.0, 2.0, 4.0]}, index=list("pqrs"))
    with by_hand(store, mfbo.Pool(table[:3])) as loop:
        while request := loop.ask():
            loop.tell(request, "rqps".index(request.x.name))
    with by_hand(store, mfbo.Pool(table[::-1])) as loop:
        assert loop.result().x.name == "r" and loop.ask().x.name == "s"
    assert mfbo.load(store).predicted_x is None


def test_a_store_serves_as_data_for_its_own_simulator_only(store, tmp_path):
    simulator = mfbo.Simulator([low, high], [1, 3])
    first = mfbo.minimize(simulator, [(0, 1)], budget=12, seed=0, store=store)
    before = store.read_bytes()
    for _ in range(2):
        loop = mfbo.Loop(mfbo.tasks.Emulate(), [stats.norm()], simulator, budget=6, data=store, store=tmp_path / "b.db")
        with loop:
            history = loop.result().history
        assert history[["x0", "y", "run_fidelity"]].equals(first.history[["x0", "y", "run_fidelity"]])
        assert loop.result().spent == 0 and set(history["run_origin"]) == {"data"}
    assert store.read_bytes() == before
    with pytest.raises(mfbo.StoreError, match="another simulator"):
        mfbo.emulate(mfbo.Simulator([low, middle], [1, 3]), [(0, 1)], budget=6, data=store)
    with pytest.raises(ValueError, match="does not exist"):
        mfbo.emulate(simulator, [(0, 1)], budget=6, data=tmp_path / "absent.db")


def test_a_loaded_store_predicts_no_point_that_constraints_might_forbid(store, tmp_path):
    free = mfbo.minimize(high, [(0, 1)], budget=5, seed=0, store=store)
    assert mfbo.load(store).x == free.x and mfbo.load(store).predicted_x == pytest.approx(free.predicted_x)
    held = mfbo.minimize(high, [(0, 1)], input_constraints=lambda x: x[0] > 0.4, budget=7, store=store)
    loaded = mfbo.load(store)
    assert loaded.x == held.x > 0.4 and loaded.predicted_x is None
    assert loaded.emulator.predict([0.5]).mean == pytest.approx(0.5, abs=0.02)


def test_a_pending_run_that_new_input_constraints_forbid_is_not_made(store):
    with by_hand(store, [(0, 1)]) as loop:
        kept, forbidden = sorted((loop.ask(), loop.ask()), key=lambda request: request.x[0])
    task = mfbo.tasks.Minimize(input_constraints=lambda x: x[0] < forbidden.x[0])
    with by_hand(store, [(0, 1)], task=task) as loop:
        assert [loop.ask().id, loop.ask().id] == [kept.id, 2] and "forbid" in loop.result().changes[0]
    assert summarise(store).pending_ids == [kept.id, 2]


def test_a_person_may_begin_to_measure_another_output(store):
    with by_hand(store, [(0, 1)], task=mfbo.tasks.Minimize("u")) as loop:
        for request in (loop.ask() for _ in range(4)):
            loop.tell(request, {"u": request.x[0]})
    with by_hand(store, [(0, 1)], task=mfbo.tasks.Minimize("u", {"v": (0.5, None)})) as loop:
        assert loop.result().x is None
        for request in (loop.ask() for _ in range(5)):
            loop.tell(request, {"u": request.x[0], "v": request.x[0]})
    assert loop.result().fun == pytest.approx(0.5, abs=0.1) and "u=0.5" in summarise(store).notes["answer"]["outputs"]
