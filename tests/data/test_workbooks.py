import datetime

import numpy as np
import pytest
import xlsxwriter

from mfbo import Data

HEADER = ["Mach", "Wing", "Solver", "Lift"]
RUNS = [[0.3, "swept", "euler", 1250.5], [0.75, "delta", "euler", -0.02], [1, "swept", "rans", 1 / 3]]
NAMES = {"inputs": ["mach", "wing"], "outputs": ["lift"], "fidelity": "solver", "levels": ["euler", "rans"]}


@pytest.fixture
def workbook(tmp_path):
    """Writes sheets of rows from the cell `corner`, and then lets `edit(sheet, book)` change the last."""

    def write(edit=None, corner=(0, 0), **sheets):
        with xlsxwriter.Workbook(path := tmp_path / "runs.xlsx") as book:
            for name, rows in (sheets or {"Runs": [HEADER, *RUNS]}).items():
                sheet = book.add_worksheet(name)
                for k, row in enumerate(rows):
                    sheet.write_row(corner[0] + k, corner[1], row)
            if edit:
                edit(sheet, book)
        return path

    return write


def assert_clean(data):
    assert data.inputs.to_dict("list") == {"mach": [0.3, 0.75, 1], "wing": ["swept", "delta", "swept"]}
    np.testing.assert_allclose(data.outputs.lift, [1250.5, -0.02, 1 / 3], rtol=1e-15)
    assert data.level.tolist() == [0, 0, 1]


def titled(sheet, book):
    sheet.merge_range("B1:E1", "Wing study: lift by Mach number")
    sheet.write_row("B2", ["Date", 2024, "By", "test bench", "in", "May"])
    sheet.write("H9", "a note beside the table")


def merged(sheet, book):
    sheet.write("C3", "")
    sheet.merge_range("C2:C3", "euler")


EDITS = {
    "plain": None,
    "merged levels": merged,
    "formatted": lambda sheet, book: sheet.write("D4", 1 / 3, book.add_format({"num_format": "0%"})),
    "formula": lambda sheet, book: sheet.write_formula("D2", "=1000+250.5", value=1250.5),
    "text number": lambda sheet, book: sheet.write_string("A3", " 0.75 "),
    "text with a decimal comma": lambda sheet, book: sheet.write_string("D2", "1.250,5"),
    "hidden row": lambda sheet, book: sheet.set_row(2, options={"hidden": True}),
    "chart sheet": lambda sheet, book: book.add_chartsheet().set_chart(chart(book)),
}


def chart(book):
    own = book.add_chart({"type": "line"})
    own.add_series({"values": "=Runs!$D$2:$D$4"})
    return own


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("edit", EDITS)
def test_workbooks_as_people_save_them_give_the_clean_result(edit, workbook):
    assert_clean(Data.from_excel(workbook(EDITS[edit]), **NAMES))


def test_titles_margins_and_notes_are_passed_over(workbook):
    assert_clean(Data.from_excel(workbook(titled, corner=(3, 1)), **NAMES))


def test_the_sheet_with_the_columns_is_found(workbook):
    path = workbook(Notes=[["Lift", "is in newtons"]], Empty=[], Runs=[HEADER, *RUNS])
    for sheet in (None, "runs", 2):
        assert_clean(Data.from_excel(path, **NAMES, sheet=sheet))
    with pytest.raises(ValueError, match="Did you mean 'Runs'"):
        Data.from_excel(path, **NAMES, sheet="Run")


def test_a_sheet_for_each_level_must_be_asked_for(workbook):
    path = workbook(Fine=[HEADER, RUNS[2]], Coarse=[HEADER, *RUNS[:2]])
    with pytest.raises(ValueError, match=r"\['Fine', 'Coarse'\] each have the columns"):
        Data.from_excel(path, **NAMES)
    assert_clean(Data.from_excel(path, ["mach", "wing"], "lift", sheet={"euler": "Coarse", "rans": 0}))


def test_a_sheet_without_a_header_needs_names(workbook):
    path = workbook(corner=(2, 3), Runs=RUNS)
    with pytest.raises(ValueError, match="header seems to be missing"):
        Data.from_excel(path, **NAMES)
    assert_clean(Data.from_excel(path, **NAMES, names=HEADER))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sheet, book: sheet.write("D3", "1,250"), "row 3, column 'Lift' is ambiguous"),
        (lambda sheet, book: sheet.write_row("A5", ["Mean", "all", "rans", 3]), "'Mean' at row 5, column 'Mach'"),
        (
            lambda sheet, book: sheet.write("D3", datetime.date(2024, 5, 1), book.add_format({"num_format": "d-mmm"})),
            "row 3, column 'Lift' is not a number",
        ),
        (lambda sheet, book: sheet.write(500, 100, 1), "stray cell"),
    ],
)
def test_a_slip_is_refused_with_its_place(edit, message, workbook, monkeypatch):
    monkeypatch.setattr("mfbo.data.workbooks.MOST_SHEET_CELLS", 1000)
    with pytest.raises(ValueError, match=message):
        Data.from_excel(workbook(edit), **NAMES)


def test_an_error_cell_is_a_failed_run_only_if_it_is_said_to_be(workbook):
    path = workbook(lambda sheet, book: sheet.write_formula("D3", "=1/0", value="#DIV/0!"))
    with pytest.raises(ValueError, match="'#DIV/0!' at row 3.*missing="):
        Data.from_excel(path, **NAMES)
    assert np.isnan(Data.from_excel(path, **NAMES, missing="#DIV/0!").outputs.lift[1])


def test_formulas_that_were_never_calculated_are_mentioned(workbook):
    with pytest.warns(UserWarning, match="'Lift'.*not been calculated"):
        Data.from_excel(workbook(lambda sheet, book: sheet.write_column("D2", ["=A2", "=A3", "=A4"])), **NAMES)


def test_the_wrong_reader_names_the_right_one(workbook, tmp_path):
    with pytest.raises(ValueError, match="from_excel"):
        Data.from_csv(workbook(), **NAMES)
    (tmp_path / "text.xlsx").write_text("mach,lift\n1,2\n")
    with pytest.raises(ValueError, match="from_csv"):
        Data.from_excel(tmp_path / "text.xlsx", **NAMES)
