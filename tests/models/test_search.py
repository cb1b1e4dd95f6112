"""The optimiser's model, against dense Gaussian algebra and importance sampling."""

import json

import GPy
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import mfbo
from mfbo.fidelities import Fidelities
from mfbo.gp.kernels import Nugget, Stationary
from mfbo.models import Training
from mfbo.models.search import SearchModel, links, model
from mfbo.models.search.evidence import Evidence, sample
from mfbo.models.search.guide import Sites
from mfbo.models.search.oblique import Oblique
from mfbo.models.search.separable import Separable, terms
from mfbo.models.search.skew import warps
from mfbo.space import as_space


def training_of(xs, ys, space=None):
    y = np.concatenate(ys)[:, None]
    levels = np.repeat(np.arange(len(xs), dtype=float), [len(x) for x in xs])
    x = np.vstack(xs)
    return Training(
        x,
        levels,
        y,
        np.full_like(y, np.nan),
        Fidelities(tuple(range(len(xs)))),
        space or as_space([(0, 1)] * x.shape[1]),
    )


def fitted(training, **options):
    return SearchModel(**options).fit(training, np.random.default_rng(0))


@pytest.fixture
def training():
    rng = np.random.default_rng(0)
    xs = [rng.random((10, 2)), rng.random((4, 2))]
    return training_of(xs, [np.sin(5 * xs[0]).sum(axis=1), 3 * np.sin(5 * xs[1]).sum(axis=1) + xs[1][:, 0] ** 2])


def test_each_component_is_a_gaussian_process_conditioned_on_the_targets_runs(training):
    posterior, x = fitted(training).outputs[0], np.random.default_rng(1).random((5, 2))
    points = np.vstack([posterior.x, x])
    mean, covariance = posterior.lower.mean(points, 0), posterior.lower.covariance(points, 0, points, 0)
    (means, covariances), sites = posterior.components(x, [1]), posterior.guide.sites(points)
    for k, scale in enumerate(posterior.scales):
        rho = scale * posterior.links.shared[k] / posterior.guide.spread
        prior = rho**2 * covariance + scale**2 * (posterior.links.matrix(sites, sites)[k] + links.CONSTANT)
        weights = np.linalg.solve(prior[:4, :4] + scale**2 * posterior.links.noise[k] * np.eye(4), prior[:4, 4:])
        gaps = posterior.y[k] - rho * mean[:4]
        np.testing.assert_allclose(
            means[k, :, 0], rho * mean[4:] + gaps.mean() + (gaps - gaps.mean()) @ weights, atol=1e-4
        )
        np.testing.assert_allclose(covariances[k, :, 0, 0], np.diag(prior[4:, 4:] - prior[4:, :4] @ weights), rtol=1e-3)


def test_means_covariances_and_the_restored_fit_agree(training):
    fit, x = fitted(training, warp=True), np.random.default_rng(1).random((5, 2))
    posterior = fit.outputs[0]
    mean, covariance = posterior.joint(x, [0, 1])
    np.testing.assert_allclose(posterior.mean(x, 1), mean[:, 1], atol=1e-8)
    for a, b in [(0, 0), (0, 1), (1, 1)]:
        np.testing.assert_allclose(np.diag(posterior.covariance(x, a, x, b)), covariance[:, a, b], rtol=1e-6)
    restored = SearchModel(True).restore(training, json.loads(json.dumps(fit.state))).outputs[0]
    np.testing.assert_array_equal(restored.joint(x, [0, 1])[1], covariance)


def test_a_pending_run_removes_variance_but_moves_no_mean(training):
    posterior, x = fitted(training).outputs[0], np.array([[0.5, 0.5], [0.9, 0.1]])
    before, after = posterior.components(x, [1]), posterior.condition(x[:1], np.array([1.0])).components(x, [1])
    np.testing.assert_allclose(after[0], before[0], atol=1e-6)
    assert np.median(after[1][:, 0] / before[1][:, 0]) < 1e-3


def test_the_sampler_agrees_with_importance_sampling():
    rng, below = np.random.default_rng(0), np.array([-1.0, 0.2, 1.1, -0.4])
    sites = Sites(np.array([[0.1], [0.4], [0.7], [0.9]]), below, np.array([[1.0], [1.2], [-0.3], [-1.2]]), below)
    evidence = Evidence(
        below + [0.3, -0.5, 0.2, 0.6],
        links.Below(sites, 1e-4 * np.eye(4), np.zeros(1), 0.0),
        links.LinkFamily(np.zeros(1, int), 1.0, noisy=True, nugget=False, warped=True),
    )
    draws = rng.standard_normal((40_000, links.SHARED + 1))
    expected = special.softmax(evidence.log_likelihood(draws)) @ evidence.links(draws).own
    sampled, _ = sample(evidence, draws[:500], np.zeros(500), 60, rng)
    assert evidence.links(sampled).own.mean() == pytest.approx(expected, abs=0.04)
    assert abs(evidence.links(draws).own.mean() - expected) > 0.1


def test_each_link_is_a_whole_gpy_model_that_predicts_as_its_component_does(training):
    posterior, x = fitted(training, warp=True).outputs[0], np.random.default_rng(1).random((5, 2))
    (lower, *targets), (means, covariances) = posterior.gp, posterior.components(x, [1])
    X = np.column_stack([x, posterior.lower.mean(x, 0), np.zeros(5)])
    for k, (gp, scale) in enumerate(zip(targets, posterior.scales, strict=True)):
        mean, variance = gp.predict_noiseless(X)
        np.testing.assert_allclose(scale * mean[:, 0], means[k, :, 0], atol=0.01)
        np.testing.assert_allclose(scale**2 * variance[:, 0], covariances[k, :, 0, 0], rtol=0.01)
    for gp, points in (lower, X[:, [0, 1, 3]]), (targets[0], X):
        assert gp.checkgrad(step=1e-4, tolerance=1e-2)
        low, high = gp.predict_quantiles(points, (0.1, 99.9))
        assert np.mean((low < (draws := gp.posterior_samples_f(points, 50)[:, 0])) & (draws < high)) > 0.9
        step = 1e-5 * np.eye(points.shape[1])[0]
        slope = (gp.predict(points + step)[0] - gp.predict(points - step)[0]) / 2e-5
        np.testing.assert_allclose(gp.predictive_gradients(points)[0][:, 0], slope, atol=1e-2)


def test_a_default_search_is_fitted_by_gpys_own_inference(bowl, monkeypatch):
    calls, inference = [], GPy.core.GP.parameters_changed
    monkeypatch.setattr(GPy.core.GP, "parameters_changed", lambda gp: calls.append(inference(gp)))
    mfbo.minimize(bowl, [(0, 1)] * 2, budget=2, seed=0)
    assert len(calls) > 20


@pytest.mark.parametrize("sign", [1, -1])
def test_the_evidence_undoes_an_exponential(sign):
    x = np.random.default_rng(0).random((40, 2))
    y = sign * np.exp(1.5 * np.sin(3 * x).sum(axis=1))
    assert sign * fitted(training_of([x, x[:0]], [y, y[:0]]), warp=True).state["searches"][0]["lower"]["skews"][0] > 1.5


def test_what_features_miss_in_a_pool_still_passes_from_the_cheap_level():
    rng = np.random.default_rng(0)
    pool = mfbo.Pool(pd.DataFrame(rng.random((40, 2))))
    x, unexplained = pool.features(pool.rows), rng.normal(size=40)
    posterior = fitted(training_of([x, x[:6]], [unexplained, 2 * unexplained[:6]], pool), nugget=True).outputs[0]
    np.testing.assert_allclose(posterior.mean(x, 1), 2 * unexplained, atol=0.3)


@pytest.mark.parametrize("form", [Nugget, Separable, Oblique, lambda plain: Separable(Oblique(plain))])
def test_a_kernels_gradient_and_diagonal(form):
    rng, kernel = np.random.default_rng(0), form(Stationary("matern52", np.array([0, 1, 1]), 0.3))
    x, weights = rng.random((6, 3))[[0, 0, 1, 2, 3, 4]], np.cov(rng.normal(size=(6, 9)))
    parameters = kernel.prior.draw(rng)
    np.testing.assert_allclose(kernel.diagonal(parameters, x), np.diag(kernel.matrix(parameters, x, x)))
    np.testing.assert_allclose(kernel.differentiable(parameters, x)[0], kernel.matrix(parameters, x, x))
    numerical = optimize.approx_fprime(parameters, lambda at: np.vdot(weights, kernel.matrix(at, x, x)))
    np.testing.assert_allclose(kernel.differentiable(parameters, x)[1](weights), numerical, atol=1e-5)


def test_the_polynomials_are_chebyshevs_with_a_mean_square_of_one():
    x = (np.arange(2000)[:, None] + 0.5) / 2000
    expected = np.cos(np.arange(1, 7) * np.arccos(2 * x - 1)).T
    np.testing.assert_allclose(terms(x), expected / np.sqrt((expected**2).mean(axis=1, keepdims=True)), atol=1e-4)


@pytest.mark.parametrize("level", [0, 1])
def test_a_sum_of_curves_in_six_inputs_is_learnt_from_45_runs(level):
    x = np.random.default_rng(0).random((245, 6))
    y, sizes = np.sin(5 * x + np.arange(6)).sum(axis=1), [45 * (level == 0), 45 * (level == 1)]
    training, state = training_of([x[:n] for n in sizes], [y[:n] for n in sizes]), None
    for seed in range(20):  # A search's sampler moves a little at each step.
        fit = SearchModel().fit(training, np.random.default_rng(seed), state)
        state = fit.state
    plain = mfbo.fit(mfbo.Data.from_arrays([x[:45]], [y[:45]]), mfbo.models.CoKriging()).predict(x[45:]).mean
    assert np.std(fit.outputs[0].mean(x[45:], level) - y[45:]) < 0.4 * np.std(plain - y[45:])


@pytest.mark.parametrize("skew", [-4.0, 0.0, 5.0])
def test_the_warp_keeps_the_slope_at_the_least_run_and_goes_on_straight_outside_the_runs(skew):
    forward = warps(np.array([2.0, 3.0, 7.0]), skew).forward
    ((before, least, past, greatest, after, far),) = forward(np.array([0.5, 2, 2 + 1e-7, 7, 9, np.inf]))
    assert (before, least, past / 1e-7, far) == pytest.approx((-1.5, 0, 1, np.inf), rel=1e-4)
    assert after - greatest == pytest.approx(2 * np.exp(-skew))


@pytest.mark.parametrize(("limited", "offset", "trusted"), [([0], 0, True), ([0], 50, False), ([], 0, False)])
def test_one_run_that_agrees_with_a_limited_outputs_cheap_level_is_evidence_of_a_link(limited, offset, trusted):
    x = np.linspace(0, 1, 9)[:, None]
    training = training_of([x, x[3:4]], [np.sin(5 * x[:, 0]), np.sin(5 * x[3]) + offset])
    fits = [SearchModel(limited=limited).fit(training, np.random.default_rng(seed)) for seed in range(10)]
    assert (np.mean([fit.outputs[0].links.own > 0.7 for fit in fits]) < 0.08) == trusted


@pytest.mark.parametrize(("inputs", "sizes"), [(1, [8, 2]), (3, [25, 3]), (3, [25, 8, 3])])
def test_the_slopes_are_those_of_the_mean_of_the_level_below(inputs, sizes):
    rng = np.random.default_rng(0)
    xs, x = [rng.random((size, inputs)) for size in sizes], rng.random((4, inputs))
    ys = [(1 + k) * np.sin(3 * own.sum(axis=1)) + own[:, 0] ** (2 + k) for k, own in enumerate(xs)]
    guide = fitted(training_of(xs, ys)).outputs[0].guide
    steps = 1e-4 * np.eye(inputs)
    changes = [guide.posterior.mean(x + h, guide.level) - guide.posterior.mean(x - h, guide.level) for h in steps]
    np.testing.assert_allclose(guide.slopes(x), np.transpose(changes) / 2e-4, atol=1e-3)


def test_a_displaced_level_is_put_right_by_a_few_runs():
    def bumps(x):
        return np.sin(9 * x[:, 0]) * np.cos(7 * x[:, 1])

    x, shift = np.random.default_rng(0).random((270, 2)), [0.03, -0.02]
    posterior = fitted(training_of([x[:70], x[:7]], [bumps(x[:70]), bumps(x[:7] + shift)])).outputs[0]
    truth = bumps(x[70:] + shift)
    assert np.std(posterior.mean(x[70:], 1) - truth) < 0.5 * np.std(bumps(x[70:]) - truth)


def valley(x):
    return 30 * (x[:, 0] - x[:, 1] + 0.5 * x[:, 2] - 0.25) ** 2 + ((x - 0.5) ** 2).sum(axis=1)


def test_an_oblique_valley_is_learnt_better_than_along_the_inputs(monkeypatch):
    x = np.random.default_rng(0).random((250, 3))
    y = np.sqrt(0.3 + valley(x))

    def error():
        return np.std(fitted(training_of([x[:50]], [y[:50]])).outputs[0].mean(x[50:], 0) - y[50:])

    oblique = error()
    monkeypatch.setattr(model, "OBLIQUE_WIDTH", 0)
    assert oblique < 0.6 * error()


def bump(x):
    return np.exp(-(((x - 0.5) / [0.2, 0.25]) ** 2).sum(axis=1))


@pytest.fixture(scope="module")
def displaced():
    """The runs of a bump that the cheap level misplaces by half its width, and a search's fit after each of them."""
    rng, state = np.random.default_rng(0), None
    x, top = rng.random((90, 2)), 0.2 + 0.5 * rng.random((9, 2))
    for count in range(1, 10):
        training = training_of([x, top[:count]], [bump(x), bump(top[:count] + [0.1, -0.08])])
        fit = SearchModel(displace=True).fit(training, rng, state)
        state = fit.state
    return training, fit


def test_a_shift_too_large_for_a_tangent_is_found(displaced):
    (training, fit), x = displaced, 0.2 + 0.6 * np.random.default_rng(1).random((200, 2))
    np.testing.assert_allclose(fit.outputs[0].counterparts(np.array([[0.4, 0.58]])), [[0.5, 0.5]], atol=0.02)
    errors = [np.std(own.outputs[0].mean(x, 1) - bump(x + [0.1, -0.08])) for own in (fit, fitted(training))]
    assert errors[0] < 0.5 * errors[1]


def test_a_displaced_posterior_is_true_at_each_level_and_aligned_only_on_request(displaced):
    (training, fit), x = displaced, np.random.default_rng(1).random((5, 2))
    posterior = fit.outputs[0]
    for view, cheap in (posterior, x), (posterior.aligned(), posterior.counterparts(x)):
        mean, covariance = view.joint(x, [0, 1])
        np.testing.assert_allclose(mean.T, [posterior.mean(cheap, 0), posterior.mean(x, 1)], atol=1e-5)
        np.testing.assert_allclose(covariance[:, 0, 1], np.diag(posterior.covariance(cheap, 0, x, 1)), atol=1e-8)
        np.testing.assert_allclose(covariance[:, 1, 1], np.diag(posterior.covariance(x, 1, x, 1)), atol=1e-8)
    restored = SearchModel(displace=True).restore(training, json.loads(json.dumps(fit.state))).outputs[0]
    np.testing.assert_array_equal(restored.mean(x, 1), posterior.mean(x, 1))


def test_a_displaced_links_gpy_model_predicts_as_its_component_does(displaced):
    posterior, x = displaced[1].outputs[0], np.random.default_rng(1).random((5, 2))
    below = posterior.guide.offset + posterior.guide.spread * posterior.guide.sites(x).bases
    mean = posterior.gp[1].predict_noiseless(np.column_stack([x, below, np.zeros(5)]))[0]
    np.testing.assert_allclose(posterior.scales[0] * mean[:, 0], posterior.components(x, [1])[0][0, :, 0], atol=0.01)


def test_equal_runs_at_the_target_discredit_the_cheap_level_until_they_differ():
    x = np.linspace(0, 1, 11)[:, None]
    y = np.sin(5 * x[:, 0])
    flat = fitted(training_of([x, x[8:10]], [y, np.full(2, 3.0)]))
    assert flat.outputs[0].guidance == 0
    later = SearchModel().fit(training_of([x, x[::2]], [y, y[::2]]), np.random.default_rng(0), flat.state)
    assert later.outputs[0].guidance > 0.5


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1, 40), (1000, 0), (0.001, 5)])
def test_the_scale_of_a_link_is_learnt_in_any_units(factor, offset):
    x = np.linspace(0, 1, 11)[:, None]
    y = np.sin(5 * x[:, 0])
    posterior = fitted(training_of([x, x[::3]], [y, offset + factor * y[::3]])).outputs[0]
    np.testing.assert_allclose((posterior.mean(x, 1) - offset) / factor, y, atol=0.15)
