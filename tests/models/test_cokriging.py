import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import GPy
import numpy as np
import pytest
from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel
from scipy import optimize

import mfbo
from mfbo.fidelities import Fidelities, as_fidelities
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.loadings import Star
from mfbo.gp.posterior import Conditioned
from mfbo.gp.scaling import Scaling
from mfbo.models import CoKriging, Training
from mfbo.space import as_space

HIERARCHIES = {
    "chain": Fidelities((0, 1, 2)),
    "sources": Fidelities((0, 1, 2), ordered=False),
    "continuous": as_fidelities(lambda setting: 1 + setting, mfbo.Real(0, 1)),
}


def random_problem(seed, hierarchy="chain", kernels="matern52"):
    rng, fidelities = np.random.default_rng(seed), HIERARCHIES[hierarchy]
    levels = np.repeat([0.0, 1, 2], [12, 7, 4]) / (2 if fidelities.continuous else 1)
    x = rng.random((len(levels), 2))
    y = np.sin(4 * x[:, :1]) * (1 + levels[:, None]) + x[:, 1:] * levels[:, None]
    training = Training(x, levels, y, np.full_like(y, np.nan), fidelities, as_space([(0, 1)] * 2))
    problem = CoKriging(kernels).problem(training, Scaling.of(training))
    parameters = problem.prior.centre + 0.3 * rng.standard_normal(len(problem.prior))
    parameters[len(problem.covariance.prior) :] = rng.uniform(-3, -2, fidelities.count)
    return problem, parameters


@pytest.mark.parametrize(
    ("shape", "kernel"), [("matern52", GPy.kern.Matern52), ("matern32", GPy.kern.Matern32), ("rbf", GPy.kern.RBF)]
)
def test_likelihood_mean_and_variance_equal_emukits(shape, kernel):
    problem, parameters = random_problem(1, kernels=shape)
    problem = replace(problem, trend=False, scaling=Scaling(np.zeros(3), np.ones(3), np.ones(3, bool)))
    scales, links, lengthscales, noise = np.split(parameters, [3, 5, 11])
    scales, training = np.exp(scales), problem.training
    variances = (scales / np.cosh([0, *links])) ** 2
    parts = [
        kernel(2, variance, np.exp(logs), ARD=True)
        for variance, logs in zip(variances, lengthscales.reshape(3, 2), strict=True)
    ]
    theirs = GPyLinearMultiFidelityModel(
        np.column_stack([training.x, training.levels]), training.y, LinearMultiFidelityKernel(parts), 3
    )
    theirs.kern.scaling_param[:] = np.tanh(links) * scales[1:] / scales[:-1]
    theirs.likelihood[:] = np.exp(2 * noise) - 1e-8

    ours, x = LinearPosterior(problem, parameters), np.random.default_rng(2).random((9, 2))
    assert ours.gp.log_likelihood() == pytest.approx(theirs.log_likelihood(), rel=1e-6)
    for level in range(3):
        expected = theirs.predict(np.column_stack([x, np.full(9, level)]), include_likelihood=False)
        np.testing.assert_allclose(ours.moments(x, level), np.squeeze(expected), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("hierarchy", HIERARCHIES)
@pytest.mark.parametrize(
    "kernels",
    ["matern52", "matern32", "rbf", GPy.kern.RatQuad(2, ARD=True)],
    ids=lambda kernel: getattr(kernel, "name", kernel),
)
def test_gradients_equal_finite_differences(hierarchy, kernels):
    problem, parameters = random_problem(3, hierarchy, kernels)
    numerical = optimize.approx_fprime(parameters, lambda at: problem.log_likelihood(at)[0], 1e-7)
    np.testing.assert_allclose(problem.log_likelihood(parameters)[1], numerical, rtol=1e-4, atol=1e-4)


def test_in_a_star_sources_are_related_only_through_the_target():
    problem, parameters = random_problem(3, "sources")
    star = Star(np.full(3, -7.0), np.full(3, 2.0))
    weights = star.weights(parameters[:5], np.arange(3))
    scales, links = np.exp(parameters[:3]), np.append(np.tanh(parameters[3:5]), 1)
    correlations = np.where(np.eye(3), 1, np.outer(links, links))
    np.testing.assert_allclose(weights @ weights.T, correlations * np.outer(scales, scales))
    problem = replace(problem, covariance=LinearCovariance(star, problem.covariance.latents))
    parameters = np.delete(parameters, 5)
    numerical = optimize.approx_fprime(parameters, lambda at: problem.log_likelihood(at)[0], 1e-7)
    np.testing.assert_allclose(problem.log_likelihood(parameters)[1], numerical, rtol=1e-4, atol=1e-4)


def test_the_kernel_works_in_a_plain_gpy_model():
    problem, parameters = random_problem(4)
    ours = LinearPosterior(problem, parameters).gp
    assert GPy.models.GPRegression(np.array(ours.X), np.array(ours.Y), ours.kern.copy()).checkgrad()


def test_the_trend_is_a_constant_of_huge_variance_per_level():
    problem, parameters = random_problem(5)
    posterior, x = LinearPosterior(problem, parameters), np.random.default_rng(0).random((5, 2))
    points, levels = np.vstack([problem.training.x, x]), np.append(problem.training.levels, np.full(5, 2))
    prior = problem.covariance.matrix(posterior.kernel, points, levels, points, levels) + 1e6 * (
        levels[:, None] == levels
    )
    weights = np.linalg.solve(prior[:-5, :-5] + np.diag(problem.noise.variances(posterior.log_noise)), prior[:-5, -5:])
    offset, scale = problem.scaling.at(2)
    np.testing.assert_allclose(posterior.mean(x, 2), offset + scale * problem.y @ weights, rtol=1e-4)
    expected = scale**2 * (prior[-5:, -5:] - prior[-5:, :-5] @ weights)
    np.testing.assert_allclose(posterior.covariance(x, 2, x, 2), expected, atol=1e-5)


@pytest.mark.parametrize("hierarchy", HIERARCHIES)
def test_conditioning_equals_the_gaussian_update(hierarchy):
    posterior, rng = LinearPosterior(*random_problem(6, hierarchy)), np.random.default_rng(0)
    new, x = (rng.random((3, 2)), np.array([1.0, 0, 1]), rng.normal(size=3)), rng.random((6, 2))
    for ours, plain in zip(
        posterior.condition(*new).joint(x, [0, 1]), Conditioned(posterior, *new).joint(x, [0, 1]), strict=True
    ):
        np.testing.assert_allclose(ours, plain, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_units_do_not_matter(forrester_pair, seed):
    low, high = forrester_pair
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 20)
    xs = [np.linspace(0, 1, 11), rng.random(5)]
    (stretch, cheap, dear), (move, cheap_offset, dear_offset) = 10.0 ** rng.uniform(-8, 8, 3), rng.normal(size=3) * 50
    plain = mfbo.fit(mfbo.Data.from_arrays(xs, [low(xs[0]), high(xs[1])]), CoKriging()).predict(x)
    ys = [cheap * (low(xs[0]) + cheap_offset), dear * (high(xs[1]) + dear_offset)]
    data = mfbo.Data.from_arrays([stretch * (part + move) for part in xs], ys)
    changed = mfbo.fit(data, CoKriging()).predict(stretch * (x + move))
    np.testing.assert_allclose(changed.mean / dear - dear_offset, plain.mean, atol=0.02)
    np.testing.assert_allclose(changed.std / dear, plain.std, atol=0.02)


@pytest.mark.parametrize("dear", [[0.2, 0.9], [0.1, 0.5, 0.95]])
def test_few_runs_at_the_target_leave_wide_intervals(forrester_pair, dear):
    low, high = forrester_pair
    xs, x = [np.linspace(0, 1, 12), np.array(dear)], np.linspace(0, 1, 50)
    prediction = mfbo.fit(mfbo.Data.from_arrays(xs, [low(xs[0]), high(xs[1])]), CoKriging()).predict(x)
    assert np.median(np.abs(prediction.mean - high(x)) / (prediction.std + 1e-3)) < 4


@pytest.mark.parametrize("errors", [(1, 1), (1, -1)], ids=["shared", "opposite"])
def test_the_agreement_of_sources_does_not_outweigh_the_target(errors):
    def level(x, error):
        return np.sin(5 * x[:, 0]) * np.cos(2 * x[:, 1]) + 0.3 * error * np.sin(6 * x[:, 1] + x[:, 0])

    rng = np.random.default_rng(0)
    xs, points = [rng.random((size, 2)) for size in [50] * len(errors) + [16]], rng.random((300, 2))
    ys = [
        level(x, error) + 0.02 * k * x[:, 0] * abs(error)
        for k, (x, error) in enumerate(zip(xs, (*errors, 0), strict=True))
    ]
    emulator = mfbo.fit(mfbo.Data.from_arrays(xs, ys), CoKriging(), ordered=False)
    prediction, truth = emulator.predict(points), level(points, 0)
    low, high = prediction.interval(0.95)
    assert np.sqrt(np.mean((prediction.mean - truth) ** 2)) < 0.1
    assert np.mean((low <= truth) & (truth <= high)) > 0.85
    assert emulator.fit.outputs[0].noise_variance(len(errors)) < 1e-4


def sources(seed, shared, own):
    """Three sources and five runs of the target, new points, and the target there."""
    rng = np.random.default_rng(seed)
    frequencies, phases = 3 * rng.normal(size=(5, 2, 12)), rng.uniform(0, 7, (5, 1, 12))
    *xs, points = (rng.random((size, 2)) for size in (25, 25, 25, 5, 200))

    def level(x, a):
        target, common, *errors = np.cos(x @ frequencies + phases).sum(axis=2) / np.sqrt(6)
        return target + (shared * common + own * errors[a] if a < 3 else 0)

    return mfbo.Data.from_arrays(xs, [level(x, a) for a, x in enumerate(xs)]), points, level(points, 3)


@pytest.mark.parametrize(("shared", "own"), [(0.3, 0.03), (0, 0.3)], ids=["shared", "independent"])
def test_intervals_hold_whether_or_not_sources_share_their_error(shared, own):
    held = []
    for seed in range(12):
        data, points, truth = sources(seed, shared, own)
        low, high = mfbo.fit(data, CoKriging(), ordered=False).predict(points).interval(0.95)
        held.append(np.mean((low <= truth) & (truth <= high)))
    assert np.mean(held) > 0.8


@pytest.mark.parametrize("kernels", ["matern52", "auto"])
def test_an_average_over_sources_is_restored_and_starts_the_next(kernels):
    data, points, truth = sources(0, 0, 0.3)
    emulator = mfbo.fit(data, CoKriging(kernels), ordered=False)
    state, x = json.loads(json.dumps(emulator.fit.state)), emulator.space.features(points)
    restored = emulator.model.restore(emulator.training, state)
    np.testing.assert_allclose(restored.moments(x, 3), emulator.fit.moments(x, 3), atol=1e-8)
    warm = emulator.model.fit(emulator.training, np.random.default_rng(0), state)
    assert np.abs(warm.mean(x, 3)[:, 0] - truth).mean() < 0.25


def test_each_level_has_its_own_noise():
    rng = np.random.default_rng(0)
    xs = [rng.random(80), rng.random(25)]
    ys = [np.sin(5 * xs[0]) + 0.2 * rng.normal(size=80), np.sin(5 * xs[1]) + xs[1]]
    posterior = mfbo.fit(mfbo.Data.from_arrays(xs, ys), CoKriging()).fit.outputs[0]
    assert posterior.noise_variance(0) ** 0.5 == pytest.approx(0.2, rel=0.25)
    assert posterior.noise_variance(1) ** 0.5 < 0.01


def test_users_kernels_stay_untouched_and_threads_may_share_the_emulator(forrester_pair):
    low, high = forrester_pair
    kernels, xs = [GPy.kern.RBF(1, lengthscale=0.2), GPy.kern.Linear(1)], [np.linspace(0, 1, 12), np.linspace(0, 1, 4)]
    emulator = mfbo.fit(mfbo.Data.from_arrays(xs, [low(xs[0]), high(xs[1])]), CoKriging(kernels))
    x = np.linspace(0, 1, 40)
    with ThreadPoolExecutor(4) as pool:
        means = list(pool.map(lambda _: emulator.predict(x).mean, range(40)))
    np.testing.assert_allclose(means, np.tile(high(x), (40, 1)), atol=0.3)
    assert kernels[0].lengthscale == 0.2
    assert isinstance(emulator.gp, GPy.core.GP)
