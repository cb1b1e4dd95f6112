"""What a long study must survive, and what the store and the workers cost.

    python -m benchmarks.studies kills       # kill -9 at random moments, serially and on four workers
    python -m benchmarks.studies faults      # a full disk, a read-only store, and solvers that misbehave
    python -m benchmarks.studies overhead    # the loop, the store, a Command, and status on 100,000 runs
    python -m benchmarks.studies busy        # 8 and 64 real processes, on runs that sleep for 2 to 10 seconds
    python -m benchmarks.studies quality --workers 8  # cost to reach the targets, beside the serial cost

Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. It needs Linux. `overhead` and `busy` measure wall-clock time, and
print the load beside it. `quality` runs on a simulated clock, on which proposals take no time.
"""

import argparse
import heapq
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import mfbo
from benchmarks.markdown import markdown_table
from benchmarks.optimisation.problems.standard import PROBLEMS, forrester
from benchmarks.optimisation.references import read_references
from benchmarks.optimisation.trial import Finished, Trial
from mfbo.loop.stored import read_store
from mfbo.store.writer import Writer
from mfbo.tasks import Proposal, Result

NAMED = {problem.name: problem for problem in PROBLEMS}
REFERENCES = read_references(Path(__file__).with_name("optimisation") / "references.json")


class Random:
    """A task whose proposals take no time."""

    def describe(self) -> dict:
        return {"task": "random"}

    def planner(self, study):
        self.values = study.space.sample(1000, study.rng("random"))
        return self

    def needs(self, names):
        return names

    def propose(self, study):
        return Proposal(self.values[study.next_id % 1000], 0)

    def result(self, study):
        return Result(study)


def logged(log: Path, x: np.ndarray, level: int, seed: int) -> float:
    """The seed tells which request it is."""
    with log.open("a") as file:
        print(seed, file=file)
    time.sleep(0.05)
    return NAMED["branin"].simulate(x, level).item()


def branin_study(folder: Path, seed: int, workers: int, name: str):
    simulator = mfbo.Simulator(
        partial(logged, folder / f"{name}.log"), [1, 5], fidelities=[0, 1], stochastic=True, noise=False
    )
    return mfbo.minimize(simulator, [(0, 1)] * 2, budget=60, seed=seed, workers=workers, store=folder / f"{name}.db")


def killed(study, delay: float, log: Path, loaded: bool) -> bool:
    """Whether `study` was still running in its own process `delay` seconds after its start, or its first run's."""
    size = log.stat().st_size
    if not (child := os.fork()):
        try:
            study()
        finally:
            os._exit(int(sys.exc_info()[0] is not None))
    status = None
    while loaded and log.stat().st_size == size and status is None:
        time.sleep(0.01)
        status = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def kills(folder: Path, options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    mfbo.minimize(forrester, [(0, 1)], budget=6)  # Children then start with everything imported.
    rows = []
    for workers, wanted in ((1, options.kills), (4, options.kills // 5)):
        count, seed = Counter(), 0
        while count["kills"] < wanted:
            name = f"{workers}-{(seed := seed + 1)}"
            store, log = folder / f"{name}.db", folder / f"{name}.log"
            log.touch()
            study, committed, redoable = partial(branin_study, folder, seed, workers, name), [], Counter()
            while count["kills"] < wanted and killed(study, rng.uniform(0, 1), log, loaded=workers > 1):
                count["kills"] += 1
                count["inside a commit"] += Path(f"{store}-journal").exists()
                time.sleep(workers > 1)
                if not store.exists() or not log.stat().st_size:
                    continue
                now = read_store(store).study
                with closing(sqlite3.connect(store)) as connection:
                    assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
                runs = [(e.request.seed, e.outputs.item()) for e in now.evaluations]
                assert runs[: len(committed)] == committed, "A committed run was lost."
                assert len(now.pending) <= workers and now.remaining >= 0
                asked = {seed for seed, _ in runs} | {request.seed for request in now.pending}
                assert set(map(int, log.read_text().split())) <= asked, "A run started before it was committed."
                committed = runs
                redoable.update(request.seed for request in now.pending)
            result = study()
            started = Counter(map(int, log.read_text().split()))
            assert all(times <= 1 + redoable[key] for key, times in started.items()), "A committed run was repeated."
            assert result.spent <= 60 and len(started) == len(result.history)
            if workers == 1:
                assert result.history.equals(branin_study(folder, seed, 1, f"whole-{name}").history)
            count.update(studies=1, runs=len(started), redone=started.total() - len(started))
        rows.append([workers, *(count[name] for name in ("kills", "inside a commit", "runs", "redone"))])
    print(markdown_table(["Workers", "Kills", "Inside a commit", "Runs", "Runs in flight redone"], rows))


def faults(folder: Path, options: argparse.Namespace) -> None:
    def wide(store: Path, budget: int = 400):
        simulator = mfbo.Simulator(lambda x: np.full(500, x[0]), 1)
        return mfbo.Loop(Random(), [(0, 1)], simulator, budget=budget, seed=0, store=store).run()

    def stopped(store: Path) -> str:
        try:
            wide(store)
        except mfbo.StoreError as error:
            return f"{error} [{0 if error.result is None else len(error.result.history)} runs made]"
        raise AssertionError("The study went on.")

    store, limits = Path(options.small_disk or folder) / "full.db", resource.getrlimit(resource.RLIMIT_FSIZE)
    if not options.small_disk:
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    message = stopped(store)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = read_store(store).result().history
    assert kept.equals(wide(folder / "roomy.db", len(kept)).history)
    print(f"full disk: {message} [{len(kept)} stored and intact]")

    store = folder / "roomy.db"
    before, user = store.read_bytes(), os.geteuid()
    store.chmod(0o444)
    folder.chmod(0o777)
    os.seteuid(user or 65534)  # Nothing is read-only to root.
    message = stopped(store)
    os.seteuid(user)
    assert store.read_bytes() == before
    print(f"read-only: {message}")

    troubles = {
        "hangs": "sleep 1000",
        "segfaults": "ulimit -c 0; kill -SEGV $$",
        "floods": "exec yes",
        "is silent": ":",
    }
    for name, trouble in troubles.items():
        script = f'case "$PWD" in */00002) {trouble};; *) echo "$1";; esac'
        timeout = 2 if name == "hangs" else None
        command = mfbo.Command(["sh", "-c", script, "sh", "{x0}"], timeout=timeout, folder=folder / name)
        history = mfbo.minimize(command, [(0, 1)], budget=8, seed=0).history
        (reason,) = history["run_reason"].dropna()
        size = sum(path.stat().st_size for path in (folder / name).rglob("*.log"))
        print(
            f"a solver that {name}: 1 of {len(history)} runs failed, {size:,} bytes of logs. {reason.split(' See')[0]}"
        )


def overhead(folder: Path, options: argparse.Namespace) -> None:
    def per_run(function, runs: int, **keywords):
        loop = mfbo.Loop(Random(), {"a": (0, 1), "b": (0, 1)}, mfbo.Simulator(function, 1), budget=runs, **keywords)
        wall, processor = time.perf_counter(), time.process_time()
        result = loop.run()
        return result, (time.perf_counter() - wall) / runs, (time.process_time() - processor) / runs

    many, _, processor = per_run(lambda x: 1.0, 100_000)
    print(f"the loop: {processor * 1e6:.0f} µs of CPU per run")
    _, wall, processor = per_run(lambda x: 1.0, 300, store=folder / "quick.db")
    print(f"the store, on runs that take no time: {wall * 1e3:.1f} ms per run, of which CPU {processor * 1e3:.2f} ms")
    plain, stored = (per_run(lambda x: time.sleep(1) or 1, 30, store=store)[1] for store in (None, folder / "slow.db"))
    print(f"the store, on runs of a second: {stored / plain - 1:+.1%}")
    print(f"a Command: {per_run(mfbo.Command('echo 1', folder=folder / 'runs'), 40)[1] * 1e3:.0f} ms per run")

    # Written in one commit, since 200,000 would take long. The rows are the same.
    writer = Writer(store := folder / "large.db")
    writer.note(**read_store(folder / "quick.db").notes | {"budget": 100_000})
    writer.save([evaluation.request for evaluation in many.study.evaluations], many.study.evaluations)
    writer.close()
    print(f"100,000 runs take {store.stat().st_size / 1e6:.1f} MB")
    for command in ("status", "export", "report"):
        start, before = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run([sys.executable, "-m", "mfbo", command, store], check=True, stdout=subprocess.DEVNULL)
        print(
            f"mfbo {command}: {time.perf_counter() - start:.2f} s, of which CPU {sum(os.times()[2:4]) - before:.2f} s"
        )


def sleepy(x: np.ndarray, level: int, seed: int) -> dict[str, float]:
    start = time.time()
    time.sleep(np.random.default_rng(seed).uniform(2, 10))
    return {"y": NAMED["hartmann6"].simulate(x, level).item(), "start": start, "end": time.time()}


def busy_row(folder: Path, workers: int, count: int) -> list[object]:
    simulator = mfbo.Simulator(sleepy, NAMED["hartmann6"].costs, fidelities=[0, 1], stochastic=True, noise=False)
    keywords = {"workers": workers, "max_runs": count, "store": folder / f"{workers}.db", "seed": 0}
    began, processor = time.time(), time.process_time()
    runs = mfbo.minimize(simulator, [(0, 1)] * 6, objective="y", budget=count / 2, **keywords).history
    ended, processor = time.time(), time.process_time() - processor

    def share(start: float, end: float) -> str:
        worked = (runs["end"].clip(start, end) - runs["start"].clip(start, end)).sum()
        return f"{worked / (end - start) / workers:.0%}"

    # The last run waits on purpose for the others' answers, while their workers fall idle.
    first, *_, before_last, last = sorted(runs["start"])
    shares = share(first, before_last), share(first, last), share(began, ended)
    return [workers, len(runs), *shares, f"{processor / len(runs) * 1e3:.0f} ms"]


def busy(folder: Path, options: argparse.Namespace) -> None:
    mfbo.minimize(forrester, [(0, 1)], budget=6)  # It pays for the imports.
    sizes = [(options.workers, options.runs)] if options.workers else [(8, 200), (64, 400)]
    spans = "until only the last run is left", "first start to last start", "whole call"
    header = ["Workers", "Runs", *(f"Busy, {span}" for span in spans), "The loop's CPU a run"]
    print(markdown_table(header, [busy_row(folder, *size) for size in sizes]))


def trial_costs(name: str, seed: int, workers: int, budget: float | None) -> tuple[list[float], list[float]]:
    """The advised and the verified cost of each target. A run is charged when it ends, as `history` lists it."""
    problem = replace(NAMED[name], budget=budget or NAMED[name].budget)
    trial, rng = Trial(problem, REFERENCES[name], seed), np.random.default_rng(seed)
    loop = mfbo.Loop(
        mfbo.tasks.Minimize(), [(0, 1)] * problem.dimension, problem.costs, budget=problem.budget, seed=seed
    )
    clock, running = 0.0, []
    with suppress(Finished):
        while True:
            while len(running) < workers and (request := loop.ask(can_wait=True)):
                heapq.heappush(running, (clock + rng.uniform(2, 10), request.id, request))
            if not running:
                break
            clock, _, request = heapq.heappop(running)
            loop.tell(request, trial.evaluate(request.x, request.fidelity).item())
            if (recommendation := loop.result().predicted_x) is not None:
                with suppress(Finished):  # A recommendation that has settled is not yet verified.
                    trial.recommend(recommendation)
    measures = (trial.advised_cost, trial.verified_cost)
    return tuple([min(measure(target), 2 * problem.budget) for target in problem.targets] for measure in measures)


def quality(folder: Path, options: argparse.Namespace) -> None:
    workers, seeds = options.workers or 8, range(options.seeds)
    print(f"{'problem':12} advised: serial, {workers} workers, ratio | verified: the same")
    rows = []
    for name in options.problems:
        costs = np.array([[trial_costs(name, s, w, options.budget) for s in seeds] for w in (1, workers)])
        rows.append(gmean(costs, axis=(1, 3)).T)
        print(f"{name:12}", " | ".join(f"{a:6.2f} {b:6.2f} {b / a:5.2f}" for a, b in rows[-1]), flush=True)
    print(f"{'together':12}", " | ".join(f"{a:6.2f} {b:6.2f} {b / a:5.2f}" for a, b in gmean(rows)))


def main() -> None:
    parts = {part.__name__: part for part in (kills, faults, overhead, busy, quality)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--small-disk", help="a folder on a disk of under 1 MB; otherwise files' sizes are limited")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--budget", type=float, help="for quality, in place of each problem's own")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--problems", nargs="+", choices=NAMED, default=list(NAMED))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](Path(folder), options)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
