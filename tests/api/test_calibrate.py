import math
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo.tasks.calibrate import CalibrationWarning
from mfbo.tasks.calibrate.chains import Chains, Trace
from mfbo.tasks.calibrate.planner import Calibrator

pytestmark = pytest.mark.filterwarnings("ignore::mfbo.tasks.calibrate.CalibrationWarning")

MATRIX = np.array([[1.0, 0.5], [-0.3, 1.0]])
OBSERVED, NOISE, PRIOR = np.array([0.8, -0.4]), 0.2, [stats.norm(), stats.norm()]
COVARIANCE = np.linalg.inv(MATRIX.T @ MATRIX / NOISE**2 + np.eye(2))
MEAN, SD = COVARIANCE @ MATRIX.T @ OBSERVED / NOISE**2, np.sqrt(COVARIANCE.diagonal())
BUDGETS = {"emulator": 8, "mlda": 1200}
both = pytest.mark.parametrize("method", BUDGETS)


def target(x):
    return x @ MATRIX.T


def biased(x):
    return 0.8 * target(x) + 0.7


def calibrate(simulator=None, **options):
    simulator = simulator or mfbo.Simulator([biased, target], [0.05, 1], vectorized=True)
    return mfbo.calibrate(simulator, PRIOR, **{"observed": OBSERVED, "noise_std": NOISE, "seed": 0} | options)


def assert_recovered(result):
    np.testing.assert_array_less(np.abs(result.samples.mean() - MEAN) / SD, 0.2)
    np.testing.assert_allclose(result.samples.std(), SD, rtol=0.15)
    assert result.converged
    assert result.spent <= result.study.budget * (1 + 1e-9)


@pytest.fixture(scope="module", params=BUDGETS)
def result(request):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    result = calibrate(budget=BUDGETS[request.param])
    assert result.method == request.param
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    return result


def test_a_linear_gaussian_posterior_is_recovered(result):
    assert_recovered(result)
    assert not result.warnings
    assert (result.history["run_fidelity"] == 0).mean() > 0.5


def test_the_result_describes_itself(result):
    table = result.summary()
    np.testing.assert_allclose(table["high"] - table["low"], 2 * 1.645 * SD, rtol=0.15)
    assert (table["r_hat"] < 1.05).all()
    assert result.to_arviz().posterior["x1"].mean() == pytest.approx(table.loc["x1", "mean"])
    np.testing.assert_allclose(result.predictions["mean"], target(MEAN), atol=0.05)
    assert "x0: 0.8" in repr(result)
    assert result.plot(truth=MEAN).shape == (2, 2)
    assert result.plot_predictions().lines
    plt.close("all")


@both
def test_both_modes_are_weighed_though_the_cheap_level_fails_on_one(method):
    simulator = mfbo.Simulator(
        [lambda x: np.where(x[:, 0] < 0, np.nan, x[:, 0] ** 2 + 0.3), lambda x: x[:, 0] ** 2],
        [0.05, 1],
        vectorized=True,
    )
    budget = {"emulator": 14, "mlda": 1500}[method]
    result = mfbo.calibrate(simulator, [stats.norm(0.3, 1)], 1.0, noise_std=0.1, budget=budget, method=method, seed=0)
    assert (result.samples["x0"] < 0).mean() == pytest.approx(1 / (1 + np.exp(0.6)), abs=0.07)
    assert "failed" in repr(result)


def test_the_emulator_finds_a_mode_that_the_cheap_level_hides():
    def exact(x):
        return np.column_stack([x[:, 0] ** 2, x[:, 1] + 0.3 * x[:, 0]])

    simulator = mfbo.Simulator([lambda x: exact(x) + 3 * (x[:, :1] < 0), exact], [0.05, 1], vectorized=True)
    result = calibrate(simulator, observed=[1, 0], noise_std=0.1, budget=30)
    assert (result.samples["x0"] < 0).mean() == pytest.approx(0.5, abs=0.07)


@both
def test_there_is_no_density_where_the_target_fails(method):
    simulator = mfbo.Simulator(lambda x: np.where(x[:, 0] > 0.5, np.nan, x[:, 0]), 1, vectorized=True)
    budget = {"emulator": 25, "mlda": 1000}[method]
    result = mfbo.calibrate(simulator, [(0, 1)], 0.5, noise_std=0.1, budget=budget, method=method, seed=0)
    assert result.samples["x0"].mean() == pytest.approx(0.5 - 0.1 * np.sqrt(2 / np.pi), abs=0.015)


@pytest.mark.parametrize(("cheap_fails", "answer"), [(True, np.nan), (False, np.nan), (True, -999), (False, 1e10)])
def test_the_emulator_finds_a_slanting_edge_of_failures(cheap_fails, answer):
    def beyond(x):
        return (x - MEAN) @ [1, 2] > 0.1

    def level(function, fails):
        return lambda x: np.where(beyond(x)[:, None] & fails, answer, function(x))

    simulator = mfbo.Simulator([level(biased, cheap_fails), level(target, True)], [0.1, 1], vectorized=True)
    samples = calibrate(simulator, budget=40).samples.to_numpy()
    exact = np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, 20000)
    assert beyond(samples).mean() < 0.03
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - exact[~beyond(exact)].mean(axis=0)) / SD, 0.15)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("code", [-999, 1e3, np.finfo(float).max])
def test_a_cheap_levels_failure_code_costs_chains_what_a_failure_does(code):
    def samples(answer):
        simulator = mfbo.Simulator(
            [lambda x: np.where(x[:, :1] > 0.9, answer, biased(x)), target], [0.05, 1], vectorized=True
        )
        return calibrate(simulator, budget=1200)

    assert_recovered(coded := samples(code))
    assert coded.summary()["ess_bulk"].min() > 0.5 * samples(np.nan).summary()["ess_bulk"].min()


@pytest.mark.parametrize(("inputs", "mirrored", "budget"), [(6, 1, 12_000), (3, 2, 8000)])
@pytest.mark.parametrize("seed", range(3))
def test_chains_weigh_equal_modes_equally(inputs, mirrored, budget, seed):
    turn = stats.ortho_group.rvs(inputs, random_state=seed)
    simulator = mfbo.Simulator(lambda x: (x @ turn) ** (1 + (np.arange(inputs) < mirrored)), 1, vectorized=True)
    result = mfbo.calibrate(simulator, [(-3, 3)] * inputs, np.ones(inputs), noise_std=0.04, budget=budget, seed=seed)
    modes = (result.samples.to_numpy() @ turn[:, :mirrored] > 0) @ 2 ** np.arange(mirrored)
    assert np.bincount(modes, minlength=2**mirrored) / len(modes) == pytest.approx(0.5**mirrored, abs=0.08)


@pytest.mark.parametrize("options", [{}, {"method": "emulator"}, {"emulator": True, "budget": 1e7}])
def test_too_many_inputs_are_refused_before_any_run(options):
    with pytest.raises(ValueError, match="100 inputs"):
        mfbo.calibrate(pytest.fail, [(0, 1)] * 100, np.zeros(100), noise_std=0.1, **{"budget": 3000} | options)


def test_stored_chains_are_read_without_a_replay(tmp_path, monkeypatch):
    result = calibrate(budget=500, emulator=False, store=tmp_path / "study.db")
    plan = next(evaluation.request.tag for evaluation in result.study.evaluations if evaluation.request.tag)
    chains = Chains(result.study, result._problem, plan)
    chains.catch_up(result.study)
    recorded, replayed = Trace.recorded(result.study, plan).states, chains.trace(result.study).states
    assert len(recorded) >= len(replayed) - 1 and np.array_equal(recorded, replayed[: len(recorded)])
    monkeypatch.delattr(Chains, "catch_up")
    loaded = mfbo.load(tmp_path / "study.db")
    assert loaded.samples.equals(result.samples) and loaded.diagnostics == result.diagnostics
    assert loaded.predictions["mean"].to_numpy() == pytest.approx(target(result.samples.to_numpy()).mean(0), abs=0.02)


def test_chains_that_cannot_be_replayed_leave_the_emulators_answer(tmp_path, monkeypatch):
    options = {"budget": 500, "emulator": False, "store": tmp_path / "study.db"}
    calibrate(**options)
    # As in a store of format 1, whose tags have no draws.
    monkeypatch.setattr(Calibrator, "_trace", lambda self, study, plan: self._chains_of(study, plan).trace(study))
    monkeypatch.setattr("mfbo.samplers.warmup.fewest_particles", lambda _: 500)
    with mfbo.Loop(
        mfbo.tasks.Calibrate(OBSERVED, NOISE, emulator=False),
        PRIOR,
        mfbo.Simulator([biased, target], [0.05, 1], vectorized=True),
        budget=500,
        seed=0,
        store=options["store"],
    ) as loop:
        result = loop.result()
    assert "cannot be rebuilt" in result.warnings[0]
    np.testing.assert_array_less(np.abs(result.samples.mean() - MEAN) / SD, 0.2)


def test_an_own_likelihood_may_be_zero_and_may_refuse_cheap_outputs():
    def log_likelihood(outputs):
        return 3 * math.log(outputs["rate"]) - outputs["rate"] if outputs["rate"] < 3 else -np.inf

    levels = [lambda x: {"rate": x["k"] - 1}, lambda x: {"rate": x["k"]}]
    simulator = mfbo.Simulator(levels, [0.05, 1], vectorized=True)
    result = mfbo.calibrate(simulator, {"k": stats.expon()}, log_likelihood=log_likelihood, budget=1500, seed=0)
    law = stats.gamma(4, scale=0.5)
    assert stats.kstest(result.samples["k"], lambda k: law.cdf(k) / law.cdf(3)).statistic < 0.07
    assert "zero density" in repr(result)


@both
def test_noise_is_inferred_from_many_outputs(method):
    times = np.linspace(0, 1, 200)
    observed = 0.7 * times + 0.1 * np.random.default_rng(0).standard_normal(200)
    simulator = mfbo.Simulator([lambda x: 0.9 * x * times + 0.1, lambda x: x * times], [0.02, 1], vectorized=True)
    table = mfbo.calibrate(simulator, [(0, 2)], observed, budget=BUDGETS[method], method=method, seed=0).summary()
    slope = observed @ times / (times @ times)
    noise = np.sqrt(np.mean((observed - slope * times) ** 2))
    np.testing.assert_allclose(table["mean"], [slope, noise], rtol=0.015)
    np.testing.assert_allclose(table["sd"], [noise / np.linalg.norm(times), noise / 20], rtol=0.15)


@both
def test_discrete_and_fixed_inputs(method):
    prior = {"n": mfbo.Integer(1, 3), "kind": mfbo.Categorical(["a", "b"]), "held": 2.0, "t": stats.norm(0, 0.5)}
    simulator = mfbo.Simulator(lambda x: x["n"] + x["held"] * (x["kind"] == "b") + x["t"], 1, vectorized=True)
    budget = {"emulator": 25, "mlda": 2000}[method]
    result = mfbo.calibrate(simulator, prior, 2.5, noise_std=0.5, budget=budget, method=method, seed=0)
    weights = stats.norm(2.5, np.sqrt(0.5)).pdf([[1, 2, 3], [3, 4, 5]])
    assert (result.samples["kind"] == "b").mean() == pytest.approx(weights[1].sum() / weights.sum(), abs=0.07)
    assert set(result.samples["n"]) == {1, 2, 3}
    assert "'a'" in repr(result)


@both
def test_a_continuous_fidelity_with_returned_costs(method):
    def simulate(x, cells):
        return mfbo.Outcome(target(x) + 1 / cells - 1 / 32, cost=len(x) * (cells / 32) ** 2)

    simulator = mfbo.Simulator(simulate, "returned", fidelities=mfbo.Integer(4, 32), target=32, vectorized=True)
    assert_recovered(calibrate(simulator, budget=BUDGETS[method], method=method))


def test_an_emulator_leads_chains_when_the_budget_is_small():
    result = calibrate(budget=350, method="mlda")
    assert result.diagnostics["route"] == ["emulator", 1]
    assert result.summary()["ess_bulk"].min() > 170
    assert_recovered(result)


def test_data_replaces_the_start():
    x = np.random.default_rng(0).standard_normal((700, 2))
    result = calibrate(budget=2, data=mfbo.Data.from_arrays([x, x[:6]], [biased(x), target(x[:6])]))
    assert "start" not in set(result.history["run_origin"])
    assert_recovered(result)


def counted(calls):
    return mfbo.Simulator([lambda x, f=f: calls.append(1) or f(x) for f in (biased, target)], [0.25, 1])


@pytest.mark.parametrize(("method", "budget", "crash"), [("emulator", 7, 9), ("mlda", 120, 90)])
def test_a_store_resumes_after_a_crash_and_a_larger_budget_extends(tmp_path, method, budget, crash):
    def interrupt(_):
        if len(calls) == crash:
            raise KeyboardInterrupt

    options, calls = {"method": method, "store": tmp_path / "study.db"}, []
    with pytest.raises(KeyboardInterrupt):
        calibrate(counted(calls), budget=budget, callback=interrupt, **options)
    resumed = calibrate(counted(calls), budget=budget, **options)
    pd.testing.assert_frame_equal(resumed.samples, calibrate(counted([]), budget=budget, method=method).samples)
    longer = calibrate(counted(calls), budget=2 * budget, **options)
    assert len(calls) == len(longer.history) > len(resumed.history)
    assert sum("first" in (evaluation.request.tag or ()) for evaluation in longer.study.evaluations) == (
        method == "mlda"
    )


def test_auto_moves_on_to_chains_when_the_budget_grows(tmp_path):
    assert calibrate(budget=6, store=tmp_path / "study.db").method == "emulator"
    longer = calibrate(budget=450, store=tmp_path / "study.db")
    assert longer.method == "mlda"
    assert_recovered(longer)


def test_chains_that_cannot_be_replayed_begin_again(tmp_path, caplog):
    simulator = mfbo.Simulator([biased, target], [0.01, 1], vectorized=True)
    for budget, centre in ((300, -1), (1200, 1)):
        options = {"observed": None, "noise_std": None, "budget": budget, "store": tmp_path / "study.db"}
        result = calibrate(simulator, log_likelihood=lambda y, at=centre: -50 * (y[0] - at) ** 2, **options)
    assert "new ones begin" in caplog.text
    assert target(result.samples.to_numpy())[:, 0].mean() == pytest.approx(1, abs=0.05)


def test_chains_do_not_depend_on_the_workers():
    options = {"budget": 500, "method": "mlda", "emulator": False}
    simulator = mfbo.Simulator([biased, target], [0.1, 1])
    with ThreadPoolExecutor(4) as executor:
        parallel = calibrate(simulator, executor=executor, **options)
        assert_recovered(calibrate(simulator, executor=executor, budget=10))
    assert len(parallel.samples)
    pd.testing.assert_frame_equal(parallel.samples, calibrate(simulator, **options).samples)


def test_a_short_chains_interval_lies_beyond_its_own_quantiles():
    result = calibrate(budget=450, method="mlda", emulator=False)
    table = result.summary(0.95)
    for name, column in result.samples.items():
        count = table.loc[name, ["ess_bulk", "ess_tail"]].min()
        assert table.loc[name, "low"] == pytest.approx(column.quantile(max(0.025 - 1 / count, 0)), abs=2e-3)
        assert table.loc[name, "high"] >= column.quantile(0.975)


def test_a_result_is_not_changed_by_later_runs():
    seen = []
    final = calibrate(budget=600, method="mlda", emulator=False, callback=seen.append)
    assert 0 < len(seen[-20].samples) < len(final.samples)
    assert seen[0].samples.empty


@pytest.mark.parametrize(("method", "budget"), [("emulator", 60), ("mlda", 5000)])
def test_a_tolerance_stops_early(method, budget):
    result = calibrate(budget=budget, method=method, tolerance=0.05)
    assert result.stop_reason == "the tolerance was reached"
    assert result.spent < budget / 3
    assert_recovered(result)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": 2}, "emulator is too uncertain"),
        ({"budget": 20, "method": "mlda"}, "chains have not converged"),
        ({"budget": 20, "emulator": False}, "no samples"),
        ({"budget": 8, "simulator": lambda x: x[[0, 0]], "observed": [1, -1]}, "misses the measurements"),
    ],
)
def test_it_says_when_not_to_trust_it(options, words):
    with pytest.warns(CalibrationWarning, match=words):
        result = calibrate(**options)
    assert "warning" in repr(result)
    assert len(result.summary()) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"observed": None}, "observed must be given"),
        ({"observed": [1, np.nan]}, "observed must be finite"),
        ({"observed": "high"}, "observed must be a real number"),
        ({"observed": {}}, "no measurement"),
        ({"observed": np.eye(2)}, "flatten"),
        ({"observed": 1.0, "noise_std": None}, "cannot be inferred"),
        ({"noise_std": 0}, "noise_std must be positive"),
        ({"noise_std": [1, 2, 3]}, "one for each of the 2"),
        ({"noise_std": stats.norm()}, "negative values"),
        ({"observed": {"a": 1, "b": 2}, "noise_std": {"a": 1}}, "lacks 'b'"),
        ({"observed": {"well": 1}, "noise_std": {"wel": 1}}, "Did you mean 'well'"),
        ({"noise_covariance": np.eye(2)}, "keep one"),
        ({"noise_std": None, "noise_covariance": [[1, 2], [2, 1]]}, "positive definite"),
        ({"discrepancy": -1}, "discrepancy must be positive"),
        ({"discrepancy": True}, "discrepancy must be a real number"),
        ({"log_likelihood": sum}, "would be ignored"),
        ({"log_likelihood": sum, "observed": None, "noise_std": None, "method": "emulator"}, "mlda"),
        ({"method": "mcmc"}, "is not known"),
        ({"tolerance": 2}, "use less"),
        ({"chains": 1}, "at least 2"),
        ({"acquisition": "ei"}, "for optimisation"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(options, words):
    calls = []
    with pytest.raises((ValueError, TypeError), match=words):
        calibrate(counted(calls), budget=10, **options)
    assert not calls


@pytest.mark.parametrize("observed", [[1, 2, 3], 1.0, {"flow": 1}])
def test_measurements_that_do_not_match_the_outputs_cost_one_cheap_run(observed):
    calls = []
    with pytest.raises(ValueError, match="observed"):
        calibrate(counted(calls), budget=10, observed=observed)
    assert len(calls) == 1
