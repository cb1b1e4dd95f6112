"""Files as they are published: one per level, without a header, and with codes for failure."""

import io

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo import Data


def files(**texts):
    return {level: io.StringIO(text) for level, text in texts.items()}


def test_each_levels_file_has_its_own_form():
    given = files(coarse="x,wing,lift\n0.1,a,1\n0.2,b,2\n", fine="Title\n\nLIFT;Wing;X;note\n3,5;b;0,3;ok\n")
    data = Data.from_csv(given, ["x", "wing"], ["lift"])
    assert data.inputs.to_dict("list") == {"x": [0.1, 0.2, 0.3], "wing": ["a", "b", "b"]}
    assert (data.outputs.lift.tolist(), data.level.tolist(), data.levels) == (
        [1, 2, 3.5],
        [0, 0, 1],
        ("coarse", "fine"),
    )


def test_levels_can_reorder_the_files_and_name_their_own_columns():
    given = files(fine="x,CL2,s\n1,2,0.5\n", coarse="3 4\n")
    columns = {"lift": {"coarse": "CL1", "fine": "CL2"}}
    data = Data.from_csv(given, "x", columns, levels=["coarse", "fine"], noise_std="s", names={"coarse": ["CL1", "x"]})
    assert (data.inputs.x.tolist(), data.outputs.lift.tolist(), data.level.tolist()) == ([1, 4], [2, 3], [1, 0])
    np.testing.assert_array_equal(data.noise_std[:, 0], [0.5, np.nan])


def test_files_can_be_settings_of_a_continuous_fidelity():
    given = {0.1: io.StringIO("x,y\n1,2\n"), 0.4: io.StringIO("x,y\n3,4\n")}
    data = Data.from_csv(given, "x", "y", levels=mfbo.Real(0, 1), target=0)
    assert data.levels == (0.4, 0.1) and data.level.tolist() == [1, 0]


def test_an_output_that_a_level_lacks_is_mentioned():
    with pytest.warns(UserWarning, match="'coarse' has no column for .'drag'"):
        data = Data.from_csv(files(coarse="x,lift\n1,2\n", fine="x,lift,drag\n1,3,4\n"), "x", ["lift", "drag"])
    np.testing.assert_array_equal(data.outputs, [[2, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n2,oops\n", r"'oops' at row 3 of .*fine.csv, column 'y'"),
        ("x,z\n1,2\n", r"fine.csv: outputs names the column 'y'"),
        ("x,y\n", r"fine.csv: .*no runs"),
        ("1,2\n", r"fine.csv: The header seems to be missing"),
    ],
)
def test_a_slip_names_its_file(text, message, tmp_path):
    (tmp_path / "fine.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        Data.from_csv(files(coarse="x,y\n1,2\n") | {"fine": tmp_path / "fine.csv"}, "x", "y")


HEADLESS = [
    "0.5,a,2\n1.5,b,3\n",
    "0.5, a, 2,\r\n1.5, b, 3,\r\n",
    "0,5;a;2\n1,5;b;3\n",
    "# made by a solver\n  5.0e-01  a  2\n  1.5D+00  b  3\n",
    "Wing runs\n\n0.5\ta\t2\n1.5\tb\t3\n",
]


@pytest.mark.parametrize("text", [*HEADLESS, "x,wing,y\n" + HEADLESS[0], "X [m],Kind,CL\n" + HEADLESS[0]])
def test_names_stand_for_a_header(text):
    data = Data.from_csv(io.StringIO(text), ["x", "wing"], "y", names=["x", "wing", "y"])
    assert data.inputs.to_dict("list") == {"x": [0.5, 1.5], "wing": ["a", "b"]} and data.outputs.y.tolist() == [2, 3]


@pytest.mark.parametrize("text", [*HEADLESS, "0.1,0.2,0.3\n0.4,0.5,0.6\n", "# a comment\n1 2\n"])
def test_a_missing_header_is_named_as_the_cause(text):
    with pytest.raises(ValueError, match="header seems to be missing.*names="):
        Data.from_csv(io.StringIO(text), ["x"], "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,4\n5,6,7,8\n", "4 cells but there are names for 3"),
        ("1.5,2\n3.5,4\n", "3 names but the table has 2"),
        ("y,x,z\n1,2,3\n", "in another order"),
        ("1 2 3\n4 5\n", "row 2 has 2 cells"),
    ],
)
def test_names_that_do_not_fit_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Data.from_csv(io.StringIO(text), "x", "y", names=["x", "y", "z"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cell", "missing"),
    [("-1.0", -1), ("-1", "-1"), (" Diverged", [-9, "diverged"]), ("inf", np.inf), ("-999.900024", -999.9)],
)
def test_a_code_marks_a_failed_run_but_never_an_input(cell, missing):
    text = f"x,y,s,dy\n-1,{cell},{cell},{cell}\n2,-1.5,0.1,-1\n"
    data = Data.from_csv(io.StringIO(text), "x", "y", noise_std="s", gradient=["dy"], missing=missing)
    assert data.inputs.x.tolist() == [-1, 2] and "failed=1" in repr(data)
    np.testing.assert_array_equal([data.outputs.y, data.gradient[:, 0, 0]], [[np.nan, -1.5], [np.nan, -1]])


def test_codes_can_differ_by_output():
    frame = pd.DataFrame({"x": [0, 1], "lift": [-1, 2], "drag": [3, -1]})
    data = Data.from_frame(frame, "x", ["lift", "drag"], missing={"drag": -1})
    np.testing.assert_array_equal(data.outputs, [[-1, 3], [2, np.nan]])
    assert frame.drag.tolist() == [3, -1]


def test_in_a_wide_table_a_code_is_a_failure_and_a_gap_is_no_run():
    data = Data.from_csv(io.StringIO("x,LF,HF\n0,1,-1\n1,2,\n2,3,4\n"), "x", levels=["LF", "HF"], missing=-1)
    assert data.level.tolist() == [0, 0, 0, 1, 1]
    np.testing.assert_array_equal(data.outputs.y, [1, 2, 3, np.nan, 4])


def test_columns_are_found_without_a_search_for_each(monkeypatch):
    y = np.random.default_rng(0).random((3, 4000))
    names = [f"t[{j}]" for j in range(2000)]
    frame = pd.DataFrame(y, columns=[f"{name.upper()} {at}" for at in ("a", "b") for name in names])
    frame = pd.concat([frame, pd.Series([0, 1, 2], name="x")], axis=1)
    calls = []
    monkeypatch.setattr(mfbo.data.cells, "fold", lambda name: calls.append(name) or name.lower())
    data = Data.from_frame(frame, "x", names, levels=["a", "b"])
    np.testing.assert_array_equal(data.outputs, np.vstack(np.hsplit(y, 2)))
    assert len(calls) < 20 * len(frame.columns)
