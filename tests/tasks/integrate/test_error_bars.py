"""What the runs have not seen: tails, rare events, and inputs far from the earlier runs."""

import numpy as np
import pytest
from scipy import special, stats

import mfbo


def alone(function):
    return mfbo.Simulator(function, 1, vectorized=True)


def holds(found, truth):
    low, high = found.interval(0.95)
    return low <= truth <= high


@pytest.mark.parametrize(
    ("function", "distribution", "truth"),
    [(lambda x: -x[:, 0], stats.lognorm(0.8), -np.exp(0.32)), (lambda x: x[:, 0] ** 4, stats.norm(), 3)],
    ids=["log-normal", "fourth power"],
)
def test_an_emulators_error_beyond_the_last_run_is_allowed_for(function, distribution, truth):
    results = [mfbo.integrate(alone(function), [distribution], budget=64, seed=seed) for seed in range(30)]
    assert np.mean([holds(result, truth) for result in results]) >= 0.8
    assert np.median([result.standard_error for result in results]) < 0.03 * abs(truth)


def test_a_skewed_outputs_interval_reaches_further_on_the_side_of_its_tail():
    result = mfbo.integrate(alone(lambda x: x[:, 0]), [stats.lognorm(1)], budget=100, method="mc", seed=0)
    low, high = result.interval()
    assert high - result.mean > 1.1 * (result.mean - low)


RARE = {
    "survival": (lambda u: 1.0 * (u < 0.996), 0.996, 1e-3),
    "a fee": (lambda u: np.where(u < 0.996, 250.0, 0.0), 249, 0.3),
    "far larger than its usual value": (lambda u: np.where(u < 0.996, 0.01, 50.0), 0.20996, 0.05),
    "rounding": (lambda u: (0.1 + u - u) * (u < 0.996), 0.0996, 1e-4),
    "a soft edge": (lambda u: special.expit((0.996 - u) / 3e-4), 0.996, 1e-3),
    "a narrow peak": (lambda u: np.exp(-(((u - 0.4) / 0.001) ** 2)), np.pi**0.5 / 1000, 1e-3),
}


@pytest.mark.parametrize("name", RARE)
@pytest.mark.parametrize("options", [{"emulator": False}, {"method": "mc"}], ids=["sobol", "independent"])
def test_an_output_that_has_hardly_moved_does_not_meet_a_tolerance(name, options):
    function, truth, tolerance = RARE[name]
    for seed in range(3):
        result = mfbo.integrate(
            alone(lambda x: function(x[:, 0])), [(0, 1)], budget=1e5, tolerance=tolerance, seed=seed, **options
        )
        assert result.stop_reason == "the tolerance is met" and abs(result.mean - truth) < 4 * tolerance


def test_multilevel_sampling_does_not_stop_before_a_rare_event():
    simulator = mfbo.Simulator([lambda x: 1.0 * (x[:, 0] < 0.998)] * 4, [1, 2, 4, 8], vectorized=True)
    for seed in range(3):
        result = mfbo.integrate(simulator, [(0, 1)], budget=1e7, tolerance=5e-4, method="mlmc", seed=seed)
        assert result.mean == pytest.approx(0.998, abs=1.5e-3) and 0 < result.standard_error <= 5e-4


def test_a_constant_meets_its_tolerance_in_the_end():
    result = mfbo.integrate(alone(lambda x: np.full(len(x), 7.0)), [(0, 1)], budget=1e6, tolerance=0.1, method="mc")
    assert result.mean == 7 and result.stop_reason == "the tolerance is met" and result.spent < 3e4


@pytest.mark.parametrize("budget", [5, 40])
def test_equal_runs_rule_out_no_event(budget):
    result = mfbo.integrate(alone(lambda x: 5.0 * (x[:, 0] < 0.9999)), [(0, 1)], budget=budget, seed=0)
    assert holds(result, 4.9995) and result.standard_error > 5 / budget
    assert holds(result.exceedance(2), 0.9999) and holds(result.quantile(1e-5), 0)


def test_a_quantile_that_is_a_recurring_value_is_hit_exactly():
    found = mfbo.integrate(alone(lambda x: x[:, 0]), [stats.poisson(2)], budget=500, method="mc", seed=0).quantile(0.55)
    assert found.value == 2 and found.interval() == (2, 2)


def test_far_quantiles_after_quadrature_are_estimated_but_not_bounded():
    result = mfbo.integrate(lambda x: x[0] - 2 * x[1], [stats.norm()] * 2, budget=14, method="quadrature", seed=0)
    truth = stats.norm(0, 5**0.5).ppf
    far, near = result.quantile(1e-5), result.quantile(0.99)
    assert far.value == pytest.approx(truth(1e-5), rel=0.15) and far.interval()[0] == -np.inf
    assert holds(far, truth(1e-5)) and holds(near, truth(0.99)) and near.standard_error < 0.3


@pytest.mark.parametrize("budget", [5, 30])
def test_runs_from_a_wider_study_do_no_harm(budget):
    def target(x):
        return np.sin(x[:, 0]) * x[:, 1] + 30 * special.expit(8 * (1 - x[:, 0]))

    simulator = mfbo.Simulator([lambda x: 1.1 * target(x) + x[:, 1], target], [0.3, 1], vectorized=True)
    x, inputs = 4 * np.random.default_rng(0).random((30, 2)), [stats.norm(3, 0.05)] * 2
    data = mfbo.Data.from_arrays([x, x[:10]], [1.1 * target(x) + x[:, 1], target(x[:10])])
    errors = [mfbo.integrate(simulator, inputs, budget=budget, data=own, seed=0).standard_error for own in (None, data)]
    assert errors[1] <= 1.3 * errors[0]


def field(x):
    return x[..., :1] ** np.linspace(1, 2, 300)


@pytest.mark.parametrize("budget", [5, 64])
def test_a_field_of_outputs_is_sampled(budget):
    result = mfbo.integrate(field, [(0, 1)], budget=budget, seed=0)
    assert result.method == "mc"
    assert (np.abs(result.mean - 1 / np.linspace(2, 3, 300)) < 4 * result.standard_error).all()


def test_quadrature_refuses_a_field_of_outputs():
    with pytest.raises(ValueError, match="at most 256 outputs, not 300"):
        mfbo.integrate(field, [(0, 1)], budget=10, method="quadrature")
