import io

import pandas as pd
import pytest

LEVELS = "[levels.only]\ncost = 1\n"


def answered(mfbo_command, tmp_path, **outputs):
    """Fill in a sheet of three runs, and return it with what `status` then prints."""
    sheet = pd.read_csv(io.StringIO(mfbo_command("ask -n 3"))).assign(**outputs)
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    mfbo_command("tell --csv sheet.csv")
    return sheet, mfbo_command("status")


def test_expressions_of_a_sheets_columns(mfbo_command, write, tmp_path):
    write('objective = "drag / lift + a"', LEVELS + '[constraints]\n"lift - b" = { min = 0 }')
    sheet, status = answered(mfbo_command, tmp_path, drag=[1.0, 30.0, 40.0], lift=[2.0, 3.0, 4.0])
    assert f"{0.5 + sheet.a[0]:.6g}" in status


def test_observed_makes_the_objective_a_misfit(mfbo_command, write, tmp_path):
    write("", LEVELS + "[observed]\nv = [1, 2]\n[weights]\nv = 2")
    _, status = answered(mfbo_command, tmp_path, **{"v[0]": [1.25, 5.5, 7.0], "v[1]": [1.75, 3.5, 0.0]})
    assert "best 0.5" in status


@pytest.mark.parametrize(
    ("rest", "words"),
    [("[weights]\nv = 2", "belong to the misfit"), ("[observed]\nv = 'high'", "must be a real number")],
)
def test_a_misfit_that_cannot_be_made(mfbo_command, write, rest, words):
    write("", LEVELS + rest)
    assert words in mfbo_command("ask", code=2)
