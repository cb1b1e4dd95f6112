import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mfbo

HERE = Path(__file__).parent
LEVELS = "[levels.rig]\ncost = 1\n[levels.flight]\ncost = 2"


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_the_manual_s_study_changes_course_and_loses_no_run(tmp_path):
    line = [sys.executable, HERE / "follow_page.py", HERE.parents[1] / "docs/changing-course.md"]
    followed = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert followed.returncode == 0, followed.stderr
    steps = [json.loads(line) for line in followed.stdout.splitlines()]
    changes = "\n".join(mfbo.load(tmp_path / "study.db").changes)
    for step in steps:
        assert step["code"] == 0, (step["line"], followed.stderr)
        assert all(words in step["printed"] for words in step["expected"]), step["printed"]
    runs = [pd.DataFrame(step["runs"])[["root", "tip", "sag", "run_cost", "run_id"]] for step in steps if step["runs"]]
    for before, after in zip(runs, runs[1:], strict=False):
        assert len(after) > len(before) and after.head(len(before)).equals(before)
    assert sum(step["killed"] for step in steps) >= len(runs) - 1 and "is new" in changes
    history = mfbo.load(tmp_path / "study.db").history
    assert not history.duplicated(["root", "tip", "run_fidelity"]).any() and history["run_cost"].sum() <= 170


@pytest.fixture
def measured(mfbo_command, write):
    inputs = '[inputs]\na = [0, 1]\nskin = ["wood", "steel"]\nmach = 0.3'
    write('objective = "drag"', LEVELS, inputs)
    for a in (0, 0.3, 0.6, 1):
        for skin, extra in (("wood", 0), ("Steel", 1)):
            mfbo_command(f"add a={a} skin={skin} drag={a + extra} lift={-2 * a}")


def test_predict_gives_every_output_with_its_interval(mfbo_command, measured):
    Path("points.csv").write_text("case;Skin;A\nfirst;steel;0,5\nsecond;WOOD;0,25\n", "utf-8-sig")
    printed = mfbo_command("predict study.toml --csv points.csv")
    found = table(printed)
    assert list(found) == ["case", "skin", "a", "drag", "drag_low", "drag_high", "lift", "lift_low", "lift_high"]
    assert "\r" not in printed
    assert found[["drag", "lift"]].to_numpy() == pytest.approx(np.array([[1.5, -1], [0.25, -0.5]]), abs=0.05)
    assert (found["drag_low"] < found["drag"]).all() and (found["drag"] < found["drag_high"]).all()
    mfbo_command("export study.db -o wing.mfbo")
    assert table(mfbo_command("predict wing.mfbo --csv points.csv"))["drag"].tolist() == pytest.approx(found["drag"])
    for text, named in (("a\n0.5", "skin"), ("a,skin\n0.5,cork", "cork"), ("a,skin\n,wood", "'a'")):
        Path("points.csv").write_text(text)
        assert named in mfbo_command("predict wing.mfbo --csv points.csv", 2)
    assert "is a store" in mfbo_command("save -o study.db", 2) and "integrate" in mfbo_command("stats", 2)


def test_bench_commands_keep_status_current(mfbo_command, measured):
    assert "a=0, skin='wood', mach=0.3" in mfbo_command("status")
    assert "which was drag=0.0" in mfbo_command("amend 0 drag=9")
    assert "which was a=0.3" in mfbo_command("amend study.toml 2 a=0.25")
    assert json.loads(mfbo_command("status --json"))["details"]["x"] == "a=0.25, skin='wood', mach=0.3"
    printed = mfbo_command("ask -n 2 --fidelity Flight --explain")
    asked = table(printed)
    assert asked["run_fidelity"].tolist() == ["flight"] * 2 and "\r" not in printed
    assert (asked["run_predicted_drag_low"] <= asked["run_predicted_drag_high"]).all()
    assert "2 runs, with ids 8, 9" in mfbo_command("status") and "as you asked" in mfbo_command("explain 9")
    asked.assign(drag=[-1, 2]).to_csv("sheet.csv", index=False)
    assert "best -1" in mfbo_command("tell --csv sheet.csv")
    assert "run_predicted_drag" not in mfbo_command("export")
    for line, named in (
        ("add a=0.5 drag=1", "'skin' is missing"),
        ("add a=0.5 skin=wood", "outputs"),
        ("add a=0.5 skin=wood drag=1 --fidelity rug", "rig"),
        ("amend 99 drag=1", "no run"),
        ("explain", "Nothing is pending"),
    ):
        assert named in mfbo_command(line, 2)


def test_an_integration_shows_its_mean_quantiles_and_indices(mfbo_command, write, tmp_path):
    (tmp_path / "summed_model.py").write_text("def f(x):\n    return x['a'] + 2 * x['b']\n")
    simulator = '[simulator]\nfunction = "summed_model:f"\nvectorized = true'
    write(rest=simulator, task="integrate", budget=256)
    mfbo_command("run")
    assert "95% interval" in mfbo_command("status")
    found = json.loads(mfbo_command("stats --quantile 0.25 --above 2.5 --json"))["y"]
    estimates = [row["estimate"] for row in found["statistics"].values()]
    assert estimates == pytest.approx([1.5, np.sqrt(5 / 12), 1, 1 / 16], abs=0.03)
    assert [row["first"] for row in found["sobol_indices"].values()] == pytest.approx([0.2, 0.8], abs=0.05)
    write('store = "other.db"', simulator + '\n[data]\nfile = "study.db"', task="minimize", budget=1)
    assert "from data 256" in mfbo_command("ask") + mfbo_command("status")


def test_a_sheet_from_before_a_change_can_still_be_told(mfbo_command, write):
    write()
    sheet = table(mfbo_command("ask -n 3"))
    write(inputs="[inputs]\nb = 0.5\na = [0, 2]")
    sheet.assign(y=[1, 2, 3]).to_csv("sheet.csv", index=False)
    assert "Recorded 3 runs" in mfbo_command("tell --csv sheet.csv")
    assert "Recorded 0 runs" in mfbo_command("tell --csv sheet.csv")
    runs = table(mfbo_command("export"))
    assert runs[["a", "b"]].to_numpy() == pytest.approx(sheet[["a", "b"]].to_numpy()) and not runs["run_used"].any()
    mfbo_command("report")
    assert "could not be worked out" not in Path("study.html").read_text("utf-8")


def test_the_emulator_is_exported_as_onnx(mfbo_command, write):
    runtime = pytest.importorskip("onnxruntime")
    write(inputs="[inputs]\na = [0, 2]")
    for a in (0, 0.5, 1, 1.5, 2):
        mfbo_command(f"add a={a} {3 * a}")
    mfbo_command("save -o wing.onnx")
    session = runtime.InferenceSession("wing.onnx")
    assert session.run(None, {session.get_inputs()[0].name: np.array([[0.8]])})[0].item() == pytest.approx(
        2.4, abs=0.05
    )
