import GPy
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.samples import Samples


@pytest.mark.parametrize("method", ["mc", "mfmc", "mlmc", "mlblue"])
@pytest.mark.parametrize("extras", [{}, {"sampling": "sobol"}, {"emulator": True}])
def test_every_method_finds_the_mean_within_budget(smooth, method, extras):
    result = smooth.integrate(method=method, **extras)
    assert smooth.holds(result) and result.method == method and 58 < result.spent <= 60 + 1e-9
    assert result.allocation == result.history["run_fidelity"].value_counts().reindex([0, 1], fill_value=0).to_dict()


def test_plain_monte_carlo_is_the_textbooks(smooth):
    result = smooth.integrate(method="mc")
    assert result.mean == pytest.approx(result.history["y"].mean())
    assert result.standard_error == pytest.approx(result.history["y"].sem())


def test_auto_beats_the_best_linear_estimator_and_says_how(smooth):
    result = smooth.integrate()
    assert smooth.holds(result) and result.standard_error < smooth.integrate(method="mlblue").standard_error / 20
    assert "Sobol" in result.explanation and "emulators" in repr(result)


@pytest.mark.parametrize("options", [{"method": "mlblue"}, {"emulator": False}])
def test_intervals_cover(smooth, options):
    results = [smooth.integrate(seed=seed, budget=100, **options) for seed in range(60)]
    assert np.mean([r.interval()[0] <= smooth.truth <= r.interval()[1] for r in results]) >= 0.88


def test_no_fold_is_judged_by_anything_that_has_seen_it(smooth):
    """This is what makes the estimate unbiased: spoiling one fold changes neither its weights nor its emulators."""
    result = smooth.integrate(budget=100)
    before, after = result._analysis(), Analysis(Samples(result.study, result._settings), 0)
    for runs in after.runs:
        after.tables[runs.position][2 :: after.folds] *= -7
    for k, (old, new) in enumerate(zip(before.groups, after.groups, strict=True)):
        own, other = slice(2, None, after.folds), slice(3, None, after.folds)
        assert np.array_equal(old.control.held_out[own], new.control.held_out[own])
        assert np.array_equal(old.control.expected[2], new.control.expected[2])
        assert np.array_equal(before.combination.weights[k][2], after.combination.weights[k][2])
        assert not np.array_equal(old.control.held_out[other], new.control.held_out[other])
    assert np.array_equal(before.combination.shares[:, 2], after.combination.shares[:, 2])


def test_a_known_mean_makes_a_control_variate(smooth):
    result = smooth.integrate(method="mc", known_means={0: smooth.coarse_mean})
    assert smooth.holds(result) and result.standard_error < smooth.integrate(method="mc").standard_error / 3
    assert result.allocation[0] == result.allocation[1]
    assert smooth.holds(smooth.integrate(known_means={0: smooth.coarse_mean}))


def test_many_levels_do_not_fool_a_small_pilot(smooth):
    levels = [lambda x, k=k: smooth.fine(x) + (1 / k - 1 / 20) * np.sin(k * x[:, 0]) for k in range(1, 21)]
    result = smooth.integrate(smooth.simulator(levels, np.arange(1, 21) ** 2 / 400), budget=1500, method="mlblue")
    assert (
        smooth.holds(result) and result.standard_error < smooth.integrate(budget=1500, method="mc").standard_error / 2
    )


def test_a_useless_level_gets_little(smooth):
    result = smooth.integrate(smooth.simulator([lambda x: np.sin(999 * x[:, 0]), smooth.fine]), budget=200)
    assert smooth.holds(result) and result.cost_by_fidelity[0] < 20


@pytest.mark.parametrize("method", ["auto", "mfmc", "mlmc", "mlblue"])
@pytest.mark.parametrize("budget", [1, 2.5, 7])
def test_tiny_budgets_give_an_answer(smooth, method, budget):
    result = smooth.integrate(method=method, budget=budget, **({"max_runs": 12} if budget < 6 else {}))
    low, high = result.interval(0.999)
    assert np.isfinite(result.mean) and low <= smooth.truth <= high and result.spent <= budget + 1e-9 and repr(result)


@pytest.mark.parametrize("method", ["auto", "mfmc", "mlblue"])
def test_constant_and_identical_levels(smooth, method):
    constant = smooth.integrate(smooth.simulator([smooth.fine, lambda x: np.full(len(x), 3.0)]), method=method)
    assert constant.mean == pytest.approx(3, abs=1e-12) and 0 < constant.standard_error < 1
    assert smooth.holds(smooth.integrate(smooth.simulator([smooth.fine, smooth.fine]), method=method))


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e7)])
def test_units_do_not_matter(smooth, scale, shift):
    result = smooth.integrate(smooth.simulator([smooth.coarse, lambda x: scale * smooth.fine(x) + shift]))
    assert (result.mean - shift) / scale == pytest.approx(smooth.truth, abs=1e-3)


@pytest.mark.parametrize("edge", [0.97, 0.9999])
def test_pass_or_fail_outputs_never_claim_certainty(smooth, edge):
    simulator = smooth.simulator([lambda x: x[:, 0] > edge + 0.005, lambda x: x[:, 0] > edge])
    low, high = smooth.integrate(simulator, emulator=False).interval()
    assert low < 1 - edge < high < 0.2


def test_every_kind_of_input():
    space = {
        "a": stats.gamma(2),
        "b": mfbo.Categorical(["p", "q"]),
        "c": mfbo.Integer(1, 3),
        "d": mfbo.Real(1, np.e, log=True),
        "e": 4,
        "f": (0, 5),
    }
    result = mfbo.integrate(lambda x: x["a"] + (x["b"] == "q") + x["c"] + x["d"] + x["e"], space, budget=80, seed=0)
    assert result.mean == pytest.approx(7.5 + np.e, abs=4 * result.standard_error) and result.standard_error < 0.05
    assert result.integral == 5 * result.mean and "integral" in repr(result)


def test_a_pool_is_averaged_over_its_rows():
    table = pd.DataFrame({"a": np.linspace(0, 1, 300)})
    result = mfbo.integrate(lambda row: row["a"] ** 2, mfbo.Pool(table), budget=40, seed=0)
    assert result.mean == pytest.approx((table["a"] ** 2).mean(), abs=1e-3)


def test_several_outputs_are_series_by_name(smooth):
    levels = [lambda x: {"lift": smooth.coarse(x)}, lambda x: {"lift": smooth.fine(x), "drag": -x[:, 1]}]
    result = smooth.integrate(smooth.simulator(levels))
    assert result.mean.to_dict() == pytest.approx({"lift": smooth.truth, "drag": -0.5}, abs=2e-3)
    assert (result.interval()[0] < result.mean).all() and result.variance("drag").value == pytest.approx(
        1 / 12, rel=0.01
    )
    with pytest.raises(ValueError, match="output="):
        result.variance()
    assert isinstance(smooth.integrate(smooth.simulator(levels), outputs="lift", method="mc").mean, float)


def test_data_is_a_free_level_even_if_it_is_wrong(smooth):
    x = stats.qmc.Sobol(2, rng=0).random(32)
    good, bad = (
        mfbo.Data.from_arrays([x, x], [smooth.coarse(x), y]) for y in (smooth.fine(x), 5 + np.sin(9 * x[:, 0]))
    )
    result = smooth.integrate(budget=10, data=good)
    assert smooth.holds(result) and result.standard_error < smooth.integrate(budget=10).standard_error / 3
    assert smooth.holds(smooth.integrate(budget=20, data=bad))


@pytest.mark.parametrize("kind", ["gpy", "nargp"])
def test_a_users_model_is_the_emulator(smooth, kind):
    model = mfbo.models.NARGP() if kind == "nargp" else mfbo.models.CoKriging(GPy.kern.RBF(2))
    result = smooth.integrate(budget=40, model=model)
    assert smooth.holds(result) and result.standard_error < 0.03


def test_a_continuous_fidelity_is_sampled_on_a_ladder(smooth):
    simulator = mfbo.Simulator(
        lambda x, cells: smooth.fine(x) + (1 / cells - 1 / 64) * x[:, 0],
        costs=lambda cells: cells / 64,
        fidelities=mfbo.Integer(1, 64),
        vectorized=True,
    )
    result = smooth.integrate(simulator, method="mlmc", budget=200)
    assert smooth.holds(result) and list(result.allocation) == [1, 4, 16, 64]


@pytest.mark.parametrize("options", [{}, {"method": "mlblue"}, {"method": "mlmc"}])
def test_a_tolerance_stops_early(smooth, options):
    result = smooth.integrate(budget=1e12, tolerance=0.003, **options)
    assert result.stop_reason == "the tolerance is met" and result.standard_error <= 0.003 and result.spent < 2e4
    assert smooth.holds(result)
    assert smooth.integrate(budget=80, tolerance=1e-12, **options).stop_reason == "the budget is spent"


def euler_call(x, steps, seed):
    """The path is refined by Brownian bridges, so one seed gives the same path at any number of steps."""
    rng, count = np.random.default_rng(seed), len(x["strike"])
    moves = rng.standard_normal((1, count))
    while len(moves) < steps:
        wiggle = rng.standard_normal(moves.shape) / np.sqrt(4 * len(moves))
        moves = np.vstack([moves / 2 + wiggle, moves / 2 - wiggle])
    return np.exp(-0.05) * np.maximum(100 * np.prod(1 + 0.05 / steps + 0.2 * moves, axis=0) - x["strike"], 0)


def test_multilevel_prices_a_european_call_to_a_tolerance():
    steps = [2**level for level in range(11)]
    simulator = mfbo.Simulator(euler_call, steps, fidelities=steps, vectorized=True, stochastic=True)
    results = [
        mfbo.integrate(simulator, {"strike": 100}, budget=1e9, method="mlmc", tolerance=0.1, seed=seed)
        for seed in range(50)
    ]
    assert np.sqrt(np.mean([(result.mean - 10.450584) ** 2 for result in results])) <= 1.2 * 0.1
    assert all(result.allocation[1024] == 0 and 0 < result.bias <= 0.1 / np.sqrt(2) for result in results)
    assert np.median([result.rates["beta"] for result in results]) == pytest.approx(1, abs=0.2)


def test_multilevel_balances_bias_and_error_when_the_budget_falls_short(tmp_path):
    steps = [2**level for level in range(11)]
    simulator = mfbo.Simulator(euler_call, steps, fidelities=steps, vectorized=True, stochastic=True)
    options = {"method": "mlmc", "seed": 0, "store": tmp_path / "call.db"}
    short = mfbo.integrate(simulator, {"strike": 100}, budget=1e5, tolerance=1e-4, **options)
    longer = mfbo.integrate(simulator, {"strike": 100}, budget=1e6, **options)
    for result in (short, longer):
        low, high = result.interval(0.99)
        assert result.stop_reason == "the budget is spent" and low < 10.450584 < high
        assert result.bias < 2 * result.standard_error and result.spent > 0.99 * result.study.budget
    assert longer.standard_error < short.standard_error / 2


def test_quadrature_uses_the_cheap_level_and_holds(smooth):
    result = smooth.integrate(smooth.simulator(costs=[0.2, 1]), method="quadrature", budget=10)
    assert smooth.holds(result) and result.standard_error < 0.02 and min(result.allocation.values()) >= 3
    variance = (np.e**2 - 1) / 2 - (np.e - 1) ** 2 + 4 / 45
    assert result.variance().value == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_quadrature_holds_when_a_cusp_draws_the_runs_to_the_cheap_level(seed):
    def cusp(x):
        return np.sqrt(abs(x[0] - 0.37))

    simulator = mfbo.Simulator([lambda x: 0.9 * cusp(x) + 0.05 * np.sin(4 * x[0]), cusp], [0.2, 1])
    result = mfbo.integrate(simulator, [(0, 1)], budget=15, method="quadrature", seed=seed)
    low, high = result.interval(0.95)
    assert low < (0.37**1.5 + 0.63**1.5) / 1.5 < high < low + 0.04 and result.allocation[1] >= 5


def test_three_target_runs_do_not_prove_a_close_link():
    def target(x):
        return x[0] * np.exp(0.4 * x[1]) + 2 * max(x[2] - 0.5, 0)

    simulator = mfbo.Simulator([lambda x: 0.9 * x[0] * (1 + 0.4 * x[1]) + x[2], target], [0.05, 1])
    result = mfbo.integrate(simulator, [(1, 2), stats.norm(), stats.beta(2, 2)], budget=4, seed=1)
    low, high = result.interval(0.95)
    assert result.method == "quadrature" and low < 1.5 * np.exp(0.08) + 3 / 16 < high < low + 2


def test_quadrature_stops_at_a_tolerance(smooth):
    result = smooth.integrate(smooth.simulator(costs=[0.5, 1]), method="quadrature", budget=40, tolerance=0.005)
    assert result.stop_reason == "the tolerance is met" and abs(result.mean - smooth.truth) < 0.01


def test_quadrature_with_any_kernel_and_law():
    model = mfbo.models.CoKriging(GPy.kern.RatQuad(1), restarts=1)
    result = mfbo.integrate(
        lambda x: np.cos(x[0]), [stats.laplace(0, 0.5)], budget=8, method="quadrature", model=model, seed=0
    )
    assert result.mean == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mlmcc"}, "Did you mean 'mlmc'"),
        ({"tolerance": 0}, "tolerance"),
        ({"sampling": "latin"}, "sampling"),
        ({"emulator": "yes"}, "emulator"),
        ({"known_means": {1: 0.0}}, "cheap level"),
        ({"known_means": {0: np.nan}}, "known_means"),
        ({"known_means": {0: 1.0}, "method": "mlmc"}, "known_means"),
        ({"pilot": 59}, "pilot"),
        ({"outputs": 3}, "outputs"),
        ({"acquisition": "entropy"}, "acquisition"),
        ({"method": "quadrature", "pilot": 4}, "pilot"),
        ({"tolerence": 1}, "tolerance"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(smooth, options, message):
    calls = []
    with pytest.raises((ValueError, TypeError), match=message):
        smooth.integrate(smooth.simulator([calls.append, calls.append]), **options)
    assert not calls
