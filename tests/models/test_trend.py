import numpy as np
import pytest
from scipy import optimize, stats

from mfbo.fidelities import Fidelities
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.trend import TrendCoKriging
from mfbo.space import as_space


def training(inputs, functions, counts):
    space, rng = as_space(inputs), np.random.default_rng(0)
    values = [space.sample(count, rng) for count in counts]
    y = np.concatenate([function(own) for function, own in zip(functions, values, strict=True)])[:, None]
    levels, fidelities = np.repeat(np.arange(len(counts), dtype=float), counts), Fidelities((*range(len(counts)),))
    return Training(space.features(np.vstack(values)), levels, y, np.full(y.shape, np.nan), fidelities, space)


def error(runs, function):
    fit, values = TrendCoKriging().fit(runs, np.random.default_rng(0)), runs.space.sample(200, np.random.default_rng(1))
    return np.std(fit.mean(runs.space.features(values), runs.fidelities.target)[:, 0] - function(values))


def wave(x):
    return np.sin(14 * (x[:, 0] + x[:, 1]))


def test_the_gradient_and_the_three_forms_of_the_kernel_agree():
    runs = training([(0, 1), stats.norm(0, 0.1), stats.lognorm(0.2)], [wave, lambda x: wave(x) + x[:, 2]], [12, 6])
    problem = TrendCoKriging().problem(runs, Scaling.of(runs), "matern52")
    parameters = np.append(problem.prior.draw(np.random.default_rng(0))[:-2], [-2.0, -2.0])
    numerical = optimize.approx_fprime(parameters, lambda own: problem.log_likelihood(own)[0], 1e-6)
    np.testing.assert_allclose(problem.log_likelihood(parameters)[1], numerical, rtol=1e-3, atol=1e-3)
    latent, own = problem.covariance.latents[0], parameters[problem.covariance.slices[0]]
    np.testing.assert_allclose(latent.matrix(own, runs.x, runs.x), latent.differentiable(own, runs.x)[0], atol=1e-10)
    assert latent.matrix(own, runs.x, runs.x).diagonal() == pytest.approx(latent.diagonal(own, runs.x))


def test_a_plane_in_many_inputs_takes_few_more_runs_than_it_has_slopes():
    def plane(x):
        return x @ np.linspace(-1, 2, 12)

    assert error(training([stats.norm()] * 12, [plane], [22]), plane) < 0.05


def test_an_error_that_shifts_a_chosen_input_is_seen_as_such():
    assert error(training([(0, 1), stats.norm(0, 0.1)], [wave], [25]), wave) < 0.05
