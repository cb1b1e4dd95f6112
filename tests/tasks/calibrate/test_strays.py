"""A narrow posterior under a wide prior, whose tails the emulator has hardly seen."""

import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.tasks.calibrate import CalibrationWarning, estimates

TIMES, NOISE, RATE = np.linspace(0.2, 3, 10), 0.03, stats.lognorm(0.5)
OBSERVED = 2 * np.exp(-0.8 * TIMES) + np.random.default_rng(0).normal(0, NOISE, 10)


def coarse(x):
    return x[:, :1] * (1 + x[:, 1:] * TIMES / 2) ** -2


def fine(x):
    return x[:, :1] * np.exp(-x[:, 1:] * TIMES)


def calibrate(seed):
    simulator = mfbo.Simulator([coarse, fine], [1, 50], vectorized=True)
    return mfbo.calibrate(simulator, [(0, 5), RATE], OBSERVED, noise_std=NOISE, budget=500, seed=seed)


@pytest.mark.parametrize("seed", [0, 1, 12, 14])
def test_the_standard_deviations_are_those_on_a_grid(seed):
    x = np.stack(np.meshgrid(np.linspace(1.7, 2.3, 100), np.linspace(0.65, 0.95, 100)), -1).reshape(-1, 2)
    weights = stats.norm.pdf(fine(x), OBSERVED, NOISE).prod(axis=1) * RATE.pdf(x[:, 1])
    result = calibrate(seed)
    np.testing.assert_allclose(result.summary()["sd"], np.sqrt(np.cov(x.T, aweights=weights).diagonal()), rtol=0.2)
    assert result.converged


def test_too_many_to_leave_out_are_a_warning_though_the_means_hardly_move(monkeypatch):
    sample = estimates._without_strays

    def with_strays(surrogate, rng):
        draws = sample(surrogate, rng)
        far = rng.random(draws.shape[:2]) < 0.025
        draws[far] = rng.normal([0, 4], 0.3, (far.sum(), 2))
        return draws

    monkeypatch.setattr(estimates, "_without_strays", with_strays)
    with pytest.warns(CalibrationWarning, match="makes a standard deviation .* times as large"):
        assert not calibrate(0).converged
