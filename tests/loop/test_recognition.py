"""A store refuses another simulator by name, and lets harmless differences pass."""

import linecache
import re
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import mfbo
from mfbo.loop.stored import read_store

MODEL = """
import dataclasses, functools, logging, tempfile, time
from pathlib import Path
import numpy as np
from scipy import interpolate, stats

SHIFT, TABLE, OPTIONS, DOWN, PAUSE = 1, np.arange(3.0), {"gain": 2, "calls": 0}, False, 0
CURVE, LOAD = interpolate.CubicSpline([0, 1, 2], [0, 1, 4]), stats.norm(0, 7)
HERE, calls, count, log = Path(__file__).parent, [], 0, logging.getLogger("model")
WORK = tempfile.mktemp()

@functools.cache
def helper(a):
    Path(WORK, "case.inp").exists()
    return a * 3

@dataclasses.dataclass
class Beam:
    depth: float
    runs: int = 0

    @property
    def area(self):
        return self.depth * 5

    def __call__(self, x):
        self.runs += 1
        return x[0] * self.area

def timed(function):
    def wrapper(*args, **keywords):
        return function(*args, **keywords)
    return wrapper

def make(offset, beam):
    @timed
    def f(x, mesh, power=2):
        "The drag."
        global count
        count += 1
        calls.append(x)
        OPTIONS["calls"] += 1
        time.sleep(PAUSE)
        log.debug("run %d", count)
        down = DOWN and len(calls) > 100
        if down:
            raise OSError("no licence")
        with open(HERE / "runs.log", "a") as file:
            file.write("run")
        table = float(Path(__file__).with_name("table.txt").read_text()) + TABLE.sum() + CURVE(x[0]) + LOAD.std()
        return x[0] ** power + SHIFT + offset + mesh + helper(x[0]) * OPTIONS.get("gain") + beam(x) + table
    return f

level = functools.partial(make(offset=0.5, beam=Beam(0.25)), mesh=8)
"""


@pytest.fixture
def study(sweep, tmp_path, monkeypatch):
    """Writes a folder's `model.py`, and spends one more run on its `level`."""
    monkeypatch.chdir(tmp_path)
    budgets = iter(range(2, 99))

    def run(text=MODEL, folder="first", version=None):
        Path(folder).mkdir(exist_ok=True)
        if not (table := Path(folder, "table.txt")).exists():
            table.write_text("1")
        (path := tmp_path / folder / "model.py").write_text(text)
        linecache.clearcache()
        simulator = mfbo.Simulator(runpy.run_path(str(path))["level"], 1, version=version)
        return sweep(simulator, next(budgets), store="s.db").run()

    return run


def edited(old, new):
    assert old in MODEL
    return MODEL.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("** power +", "** power -", "code of function"),
        ("a * 3", "a * 4", "code of function.helper"),
        ("depth * 5", "depth * 6", "code of .*area"),
        ("PAUSE = 1,", "PAUSE = 2,", "SHIFT"),
        ("arange(3.0)", "arange(4.0)", "TABLE"),
        ('"gain": 2', '"gain": 3', "OPTIONS.gain"),
        ("[0, 1, 4]", "[0, 1, 5]", "CURVE"),
        ("norm(0, 7)", "norm(0, 8)", "LOAD"),
        ("offset=0.5", "offset=0.6", "offset"),
        ("Beam(0.25)", "Beam(0.5)", "depth"),
        ("power=2", "power=3", "power"),
        ("mesh=8", "mesh=9", "the setting mesh"),
        ("mesh=8", "mesh=8, power=3", "the setting power"),
    ],
)
def test_an_edit_that_changes_answers_is_refused_by_name(study, old, new, named):
    study()
    before = Path("s.db").read_bytes()
    with pytest.raises(mfbo.StoreError, match=named):
        study(edited(old, new))
    assert Path("s.db").read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import numpy", "# A remark.\n\n\nimport numpy"),
        ('"The drag."', '"The drag, in newtons."'),
        ("return a * 3", "return (\n        a  # Why not?\n        * 3\n    )"),
        ("False, 0", "True, 1e-4"),
        ("[], 0,", "[1, 2], 7,"),
        ("Beam(0.25)", "Beam(0.25, runs=9)"),
        ("mesh=8", "mesh=8.0"),
        ("level =", "def unused():\n    pass\nlevel ="),
    ],
)
def test_an_edit_that_cannot_change_answers_passes(study, old, new):
    study()
    assert study(edited(old, new)).spent == 3


def test_a_folder_may_move_but_the_files_that_are_read_must_not_change(study):
    study()
    shutil.move("first", "second place")
    study(folder="second place")
    Path("second place/table.txt").write_text("2")
    with pytest.raises(mfbo.StoreError, match="the file table.txt"):
        study(folder="second place")


def test_the_refusal_gives_a_version_that_accepts_that_change_and_no_other(study):
    study()
    changed = edited("mesh=8", "mesh=9").replace("a * 3", "3 * a")
    with pytest.raises(mfbo.StoreError) as refusal:
        study(changed)
    version = re.search(r'version = "(.*)"', str(refusal.value))[1]
    with pytest.raises(mfbo.StoreError, match="offset"):
        study(changed.replace("offset=0.5", "offset=1"), version=version)
    with pytest.raises(mfbo.StoreError, match="version was None"):
        study(changed, version="2")
    study(changed, version=version)
    study(changed)
    with pytest.raises(mfbo.StoreError, match="mesh"):
        study()


def test_a_version_stands_for_code_and_files_but_not_for_settings(study):
    study(version=1)
    Path("first/table.txt").write_text("2")
    study(edited("a * 3", "a * 4").replace("offset=0.5", "offset=1"), version=1)
    for text, version, named in ((edited("mesh=8", "mesh=9"), 1, "mesh"), (MODEL, 2, "was 1"), (MODEL, None, "was 1")):
        with pytest.raises(mfbo.StoreError, match=named):
            study(text, version=version)


def test_a_lambda_is_known_apart_from_the_rest_of_its_line(sweep, store):
    sweep(mfbo.Simulator([lambda x: x[0] + 1, lambda x: x[0]], [1, 1]), 2, store=store).run()
    sweep(mfbo.Simulator([lambda x: x[0] + 1, lambda x: x[0]], [1, 1]), 3, store=store).run()
    with pytest.raises(mfbo.StoreError, match=r"changed: the function <lambda> at level '1'\."):
        sweep(mfbo.Simulator([lambda x: x[0] + 1, lambda x: -x[0]], [1, 1]), 4, store=store)


@pytest.mark.parametrize("kept", [True, False], ids=["notebook", "prompt"])
def test_a_function_without_a_file_is_known_too(sweep, store, kept, monkeypatch):
    def run(cell, text):
        name, scope = f"<cell {cell}>", {"__name__": "__main__"}
        if kept:
            monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), scope)
        return sweep(scope["f"], cell, store=store).run()

    text = "calls, gain = [], 2\ndef f(x):\n    calls.append(x)\n    return round(gain * x[0], ndigits=9)\n"
    run(1, text)
    run(2, "\n" + text.replace("[],", "[0],"))
    for old, new, named in (("gain *", "gain +", "function f"), (", 2", ", 3", "gain"), ("ndigits", "n", "function f")):
        with pytest.raises(mfbo.StoreError, match=named):
            run(3, text.replace(old, new))


def test_objects_that_refer_to_each_other_are_read_once(sweep, store):
    class Node:
        pass

    nodes = [Node() for _ in range(60)]
    for node in nodes:
        node.neighbours, node.weight = list(nodes), 1.0

    def run(budget):
        return sweep(lambda x: x[0] * sum(node.weight for node in nodes), budget, store=store).run()

    run(1)
    run(2)
    nodes[2].weight = 2.0
    with pytest.raises(mfbo.StoreError, match="nodes"):
        run(3)


@pytest.fixture
def program(sweep, tmp_path):
    home = tmp_path / "first"
    (home / "case").mkdir(parents=True)
    for name in ("case/mesh.dat", "table.dat"):
        (home / name).write_text("1")
    (home / "solver.sh").write_text('echo run >> "$3"; echo "$1"')

    def run(budget, here=home, callback=None, **options):
        arguments = ["sh", here / "solver.sh", "{x0}", "--table={here}/table.dat", "{here}/calls.log"]
        command = mfbo.Command(arguments, files=["case"], here=here, **options)
        return sweep(command, budget, store=here / "case" / "s.db").run(callback=callback)

    run.home = home
    return run


@pytest.mark.parametrize("name", ["solver.sh", "table.dat", "case/mesh.dat", "case/new.dat"])
def test_a_program_is_known_by_the_files_that_it_names(program, name):
    program(1)
    (program.home / name).write_text("echo 2")
    with pytest.raises(mfbo.StoreError, match=f"changed: the file {name}\\."):
        program(2)


def test_a_program_s_log_its_store_and_a_move_change_nothing(program):
    program(1)
    program(2, timeout=99)
    assert program(3, here=program.home.rename(program.home.with_name("second place"))).spent == 3


def test_a_file_that_the_fidelity_chooses_counts_from_any_current_folder(sweep, store, tmp_path, monkeypatch):
    def run(folder):
        monkeypatch.chdir(folder)
        command = mfbo.Command(["sh", tmp_path / "solver.sh", "{fidelity}"], environment={"MESH": mesh})
        sweep(mfbo.Simulator(command, [1, 1], fidelities=[8, 64]), 2, store=store).run()

    mesh = f"{tmp_path}/meshes/{{fidelity}}.dat"
    (tmp_path / "meshes").mkdir()
    (tmp_path / "solver.sh").write_text('cat "$MESH"')
    for cells in (8, 64):
        Path(mesh.format(fidelity=cells)).write_text("1")
    run(tmp_path)
    run(tmp_path / "runs")
    Path(mesh.format(fidelity=64)).write_text("2")
    with pytest.raises(mfbo.StoreError, match="changed: the file 64.dat"):
        run(tmp_path)


def test_an_edit_in_mid_study_stops_it_before_the_next_run(program):
    with pytest.raises(mfbo.StoreError, match="solver.sh") as refusal:
        program(5, callback=lambda _: (program.home / "solver.sh").write_text("echo 100"))
    assert refusal.value.result.spent == 1


def test_a_level_may_be_mended_until_it_has_worked(sweep, store):
    def cheap(x):
        return x[0]

    sweep(mfbo.Simulator([cheap, lambda x: 1 / 0], [1, 1]), 2, store=store).run()
    history = sweep(mfbo.Simulator([cheap, lambda x: 1], [1, 1]), 3, store=store).run().history
    assert history["run_status"].tolist() == ["ok"] * 3 and 1 in history["run_fidelity"].values


def test_the_settings_of_a_simulator_that_is_run_by_hand(store):
    def loop(**settings):
        return mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], 1, budget=9, store=store, settings=settings)

    with loop(mach=0.3) as first:
        first.tell(first.ask(), 1.0)
    loop(mach=0.3).close()
    for settings in ({"mach": 0.4}, {}):
        with pytest.raises(mfbo.StoreError, match="the setting mach"):
            loop(**settings)


def test_a_store_of_format_1_is_held_to_what_it_knew_and_adopts_the_rest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).parents[1] / "store" / "format-1-command.db", "s.db")
    assert b"made-up-key" in Path("s.db").read_bytes() and b"made-up-path" in Path("s.db").read_bytes()
    Path("solver.sh").write_text('echo "$1"')

    def resume(key="made-up-key"):
        command = mfbo.Command(["sh", "solver.sh", "{a}"], settings={"key": key})
        mfbo.Loop(mfbo.tasks.Minimize(), {"a": (0, 1)}, mfbo.Simulator(command, 1), budget=9, store="s.db").close()

    before = read_store("s.db").result().history
    with pytest.raises(mfbo.StoreError, match="the setting key"):
        resume("another")
    resume()
    assert b"made-up" not in Path("s.db").read_bytes()
    assert read_store("s.db").result().history.equals(before)
    with closing(sqlite3.connect("s.db")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)
    Path("solver.sh").write_text("echo 100")
    with pytest.raises(mfbo.StoreError, match="solver.sh"):
        resume()
