import contextlib
import functools
import multiprocessing
import os
import re
import signal
import time
from pathlib import Path

import pytest

from mfbo.loop import workers

dask, distributed = map(pytest.importorskip, ["dask", "distributed"])

#: The scheduler serves HTTP even without a dashboard, and by default on every interface.
SCHEDULER = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


@contextlib.contextmanager
def local_client(**options):
    options |= {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(threads_per_worker=1, scheduler_kwargs=SCHEDULER, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_every_thread_of_a_cluster_is_used(sweep):
    with local_client(n_workers=2, processes=False) as client:
        result = sweep(lambda x: time.sleep(0.1) or distributed.get_worker().name, 8).run(executor=client)
    assert set(result.history["y"]) == {0, 1}
    assert result.spent == 8


def test_a_cluster_without_workers_is_reported_and_left_at_max_seconds(sweep, caplog, monkeypatch):
    monkeypatch.setattr(workers, "FIRST_WARNING", 0)
    with local_client(n_workers=0) as client:
        loop = sweep(max_seconds=2)
        result = loop.run(executor=client)
    assert "has had no workers" in caplog.text
    assert (result.spent, result.stop_reason, len(loop.pending)) == (0, "max_seconds was reached", 1)


def test_at_max_seconds_a_run_under_way_is_kept_and_a_queued_one_is_not_started(sweep):
    loop = sweep(lambda x: time.sleep(1.5) or 1)
    with local_client(n_workers=1, processes=False) as client:
        team = workers.workers_for(loop.simulator, loop.study.space, 2, client)
        team.start(loop.ask())
        team.deadline = time.monotonic() - 1
        team.start(loop.ask())
        made = []
        while team.running:
            made += [request.id for request, _ in team.collect(wait=True)]
    assert made == [0]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands, which run each job here and now, in a session whose id is the job's."""
    scripts = {
        "sbatch": f'setsid bash -c "$(cat "$1")" >>{tmp_path}/log 2>&1 </dev/null &\necho $! | tee -a {tmp_path}/jobs',
        "scancel": 'kill -s KILL -- "-$1" 2>/dev/null\nexit 0',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "jobs").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    yield
    for job in (tmp_path / "jobs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(job), signal.SIGKILL)


@pytest.mark.skipif(not os.path.exists("/proc"), reason="The stand-ins for Slurm need Linux.")
def test_the_slurm_recipe_gives_a_run_its_cores_and_outlives_a_job(sweep, slurm, tmp_path):
    jobqueue = pytest.importorskip("dask_jobqueue")
    page = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    recipe = re.search(r"^cluster = .*?^cluster\.adapt.*?$", page, re.DOTALL | re.MULTILINE)[0]
    loopback = '["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--lifetime"'
    options = {"scheduler_options": SCHEDULER | {"host": "127.0.0.1"}, "local_directory": str(tmp_path)}
    namespace = {"SLURMCluster": functools.partial(jobqueue.SLURMCluster, **options)}
    exec(recipe.replace("jobs=20", "jobs=1").replace('["--lifetime"', loopback), namespace)
    expired = tmp_path / "expired"

    def simulator(x):
        if not expired.exists():
            expired.touch()
            # What --lifetime calls.
            worker = distributed.get_worker()
            worker.loop.add_callback(worker.close_gracefully)
            time.sleep(60)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return int(pool.apply(os.getenv, ["OMP_NUM_THREADS"]))

    settings = {"distributed.deploy.lost-worker-timeout": "0.1s"}
    with dask.config.set(settings), namespace["cluster"] as cluster, distributed.Client(cluster) as client:
        history = sweep(simulator, 1, max_seconds=120).run(executor=client).history
    assert history["y"].tolist() == [16]
    assert len((tmp_path / "jobs").read_text().split()) == 2
