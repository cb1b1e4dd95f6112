from pathlib import Path

import pandas as pd
import pytest

from mfbo.cli.study_file import StudyFile

LEVELS = "[levels.coarse]\ncost = 1\n[levels.fine]\ncost = 5\n"
COARSE, FINE = pd.DataFrame({"a": [0.1, 0.2], "b": 0.5, "f": [1, -1]}), pd.DataFrame({"a": [0.3], "b": 0.5, "f": 3})


@pytest.fixture
def given(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    COARSE.to_csv("coarse.csv", index=False)
    FINE.to_csv("fine.txt", index=False, header=False, sep=" ")
    Path("wide.csv").write_text("a,b,f1,f2\n0.1,0.5,1,\n0.2,0.5,-1,\n0.3,0.5,,3\n")
    with pd.ExcelWriter("runs.xlsx", engine="xlsxwriter") as book:
        COARSE.to_excel(book, sheet_name="C")
        FINE.to_excel(book, sheet_name="F")
        pd.concat([COARSE.assign(at="coarse"), FINE.assign(at="fine")]).to_excel(book, sheet_name="All")

    def read(data):
        loop = StudyFile(write(rest=f"{LEVELS}[data]\n{data}")).loop(stored=False)
        return [(e.request.fidelity, e.request.x["a"].tolist(), e.outputs[e.ok, 0].tolist()) for e in loop.study.given]

    return read


@pytest.mark.parametrize(
    "data",
    [
        'file = { fine = "fine.txt", coarse = "coarse.csv" }\nnames = { fine = ["a", "b", "f"] }\noutputs = ["f"]',
        'file = "runs.xlsx"\nsheet = { Fine = "F", coarse = 0 }\noutputs = ["f"]',
        'file = "runs.xlsx"\nfidelity = "at"\noutputs = ["f"]',
        'file = "wide.csv"\noutputs = { f = ["f1", "f2"] }',
    ],
)
def test_files_as_they_are_published(given, data):
    assert given(f"{data}\nmissing = -1") == [("coarse", [0.1, 0.2], [1]), ("fine", [0.3], [3])]


def test_one_levels_file_is_that_level(given):
    assert given('file = { coarse = "coarse.csv" }\noutputs = ["f"]') == [("coarse", [0.1, 0.2], [1, -1])]


def test_an_export_needs_no_other_key(given, write, mfbo_command):
    write(rest=f'{LEVELS}[data]\nfile = "wide.csv"\noutputs = {{ "=f" = ["f1", "f2"] }}\nmissing = -1')
    mfbo_command("ask")
    mfbo_command("export -o export.csv")
    assert "'=f" in Path("export.csv").read_text()
    assert given('file = "export.csv"') == [("coarse", [0.1, 0.2], [1]), ("fine", [0.3], [3])]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('file = { fien = "coarse.csv" }', r"\[data.file\] fien.*Did you mean 'fine'"),
        ('file = { fine = "fine.txt" }', "fine.txt: The header seems to be missing"),
        ('file = { fine = "runs.xlsx", coarse = "coarse.csv" }', "all workbooks or all delimited"),
        ('file = "coarse.csv"\nsheet = 1', "sheet: there is no such key"),
        ('file = "coarse.csv"', "fidelity: is missing"),
    ],
)
def test_a_mistake_names_its_key(given, data, message):
    with pytest.raises(ValueError, match=message):
        given(f'{data}\noutputs = ["f"]')
