from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.stats import qmc

import mfbo
from mfbo.fidelities import Fidelities, as_fidelities
from mfbo.gp.fitting import most_probable
from mfbo.gp.kernels import OnColumns, Stationary
from mfbo.gp.laplace import Laplace
from mfbo.gp.mixture import Marginals
from mfbo.gp.priors import Prior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.warp import Warp
from mfbo.models import Automatic
from mfbo.models.automatic.continuous import ContinuousKriging
from mfbo.models.automatic.decades import Knees
from mfbo.models.chain.kernels import Modulated
from mfbo.space import as_space

NEW = np.random.default_rng(0).random((100, 2))


def ripple(x):
    return np.sin(5 * x[:, 0] + 2 * x[:, 1]) * np.cos(3 * x[:, 1])


def unrelated(x):
    return np.cos(9 * x[:, 0] * x[:, 1])


def emulate(functions, sizes, names=None):
    xs = [qmc.LatinHypercube(2, seed=size).random(size) for size in sizes]
    data = mfbo.Data.from_arrays(xs, [f(x) for f, x in zip(functions, xs, strict=True)], levels=names)
    emulator = mfbo.fit(data, Automatic())
    truth = functions[-1](NEW)
    return emulator, np.sqrt(np.mean((emulator.predict(NEW).mean - truth) ** 2)) / truth.std()


def test_it_finds_a_non_linear_link():
    emulator, error = emulate([ripple, lambda x: np.cos(3 * ripple(x))], [50, 20], ["coarse", "fine"])
    best, verdict = emulator.fit.notes[:2]
    assert error < 0.05
    assert best.startswith("Best model: a non-linear function (NARGP) of level 'coarse'")
    assert verdict.startswith("Level 'coarse' helped")


def test_it_finds_a_quadratic_link():
    emulator, error = emulate([ripple, lambda x: (1 + x[:, 0]) * ripple(x) ** 2], [50, 14])
    assert error < 0.02 and emulator.fit.notes[0].startswith("Best model: a quadratic function")


@pytest.mark.parametrize("shift", [(0.04, -0.03), (0.15, -0.1)])
def test_it_finds_that_the_cheap_level_is_displaced(shift):
    emulator, error = emulate([lambda x: ripple(x + shift), ripple], [50, 12])
    assert error < 0.05 and "shifted and stretched" in emulator.fit.notes[0]


def test_a_displacement_is_learnt_with_a_warp_and_saved(tmp_path):
    emulator, error = emulate([lambda x: ripple(x + [0.1, 0.08]), lambda x: np.exp(1.2 * ripple(x))], [50, 14])
    assert error < 0.1 and "stretched, on a logarithmic scale" in emulator.fit.notes[0]
    emulator.save(tmp_path / "saved.mfbo")
    np.testing.assert_allclose(mfbo.load(tmp_path / "saved.mfbo").predict(NEW).mean, emulator.predict(NEW).mean)


def test_a_displaced_level_passes_its_own_shape_to_those_above():
    emulator, _ = emulate([lambda x: ripple(x + [0.15, 0]), ripple], [50, 20])
    x = np.random.default_rng(1).uniform(0.2, 0.8, (50, 2))
    shape = emulator.fit.outputs[0].inner.chain.ancestor(1).mean(emulator.space.features(x))
    assert np.corrcoef(shape, ripple(x))[0, 1] > 0.99


def test_a_displaced_level_is_tied_to_its_parent_at_the_displaced_point():
    emulator, _ = emulate([lambda x: ripple(x + [0.1, 0.08]), lambda x: np.exp(1.2 * ripple(x))], [22, 16])
    (posterior,) = emulator.fit.outputs
    x = np.random.default_rng(1).uniform(0.1, 0.9, (300, 2))
    whole = np.block([[posterior.covariance(x, a, x, b) for b in (0, 1)] for a in (0, 1)])
    np.testing.assert_allclose(posterior.joint(x, [0, 1])[1][:, 0, 1], whole[:300, 300:].diagonal(), atol=1e-9)
    assert np.linalg.eigvalsh(whole).min() > -1e-6 * whole.max()
    here, there = (posterior.covariance(x, 1, at, 0).diagonal().mean() for at in (x, x - [0.1, 0.08]))
    assert there > 1.2 * abs(here)


def test_a_front_that_rises_over_decades_is_not_taken_for_endless_growth():
    def front(x):
        return special.expit(8 * ripple(x) - 3)

    emulator, error = emulate([front], [30])
    assert error < 0.3 and 0 < emulator.predict(NEW).mean.min() < emulator.predict(NEW).mean.max() < 1.5


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_knee_among_the_runs_is_at_the_same_value_of_each_level(training_of, unit):
    y = special.expit(8 * ripple(NEW) - 3)
    training = training_of([NEW[:60], NEW[:8]], [y[:60], unit * y[:8]])
    cheap, target = Knees.candidates(training)[1].values
    assert np.median(y) < cheap < y.max() and target == pytest.approx(unit * cheap, rel=0.5 * (unit > 1))


def test_a_few_runs_in_low_places_do_not_raise_their_levels_knee(training_of):
    y = special.expit(8 * ripple(NEW) - 3)
    lowest = np.argsort(y)[[0, 1, 50, 99]]
    training = training_of([NEW[y > 0.1], NEW[:2], NEW[lowest]], [y[y > 0.1], y[:2], y[lowest]])
    cheap, _, target = Knees.candidates(training)[1].values
    assert target <= 1.001 * cheap


def test_no_draw_lets_an_error_grow_more_than_twentyfold_towards_a_tail():
    latent = Modulated(OnColumns(Stationary("rbf", np.zeros(1, int), 0.3), slice(1)), 1)
    for parameters in latent.prior.low, latent.prior.high:
        assert np.sqrt(latent.diagonal(parameters, np.array([[0.5, -50.0], [0.5, 50.0]]))).max() < 21


@pytest.mark.parametrize(
    ("extra", "function"),
    [
        ("bent", lambda x: np.sin(2 * np.log(x[:, 0] + 0.1) + 2 * x[:, 1])),
        ("ridge", lambda x: np.tanh(5 * (x[:, 0] - x[:, 1]))),
        ("separable", lambda x: np.cos(6 * np.arccos(2 * x[:, 0] - 1)) + x[:, 1] ** 5),
    ],
)
def test_it_learns_the_geometry_of_the_inputs_and_saves_it(extra, function, tmp_path):
    emulator, error = emulate([function], [30])
    assert extra in emulator.fit.state["outputs"][0]["links"][0][-1]["form"]
    plain = mfbo.fit(mfbo.Data.from_arrays([emulator.runs.values], [emulator.runs.outputs]), mfbo.models.CoKriging())
    assert error < 0.7 * np.std(plain.predict(NEW).mean - function(NEW)) / function(NEW).std()
    emulator.save(tmp_path / "saved.mfbo")
    np.testing.assert_allclose(mfbo.load(tmp_path / "saved.mfbo").predict(NEW).mean, emulator.predict(NEW).mean)


def test_it_steps_over_a_useless_level():
    emulator, error = emulate([ripple, unrelated, lambda x: x[:, 0] - ripple(x)], [40, 25, 9])
    assert error < 0.05
    assert emulator.fit.notes[1].startswith("Level 0 helped") and emulator.fit.notes[2].startswith("Level 1 did not")


def test_it_combines_sources():
    emulator, error = emulate([ripple, unrelated, lambda x: ripple(x) + unrelated(x)], [45, 58, 12])
    assert error < 0.1
    assert all(" helped" in note for note in emulator.fit.notes[1:])


def test_a_useless_level_does_no_harm():
    emulator, error = emulate([unrelated, ripple], [30, 25])
    assert error < 1.5 * emulate([ripple], [25])[1]
    assert "did not help" in emulator.fit.notes[1]


@pytest.mark.parametrize("sign", [1, -1])
def test_it_finds_a_logarithmic_scale_whatever_the_offset(sign):
    emulator, error = emulate([lambda x: 50 + sign * np.exp(2 * ripple(x))], [35])
    assert "logarithmic" in emulator.fit.notes[0] and error < 0.1
    far = emulator.predict([[5.0, -5.0]])
    assert np.abs([*far.interval(), far.std]).max() < 1e5


def test_few_runs_give_heavy_tails():
    prediction = emulate([ripple, lambda x: 2 * ripple(x) + x[:, 0] ** 2], [30, 4])[0].predict(NEW)
    wide, narrow = (np.subtract(*prediction.interval(level)) for level in (0.99, 0.5))
    assert np.median(wide / narrow) > 1.2 * stats.norm.ppf(0.995) / stats.norm.ppf(0.75)


def test_many_outputs_share_a_shortlist(training_of):
    def outputs(x):
        return np.sin(3 * x + np.linspace(0, 3, 14))

    low, high, new = np.linspace(0, 1, 10)[:, None], np.linspace(0.05, 0.95, 5)[:, None], NEW[:, :1]
    training = training_of([low, high], [outputs(low), 2 * outputs(high) + high])
    fit = Automatic().fit(training, np.random.default_rng(0))
    means = np.column_stack([posterior.mean(new, 1) for posterior in Automatic().restore(training, fit.state).outputs])
    np.testing.assert_allclose(means, 2 * outputs(new) + new, atol=0.1)
    assert "of 14 outputs" in fit.notes[1]


@pytest.mark.parametrize("varying", [True, False])
def test_equal_runs_leave_the_intervals_wide(varying):
    xs = [NEW[:20], NEW[20:25]]
    data = mfbo.Data.from_arrays(xs, [ripple(xs[0]) if varying else np.ones(20), np.ones(5)])
    prediction = mfbo.fit(data, Automatic()).predict(NEW[25:])
    assert np.abs(prediction.mean - 1).max() < 0.2
    assert np.median(prediction.std) > 0.02


def test_noisy_nested_runs_give_a_sane_spread():
    x, noise = NEW[:25], 0.2 * np.random.default_rng(0).standard_normal((2, 25))
    prediction = mfbo.fit(mfbo.Data.from_arrays([x, x], list(ripple(x) + noise)), Automatic()).predict(NEW)
    assert 0.5 < np.median(prediction.std) / np.std(prediction.mean - ripple(NEW)) < 3


def test_it_takes_categories():
    x = np.tile(np.linspace(0, 1, 8), 2)
    frame = pd.DataFrame({"x": x, "metal": ["tin"] * 8 + ["zinc"] * 8, "y": np.sin(4 * x) + np.repeat([0, 3], 8)})
    data = mfbo.Data(frame[["x", "metal"]], frame[["y"]], np.zeros(16, int), ("only",))
    mean = mfbo.fit(data, Automatic()).predict({"x": [0.5, 0.5], "metal": ["tin", "zinc"]}).mean
    np.testing.assert_allclose(mean, np.sin(2) + np.array([0, 3]), atol=0.02)


def test_evidence_and_draws_match_a_gaussian_closed_form():
    noise, observed = np.array([[0.3, 0.25], [0.25, 0.3]]), np.array([1.0, -0.5])
    prior = Prior.of(2, 0.0, 2.0, (-50.0, 50.0), freedom=1e6)

    def log_likelihood(parameters):
        return stats.multivariate_normal.logpdf(observed, parameters, noise), np.linalg.solve(
            noise, observed - parameters
        )

    laplace = Laplace(log_likelihood, prior, most_probable(log_likelihood, prior, [np.zeros(2)])[0], np.zeros(2, bool))
    assert laplace.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(observed, cov=noise + 4 * np.eye(2)), abs=1e-2
    )
    draws = np.array(laplace.draws(600, np.random.default_rng(0)))
    covariance = np.linalg.inv(np.linalg.inv(noise) + np.eye(2) / 4)
    np.testing.assert_allclose(draws.mean(axis=0), covariance @ np.linalg.solve(noise, observed), atol=0.08)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.06)


@pytest.mark.parametrize("skew", [-3.0, 0.0, 2.0])
def test_a_warped_mixture_agrees_with_sampling(skew):
    warp, rng = Warp.of(skew, -1.0, 0.2, 2.0)[0], np.random.default_rng(0)
    y = np.linspace(-30, 30, 61)
    np.testing.assert_allclose(warp.inverse(warp.forward(y)), y, atol=1e-9)
    first, second = warp.inverse(rng.normal(0.3, 0.5, 70_000)), rng.normal(-1, 0.2, 30_000)
    np.testing.assert_allclose(
        np.ravel(warp.moments(np.array([0.3]), np.array([0.25]))), [first.mean(), first.var()], rtol=0.03, atol=0.01
    )
    marginals, probabilities = (
        Marginals(*np.array([[0.7, 0.3], [0.3, -1], [0.25, 0.04]])[..., None]),
        np.array([0.025, 0.5, 0.975]),
    )
    quantiles = marginals.quantiles(probabilities, Warp.stacked([warp, Warp()]))
    np.testing.assert_allclose((np.concatenate([first, second]) < quantiles).mean(axis=1), probabilities, atol=0.004)


def test_quantiles_of_sharp_and_wide_components_have_their_probabilities():
    rng, probabilities = np.random.default_rng(0), np.array([1e-4, 0.025, 0.5, 0.9])
    weights, means = rng.dirichlet(np.ones(6))[:, None], rng.standard_cauchy((6, 40))
    deviations = np.exp(rng.normal(0, 3, (6, 40)))
    found = Marginals(weights, means, deviations**2).quantiles(probabilities)
    below = weights[:, 0] @ stats.norm.cdf(found[:, None], means, deviations)
    np.testing.assert_allclose(stats.norm.ppf(below) - stats.norm.ppf(probabilities)[:, None], 0, atol=1e-3)


def test_intervals_hold_on_a_continuous_fidelity():
    covered = []
    for seed in range(4):
        x = np.random.default_rng(seed).random((40, 3))
        mesh = np.append(0.8 * x[6:, 2], np.ones(6))
        y = ripple(x) + (1 - mesh) ** 2 * (ripple(0.9 * x) - ripple(x) + 0.2 * x[:, 1])
        frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "mesh": mesh, "y": y})
        data = mfbo.Data.from_frame(
            frame, inputs=["a", "b"], outputs="y", fidelity="mesh", levels=mfbo.Real(0, 1), target=1
        )
        low, high = mfbo.fit(data, seed=0).predict(NEW).interval(0.95)
        covered.append((low < ripple(NEW)) & (ripple(NEW) < high))
    assert np.mean(covered) > 0.9


def test_the_model_of_a_continuous_fidelity_has_the_right_gradient(training_of, differences):
    fidelities, rng = as_fidelities(lambda setting: 1 + setting, mfbo.Real(0, 1)), np.random.default_rng(0)
    training = replace(training_of([NEW[:15]], [ripple(NEW[:15])]), levels=np.linspace(0, 1, 15), fidelities=fidelities)
    problem = ContinuousKriging("rbf").problem(training, Scaling.of(training))
    parameters = np.append(problem.prior.draw(rng)[:-2], [-2.0, -0.5])
    gradient = problem.log_likelihood(parameters)[1]
    np.testing.assert_allclose(gradient, differences(problem.log_likelihood, parameters), atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_declared_noise_does_not_bias_a_logarithm(sign):
    y = sign * (1 + 0.1 * np.random.default_rng(0).normal(size=(40000, 1)))
    x, noise_std = np.zeros(y.shape), np.full(y.shape, 0.1)
    training = Training(x, np.zeros(len(y)), y, noise_std, Fidelities((0,)), as_space([(0, 1)]))
    knees = Knees([sign * 5.0])
    runs, _ = knees.apply(training)
    mean = np.average(runs.y, weights=runs.noise_std**-2)
    assert knees.warps[0].inverse(mean) == pytest.approx(sign, abs=0.003)
