from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.fidelities import as_fidelities
from mfbo.models import CoKriging, GradientEnhanced, Training
from mfbo.models.operators.gradients import feature_slopes
from mfbo.space import as_space


def hill(x):
    return np.sin(4 * x[:, 0]) * np.cos(3 * x[:, 1]) + x[:, 1] ** 2


def cheap_hill(x):
    return 0.6 * hill(x) + 0.3 * x[:, 0] - 2


def fitted(x, y, gradient, model=None, **options):
    return mfbo.fit(mfbo.Data.from_arrays([x], [y], gradient=[gradient]), model or GradientEnhanced(), **options)


@pytest.fixture
def runs(slopes):
    """Training at two levels, from the number of runs at each."""

    def training(*counts, fidelities=None):
        x, levels = np.random.default_rng(0).random((sum(counts), 2)), np.repeat([0.0, 1.0], counts)
        y = np.where(levels, hill(x), cheap_hill(x))[:, None]
        gradient = np.where(levels[:, None], slopes(hill, x), slopes(cheap_hill, x))[..., None]
        return Training(x, levels, y, y * np.nan, fidelities or as_fidelities([1, 5]), as_space([(0, 1)] * 2), gradient)

    return training


def test_values_and_slopes_are_reproduced_and_help(slopes, error, check_saving):
    x, elsewhere = np.split(np.random.default_rng(0).random((210, 2)), [10])
    emulator, plain = (fitted(x, hill(x), slopes(hill, x), model) for model in (GradientEnhanced(), CoKriging()))
    np.testing.assert_allclose(emulator.predict(x).mean, hill(x), atol=1e-3)
    np.testing.assert_allclose(slopes(lambda at: emulator.predict(at).mean, x), slopes(hill, x), atol=1e-2)
    assert error(emulator, elsewhere, hill(elsewhere)) < 0.2 * error(plain, elsewhere, hill(elsewhere))
    low, high = emulator.predict(elsewhere).interval()
    assert np.mean((low < hill(elsewhere)) & (hill(elsewhere) < high)) > 0.9
    assert not emulator.fit.notes
    check_saving(emulator, elsewhere[:3])


def test_without_gradients_it_is_co_kriging(runs):
    training, rng = replace(runs(8, 4), gradient=None), np.random.default_rng(1)
    (plain,), x = CoKriging().fit(training, rng).outputs, rng.random((5, 2))
    state = plain.state | {"offsets": plain.state["scaling"]["offsets"]}
    state |= {"modes": [["matern52", []]], "parameters": [*plain.parameters, 0.0, 0.0], "ignored": [], "searched": []}
    enhanced = GradientEnhanced().restore_output(training, state)
    for found, expected in zip(enhanced.joint(x, [0, 1]), plain.joint(x, [0, 1]), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9)


def test_the_chain_rule_for_every_kind_of_input():
    variables = [mfbo.Real(1e-3, 10, log=True), (-5, 300), mfbo.Integer(2, 9), stats.norm(3, 2), stats.lognorm(1)]
    space = as_space([mfbo.Categorical(["a", "b", "c"]), 4.0, *variables])
    values, step = space.sample(4, np.random.default_rng(2)), np.array([0, 0, 1, 1, 1, 1, 1]) * 1e-8
    x, ones = space.features(values), np.ones((4, 1))
    found = feature_slopes(Training(x, np.zeros(4), ones, ones, as_fidelities(1), space, np.ones((4, 7, 1))))
    assert np.isnan(found[:, :3]).all()
    np.testing.assert_allclose(1 / found[:, 3:], (space.features(values + step) - x)[:, 3:] / 1e-8, rtol=1e-4)


def test_a_log_scaled_input():
    x, elsewhere = np.geomspace(1e-4, 1, 5), np.geomspace(1e-4, 1, 40)
    emulator = fitted(x, 1e6 * np.sin(np.log(x)), 1e6 * np.cos(np.log(x)) / x, space=[mfbo.Real(1e-4, 1, log=True)])
    np.testing.assert_allclose(emulator.predict(elsewhere).mean / 1e6, np.sin(np.log(elsewhere)), atol=0.05)


@pytest.mark.parametrize("level", [0, 1])
def test_gradients_at_one_level_help_the_target(runs, level):
    training, rng = runs(8, 5), np.random.default_rng(3)
    training.gradient[training.levels != level] = np.nan
    elsewhere = rng.random((200, 2))
    enhanced, plain = (
        np.std(model.fit(training, rng).outputs[0].mean(elsewhere, 1) - hill(elsewhere))
        for model in (GradientEnhanced(), CoKriging())
    )
    assert enhanced < 0.6 * plain


@pytest.mark.parametrize("counts", [(5, 0), (5, 1), (0, 3), (1, 1), (1, 0)])
def test_any_level_may_have_no_runs_or_one(runs, counts):
    training, elsewhere = runs(*counts), np.random.default_rng(4).random((50, 2))
    (posterior,) = GradientEnhanced(restarts=1).fit(training, np.random.default_rng(0)).outputs
    np.testing.assert_allclose(posterior.expected(training.x, training.levels), training.y[:, 0], atol=1e-2)
    for level in (0, 1):
        assert 1e-2 < posterior.moments(elsewhere, level)[1].max() ** 0.5 < 10
        assert 0 < posterior.noise_variance(level) < 1e-3


@pytest.mark.parametrize(
    "fidelities", [as_fidelities([1, 5], ordered=False), as_fidelities(lambda s: 1 + s, mfbo.Real(0, 1))]
)
def test_likelihood_gradient_with_gaps(runs, check_likelihood_gradient, fidelities):
    training = runs(6, 3, fidelities=fidelities)
    training.gradient[1] = training.gradient[4, 0] = np.nan
    model = GradientEnhanced("matern", restarts=1)
    check_likelihood_gradient(
        mfbo.Emulator(model, model.fit(training, np.random.default_rng(0)), training, None, ("y",))
    )


@pytest.mark.parametrize("mistake", [np.negative, np.fliplr, lambda gradient: 10 * gradient, np.zeros_like])
def test_wrong_gradients_do_not_spoil_the_values(slopes, error, mistake):
    x, elsewhere = np.split(np.random.default_rng(5).random((115, 2)), [15])
    emulator, plain = (fitted(x, hill(x), mistake(slopes(hill, x)), model) for model in (None, CoKriging()))
    assert error(emulator, elsewhere, hill(elsewhere)) < 1.2 * error(plain, elsewhere, hill(elsewhere))
    assert "disagree with the values" in repr(emulator)


def test_wrong_gradients_are_ignored_at_every_level(runs):
    training = runs(15, 3)
    fit = GradientEnhanced().fit(replace(training, gradient=-training.gradient), np.random.default_rng(0))
    assert "at fidelity [0, 1] disagree" in fit.notes[0]
    np.testing.assert_allclose(fit.outputs[0].expected(training.x, training.levels), training.y[:, 0], atol=1e-2)


def test_inexact_gradients_still_help(slopes, error):
    rng = np.random.default_rng(6)
    x, elsewhere = np.split(rng.random((115, 2)), [15])
    gradient = slopes(hill, x) + rng.normal(0, 0.1, x.shape)
    emulator, plain = (fitted(x, hill(x), gradient, model) for model in (None, CoKriging()))
    assert error(emulator, elsewhere, hill(elsewhere)) < 0.6 * error(plain, elsewhere, hill(elsewhere))
    np.testing.assert_allclose(emulator.predict(x).mean, hill(x), atol=2e-3)


def test_singular_and_surplus_slopes_are_left_out_and_noted(slopes):
    x = np.random.default_rng(7).random((10, 2))
    gradient = slopes(hill, x)
    assert "Used 8 of 20 slopes" in repr(fitted(x, hill(x), gradient, GradientEnhanced(most_observations=18)))
    gradient[0, 0] = 1e12
    assert "Used 19 of 20 slopes" in repr(fitted(x, hill(x), gradient))


def test_a_warm_start_uses_the_new_runs(runs):
    model, training, rng = GradientEnhanced(restarts=1), runs(55, 3), np.random.default_rng(0)
    before = model.fit(training.rows(slice(1, None)), rng)
    after = model.fit(training, rng, before.state)
    assert after.state["outputs"][0]["parameters"] == before.state["outputs"][0]["parameters"]
    assert after.outputs[0].moments(training.x[:1], 0)[1] < before.outputs[0].moments(training.x[:1], 0)[1]
    other = model.fit(replace(training, y=-9 * training.y, gradient=-9 * training.gradient), rng, before.state)
    assert other.state["outputs"][0]["searched"] == [165, 9]
    foreign = CoKriging(restarts=1).fit(runs(4, 2), rng).state
    assert model.fit(runs(4, 2), rng, foreign).state["outputs"][0]["searched"] == [12, 6]


@pytest.mark.parametrize(
    ("optimise", "sign", "acquisition"),
    [(mfbo.minimize, 1, "improvement"), (mfbo.maximize, -1, "entropy"), (mfbo.minimize, 1, "knowledge")],
)
def test_it_optimises_with_every_acquisition(optimise, sign, acquisition):
    def target(x):
        gap = np.array([np.log10(x["rate"]) + 2, x["angle"] - 0.3])
        gradient = {"rate": sign * 2 * gap[0] / x["rate"] / np.log(10), "angle": sign * 2 * gap[1]}
        return mfbo.Outcome(sign * gap @ gap, gradient=gradient)

    simulator = mfbo.Simulator([lambda x: 0.8 * target(x).value + 0.2 * x["angle"], target], costs=[0.3, 1])
    space = {"rate": mfbo.Real(1e-4, 1, log=True), "angle": (-1, 1)}
    result = optimise(simulator, space, budget=9, model=GradientEnhanced(), acquisition=acquisition, seed=0)
    assert result.predicted_x == pytest.approx({"rate": 0.01, "angle": 0.3}, rel=0.03)
    assert abs(result.fun) < 0.1
