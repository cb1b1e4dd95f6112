"""An outage stops the study and costs nothing. A failing region, or bad luck, does not stop it."""

import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest

import mfbo
from mfbo.loop.stored import read_store
from mfbo.simulators.external import CURRENT
from mfbo.store.summary import summarise


class Licensed:
    """It fails once it has been called `lasts` times."""

    def __init__(self, lasts=math.inf, quiet=False):
        self.calls, self.lasts, self.quiet = 0, lasts, quiet

    def __call__(self, x):
        self.calls += 1
        if self.calls > self.lasts:
            if self.quiet:
                return math.nan
            raise ConnectionError("no licence")
        return (x[0] - 0.3) ** 2


def levels(function):
    return mfbo.Simulator(function, [1, 4], fidelities=[0, 1])


@pytest.mark.parametrize(("lasts", "budget"), [(1, 60), (1, 6), (5, 10), (20, 60)])
def test_an_outage_is_not_charged_and_leaves_no_trace(sweep, store, lasts, budget):
    function = Licensed(lasts)
    with pytest.raises(mfbo.SimulatorError, match="stopped working.*no licence") as stopped:
        sweep(function, budget, store=store).run()
    assert stopped.value.result.spent == summarise(store).spent == lasts
    assert function.calls <= lasts + 9
    assert "no licence" in summarise(store).notes["stop_reason"]
    with pytest.raises(mfbo.SimulatorError, match="no licence"):
        sweep(Licensed(0), budget, store=store).run()
    assert sweep(Licensed(), budget, store=store).run().history.equals(sweep(Licensed(), budget).run().history)


def test_an_optimisation_goes_on_as_if_there_had_been_none(store):
    def run(function, **options):
        return mfbo.minimize(function, [(0, 1)], budget=12, seed=0, **options)

    with pytest.raises(mfbo.SimulatorError, match="was nan"):
        run(Licensed(4, quiet=True), store=store)
    pd.testing.assert_frame_equal(run(Licensed(), store=store).history, run(Licensed()).history)


@pytest.mark.parametrize(("lasts", "needing"), [(6, (1,)), (6, (0,)), (1, (0, 1))])
@pytest.mark.parametrize("workers", [1, 3])
def test_an_outage_of_some_levels_or_with_workers(sweep, store, lasts, needing, workers):
    def licensed(x, level):
        # By id, since threads take up their runs in any order. A control has the id of the run that it repeats.
        seen.append(CURRENT.get().id)
        if level in needing and (CURRENT.get().id >= lasts or seen.count(CURRENT.get().id) > 1) and down:
            raise ConnectionError("no licence")
        return x[0]

    seen, down = [], True
    with ThreadPoolExecutor(workers) as executor, pytest.raises(mfbo.SimulatorError, match="no licence"):
        sweep(levels(licensed), 150, store=store).run(executor=executor)
    kept = read_store(store).study
    assert all(evaluation.ok.all() for evaluation in kept.evaluations) and kept.spent < 50
    down = False
    resumed = sweep(levels(licensed), 150, store=store).run()
    assert all(evaluation.ok.all() for evaluation in resumed.study.evaluations) and resumed.spent > 145
    assert sorted(e.request.id for e in resumed.study.evaluations) == list(range(resumed.study.next_id))


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_outage_within_a_block(sweep, store, vectorized):
    def run(function):
        level = (lambda rows: np.array([function(row) for row in rows])) if vectorized else function
        return sweep(mfbo.Simulator(level, 1, vectorized=vectorized), 500, block=50, store=store).run()

    with pytest.raises(mfbo.SimulatorError) as stopped:
        run(Licensed(120))
    assert stopped.value.result.spent == 100
    assert (run(Licensed()).history["run_status"] == "ok").all()


def test_an_outage_among_long_runs_that_meets_the_end_of_the_budget(sweep, caplog):
    def held(x):
        """The first twelve have their licences, and end only once the others have failed."""
        if CURRENT.get().id >= 12:
            failed.wait(30)
            raise ConnectionError("no licence")
        waiting.wait(30)
        return x[0]

    def release(result):
        if len(result.study.evaluations) == 12:
            waiting.set()

    failed, waiting = threading.Barrier(12), threading.Event()
    with ThreadPoolExecutor(24) as executor, pytest.raises(mfbo.SimulatorError, match="no licence") as stopped:
        sweep(held, 24).run(executor=executor, callback=release)
    assert stopped.value.result.spent == 12
    assert "the last 3 runs failed" in sweep(Licensed(5), 8).run().stop_reason
    assert "no licence" in caplog.text


def test_failures_from_the_start_are_taken_back_once_one_of_them_succeeds(sweep, store):
    with pytest.raises(mfbo.SimulatorError, match="None of the 20 runs"):
        sweep(Licensed(0), 50, store=store).run()
    study = sweep(Licensed(), 50, store=store).run().study
    assert [evaluation.ok.all() for evaluation in study.evaluations] == [True] * 49 and len(study.controls) == 1


class Strayed:
    """Proposes six good runs, twelve in the failing region, and so on."""

    def describe(self):
        return {"task": "strayed"}

    def planner(self, study):
        return self

    def needs(self, names):
        return names

    def propose(self, study):
        return mfbo.tasks.Proposal(np.array([0.001 * study.next_id + 0.5 * (study.next_id % 18 >= 6)]), 0)

    def result(self, study):
        return mfbo.tasks.Result(study)


def test_a_failing_region_stands_and_its_controls_are_charged_and_stored(sweep, store):
    def half(x):
        calls.append(x)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return x[0] if x[0] < 0.5 else math.nan

    calls = [None] * 20
    whole = sweep(half, 60, task=Strayed()).run()
    assert len(calls) - 20 == whole.spent == len(whole.history) == 60
    assert 1 <= len(whole.study.controls) <= 6
    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        sweep(half, 60, task=Strayed(), store=store).run()
    assert sweep(half, 60, task=Strayed(), store=store).run().history.equals(whole.history)
    assert read_store(store).result().history.equals(whole.history) and summarise(store).spent == 60


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.6])
def test_runs_that_fail_at_random_are_no_outage(sweep, rate):
    def flaky(x, seed):
        return math.nan if np.random.default_rng(seed).random() < rate else x[0]

    for seed in range(4):
        result = sweep(mfbo.Simulator(flaky, 1, stochastic=True), 200, seed=seed).run()
        assert result.spent == 200 and len(result.study.controls) < 15


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_a_solver_that_a_scheduler_stops_gracefully_gives_no_result(sweep, store, tmp_path, name):
    script = f'trap "exit 0" {name}; echo -999; sleep 20 & echo $PPID > ../pid; wait; echo 1'
    loop = sweep(mfbo.Command(["sh", "-c", script], folder=tmp_path), store=store)
    with ThreadPoolExecutor(1) as executor:
        running, written = executor.submit(loop.run), tmp_path / "pid"
        while not running.done() and not (written.exists() and written.read_text()):
            time.sleep(0.02)
        supervisor = psutil.Process(int(written.read_text()))
        for process in [supervisor, *supervisor.children()]:
            process.send_signal(getattr(signal, f"SIG{name}"))
        with pytest.raises(mfbo.SimulatorError, match=f"SIG{name}"):
            running.result()
    study = read_store(store).study
    assert (len(study.evaluations), len(study.pending), study.spent) == (0, 1, 0)
