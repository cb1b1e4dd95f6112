import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import mfbo
from mfbo.cli import main

SPACE = {"depth": (1.0, 4.0), "load": stats.norm(10, 1)}
SAFE = {"objective": "depth", "constraints": {"stress": (None, 5)}, "chance": 0.999}
#: The least depth at which load / depth <= 5 with that chance.
LEAST = stats.norm(10, 1).ppf(0.999) / 5
QUICK = {"seed": 0, "model": mfbo.models.CoKriging(restarts=1)}


def beam(x, bias=0.0):
    return {"stress": (1 - bias) * x["load"] / x["depth"]}


def bowl(x):
    return (x["a"] - 0.3) ** 2 + x["a"] * x["w"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("robust") / "beam.db"
    simulator = mfbo.Simulator([lambda x: beam(x, 0.15), beam], costs=[0.2, 1])
    return mfbo.minimize(simulator, SPACE, **SAFE, budget=14, seed=0, store=path), path


def test_a_chance_constraint_holds_at_the_target_though_the_cheap_level_flatters(stored):
    best, _ = stored
    assert best.feasible and list(best.x) == ["depth"] and best.spent <= 14
    assert LEAST - 0.002 < best.x["depth"] < LEAST + 0.06 and best.fun == pytest.approx(best.x["depth"])
    assert 1 - best.chances["stress"] == pytest.approx(stats.norm(10, 1).sf(5 * best.x["depth"]), rel=0.3)
    assert (best.history.query("run_fidelity == 1").depth - best.x["depth"]).abs().min() <= 0.3


def test_the_store_gives_the_answer_and_the_result_shows_itself(stored):
    best, path = stored
    assert mfbo.load(path).x == pytest.approx(best.x, rel=1e-3)
    assert "mean of depth" in repr(best) and [ax.has_data() for ax in best.plot()] == [True, True]


@pytest.mark.parametrize(
    ("search", "sign", "quantile", "shift"),
    [(mfbo.minimize, 1, None, 0), (mfbo.minimize, 1, 0.9, 0.128), (mfbo.maximize, -1, 0.01, 0.2326)],
)
def test_the_mean_and_quantiles_match_their_closed_forms(search, sign, quantile, shift):
    space = {"a": (0, 1), "w": stats.norm(0, 0.1)}
    best = search(lambda x: sign * bowl(x), space, quantile=quantile, budget=12, **QUICK)
    low, high = best.interval(0.999)
    assert best.x["a"] == pytest.approx(0.3 - shift / 2, abs=0.02)
    assert low - 5e-4 < sign * bowl(best.x | {"w": shift}) < high + 5e-4 and low <= best.fun <= high < low + 0.02


def test_a_rare_limit_on_correlated_inputs():
    space = {"strength": (0, 20), "u": stats.norm(), "v": stats.norm(), "idle": stats.norm()}
    best = mfbo.minimize(
        lambda x: {"demand": x["u"] + x["v"]},
        space,
        objective="strength",
        constraints={"strength - demand": (0, None)},
        chance=1 - 1e-6,
        correlations={("u", "v"): 0.5},
        budget=14,
        **QUICK,
    )
    least = stats.norm.isf(1e-6) * np.sqrt(2 + 4 * np.sin(np.pi / 12))
    assert least - 0.02 < best.x["strength"] < least + 0.2


def test_a_limit_that_only_the_cheap_level_meets_is_not_claimed():
    simulator = mfbo.Simulator([beam, lambda x: beam(x, -1.0)], costs=[0.25, 1])
    best = mfbo.minimize(simulator, SPACE, **SAFE, budget=8, **QUICK)
    assert not best.feasible and best.x is None and best.fun is None and best.interval() == (None, None)
    assert best.predicted_x["depth"] > 3.5 and "no design" in repr(best)
    assert "stress holds with probability 0." in best.answer()["closest"]


def test_a_cheap_level_may_lack_an_output():
    levels = [lambda x: beam(x, 0.1), lambda x: beam(x) | {"mass": 2 * x["depth"]}]
    settings = SAFE | {"objective": None}
    best = mfbo.minimize(mfbo.Simulator(levels, costs=[0.2, 1]), SPACE, **settings, budget=14, **QUICK)
    assert best.x["depth"] == pytest.approx(LEAST + 0.03, abs=0.04) and best.fun == pytest.approx(
        2 * best.x["depth"], 0.01
    )
    assert (best.history.run_status == "ok").all()


def test_a_chance_counts_the_scatter_of_a_stochastic_simulator():
    def demand(x, seed):
        return {"demand": x["load"] + np.random.default_rng(seed).normal()}

    best = mfbo.minimize(
        mfbo.Simulator(demand, costs=[1], stochastic=True),
        {"strength": (10, 20), "load": stats.norm(10, 1)},
        objective="strength",
        constraints={"strength - demand": (0, None)},
        chance=0.99,
        budget=50,
        seed=0,
    )
    # The load alone would call for 12.33.
    assert 0 < best.x["strength"] - stats.norm(10, np.sqrt(2)).ppf(0.99) < 1.5


def test_a_tail_that_only_the_target_has_is_found():
    def yielding(x):
        return {"stress": (x["load"] + 2 * max(x["load"] - 12, 0)) / x["depth"]}

    best = mfbo.minimize(mfbo.Simulator([beam, yielding], costs=[0.2, 1]), SPACE, **SAFE, budget=15, **QUICK)
    assert best.x["depth"] == pytest.approx(3 * LEAST - 24 / 5 + 0.04, abs=0.06)


def test_runs_that_fail_are_not_counted_as_safe():
    def buckles(x):
        return {"stress": np.nan if x["depth"] < 3.2 else x["load"] / x["depth"]}

    assert mfbo.minimize(buckles, SPACE, **SAFE, budget=16, **QUICK).x["depth"] > 3.15


def test_whole_numbers_categories_and_input_constraints():
    space = {"n": mfbo.Integer(1, 6), "kind": mfbo.Categorical(["p", "q"]), "w": stats.uniform()}
    best = mfbo.minimize(
        lambda x: x["w"] - x["n"] + 2 * (x["kind"] == "p"),
        space,
        input_constraints=lambda x: x["n"] <= 4,
        budget=14,
        **QUICK,
    )
    assert best.x == {"n": 4, "kind": "q"} and best.fun == pytest.approx(-3.5, abs=0.05) and best.history.n.max() == 4


def test_a_list_of_inputs_gives_an_array_of_the_chosen():
    limit = optimize.LinearConstraint([[0, 1, 1]], -np.inf, 1)
    space = [stats.norm(), (0, 1), (0, 1)]
    best = mfbo.maximize(lambda x: x[0] + x[1] + 2 * x[2], space, input_constraints=limit, budget=12, **QUICK)
    np.testing.assert_allclose(best.x, [0, 1], atol=0.02)


def test_a_study_resumes_as_if_it_had_not_stopped_and_takes_pending_runs(tmp_path):
    def run(loop, most=np.inf):
        with loop:
            while most > 0 and (requests := [request for _ in range(2) if (request := loop.ask())]):
                for request in reversed(requests):
                    loop.tell(request, beam(request.x))
                most -= 1
            return loop.result().history

    def new(**options):
        return mfbo.Loop(mfbo.tasks.Minimize(**SAFE), SPACE, [1], budget=11, **QUICK, **options)

    assert len(run(new(store=tmp_path / "s.db"), most=4)) == 8
    pd.testing.assert_frame_equal(run(new(store=tmp_path / "s.db")), run(new()))


def test_from_a_study_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "uncertain_beam.py").write_text('def run(x):\n    return {"stress": x["load"] / x["depth"]}\n')
    (tmp_path / "study.toml").write_text(
        '[study]\ntask = "minimize"\nobjective = "depth"\nchance = 0.999\nbudget = 9\nseed = 0\n'
        '[inputs]\ndepth = [1, 4]\nload = { distribution = "norm", loc = 10, scale = 1 }\n'
        '[constraints]\nstress = { max = 5 }\n[simulator]\nfunction = "uncertain_beam:run"\n'
    )
    assert main(["run"]) == 0 and "depth=2.6" in capsys.readouterr().out
    assert main(["report"]) == 0 and "mean of depth" in next(tmp_path.glob("*.html")).read_text()
    assert json.dumps(mfbo.tasks.Minimize(**SAFE).describe()).endswith('"chance": 0.999}')


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (SPACE, {"constraints": SAFE["constraints"]}, "chance=0.99"),
        (SPACE, {"chance": 0.9}, "there are none"),
        (SPACE, SAFE | {"chance": 99}, "chance"),
        (SPACE, {"objective": ["stress", "depth"]}, "Several objectives"),
        (SPACE, {"tolerance": 0.1}, "tolerance="),
        (SPACE, {"acquisition": "entropy"}, "acquisition="),
        (SPACE, {"correlations": {("depth", "load"): 0.5}}, "'depth', which is chosen"),
        (SPACE, {"input_constraints": lambda x: x["load"] < 4 * x["depth"]}, "depend on an uncertain input"),
        (SPACE | {"depth": 2}, {}, "nothing to choose"),
        (SPACE | {"load": 10}, {"quantile": 0.9}, "quantile= needs an uncertain input"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_run(space, options, message):
    with pytest.raises(ValueError, match=message):
        mfbo.minimize(lambda x: pytest.fail("it ran"), space, budget=10, **options)
