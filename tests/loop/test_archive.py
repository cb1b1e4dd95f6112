import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo.loop.stored import read_store
from mfbo.store import database


def forrester(x):
    return (6 * x[0] - 2) ** 2 * np.sin(12 * x[0] - 4)


class Counted:
    """Counts its calls, and is interrupted during those in `interrupted`."""

    def __init__(self, *interrupted):
        self.calls, self.interrupted = [], interrupted

    def __call__(self, x, fidelity=1):
        self.calls.append((x[0], fidelity))
        if len(self.calls) in self.interrupted:
            raise KeyboardInterrupt
        return forrester(x) + (1 - fidelity) * 5 * x[0]


def test_a_resumed_optimisation_ends_as_the_uninterrupted_one(store):
    def run(function, **options):
        return mfbo.minimize(mfbo.Simulator(function, [1, 4], fidelities=[0, 1]), [(0, 1)], budget=24, **options)

    whole, function = run(Counted(), seed=3), Counted(2, 7, 8)
    for seed in (3, None, None):
        with pytest.raises(KeyboardInterrupt):
            run(function, seed=seed, store=store)
    pd.testing.assert_frame_equal(run(function, store=store).history, whole.history, check_exact=True)
    assert len(function.calls) == len(whole.history) + 3
    assert os.listdir(store.parent) == [store.name]


def test_a_finished_study_is_not_run_again_and_a_larger_budget_extends_it(sweep, store):
    function = Counted()
    first = sweep(function, 4, store=store).run()
    assert sweep(function, 4, store=store).run().history.equals(first.history)
    assert sweep(function, 2, store=store).run().spent == 4
    assert sweep(function, 7, store=store).run().history.equals(sweep(Counted(), 7).run().history)
    assert len(function.calls) == 7


def test_an_interrupted_run_is_not_reissued_beyond_a_lowered_budget(sweep, store):
    with pytest.raises(KeyboardInterrupt):
        sweep(Counted(4), 6, store=store).run()
    assert sweep(Counted(1), 3, store=store).run().spent == 3


def test_kill_9_loses_only_the_run_in_flight(store):
    script = (
        "import mfbo, os, sys\n"
        "def f(x):\n"
        "    print(x[0], flush=True)\n"
        "    calls.append(x)\n"
        "    return os.kill(os.getpid(), 9) if len(calls) == 3 else x[0]\n"
        "calls = []\n"
        "mfbo.minimize(f, [(0, 1)], budget=30, store=sys.argv[1])"
    )
    killed = subprocess.run([sys.executable, "-c", script, store], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL
    started = list(map(float, killed.stdout.split()))
    with mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], 1, budget=30, store=store) as loop:
        assert loop.result().history["y"].tolist() == started[:2]
        assert loop.ask().x[0] == started[2]


def test_ask_and_tell_resume_with_their_pending_requests(sweep, store):
    with sweep(store=store) as loop:
        asked = [loop.ask() for _ in range(3)]
        loop.tell(asked[2], 1.0)
    with sweep(store=store) as loop:
        loop.tell(asked[0].id, 2.0)
        assert loop.ask(reissue=False).id == 3
        again = loop.ask()
        assert (again.id, again.seed, again.tag, again.x) == (1, asked[1].seed, {"count": 1}, asked[1].x)
        assert loop.ask().id == 4
    assert read_store(store).result().history["run_id"].tolist() == [2, 0]


def test_everything_in_an_answer_survives(sweep, store):
    space = {"a": (0, 1), "kind": mfbo.Categorical(["é", None])}
    with sweep(space=space, store=store) as loop:
        loop.tell(loop.ask(), mfbo.Outcome({"u": 1 / 3, "v": 5e-324}, 0.7, {"u": 0.1}, {"u": {"a": 2.0}}))
        loop.tell(loop.ask(), failure=OSError("no \udcff\0 file"))
        loop.tell(loop.ask(), {"u": np.inf, "v": 1})
        before = loop.study.evaluations
    after = sweep(space=space, store=store).study.evaluations
    for old, new in zip(before, after, strict=True):
        for name in ("names", "outputs", "cost", "ok", "noise_std", "gradient"):
            np.testing.assert_equal(getattr(new, name), getattr(old, name))
        assert new.request.x == old.request.x
    assert after[1].failure.reason == "OSError: no \\udcff\0 file"
    assert after[2].failure == before[2].failure


def test_blocks_are_compact_and_only_the_latest_memory_is_kept(sweep, store):
    simulator = mfbo.Simulator(lambda x: np.where(x[:, 0] < 0.1, np.nan, x[:, 0]), 1, vectorized=True)
    result = sweep(simulator, 100_000, block=5000, store=store).run()
    assert store.stat().st_size < 1.1 * 100_000 * 16
    assert sweep(simulator, 100_000, block=5000, store=store).result().history.equals(result.history)


def test_another_model_does_not_get_the_warm_start(sweep, store):
    sweep(store=store).run()
    assert sweep(store=store).study.memory["count"] == 6
    assert sweep(store=store, model=mfbo.models.CoKriging()).study.memory is None


def solver(*extra):
    return mfbo.Simulator({"a": mfbo.Command(["echo", *extra, "{x}"])}, 1)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"space": {"x": (0, 1), "z": (0, 1)}}, r"inputs were \['x', 'y'\]"),
        ({"costs": {"b": 1}}, "none of them is at any of the levels"),
        ({"version": 2, "task": mfbo.tasks.Maximize()}, "version was None, and is now 2"),
        ({"costs": solver("-n")}, "the setting arguments"),
        ({"costs": mfbo.Simulator({"a": sum}, 1)}, "kind of level"),
    ],
)
def test_another_simulator_is_refused_by_name_and_the_store_is_untouched(store, change, named):
    problem = {"task": mfbo.tasks.Minimize(), "space": {"x": (0, 1), "y": (0, 1)}, "costs": solver(), "seed": 0}
    with mfbo.Loop(**problem, budget=9, store=store) as loop:
        loop.tell(loop.ask(), 1.0)
    before = store.read_bytes()
    with pytest.raises(mfbo.StoreError, match=named):
        mfbo.Loop(**problem | change, budget=20, store=store)
    assert store.read_bytes() == before
    mfbo.Loop(**problem, budget=9, store=store).close()


def test_a_second_loop_is_refused_until_the_first_lets_go(sweep, store):
    first = sweep(store=store)
    (link := store.with_name("link.db")).symlink_to(store)
    with pytest.raises(mfbo.StoreError, match="in use"):
        sweep(store=link)
    first.close()
    first.tell(first.ask(), 1.0)
    first.close()
    sweep(store=store).run()
    with pytest.raises(mfbo.StoreError, match="Another loop has written"):
        first.ask()
    del first
    assert sweep(store=store).result().spent == 6


def test_newer_formats_and_other_files_are_refused_untouched(sweep, store):
    sweep(store=store).close()
    other, notes, letter = (store.with_name(name) for name in ("other.db", "notes.txt", "letter"))
    for path, statement in ((store, "PRAGMA user_version = 99"), (other, "CREATE TABLE t (a)")):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(statement)
    notes.write_text("precious\n" * 100)
    letter.write_text("a")
    for path, named in ((store, "format 99"), (other, "not a store"), (notes, "not a store"), (letter, "not a store")):
        before = path.read_bytes()
        with pytest.raises(mfbo.StoreError, match=named):
            sweep(store=path)
        assert path.read_bytes() == before
    assert len(os.listdir(store.parent)) == 4


def test_bad_arguments_leave_no_store(store):
    for bad, error in ((store.parent, "is a folder"), (store / "deeper.db", "does not exist"), (True, "file name")):
        with pytest.raises((ValueError, TypeError), match=error):
            mfbo.minimize(forrester, [(0, 1)], budget=5, store=bad)
    with pytest.raises(ValueError, match="acquisition"):
        mfbo.minimize(forrester, [(0, 1)], budget=5, store=store, acquisition="none such")
    with pytest.raises(ValueError, match="no-such-solver"):
        mfbo.minimize(mfbo.Command("no-such-solver"), [(0, 1)], budget=5, store=store)
    assert not os.listdir(store.parent)


def test_a_full_disk_stops_the_study_and_loses_nothing(sweep, store, monkeypatch):
    connect, calls = database.connect, []

    def cramped(*arguments):
        connection = connect(*arguments)
        connection.execute("PRAGMA max_page_count = 20")
        return connection

    def wide(x):
        calls.append(x)
        return np.full(1000, x[0])

    with monkeypatch.context() as patch:
        patch.setattr(database, "connect", cramped)
        loop = sweep(wide, 12, store=store)
        with pytest.raises(mfbo.StoreError, match="disk is full") as caught:
            loop.run()
    assert 1 < len(caught.value.result.history) == len(calls) == len(read_store(store).study.evaluations) + 1
    loop.run()
    assert len(read_store(store).study.evaluations) == len(calls) == 12


def test_a_read_only_store_stops_the_study_before_any_run(sweep, store, monkeypatch):
    sweep(Counted(), 2, store=store).run()
    connect, function = database.connect, Counted()
    monkeypatch.setattr(database, "connect", lambda path, *_: connect(path, "ro"))
    with pytest.raises(mfbo.StoreError, match="read-only"):
        sweep(function, store=store).run()
    assert not function.calls
    assert read_store(store).study.spent == 2


def test_without_a_store_the_runs_so_far_are_within_reach(sweep):
    for function in (Counted(4), Counted(1)):
        with pytest.raises(KeyboardInterrupt):
            sweep(function).run()
        assert len(mfbo.last_result().history) == 3


def test_failures_are_taken_back_once_the_simulator_is_mended(sweep, store):
    with pytest.raises(mfbo.SimulatorError):
        sweep(lambda x: x.typo, store=store).run()
    assert sweep(store=store).run().history["run_status"].tolist() == ["ok"] * 6


def test_a_reader_sees_a_pool_s_labels_and_the_given_runs(sweep, store):
    pool = mfbo.Pool(pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": list("xyx")}, index=["p", "q", "r"]))
    data = mfbo.Data.from_frame(pd.DataFrame({"a": [2.0], "b": ["y"], "y": [7.0]}), ["a", "b"], ["y"])
    for _ in range(2):
        result = sweep(lambda x: x["a"], 3, pool, store=store, data=data).run()
    stored = read_store(store)
    assert json.loads(stored.history(stored.study.everything).to_json()) == json.loads(result.history.to_json())


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("emulate", {"budget": 16}),
        ("integrate", {"budget": 120, "method": "mlmc"}),
        ("calibrate", {"budget": 16, "observed": 0.5, "noise_std": 0.5}),
        ("calibrate", {"budget": 300, "observed": 0.5, "noise_std": 3, "emulator": False}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_every_task_resumes_as_if_uninterrupted(store, task, options):
    def run(function, **more):
        simulator = mfbo.Simulator(function, [1, 4], fidelities=[0, 1])
        return getattr(mfbo, task)(simulator, [(0, 1)], seed=0, **options, **more)

    whole = run(Counted())
    function = Counted(len(whole.history) * 3 // 4)
    with pytest.raises(KeyboardInterrupt):
        run(function, store=store)
    resumed = run(function, store=store)
    pd.testing.assert_frame_equal(resumed.history, whole.history, check_exact=True)
    assert resumed.headline() == whole.headline()


def free_runs(*points):
    return mfbo.Data.from_arrays([np.array(points)], [np.array(points) ** 2])


def test_given_runs_stay_until_they_are_replaced(sweep, store):
    def given():
        return sweep(store=store).result().history.query("run_origin == 'data'")["x0"].tolist()

    sweep(store=store, data=free_runs(0.1, 0.2)).close()
    with sweep(store=store) as loop:
        request = loop.ask()
        loop.tell(request, request.x[0] ** 2)
        loop.add_data(free_runs(0.2, 0.3, request.x[0]))
    assert given() == given() == [0.1, 0.2, 0.3]
    sweep(store=store, data=free_runs(0.4)).close()
    assert given() == [0.4]
    with sweep(store=store) as loop:
        loop.use_data(None)
    assert given() == []


def test_a_reader_passes_over_runs_that_the_input_constraints_forbid(store):
    def loop(least, **options):
        task = mfbo.tasks.Minimize(input_constraints=lambda x: x[0] >= least)
        return mfbo.Loop(task, [(0, 1)], 1, budget=9, seed=0, store=store, **options)

    with loop(0.25, data=free_runs(0.1, 0.3, 0.9)) as first:
        assert read_store(store).result().x == [0.3]
        first.tell(first.ask(), -1.0, x=[0.5])
    assert read_store(store).result().x == [0.5]
    loop(0.6).close()
    assert read_store(store).result().x == [0.9]


class Ramp(stats.rv_continuous):
    def _cdf(self, x):
        return (x / self.b) ** 2

    def _ppf(self, share):
        return self.b * np.sqrt(share)


@pytest.mark.parametrize(
    "distribution",
    [
        lambda change: stats.rv_histogram(([500, 400 + change, 100], [0, 1, 2, 3]), density=False)(),
        lambda change: stats.rv_discrete(values=([1, 2], [0.5 + change / 1000, 0.5 - change / 1000]))(),
        lambda change: Ramp(a=0, b=3 + change, name="uniform")(),
    ],
    ids=["histogram", "table", "subclass"],
)
def test_an_empirical_distribution_is_known_by_its_quantiles(store, distribution):
    def run(change, budget):
        space = {"load": distribution(change)}
        return mfbo.integrate(lambda x: x["load"], space, budget=budget, method="mc", emulator=False, store=store)

    run(0, 12)
    result = run(1e-13, 16)
    stored = read_store(store).result()
    assert stored.history.equals(result.history) and stored.headline() == result.headline() and not result.changes
    assert run(1, 20).changes == ["the input load has another distribution"]


def test_a_cheap_level_needs_only_what_the_task_asks_of_it(sweep):
    class Lenient(sweep.task):
        def cheap_needs(self, names):
            return ("drag",)

    simulator = mfbo.Simulator([lambda x: {"drag": 1, "lift": np.nan}] * 2, [1, 1])
    assert sweep(simulator, 2, task=Lenient()).run().history["run_status"].tolist() == ["ok", "failed"]
