from dataclasses import replace

import GPy
import numpy as np
import pytest

from mfbo.gp.exact import LinearPosterior
from mfbo.gp.problem import LinearProblem
from mfbo.models import CoKriging, Coregionalized
from mfbo.models.coregionalized import kronecker
from mfbo.models.coregionalized.series import series_scaling

X, NEW = np.random.default_rng(0).random((2, 40, 2))


def outputs(x):
    """Three mixtures of a rough function and a smooth one."""
    rough, smooth = np.sin(8 * x[:, 0]) * np.cos(3 * x[:, 1]), x[:, 0] + x[:, 1] ** 2
    return np.column_stack([rough + smooth, 100 * (rough - smooth), 1e-3 * (smooth - 2 * rough)])


def fitted(model, training):
    return model.fit(training, np.random.default_rng(0))


def noisy_problem(training, shared, kernel="matern52"):
    problem = Coregionalized(kernel).problem(training, series_scaling(training), shared)
    parameters = problem.prior.draw(np.random.default_rng(0))
    parameters[len(problem.covariance.prior) :] = np.linspace(-4, -1, problem.training.fidelities.count)
    return problem, parameters


@pytest.mark.parametrize("shared", [True, False])
def test_the_gradient_is_right(training_of, differences, shared):
    problem, parameters = noisy_problem(training_of([X[:9], X[9:14]], [outputs(X[:9]), outputs(X[9:14]) ** 2]), shared)
    np.testing.assert_allclose(
        problem.log_likelihood(parameters)[1], differences(problem.log_likelihood, parameters), atol=1e-4, rtol=1e-5
    )


def test_the_intrinsic_covariance_is_gpys(training_of):
    problem, parameters = noisy_problem(training_of([X[:9]], [outputs(X[:9])]), True)
    covariance, series = problem.covariance, problem.training
    weights = covariance.loading.matrix(parameters[covariance.mixing])
    inputs = GPy.kern.Matern52(2, lengthscale=np.exp(parameters[covariance.shared]), ARD=True)
    between = GPy.kern.Coregionalize(
        1, 3, rank=3, W=weights[:, :3], kappa=weights[:, 3:].diagonal() ** 2, active_dims=[2]
    )
    np.testing.assert_allclose(
        covariance.matrix(parameters, series.x, series.levels, series.x, series.levels),
        (inputs * between).K(np.column_stack([series.x, series.levels])),
        atol=1e-9,
    )


@pytest.mark.parametrize("noise_std", [np.nan, 1e-4])
def test_the_kronecker_path_equals_the_dense_one(training_of, noise_std):
    training = training_of([X[:15], X[14::-1]], [outputs(X[:15]), outputs(X[14::-1]) ** 2], noise_std)
    problem, parameters = noisy_problem(training, True)
    assert kronecker.on_a_grid(problem.training)
    quick, dense = kronecker.KroneckerPosterior(problem, parameters), LinearPosterior(problem, parameters)
    scales = problem.scaling.scales
    for answer in (
        lambda posterior: posterior.joint(NEW, range(6))[0] / scales,
        lambda posterior: posterior.joint(NEW, range(6))[1] / np.outer(scales, scales),
        lambda posterior: posterior.covariance(NEW, 1, NEW[:4], 4) / scales[1] / scales[4],
        lambda posterior: posterior.noise_variance(3),
    ):
        np.testing.assert_allclose(answer(quick), answer(dense), rtol=1e-5, atol=1e-6)
    for ours, theirs in zip(
        problem.log_likelihood(parameters), LinearProblem.log_likelihood(problem, parameters), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_with_one_noise_for_all_series_it_is_gpys_kronecker_model(training_of):
    problem, parameters = noisy_problem(training_of([X[:15]], [outputs(X[:15])]), True)
    parameters[-3:] = np.log(0.1)
    covariance, series = problem.covariance, np.arange(3.0)[:, None]
    weights = covariance.loading.matrix(parameters[covariance.mixing])
    # GPy's has no trend, but a large constant in the inputs' kernel gives each series a nearly flat one.
    inputs = GPy.kern.Matern52(2, 1, np.exp(parameters[covariance.shared]), ARD=True) + GPy.kern.Bias(2, 1e6)
    between = GPy.kern.Coregionalize(1, 3, rank=3, W=weights[:, :3], kappa=weights[:, 3:].diagonal() ** 2)
    x, y = problem.training.x[:15], problem.y.reshape(3, 15).T
    mean, variance = GPy.models.GPKroneckerGaussianRegression(x, series, y, inputs, between, 0.01).predict(NEW, series)
    ours, covariances = kronecker.KroneckerPosterior(problem, parameters).joint(NEW, range(3))
    offsets, scales = problem.scaling.at(range(3))
    np.testing.assert_allclose((ours - offsets) / scales, mean.reshape(3, -1).T, atol=1e-4)
    np.testing.assert_allclose(
        np.einsum("naa->na", covariances) / scales**2 + 0.01, variance.reshape(3, -1).T, atol=1e-4
    )


def test_the_shortcut_is_taken_only_on_a_grid(training_of):
    x = np.random.default_rng(1).random((90, 2))
    model, training = Coregionalized(restarts=1), training_of([x], [outputs(x)])
    fit = fitted(model, training)
    assert "Kronecker" in fit.notes[0]
    gap, uneven = training.y.copy(), np.linspace(0, 1e-6, 270).reshape(90, 3)
    gap[0, 0] = np.nan
    for other in (replace(training, y=gap), replace(training, noise_std=uneven)):
        dense = model.restore(other, fit.state)
        assert "Kronecker" not in dense.notes[0]
        np.testing.assert_allclose(dense.outputs[1].mean(NEW, 0), fit.outputs[1].mean(NEW, 0), atol=1.0)


def test_the_shortcut_is_accurate(training_of):
    designs, truth = np.random.default_rng(1).random((3, 90, 2)), outputs(NEW)[:, 1]
    fits = [fitted(Coregionalized(restarts=1), training_of([x], [outputs(x)])) for x in designs]
    # One design's error is that of its widest gap, and varies tenfold.
    assert np.mean([np.std(fit.outputs[1].mean(NEW, 0) - truth) for fit in fits]) < 0.03 * truth.std()


@pytest.mark.parametrize("shared", [True, False])
def test_a_sparse_output_learns_from_the_others(training_of, shared):
    y = outputs(X)
    y[6:, 2] = np.nan
    training, truth = training_of([X], [y]), outputs(NEW)[:, 2]
    together, alone = (fitted(model, training).outputs[2] for model in (Coregionalized(shared=shared), CoKriging()))
    assert np.std(together.mean(NEW, 0) - truth) < 0.25 * np.std(alone.mean(NEW, 0) - truth)


def test_unordered_sources_combine_to_give_the_target(training_of):
    first, second, target = outputs(X).T
    training = training_of([X, X[::-1], X[:6]], [first, second[::-1], target[:6]], ordered=False)
    (posterior,) = fitted(Coregionalized(), training).outputs
    assert np.std(posterior.mean(NEW, 2) - outputs(NEW)[:, 2]) < 0.15 * target.std()


@pytest.mark.parametrize("shared", [True, False])
def test_draws_are_joint_across_outputs(training_of, shared):
    fit = fitted(Coregionalized(shared=shared, restarts=1), training_of([X[:10]], [outputs(X[:10])]))
    draws = fit.sample(NEW[:2], 0, 4000, np.random.default_rng(0))[:, 0]
    mean, (covariance,) = fit.outputs[0].whole.joint(NEW[:1], [0, 1, 2])
    deviations = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(
        np.cov(((draws - mean[0]) / deviations).T), covariance / np.outer(deviations, deviations), atol=0.08
    )
    assert np.abs(np.corrcoef(draws.T)[0, 2]) > 0.5


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="rank must be at least 1"):
        Coregionalized(rank=0)
    with pytest.raises(ValueError, match="shared='yes'"):
        Coregionalized(shared="yes")
    with pytest.raises(TypeError, match="kernel must be one name"):
        Coregionalized(["rbf", "rbf"])
