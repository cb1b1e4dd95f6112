import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.tasks.calibrate.problem import Problem
from mfbo.tasks.calibrate.surrogate import CalibrationSurrogate


@pytest.mark.parametrize("noise_std", [0.1, stats.lognorm(1, scale=0.1)])
def test_the_emulators_variance_joins_the_noise_in_the_likelihood(noise_std):
    times, x = np.linspace(0, 1, 12), np.array([[0.1], [0.35], [0.9]])
    observed = np.sin(2 * times) + np.random.default_rng(0).normal(0, 0.1, 12)
    task = mfbo.tasks.Calibrate(observed, noise_std)
    study = mfbo.Loop(
        task, [(0, 1)], 1, budget=5, seed=0, data=mfbo.Data.from_arrays([x], [np.sin(4 * x * times)])
    ).study
    problem = Problem(study.space, task._likelihood)
    surrogate, z = CalibrationSurrogate(study, problem), np.random.default_rng(1).standard_normal((8, problem.dim))
    basis = surrogate.components.basis
    noises = np.broadcast_to(task._likelihood.variances(z) + surrogate.components.remainder, (8, 12))
    means, variances = surrogate.predicted(problem.features(z))
    expected = [
        stats.multivariate_normal(surrogate.residuals(mean), np.diag(noise) + basis * variance @ basis.T).logpdf(0)
        for mean, variance, noise in zip(*surrogate.components.bounded(means, variances), noises, strict=True)
    ]
    np.testing.assert_allclose(surrogate.log_likelihood(z) - 6 * np.log(2 * np.pi), expected, atol=1e-6)


def test_far_from_its_runs_an_emulator_cannot_explain_the_noise_away():
    times, x = np.linspace(0, 1, 400), np.linspace(-1, 1, 7)[:, None]
    task = mfbo.tasks.Calibrate(np.random.default_rng(0).normal(0, 0.1, 400), 0.1)
    data = mfbo.Data.from_arrays([x], [np.sin(3 * x * times)])
    study = mfbo.Loop(task, [stats.norm()], 1, budget=5, seed=0, data=data).study
    components = CalibrationSurrogate(study, Problem(study.space, task._likelihood)).components
    count = components.basis.shape[1]
    for mean, variance in [(0.0, 0.0), (20.0, 1e6)]:
        means, variances = components.bounded(np.full((1, count), mean), np.full((1, count), variance))
        assert means[0, -1] ** 2 / (1 + variances[0, -1]) > stats.chi2.ppf(1e-3, 400 - count)
