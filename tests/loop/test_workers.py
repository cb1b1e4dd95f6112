import atexit
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

import mfbo
from mfbo.loop import workers
from mfbo.tasks import Stop

linux = pytest.mark.skipif(not workers.FORKS, reason="Workers are forked only on Linux.")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("forks", [pytest.param(True, marks=linux), False])
def test_local_processes_take_closures_and_a_death_costs_one_run(sweep, monkeypatch, forks):
    monkeypatch.setattr(workers, "FORKS", forks)
    planned = sweep(budget=6).run().history["x0"].tolist()

    def simulator(x):
        if x[0] == planned[2]:
            os._exit(1)
        if x[0] == planned[3]:
            raise SystemExit(2)
        return os.getpid()

    history = sweep(simulator).run(workers=2).history.set_index("run_id").sort_index()
    assert history["run_status"].tolist() == ["ok", "ok", "failed", "failed", "ok", "ok"]
    assert "worker died" in history["run_reason"][2]
    pids = set(history["y"].dropna().astype(int))
    assert len(pids) >= 2
    assert os.getpid() not in pids
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))


def test_workers_draw_their_own_random_numbers_and_end_as_programs_do(sweep, tmp_path):
    def simulator(x):
        atexit.register((tmp_path / str(os.getpid())).touch)
        return {"draw": np.random.random(), "pid": os.getpid()}  # noqa: NPY002

    history = sweep(simulator, budget=4).run(workers=4).history
    assert history["draw"].nunique() == 4
    wait_until(lambda: {int(file.name) for file in tmp_path.iterdir()} == set(history["pid"]))


def test_an_interruption_ends_busy_workers_and_their_programs(sweep, tmp_path):
    planned, marker = sweep(budget=2).run().history["x0"].tolist(), tmp_path / "pids"

    def simulator(x):
        if x[0] == planned[0]:
            program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
            (tmp_path / "written").write_text(f"{os.getpid()} {program.pid}")
            (tmp_path / "written").rename(marker)
            program.wait()
        while not marker.exists():
            time.sleep(0.01)
        return 1.0

    def interrupt(result):
        raise KeyboardInterrupt

    def ended(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return True

    loop = sweep(simulator, budget=2)
    with pytest.raises(KeyboardInterrupt):
        loop.run(workers=2, callback=interrupt)
    assert [request.id for request in loop.pending] == [0]
    wait_until(lambda: all(ended(int(pid)) for pid in marker.read_text().split()))


@linux
@pytest.mark.parametrize("lingers", [False, True])
def test_a_study_outlives_the_template_of_its_workers_and_names_a_signal(sweep, tmp_path, monkeypatch, lingers):
    planned, replaced = sweep(budget=12).run().history["x0"].tolist(), tmp_path / "replaced"
    if lingers:
        # On a busy machine a process closes its connections well before it can be reaped.
        monkeypatch.setattr("loky.backend.process.LokyProcess.is_alive", lambda _: True)

    def simulator(x):
        if x[0] == planned[0]:
            os.kill(os.getpid(), signal.SIGTERM)
        if x[0] == planned[1]:
            while not replaced.exists():
                time.sleep(0.01)
            os.kill(os.getppid(), signal.SIGKILL)
            os._exit(1)
        replaced.touch()
        time.sleep(0.1)
        return 1.0

    history = sweep(simulator, budget=12).run(workers=2).history.set_index("run_id").sort_index()
    assert "signal 15" in history["run_reason"][0]
    assert history["run_status"].tolist() == ["failed"] * 2 + ["ok"] * 10


def test_a_slow_run_does_not_hold_up_the_other_workers(sweep):
    calls, released = [], threading.Event()

    def simulator(x):
        calls.append(x)
        return released.wait(60) if calls[0] is x else len(calls) == 10 and released.set() or 1.0

    with ThreadPoolExecutor(2) as executor:
        result = sweep(simulator, 10).run(executor=executor)
        assert executor.submit(int).result() == 0
    assert result.history["y"].tolist() == [1.0] * 10
    assert result.history["run_id"].tolist().index(0) >= 8


def test_pending_runs_are_not_repeated_or_overspent():
    simulator = mfbo.Simulator([lambda x: (x[0] - 0.2) ** 2, lambda x: (x[0] - 0.3) ** 2], [1, 4])
    with ThreadPoolExecutor(4) as executor:
        result = mfbo.minimize(simulator, [(0, 1)], budget=30, executor=executor, seed=0)
    assert result.spent <= 30
    assert not result.history.duplicated(["x0", "run_fidelity"]).any()
    assert result.fun < 0.01


def test_a_stop_with_runs_pending_is_not_final(sweep):
    class Cautious(sweep.task):
        def propose(self, study):
            assert study.can_wait
            return Stop("enough") if study.pending or study.next_id == 4 else super().propose(study)

    with ThreadPoolExecutor(3) as executor:
        result = sweep(task=Cautious()).run(executor=executor)
    assert (result.spent, result.stop_reason) == (4, "enough")


def slow(x):
    time.sleep(0.1)
    return x[0]


def test_a_failed_fit_or_a_callback_does_not_cost_the_runs_in_flight(sweep):
    class Fragile(sweep.task):
        def propose(self, study):
            return 1 / 0 if study.next_id == 3 else super().propose(study)

    def stop(result):
        raise StopIteration

    with ThreadPoolExecutor(4) as executor:
        with pytest.raises(ZeroDivisionError) as caught:
            sweep(slow, task=Fragile()).run(executor=executor)
        loop = sweep(slow, 20)
        assert loop.run(executor=executor, callback=stop).stop_reason == "the callback stopped it"
    assert caught.value.result.spent == 3
    assert not loop.pending


def test_quick_failures_do_not_condemn_a_simulator_whose_successes_are_slow(sweep):
    first = sweep().ask().x[0]
    with ThreadPoolExecutor(2) as executor:
        result = sweep(lambda x: slow(x) if x[0] == first else x.typo).run(executor=executor)
    assert result.spent == 6


class Broken(Executor):
    def submit(self, *_):
        future = Future()
        future.set_exception(BrokenExecutor("gone"))
        return future


def test_a_broken_executor_charges_nothing(sweep):
    loop = sweep()
    with pytest.raises(BrokenExecutor):
        loop.run(executor=Broken(), workers=2)
    assert loop.result().spent == 0
    assert loop.run().history["run_status"].tolist() == ["ok"] * 6


def test_bad_workers_are_refused_before_anything_is_asked(sweep):
    lock = threading.Lock()
    loop = sweep(lambda x: lock.locked())
    for options, named in (({"workers": 0}, "workers"), ({"executor": 4}, "executor"), ({"workers": 2}, "be sent")):
        with pytest.raises((TypeError, ValueError), match=named):
            loop.run(**options)
    assert not loop.pending


def test_threads_may_ask_and_tell_at_once(sweep, store):
    with sweep(budget=12, store=store) as loop, ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: loop.tell(loop.ask(), 1.0), range(12)))
    assert sorted(sweep(store=store).result().history["run_id"]) == list(range(12))


def test_a_run_that_is_still_queued_at_max_seconds_is_not_made(sweep):
    calls, released = [], threading.Event()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(released.wait, 60)
        result = sweep(calls.append, max_seconds=0.5).run(executor=executor, workers=2)
        released.set()
    assert (calls, result.spent, result.stop_reason) == ([], 0, "max_seconds was reached")
