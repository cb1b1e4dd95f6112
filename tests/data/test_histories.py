import io

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo import Data, records
from mfbo.loop.stored import read_store
from mfbo.records import Evaluation, Failure, Request
from mfbo.report.spreadsheet import write_csv, write_table
from mfbo.space import as_space

SPACE = {"-x": (0, 1), "kind": mfbo.Categorical(["=a", "007", "None", "+"]), "lift": (1, 2)}
SIMULATOR = mfbo.Simulator({"z rough": dict, "+fine": dict}, costs=[1, 5])
ANSWERS = [(0, 0.1, "=a", 3.0), (1, 0.2, "007", 1 / 3), (0, 0.3, "None", None), (1, 0.4, "+", -1.0)]


@pytest.fixture(scope="module")
def history():
    """As a study's, without the cost of running one."""
    space, runs = as_space(SPACE), []
    for k, (level, x, kind, y) in enumerate(ANSWERS):
        values, cost = space.parse([[x, kind, 1.5]]), SIMULATOR.fidelities.cost(level)
        request = Request(k, space, values, level, SIMULATOR.fidelities.label(level), cost, 0, "start")
        outputs, failure = np.array([[7.0, y or np.nan]]), None if y else Failure("=it broke")
        runs.append(Evaluation(request, ("lift", "@drag"), outputs, cost, np.array([bool(y)]), failure))
    return records.history(runs, space)


def exported(history):
    write_table(history, text := io.StringIO())
    return io.StringIO(text.getvalue())


def assert_same_runs(data):
    with mfbo.Loop(mfbo.tasks.Emulate(), SPACE, SIMULATOR, budget=100, data=data) as loop:
        rough, fine = loop.study.given
    assert rough.names == fine.names == ("lift", "@drag")
    assert rough.request.x["kind"].tolist() == ["=a", "None"] and fine.request.x["kind"].tolist() == ["007", "+"]
    assert rough.request.x["-x"].tolist() == [0.1, 0.3] and rough.ok.tolist() == [True, False]
    assert fine.outputs.tolist() == [[7, 1 / 3], [7, -1]]


@pytest.mark.filterwarnings("error")
def test_an_export_or_a_history_starts_a_study_as_it_is(history):
    assert_same_runs(Data.from_csv(exported(history)))
    assert_same_runs(Data.from_frame(history))
    assert_same_runs(Data.from_csv(io.StringIO(history.assign(remark="fine").to_csv())))
    assert_same_runs(Data.from_csv(exported(history[[*history.columns[3:], *history.columns[:3]]])))
    assert_same_runs(Data.from_csv(exported(history.rename(columns={"run_fidelity": "Run Fidelity"}))))


def test_an_export_needs_its_inputs_named_where_there_is_no_study(history):
    with pytest.raises(ValueError, match=r"which of \['-x', 'kind'.*inputs="):
        mfbo.fit(Data.from_csv(exported(history)))
    data = Data.from_csv(exported(history), list(SPACE), categorical=["kind"])
    assert data.levels == ("z rough", "+fine") and list(data.outputs) == ["lift", "@drag"]
    assert_same_runs(data)


def test_the_order_of_levels_is_not_guessed_without_costs(history):
    free = history.assign(run_cost=0.0)
    with pytest.raises(ValueError, match="order of its levels"):
        mfbo.fit(Data.from_csv(exported(free), list(SPACE), categorical=["kind"]))
    assert_same_runs(Data.from_csv(exported(free), list(SPACE)))


def test_an_input_that_the_study_has_dropped_is_no_output(history):
    with pytest.raises(ValueError, match="varies the input '-x'"):
        space = {name: SPACE[name] for name in ("kind", "lift")}
        mfbo.Loop(mfbo.tasks.Emulate(), space, SIMULATOR, budget=100, data=Data.from_csv(exported(history)))


def test_a_stores_export_holds_its_runs_exactly(tmp_path):
    result = mfbo.minimize(lambda x: x @ x, [(0, 1)] * 2, budget=4, seed=0, store=tmp_path / "s.db")
    with (tmp_path / "runs.csv").open("w", newline="") as file:
        write_csv(read_store(tmp_path / "s.db"), file)
    data = Data.from_csv(tmp_path / "runs.csv", ["x0", "x1"])
    pd.testing.assert_frame_equal(data.inputs.join(data.outputs), result.history[["x0", "x1", "y"]], check_exact=True)
