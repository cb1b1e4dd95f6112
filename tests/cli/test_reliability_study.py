from scipy import stats

INPUTS = """[inputs]
a = { distribution = "norm" }
b = { distribution = "norm" }"""
REST = """[constraints]
"y + b" = { max = 5 }
[simulator]
function = "margin_solver:run"
"""


def test_a_reliability_study_runs_and_is_reported(mfbo_command, write, tmp_path):
    (tmp_path / "margin_solver.py").write_text("def run(x):\n    return {'y': x['a']}\n")
    write('model = "CoKriging"\ncorrelations = [["a", "b", 0.5]]', REST, INPUTS, task="reliability", budget=10)
    printed = mfbo_command("run study.toml")
    found = float(printed.split("probability of failure:")[1].split()[0])
    assert abs(found / stats.norm.sf(5 / (2 + 2 * 0.5176) ** 0.5) - 1) < 0.15
    mfbo_command("report study.db")
    page = next(tmp_path.glob("*.html")).read_text()
    assert "design point" in page and 'alt="The result"' in page
