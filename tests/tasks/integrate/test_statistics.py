import numpy as np
import pytest
from scipy import stats

import mfbo

#: The target is a + 2 b of standard normal inputs.
LAW = stats.norm(0, np.sqrt(5))


def linear(**options):
    levels = [lambda x: 3 - x[:, 0] - 1.7 * x[:, 1], lambda x: x[:, 0] + 2 * x[:, 1]]
    simulator = mfbo.Simulator(levels, [0.1, 1], vectorized=True)
    return mfbo.integrate(simulator, [stats.norm()] * 2, seed=0, **options)


@pytest.mark.parametrize(
    "options", [{"budget": 100}, {"budget": 2000, "method": "mfmc"}, {"budget": 2000, "method": "mlmc"}]
)
def test_variance_exceedance_and_quantile(options):
    result = linear(**options)
    for found, truth in [
        (result.variance(), 5),
        (result.exceedance(2), LAW.sf(2)),
        (result.quantile(0.9), LAW.ppf(0.9)),
    ]:
        low, high = found.interval(0.999)
        assert low <= truth <= high and float(found) == pytest.approx(truth, rel=0.12)


def test_an_event_that_no_run_showed_is_not_ruled_out():
    result = linear(budget=100, method="mc")
    assert result.exceedance(50).value == 0 and result.exceedance(50).interval()[1] > 0.02
    assert result.quantile(0.9999).interval()[1] == np.inf


@pytest.mark.parametrize("options", [{"budget": 250}, {"budget": 60, "method": "mc"}])
def test_sobol_indices_of_the_ishigami_function(options):
    def ishigami(x):
        return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2

    table = mfbo.integrate(
        mfbo.Simulator(ishigami, 1, vectorized=True), [(-np.pi, np.pi)] * 3, seed=0, **options
    ).sobol_indices()
    for kind, truth in {"first": [0.3139, 0.4424, 0], "total": [0.5576, 0.4424, 0.2437]}.items():
        assert (table[f"{kind}_low"] <= truth).all() and (table[f"{kind}_high"] >= truth).all()
        # Sixty runs make a poor emulator, and all that is asked of it is an interval that admits so.
        assert options["budget"] == 60 or table[kind].tolist() == pytest.approx(truth, abs=0.04)


def test_plots_and_the_emulator():
    result = linear(budget=40)
    bars, errors = result.plot()
    assert [bar.get_width() for bar in bars.patches] == pytest.approx(list(result.cost_by_fidelity.values()))
    assert errors.lines[0].get_xydata()[-1] == pytest.approx([result.spent, result.standard_error])
    assert result.emulator.predict([[1, 1]]).mean == pytest.approx(3, abs=0.05)


def test_the_variance_allows_for_a_tail_that_the_targets_few_runs_missed():
    def target(x):
        return x[:, 0] * np.exp(0.4 * x[:, 1]) + 2 * np.maximum(x[:, 2] - 0.5, 0)

    simulator = mfbo.Simulator(
        [lambda x: 0.9 * x[:, 0] * (1 + 0.4 * x[:, 1]) + x[:, 2], target], [0.05, 1], vectorized=True
    )
    inputs = [stats.uniform(1, 1), stats.norm(), stats.beta(2, 2)]
    truth = 7 / 3 * np.exp(0.32) - 9 / 4 * np.exp(0.16) + 1 / 10 - (3 / 16) ** 2
    results = [mfbo.integrate(simulator, inputs, budget=20, seed=seed) for seed in range(10)]
    low, high = np.array([result.variance().interval(0.95) for result in results]).T
    assert np.mean((low < truth) & (truth < high)) >= 0.8 and np.median(high) < 1.5


def test_a_good_emulator_bounds_a_tail_just_beyond_the_runs_and_reliability_is_named_further_out():
    result = linear(budget=30, method="mc", emulator=True)
    for found, truth in [(result.quantile(0.99), LAW.ppf(0.99)), (result.exceedance(LAW.isf(0.01)), 0.01)]:
        low, high = found.interval(0.999)
        assert 0.6 * truth < low <= truth <= high < 1.4 * truth and "reliability" not in str(found)
    far = result.exceedance(LAW.isf(1e-4))
    assert far.value == pytest.approx(1e-4, rel=0.5) and far.interval()[1] > 0.02 and "mfbo.reliability" in str(far)


def test_a_poor_emulator_is_not_asked_about_tails():
    result = mfbo.integrate(
        lambda x: np.sin(300 * x[0] * x[1]), [(0, 1)] * 2, budget=30, method="mc", emulator=True, seed=0
    )
    assert result.quantile(0.99).interval()[1] == np.inf and "mfbo.reliability" in str(result.quantile(0.99))
