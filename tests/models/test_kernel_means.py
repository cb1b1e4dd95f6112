import GPy
import numpy as np
import pytest
from emukit.model_wrappers.gpy_quadrature_wrappers import RBFGPy
from emukit.quadrature.kernels import QuadratureRBFLebesgueMeasure
from emukit.quadrature.measures import LebesgueMeasure
from scipy import stats

import mfbo
from mfbo.acquisition.quadrature import variance_fall
from mfbo.fidelities import Fidelities
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.training import Training
from mfbo.models.kernel_means import SPREAD, ExactIntegral, Measure, SampledIntegral, with_normal_scores
from mfbo.models.smoother import Smoothed, Smoother, Trend, learn_kernel
from mfbo.space import as_space

MIXED = [(0, 2), stats.lognorm(0.5), mfbo.Categorical(["a", "b", "c"]), stats.poisson(2), 1.0]


def fitted(definition, kernel):
    space, rng = with_normal_scores(as_space(definition)), np.random.default_rng(0)
    x, levels = space.features(space.sample(26, rng)), np.repeat([0.0, 1.0], [18, 8])
    y = np.sin(3 * x.sum(axis=1)) * (1 + levels) + levels * x[:, 0] ** 2
    training = Training(x, levels, y[:, None], np.full((26, 1), np.nan), Fidelities((0, 1)), space)
    return Measure(space), mfbo.models.CoKriging(kernel, restarts=1).fit_output(training, rng, None)


def test_squared_exponential_means_match_emukit():
    measure, posterior = fitted([(0, 1), (3, 5)], "rbf")
    lengths = np.exp(posterior.kernel[posterior.problem.covariance.slices[0]])
    kernel = RBFGPy(GPy.kern.RBF(2, lengthscale=lengths, ARD=True))
    oracle = QuadratureRBFLebesgueMeasure(kernel, LebesgueMeasure.from_bounds([(0, 1)] * 2))
    x = np.random.default_rng(1).random((5, 2))
    assert measure.latent_means(posterior, x)[:, 0] == pytest.approx(oracle.qK(x)[0], rel=1e-12)
    assert measure.latent_means(posterior, None)[0, 0] == pytest.approx(oracle.qKq(), rel=1e-12)


@pytest.mark.parametrize("kernel", ["matern32", "matern52"])
def test_matern_means_match_gauss_legendre(kernel):
    measure, posterior = fitted([(0, 1)], kernel)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    covariance = posterior.problem.covariance
    row = covariance.latents[0].matrix(
        posterior.kernel[covariance.slices[0]], np.zeros((1, 1)), (nodes[:, None] + 1) / 2
    )
    assert measure.latent_means(posterior, np.zeros((1, 1)))[0, 0] == pytest.approx(row[0] @ weights / 2, rel=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "matern52"])
def test_exact_integrals_match_sampled_ones_on_mixed_inputs(kernel):
    measure, posterior = fitted(MIXED, kernel)
    exact = measure.integral(posterior, 1, np.random.default_rng(0))
    sampled = SampledIntegral(measure, posterior, 1, np.random.default_rng(0))
    assert isinstance(exact, ExactIntegral)
    assert exact.mean == pytest.approx(sampled.mean, abs=5 * sampled.numerical_error)
    assert exact.variance == pytest.approx(sampled.variance, rel=0.05)


def test_the_gain_is_the_fall_in_variance():
    measure, posterior = fitted(MIXED, "matern52")
    rng = np.random.default_rng(2)
    x, integral = measure.nodes(1, rng), measure.integral(posterior, 1, rng)
    after = [measure.integral(posterior.condition(x, np.array([level])), 1, rng).variance for level in (0.0, 1.0)]
    assert variance_fall(posterior, integral, x, [0, 1], 1)[0] == pytest.approx(
        integral.variance - np.array(after), rel=1e-4
    )


@pytest.mark.parametrize("with_trend", [False, True])
def test_a_smoothers_left_out_predictions_are_real_refits(with_trend):
    (measure, earlier), rng = fitted([(0, 1)] * 2, "rbf"), np.random.default_rng(0)
    x = rng.random((15, 2))
    y = np.column_stack([np.sin(6 * x[:, 0]), 100 + np.abs(x[:, 1] - 0.4)])
    mode = learn_kernel(mfbo.models.CoKriging("auto", 1), measure.space, x, y[:, 1], y[:, :1], 1.0, rng)
    smoother = Smoother(mode, measure, x, Trend(earlier, 1) if with_trend else None)
    without = Smoothed(smoother, np.arange(15) != 4, y)
    assert Smoothed(smoother, np.ones(15, bool), y).left_out[4] == pytest.approx(without.predict(x[4:5])[0], abs=1e-4)
    averaged = without.predict(measure.nodes(2**14, rng)).mean(axis=0)
    assert smoother.mean_regressors(rng) @ without.coefficients == pytest.approx(averaged, abs=1e-3)


def test_a_smoother_is_the_shared_gaussian_process():
    measure, rng = Measure(as_space([(0, 1)] * 2)), np.random.default_rng(0)
    x, new = rng.random((15, 2)), rng.random((5, 2))
    y = 40 * np.sin(6 * x[:, 0]) * x[:, 1]
    model = mfbo.models.CoKriging("matern52", 1)
    mode = learn_kernel(model, measure.space, x, y, x[:, :0], 1.0, rng)
    posterior = LinearPosterior(model.problem(mode.problem.training, mode.problem.scaling), mode.parameters)
    fit, (mean, variance) = (
        Smoothed(Smoother(mode, measure, x), np.ones(15, bool), y[:, None]),
        posterior.moments(new, 0),
    )
    assert fit.predict(new)[:, 0] == pytest.approx(mean, abs=1e-4)
    assert fit.deviations(new) ** 2 == pytest.approx(variance + posterior.noise_variance(0), rel=1e-4)


def test_wide_nodes_reach_a_far_tail_with_the_right_weight():
    measure = Measure(as_space([stats.norm()] * 2))
    x, weights = measure.wide_nodes(2**13, 4.0, np.random.default_rng(0))
    assert weights @ (x[:, 0] > 0.5 + 4 * SPREAD) == pytest.approx(stats.norm.sf(4), rel=0.1)
