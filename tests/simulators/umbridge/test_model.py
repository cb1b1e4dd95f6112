"""Against UM-Bridge's own server."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mfbo
from mfbo.loop.workers import workers_for
from mfbo.records import Request
from mfbo.simulators.external import RunError
from mfbo.space import as_space


def bowl(x, config):
    return [(x[0] - 0.3) ** 2 + 0.1 / config.get("level", 1)]


def test_a_study_stores_every_run_that_the_server_made(serve, tmp_path):
    def model(x, config):
        return [x[0] + 2 * x[1] + 3 * x[2], config["level"]]

    served = serve(model, inputs=lambda config: [2, 1], outputs=[1, 1])
    simulator = mfbo.Simulator(mfbo.UMBridge(served.url, outputs=["sum", "level"]), [1, 2], fidelities=[16, 32])
    for _ in range(2):
        options = {"objective": "sum", "budget": 10, "workers": 3, "seed": 0, "store": tmp_path / "study.db"}
        history = mfbo.minimize(simulator, [(0, 1)] * 3, **options).history
    made = sorted([*x, config["level"]] for x, config in served.calls)
    assert sorted(history[["x0", "x1", "x2", "run_fidelity"]].to_numpy().tolist()) == made
    np.testing.assert_allclose(history["sum"], history["x0"] + 2 * history["x1"] + 3 * history["x2"])
    assert history["level"].tolist() == history["run_fidelity"].tolist()


def test_nan_and_infinity_arrive_as_numbers(serve):
    served = serve(lambda x, config: [np.nan, -np.inf], outputs=[1, 1])
    np.testing.assert_equal(mfbo.UMBridge(served.url)([1]), [np.nan, -np.inf])


@pytest.mark.parametrize(("model", "reason"), [(lambda *_: 1 / 0, "status 500"), (lambda *_: [1, 2], "InvalidOutput")])
def test_the_models_own_error_fails_the_run(serve, model, reason):
    with pytest.raises(RunError, match=reason):
        mfbo.UMBridge(serve(model).url)([1])


def test_seeds_fit_a_c_int(serve):
    served = serve(bowl)
    for seed in (7, 2**31, 2**32 - 1):
        mfbo.UMBridge(served.url)([0], seed=seed)
    assert [config["seed"] for _, config in served.calls] == [7, 0, 2**31 - 1]


@pytest.mark.parametrize(
    ("server", "options", "named"),
    [
        ({}, {"name": "froward"}, "Did you mean 'forward'"),
        ({}, {"outputs": ["a", "b"]}, "1 outputs"),
        ({"evaluates": False}, {}, "does not support Evaluate"),
        ({"inputs": lambda config: [3 - config["level"]]}, {}, "fidelity 1 takes 2 inputs"),
        ({"inputs": lambda config: [config["mesh"]]}, {}, "fidelity_key"),
    ],
)
def test_a_mismatch_is_refused_before_any_run(serve, server, options, named):
    served = serve(bowl, **server)
    with pytest.raises(ValueError, match=named):
        mfbo.minimize(
            mfbo.Simulator(mfbo.UMBridge(served.url, **options), [1, 2], fidelities=[1, 2]), [(0, 1)], budget=9
        )
    assert not served.calls


def test_waiting_behind_other_runs_does_not_count_towards_the_timeout(serve):
    served = serve(lambda x, config: time.sleep(0.1) or x)
    with ThreadPoolExecutor(16) as threads:
        answers = threads.map(mfbo.UMBridge(served.url, timeout=1), np.arange(16.0))
        assert np.ravel(list(answers)).tolist() == list(range(16))


def test_nor_does_waiting_behind_the_runs_of_other_processes(serve):
    served = serve(lambda x, config: time.sleep(1) or x)
    # A level in Python makes the workers processes.
    simulator = mfbo.Simulator([lambda x: 0, mfbo.UMBridge(served.url, timeout=1.6)], [1, 2])
    team = workers_for(simulator, as_space([(0, 1)]), 3, None)
    for key in range(3):
        team.start(Request(key, None, np.array([[0.5]]), 1, 1, 2, 0, "search"))
    answers = []
    while team.running:
        answers += [answer for _, answer in team.collect(wait=True)]
    team.close()
    assert [answer.failure for answer in answers] == [None] * 3


@pytest.fixture
def hanging(serve):
    """A server whose runs at negative inputs hang until its `release` is set."""
    release = threading.Event()

    def start(max_workers):
        served = serve(lambda x, config: [x[0] > 0 or release.wait(60)], max_workers=max_workers)
        served.release = release
        return served

    yield start
    release.set()


def test_a_run_that_timed_out_does_not_fail_those_behind_it(hanging):
    served = hanging(max_workers=1)
    model = mfbo.UMBridge(served.url, timeout=0.5)
    with pytest.raises(RunError, match="within the timeout"):
        model([-1])
    with pytest.raises(RunError, match="still busy.* Restart the server"):
        mfbo.UMBridge(served.url, timeout=0.1, patience=0)([1])
    threading.Timer(0.8, served.release.set).start()
    assert model([1]) == 1


def test_on_a_parallel_server_each_run_that_hangs_fails_alone(hanging):
    url = hanging(max_workers=4).url
    for hangs in (1, 2):
        for _ in range(hangs):
            with pytest.raises(RunError, match="within the timeout"):
                mfbo.UMBridge(url, timeout=0.3)([-1])
        assert mfbo.UMBridge(url)([1]) == 1
