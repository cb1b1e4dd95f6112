from dataclasses import replace

import GPy
import numpy as np
import pytest

from mfbo.gp.fitting import most_probable
from mfbo.gp.scaling import Scaling
from mfbo.models import CoKriging
from mfbo.models.sparse import bound as bound_module
from mfbo.models.sparse.bound import Bound
from mfbo.models.sparse.inducing import InducingPoints
from mfbo.models.sparse.learning import maximise_in_batches

KINDS = [((30,), "chain"), ((20, 10, 5), "chain"), ((20, 10, 5), "star"), ((25, 5), "continuous")]


def setting(training, seed=0, kernel="matern52"):
    problem = CoKriging(kernel).problem(training, Scaling.of(training))
    parameters = problem.prior.draw(np.random.default_rng(seed))
    parameters[len(problem.covariance.prior) :] = np.log(0.2)
    return problem, parameters, np.arange(len(training))


def every(training, step):
    return InducingPoints(training.x[::step], training.levels[::step])


def differences(function, at):
    return np.array([function(at + step) - function(at - step) for step in 1e-5 * np.eye(len(at))]) / 2e-5


@pytest.mark.parametrize(("counts", "kind"), KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_it_rises_to_the_exact_likelihood_as_the_runs_become_inducing_points(runs, counts, kind, seed):
    training = runs(counts, 0.1, kind)
    problem, parameters, rows = setting(training, seed)
    exact = problem.log_likelihood(parameters)[0]
    bounds = [Bound(problem, every(training, step), parameters) for step in (4, 2, 1)]
    values = [bound.value(rows, bound.best_q(rows)) for bound in bounds]
    assert values[0] < values[1] < values[2] <= exact + 1e-8
    assert values[2] == pytest.approx(exact, abs=1e-4)


def test_it_is_gpys_bound(runs):
    training = runs((40,), 0.1)
    problem, parameters, rows = setting(training)
    problem, inducing = replace(problem, trend=False), every(training, 5)
    kernel = GPy.kern.Matern52(2, np.exp(2 * parameters[0]), np.exp(parameters[1:3]), ARD=True)
    peer = GPy.models.SparseGPRegression(training.x, problem.y[:, None], kernel, Z=inducing.x.copy())
    peer.likelihood.variance = 0.2**2
    bound = Bound(problem, inducing, parameters)
    q = bound.best_q(rows)
    for value in (bound.value(rows, q), bound.collapsed(rows)[0], bound.uncollapsed(rows, q)[0]):
        assert value == pytest.approx(peer.log_likelihood().item(), rel=1e-5)
    mean = q.mean @ bound.features(training.x, training.levels)
    assert mean == pytest.approx(peer.predict(training.x)[0][:, 0], abs=1e-5)


@pytest.mark.parametrize(("counts", "kind", "kernel"), [*((*k, "matern52") for k in KINDS), ((30,), "chain", "gpy")])
def test_gradients_match_finite_differences(runs, counts, kind, kernel):
    training = runs(counts, 0.1, kind)
    problem, parameters, rows = setting(training, kernel=GPy.kern.RatQuad(2) if kernel == "gpy" else kernel)
    inducing = every(training, 4)
    bound = Bound(problem, inducing, parameters)
    expected = differences(lambda at: Bound(problem, inducing, at).collapsed(rows)[0], parameters)
    assert bound.collapsed(rows)[1] == pytest.approx(expected, rel=1e-4, abs=1e-4)
    # At the best q, a change in q changes nothing to first order.
    bound = Bound(replace(problem, trend=False), inducing, parameters)
    batches = [bound.uncollapsed(rows[k::5], bound.best_q(rows), 5.0)[1] for k in range(5)]
    assert np.mean(batches, axis=0) == pytest.approx(bound.collapsed(rows)[1], rel=1e-4, abs=1e-4)


def test_minibatches_average_to_the_whole_which_the_collapsed_bound_tops(runs):
    training = runs((300, 60), 0.1)
    problem, parameters, rows = setting(training)
    bound = Bound(problem, every(training, 20), parameters)
    q = bound.best_q(rows[::7])
    whole = bound.uncollapsed(rows, q)[0]
    assert np.mean([bound.uncollapsed(rows[k::4], q, 4.0)[0] for k in range(4)]) == pytest.approx(whole)
    assert whole < bound.collapsed(rows)[0]


def test_minibatches_rise_nearly_as_high_as_the_full_gradient(runs):
    training = runs((600,), 0.1)
    problem, start, rows = setting(training, kernel="rbf")
    inducing = every(training, 20)

    def height(at):
        return Bound(problem, inducing, at).collapsed(rows)

    top, _ = most_probable(height, problem.prior, [start], 30)
    reached = maximise_in_batches(Bound(problem, inducing, start), rows, 100, 150, np.random.default_rng(0))
    assert height(top)[0] - height(reached)[0] < 0.1 * (height(top)[0] - height(start)[0])


@pytest.mark.parametrize("kind", ["chain", "continuous"])
def test_sums_that_are_kept_between_fits_give_what_a_fresh_pass_gives(runs, kind, monkeypatch):
    training = runs((40, 21), 0.1, kind)
    problem, parameters, rows = setting(training)
    bounds = [Bound(problem, every(training, 4), own) for own in (parameters, parameters + 0.1)]
    plain = [own.best_q(rows, 2.0) for own in bounds]
    monkeypatch.setattr(bound_module, "KEPT_RUNS", 16)
    for own, expected in zip(bounds, plain, strict=True):
        first = own.best_q(rows, 2.0)
        assert first.precision == pytest.approx(expected.precision, rel=1e-7, abs=1e-7)
        assert first.shift == pytest.approx(expected.shift, rel=1e-6, abs=1e-6)
        misses = bound_module._shelf.cache_info().misses
        assert np.array_equal(own.best_q(rows, 2.0).precision, first.precision)
        own.best_q(rows[:-1])
        assert bound_module._shelf.cache_info().misses == misses
