import matplotlib.pyplot as plt
import numpy as np
import pytest

import mfbo
from mfbo.models.curves.registration import LANDMARKS, Registration

TIME = np.linspace(0, 1, 80)
LOW, HIGH, NEW = np.split(np.random.default_rng(0).random((60, 2)), [24, 30])


def wave(x, level=1):
    return (1 + x[:, :1]) * np.sin(4 * TIME + x[:, 1:]) + 0.2 * (1 - level) * TIME


def front(x, level=1):
    return (1 + x[:, 1:]) / (1 + np.exp(-150 * (TIME - 0.25 - 0.4 * x[:, :1] - 0.03 * level)))


def resonances(x, level=1):
    places = 0.2 + 0.15 * x[:, :1] + 0.01 * level, 0.6 + 0.25 * x[:, 1:]
    return sum(1 / np.hypot(1, (TIME - place) / 0.02) for place in places)


def fitted(curve, *model, **options):
    return mfbo.fit(mfbo.Data.from_arrays([LOW, HIGH], [curve(LOW, 0), curve(HIGH)]), *model, **options)


def error(emulator, curve):
    return np.sqrt(np.mean((emulator.predict(NEW).mean - curve(NEW)) ** 2) / curve(NEW).var(axis=0).mean())


@pytest.fixture(scope="module", params=[wave, front, resonances])
def case(request):
    return request.param, fitted(request.param)


def test_a_curve_is_one_thing_by_default_and_its_band_holds(case):
    curve, emulator = case
    low, high = emulator.predict(NEW).interval()
    assert isinstance(emulator.model, mfbo.models.ReducedBasis) and len(emulator.gp) < 20
    assert error(emulator, curve) < 0.12 and np.mean((low <= curve(NEW)) & (curve(NEW) <= high)) > 0.85
    assert ("aligning" in emulator.fit.notes[0]) == (curve is not wave)


def test_draws_moments_and_each_entrys_own_posterior_agree(case):
    emulator, x = case[1], NEW[:2]
    prediction, draws = emulator.predict(x), emulator.sample(x, 1500, seed=0)
    spread = prediction.std.max()
    assert np.abs(draws.mean(axis=0) - prediction.mean).max() < 0.2 * spread
    assert np.abs(draws.std(axis=0) - prediction.std).max() < 0.3 * spread
    entry, features = prediction.std[0].argmax(), emulator.space.features(x)
    own = emulator.fit.outputs[entry]
    np.testing.assert_allclose(
        own.moments(features, 1), [prediction.mean[:, entry], prediction.std[:, entry] ** 2], 1e-6
    )
    np.testing.assert_allclose(own.covariance(features, 1, features, 1).diagonal(), own.moments(features, 1)[1], 1e-6)


def test_it_is_saved_and_has_slopes(case, tmp_path):
    curve, emulator = case
    emulator.save(tmp_path / "curve.mfbo")
    np.testing.assert_allclose(
        mfbo.load(tmp_path / "curve.mfbo").predict(NEW).mean, emulator.predict(NEW).mean, atol=1e-8
    )
    slope, step = emulator.predict_gradient(NEW[:3]), np.array([0, 1e-5])
    truth = (curve(NEW[:3] + step) - curve(NEW[:3] - step)) / 2e-5
    assert np.corrcoef(slope.mean[:, 1].ravel(), truth.ravel())[0, 1] > 0.9 and np.isfinite(slope.std).all()


def test_a_drawn_front_is_a_front_within_its_physical_range():
    aligned = fitted(front)
    draws = aligned.sample(NEW[:3], 20, seed=0)
    assert draws.min() >= 0 and aligned.predict(NEW).interval(0.999)[0].min() >= 0
    assert (np.diff(draws).max(axis=-1) > 0.25 * draws[..., -1]).all()
    assert error(aligned, front) < 0.3 * error(fitted(front, mfbo.models.ReducedBasis(align=False)), front)


@pytest.mark.parametrize(("landmarks", "curve"), [("front", front), ("peaks", resonances)])
def test_alignment_can_be_undone(landmarks, curve):
    y = curve(NEW)
    places = LANDMARKS[landmarks](y)
    registration = Registration.of(places, len(TIME))
    shapes = registration.align(y, places)
    assert np.std(registration.restore(shapes, places) - y) < 0.05 * y.std()
    assert (shapes / shapes.max(axis=1, keepdims=True)).var(axis=0).mean() < 0.1 * (y / y.max()).var(axis=0).mean()


def test_curves_in_other_units_and_a_number_beside_them_are_each_right():
    def joined(x, level=1):
        return np.hstack([1e6 * wave(x, level), np.exp(-(1 + 2 * x[:, :1] * x[:, 1:]) * (0.5 + TIME)), x[:, :1] ** 2])

    names = [f"y{j}" for j in range(160)] + ["mass"]
    data = mfbo.Data.from_arrays([LOW, HIGH], [joined(LOW, 0), joined(HIGH)], outputs=names)
    misses = np.std(mfbo.fit(data).predict(NEW).mean - joined(NEW), axis=0) / joined(NEW).std(axis=0)
    assert np.quantile(misses, 0.95) < 0.1 and misses[-1] < 0.1


def test_unrelated_outputs_are_not_taken_for_a_curve():
    rng = np.random.default_rng(0)
    data = mfbo.Data.from_arrays([LOW], [np.sin(LOW @ rng.normal(0, 12, (2, 14)))])
    assert mfbo.fit(data, mfbo.models.ReducedBasis()).fit.state["vectors"] == []


def test_declared_noise_is_left_out_of_the_band():
    noisy = wave(LOW) + 0.1 * np.random.default_rng(0).standard_normal((len(LOW), len(TIME)))
    emulator = mfbo.fit(mfbo.Data.from_arrays([LOW], [noisy]), noise=0.1)
    prediction = emulator.predict(NEW)
    low, high = prediction.interval()
    assert np.median(prediction.std) < 0.05 and np.mean((low <= wave(NEW)) & (wave(NEW) <= high)) > 0.85
    assert np.mean([*emulator.cross_validate(2).coverage.values()]) == pytest.approx(0.95, abs=0.05)


def test_a_curve_is_plotted_with_its_band(case):
    ax = case[1].plot_curve(NEW[0], along=TIME)
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), case[1].predict(NEW[:1]).mean[0])
    assert len(ax.collections) == 2 and ax.get_ylabel() == "y"
    with pytest.raises(ValueError, match="80 entries"):
        case[1].plot_curve(NEW[0], along=TIME[1:])
    plt.close(ax.figure)
