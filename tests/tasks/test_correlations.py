"""Each task under correlated inputs, against the closed forms of a normal pair."""

import numpy as np
import pytest
from scipy import stats

import mfbo

NORMALS = {"a": stats.norm(), "b": stats.norm()}
OPTIONS = {"correlations": {("a", "b"): 0.8}, "seed": 0}
PEARSON = 2 * np.sin(np.pi * 0.8 / 6)


@pytest.mark.parametrize(("method", "budget"), [("auto", 100), ("mc", 4000), ("quadrature", 20)])
def test_integrate(method, budget):
    inputs = {"a": stats.lognorm(0.3), "b": stats.norm()}
    result = mfbo.integrate(lambda x: np.log(x["a"]) / 0.3 * x["b"], inputs, budget=budget, method=method, **OPTIONS)
    low, high = result.interval(0.999)
    assert low < PEARSON < high and high - low < 0.3
    assert result.variance().value == pytest.approx(1 + PEARSON**2, rel=0.25)
    with pytest.raises(ValueError, match="Sobol indices need independent inputs: with correlations="):
        result.sobol_indices()


def test_calibrate_learns_of_one_input_through_the_other():
    result = mfbo.calibrate(lambda x: x["a"], NORMALS, 1.0, noise_std=0.5, budget=15, **OPTIONS)
    np.testing.assert_allclose(result.samples.mean(), [0.8, 0.8 * PEARSON], atol=0.08)
    assert result.samples.b.var() == pytest.approx(1 - 0.8 * PEARSON**2, rel=0.2)


def test_emulate_weighs_its_error_by_them():
    result = mfbo.emulate(lambda x: x["a"] - x["b"], NORMALS, budget=8, model=mfbo.models.CoKriging(), **OPTIONS)
    assert result.error / result.relative_error == pytest.approx(np.sqrt(2 - 2 * PEARSON), rel=0.15)


def test_old_runs_are_no_samples_under_other_correlations(tmp_path):
    def run(budget, **options):
        return mfbo.integrate(
            np.sum, [stats.norm()] * 2, budget=budget, method="mc", store=tmp_path / "s.db", **options
        )

    run(20, correlations={("x0", "x1"): 0.5})
    for budget, other in (40, None), (60, {("x0", "x1"): 0.4}):
        result = run(budget, correlations=other)
        assert "correlations" in result.changes[-1] and len(result.history) == budget
        assert result.mean == pytest.approx(result.history["y"].tail(20).mean())
