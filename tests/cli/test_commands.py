import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mfbo.cli.study_file import StudyFile


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_a_new_study_runs_resumes_and_reports(mfbo_command):
    mfbo_command("init beam")
    assert "exists already" in mfbo_command("init beam", 2)
    assert "no study" in mfbo_command("status beam", 2)
    assert "budget is spent" in mfbo_command("run beam --budget 12")
    first = table(mfbo_command("export beam"))
    mfbo_command("run beam --budget 22 --workers 2")
    runs = table(mfbo_command("export beam/study.db"))
    assert len(runs) > len(first)
    assert runs[: len(first)].equals(first)
    np.testing.assert_allclose(runs["mass"], (runs["root"] + runs["tip"]) / 2)
    status = json.loads(mfbo_command("status beam --json"))
    assert status["spent"] == runs["run_cost"].sum() <= 22
    assert {level["fidelity"]: level["ok"] for level in status["levels"]} == dict(runs["run_fidelity"].value_counts())
    mfbo_command("report beam")
    assert "coarse" in Path("beam/study.html").read_text()
    assert "is a store" in mfbo_command("export beam -o beam/study.db", 2)
    assert "own file" in mfbo_command("report beam -o beam/study.toml", 2)


def test_the_bracket_example_agrees_with_beam_theory(mfbo_command):
    pytest.importorskip("skfem")
    shutil.copytree(Path(__file__).parents[2] / "examples" / "bracket", "bracket")
    outputs = StudyFile(Path("bracket/study.toml")).simulator({"root": 60, "middle": 60, "tip": 60})
    assert outputs["sag"] == pytest.approx(5000 * 400**3 / (3 * 210e3 * 10 * 60**3 / 12), rel=0.03)
    assert outputs["stress"] == pytest.approx(5000 * 380 / (10 * 60**2 / 6), rel=0.05)


def test_status_reads_a_store_in_use_without_numpy(mfbo_command, write):
    code = "import sys, mfbo.cli; mfbo.cli.main(['status']); assert 'numpy' not in sys.modules"
    with StudyFile(write()).loop() as loop:
        loop.tell(loop.ask(), failure="no \x1b[2Jlicence")
        loop.ask()
        printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        assert "in use" in mfbo_command("ask", 2)
    assert "state     running" in printed
    assert "pending   1 run, with id 1" in printed
    assert "no  [2Jlicence" in printed
    assert "not running" in mfbo_command("status")


def test_ask_and_tell(mfbo_command, write):
    write(budget=3)
    assert "ask" in mfbo_command("run", 2)
    asked = [json.loads(line) for line in mfbo_command("ask -n 2 --json").splitlines()]
    assert [run["id"] for run in asked] == [0, 1]
    assert "best -0.001" in mfbo_command("tell study.toml 1 -1e-3")
    assert table(mfbo_command("ask --pending"))["a"].tolist() == pytest.approx([asked[0]["x"]["a"]])
    for line, named in (("1 2", "already told"), ("7 2", "never asked"), ("0 1,5", "not a number"), ("0", "outputs")):
        assert named in mfbo_command(f"tell {line}", 2)
    mfbo_command("tell 0 --failed =cracked")
    assert len(table(mfbo_command("ask -n 5"))) == 1
    mfbo_command("tell 2 4")
    assert "budget is spent" in mfbo_command("ask", 3)
    assert table(mfbo_command("export"))["run_reason"][1] == "'=cracked"


def test_a_sheet_is_told_as_it_fills(mfbo_command, write):
    write('objective = "drag"', "[constraints]\nlift = { min = 0 }", budget=30)
    sheet = table(mfbo_command("ask -n 3")).round(3).assign(Drag=[0.5, None, None], run_status=["", "Failed", ""])

    sheet = sheet.assign(lift=1, remarks="a little gusty")

    def tell(sheet, code=0):
        sheet.to_csv("sheet.csv", sep=";", decimal=",", index=False)
        return mfbo_command("tell --csv sheet.csv", code)

    assert "but run 1 is at" in tell(sheet.assign(run_id=[1, 0, 2]), 2)
    assert "Recorded 2 runs; 1 are pending" in tell(sheet)
    assert "other outputs" in tell(sheet.assign(Drag=[0.6, None, 0.25]), 2)
    assert "Recorded 1 runs; 0 are pending" in tell(sheet.assign(Drag=[0.5, None, 0.25]))
    np.testing.assert_equal(table(mfbo_command("export"))["drag"].tolist(), [0.5, np.nan, 0.25])


def test_several_processes_ask_and_tell_at_once(mfbo_command, write):
    write(budget=100)
    code = (
        "import contextlib, io, json, sys\n"
        "from mfbo.cli import main, queue\n"
        "print(flush=True); sys.stdin.read()\n"
        "for _ in range(2):\n"
        "    with contextlib.redirect_stdout(io.StringIO()) as printed:\n"
        "        assert main(['ask', '--json']) == 0\n"
        "    run = json.loads(printed.getvalue())\n"
        "    assert main(['tell', str(run['id']), str(run['x']['a'])]) == 0"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    line = [sys.executable, "-c", code]
    with subprocess.Popen(line, **pipes) as one, subprocess.Popen(line, **pipes) as two:
        for process in (one, two):
            process.stdout.readline()
        for process in (one, two):
            process.stdin.close()
        assert (one.wait(), two.wait()) == (0, 0)
    runs = table(mfbo_command("export"))
    assert sorted(runs["run_id"]) == [0, 1, 2, 3]
    assert runs["y"].equals(runs["a"])


def test_another_function_or_setting_is_refused_even_under_a_version(mfbo_command, write, tmp_path):
    (tmp_path / "drag_model.py").write_text("def f(x, shift):\n    return x['a'] + sum(shift)\n\n\ng = f\n")

    def run(name, shift, version, code=0):
        write(rest=f'[simulator]\nfunction = "drag_model:{name}"\nsettings.shift = [{shift}]\n{version}', budget=2)
        return mfbo_command("run", code)

    run("f", 0, "version = 1")
    assert "the setting function" in run("g", 0, "version = 1", 2)
    assert 'version = "harmless: shift"' in run("f", 1, "version = 1", 2)
    run("f", 1, 'version = "harmless: shift"')
    run("f", 1, "version = 1")


def test_given_runs_stay_until_the_data_table_is_emptied(mfbo_command, write, tmp_path):
    (tmp_path / "earlier.csv").write_text("a,b,y\n0.1,0.2,3\n")
    for rest, given in (('[data]\nfile = "earlier.csv"\noutputs = ["y"]', 1), ("", 1), ("[data]", 0)):
        write(rest=rest)
        mfbo_command("ask")
        assert json.loads(mfbo_command("status --json"))["given"] == given
