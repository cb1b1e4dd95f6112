from dataclasses import replace

import autograd
import autograd.numpy
import numpy as np
import pytest
from scipy import special, stats

from mfbo.gp.scaling import Scaling
from mfbo.models.deep.network import LayerParameters, draw_layers, objective, standard_draws
from mfbo.models.deep.optimisation import maximise_bound
from mfbo.models.deep.problem import DeepProblem

ALONE = np.array([0.2, -1.0, -0.3, np.log(0.2)])


def started(training, hidden=0, shape="matern52"):
    problem = DeepProblem(training, Scaling.of(training), hidden, shape)
    return problem, problem.starts(ALONE)[-1]


def lower_bound(layers, parameters, normal):
    return sum(autograd.numpy.mean(drawn.term) for drawn in draw_layers(layers, parameters, normal))


def draws(problem, count):
    return standard_draws(problem.layers, count, np.random.default_rng(0))


def test_with_one_layer_it_is_the_exact_likelihood(runs):
    problem, parameters = started(runs((15,), 0.1))
    layer = problem.layers[0]
    covariance = layer.kernel.in_gpy(ALONE[:-1]).K(layer.x) + 0.2**2 * np.eye(15)
    exact = stats.multivariate_normal(cov=covariance).logpdf(layer.y)
    assert lower_bound(problem.layers, parameters, draws(problem, 4)) == pytest.approx(exact, abs=1e-5)


def test_with_two_it_rises_towards_the_likelihood_found_by_brute_force(runs):
    problem, parameters = started(runs((6, 4), 0.1))
    (first, second), upper = problem.layers, parameters[1].hyperparameters
    # Plain Monte Carlo over the cheap level's values at the target's runs, with GPy's kernels.
    prior = first.kernel.in_gpy(ALONE[:-1]).K(first.x)
    own = prior[:6, :6] + 0.2**2 * np.eye(6)
    gain = np.linalg.solve(own, prior[:6, 6:]).T
    inputs = np.random.default_rng(0).multivariate_normal(gain @ first.y, prior[6:, 6:] - gain @ prior[:6, 6:], 600)
    kernel, noise = second.kernel.in_gpy(upper), np.exp(2 * parameters[1].log_noise) * np.eye(4)
    terms = [stats.multivariate_normal.logpdf(second.y, f, kernel.K(np.c_[second.x, f]) + noise) for f in inputs]
    exact = stats.multivariate_normal.logpdf(first.y, cov=own) + special.logsumexp(terms) - np.log(len(terms))

    parameters = [q._replace(log_spreads=q.log_spreads - 30) for q in parameters]
    normal = draws(problem, 200)

    def bound(sites):
        moved = parameters[0]._replace(pseudo_values=sites[:4], log_precisions=sites[4:])
        return lower_bound(problem.layers, [moved, parameters[1]], normal)

    sites = np.append(parameters[0].pseudo_values, parameters[0].log_precisions)
    before = bound(sites)
    for _ in range(6):
        sites = sites + 0.4 * autograd.grad(bound)(sites)
    assert exact - 0.6 < bound(sites) < exact
    assert before < bound(sites)


@pytest.mark.parametrize(
    ("counts", "hidden", "shape"), [((6, 4, 3), 0, "matern52"), ((6, 0, 3), 0, "matern32"), ((7,), 2, "rbf")]
)
def test_gradients_match_finite_differences(runs, counts, hidden, shape):
    problem, parameters = started(runs(counts, 0.1), hidden, shape)
    parameters, normal = [q._replace(log_noise=np.array([-2.0])) for q in parameters], draws(problem, 3)
    rng = np.random.default_rng(1)
    for k, q in enumerate(parameters):
        for name in LayerParameters._fields:
            at = getattr(q, name)

            def height(part, k=k, name=name):
                moved = [*parameters[:k], parameters[k]._replace(**{name: part}), *parameters[k + 1 :]]
                return objective(problem.layers, moved, normal)

            if len(at) and (name != "log_spreads" or problem.layers[k].kernel.uncertain):
                step = 1e-5 * rng.standard_normal(len(at))
                expected = (height(at + step) - height(at - step)) / 2
                assert autograd.grad(height)(at) @ step == pytest.approx(expected, rel=1e-4, abs=1e-9)


def test_the_runs_above_move_the_layer_below(runs):
    """The target is the cheap level itself, so its runs should pin that level where it has none of its own."""
    training = runs((4, 12), dim=1)
    training = replace(training, y=np.sin(9 * training.x))
    problem = DeepProblem(training, Scaling(np.zeros(2), np.ones(2), np.ones(2, bool)), 0, "rbf")
    start, truth = problem.starts(np.array([0.0, -1.5, -9.0]))[0], training.y[4:, 0]
    parameters = maximise_bound(problem.layers, start, draws(problem, 8), 60)
    before, after = (next(draw_layers(problem.layers, own, draws(problem, 1))).values[0] for own in (start, parameters))
    assert np.std(after - truth) < 0.5 * np.std(before - truth)
