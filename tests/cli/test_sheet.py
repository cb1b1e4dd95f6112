import io

import pandas as pd
import pytest

INPUTS = """[inputs]
nm = [1550, 1551]
rate = { low = 1e-9, high = 1e-3, log = true }
ribs = { low = 1, high = 5000, integer = true }
skin = { choices = ["=steel", "None", "007"] }
mach = 0.25"""
LEVELS = "[levels.model]\ncost = 1\n[levels.rig]\ncost = 10"


@pytest.fixture
def bench(mfbo_command):
    class Bench:
        def read(self, line):
            printed = io.StringIO(mfbo_command(line))
            return pd.read_csv(printed, keep_default_na=False, dtype={"skin": str})

        def tell(self, sheet, code=0):
            sheet.to_csv("day.csv", index=False)
            return mfbo_command("tell --csv day.csv", code)

    return Bench()


def assert_stored(bench, sheet):
    columns = ["nm", "rate", "ribs", "skin", "mach"]
    pd.testing.assert_frame_equal(bench.read("export")[columns], sheet[columns], rtol=1e-12, atol=0)


def test_a_row_that_is_not_what_was_asked_is_refused(bench, write):
    write('objective = "y"', f"[simulator]\nstochastic = true\n{LEVELS}", INPUTS, budget=500)
    sheet = bench.read("ask -n 4").assign(y=1.5)
    edits = {
        "nm": sheet["nm"] + 0.002,
        "rate": sheet["rate"] * 1.1,
        "ribs": sheet["ribs"] + 1,
        "skin": "None",
        "mach": 0.2,
        "run_fidelity": "rig",
        "run_seed": 7,
        "run_status": "crashed",
    }
    for name, column in edits.items():
        assert f"has {name} = " in bench.tell(sheet.assign(**{name: column}), 2)
    assert len(bench.read("ask --pending")) == 4
    resaved = sheet.assign(skin=sheet["skin"].replace({"007": "7", "None": "none"}), run_fidelity="Model ")
    assert "Recorded 4 runs" in bench.tell(resaved)
    assert_stored(bench, sheet)


def test_rounded_inputs_are_stored_as_they_were_run(bench, write):
    write('objective = "y"', LEVELS, INPUTS, budget=500)
    sheet = bench.read("ask -n 3").assign(y=1.5).round({"nm": 1})
    sheet["rate"] = [float(f"{rate:.2e}") for rate in sheet["rate"]]
    bench.tell(sheet)
    assert "Recorded 0 runs" in bench.tell(sheet)
    assert_stored(bench, sheet)


def test_a_pool_s_row_and_a_continuous_fidelity_are_checked(bench, write, tmp_path):
    (tmp_path / "pool.csv").write_text("name,a\n" + "".join(f"m{j},{j / 7}\n" for j in range(9)))
    write(
        "", '[fidelity]\nlow = 1\nhigh = 8\ncost = "fidelity"', '[pool]\nfile = "pool.csv"\nlabel = "name"', budget=99
    )
    sheet = bench.read("ask -n 2").assign(y=1.5)
    assert "run_label = 'm" in bench.tell(sheet.assign(run_label=sheet["run_label"].to_numpy()[::-1]), 2)
    assert "run_fidelity = " in bench.tell(sheet.assign(run_fidelity=sheet["run_fidelity"] + 0.5), 2)
    bench.tell(sheet.round({"a": 2}))
    assert bench.read("export")["a"].tolist() == pytest.approx(sheet["a"].tolist())


def test_a_finished_row_of_a_cheap_level_may_lack_a_constrained_output(bench, write):
    write('objective = "y"', f"[constraints]\nlift = {{ min = 0 }}\n{LEVELS}", budget=500)
    sheet = bench.read("ask -n 2").assign(y=1.5, lift=None, run_status=["ok", ""])
    sheet = sheet.rename(columns={"run_id": "Run ID", "run_status": "run-status"})
    assert "Recorded 1 runs; 1 are pending" in bench.tell(sheet)
    assert bench.read("export")["run_status"].tolist() == ["ok"]
