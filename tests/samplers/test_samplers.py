import numpy as np
import pytest
from scipy import stats

from mfbo.samplers.correction import fit_correction
from mfbo.samplers.diagnostics import burn_in
from mfbo.samplers.ensemble import sample_ensemble
from mfbo.samplers.hierarchy import Answers, Hierarchy
from mfbo.samplers.laplace import laplace
from mfbo.samplers.mixture import GaussianMixture, best_mixture
from mfbo.samplers.mlda import MLDA
from mfbo.samplers.routes import Route, acceptance, best_route
from mfbo.samplers.tempering import temper

PAIR = GaussianMixture(
    np.array([0.3, 0.7]), np.array([[-1.0, 0], [1, 0.5]]), np.array([[[0.5, 0], [0.3, 0.2]], np.eye(2)])
)


def test_mixture_density_matches_scipy():
    z = np.random.default_rng(0).standard_normal((20, 2))
    parts = zip(PAIR.weights, PAIR.means, PAIR.factors, strict=True)
    expected = sum(w * stats.multivariate_normal(mean, factor @ factor.T).pdf(z) for w, mean, factor in parts)
    np.testing.assert_allclose(np.exp(PAIR.log_density(z)) / (2 * np.pi), expected)


def test_a_move_leaves_the_mixture_invariant():
    rng = np.random.default_rng(0)
    moved = PAIR.sample(20000, rng)
    for _ in range(5):
        moved = PAIR.move(moved, 0.6, rng)
    assert (stats.ks_2samp(moved, PAIR.sample(20000, rng)).pvalue > 0.001).all()


def test_best_mixture_is_close_to_the_law_of_its_points():
    rng = np.random.default_rng(0)
    fitted, fresh = best_mixture(PAIR.sample(1500, rng), rng), PAIR.sample(4000, rng)
    assert np.mean(PAIR.log_density(fresh) - fitted.log_density(fresh)) < 0.03


def test_tempering_and_emcee_weigh_two_narrow_modes():
    def log_likelihood(z):
        return -0.5 * ((np.abs(z[:, 0] - 0.5) - 1) ** 2 + (z[:, 1] - 1) ** 2) / 0.02**2

    rng = np.random.default_rng(0)
    draws = sample_ensemble(log_likelihood, temper(log_likelihood, 2, 400, rng), rng)
    assert (draws[..., 0] > 0.5).mean() == pytest.approx(1 / (1 + np.e), abs=0.04)
    assert draws[..., 1].std() == pytest.approx(0.02, rel=0.08)


def test_laplace_is_exact_for_a_linear_problem():
    matrix = np.array([[3.0, 1], [0, 5], [2, -2]])
    aim = matrix @ [0.4, -0.7]
    found = laplace(lambda z: (z @ matrix.T - aim, np.ones((len(z), 3))), np.zeros((1, 2)))
    covariance = np.linalg.inv(matrix.T @ matrix + np.eye(2))
    np.testing.assert_allclose(found.means[0], covariance @ matrix.T @ aim, atol=1e-6)
    np.testing.assert_allclose(found.factors[0] @ found.factors[0].T, 1.2**2 * covariance, rtol=1e-5)


def test_correction_learns_a_scale_and_a_quadratic():
    z = np.random.default_rng(0).standard_normal((60, 2))
    cheap = np.sin(3 * z)
    target = cheap * [-2, 1] + z[:, :1] * z[:, 1:] + 4
    correction, held_out = fit_correction(z[:40], cheap[:40], target[:40], 20)
    np.testing.assert_allclose(correction(z[40:], cheap[40:]), target[40:], atol=1e-3)
    np.testing.assert_allclose(held_out, target[20:40], atol=1e-3)


def test_acceptance_matches_the_closed_form_for_shifted_normals():
    z = np.random.default_rng(0).standard_normal(20000)
    assert acceptance(z - 0.5) == pytest.approx(2 * stats.norm.cdf(-1 / np.sqrt(2)), abs=0.02)


def test_routes_skip_a_level_that_does_not_pay():
    rates = np.array([[1, 0.9, 0.9], [0, 1, 0.95], [0, 0, 1], [0.5, 0.5, 0.5]])
    assert best_route(rates, np.array([0.01, 0.5, 1]), 1.0).levels == (0, 2)
    rates[0, 1:] = 0.1
    assert best_route(rates, np.array([0.01, 0.5, 1]), 1.0).levels[0] != 0


def test_a_transient_is_dropped():
    draws = np.random.default_rng(0).standard_normal((4, 400, 1))
    assert burn_in(draws) == 8
    draws[:, :90] += 5
    assert burn_in(draws) == 100


def drive(sampler, levels, steps):
    asking = sampler.run(300.0)
    batch = next(asking)
    while len(sampler.states) < steps:
        batch = asking.send(
            Answers(levels[batch.level](batch.z), len(batch.z) * sampler.hierarchy.guesses[batch.level])
        )
    return np.concatenate([state.z for state in sampler.states[20:]])[:, 0]


@pytest.mark.parametrize("step", [1.0, 0.7])
def test_delayed_acceptance_is_exact_through_wrong_and_failing_levels(monkeypatch, step):
    """The route is forced through levels that no error model can mend."""
    monkeypatch.setattr("mfbo.samplers.mlda.best_route", lambda *_: Route((0, 1, 2), (3, 2)))
    monkeypatch.setattr("mfbo.samplers.mlda.tuned", lambda *_: step)
    monkeypatch.setattr("mfbo.samplers.hierarchy.fit_correction", lambda z, cheap, _, n: (None, cheap[len(z) - n :]))
    levels = [
        lambda z: np.where(z > 1.2, np.nan, 0.7 * z - 0.2),
        lambda z: z + 0.4 * np.sign(np.sin(9 * z)),
        lambda z: z,
    ]

    def log_likelihood(outputs, z, exact):
        return np.where(exact | (z[:, 0] > 0.3), -0.5 * (outputs[:, 0] - 1) ** 2 / 0.25, -np.inf)

    sampler = MLDA(Hierarchy(log_likelihood, 1, 1, 1, [0.01, 0.1, 1]), 200, np.random.default_rng(0))
    assert stats.kstest(drive(sampler, levels, 300), stats.norm(0.8, np.sqrt(0.2)).cdf).statistic < 0.025
