import pickle

import numpy as np
import pandas as pd
import pytest
from emukit.bayesian_optimization.acquisitions import ExpectedImprovement, NegativeLowerConfidenceBound
from emukit.core import (
    CategoricalParameter,
    ContinuousParameter,
    InformationSourceParameter,
    OneHotEncoding,
    ParameterSpace,
)
from emukit.core.constraints import LinearInequalityConstraint
from emukit.core.loop.user_function import MultiSourceFunctionWrapper, UserFunctionWrapper

import mfbo

SQUARE = [(0, 1), (0, 1)]


def test_the_answer_is_the_best_run_at_the_target(bowl):
    result = mfbo.minimize(bowl, SQUARE, budget=8, seed=0)
    history = result.history
    assert result.fun == history[history.run_fidelity == "fine"].y.min() == bowl(result.x)
    assert result.fun < 1.001
    assert result.spent == pytest.approx(sum(result.cost_by_fidelity.values())) and result.spent <= 8 + 1e-9
    assert not history.duplicated(["x0", "x1", "run_fidelity"]).any()
    np.testing.assert_allclose(result.predicted_x, [0.3, 0.6], atol=0.03)
    assert result.emulator.predict(result.x).mean == pytest.approx(result.fun, abs=1e-3)
    assert [text.get_text() for text in result.plot().get_legend().get_texts()][:2] == ["rough", "fine"]
    assert len(result.emulator.plot()) == 2


def test_maximize_mirrors_minimize(bowl):
    negated = mfbo.Simulator([lambda x, f=f: -f(x) for f in bowl.functions.values()], [0.2, 1])
    assert mfbo.maximize(negated, SQUARE, budget=4, seed=1).fun == -mfbo.minimize(bowl, SQUARE, budget=4, seed=1).fun


def test_a_seed_repeats_a_study_whatever_is_read_on_the_way(bowl):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    watched = mfbo.minimize(bowl, SQUARE, budget=5, seed=3, callback=lambda result: (result.predicted_x, repr(result)))
    pd.testing.assert_frame_equal(
        watched.history, mfbo.minimize(bowl, SQUARE, budget=5, seed=3).history, check_exact=True
    )
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@pytest.mark.parametrize("budget", [1, 1.1, 1.5, 2.3])
def test_even_a_tiny_budget_ends_with_a_verified_answer(bowl, budget):
    result = mfbo.minimize(bowl, SQUARE, budget=budget, seed=0)
    assert result.fun == bowl(result.x) and result.spent <= budget + 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_units_change_no_conclusion(forrester_pair, seed):
    low, high = forrester_pair
    rng = np.random.default_rng(seed)
    (stretch, cheap, dear), (move, cheap_offset, dear_offset) = 10.0 ** rng.uniform(-9, 9, 3), rng.normal(size=3) * 100
    levels = [
        lambda x: cheap * (low(x[0] / stretch - move) + cheap_offset),
        lambda x: dear * (high(x[0] / stretch - move) + dear_offset),
    ]
    result = mfbo.minimize(
        mfbo.Simulator(levels, [0.1, 1]), [(stretch * move, stretch * (move + 1))], budget=12, seed=seed
    )
    assert result.x[0] / stretch - move == pytest.approx(0.7572, abs=0.005)


CHEAP_LEVELS = {
    "offset": (lambda y, x: y + 1e4, 0.1),
    "negated": (lambda y, x: -y, 0.1),
    "constant": (lambda y, x: 2.0, 0.1),
    "unrelated": (lambda y, x: np.cos(9 * x), 0.1),
    "nearly free": (lambda y, x: y + x, 1e-9),
    "always failing": (lambda y, x: np.nan, 0.1),
}


@pytest.mark.parametrize("kind", CHEAP_LEVELS)
def test_no_cheap_level_hides_the_optimum(forrester_pair, kind):
    (cheap, cost), high = CHEAP_LEVELS[kind], forrester_pair[1]
    simulator = mfbo.Simulator([lambda x: cheap(high(x[0]), x[0]), lambda x: high(x[0])], [cost, 1])
    result = mfbo.minimize(simulator, [(0, 1)], budget=16, seed=0)
    assert result.fun < -5.98
    assert len(result.history) < 200
    if kind in ("constant", "unrelated", "always failing"):
        assert result.cost_by_fidelity[0] < 0.25 * result.spent


def test_a_narrow_basin_is_found_after_a_wide_one_is_mapped():
    def wells(x):
        return -np.exp(-8 * np.sum((x - 0.25) ** 2)) - 1.3 * np.exp(-60 * np.sum((x - [0.8, 0.7]) ** 2))

    assert mfbo.minimize(mfbo.Simulator([wells, wells], [0.05, 1]), SQUARE, budget=9, seed=0).fun < -1.25


@pytest.mark.parametrize(
    "acquisition",
    ["entropy", "knowledge", lambda look: np.log(look.correlation**2 + 1e-12) + 20 * (2 * look.std - look.mean),
     ExpectedImprovement, NegativeLowerConfidenceBound(model=None)],
    ids=["entropy", "knowledge", "a function", "emukit's class", "emukit's instance"],
)  # fmt: skip
def test_other_acquisitions(bowl, acquisition):
    assert mfbo.minimize(bowl, SQUARE, budget=7, seed=0, acquisition=acquisition).fun < 1.01


def test_emukit_spaces_constraints_and_user_functions():
    parameters = [ContinuousParameter("a", 0, 1), CategoricalParameter("b", OneHotEncoding(["p", "q"]))]

    def high(x):
        return (x[:, :1] - 0.7) ** 2 + x[:, 1:2]

    space = ParameterSpace(
        parameters, [LinearInequalityConstraint(np.array([[1.0, 0, 0]]), np.array([-1.0]), np.array([0.5]))]
    )
    np.testing.assert_allclose(
        mfbo.minimize(UserFunctionWrapper(high), space, budget=12, seed=0).x, [0.5, 0, 1], atol=0.02
    )
    sources = mfbo.Simulator(MultiSourceFunctionWrapper([lambda x: high(x) + 1, high]), [0.2, 1])
    assert (
        mfbo.minimize(sources, ParameterSpace([*parameters, InformationSourceParameter(2)]), budget=5, seed=0).fun
        < 1e-3
    )


def test_a_small_space_is_run_once_through_and_then_left():
    result = mfbo.minimize(lambda x: (x["n"] - 2) ** 2, {"n": mfbo.Integer(0, 4)}, budget=50, seed=0)
    assert (result.x, result.spent, result.stop_reason) == ({"n": 2}, 5, "every candidate has been run")


def test_rows_outside_the_space_inform_but_are_never_the_answer():
    x = np.linspace(-1, 2, 13) + 0.01
    result = mfbo.minimize(lambda x: x[0], [(0, 1)], budget=2, seed=0, data=mfbo.Data.from_arrays([x], [x]))
    assert result.fun == 0 and result.spent <= 2


def test_nothing_feasible_gives_no_answer():
    result = mfbo.minimize(lambda x: {"f": x[0], "g": 1 + x[1]}, SQUARE, constraints={"g": (None, 0)}, budget=8, seed=0)
    assert result.x is result.fun is result.outputs is None
    assert not result.feasible and "feasible" in repr(result)


def test_a_small_feasible_region_is_found_from_an_infeasible_start():
    def level(error):
        return lambda x: {"f": x[0], "g": np.hypot(x[0] - 0.8, x[1] - 0.2) + error}

    simulator = mfbo.Simulator([level(0.02), level(0)], [0.1, 1])
    result = mfbo.minimize(simulator, SQUARE, constraints={"g": (None, 0.06)}, budget=10, seed=0)
    assert result.history.g[:4].min() > 0.06
    assert result.outputs["g"] <= 0.06 and result.fun < 0.76


def test_undeclared_noise_does_not_make_the_luckiest_draw_the_answer(bowl):
    errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        levels = [lambda x, f=f, rng=rng: f(x) + 0.05 * rng.normal() for f in bowl.functions.values()]
        result = mfbo.minimize(mfbo.Simulator(levels, [0.2, 1]), SQUARE, budget=20, seed=seed)
        assert result.fun > result.history.query("run_fidelity == 1").y.min()
        errors.append(result.fun - bowl(result.x))
    assert abs(np.mean(errors)) < 0.035


def test_a_rough_function_is_not_taken_for_a_noisy_one():
    def rough(x):
        return (x[0] - 0.4) ** 2 + 0.03 * np.sin(300 * x[0])

    result = mfbo.minimize(rough, [(0, 1)], budget=25, seed=0)
    assert result.fun == result.history.y.min()
    assert not result.history.x0.duplicated().any()


def test_a_region_that_fails_beside_the_optimum_is_avoided(bowl):
    levels = [lambda x, f=f: np.nan if x[0] < 0.25 else f(x) for f in bowl.functions.values()]
    results = [mfbo.minimize(mfbo.Simulator(levels, [0.2, 1]), SQUARE, budget=12, seed=seed) for seed in range(4)]
    later = pd.concat([result.history.query("run_origin != 'start'") for result in results])
    assert later.query("run_status == 'failed'").run_cost.sum() < 0.15 * later.run_cost.sum()
    assert max(result.fun for result in results) < 1.002


def test_limits_on_runs_time_and_gain_each_leave_a_verified_answer(bowl):
    for limit, value in {"max_runs": 9, "max_seconds": 1.5, "tolerance": 1e-3}.items():
        result = mfbo.minimize(bowl, SQUARE, budget=1000, seed=0, **{limit: value})
        assert limit in result.stop_reason and result.spent < 500
        assert result.fun == bowl(result.x)
    assert result.fun < 1.003


@pytest.mark.parametrize("levels", [1, 2])
def test_a_huge_penalty_does_not_drown_the_objective(levels):
    def penalised(x):
        return 1e10 if x[0] + x[1] > 1.2 else (x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2

    simulator = mfbo.Simulator([penalised] * levels, [0.2, 1][-levels:])
    assert mfbo.minimize(simulator, SQUARE, budget=26 / levels, seed=0).fun < 3e-3


def test_a_constant_objective_spends_the_budget_without_fault():
    assert mfbo.minimize(mfbo.Simulator([lambda x: 0.0] * 2, [0.5, 1]), SQUARE, budget=6, seed=0).fun == 0


def test_a_result_can_be_pickled(bowl):
    result = mfbo.minimize(bowl, SQUARE, budget=3, seed=0)
    guess = result.predicted_x
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.fun, list(copy.predicted_x)) == (result.fun, list(guess))


def test_a_study_resumes_with_another_model(bowl, tmp_path):
    loop = mfbo.Loop(mfbo.tasks.Minimize(), SQUARE, bowl, budget=5, seed=0, store=tmp_path / "study.db")
    for _ in range(6):
        request = loop.ask()
        loop.tell(request, bowl(request.x, request.fidelity))
    loop.ask()
    loop.close()
    options = {"model": mfbo.models.CoKriging(), "store": tmp_path / "study.db"}
    with mfbo.Loop(mfbo.tasks.Minimize(), SQUARE, bowl, budget=5, seed=0, **options) as resumed:
        assert resumed.ask(reissue=False).id == 7


def test_undeclared_noise_in_a_pool_is_found_out():
    rng = np.random.default_rng(0)
    pool = mfbo.Pool(pd.DataFrame({"a": np.linspace(0, 1, 60)}))
    result = mfbo.minimize(lambda row: (row.a - 0.4) ** 2 + 0.1 * rng.normal(), pool, budget=30, seed=0)
    assert result.fun > result.history.y.min()
    assert abs(result.x.a - 0.4) < 0.2


def test_data_at_the_target_alone_still_leads_to_cheap_runs(bowl):
    results = []
    for seed in range(3):
        x = np.random.default_rng(seed).random((8, 2))
        data = mfbo.Data.from_arrays([x], [[bowl(row) for row in x]], levels=["fine"])
        results.append(mfbo.minimize(bowl, SQUARE, budget=4, seed=seed, data=data))
    assert all(result.cost_by_fidelity["rough"] > 0 for result in results)
    assert np.median([result.fun for result in results]) < 1.005


def test_a_level_as_dear_as_the_target_is_never_run(bowl):
    result = mfbo.minimize(mfbo.Simulator(bowl.functions, [1, 1]), SQUARE, budget=6, seed=0)
    assert result.cost_by_fidelity == {"rough": 0, "fine": 6}


@pytest.mark.parametrize(("sign", "levels"), [(1, 2), (-1, 2), (1, 1)])
def test_a_constraint_that_soars_past_its_limit_is_still_met_closely(sign, levels):
    def pipe(x, error):
        return {"size": x.sum(), "loss": sign * (1 + error) * np.sum(x**-2.0)}

    simulator = mfbo.Simulator([lambda x: pipe(x, 0.05), lambda x: pipe(x, 0)][-levels:], [0.1, 1][-levels:])
    limits = {"loss": (None, 2) if sign > 0 else (-2, None)}
    options = {"objective": "size", "constraints": limits, "budget": 20 / levels}
    assert 2 <= np.median([mfbo.minimize(simulator, [(0.1, 6)] * 2, seed=s, **options).fun for s in range(3)]) < 2.05


def test_a_continuous_fidelity_is_run_at_a_few_settings_far_apart(bowl):
    simulator = mfbo.Simulator(
        lambda x, s: bowl(x) + (1 - s) * np.sin(4 * x).sum(), lambda s: 0.01 + s, fidelities=mfbo.Real(0, 1)
    )
    result = mfbo.minimize(simulator, SQUARE, budget=4, seed=0)
    costs = np.unique(result.history.run_cost)
    assert len(costs) > 2 and (costs[1:] / costs[:-1]).min() > 2


@pytest.mark.parametrize("excess", [lambda x: float(x[0] < 0.5), lambda x: max(0.5 - x[0], 0)], ids=["flag", "clipped"])
def test_a_constraint_that_is_flat_where_it_holds(bowl, excess):
    levels = [lambda x, level=level: {"y": bowl(x, level), "excess": excess(x)} for level in ("rough", "fine")]
    limits = {"excess": (None, 0.5 * excess([0.498]))}
    result = mfbo.minimize(
        mfbo.Simulator(levels, [0.1, 1]), SQUARE, objective="y", constraints=limits, budget=8, seed=0
    )
    assert 1.039 < result.fun < 1.1
