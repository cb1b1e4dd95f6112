import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.models import CoKriging, DeepGP
from mfbo.models.deep import Layers, model

LINE = np.linspace(0.03, 0.97, 60)[:, None]
POINTS = np.random.default_rng(1).random((6, 2))


def fitted(training, start=None, steps=10):
    return DeepGP(kernel="matern52", steps=steps).fit(training, np.random.default_rng(0), start)


def squared_sine(x):
    return (x[:, 0] - np.sqrt(2)) * np.sin(8 * np.pi * x[:, 0]) ** 2


@pytest.fixture(scope="module")
def sine():
    cheap, dear = (stats.qmc.LatinHypercube(1, rng=size).random(size) for size in (50, 14))
    data = mfbo.Data.from_arrays([cheap, dear], [np.sin(8 * np.pi * cheap), squared_sine(dear)])
    return mfbo.fit(data, DeepGP(steps=80))


@pytest.fixture(scope="module")
def skewed():
    """Noise that grows with the output."""
    rng = np.random.default_rng(0)
    x = rng.random((340, 1))
    y = np.exp(3 * x[:, 0] + 0.3 * rng.standard_normal(len(x)))
    data = mfbo.Data.from_arrays([x[:40]], [y[:40]])
    return mfbo.fit(data, DeepGP(steps=70)), mfbo.fit(data, CoKriging()), x[40:], y[40:]


def test_it_recovers_the_squared_sine(sine):
    prediction, truth = sine.predict(LINE), squared_sine(LINE)
    low, high = prediction.interval(0.95)
    assert np.std(prediction.mean - truth) < 0.15 * truth.std()
    assert np.mean((low < truth) & (truth < high)) > 0.85


def test_each_layer_is_a_gpy_model_that_predicts_alike(sine):
    (first, second), x = sine.gp, sine.space.features(LINE)
    cheap = first.predict_noiseless(x)[0]
    offset, scale = sine.fit.outputs[0].problem.scaling.at(1)
    through = offset + scale * (cheap + second.predict_noiseless(np.hstack([x, cheap]))[0])[:, 0]
    assert (np.abs(through - sine.predict(LINE).mean) < sine.predict(LINE).std + 1e-4).all()


def test_a_composite_finds_noise_that_a_plain_model_cannot(skewed):
    composite, plain, x, y = skewed
    layers, prediction = Layers(composite), plain.predict(x)
    deviation = np.sqrt(prediction.std**2 + plain.fit.outputs[0].noise_variance(0))
    assert layers.log_density(x, y).mean() > stats.norm.logpdf(y, prediction.mean, deviation).mean() + 0.2
    low, high = layers.run_interval([0.1, 0.9])
    assert (high - low)[1] > 3 * (high - low)[0]
    heights = np.linspace(-20, 60, 400)
    assert np.trapezoid(np.exp(layers.log_density(np.full(400, 0.7), heights)), heights) == pytest.approx(1, abs=0.01)


def test_a_jump_may_lie_anywhere_between_the_runs_that_straddle_it():
    x = np.linspace(0, 1, 20)
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [1.0 * (x > 0.5)]), DeepGP(steps=80), noise=False)
    chance = np.linspace(0, 1, 12)[1:-1]
    gap = emulator.predict(x[9] + chance * (x[10] - x[9]))
    # A jump at a uniformly random place in the gap has these moments.
    assert gap.mean == pytest.approx(chance, abs=0.1)
    assert gap.std == pytest.approx(np.sqrt(chance * (1 - chance)), rel=0.5)
    assert emulator.predict([0.2, 0.8]).mean == pytest.approx([0, 1], abs=1e-3)
    assert emulator.predict([0.2, 0.8]).std.max() < 0.02


def test_layers_are_drawn_and_plotted(skewed, sine):
    draws = Layers(sine).sample(LINE, 50, seed=0)
    assert draws[0].mean(axis=0) == pytest.approx(np.sin(8 * np.pi * LINE[:, 0]), abs=0.05)
    # At its runs a posterior's covariance is all rounding error.
    assert np.isfinite(Layers(sine).sample(np.tile(sine.runs.values, (3, 1)), 5, seed=0)).all()
    layers = Layers(skewed[0])
    assert [ax.get_ylabel() for ax in layers.plot()] == layers.names
    assert [label.get_text() for label in layers.plot_pinball().get_yticklabels()] == ["x0", *layers.names]
    plt.close("all")
    with pytest.raises(TypeError, match="DeepGP.*CoKriging"):
        Layers(skewed[1])


def test_moments_covariances_and_samples_agree(runs):
    posterior = fitted(runs((14, 10, 7))).outputs[0]
    mean, joint = posterior.joint(POINTS, [0, 1, 2])
    whole = np.block([[posterior.covariance(POINTS, a, POINTS, b) for b in range(3)] for a in range(3)])
    assert np.einsum("anbn->nab", whole.reshape(3, 6, 3, 6)) == pytest.approx(joint, rel=1e-5, abs=1e-9)
    assert np.linalg.eigvalsh(whole).min() > -1e-9
    draws = posterior.sample(POINTS, 2, 3000, np.random.default_rng(0))
    assert (np.abs(draws.mean(axis=0) - mean[:, 2]) < 0.15 * draws.std(axis=0)).all()
    assert draws.std(axis=0) == pytest.approx(np.sqrt(joint[:, 2, 2]), rel=0.25)
    assert np.abs(np.cov(draws.T) - whole[12:, 12:]).max() < 0.5 * whole[12:, 12:].max()


@pytest.mark.parametrize("counts", [(8, 0), (0, 5), (8, 1), (1, 0, 1), (2,)])
def test_any_level_may_have_no_runs_or_one(runs, counts):
    training = runs(counts, known=0.0)
    posterior = fitted(training, steps=3).outputs[0]
    assert posterior.expected(training.x, training.levels) == pytest.approx(training.y[:, 0], abs=0.01)
    assert (posterior.moments(POINTS, len(counts) - 1)[1] > 1e-3 * training.y.var()).all()


@pytest.mark.parametrize("counts", [(12, 5), (12,)])
def test_a_state_restores_a_fit_forgets_dropped_runs_and_starts_the_next(runs, counts, monkeypatch):
    training = runs(counts, 0.05)
    fewer, top = training.rows(np.arange(len(training) - 1)), len(counts) - 1
    fit = fitted(fewer)
    state = json.loads(json.dumps(fit.state))
    assert DeepGP().restore(fewer, state).outputs[0].mean(POINTS, top) == pytest.approx(
        fit.outputs[0].mean(POINTS, top)
    )
    monkeypatch.setattr(DeepGP, "_best_start", None)
    warm = fitted(training, state)
    assert warm.outputs[0].mean(training.x[-1:], top) == pytest.approx(training.y[-1], abs=0.2)
    dropped = DeepGP().restore(fewer, warm.state).state["outputs"][0]["layers"][0]["pseudo_values"]
    assert dropped == pytest.approx(warm.state["outputs"][0]["layers"][0]["pseudo_values"][:-1])


def test_a_crowded_cheap_level_is_fitted_by_itself_and_many_upper_runs_in_stages(runs, monkeypatch):
    monkeypatch.setattr(model, "SETTLED_RUNS", 30)
    monkeypatch.setattr(model, "RESTART_RUNS", 10)
    training, test = runs((80, 20)), runs((0, 30))
    fit = fitted(training)
    assert fit.state["outputs"][0]["settled"] is not None
    assert [len(gp.X) for gp in fit.outputs[0].gp] == [80, 20]
    for own in (fit, DeepGP().restore(training, json.loads(json.dumps(fit.state)))):
        assert own.outputs[0].mean(test.x, 1) == pytest.approx(test.y[:, 0], abs=0.05)


def test_what_it_cannot_model_is_refused_before_any_run(runs):
    def never(*_):
        raise SystemExit

    for simulator, settings, message in [
        (mfbo.Simulator(never, fidelities=mfbo.Real(1, 9), costs=float), {}, "continuous"),
        (mfbo.Simulator([never] * 3, [1, 2, 3], ordered=False), {}, "unordered"),
        (mfbo.Simulator([never] * 2, [1, 2]), {"hidden_layers": 1}, "hidden_layers=1"),
    ]:
        with pytest.raises(ValueError, match=message):
            mfbo.minimize(simulator, [(0, 1)], budget=50, model=DeepGP(**settings))
    with pytest.raises(ValueError, match="limit is 2,000 runs above the cheapest level, but there are 2,001"):
        fitted(runs((5, 2001)))
