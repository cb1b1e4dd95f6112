import csv
import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo.loop.stored import read_store
from mfbo.records import RunTable
from mfbo.report import agreement, page, spreadsheet, write_report

MARKUP = '<b id="x">$\\frac$ & ${title}</b>'


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "study.db"
    space = {MARKUP: (0, 1), "=kind": mfbo.Categorical(["-a", "@b\r=1"])}
    x, kinds = np.linspace(0, 1, 6), ["-a", "@b\r=1"] * 3
    table = {
        MARKUP: [*x, *(0.9 * x)],
        "=kind": kinds * 2,
        "y": [*(1 - 2 * x), *(0.9 * x)],
        "at": [MARKUP] * 6 + ["+"] * 6,
    }
    data = mfbo.Data.from_frame(pd.DataFrame(table), list(space), ["y"], "at", [MARKUP, "+"])
    with mfbo.Loop(mfbo.tasks.Minimize(), space, {MARKUP: 1, "+": 2}, budget=9, store=path, data=data, seed=0) as loop:
        loop.tell(loop.ask(), failure=f" =1+1 {MARKUP}")
    return path


def test_the_page_is_whole_self_contained_and_keeps_text_as_text(store, tmp_path):
    parsed = Parsed(write_report(store, tmp_path / "report.html", title=MARKUP))
    assert not {"b", "script", "link"} & set(parsed.tags)
    assert len(parsed.sources) == 2
    assert all(source.startswith("data:image/png") for source in parsed.sources)
    assert parsed.text.count(MARKUP) >= 12
    assert parsed.tags.count("section") == 6
    assert "could not be worked out" not in parsed.text


def test_agreement_is_judged_at_the_target_s_inputs(store):
    study = read_store(store).study
    (found,) = agreement.agreements(study, RunTable.of(study.given, ["y"], study.space), ("y",))
    assert found.emulated
    assert found.correlation < -0.99
    np.testing.assert_allclose(found.cheap, 1 - 2 * found.target, atol=0.05)


def test_a_long_table_is_cut_and_an_empty_study_has_a_page(store, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_RUNS", 4)
    assert write_report(store, tmp_path / "cut.html").read_text("utf-8").partition('id="runs"')[2].count("<tr") == 5
    empty = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], [1, 2], budget=9).result()
    text = Parsed(write_report(empty, tmp_path / "empty.html")).text
    assert "none yet" in text
    assert "could not be worked out" not in text


def test_no_cell_of_the_csv_is_a_formula(store, monkeypatch):
    monkeypatch.setattr(spreadsheet, "CHUNK", 5)
    spreadsheet.write_csv(read_store(store), file := io.StringIO(newline=""))
    rows = list(csv.reader(io.StringIO(file.getvalue(), newline="")))
    assert len(rows) == 14
    assert rows[0][:3] == [MARKUP, "'=kind", "y"]
    assert {row[1] for row in rows[1:]} == {"'-a", "'@b\r=1"}
    assert float(rows[6][2]) == -1
    assert rows[-1][-1] == f"' =1+1 {MARKUP}"
