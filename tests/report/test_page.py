import csv
import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo.loop.stored import read_store
from mfbo.records import RunTable
from mfbo.report import agreement, influence, page, spreadsheet, write_report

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
    assert len(parsed.sources) == 4
    assert all(source.startswith("data:image/png") for source in parsed.sources)
    assert parsed.text.count(MARKUP) >= 12
    assert parsed.tags.count("section") == 7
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


def test_an_optimisation_s_page_opens_with_its_answer_limits_and_bounds(tmp_path):
    def wing(x):
        return {"drag": 2 - x["span"] + x["twist"], "lift": x["twist"]}

    space = {"span": (0, 1), "twist": (0, 1)}
    result = mfbo.minimize(wing, space, objective="drag", constraints={"lift": (0.5, None)}, budget=10, seed=0)
    html = write_report(result, tmp_path / "page.html").read_text("utf-8")
    answer = html.partition('id="answer"')[2].partition("</section>")[0]
    for words in (f"{result.fun:.6g}", "at least 0.5", "holds the answer back", "0 to 1", "held at its upper bound"):
        assert words in answer
    assert "How much each input moves drag" in html and "could not be worked out" not in html
    indices = influence._indices(result, result.emulator, "lift")
    assert indices["total"].tolist() == pytest.approx([0, 1], abs=0.05)


@pytest.mark.parametrize(
    ("task", "options", "shown"),
    [
        ("integrate", {"budget": 40}, "quantile 0.95"),
        ("emulate", {"budget": 6}, "held out"),
        ("calibrate", {"budget": 8, "observed": 0.5, "noise_std": 0.1}, "prior"),
        ("reliability", {"budget": 8, "constraints": {"y": (None, 0.9)}}, "probability of failure"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_each_task_s_page_shows_its_own_answers(tmp_path, task, options, shown):
    getattr(mfbo, task)(lambda x: x[0], [(0, 1)], seed=0, store=tmp_path / "study.db", **options)
    text = Parsed(write_report(tmp_path / "study.db", tmp_path / "page.html")).text
    assert shown in text and "could not be worked out" not in text


def test_one_bad_run_does_not_flatten_the_progress_plot():
    loop = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)], 1, budget=9)
    for x, y in zip(np.linspace(0, 1, 8), [3, 5, 12345.6, 2, 4, 1.5, 1.2, 1], strict=True):
        loop.add([x], None, y, cost=1)
    low, high = loop.result().plot().get_ylim()
    assert 0 < low < 1 and 5 < high < 6
